"""Reads a job from a YAML file."""

from collections.abc import Sequence
from difflib import get_close_matches
from glob import escape, has_magic
from pathlib import Path
from typing import Any

import yaml

from cubefactor.errors import InputError
from cubefactor.pipeline.settings.base import Plain
from cubefactor.pipeline.settings.jobs import JOBS, Job

MAX_BYTES = 16 * 2**20


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves scalars as typed, for the schema to read: YAML's own guess makes `010` eight and `no` false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and (key.value in seen or seen.add(key.value)):  # type: ignore[func-returns-value]
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


for _kind in "bool", "int", "float", "timestamp":
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: Plain(node.value))


def load_job(path: str | Path, overrides: Sequence[str] = ()) -> Job:
    """The file's paths are relative to the file. Those in `overrides`, each KEY=VALUE, are relative to here."""
    path = Path(path)
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is not a configuration file of at most {MAX_BYTES >> 20} MiB")
    written = _parse(path.read_bytes(), str(path))
    if not isinstance(written, dict):
        raise InputError(f"{path} must hold `key: value` lines")
    written = {str(key).replace("-", "_"): value for key, value in written.items()}
    changed = _parse_overrides(overrides, written)
    name = str((written | changed).get("job"))
    if name not in JOBS:
        near = [key for key in get_close_matches("job", written, n=1) if key != "job"]
        raise InputError(
            f"{path}: 'job' must be one of {', '.join(JOBS)}" + "".join(f" (is {key!r} meant?)" for key in near)
        )
    kind = JOBS[name]
    anchored = {key: _anchor(written[key], path.absolute().parent) for key in kind.path_keys() if key in written}
    values = {key: value for key, value in (written | anchored | changed).items() if key != "job"}
    try:
        return kind.parse(values | {"batch": values.get("batch", isinstance(values.get("input"), list))})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _parse_overrides(overrides: Sequence[str], written: dict[str, Any]) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {override!r}")
        key, dot, inner = key.strip().partition(".")
        key, value = (
            key.replace("-", "_"),
            _parse(text, override) if text[:1] in "[{" or text == "null" else Plain(text),
        )
        earlier = (written | changed).get(key)
        changed[key] = (earlier if isinstance(earlier, dict) else {}) | {inner: value} if dot else value
    return changed


def _anchor(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [item if isinstance(item, list) else _anchor(item, folder) for item in value]
    if not isinstance(value, str) or not value or "://" in value:
        return value
    own = Path(value).expanduser()
    is_pattern = has_magic(value) and not (folder / own).exists()
    return str(Path(escape(str(folder)) if is_pattern else folder) / own)
