"""What an agent works on: declared tools, a database, an MCP server and Python code."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_serializer, model_validator

from roadtest.core.errors import suggest
from roadtest.core.matchers import matcher_problems
from roadtest.core.matchers.schemas import schema_problems
from roadtest.suite.spec.base import Data, Matcher, Name, Names, Spec

_TYPES = ("string", "number", "integer", "boolean", "array", "object", "any")


def schema_of(parameters: dict[str, Any]) -> dict[str, Any]:
    """Convert a tool's `parameters` to a JSON Schema, unless they are one already."""
    properties = parameters.get("properties")
    has_properties = isinstance(properties, dict) and all(isinstance(each, dict | bool) for each in properties.values())
    if parameters.get("type") == "object" or has_properties:
        return {"type": "object", **parameters}
    return {
        "type": "object",
        "properties": {name.removesuffix("?"): _argument(name, kind) for name, kind in parameters.items()},
        "required": [name for name in parameters if not name.endswith("?")],
        "additionalProperties": False,
    }


def _argument(name: str, kind: Any) -> dict[str, Any]:
    if isinstance(kind, dict):
        return kind
    if isinstance(kind, list) and kind:
        return {"type": "string", "enum": kind} if all(isinstance(each, str) for each in kind) else {"enum": kind}
    if kind in _TYPES:
        return {} if kind == "any" else {"type": kind}
    if str(kind).endswith("?"):
        raise ValueError(f"to make {name!r} optional, put the `?` after its name: `{name}?: {str(kind)[:-1]}`")
    raise ValueError(f"{name!r} needs a type, a list of choices or a schema, not {kind!r}{suggest(str(kind), _TYPES)}")


def _parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    schema = schema_of(parameters)
    _refuse(schema_problems(schema))
    if schema["type"] != "object":
        raise ValueError("the schema of a tool's arguments must have `type: object`")
    return parameters


def _args(args: dict[str, Any]) -> dict[str, Any]:
    _refuse(problem for _, problem in matcher_problems(args, args=True))
    return args


def _failure(matcher: Matcher) -> Matcher:
    """Checks a `fails_when`. A written null means that a null result is a failure."""
    _refuse(problem for _, problem in matcher_problems(matcher))
    return {"eq": None} if matcher is None else matcher


def _refuse(problems: Iterator[str]) -> None:
    if problem := next(problems, None):
        raise ValueError(problem)


class _Returning(Spec):
    returns: Data = None
    """The result. On the tool itself: the result of any call that none of its `results` fits."""

    @property
    def has_result(self) -> bool:
        """True if `returns` was given, even as null."""
        return "returns" in self.model_fields_set

    @model_serializer(mode="wrap")
    def _keep_null_result(self, dump: Any) -> Any:
        data = {key: value for key, value in dump(self).items() if key != "returns"}
        return {**data, "returns": self.returns} if self.has_result else data


class CannedResult(_Returning):
    """What a tool answers to some calls. The first entry that fits a call is used."""

    args: Annotated[dict[str, Matcher], AfterValidator(_args)] | None = None
    """A matcher for the arguments. By default, any call fits."""
    times: int | None = Field(None, ge=1)
    """How many calls it answers in a trial, after which the later entries do. By default, all."""
    error: Name | None = None
    """In place of `returns`: the code of the error."""
    message: str | None = None
    retry_after: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _is_one_outcome(self) -> Self:
        if self.has_result == (self.error is not None):
            raise ValueError("an entry needs either `returns` or `error`")
        if self.error is None and (self.message is not None or self.retry_after is not None):
            raise ValueError("`message` and `retry_after` go with `error`")
        return self


class ToolSpec(_Returning):
    """A tool. If the world or the suite has one of this name, the keys given here replace that tool's."""

    function: Name | None = None
    """`module:attribute` of the agent's own function or its framework's tool, to mark as `@roadtest.tool` would."""
    description: str | None = None
    parameters: Annotated[dict[str, Any], AfterValidator(_parameters)] | None = None
    """A JSON Schema of the arguments, or each argument's type, as in `{order_id: string, note?: string}`."""
    writes: bool | None = None
    """The tool changes state."""
    idempotent: bool | None = None
    """Repeating a call with the same arguments has no further effect."""
    idempotency_key: Name | None = None
    """Calls that repeat this argument take effect once."""
    handoff: bool | None = None
    """The tool hands the conversation to a person."""
    cost_usd: float | None = Field(None, ge=0)
    fails_when: Annotated[Matcher, AfterValidator(_failure)] = None
    """A matcher for the results by which the tool reports a failure."""
    results: list[CannedResult] | None = None
    """Results and errors, chosen by argument. With neither this nor `returns`, the tool is only described."""

    @property
    def canned(self) -> list[CannedResult] | None:
        """The entries of `results`, followed by `returns`. None if the spec only describes a tool."""
        if not self.has_result:
            return self.results
        return [*(self.results or ()), CannedResult(returns=self.returns)]

    @model_validator(mode="after")
    def _uses_every_result(self) -> Self:
        entries = self.canned or []
        if self.function and self.canned is not None:
            raise ValueError("a tool with a `function` really runs, so it takes neither `returns` nor `results`")
        for number, entry in enumerate(entries, 1):
            if entry.times is None and any(_covers(entry, later) for later in entries[number:]):
                raise ValueError(
                    f"entry {number} of `results` answers every call that a later one would; "
                    "give it `times: 1` to answer only the first, or narrow its `args`"
                )
        return self


def _covers(entry: CannedResult, later: CannedResult) -> bool:
    """Tell whether `entry` answers every call that `later` would. Compares by repr, since 1 == True."""
    return not entry.args or repr(sorted(entry.args.items())) == repr(sorted((later.args or {}).items()))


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


def _command(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("write the program and each argument as items of a list, such as [python, server.py]")
    return value


class McpSpec(Spec):
    """An MCP server whose tools the gateway serves."""

    command: Annotated[list[str], Field(min_length=1), BeforeValidator(_command)] | None = None
    """The program and its arguments. It speaks over stdio, and is started for each trial in the suite's folder."""
    env: dict[str, str] = {}
    """The program's environment, besides PATH, HOME and the like."""
    url: Name | None = None
    """In place of `command`: a running server that speaks streamable HTTP."""
    headers: dict[str, str] = {}

    @property
    def texts(self) -> list[str]:
        """Every value in which `${VAR}` is filled in."""
        return [*(self.command or ()), *self.env.values(), self.url or "", *self.headers.values()]

    @model_validator(mode="after")
    def _is_one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server needs either `command` or `url`")
        if (self.env and self.url) or (self.headers and self.command):
            raise ValueError("`env` goes with `command`, and `headers` with `url`")
        return self


class WorldSpec(Spec):
    python: Name | None = None
    """`module:attribute` of a `World`, with tools or hooks."""
    database: Database | None = None
    """SQL state: a SQLAlchemy URL, a SQLite file or a `.sql` script, of which each trial gets a copy."""
    mcp: McpSpec | None = None
    exclusive: bool | None = None
    """Trials run one at a time. By default they do with hooks, an MCP `url` or a disposable database."""

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if not (self.python or self.database or self.mcp):
            raise ValueError("a world needs `python`, `database` or `mcp`")
        if self.exclusive is False and self.database and self.database.disposable:
            raise ValueError("trials cannot share a `disposable` database; remove `exclusive: false`")
        return self
