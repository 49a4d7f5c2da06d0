"""Tools that are declared in a suite or a task, with or without canned results."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_serializer, model_validator

from roadtest.core.errors import suggest
from roadtest.core.matchers import matcher_problems
from roadtest.core.matchers.schemas import schema_problems
from roadtest.spec.base import Data, Matcher, Name, Spec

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
