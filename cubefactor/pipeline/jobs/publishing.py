"""A job's output folder, in which a result appears whole or not at all.

Everything is written to a draft in the hidden workspace. run.json, written last, makes the draft final. Only then does
it take the place of the earlier result, by renaming; if the run dies in between, the next one completes the exchange.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

from cubefactor.errors import InputError, OutputBusyError
from cubefactor.io import files
from cubefactor.pipeline.jobs.locks import locked

RUN, REPORT, STORE, OVERVIEW = "run.json", "report.html", "result.zarr", "overview.npz"
GEOTIFF, SPECTRA = "abundances.tif", "endmembers.csv"
ENVI_MAPS, ENVI_LIBRARY = ("abundances.img", "abundances.hdr"), ("endmembers.sli", "endmembers.hdr")
_NAMES = (OVERVIEW, REPORT, GEOTIFF, SPECTRA, *ENVI_MAPS, *ENVI_LIBRARY, STORE, RUN)  # in the order of their arrival


def _encode(record: dict[str, Any]) -> bytes:
    return json.dumps(record, indent=2).encode() + b"\n"


class Output:
    def __init__(self, url: str) -> None:
        self.url = files.locate(url).rstrip("/")
        if "::" in self.url or files.shown(self.url) != self.url:
            raise InputError(f"the output {files.shown(self.url)} cannot hold `::`, a query or a password")
        try:
            self.filesystem, self.path = files.filesystem(self.url)
        except (ValueError, ImportError) as error:
            raise InputError(f"cannot use the output {self.url}: {error}") from None
        self._local = not files.is_remote(self.url)
        self.workspace = f"{self.url}/.cubefactor"
        self._work = f"{self.path}/.cubefactor"

    def run(self) -> dict[str, Any] | None:
        """The record of the result that is here, if cubefactor wrote one."""
        return self._record(self.path)

    def holds(self, names: list[str]) -> bool:
        return all(self.filesystem.exists(f"{self.path}/{name}") for name in names)

    def add_to_record(self, name: str) -> None:
        record = self.run()
        if record and name not in record["outputs"]:
            self.write(RUN, _encode(record | {"outputs": [*record["outputs"], name]}))

    def write(self, name: str, content: bytes) -> None:
        """Put one small file in place, in one step."""
        self._write(f"{self.path}/{name}", content)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the lock. On leaving, nothing of an unfinished run stays but what lets it resume."""
        self.filesystem.invalidate_cache()
        existed = self.filesystem.exists(self.path)
        try:
            self.filesystem.makedirs(self.path, exist_ok=True)
        except FileExistsError, NotADirectoryError:
            raise InputError(f"the output {self.url} must be a folder, but there is a file in its place") from None
        try:
            with locked(self.filesystem, self.path) as self._confirm_lock:
                try:
                    yield
                finally:
                    with suppress(OSError, OutputBusyError):  # whoever comes next tidies up
                        self._confirm_lock()
                        self._tidy()
        finally:
            if self._local and not existed:
                with suppress(OSError):
                    self.filesystem.rmdir(self.path)

    def recover(self) -> dict[str, Any] | None:
        """Complete an exchange that a dead run began, and return its record. Clear away its other leavings."""
        finals = [draft for draft in self._drafts() if self._is_final(draft)]
        for draft in finals:
            self._exchange(draft)
        self._tidy()
        return self.run() if finals else None

    def require_room(self, names: list[str], overwrite: bool) -> None:
        record = self.run()
        if record and not overwrite:
            raise InputError(f"{self.url} already holds a result: pass --overwrite, or choose another output")
        for name in set(names) - set(self._owned(record)):
            if self.holds([name]):
                raise InputError(
                    f"{self.url}/{name} exists, and no run.json says that cubefactor wrote it: move it away"
                )

    def new_draft(self) -> str:
        """The URL of an empty folder. Its name is new, so that tasks of a dead run cannot write into it."""
        name = f"draft-{uuid4().hex}"
        self._write(f"{self._work}/{name}/.keep", b"")
        return f"{self.workspace}/{name}"

    def publish(self, draft_url: str, record: dict[str, Any]) -> None:
        self._confirm_lock()
        draft = f"{self._work}/{draft_url.rsplit('/', 1)[-1]}"
        self._write(f"{draft}/{RUN}", _encode(record))
        self._exchange(draft)

    def _exchange(self, draft: str) -> None:
        filesystem, cleared = self.filesystem, f"{draft}/cleared"
        filesystem.invalidate_cache()
        if not filesystem.exists(cleared):
            # The list is kept first, since the record that it comes from is the first to go.
            if not filesystem.exists(f"{draft}/replaces"):
                self._write(f"{draft}/replaces", "\n".join(self._owned(self.run())).encode())
            for name in reversed(filesystem.cat_file(f"{draft}/replaces").decode().split()):
                self._move(f"{self.path}/{name}", f"{draft}/old-{name}" if self._local else None)
            self._write(cleared, b"")
        for name in _NAMES:
            self._move(f"{draft}/{name}", f"{self.path}/{name}")
        for entry in self._entries():
            if entry != draft:
                self._remove(entry)
        self._remove(self._work)

    def _move(self, source: str, target: str | None) -> None:
        """Rename, or with no target delete. In an object store, Zarr's metadata comes last and goes first."""
        filesystem = self.filesystem
        if self._local:
            if filesystem.lexists(source):
                filesystem.mv(source, target)
            return
        found = filesystem.find(source)
        metadata = [path for path in found if path.rsplit("/", 1)[-1].startswith(".z")]
        groups = [group for group in (sorted(set(found) - set(metadata)), metadata) if group]
        for group in groups if target else ():
            filesystem.copy(group, [f"{target}{path.removeprefix(source)}" for path in group])
        for group in reversed(groups):
            filesystem.rm(group)

    def _tidy(self) -> None:
        """Remove scratch files and unfinished drafts. Checkpoints, and what a QPU was paid for, stay."""
        self.filesystem.invalidate_cache()
        unfinished = [draft for draft in self._drafts() if not self._is_final(draft)]
        for entry in self._entries():
            if entry in unfinished or entry.endswith("/scratch"):
                self._remove(entry)
        if not self._entries():
            self._remove(self._work)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):  # some object stores go on listing a folder that has been emptied
            self.filesystem.rm(path, recursive=True)

    def _entries(self) -> list[str]:
        return self.filesystem.ls(self._work, detail=False) if self.filesystem.exists(self._work) else []

    def _drafts(self) -> list[str]:
        return [entry for entry in self._entries() if entry.startswith(f"{self._work}/draft-")]

    def _is_final(self, draft: str) -> bool:
        return any(self.filesystem.exists(f"{draft}/{name}") for name in (RUN, "cleared"))

    def _record(self, folder: str) -> dict[str, Any] | None:
        try:
            record = json.loads(self.filesystem.cat_file(f"{folder}/{RUN}"))
        except OSError, ValueError:
            return None
        return record if isinstance(record, dict) and "cubefactor_format" in record else None

    @staticmethod
    def _owned(record: dict[str, Any] | None) -> list[str]:
        return [name for name in _NAMES if record and name in record["outputs"]]

    def _write(self, path: str, content: bytes) -> None:
        if not self._local:
            self.filesystem.pipe_file(path, content)
            return
        self.filesystem.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
        self.filesystem.pipe_file(part := f"{path}.{uuid4().hex}.part", content)
        self.filesystem.mv(part, path)
