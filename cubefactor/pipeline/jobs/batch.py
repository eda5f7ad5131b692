"""Many scenes, each to its own folder. One that fails does not stop the others, and one that is done is skipped."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from glob import has_magic
from itertools import islice
from typing import Any, NamedTuple

from cubefactor.errors import CubefactorError, InputError, OutputBusyError, StoppedError
from cubefactor.io import files
from cubefactor.io.envi import data_beside
from cubefactor.io.envi_header import Header
from cubefactor.io.pictures import PLAIN_SUFFIXES
from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.runtime import Runtime, log, single_threaded_blas
from cubefactor.pipeline.jobs.outputs import Renderer
from cubefactor.pipeline.jobs.publishing import Output
from cubefactor.pipeline.jobs.scenes import Finished, Scene, open_scene, run_job
from cubefactor.pipeline.settings.jobs import Job

MAX_SCENES = 100_000
_SMALL_SCENE_BYTES = 128 * 2**20  # up to here, one task a scene beats one task a block
_PATIENCE_SECONDS = 300


class Entry(NamedTuple):
    input: str
    scene: str  # the name of its folder


class Row(NamedTuple):
    """A line of the summary."""

    scene: str
    input: str
    status: str  # done, skipped or failed
    seconds: float
    error: float | None = None
    message: str = ""


def is_pattern(path: str) -> bool:
    """A name that exists is never a pattern, whatever brackets it holds."""
    if path.startswith(("http://", "https://")) or not has_magic(path):
        return False
    filesystem, inner = files.filesystem(files.locate(path))
    return not filesystem.exists(inner)


def is_batch(job: Job) -> bool:
    return job.batch or job.together or len(job.input) > 1 or is_pattern(job.input[0])


def entries(job: Job) -> list[Entry]:
    """Each scene and its folder. A folder is named after its file, and never passes from one input to another."""
    found = list(dict.fromkeys(url for path in job.input for url in _expand(path, job.output)))
    everything = set(found)
    urls = [url for url in found if _described_by(url) not in everything]
    if twins := [name for name, count in Counter(map(files.shown, urls)).items() if count > 1]:
        raise InputError(f"several inputs are {twins[0]} but for their query, so their results could not be told apart")
    if not 0 < len(urls) <= MAX_SCENES:
        raise InputError(
            f"{', '.join(map(files.shown, job.input[:3]))} gives {len(urls):,} scenes, not 1 to {MAX_SCENES:,}"
        )
    if len(urls) > 1 and not job.batch and all(files.suffix_of(url) in PLAIN_SUFFIXES for url in urls):
        raise InputError(
            f"{files.shown(urls[0])} and the other inputs are pictures. Name their folder to fit them as one image "
            "set, or pass --batch to fit each by itself"
        )
    stems = [re.sub(r"[^\w.+-]+", "_", files.stem_of(url))[:120].strip(".") or "scene" for url in urls]
    uses = Counter(stem.casefold() for stem in stems)
    named = []
    for url, stem in zip(urls, stems, strict=True):
        unique = f"{stem}-{hashlib.sha256(files.shown(url).encode(errors='replace')).hexdigest()[:8]}"
        owner = _owner(f"{job.output}/{stem}")
        plain = owner == files.shown(url) or not (
            owner or uses[stem.casefold()] > 1 or _owner(f"{job.output}/{unique}")
        )
        named.append(Entry(url, stem if plain else unique))
    return named


def _expand(path: str, output: str) -> list[str]:
    url = files.locate(path)
    if not is_pattern(path):
        return [url]
    filesystem, pattern = files.filesystem(url)
    matches = [
        filesystem.unstrip_protocol(match) if files.is_remote(url) else match for match in filesystem.glob(pattern)
    ]
    wanted = [match for match in matches if not f"{match}/".startswith(f"{output}/") and files.name_of(match)[0] != "."]
    if not wanted:
        log.warning("Nothing matches %s", files.shown(path))
    return sorted(wanted, key=files.natural_order)


def _described_by(url: str) -> str | None:
    """The data file, if `url` is its sidecar."""
    if files.suffix_of(url) == ".hdr":
        with suppress(InputError):  # it fails again, by name, when its turn comes
            return data_beside(Header.read(url))
    sidecar = re.fullmatch(r"(.*)\.(aux\.xml|ovr)", url)
    return sidecar[1] if sidecar else None


def first_present(listed: Sequence[Entry]) -> list[str]:
    """One local input that exists, to try the workers with."""
    local = (entry.input for entry in listed if not files.is_remote(entry.input))
    return list(islice(filter(files.is_file, local), 1))


def _owner(folder: str) -> str | None:
    record = Output(folder).run()
    return record["input"]["path"] if record else None


def run_batch(listed: Sequence[Entry], job: Job, runtime: Runtime, render: Renderer | None) -> list[Row]:
    if job.together:
        return _run_together(listed, job, runtime, render)
    rows: dict[str, Any] = {}
    threads = min(runtime.engine.threads, len(listed))
    if threads > 1 and not job.is_paid:  # a process has one QPU client, which a finished scene closes
        alone = Runtime(Engine.in_this_thread(), runtime.budget.share(threads), quiet=True)
        small = min(_SMALL_SCENE_BYTES, alone.budget.free // 4)
        for row in filter(None, runtime.engine.as_completed(_run_entry, listed, job, alone, render, small)):
            rows[row.scene] = row
            if runtime.engine.client:  # what a worker logs stays on the worker
                log.info("%s: %s (%d of %d)", row.input, row.status, len(rows), len(listed))
    rows |= {entry.scene: _run_entry(entry, job, runtime, render) for entry in listed if entry.scene not in rows}
    return [rows[entry.scene] for entry in listed]


def _run_entry(
    entry: Entry, job: Job, runtime: Runtime, render: Renderer | None, at_most: float = float("inf")
) -> Row | None:
    """None if the scene is larger than `at_most` bytes."""
    began, shown = time.perf_counter(), files.shown(entry.input)
    try:
        scene = Scene(open_scene(entry.input, job), f"{job.output}/{entry.scene}")
        if scene.array.nbytes > at_most:
            return None
        with single_threaded_blas:
            status, (record,) = _run_when_free(scene, job, runtime, render)
    except StoppedError:
        raise
    except Exception as error:  # even a fault of our own costs only this scene
        message = str(error) if isinstance(error, CubefactorError | OSError) else f"{type(error).__name__}: {error}"
        log.error("%s failed: %s", shown, message)
        return Row(entry.scene, shown, "failed", time.perf_counter() - began, message=message)
    return Row(entry.scene, shown, status, time.perf_counter() - began, record["error"])


def _run_when_free(scene: Scene, job: Job, runtime: Runtime, render: Renderer | None) -> Finished:
    """Dask cannot stop a running task, so workers may still be finishing scenes of a batch that was interrupted."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return run_job([scene], job, runtime, render, refresh=True)
        except OutputBusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def _run_together(listed: Sequence[Entry], job: Job, runtime: Runtime, render: Renderer | None) -> list[Row]:
    began = time.perf_counter()
    scenes = [Scene(open_scene(entry.input, job), f"{job.output}/{entry.scene}") for entry in listed]
    status, records = run_job(scenes, job, runtime, render, refresh=True)
    seconds = (time.perf_counter() - began) / len(scenes)
    return [
        Row(entry.scene, files.shown(entry.input), status, seconds, record["error"])
        for entry, record in zip(listed, records, strict=True)
    ]
