"""An xlsx workbook's cells, as the text that Excel shows."""

import io
import re
import warnings
from datetime import date, datetime, time, timedelta
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from roadtest.core.errors import InputError, describe
from roadtest.core.files import file_error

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
