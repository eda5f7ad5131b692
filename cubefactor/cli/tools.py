"""The commands around a job: info, ingest, simulate and report."""

import json
from typing import Any

import click

from cubefactor.cli.jobs import pages
from cubefactor.cli.options import options
from cubefactor.cli.startup import load_libraries
from cubefactor.pipeline.settings.base import FitSettings
from cubefactor.pipeline.settings.jobs import Reading
from cubefactor.pipeline.settings.simulate import SimulateSettings

_TYPICAL_RANK = 8
_overwrite = click.option("--overwrite", is_flag=True, help="Replace what this command wrote there before.")


@click.command()
@click.argument("input")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every wavelength.")
@options(Reading)
@options(FitSettings, only=["memory_limit", "block_size"])
def info(input: str, as_json: bool, **values: Any) -> None:
    """Show what a file holds, and the memory and blocks that a job with k = 8 would use."""
    load_libraries()
    from dask.system import CPU_COUNT

    from cubefactor.io.inputs import describe, open_input
    from cubefactor.pipeline.data import memory
    from cubefactor.pipeline.data.layout import Demand
    from cubefactor.pipeline.jobs.info import describe_plan

    settings = FitSettings.pick(values)
    array = open_input(input, **dict(Reading.pick(values)), block_bytes=memory.block_bytes(settings))
    facts = describe(array) | describe_plan(array, settings, Demand(_TYPICAL_RANK + 2, 4096), CPU_COUNT)
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    for key, value in facts.items():
        click.echo(f"{key.removesuffix('_bytes').replace('_', ' '):22}{_spelled(key, value)}")


def _spelled(key: str, value: Any) -> str:
    from dask.utils import format_bytes

    if value is None or value == []:
        return "none"
    if key.endswith(("_bytes", "_limit")):
        return format_bytes(value)
    if key == "bad_bands":
        starts, ends = ([band for band in value if band + step not in value] for step in (-1, 1))
        runs = (f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends, strict=True))
        return f"{len(value)}: {', '.join(runs)} (counted from 0)"
    if isinstance(value, list) and len(value) > 8:
        known = [number for number in value if number is not None] or [float("nan")]
        return f"{min(known):g} to {max(known):g}" + " nm" * (key in ("wavelengths", "fwhm"))
    if isinstance(value, list):
        return (" x " if key == "shape" else ", ").join(map(str, value))
    return "".join(filter(str.isprintable, " ".join(str(value).split())))[:200]  # a header's text stays text


@click.command()
@click.argument("input")
@click.argument("output")
@options(Reading)
@_overwrite
def ingest(input: str, output: str, overwrite: bool, **values: Any) -> None:
    """Copy any input to a chunked Zarr store, with all its values and metadata."""
    load_libraries()
    from cubefactor.io import ingest
    from cubefactor.io.inputs import open_input

    ingest.ingest(open_input(input, **dict(Reading.pick(values))), output, overwrite=overwrite)
    click.echo(output)


@click.command()
@click.argument("output")
@options(SimulateSettings)
@_overwrite
def simulate(output: str, overwrite: bool, **values: Any) -> None:
    """Write a georeferenced scene of any size, and its truth beside it.

    The suffix of OUTPUT picks the format: .hdr, .bil, .bip or .bsq for ENVI, .tif, or .zarr.
    """
    load_libraries()
    from cubefactor.pipeline.simulate import write_scene

    click.echo("\n".join(write_scene(output, SimulateSettings.parse(values), overwrite=overwrite)))


@click.command()
@click.argument("folder")
def report(folder: str) -> None:
    """Write FOLDER/report.html again, from the result that is there."""
    load_libraries()
    from cubefactor.pipeline.jobs.running import rewrite_report

    click.echo(rewrite_report(folder, pages()))
