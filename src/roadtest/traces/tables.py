"""Read the rows of Parquet and CSV files as records, one at a time."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, Final

from roadtest.core.errors import message_of, require
from roadtest.core.text import Text, with_detail
from roadtest.core.values import Json, plain
from roadtest.traces.fields import parse
from roadtest.traces.files import MAX_RECORD, REST_UNREAD, TOO_LARGE
from roadtest.traces.scan import Item, lines

PARQUET_MAGIC: Final = b"PAR1"
_BATCH_ROWS: Final = 64
_BUFFER_BYTES: Final = 1 << 20


def parquet_rows(path: Path) -> Iterator[Item]:
    """Yield a Parquet file's rows. Raises InputError if pyarrow is not installed."""
    arrow, parquet = require("pyarrow", extra="parquet"), require("pyarrow.parquet", extra="parquet")
    number = 0
    try:
        with parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                row_bytes = group.total_byte_size // max(group.num_rows, 1)
                if row_bytes > MAX_RECORD:
                    yield Item(None, number=number + 1, error=TOO_LARGE)
                    number += group.num_rows
                    continue
                size = 1 if row_bytes > _BUFFER_BYTES else _BATCH_ROWS
                for batch in file.iter_batches(size, row_groups=[index], use_threads=False):
                    for item in _batch_rows(arrow, batch):
                        item.number = number = number + 1
                        yield item
    except (arrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        after = Text(f" after row {number}", f"（第 {number} 行之后）") if number else ""
        yield Item(
            None, error=with_detail(Text("cannot be read as Parquet", "无法按 Parquet 读取") + after, str(error))
        )


def _batch_rows(arrow: Any, batch: Any) -> Iterator[Item]:
    """Yield a batch's rows. Times are cut to microseconds, since Python's own type holds no more."""
    columns = [column.cast(_in_microseconds(arrow, column.type), safe=False) for column in batch.columns]
    batch = arrow.RecordBatch.from_arrays(columns, names=batch.schema.names)
    parts = [batch] if batch.nbytes <= MAX_RECORD else [batch.slice(at, 1) for at in range(batch.num_rows)]
    for part in parts:
        if part.nbytes > MAX_RECORD:
            yield Item(None, error=TOO_LARGE)
        else:
            yield from (Item({key: _as_json(cell) for key, cell in row.items()}) for row in part.to_pylist())


def _in_microseconds(arrow: Any, kind: Any) -> Any:
    if arrow.types.is_timestamp(kind):
        return arrow.timestamp("us")
    if arrow.types.is_duration(kind):
        return arrow.duration("us")
    if arrow.types.is_list(kind) or arrow.types.is_large_list(kind):
        return arrow.large_list(_in_microseconds(arrow, kind.value_type))
    if arrow.types.is_struct(kind):
        return arrow.struct([field.with_type(_in_microseconds(arrow, field.type)) for field in kind])
    return kind


def _as_json(value: Any) -> Json:
    if isinstance(value, dict):  # a struct has every field that any row has, so a null one was most likely absent
        return {key: _as_json(item) for key, item in value.items() if item is not None or key == "content"}
    if isinstance(value, list):
        if value and isinstance(value[0], tuple):  # a map
            return {str(_as_json(key)): _as_json(item) for key, item in value}
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):  # ClickHouse writes text as bytes
        try:
            return value.decode()
        except UnicodeError:
            return value.hex()
    if isinstance(value, datetime):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else plain(value)


def csv_rows(pieces: Iterator[str]) -> Iterator[Item]:
    """Yield the rows under a CSV file's header. An empty cell is null, and every other is text."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    start = next(pieces, "")
    delimiter = max(",\t;", key=start.lstrip().partition("\n")[0].count)
    reader = csv.reader(_bounded_lines(chain([start], pieces)), delimiter=delimiter, strict=True)
    try:
        header = [cell.lstrip("\ufeff").strip('"') for cell in next(filter(any, reader), [])]
        line = reader.line_num + 1
        for cells in reader:
            if len(cells) == len(header):
                yield Item(_row(dict(zip(header, cells, strict=True))), line)
            elif any(cells):
                yield Item(
                    None,
                    line,
                    error=Text(
                        f"the row has {len(cells)} cells, and the header {len(header)}",
                        f"该行有 {len(cells)} 个单元格，而表头有 {len(header)} 个",
                    ),
                )
            line = reader.line_num + 1
    except csv.Error as error:
        yield Item(
            None, reader.line_num, error=with_detail(Text("not CSV", "不是 CSV"), message_of(error)) + REST_UNREAD
        )


def _bounded_lines(pieces: Iterator[str]) -> Iterator[str]:
    for line in lines(pieces):
        if line is None:
            raise csv.Error(TOO_LARGE)
        yield line + "\n"


def _row(cells: dict[str, str]) -> dict[str, Json]:
    row: dict[str, Json] = {key: cell or None for key, cell in cells.items()}
    if cells.get("id", "").startswith('"'):  # some versions of Langfuse write every cell as JSON
        for key, cell in cells.items():
            with suppress(ValueError):
                row[key] = parse(cell)
    return row
