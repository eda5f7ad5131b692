"""Measuring time and memory, and printing tables."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

import psutil

CUBEFACTOR = sys.executable, "-m", "cubefactor"


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The shortest time of `repeats` calls, and what the last one returned."""
    times = []
    for _ in range(repeats):
        outcome = None  # so that two results are never in memory at once
        began = time.perf_counter()
        outcome = work()
        times.append(time.perf_counter() - began)
    return min(times), outcome


@contextmanager
def peak_memory(pids: Iterable[int]) -> Iterator[list[int]]:
    """Yields a list of one item: the peak of the summed resident memory of these processes and their children."""
    peak, done, roots = [0], Event(), [psutil.Process(pid) for pid in pids]

    def watch() -> None:
        family: set[psutil.Process] = set(roots)
        for tick in range(sys.maxsize):
            with suppress(psutil.NoSuchProcess):
                if tick % 20 == 0:
                    family = {member for root in roots for member in (root, *root.children(recursive=True))}
                peak[0] = max(peak[0], sum(member.memory_info().rss for member in family))
            if done.wait(0.02):
                return

    watcher = Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def run(*line: Any, others: Iterable[int] = (), **options: Any) -> tuple[float, int, str]:
    """The seconds, the peak bytes (with the processes `others`) and the output of a program."""
    began = time.perf_counter()
    process = subprocess.Popen([*map(str, line)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    with peak_memory([process.pid, *others]) as peak:
        output, errors = process.communicate()
        seconds = time.perf_counter() - began
    if process.returncode:
        raise RuntimeError(f"{line} failed:\n{errors}")
    return seconds, peak[0], output


def header(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(*cells: Any) -> None:
    print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:,.{2 if theirs < 10 * ours else 0}f}x"
