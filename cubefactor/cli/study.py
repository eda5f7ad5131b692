"""`cubefactor study`: the papers' experiments, on any input."""

from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import click

from cubefactor.cli.options import options
from cubefactor.cli.progress import logged
from cubefactor.pipeline.settings.base import FitSettings, Settings
from cubefactor.pipeline.settings.jobs import Reading
from cubefactor.pipeline.settings.scaling import ScalingSettings
from cubefactor.pipeline.settings.studies import AnnealingSettings, CalibrateSettings


class Study(NamedTuple):
    name: str  # of the command, and of the module in pipeline.studies whose `study(data, settings)` returns tables
    settings: type[Settings]  # its docstring is the command's help
    figures: str  # module:function in cubefactor.report, which takes the tables and returns figures by name


STUDIES = [
    Study("scaling", ScalingSettings, "scaling_figures:figures"),
    Study("calibrate", CalibrateSettings, "annealing_figures:calibration_figures"),
    Study("annealing", AnnealingSettings, "annealing_figures:annealing_figures"),
]


def _command(entry: Study) -> click.Command:
    @click.command(entry.name, help=entry.settings.__doc__)
    @click.argument("input")
    @click.option("-o", "--output", required=True, metavar="PATH", help="The folder for the tables and figures.")
    @options(entry.settings, Reading)
    @click.option("--overwrite", is_flag=True, help="Replace this study's earlier files.")
    @logged
    def command(input: str, output: str, overwrite: bool, **values: Any) -> Any:
        return partial(click.echo, _run(entry, input, output, overwrite, values))

    return command


def _run(entry: Study, input: str, folder: str, overwrite: bool, values: dict[str, Any]) -> str:
    """Returns the first table, which is the summary, and the files written."""
    from cubefactor.io.inputs import open_input
    from cubefactor.pipeline.data.memory import block_bytes
    from cubefactor.pipeline.studies.outputs import StudyOutput

    settings = entry.settings.pick(values)
    data = open_input(input, **dict(Reading.pick(values)), block_bytes=block_bytes(FitSettings.pick(values)))
    output = StudyOutput(folder, entry.name, overwrite=overwrite)
    tables = import_module(f"cubefactor.pipeline.studies.{entry.name}").study(data, settings)
    written = output.write_tables(tables._asdict())
    module, function = entry.figures.split(":")
    written += output.write_figures(getattr(import_module(f"cubefactor.report.{module}"), function)(tables))
    return "\n".join([tables[0].to_string(index=False, float_format="{:.4g}".format), "", *written])


study = click.Group("study", [*map(_command, STUDIES)], help="Repeat the papers' experiments on any input.")
