"""Checkpoints: what lets a job resume, and what stops a lost worker from replaying every round.

Each is a numbered folder. The workers write the blocks' states into it, and then the driver adds `model.npz`, which
appears in one step and makes the checkpoint count. Only then is the previous one removed.
"""

import hashlib
import io
import time
from threading import Timer
from typing import Any, NamedTuple
from zipfile import BadZipFile

import fsspec
import numpy as np

from cubefactor.errors import InputError
from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.runtime import log
from cubefactor.pipeline.compute.states import States, remove
from cubefactor.pipeline.data.matrix import Matrix

FORMAT_VERSION = 1
_MOST_OF_THE_TIME = 0.03
_EXIT_SECONDS = 10
_LONGEST_LINEAGE = 25  # rounds whose tasks a cluster's scheduler must remember


class Progress(NamedTuple):
    model: Any
    states: States | None
    history: dict[str, list[float]]
    iteration: int

    def after(self, model: Any, states: States | None, figures: dict[str, float]) -> Progress:
        for name, value in figures.items():
            self.history.setdefault(name, []).append(float(value))
        return Progress(model, states, self.history, self.iteration + 1)


class Checkpoints:
    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._runtime = matrix, matrix.runtime
        self._root = f"{self._runtime.workspace}/checkpoint"
        self._due = time.monotonic() + self._runtime.checkpoint_seconds
        self._kept = 0  # the iteration of the last checkpoint
        # States fit only the blocks that they came from, and the energy tells data that changed under the same name.
        blocks = repr((self._runtime.identity, matrix.layout.chunks, matrix.samples, matrix.rms))
        self._identity = hashlib.sha256(blocks.encode()).hexdigest()

    def resume(self, model_type: Any) -> Progress | None:
        if not self._runtime.workspace:
            return None
        filesystem, root = fsspec.url_to_fs(self._root)
        filesystem.invalidate_cache()
        names = (
            [path.rsplit("/", 1)[-1] for path in filesystem.ls(root, detail=False)] if filesystem.exists(root) else []
        )
        whole = [int(name) for name in names if name.isdigit() and filesystem.exists(f"{root}/{name}/model.npz")]
        if not whole:
            return None
        try:
            progress = self._load(max(whole), model_type)
        except InputError as problem:
            if not self._runtime.overwrite:
                raise InputError(
                    f"the checkpoint in {self._root} {problem}, or pass --overwrite to start afresh"
                ) from None
            log.info("Discarding a checkpoint that does not fit this job")
            remove(self._root)
            return None
        log.info("Resuming from the checkpoint at iteration %d", progress.iteration)
        self._kept = self._runtime.notes["resumed_from"] = progress.iteration
        return progress

    def _load(self, iteration: int, model_type: Any) -> Progress:
        filesystem, folder = fsspec.url_to_fs(self._folder(iteration))
        try:
            saved = dict(np.load(io.BytesIO(filesystem.cat_file(f"{folder}/model.npz")), allow_pickle=False))
        except ValueError, EOFError, BadZipFile:
            raise InputError("is damaged: restore it") from None
        if saved["format"] > FORMAT_VERSION:
            raise InputError("is from a newer cubefactor: finish the job with that")
        if saved["identity"] != self._identity:
            raise InputError("is from another input, other settings or other blocks: repeat that command to finish it")
        if saved["state_bytes"] != self._state_bytes(iteration):
            raise InputError("is damaged: restore it")
        fields = (saved[f"model.{name}"] for name in model_type._fields)
        model = model_type(*(value if value.ndim else value.item() for value in fields))
        history = {key.removeprefix("history."): saved[key].tolist() for key in saved if key.startswith("history.")}
        states = self._matrix.saved(self._folder(iteration)) if saved["state_bytes"] else None
        return Progress(model, states, history, iteration)

    def _state_bytes(self, iteration: int) -> int:
        """After a power cut, files that were written last can be short."""
        filesystem, folder = fsspec.url_to_fs(self._folder(iteration))
        filesystem.invalidate_cache()
        return sum(
            entry["size"] for name, entry in filesystem.find(folder, detail=True).items() if name.endswith(".npy")
        )

    def keep_if_due(self, progress: Progress) -> Progress:
        """`progress`, which after a checkpoint no longer depends on earlier tasks."""
        long_lineage = self._runtime.engine.client and progress.iteration - self._kept >= _LONGEST_LINEAGE
        if self._runtime.workspace and (long_lineage or time.monotonic() >= self._due):
            return self._keep(progress)
        if long_lineage and progress.states:
            self._kept = progress.iteration
            return progress._replace(states=self._matrix.fetch(progress.states))
        return progress

    def keep_on_exit(self, progress: Progress) -> None:
        client = self._runtime.engine.client
        if not self._runtime.workspace or progress.iteration == self._kept:
            return
        deadline = Timer(_EXIT_SECONDS, client.close if client else bool)  # the signal may have ended the workers too
        deadline.start()
        try:
            self._keep(progress, None if client else Engine.in_this_thread())  # the pool of threads may still be busy
        except Exception:
            log.warning("No last checkpoint could be written; the job will resume from an earlier one")
        finally:
            deadline.cancel()

    def _keep(self, progress: Progress, engine: Engine | None = None) -> Progress:
        began, folder = time.monotonic(), self._folder(progress.iteration)
        with self._runtime.stage("checkpoint"):
            remove(folder)  # what a run that died here may have left
            states = progress.states and self._matrix.save(progress.states, folder, engine)
            arrays: dict[str, Any] = {f"model.{name}": value for name, value in progress.model._asdict().items()}
            arrays |= {f"history.{name}": values[: progress.iteration] for name, values in progress.history.items()}
            arrays["state_bytes"] = self._state_bytes(progress.iteration)
            with fsspec.open(f"{folder}/model.part", "wb", expand=False) as file:
                np.savez(file, format=FORMAT_VERSION, identity=self._identity, **arrays)
            filesystem, path = fsspec.url_to_fs(folder)
            filesystem.mv(f"{path}/model.part", f"{path}/model.npz")
            previous, self._kept = self._kept, progress.iteration
            remove(self._folder(previous))
        now = time.monotonic()
        self._due = now + max(self._runtime.checkpoint_seconds, (now - began) / _MOST_OF_THE_TIME)
        return progress._replace(states=states)

    def _folder(self, iteration: int) -> str:
        return f"{self._root}/{iteration}"
