"""A SQL world, and checks on it."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from roadtest.spec.base import Matcher, Name, Names, Spec


def _select(query: str) -> str:
    """Reject a query that plainly writes. The real protection is the read-only connection that it runs on."""
    if not re.match(r"(?is)(?:[\s(]|--[^\n]*|/\*[^!M].*?\*/)*+(?:SELECT|WITH|VALUES|TABLE)\b", query):
        raise ValueError("a `sql` check only reads, so its query starts with SELECT or WITH")
    return query


class SqlCheck(Spec):
    query: Annotated[Name, AfterValidator(_select)]
    """One statement that only reads. It runs on the trial's database when the trial has ended."""
    rows: Matcher
    """A matcher for the list of rows, each of which maps column names to values."""


class DatabaseSpec(Spec):
    url: Name | None = None
    """A SQLAlchemy URL or a SQLite file. It is only read and copied, unless it is `disposable`."""
    script: Name | None = None
    """A `.sql` file that makes the fixture in an empty database: on the server of `url`, or else in SQLite."""
    disposable: bool = False
    """Trials use the database at `url` itself. Everything in it is dropped before each trial, and `script` is run."""
    tables: Annotated[Names, Field(min_length=1)] | None = None
    """The tables that make up the state. By default, all."""
    ignore: Names = []
    """Columns that are left out of the state: `column` in every table, or `table.column`."""

    @model_validator(mode="after")
    def _has_a_fixture(self) -> Self:
        if not (self.url or self.script):
            raise ValueError("a database needs `url` or `script`")
        if self.disposable and not (self.url and self.script):
            raise ValueError(
                "a `disposable` database is emptied before each trial, so it needs its `url` and the `script` that "
                "fills it again; to give each trial a copy of it instead, remove `disposable`"
            )
        return self


def _database(value: Any) -> Any:
    if isinstance(value, str):
        return {"script" if value.lower().endswith(".sql") and "://" not in value else "url": value}
    return value


Database = Annotated[DatabaseSpec, BeforeValidator(_database, json_schema_input_type=DatabaseSpec | str)]
