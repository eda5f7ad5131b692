"""CSV files that a spreadsheet opens without running or reshaping what is in them."""

import csv
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cubefactor.io import files

# A formula, or what a spreadsheet would turn into a number, a date or a truth value.
_MONTH = "(jan|feb|mar(ch)?|apr(il)?|may|june?|july?|aug|sept?|oct|nov|dec)"
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@']|[\t\r]|(\s*[\d.,][\d\s.,:/%e+-]*|true|false|\d+[ -]?{_MONTH}|{_MONTH}[ -]?\d+)$", re.IGNORECASE
)


def as_text(cell: str) -> str:
    """`cell` behind the apostrophe that spreadsheets take to mean text, where it needs one."""
    return f"'{cell}" if _NOT_TEXT.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.match(cell[1:]) else cell


def write_table(rows: Iterable[Iterable[Any] | Mapping[str, Any]], url: files.PathLike) -> None:
    """Write rows of cells, or mappings under a header of their keys. None and NaN are left empty."""

    def spelled(cell: Any) -> str:
        if cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell)):
            return ""
        return str(cell) if isinstance(cell, int | float | np.number | np.bool_) else as_text(str(cell))

    table = list(rows)
    records = [row for row in table if isinstance(row, Mapping)]
    if records:
        header = list(dict.fromkeys(key for record in records for key in record))
        table = [header, *([record.get(key) for key in header] for record in records)]
    cells = [[spelled(cell) for cell in row] for row in table]
    # Excel needs the byte order mark to read UTF-8, and other programs are better off without it.
    encoding = "utf-8" if all(cell.isascii() for row in cells for cell in row) else "utf-8-sig"
    with files.writing(files.locate(url)) as draft, draft.open("w", encoding=encoding, newline="") as file:
        csv.writer(file).writerows(cells)
