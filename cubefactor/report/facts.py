"""The words and tables of a report."""

import json
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from cubefactor.report.markup import duration

type Rows = list[tuple[str, str]]

_JOBS = {"nmf": "Nonnegative factorization", "unmix": "Spectral unmixing", "nbmf": "Nonnegative/binary factorization"}
_STOPS = {"tol": "converged", "max_iter": "stopped at the limit"}
_LONGEST_TEXT = 2000


def heading(run: Mapping[str, Any]) -> tuple[str, str]:
    """The kind of job, and the input's name."""
    return _JOBS.get(run["job"], run["job"]), PurePath(text(run["input"]["path"])).name


def finished(run: Mapping[str, Any]) -> str:
    return datetime.fromisoformat(run["finished"]).strftime("%Y-%m-%d %H:%M %Z").strip()


def headlines(result: xr.Dataset, run: Mapping[str, Any], sample: str) -> Rows:
    k, iterations, masked = result.sizes["component"], run["iterations"], run["masked"]
    component = "material" if run["job"] == "unmix" else "component"
    stop = _STOPS.get(run["stop_reason"])  # a job of one pass has none
    return [
        (f"{k:,}", _plural(component, k)),
        (f"{100 * run['error']:.3g}%", "relative error"),
        *([(f"{iterations:,}", f"{_plural('iteration', iterations)}, {stop}")] if stop else []),
        (f"{masked['samples_valid']:,}", f"{_plural(sample, masked['samples_valid'])} fitted"),
        (duration(sum(run["timings"].values())), "run time"),
    ]


def masking(result: xr.Dataset, run: Mapping[str, Any], sample: str, feature: str) -> Rows:
    masked, samples, features = run["masked"], f"{sample.capitalize()}s", f"{feature.capitalize()}s"
    counts = {
        f"{samples} fitted": masked["samples_valid"],
        f"{samples} with no data": masked["samples_nodata"],
        f"{samples} flat in every {feature}": masked["samples_border"],
        f"{samples} with missing values": masked["samples_with_gaps"],
    }
    total, negatives = max(sum(counts.values()), 1), masked["negative_values"]
    weights = result["band_weight"].values if "band_weight" in result else np.empty(0)
    noisy = int(((weights > 0) & (weights < 1)).sum())
    return [
        *((label, f"{count:,} ({count / total:.1%})" if count else "0") for label, count in counts.items()),
        (f"{features} marked bad", f"{masked['features_bad']:,}"),
        (f"{features} with no data", f"{masked['features_empty']:,}"),
        *([(f"Noisy {feature}s given less weight", f"{noisy:,}")] if noisy else []),
        ("Negative values", f"{negatives:,}, {masked['negative_values_were']}" if negatives else "0"),
    ]


def source(run: Mapping[str, Any]) -> Rows:
    given = run["input"]
    return [
        ("Path", text(given["path"])),
        ("Shape", " × ".join(f"{size:,}" for size in given["shape"])),
        ("Fingerprint", text(given["fingerprint"])),
    ]


def table(values: Mapping[str, Any]) -> Rows:
    return [(key, text(value)) for key, value in values.items() if value not in (None, [], {})]


def notes(run: Mapping[str, Any]) -> Rows:
    """Those that are not drawn by iteration, with a row for each entry of a nested one."""
    rows = []
    for key, note in run["notes"].items():
        if isinstance(note, Mapping):
            rows += [(f"{key} {inner}", value) for inner, value in table(note)]
        elif key != "sampler_time":
            rows += table({key: note})
    return [(key.replace("_", " "), value) for key, value in rows]


def text(value: Any) -> str:
    if isinstance(value, list | tuple):
        whole = ", ".join(map(text, value))
    elif isinstance(value, float):
        whole = f"{value:.6g}"
    else:
        whole = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return whole if len(whole) <= _LONGEST_TEXT else whole[:_LONGEST_TEXT] + "…"


def quicklook_bands(result: xr.Dataset, bands: np.ndarray) -> str:
    if "wavelength" in result.coords and np.isfinite(wavelengths := result["wavelength"].values[bands]).all():
        return "Red, green and blue are {:.0f}, {:.0f} and {:.0f} nm".format(*wavelengths)
    return "Red, green and blue are bands {}, {} and {}".format(*bands)


def _plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"
