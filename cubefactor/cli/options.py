"""Turns the fields of a settings class into flags."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from cubefactor.pipeline.settings.base import Settings

_SHORT = {"k": ["-k"], "output": ["-o", "--output"]}
_METAVARS = {ByteSize: "SIZE", tuple: "TEXT", int: "N", float: "X"}


def options(*kinds: type[Settings], only: Iterable[str] | None = None) -> Callable[[Any], Any]:
    """A flag for each described field. One that is not given is None, so the schema alone holds the defaults."""
    paths = {key for kind in kinds for key in kind.path_keys()}
    fields = {name: field for kind in kinds for name, field in kind.model_fields.items() if field.description}

    def decorate(command: Any) -> Any:
        for name in reversed([*(only or fields)]):
            command = _option(name, fields[name], is_path=name in paths)(command)
        return command

    return decorate


def _option(name: str, field: FieldInfo, *, is_path: bool) -> Callable[[Any], Any]:
    parts, flag = list(_parts(field.annotation)), name.replace("_", "-")
    text = str(field.description)
    if field.annotation is bool:
        spelled = f"--{flag}/--no-{flag}" if field.default else f"--{flag}"
        return click.option(spelled, name, is_flag=True, default=None, help=text)
    if field.is_required():
        text += "  [required]"
    elif field.default not in (None, {}, [], ()):
        text += f"  [default: {field.default}]"
    choices = [str(choice) for part in parts if get_origin(part) is Literal for choice in get_args(part)]
    origins = [get_origin(part) or part for part in parts]
    metavar = next((word for kind, word in _METAVARS.items() if kind in origins), "TEXT")
    is_single_file = is_path and name != "output" and list not in origins
    return click.option(
        *_SHORT.get(name, [f"--{flag}"]),
        name,
        multiple=list in origins or dict in origins or is_single_file,
        callback=_only_one if is_single_file else lambda _context, _option, value: None if value == () else value,
        metavar="|".join(choices) or ("PATH" if is_path else metavar),
        help=text,
    )


def _only_one(_context: click.Context, _option: click.Parameter, paths: tuple[str, ...]) -> str | None:
    """People repeat `--library` to use both, and click would keep the last without a word."""
    if len(paths) > 1:
        raise click.BadParameter(f"it takes one path, but was given {len(paths)} times")
    return paths[0] if paths else None


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _parts(argument)
