"""What a method keeps for each block between passes: one array, held by a worker or waiting in a file."""

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import fsspec
import numpy as np

from cubefactor.pipeline.compute.engine import Held


class ArrayFile(NamedTuple):
    """An array in a file. Call it to read the array."""

    url: str

    @classmethod
    def at(cls, folder: str, block: int) -> ArrayFile:
        return cls(f"{folder}/{block}.npy")

    def write(self, array: np.ndarray) -> ArrayFile:
        with fsspec.open(self.url, "wb", expand=False) as file:
            np.save(file, array, allow_pickle=False)
        return self

    def __call__(self) -> np.ndarray:
        with fsspec.open(self.url, "rb", expand=False) as file:
            return np.load(file, allow_pickle=False)


class Outcome(NamedTuple):
    """What one task returns: an item for each of its blocks, and their sums."""

    items: list[Any]
    sums: Any = None


class States:
    """An item for each block, as one Outcome for each task. Files in `scratch` go when the last reference does."""

    def __init__(self, groups: list[Held], scratch: str | None = None) -> None:
        self.groups = groups
        if scratch:
            weakref.finalize(self, remove, scratch)


def resolve(item: Any) -> Any:
    """An item is a value, or a function that reads it."""
    return item() if callable(item) else item


def remove(url: str) -> None:
    filesystem, path = fsspec.url_to_fs(url)
    with suppress(FileNotFoundError):
        filesystem.rm(path, recursive=True)
