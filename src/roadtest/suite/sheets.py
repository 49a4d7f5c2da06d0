"""Reads CSV and xlsx sheets as people save them, for tasks and for labels."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from roadtest.core.errors import InputError, Problem, describe
from roadtest.core.files import MAX_FILE_BYTES, decode, display_path, file_error, read_bytes
from roadtest.suite.places import Log

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")

_SEPARATORS = ",\t;|，"
_HEADER_WITHIN = 50

Line = tuple[int, list[str]]
"""A row's number and its cells."""


@dataclass(frozen=True, slots=True)
class Row:
    file: str
    """As messages show it. Where several worksheets are read, `book.xlsx[Sheet2]`."""
    line: int
    header_line: int
    cells: dict[str, str]
    """Every column's text, trimmed, and empty if blank. Known columns have their known names; others, the header's."""


def read_sheet(path: str | Path, known_columns: Iterable[str], log: Log | None = None) -> list[Row]:
    """The rows below the header, which is the row that names most of `known_columns`. Raises InputError.

    With a `log`, mistakes in single rows go there, and the other rows are returned.
    """
    file, data, found = display_path(Path(path)), read_bytes(Path(path)), log or Log()
    known = {_folded(name): name for name in known_columns}
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise file_error("an .xls or password-protected workbook cannot be read; save it as .xlsx or CSV", file)
    if data.startswith(b"PK\x03\x04"):
        tables = read_workbook(data, file)
    else:
        tables = {"": _read_csv(decode(data, file, log.warn) if log else decode(data, file), file, known)}
    headed = {name: lines for name, lines in tables.items() if _header(lines, known)[0]}
    if not headed:
        raise file_error(f"no header row was found; one row must name columns such as {_some(known)}", file, 1)
    if any(_header(lines, known)[0] > 1 for lines in headed.values()):  # so a cover sheet's "Task" is no header
        headed = {name: lines for name, lines in headed.items() if _header(lines, known)[0] > 1}
    rows = [
        row
        for name, lines in headed.items()
        for row in _rows(lines, f"{file}[{name}]" if len(headed) > 1 else file, known, found)
    ]
    if log is None:
        found.raise_errors()
    return rows


def _some(known: dict[str, str]) -> str:
    return ", ".join(islice(known.values(), 4))


def _folded(header: str) -> str:
    """`Task ID`, `task-id` and `taskId` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header[:200]).casefold())


def _header(lines: Iterable[Line], known: dict[str, str]) -> tuple[int, int]:
    """How many known columns the likeliest header row names, and its index."""
    scores = [len(known.keys() & map(_folded, cells)) for _, cells in islice(lines, _HEADER_WITHIN)]
    return (max(scores), scores.index(max(scores))) if scores else (0, 0)


def _read_csv(text: str, file: str, known: dict[str, str]) -> list[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    separator = max(_SEPARATORS, key=lambda each: _header(_split(text, each), known)[0])
    lines = list(_split(text, separator))
    _refuse_open_quote(text, separator, file)
    return lines


def _split(text: str, separator: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [_trimmed(cell) for cell in row]
        if any(cells):
            yield line, cells
        line = reader.line_num + 1


def _refuse_open_quote(text: str, separator: str, file: str) -> None:
    """The csv module would let a stray quote swallow the rows below it, or drop the quotes of `"a" b`."""
    end = re.escape(separator)
    cells = re.finditer(rf' *+"(?:[^"]++|"")*+" *+(?![^{end}\n])|( *+")|[^{end}\n]++', text)
    if stray := next((cell for cell in cells if cell[1]), None):
        cause = 'a cell opens a quote that does not close at its end; quote the whole cell, and write " in it as ""'
        raise file_error(cause, file, text.count("\n", 0, stray.start()) + 1)


def _trimmed(cell: str) -> str:
    """Exports write `="001"` to keep Excel from dropping the zeros."""
    cell = cell.strip().strip("\ufeff\u200b")
    return cell[2:-1] if re.fullmatch(r'="[^"]*"', cell) else cell


def _rows(lines: list[Line], file: str, known: dict[str, str], log: Log) -> Iterator[Row]:
    start = _header(lines, known)[1]
    header_line, header = lines[start]
    names = [known.get(_folded(cell), cell) for cell in header]
    for name in dict.fromkeys(names):
        if name and names.count(name) > 1:
            log.add(Problem(f"duplicate column {name!r}", file, header_line))
    first = next(index for index, name in enumerate(names) if name)  # what lies left of it is a row number
    for line, cells in lines[start + 1 :]:
        if cells == header or not any(cells[first:]):
            continue
        padded = cells + [""] * (len(names) - len(cells))
        stray = [cell for index, cell in enumerate(padded) if cell and index > first and not any(names[index:][:1])]
        if stray:
            cause = f"the cell {stray[0][:40]!r} has no header; name its column, or quote text that holds the separator"
            log.add(Problem(cause, file, line))
        else:
            yield Row(file, line, header_line, {name: cell for name, cell in zip(names, padded, strict=False) if name})


MAX_UNPACKED_BYTES = 128 * 2**20

_Grid = dict[int, dict[int, str]]
"""Text by row and column, both counted from 1. Blank cells are left out."""


def read_workbook(data: bytes, file: str) -> dict[str, list[tuple[int, list[str]]]]:
    """The rows that are not blank, with their numbers, for each visible worksheet."""
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise file_error(f"unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB; split it", file)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not needed
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            grids = {sheet.title: _grid(sheet, file) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in the zip, XML or workbook layer, each in its own way
        raise file_error(f"not an xlsx workbook that can be read ({describe(error)}); save it again", file) from None
    return {
        title: [(row, [cells.get(column, "") for column in range(1, max(cells) + 1)]) for row, cells in grid.items()]
        for title, grid in grids.items()
    }


def _grid(sheet: Any, file: str) -> _Grid:
    with sheet._get_source() as source:  # read-only worksheets have no public way to their formulas and merges
        xml = source.read().decode("utf-8", "replace")
    if unsaved := re.search(
        r'<c r="([A-Z]+(\d+))"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>', xml
    ):
        cause = f"the formula in {unsaved[1]} has no saved result; open the workbook in Excel and save it"
        raise file_error(cause, file, int(unsaved[2]))
    sheet.reset_dimensions()  # some programs record the wrong ones, which would cut rows off
    grid: _Grid = {}
    for row in sheet.iter_rows():
        for cell in row:
            if cell.value is not None and (text := _shown(cell.value, cell.number_format or "")):
                if cell.data_type == "e":
                    raise file_error(f"the cell {cell.coordinate} holds the error {text}", file, cell.row)
                grid.setdefault(cell.row, {})[cell.column] = text
    for cells in re.findall(r'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
        _fill_down(grid, cells)
    return grid


def _fill_down(grid: _Grid, cells: str) -> None:
    """A cell merged over several rows belongs to each of them."""
    column, top, _, bottom = (bound or 0 for bound in range_boundaries(cells))
    if text := grid.get(top, {}).get(column):
        for row in range(top + 1, min(bottom, next(reversed(grid))) + 1):
            if row in grid:
                grid[row][column] = text


def _shown(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number(value, number_format.partition(";")[0])
    if isinstance(value, datetime) and value.time() == time.min and "h" not in number_format.lower():
        return value.date().isoformat()
    if isinstance(value, time):
        return value.isoformat("auto" if value.second or "s" in number_format.lower() else "minutes")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(value)
    return unescape(str(value)).replace("\r\n", "\n").strip()


def _number(value: float, number_format: str) -> str:
    """Pads as the format does (`001`, `1.10`, `T-007`), but never rounds."""
    if number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    padded = re.fullmatch(r'((?:"[^"]*"|\\.|-)*)(0+)(?:\.(0+))?(?:_.|\\? )*', number_format)
    if not padded or value < 0 or "e" in text:
        return text
    whole, _, fraction = text.partition(".")
    fraction = fraction.ljust(len(padded[3] or ""), "0")
    return re.sub(r'["\\]', "", padded[1]) + whole.zfill(len(padded[2])) + (f".{fraction}" if fraction else "")
