"""A study's files, which are named STUDY_TABLE.csv and STUDY_FIGURE.png."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from cubefactor.errors import InputError
from cubefactor.io import files


class StudyOutput:
    """Made before the study runs, so that an output which cannot be used is refused at once."""

    def __init__(self, folder: str, study: str, *, overwrite: bool) -> None:
        url = files.locate(folder)
        self._prefix = f"{url}/{study}_"
        try:
            filesystem, path = files.filesystem(url)
            filesystem.makedirs(path, exist_ok=True)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"cannot use {files.shown(url)} as the output folder: {error}") from None
        present = [PurePosixPath(name) for name in filesystem.ls(path, detail=False)]
        taken = [name for name in present if name.match(f"{study}_*") and name.suffix in (".csv", ".png")]
        if taken and not overwrite:
            raise InputError(
                f"{files.shown(url)} already holds {taken[0].name}: pass --overwrite, or choose another output"
            )

    def write_tables(self, tables: Mapping[str, Any]) -> list[str]:
        return [self._write(f"{name}.csv", table.to_csv, index=False) for name, table in tables.items()]

    def write_figures(self, figures: Mapping[str, Any]) -> list[str]:
        return [self._write(f"{name}.png", figure.savefig, dpi=150) for name, figure in figures.items()]

    def _write(self, name: str, save: Any, **options: Any) -> str:
        with files.writing(self._prefix + name) as draft:
            save(draft, **options)
        return files.shown(self._prefix + name)
