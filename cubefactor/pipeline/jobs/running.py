"""Carries out a job's settings: one scene or a batch, on the cluster that they name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dask.system import CPU_COUNT

from cubefactor.errors import CubefactorError, InputError
from cubefactor.io import files
from cubefactor.io.stores import open_result, write_table
from cubefactor.pipeline.data.overview import Overview
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.jobs import batch
from cubefactor.pipeline.jobs.clusters import cluster_runtime, require_visible
from cubefactor.pipeline.jobs.info import describe_plan
from cubefactor.pipeline.jobs.outputs import Renderer, file_names, read_overview
from cubefactor.pipeline.jobs.publishing import REPORT, Output
from cubefactor.pipeline.jobs.scenes import Scene, identity, is_current, job_module, open_scene, run_job
from cubefactor.pipeline.settings.jobs import Job

SUMMARY, INDEX = "summary.csv", "index.html"


class Pages(NamedTuple):
    """What draws reports. It is handed in, since the pipeline knows nothing of pages."""

    render: Renderer
    thumbnail: Callable[[Overview], bytes]
    render_index: Callable[[Sequence[Mapping[str, Any]]], str]


def execute(job: Job, pages: Pages | None) -> list[batch.Row]:
    """Run `job`. A batch returns its summary; a single scene returns no rows, and raises what goes wrong."""
    job, render = job.located(), pages.render if pages else None
    if not batch.is_batch(job):
        if _holds_summary(Output(job.output)):
            raise InputError(f"{files.shown(job.output)} holds a batch: pass --batch, or choose another output")
        scene = Scene(open_scene(job.input[0], job), job.output)  # before any cluster is started for it
        with cluster_runtime(job, job.fit) as runtime:
            run_job([scene], job, runtime, render, refresh=False)
        return []
    output = Output(job.output)
    with output.claimed():
        _require_own_summary(output)
        listed = batch.entries(job)
        job = job.shared_by_scenes()
        with cluster_runtime(job, job.fit) as runtime:
            require_visible(runtime, [f"{output.new_draft()}/.keep", *batch.first_present(listed)])
            rows = batch.run_batch(listed, job, runtime, render)
        write_table([row._asdict() for row in rows], f"{output.url}/{SUMMARY}")
        if pages:
            lines = [_index_line(row, Output(f"{output.url}/{row.scene}"), pages) for row in rows]
            output.write(INDEX, pages.render_index(lines).encode(errors="replace"))
    return rows


def rehearse(job: Job) -> dict[str, Any]:
    """What `execute` would do. Inputs are opened but not read, and nothing is written or started."""
    job = job.located()
    many, settings = batch.is_batch(job), job.fit
    planned = []
    for entry in batch.entries(job) if many else [batch.Entry(job.input[0], "")]:
        output = Output(f"{job.output}/{entry.scene}")
        facts: dict[str, Any] = {"input": files.shown(entry.input), "output": files.shown(output.url)}
        try:
            scene = Scene(open_scene(entry.input, job), output.url)
            names = file_names(job, scene.array)
            output.require_room(names, overwrite=many or job.overwrite)
            current = is_current(output.run(), identity([scene], job), names) and not job.overwrite
            source = Source.of(scene.array)
            job_module(job).require_rank(settings.k or 1, source.samples, int(source.good.sum()))
            plan = describe_plan(scene.array, settings, job_module(job).demand(settings), job.workers or CPU_COUNT)
            facts |= {"action": "skip" if current else "run", "shape": list(scene.array.shape), **plan}
        except InputError as error:
            if not many:
                raise
            facts |= {"action": "fail", "reason": str(error)}
        planned.append(facts)
    return {"job": job.name, "settings": job.recorded(), "scenes": planned}


def rewrite_report(folder: str, pages: Pages) -> str:
    output = Output(folder)
    record = output.run()
    if not record:
        raise InputError(f"{files.shown(output.url)} is not the output of a job: it holds no run.json")
    with output.claimed():
        page = pages.render(open_result(output.url), record, read_overview(output))
        output.write(REPORT, page.encode(errors="replace"))
        output.add_to_record(REPORT)
    return files.shown(f"{output.url}/{REPORT}")


def _require_own_summary(output: Output) -> None:
    """A batch replaces its summary and index without asking, so they must be a batch's."""
    if output.run():
        raise InputError(f"{files.shown(output.url)} holds the result of a single scene: choose another output")
    if (output.holds([SUMMARY]) or output.holds([INDEX])) and not _holds_summary(output):
        raise InputError(f"{files.shown(output.url)} holds a {SUMMARY} or {INDEX} that cubefactor did not write")


def _holds_summary(output: Output) -> bool:
    header = ",".join(batch.Row._fields).encode()
    return output.holds([SUMMARY]) and header in files.head(f"{output.url}/{SUMMARY}", 200)


def _index_line(row: batch.Row, output: Output, pages: Pages) -> dict[str, Any]:
    try:
        thumbnail = None if row.status == "failed" else pages.thumbnail(read_overview(output))
    except CubefactorError:
        thumbnail = None
    return row._asdict() | {"thumbnail": thumbnail, "has_report": row.status != "failed" and output.holds([REPORT])}
