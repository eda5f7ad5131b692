"""One run to an output at a time. A lock never outlives its run for long, however that run ended."""

import errno
import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any
from uuid import uuid4

import psutil
from fsspec.implementations.local import LocalFileSystem

from cubefactor.errors import OutputBusyError

LOCK_NAME, LEASE_NAME = ".cubefactor.lock", ".cubefactor.lease"
LEASE_SECONDS = 90


@contextmanager
def locked(filesystem: Any, folder: str) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the lock has since passed to another run."""
    busy = OutputBusyError(f"another run is writing to {folder}: wait for it, or choose another output")
    with ExitStack() as stack:
        if isinstance(filesystem, LocalFileSystem) and _take_file_lock(Path(folder, LOCK_NAME), stack, busy):
            yield lambda: None
        else:
            yield stack.enter_context(_lease(filesystem, f"{folder}/{LEASE_NAME}", busy))


def _take_file_lock(path: Path, stack: ExitStack, busy: OutputBusyError) -> bool:
    """The operating system releases this one when its process dies. False where the filesystem has no such locks."""
    if os.name != "posix":
        return False
    import fcntl

    try:
        file = stack.enter_context(path.open("a"))
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(file.fileno()), path.stat()):  # the last holder removed what we locked
            raise busy
    except BlockingIOError, FileNotFoundError:
        raise busy from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        path.unlink(missing_ok=True)
        return False
    stack.callback(path.unlink, missing_ok=True)
    return True


@contextmanager
def _lease(filesystem: Any, path: str, busy: OutputBusyError) -> Iterator[Callable[[], None]]:
    """The holder renews a small file. One that is old, or whose process is gone, is void."""
    token, released = uuid4().hex, Event()

    def holder() -> dict[str, Any] | None:
        try:
            return json.loads(filesystem.cat_file(path))
        except FileNotFoundError, ValueError:
            return None

    def confirm() -> None:
        if (holder() or {}).get("token") != token:
            raise busy

    def write(mode: str) -> None:
        ours = {"token": token, "host": socket.gethostname(), "pid": os.getpid(), "renewed": time.time()}
        filesystem.pipe_file(path, json.dumps(ours).encode(), mode=mode)

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(OSError, OutputBusyError):  # the next renewal is still in time, and `confirm` tells the run
                confirm()
                write("overwrite")

    if other := holder():
        dead = other["host"] == socket.gethostname() and not psutil.pid_exists(other["pid"])
        if not dead and time.time() - other["renewed"] < LEASE_SECONDS:
            raise busy
    try:
        write("overwrite" if other or filesystem.exists(path) else "create")
    except FileExistsError:
        raise busy from None
    renewer = Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        released.set()
        renewer.join()
        with suppress(OutputBusyError):
            confirm()
            filesystem.rm_file(path)
