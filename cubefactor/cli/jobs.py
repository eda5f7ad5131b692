"""The commands that run jobs: nmf, unmix, nbmf and run."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from cubefactor.cli.options import options
from cubefactor.cli.progress import logged
from cubefactor.cli.startup import load_libraries
from cubefactor.errors import BatchError
from cubefactor.pipeline.settings.jobs import Job

if TYPE_CHECKING:
    from cubefactor.pipeline.jobs.batch import Row
    from cubefactor.pipeline.jobs.running import Pages

type Conclusion = Callable[[], None] | None
_dry_run = click.option("--dry-run", is_flag=True, help="Check the settings and inputs, show the plan, and stop.")


def job_command(kind: type[Job]) -> click.Command:
    general = [name for name, field in Job.model_fields.items() if field.description and name != "output"]
    own = [name for name, field in kind.fit_type.model_fields.items() if field.description]
    own.sort(key=lambda name: name in kind.fit_type.__base__.model_fields)  # type: ignore[union-attr]

    @click.command(kind.name, help=f"{kind.__doc__}\n\nSeveral INPUTs, or a quoted glob, make a batch.")
    @click.argument("input", nargs=-1, required=True)
    @options(kind, only=["output", *own, *general])
    @_dry_run
    @logged
    def command(dry_run: bool, **values: Any) -> Conclusion:
        return _start(kind.parse(values), dry_run)

    return command


@click.command()
@click.argument("config")
@click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a setting. Repeatable.")
@click.option("--overwrite", is_flag=True, help="The same as --set overwrite=true.")
@_dry_run
@logged
def run(config: str, overrides: tuple[str, ...], overwrite: bool, dry_run: bool) -> Conclusion:
    """Run the job, or the batch, that a YAML file describes."""
    from cubefactor.pipeline.jobs.config import load_job

    return _start(load_job(config, [*overrides, *["overwrite=true"] * overwrite]), dry_run)


def pages() -> Pages:
    from cubefactor.pipeline.jobs.running import Pages
    from cubefactor.report.index import render_index
    from cubefactor.report.page import render, thumbnail

    return Pages(render, thumbnail, render_index)


def _start(job: Job, dry_run: bool) -> Conclusion:
    load_libraries(on_cluster=bool(job.places))
    from cubefactor.pipeline.jobs.running import execute, rehearse

    if dry_run:
        import yaml

        return partial(click.echo, yaml.safe_dump(rehearse(job), sort_keys=False, allow_unicode=True), nl=False)
    rows = execute(job, pages() if job.report else None)
    return partial(_summarize, rows) if rows else None


def _summarize(rows: list[Row]) -> None:
    width = max(len(row.scene) for row in rows)
    for row in rows:
        outcome = row.message if row.error is None else f"error {row.error:.4g}"
        click.echo(f"{row.scene:{width}}  {row.status:7}  {row.seconds:7.1f} s  {outcome}")
    if failed := sum(row.status == "failed" for row in rows):
        raise BatchError(f"{failed} of {len(rows)} scenes failed")
