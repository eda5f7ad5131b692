"""Spectra in a table, as people save it: in rows or in columns, with any delimiter and decimal mark."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cubefactor.io.description import Bands
from cubefactor.io.spectra import as_library
from cubefactor.io.tables import from_text

_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "inf", "-inf"}
_SPACES = "[ '’\u00a0\u202f]"
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}(({group}|{_SPACES})\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?\s?%?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}
_UNIT = r"(nm|[uµμ]m|nanomet\w+|micromet\w+|microns?|cm\^?-1)"
_SURELY_WAVELENGTH = re.compile(rf"(wave\s?(length|number)s?|wl|wvl|wav|lambda|λ|{_UNIT})(\b|_)")
_WAVELENGTH = re.compile(rf"{_SURELY_WAVELENGTH.pattern}|.*\bwavelength|.*\({_UNIT}\)")
_INDEX = re.compile(r"(bands?|channels?|index)([ _]?(no\.?|number|id))?$|unnamed: 0$")
_NAME = re.compile(r".*name|id$|class|label|material|spectr(um|a)|sample|endmember|component")
_BAND_LABEL = re.compile(rf"(?:x|r|wl|b|band|ch)?[ _]?(\d+(?:[.,]\d+)?)[ _]?{_UNIT}?")
_PERCENT = re.compile(r"\s*[(\[](?:\w+ )*(%|percent)[)\]]$|^(%|percent)$", re.IGNORECASE)


@dataclass(frozen=True)
class _Table:
    rows: list[list[str]]
    lines: list[int]
    mark: str  # the decimal mark

    def is_number(self, cell: str) -> bool:
        return bool(_NUMBER[self.mark].fullmatch(cell))

    def is_text(self, cell: str) -> bool:
        return cell.lower() not in _MISSING and not self.is_number(cell)

    def below(self, count: int) -> _Table:
        return replace(self, rows=self.rows[count:], lines=self.lines[count:])

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        digits = str.maketrans(dict.fromkeys(".,% '’\u00a0\u202f", "") | {self.mark: ".", "−": "-"})
        values = np.full((len(self.rows), len(columns)), np.nan)
        for row, line, target in zip(self.rows, self.lines, values, strict=True):
            for index, cell in enumerate(row[column] for column in columns):
                if self.is_number(cell):
                    target[index] = float(cell.translate(digits)) / (100 if cell.endswith("%") else 1)
                elif self.is_text(cell):
                    raise ValueError(f"line {line} has {cell[:40]!r} where a number is needed")
        return values


def _parse(text: str) -> _Table:
    """The cells, without empty rows and columns, comments, titles and footnotes."""
    text = re.sub(r"(?mi)^(sep=.|#(?!N/A)[^,;\t\n]*)$", "", text)
    sample = [line for line in re.sub(r'"[^"]*"', "", text).split("\n") if line.strip()]
    # The comma comes last, since it may be the decimal mark.
    delimiter = next((mark for mark in "\t;|," if 2 * sum(mark in line for line in sample) > len(sample)), " ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    records = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    if not records:
        raise ValueError("it is empty")
    used = [max(index for index, cell in enumerate(row) if cell) + 1 for _, row in records]
    usual = max(Counter(len(row) for _, row in records).most_common(), key=lambda pair: pair[::-1])[0]

    def is_remark(row: list[str]) -> bool:
        filled = [cell for cell in row if cell]
        is_short = len(filled) < 2 or len(row) != usual or 2 * len(filled) < min(usual, max(used))
        return (
            is_short
            and sum(any(number.fullmatch(cell) for number in _NUMBER.values()) for cell in row) < 2
            and (not _NUMBER["."].fullmatch(filled[0].replace(",", ".")))
        )

    kept = [index for index, (_, row) in enumerate(records) if not is_remark(row)]
    if not kept:
        raise ValueError("it holds no table of spectra")
    width = max(used[kept[0] : kept[-1] + 1])
    lines, rows = map(list, zip(*records[kept[0] : kept[-1] + 1], strict=True))
    for line, row in zip(lines, rows, strict=True):
        if len(row) < width:
            longest = records[used.index(width, kept[0])][0]
            raise ValueError(f"line {line} has {len(row)} cells, and line {longest} has {width}")
    filled = [column for column in range(width) if any(row[column] for row in rows)]
    rows = [[row[column] for column in filled] for row in rows]
    return _Table(rows, lines, _decimal_mark(rows, lines, delimiter))


def _decimal_mark(rows: list[list[str]], lines: list[int], delimiter: str) -> str:
    votes, doubtful = Counter[str](), None
    for line, row in zip(lines[:200], rows, strict=False):
        for cell in row:
            fitting = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
            elif fitting and ("," in cell or ("." in cell and delimiter == ";")):
                doubtful = doubtful or (line, cell)
    if doubtful and not votes:
        raise ValueError(
            f"{doubtful[1]!r} on line {doubtful[0]} is ambiguous, as its mark may stand for decimals or for "
            "thousands. Save the table with decimal points and no thousands separators"
        )
    return "," if votes[","] > votes["."] else "."


def _names_bands(label: str) -> bool:
    return bool(_WAVELENGTH.match(label) or _INDEX.match(label))


def _is_counting(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _are_wavelengths(values: np.ndarray) -> bool:
    """As against the numbers of bands."""
    return bool(values.min() > 300 or (values % 1 > 0).any())


def _is_ordered(values: np.ndarray, share: float) -> bool:
    """Whether `values` could be wavelengths, of whose steps this share goes one way."""
    steps = np.diff(values)
    return bool(steps.size and values.min() >= 0.2 and max((steps > 0).mean(), (steps < 0).mean()) >= share)


def _is_axis(values: np.ndarray, label: str, what: str) -> bool:
    """Whether `values` are the wavelengths or numbers of the bands, and not a spectrum."""
    if _names_bands(label) or _is_counting(values):
        return True
    if not _is_ordered(values, 0.8):
        return False
    steps = np.diff(values)
    usual = np.median(steps)
    if _NAME.match(label) or (steps.size > 1 and np.median(np.abs(steps - usual)) < 0.1 * abs(usual)):
        return True
    raise ValueError(
        f"it is ambiguous whether its first {what} holds wavelengths or a spectrum. Put the wavelengths in a first "
        f"{what} that begins with 'wavelength'"
    )


def read_csv(text: str) -> xr.DataArray:
    table = _parse(text)
    top = next((index for index, row in enumerate(table.rows) if any(map(table.is_number, row))), None)
    if top is None:
        raise ValueError("it holds no numbers")
    titles, table = table.rows[:top], table.below(top)
    first, corner = table.rows[0], table.rows[0][0].lower()
    labels = [cell.lower() for cell in titles[-1]] if titles else [""]
    is_titled = any(_names_bands(row[0].lower()) and all(row[1:]) for row in titles)
    if is_titled and sum(map(table.is_number, (row[0] for row in table.rows))) > len(table.rows) / 2:
        return _in_columns(titles, table)
    if sum(map(bool, map(_BAND_LABEL.fullmatch, labels))) > 1:
        return _labelled_rows(labels, table)
    if not table.is_number(corner) and not (titles and not corner):
        rest = table.below(1)
        if not (rest.rows and all(table.is_number(row[0]) or not row[0] for row in rest.rows)) or _NAME.match(corner):
            return _in_rows(table)
        has_names = len(first) > 1 and _holds_notes(rest, 1) and not _WAVELENGTH.match(corner)  # behind row numbers
        if not has_names and (_names_bands(corner) or _runs_down(table, rest, 1)):
            return _in_columns([first], rest)
        return _in_rows(table)
    if titles or _runs_down(table, table, 0):
        return _in_columns(titles, table)
    return _in_rows(table)


def _runs_down(table: _Table, body: _Table, start: int) -> bool:
    """Whether the wavelengths are in the first column, as against the first row, when no label tells."""
    if any(map(table.is_text, table.rows[0][1:])):
        return True
    down = body.numbers([0])[:, 0]
    across = replace(table, rows=table.rows[:1], lines=table.lines[:1]).numbers(range(start, len(table.rows[0])))[0]
    found = [len(line) > 1 and not _is_counting(line) and _is_axis(line, "name", "") for line in (down, across)]
    if found[0] == found[1] and len(across) > 2:
        raise ValueError(
            "it is ambiguous whether its spectra are in rows or in columns. Begin it with a header row whose first "
            "cell is 'wavelength' for spectra in columns, or 'name' for spectra in rows"
        )
    return found[0] or not found[1]


def _holds_notes(table: _Table, column: int) -> bool:
    cells = [row[column] for row in table.rows]
    return any(map(table.is_text, cells)) and not any(map(table.is_number, cells))


def _in_columns(titles: list[list[str]], table: _Table) -> xr.DataArray:
    width = len(table.rows[0])
    corners = [row[0].lower() for row in titles]
    has_units = len(titles) > 1 and all(titles[-2][1:]) and (_names_bands(corners[-2]) or _names_bands(corners[-1]))
    has_units = has_units and not corners[-1].startswith(("wave", "band"))
    names = titles[-1 - has_units] if titles else [""] * width
    units = titles[-1] if has_units else names
    repeats = [row == names for row in table.rows]  # as when two exports are pasted together
    table = replace(
        table,
        rows=list(itertools.compress(table.rows, np.logical_not(repeats))),
        lines=list(itertools.compress(table.lines, np.logical_not(repeats))),
    )
    numeric = [index for index in range(width) if not _holds_notes(table, index)]
    names, units = ([row[index] for index in numeric] for row in (names, units))
    labels, columns = [name.lower() for name in names], table.numbers(numeric).T

    def find(pattern: re.Pattern[str] | str) -> list[int]:
        return [index for index, label in enumerate(labels) if re.match(pattern, label)]

    widths, flags, indices = find("fwhm|bandwidth"), find("(bbl|good)$"), find(_INDEX)
    certain = {0, *find(_SURELY_WAVELENGTH)}  # a spectrum's name may speak of wavelengths too
    centres = [
        index
        for index in find(_WAVELENGTH)
        if index not in widths and (index in certain or _is_ordered(columns[index][np.isfinite(columns[index])], 0.95))
    ]
    if any(not np.array_equal(columns[centres[0]], columns[other], equal_nan=True) for other in centres[1:]):
        raise ValueError("it has several columns of wavelengths that differ. Keep one")
    if 0 not in centres + widths + flags + indices and _is_axis(columns[0], labels[0] or "name", "column"):
        (indices if centres or _is_counting(columns[0]) else centres).append(0)
    if not centres and indices and _are_wavelengths(columns[indices[0]]):
        centres = indices[:1]
    centre, fwhm, good = (columns[found[0]] if found else None for found in (centres, widths, flags))
    if centre is not None and len(np.unique(centre)) <= np.isfinite(centre).sum() / 2:
        raise ValueError("its wavelengths repeat. Give each spectrum a column or a row of its own")
    spectra = [index for index in range(len(names)) if index not in centres + widths + flags + indices]
    if centre is not None and (lost := np.isnan(centre) & ~np.isnan(columns[spectra]).all(axis=0)).any():
        raise ValueError(f"line {table.lines[lost.argmax()]} has values but no wavelength")
    divisors = [
        100 if _PERCENT.search(units[index]) and "%" not in table.rows[0][numeric[index]] else 1 for index in spectra
    ]
    return as_library(
        columns[spectra] / np.reshape(divisors, (-1, 1)),
        [_PERCENT.sub("", from_text(names[index])) for index in spectra],
        Bands.of(centre, fwhm, good, units=units[centres[0]] if centres else ""),
    )


def _in_rows(table: _Table) -> xr.DataArray:
    first = table.rows[0]
    columns = [index for index, cell in enumerate(first) if table.is_number(cell)]
    axis = replace(table, rows=[first], lines=table.lines[:1]).numbers(columns)[0]
    labels = [cell.lower() for cell in first]
    is_header = columns[0] != 1 or not labels[0] or table.is_text(first[-1]) or _NAME.fullmatch(labels[0])
    if len(table.rows) > 1 and _is_axis(axis, "name" if is_header else labels[0], "row"):
        for index in sorted(set(range(1, columns[-1] + 2)[: len(first) - 1]) - set(columns)):
            is_misfit = columns[0] < index < columns[-1] or not table.is_text(first[index])
            if (is_misfit or re.search(r"\d\d|^#", first[index])) and table.is_number(table.rows[1][index]):
                raise ValueError(f"line {table.lines[0]} has {first[index]!r} where a wavelength is needed")
        return _named_rows(
            labels, table.below(1), columns, None if _INDEX.match(labels[0]) and not _are_wavelengths(axis) else axis
        )
    start = max((index + 1 for index, cell in enumerate(first[: columns[0]]) if table.is_text(cell)), default=0)
    return _named_rows([""] * len(first), table, list(range(start, len(first))), None)


def _labelled_rows(labels: list[str], table: _Table) -> xr.DataArray:
    """Spectra in rows under labels such as "400 nm", "X400" or "band_1"."""
    found = {index: match for index, label in enumerate(labels) if (match := _BAND_LABEL.fullmatch(label))}
    axis = np.array([float(match[1].replace(",", ".")) for match in found.values()])
    return _named_rows(labels, table, list(found), axis if _are_wavelengths(axis) else None)


def _named_rows(labels: list[str], table: _Table, columns: list[int], axis: np.ndarray | None) -> xr.DataArray:
    def fitness(column: int) -> tuple[bool, bool, int]:
        cells = [row[column] for row in table.rows]
        return "name" in labels[column], any(map(table.is_text, cells)), len(set(cells))

    others = sorted(set(range(len(labels))) - set(columns))
    naming = max(others, key=fitness, default=None)
    names = [""] * len(table.rows) if naming is None else [from_text(row[naming]) for row in table.rows]
    values = table.numbers(columns)
    fwhm = next((row for name, row in zip(names, values, strict=True) if name.lower().startswith("fwhm")), None)
    units = labels[0] if _WAVELENGTH.match(labels[0]) else ""
    return as_library(values / (100 if _PERCENT.search(labels[0]) else 1), names, Bands.of(axis, fwhm, units=units))
