"""One run to an output at a time. A lock never outlives its run for long, however that run ended."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import psutil
from filelock import FileLock, Timeout
from fsspec.implementations.local import LocalFileSystem

from cubefactor.errors import OutputBusyError

LOCK_NAME = ".cubefactor.lock"
LEASE_SECONDS = 90


def locked(filesystem: Any, folder: str) -> AbstractContextManager[None]:
    busy = OutputBusyError(f"another run is writing to {folder}: wait for it, or choose another output")
    path = f"{folder}/{LOCK_NAME}"
    return _file_lock(Path(path), busy) if isinstance(filesystem, LocalFileSystem) else _lease(filesystem, path, busy)


@contextmanager
def _file_lock(path: Path, busy: OutputBusyError) -> Iterator[None]:
    """The operating system releases this one when its process dies."""
    lock = FileLock(path, blocking=False)
    try:
        path.touch()
        before = path.stat()
        lock.acquire()
        if not os.path.samestat(before, path.stat()):  # the last holder removed the file that we locked
            raise busy
    except (Timeout, FileNotFoundError):
        raise busy from None
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def _lease(filesystem: Any, path: str, busy: OutputBusyError) -> Iterator[None]:
    """An object store has no locks. The holder renews an object; one that is old, or whose process is gone, is void."""

    def write(mode: str) -> None:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "renewed": time.time()}
        filesystem.pipe_file(path, json.dumps(holder).encode(), mode=mode)

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):  # the next renewal is still in time
                write("overwrite")

    with suppress(FileNotFoundError):
        holder = json.loads(filesystem.cat_file(path))
        dead = holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])
        if not dead and time.time() - holder["renewed"] < LEASE_SECONDS:
            raise busy
        filesystem.rm_file(path)
    try:
        write("create")
    except FileExistsError:
        raise busy from None
    released = Event()
    renewer = Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        filesystem.rm_file(path)
