"""Tables as JSON: `{table: {primary key: row}}`, or a list of rows for a table that has no key."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SAWarning

from roadtest.core.errors import InputError, suggest
from roadtest.core.values import Json, canonical, is_number, plain
from roadtest.suite.spec.world import DatabaseSpec

_MAX_ROWS_WITH_A_TELLING_VALUE = 20

_NOT_STATE = {
    # Partitions, also those made by inheritance, whose rows their parent shows; and the tables of extensions.
    "postgresql": """
        SELECT nspname, relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f') AND (
            relispartition
            OR EXISTS (
                SELECT FROM pg_inherits WHERE inhrelid = c.oid AND NOT EXISTS (
                    SELECT FROM pg_attribute
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attinhcount = 0
                )
            )
            OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        )""",
    # The tables in which a virtual table, such as a full-text index, keeps its data.
    "sqlite": "SELECT NULL, name FROM pragma_table_list WHERE type = 'shadow'",
}
"""For each database, a query for the schema and name of the tables that are no state of their own."""


@dataclass(frozen=True, slots=True)
class Table:
    schema: str | None
    name: str
    types: dict[str, Any]
    """Each column's SQLAlchemy type."""
    key: list[str]

    @property
    def title(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    @property
    def clause(self) -> sa.TableClause:
        """The table for use in queries. Its columns are untyped, since SQLite's values may not fit their types."""
        return sa.table(self.name, *map(sa.column, self.types), schema=self.schema)


def reflect(connection: sa.Connection) -> dict[str, Table]:
    """Describes the tables that hold state. In PostgreSQL, one outside the default schema is named `schema.table`."""
    inspector, tables = sa.inspect(connection), {}
    schemas: list[str | None] = [None]
    if connection.dialect.name == "postgresql":  # where None would mean every schema on the search path
        schemas = [name for name in inspector.get_schema_names() if name != "information_schema"]
    query = _NOT_STATE.get(connection.dialect.name)
    internal = {tuple(row) for row in connection.exec_driver_sql(query)} if query else set()
    with warnings.catch_warnings(action="ignore", category=SAWarning):  # about types that it does not know
        for schema in schemas:
            keys = inspector.get_multi_pk_constraint(schema)
            for place, columns in inspector.get_multi_columns(schema).items():
                if place in internal:
                    continue
                types = {column["name"]: column["type"] for column in columns}
                table = Table(
                    None if schema == inspector.default_schema_name else schema,
                    place[1],
                    types,
                    keys[place]["constrained_columns"],
                )
                tables[table.title] = table
    return dict(sorted(tables.items()))


def check_choice(spec: DatabaseSpec, tables: dict[str, Table]) -> None:
    """Raises InputError if `tables` or `ignore` names something that the database lacks."""
    if not tables:
        raise InputError("the database has no tables")
    columns = {each for table in tables.values() for name in table.types for each in (name, f"{table.title}.{name}")}
    problems = [f"`tables`: there is no table {n!r}{suggest(n, tables)}" for n in spec.tables or () if n not in tables]
    problems += [f"`ignore`: there is no column {n!r}{suggest(n, columns)}" for n in spec.ignore if n not in columns]
    if problems:
        raise InputError(*problems)


def read_tables(connection: sa.Connection, spec: DatabaseSpec, earlier: dict[str, Json]) -> dict[str, Json]:
    """Reads the tables as state. Rows without a key keep the order that they have in `earlier`, the starting state."""
    state = {}
    for title, table in reflect(connection).items():
        if spec.tables is None or title in spec.tables:
            names = [name for name in table.types if name not in spec.ignore and f"{title}.{name}" not in spec.ignore]
            rows = list(read_rows(connection, table, names))
            is_keyed = bool(table.key) and set(names).issuperset(table.key)
            state[title] = keyed(table, rows) if is_keyed else _listed(rows, earlier.get(title))
    return state


def read_rows(connection: sa.Connection, table: Table, names: list[str]) -> Iterator[dict[str, Json]]:
    clause = table.clause
    readers = [_reader(table.types[name], connection.dialect.name) for name in names]
    query = sa.select(*(clause.c[name] for name in names) if names else [sa.null()]).select_from(clause)
    for row in connection.execute(query.order_by(*(clause.c[name] for name in table.key))):
        yield {name: read(value) for name, read, value in zip(names, readers, row, strict=False)}


def keyed(table: Table, rows: list[dict[str, Json]]) -> dict[str, Json]:
    """Indexes rows by their primary key, written as text."""
    found: dict[str, Json] = {}
    for row in rows:
        key = base = ",".join(_key_part(row[name], len(table.key)) for name in table.key)
        repeat = 1
        while key in found:  # SQLite lets keys be null, and tells 1 from '1'
            key = f"{base}#{(repeat := repeat + 1)}"
        found[key] = row
    return found


def _key_part(value: Json, parts: int) -> str:
    is_bare = isinstance(value, str) and (parts == 1 or not ("," in value or '"' in value))
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)


def _listed(rows: list[Json], earlier: Json) -> list[Json]:
    """Orders rows that have no key, so that equal tables give equal lists.

    Unchanged rows keep their order in `earlier`, an updated row stays in its place, and new rows follow, sorted.
    """
    left = Counter(map(canonical, rows))

    def take(row: Json) -> bool:
        left[form := canonical(row)] -= 1
        return left[form] >= 0

    places = dict(enumerate(earlier if isinstance(earlier, list) else ()))
    gone = {place: row for place, row in places.items() if not take(row)}
    new = dict(enumerate(row for row in sorted(rows, key=_rank) if take(row)))
    for number, place in _likely_updates(gone, new):
        if place in gone and number in new:
            places[place] = new.pop(number)
            del gone[place]
    for place in gone:  # a new row fills any other gap, so that the rows after it do not move
        places[place] = new.pop(next(iter(new))) if new else None
    return [*(row for row in places.values() if row is not None), *new.values()]


def _likely_updates(gone: dict[int, Json], new: dict[int, Json]) -> list[tuple[int, int]]:
    """Pairs the keys of new rows with those of the rows that they may have been, most values in common first."""
    holders = defaultdict[Hashable, list[int]](list)
    for place, row in gone.items():
        for cell in row.items():
            holders[canonical(list(cell))].append(place)
    shared = Counter[tuple[int, int]]()
    for number, row in new.items():
        for cell in row.items():
            if len(places := holders[canonical(list(cell))]) <= _MAX_ROWS_WITH_A_TELLING_VALUE:
                shared.update((number, place) for place in places)
    return sorted(shared, key=lambda pair: (-shared[pair], pair))


def _rank(row: dict[str, Json]) -> list[tuple[int, Any]]:
    return [(0, value) if is_number(value) else (1, json.dumps(value)) for value in row.values()]


def _reader(kind: Any, dialect: str) -> Any:
    if isinstance(kind, sa.Boolean) or (type(kind).__name__ == "TINYINT" and kind.display_width == 1):
        return lambda value: bool(value) if value in (0, 1) else json_value(value)
    return _json_text if isinstance(kind, sa.JSON) and dialect != "postgresql" else json_value


def _json_text(value: Any) -> Json:
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value, parse_constant=str, parse_float=lambda text: json_value(Decimal(text)))
    return json_value(value)


def json_value(value: Any) -> Json:
    """Converts a column's value to JSON. A decimal that a float cannot hold exactly becomes text, unrounded."""
    if isinstance(value, Decimal):
        if not value.is_finite():
            return str(value)
        if value == value.to_integral_value():
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else format(value, "f").rstrip("0")
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, bytes | bytearray | memoryview):
        return f"0x{value.hex()}"
    return [json_value(item) for item in value] if isinstance(value, list) else plain(value)
