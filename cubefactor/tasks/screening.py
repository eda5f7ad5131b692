"""Tells data from no data in one block, and counts what it finds."""

from typing import NamedTuple

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.products import frozen

VALID, GAPPY, EMPTY, BORDER = range(4)
_LARGEST = 1e18  # anything beyond is a fill value, and its square overflows float32
_BANDS_THAT_ALWAYS_VARY = 16  # no measured spectrum of so many bands is exactly flat


class Census(NamedTuple):
    """What a block holds. Censuses of several blocks add up with `merge`."""

    counts: np.ndarray  # samples that are VALID, GAPPY (lack some features), EMPTY and BORDER
    energy: float  # Σ x² over valid samples
    negatives: int  # values below zero in valid samples
    missing: np.ndarray  # for each feature, the gappy samples that lack it
    lowest: np.ndarray  # for each feature, bounds that are equal only where every sample holds the same value
    highest: np.ndarray

    def merge(self, other: Census) -> Census:
        totals = (mine + theirs for mine, theirs in zip(self[:4], other[:4], strict=True))  # type: ignore[operator]
        return Census(*totals, np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest))  # type: ignore[call-arg]


class Screened(NamedTuple):
    values: np.ndarray  # the valid samples
    gappy: np.ndarray  # the samples that lack some features, with NaN there
    kinds: np.ndarray  # VALID, GAPPY, EMPTY or BORDER for every sample
    census: Census


def screen(raw: np.ndarray, good: np.ndarray, spectra: bool) -> Screened:
    """Sort the (sample, feature) array `raw` on its `good` features. Clean float32 data is not copied.

    Only `spectra` have undeclared fill: a border that is constant across bands, or a stray −9999 or −32768.
    """
    raw = frozen(raw)
    runs = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2)
    features = int(good.sum())
    kinds = np.empty(len(raw), np.uint8)
    missing, bounds = np.zeros(features, np.int64), np.full((2, features), [[np.inf], [-np.inf]], np.float32)
    packed = np.empty((0 if good.all() else len(raw), features), np.float32)
    energy, negatives = _classify(raw, runs, spectra, packed, kinds, missing, bounds)
    counts = np.bincount(kinds, minlength=4)
    values = packed[: counts[VALID]] if len(packed) else raw
    if len(values) > counts[VALID]:
        values = raw[kinds == VALID]
    gappy = np.compress(good, raw[np.flatnonzero(kinds == GAPPY)], axis=1)
    if len(gappy):
        _blank_fill(gappy.reshape(-1), spectra)
    return Screened(frozen(values), gappy, kinds, Census(counts, energy, negatives, missing, *bounds))


@kernel
def _is_data(value: np.float32, spectra: bool) -> bool:
    return (abs(value) < _LARGEST) & ~(spectra & ((value == -9999) | (value == -32768)))


@kernel
def _blank_fill(values: np.ndarray, spectra: bool) -> None:
    for i in range(len(values)):
        if not _is_data(values[i], spectra):
            values[i] = np.nan


@kernel
def _classify(
    raw: np.ndarray,
    runs: np.ndarray,
    spectra: bool,
    packed: np.ndarray,
    kinds: np.ndarray,
    missing: np.ndarray,
    bounds: np.ndarray,
) -> tuple[float, int]:
    """Fill in `kinds`, `missing` and `bounds`, and copy valid samples to `packed` if it has rows."""
    features = len(missing)
    energy, negatives, kept, undecided = 0.0, 0, 0, True
    for i in range(len(raw)):
        sample = raw[i]
        if len(packed):
            at = 0
            for run in range(len(runs)):
                source, target = sample[runs[run, 0] : runs[run, 1]], packed[kept, at:]
                for f in range(len(source)):
                    target[f] = source[f]
                at += len(source)
            sample = packed[kept]
        squares, below = np.float32(0), np.float32(0)
        for f in range(features):
            squares += sample[f] * sample[f]
            below += np.float32(1) if sample[f] < 0 else np.float32(0)
        kind, exact = VALID, float(squares)
        if not 1e-30 < squares < _LARGEST**2 or (below > 0 and squares >= 9999**2) or sample[0] == sample[-1]:
            kind, exact = _look_closely(sample, spectra, missing)
        kinds[i] = kind
        if kind == VALID:
            energy, negatives, kept = energy + exact, negatives + int(below), kept + 1
        if undecided and kind <= GAPPY:  # most blocks show within a few samples that every feature varies
            flat = 0
            for f in range(features):
                bounds[0, f] = sample[f] if sample[f] < bounds[0, f] else bounds[0, f]
                bounds[1, f] = sample[f] if sample[f] > bounds[1, f] else bounds[1, f]
                flat += (bounds[0, f] >= bounds[1, f]) & (bounds[1, f] <= 0)
            undecided = flat > 0
    return energy, negatives


@kernel
def _look_closely(sample: np.ndarray, spectra: bool, missing: np.ndarray) -> tuple[int, float]:
    present, squares = 0, 0.0
    for f in range(len(sample)):
        present += _is_data(sample[f], spectra)
        squares += np.float64(sample[f]) ** 2
    if present == 0:
        return EMPTY, 0.0
    first = 0
    while not _is_data(sample[first], spectra):
        first += 1
    level, same = sample[first], 0
    for f in range(len(sample)):
        same += sample[f] == level
    if spectra and same == present and (level <= 0 or present >= _BANDS_THAT_ALWAYS_VARY):
        return BORDER, 0.0
    if present == len(sample):
        return VALID, squares
    for f in range(len(sample)):
        missing[f] += not _is_data(sample[f], spectra)
    return GAPPY, 0.0
