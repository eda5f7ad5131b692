"""Shows the library's log: a progress bar on a terminal, and plain or JSON lines otherwise."""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import wraps
from typing import Any

import click

_SECONDS_BETWEEN_ITERATIONS = 5


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | getattr(record, "progress", {}))


class _Lines(logging.StreamHandler):
    """Writes an iteration's line only every few seconds."""

    _last = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not hasattr(record, "progress"):
            return True
        due = record.created - self._last >= _SECONDS_BETWEEN_ITERATIONS
        self._last = record.created if due else self._last
        return due


class _Bar(logging.Handler):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        super().__init__()
        columns = SpinnerColumn(), TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        self._display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._display.add_task("", total=None)
        self._display.start()

    def emit(self, record: logging.LogRecord) -> None:
        if figures := getattr(record, "progress", None):
            state = {"completed": figures["iteration"], "total": figures["max_iter"]}
            self._display.update(self._task, description=record.getMessage(), **state)
        else:
            self._display.console.print(record.getMessage(), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def close(self) -> None:
        self._display.stop()
        super().close()


@contextmanager
def showing_log(style: str) -> Iterator[None]:
    handler: logging.Handler = _Bar() if style == "auto" and sys.stderr.isatty() else _Lines(sys.stderr)
    plain = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_JsonFormatter() if style == "json" else plain)
    log = logging.getLogger("cubefactor")
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if style == "quiet" else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        handler.close()


def logged(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command `--log`, and show the log while it runs. What it returns is printed afterwards."""

    @click.option(
        "--log",
        type=click.Choice(["auto", "plain", "json", "quiet"]),
        default="auto",
        help="How to report progress on standard error. auto draws a bar on a terminal.",
    )
    @wraps(command)
    def wrapper(log: str, **arguments: Any) -> None:
        click.get_current_context().meta["log"] = log
        with showing_log(log):
            conclude = command(**arguments)
        if conclude:
            conclude()

    return wrapper
