"""Runs one fit from files to a published result, under a lock, resuming where an earlier run stopped."""

import hashlib
import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, NamedTuple

import xarray as xr

from cubefactor.io import files
from cubefactor.io.inputs import fingerprint, open_input
from cubefactor.pipeline.compute.runtime import Runtime, log
from cubefactor.pipeline.data import memory
from cubefactor.pipeline.jobs.clusters import require_visible
from cubefactor.pipeline.jobs.outputs import Renderer, describe_run, file_names, write_result
from cubefactor.pipeline.jobs.publishing import REPORT, Output
from cubefactor.pipeline.settings.jobs import Job, Reading


class Scene(NamedTuple):
    """An opened input and the folder for its result."""

    array: xr.DataArray
    output: str


class Finished(NamedTuple):
    status: Literal["done", "skipped"]
    records: list[dict[str, Any]]  # each scene's run.json


def open_scene(path: str, job: Job) -> xr.DataArray:
    return open_input(path, **job.part(Reading), block_bytes=memory.block_bytes(job.fit))


def job_module(job: Job) -> Any:
    """Has `fit(scenes, settings, runtime)`, `demand(settings)` and `require_rank(k, samples, features)`."""
    return import_module(f"cubefactor.pipeline.{job.name}")


def identity(scenes: Sequence[Scene], job: Job) -> str:
    """A digest of all that shapes the result: the inputs, how they are read, the settings and the files they name."""
    settings = job.fit.shaping()
    named = [getattr(job, key) for key in job.fit.path_keys() if key in settings]
    reading = job.model_dump(mode="json", include=set(Reading.model_fields) - {"mask"}, exclude_none=True)
    settings = {key: value for key, value in settings.items() if key not in job.fit.path_keys()}
    facts = job.name, settings, reading, [fingerprint(scene.array) for scene in scenes], named and files.stamp(named)
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def is_current(record: dict[str, Any] | None, identity: str, names: list[str]) -> bool:
    return bool(record and record.get("identity") == identity and set(names) <= set(record["outputs"]))


def run_job(scenes: Sequence[Scene], job: Job, runtime: Runtime, render: Renderer | None, *, refresh: bool) -> Finished:
    """Fit `scenes` together and publish a result for each.

    With `refresh`, as in a batch, results that are up to date are left alone and the others are replaced.
    """
    began, digest = time.perf_counter(), identity(scenes, job)
    outputs = [Output(scene.output) for scene in scenes]
    names = [file_names(job, scene.array) for scene in scenes]
    with ExitStack() as stack:
        for output in outputs:
            stack.enter_context(output.claimed())
        recovered = [output.recover() for output in outputs]
        records = [output.run() for output in outputs] if refresh and not job.overwrite else recovered
        if all(
            is_current(record, digest, own) and output.holds(own)
            for record, own, output in zip(records, names, outputs, strict=True)
        ):
            return Finished("done" if any(recovered) else "skipped", [record or {} for record in records])
        for output, own in zip(outputs, names, strict=True):
            output.require_room(own, overwrite=job.overwrite or refresh)

        drafts = [output.new_draft() for output in outputs]
        require_visible(runtime, [*(scene.array.encoding["files"][0] for scene in scenes), f"{drafts[0]}/.keep"])
        runtime = replace(
            runtime,
            workspace=outputs[-1].workspace,  # publishing removes a workspace, so this is the last to be published
            identity=digest,
            overwrite=job.overwrite or refresh,
            checkpoint_seconds=job.checkpoint_seconds,
            timings={},
            notes={},
            previews=[],
        )
        if scenes[0].array.ndim == 2 and not runtime.quiet:  # the one kind of input that could be meant either way
            log.info("Fitting %d samples of %d features; --axes or --image-shape changes that", *scenes[0].array.shape)
        results = job_module(job).fit([scene.array for scene in scenes], job.fit, runtime)

        finals = []
        for scene, result, preview, draft in zip(scenes, results, runtime.previews, drafts, strict=True):
            with runtime.stage("write"):
                small = write_result(result, preview, draft, job, runtime)
            record = describe_run(result, scene.array, job, runtime)
            record |= {"identity": digest, "input": _describe_input(scene.array)}
            if render:
                with runtime.stage("report"), files.writing(f"{draft}/{REPORT}") as page:
                    page.write_text(render(result, record, small), encoding="utf-8", errors="replace")
            finals.append(record)
        for output, draft, record in zip(outputs, drafts, finals, strict=True):
            output.publish(draft, record | {"seconds": time.perf_counter() - began})
            log.info(
                "Wrote %s: %d components, error %.4g", files.shown(output.url), record["components"], record["error"]
            )
    return Finished("done", finals)


def _describe_input(array: xr.DataArray) -> dict[str, Any]:
    return {
        "path": files.shown(array.encoding["source"]),
        "fingerprint": fingerprint(array),
        "shape": list(array.shape),
    }
