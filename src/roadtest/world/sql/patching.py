"""Applying a task's `setup.state`, a merge patch over the tables, as SQL statements."""

import csv
import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from roadtest.core.errors import InputError, suggest
from roadtest.core.values import Json, merge_patch, show
from roadtest.world.sql.backend import cause_of, run
from roadtest.world.sql.tables import Table, keyed, read_rows, reflect


def apply_patch(connection: sa.Connection, patch: dict[str, Json], other_keys: bool) -> None:
    """Applies a patch to the tables. Raises InputError if it cannot be applied.

    With `other_keys`, a key that names no table is left for a `setup` hook, and is not an error.
    """
    tables = reflect(connection)
    for name in patch:
        if name not in tables and not other_keys:
            raise InputError(f"there is no table {name!r}{suggest(name, tables)}")
    edits = [_Edit(connection, table, patch[table.title]) for table in _parents_first(connection, tables, patch)]
    steps = [(edit, edit.deletions) for edit in reversed(edits)] + [(edit, edit.writes) for edit in edits]
    for edit, statements in steps:
        try:
            for statement in statements():
                connection.execute(statement)
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
            raise InputError(f"{edit.table.title}: {cause_of(error)}") from None
    if connection.dialect.name == "postgresql":
        for edit in edits:
            _advance_sequence(connection, edit.table)


def _parents_first(connection: sa.Connection, tables: dict[str, Table], patch: dict[str, Json]) -> list[Table]:
    """The patched tables, ordered so that each comes after those that its foreign keys refer to."""
    inspector, parents = sa.inspect(connection), {}
    for title in (name for name in patch if name in tables):
        keys = inspector.get_foreign_keys(tables[title].name, tables[title].schema)
        named = {".".join(filter(None, (key["referred_schema"], key["referred_table"]))) for key in keys}
        parents[title] = [name for name in patch if name in named and name in tables and name != title]
    try:
        return [tables[title] for title in TopologicalSorter(parents).static_order()]
    except CycleError:
        return [tables[title] for title in parents]


class _Edit:
    """The statements that apply one table's part of a patch."""

    def __init__(self, connection: sa.Connection, table: Table, patch: Json) -> None:
        self.table, self._clause, self._patch = table, table.clause, patch
        self._connection, self._dialect = connection, connection.dialect.name
        if not (patch is None or isinstance(patch, list) or (isinstance(patch, dict) and table.key)):
            wanted = "rows by their primary key, or a list of rows" if table.key else "a list, as it has no primary key"
            raise InputError(f"{table.title} takes {wanted}, not {show(patch, 60)}")

    def _rows(self) -> dict[str, Json]:
        """Reads the current rows by key, with only their key and JSON columns."""
        table = self.table
        names = [name for name, kind in table.types.items() if name in table.key or isinstance(kind, sa.JSON)]
        return keyed(table, list(read_rows(self._connection, table, names)))

    def deletions(self) -> Iterator[sa.Executable]:
        if not isinstance(self._patch, dict):
            yield sa.delete(self._clause)
        elif None in self._patch.values():
            for key, row in self._rows().items():
                if key in self._patch and self._patch[key] is None:
                    yield sa.delete(self._clause).where(*self._where(row))

    def writes(self) -> Iterator[sa.Executable]:
        if not isinstance(self._patch, dict):
            yield from (sa.insert(self._clause).values(self._bound(row)) for row in self._patch or ())
            return
        rows = self._rows()
        for key, change in self._patch.items():
            if change is None:
                continue
            self._bound(change)
            if key not in rows:
                yield sa.insert(self._clause).values(self._bound(self._key_columns(key) | change))
            elif change:
                merged = {name: merge_patch(rows[key].get(name), value) for name, value in change.items()}
                yield sa.update(self._clause).where(*self._where(rows[key])).values(self._bound(merged))

    def _key_columns(self, key: str) -> dict[str, Json]:
        names = self.table.key
        parts = [key] if len(names) == 1 else next(csv.reader([key], escapechar="\\"), [])
        if len(parts) != len(names):
            raise InputError(f"a key of {self.table.title} is {','.join(names)}, so {key!r} is not one")
        return dict(zip(names, parts, strict=True))

    def _where(self, row: dict[str, Json]) -> list[Any]:
        return [self._clause.c[name] == self._parameter(name, row[name]) for name in self.table.key]

    def _bound(self, row: Json) -> dict[str, Any]:
        title, columns = self.table.title, self.table.types
        if not isinstance(row, dict):
            raise InputError(f"a row of {title} must be a mapping of columns to values, not {show(row, 60)}")
        for name in (name for name in row if name not in columns):
            raise InputError(f"{title} has no column {name!r}{suggest(name, columns)}")
        return {name: self._parameter(name, value) for name, value in row.items()}

    def _parameter(self, name: str, value: Json) -> Any:
        """Binds a value without a type, so that the database converts it as it would a literal."""
        kind = self.table.types[name]
        if value is None:
            return sa.null()
        if isinstance(kind, sa.types._Binary) and isinstance(value, str) and value.startswith("0x"):
            value = bytes.fromhex(value[2:])
        elif isinstance(kind, sa.ARRAY) and isinstance(value, list):
            value = _array(value)
        elif isinstance(kind, sa.JSON) or isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False)
        elif self._dialect == "postgresql":
            value = str(value)
        return sa.bindparam(None, value, type_=sa.types.NullType())


def _array(value: Json) -> str:
    if isinstance(value, list):
        return "{" + ",".join(map(_array, value)) + "}"
    return "NULL" if value is None else '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _advance_sequence(connection: sa.Connection, table: Table) -> None:
    """Moves a PostgreSQL key sequence past the patched rows, so that the next insert does not reuse a key."""
    if len(table.key) != 1:
        return
    name, column = connection.dialect.identifier_preparer.format_table(table.clause), table.key[0]
    sequence = connection.scalar(sa.select(sa.func.pg_get_serial_sequence(name, column)))
    highest = connection.scalar(sa.select(sa.func.max(table.clause.c[column]))) if sequence else None
    if isinstance(highest, int):
        run(connection, f"SELECT setval(tableoid, {highest}) FROM {sequence} WHERE last_value <= {highest}")
