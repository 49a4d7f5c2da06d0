"""Reads CSV and xlsx sheets as people save them, for tasks and for labels."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from roadtest.core.errors import InputError, Problem, describe
from roadtest.core.files import MAX_FILE_BYTES, decode, display_path, file_error, read_bytes
from roadtest.core.text import Text
from roadtest.suite.places import ProblemLog

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED_BYTES = 128 * 2**20

_SEPARATORS = ",\t;|，"
_MAX_HEADER_ROW = 50
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_ZIP_MAGIC = b"PK\x03\x04"

_Line = tuple[int, list[str]]
"""The number and the cells of a row that is not blank."""
_Grid = dict[int, dict[int, str]]
"""A worksheet's text by row and column, both counted from 1. Blank cells are left out."""


@dataclass(frozen=True, slots=True)
class Row:
    """One row below a sheet's header."""

    file: str
    """The file as messages show it: `book.xlsx[Sheet2]` if several worksheets are read."""
    line: int
    header_line: int
    cells: dict[str, str]
    """The trimmed text of every column. A known column is under its known name, and any other under its header."""


def read_sheet(path: str | Path, known_columns: Iterable[str], log: ProblemLog | None = None) -> list[Row]:
    """Read the rows below the header, which is the row that names the most of `known_columns`. Raises InputError.

    With a `log`, mistakes in single rows are added to it, and the other rows are returned.
    """
    file, data = display_path(Path(path)), read_bytes(Path(path))
    known = {_normalized(name): name for name in known_columns}
    if data.startswith(_XLS_MAGIC):
        raise file_error(
            Text(
                "an .xls or password-protected workbook cannot be read; save it as .xlsx or CSV",
                "无法读取 .xls 或加密的工作簿；请另存为 .xlsx 或 CSV",
            ),
            file,
        )
    if data.startswith(_ZIP_MAGIC):
        tables = _read_workbook(data, file)
    else:
        text = decode(data, file, log.warn) if log else decode(data, file)
        tables = {"": _read_csv(text, file, known)}

    scores = {name: _header_score(lines, known) for name, lines in tables.items()}
    if not any(scores.values()):
        examples = ", ".join(islice(known.values(), 4))
        raise file_error(
            Text(
                f"no header row was found; one row must name columns such as {examples}",
                f"没有找到表头；必须有一行写明列名，如 {examples}",
            ),
            file,
            1,
        )
    needed = min(2, max(scores.values()))  # so that the one word "Task" on a cover sheet is not taken for a header
    names = [name for name, score in scores.items() if score >= needed]

    problems = log or ProblemLog()
    rows: list[Row] = []
    for name in names:
        rows += _rows(tables[name], f"{file}[{name}]" if len(names) > 1 else file, known, problems)
    if log is None:
        problems.raise_errors()
    return rows


def _normalized(header: str) -> str:
    """Reduce a header to its letters and digits, so that `Task ID`, `task-id` and `taskId` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header[:200]).casefold())


def _count_known(cells: list[str], known: dict[str, str]) -> int:
    return len(known.keys() & map(_normalized, cells))


def _header_score(lines: Iterable[_Line], known: dict[str, str]) -> int:
    """Count the known columns in the row that names the most of them."""
    return max((_count_known(cells, known) for _, cells in islice(lines, _MAX_HEADER_ROW)), default=0)


def _rows(lines: list[_Line], file: str, known: dict[str, str], log: ProblemLog) -> Iterator[Row]:
    """Yield a table's rows below its header, skipping repeats of the header."""
    header_line, header = max(lines[:_MAX_HEADER_ROW], key=lambda line: _count_known(line[1], known))
    names = [known.get(_normalized(cell), cell) for cell in header]
    for name in dict.fromkeys(names):
        if name and names.count(name) > 1:
            log.add(Problem(f"duplicate column {name!r}", file, header_line))
    first = next(index for index, name in enumerate(names) if name)  # unnamed columns to its left hold row numbers
    for line, cells in lines:
        if line <= header_line or cells == header or not any(cells[first:]):
            continue
        named_cells = list(zip_longest(names[first:], cells[first:], fillvalue=""))
        if stray := next((cell for name, cell in named_cells if cell and not name), None):
            cause = Text(
                f"the cell {stray[:40]!r} has no header; name its column, or quote text that holds the separator",
                f"单元格 {stray[:40]!r} 没有表头；请给该列命名，或给含分隔符的文字加上引号",
            )
            log.add(Problem.of(cause, file, line))
        else:
            yield Row(file, line, header_line, {name: cell for name, cell in named_cells if name})


def _read_csv(text: str, file: str, known: dict[str, str]) -> list[_Line]:
    """Split CSV text by the separator that gives the best header.

    `csv.Sniffer` does not know the columns, and is misled by title rows and by lists of tools in cells.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    separator = max(_SEPARATORS, key=lambda each: _header_score(_split(text, each, file, strict=False), known))
    return list(_split(text, separator, file, strict=True))


def _split(text: str, separator: str, file: str, *, strict: bool) -> Iterator[_Line]:
    """Yield the rows that are not blank. Without `strict`, a stray quote swallows the rows below it."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [_trimmed(cell) for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        cause = Text(
            "a cell opens a quote that does not close at its end; quote the whole cell, "
            'put nothing between the closing quote and the separator, and write " in it as ""',
            '有单元格的引号没有在末尾闭合；请给整个单元格加引号，闭合引号与分隔符之间不要有其他字符，其中的 " 写作 ""',
        )
        raise file_error(cause, file, line) from None


def _trimmed(cell: str) -> str:
    """Strip a cell, and unwrap `="001"`, which exports write to keep Excel from dropping the zeros."""
    cell = cell.strip().strip("\ufeff\u200b")
    return cell[2:-1] if re.fullmatch(r'="[^"]*"', cell) else cell


def _read_workbook(data: bytes, file: str) -> dict[str, list[_Line]]:
    """Read each visible worksheet's rows as the text that Excel shows."""
    from openpyxl import load_workbook

    try:
        with ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise file_error(
                    Text(
                        f"unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB; split it",
                        f"解压后超过 {MAX_UNPACKED_BYTES // 2**20} MB；请拆分",
                    ),
                    file,
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not needed
            # openpyxl gives either the formulas or their saved results, so the workbook is loaded both ways.
            formulas = load_workbook(io.BytesIO(data))
            results = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            visible = [sheet for sheet in results.worksheets if sheet.sheet_state == "visible"]
            grids = {sheet.title: _grid(sheet, formulas[sheet.title], file) for sheet in visible}
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in the zip, XML or workbook layer, each in its own way
        raise file_error(
            Text(
                f"not an xlsx workbook that can be read ({describe(error)}); save it again",
                f"不是可读取的 xlsx 工作簿（{type(error).__name__}）；请重新保存",
            ),
            file,
        ) from None
    return {
        title: [(row, [cells.get(column, "") for column in range(1, max(cells) + 1)]) for row, cells in grid.items()]
        for title, grid in grids.items()
    }


def _grid(results: Any, formulas: Any, file: str) -> _Grid:
    """Read one worksheet. A cell that is merged over several rows is repeated in each of them."""
    from openpyxl.cell.read_only import EmptyCell

    results.reset_dimensions()  # some programs record the wrong ones, which would cut rows off
    grid: _Grid = {}
    for cell in chain.from_iterable(results.iter_rows()):
        if isinstance(cell, EmptyCell):
            continue
        if cell.value is None:
            # A formula whose saved result is empty text has the type "str".
            if cell.data_type != "str" and formulas[cell.coordinate].data_type == "f":
                cause = Text(
                    f"the formula in {cell.coordinate} has no saved result; open the workbook in Excel and save it",
                    f"{cell.coordinate} 中的公式没有保存结果；请用 Excel 打开并保存",
                )
                raise file_error(cause, file, cell.row)
        elif text := _cell_text(cell.value, cell.number_format or ""):
            if cell.data_type == "e":
                raise file_error(
                    Text(
                        f"the cell {cell.coordinate} holds the error {text}",
                        f"单元格 {cell.coordinate} 中是错误值 {text}",
                    ),
                    file,
                    cell.row,
                )
            grid.setdefault(cell.row, {})[cell.column] = text
    for merged in formulas.merged_cells.ranges:
        if merged_text := grid.get(merged.min_row, {}).get(merged.min_col):
            for row in range(merged.min_row, merged.max_row + 1):
                if row in grid:
                    grid[row][merged.min_col] = merged_text
    return grid


def _cell_text(value: Any, number_format: str) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return _number_text(value, number_format.partition(";")[0])
    if isinstance(value, datetime) and value.time() == time.min and "h" not in number_format.lower():
        return value.date().isoformat()
    if isinstance(value, time):
        return value.isoformat("auto" if value.second or "s" in number_format.lower() else "minutes")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return str(value)
    return unescape(str(value)).replace("\r\n", "\n").strip()


def _number_text(value: float, number_format: str) -> str:
    """Pad a number as its cell's format does (`001`, `1.10`, `T-007`), but never round it."""
    if number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    padded = re.fullmatch(r'((?:"[^"]*"|\\.|-)*)(0+)(?:\.(0+))?(?:_.|\\? )*', number_format)
    if not padded or value < 0 or "e" in text:
        return text
    whole, _, fraction = text.partition(".")
    fraction = fraction.ljust(len(padded[3] or ""), "0")
    return re.sub(r'["\\]', "", padded[1]) + whole.zfill(len(padded[2])) + (f".{fraction}" if fraction else "")
