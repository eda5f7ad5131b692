"""The `cubefactor` command: its subcommands, signals and exit status."""

import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from cubefactor import __version__
from cubefactor.cli import jobs, tools
from cubefactor.cli.progress import showing_log
from cubefactor.cli.study import study
from cubefactor.errors import CubefactorError
from cubefactor.pipeline.settings.jobs import JOBS


class _Signalled(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with the signal's number."""


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        """Turn what can go wrong outside the program into one line and an exit status."""
        try:
            return super().invoke(context)
        except CubefactorError as error:
            message, status = f"Error: {error}", error.exit_status
        except BrokenPipeError:
            raise  # click ends quietly
        except (OSError, MemoryError) as error:
            message, status = f"Error: {str(error) or 'out of memory; lower --memory-limit'}", 1
        except _Signalled as error:
            message, status = "Interrupted. A job resumes when its command is repeated.", 128 + error.args[0]
        if context.meta.get("log") == "json":
            with showing_log("json"):
                logging.getLogger("cubefactor").error("%s", message)
        else:
            click.echo(message, err=True)
        raise click.exceptions.Exit(status)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="cubefactor")
def cli() -> None:
    """Unmix hyperspectral cubes of any size, and factorize image sets, on Dask."""


_TOOLS = jobs.run, tools.info, tools.ingest, tools.simulate, tools.report, study
for _command in *map(jobs.job_command, JOBS.values()), *_TOOLS:
    cli.add_command(_command)


def _interrupt(number: int, _: object) -> None:
    for kind in signal.SIGINT, signal.SIGTERM:
        signal.signal(kind, signal.SIG_DFL)  # a second signal ends the process at once
    raise _Signalled(number)


def main() -> None:
    for kind in signal.SIGINT, signal.SIGTERM:
        signal.signal(kind, _interrupt)
    try:
        cli()
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > 128:  # tasks that are still running must not hold up the exit
            sys.stdout.flush()
            os._exit(stop.code)
        gc.freeze()
        raise
