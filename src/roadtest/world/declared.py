"""Tools that are defined by a JSON Schema, as those under a suite's `tools` key are."""

import inspect
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from roadtest.core.errors import InfraError, ToolError, Unevaluable, suggest
from roadtest.core.matchers import args_matcher, argument_names, compare
from roadtest.core.matchers.schemas import violation
from roadtest.core.tools import ToolInfo
from roadtest.core.values import Json, plain, show
from roadtest.suite.spec.world import CannedResult, ToolSpec, schema_of
from roadtest.world.context import Context
from roadtest.world.signatures import schema_arguments, signature_of
from roadtest.world.tools import Tool

Mistake = tuple[tuple[str | int, ...], str]
"""The path of a key in the suite or task, and what is wrong with it."""

_FLAGS = ("description", "writes", "idempotent", "idempotency_key", "handoff", "cost_usd", "fails_when")


class SchemaTool:
    """Base class of tools whose arguments are validated by a JSON Schema and passed on as JSON."""

    is_async = False

    def __init__(self, info: ToolInfo) -> None:
        self.info = info

    @cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.info.parameters or {})

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        schema = self.info.parameters or {}
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            names = schema.get("properties", {})
            for name in (name for name in args if name not in names):
                raise ToolError("INVALID_ARGUMENT", f"{name} is not an argument{suggest(name, names)}")
        try:
            problem = violation(schema, args) if schema else None
        except Unevaluable as error:
            raise InfraError(error.reason) from None
        if problem:
            raise ToolError("INVALID_ARGUMENT", problem.en)
        return dict(plain(args))

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        raise NotImplementedError


class DescribedTool(SchemaTool):
    """A description of a tool that the agent has itself.

    The gateway serves it only in single-step tasks, where the agent never sees the result.
    """

    def run(self, ctx: Context, args: dict[str, Any]) -> None:
        return None


class CannedTool(SchemaTool):
    """A tool that returns fixed results. It counts how often each is used, so each trial needs its own instance."""

    def __init__(self, info: ToolInfo, results: Sequence[CannedResult]) -> None:
        super().__init__(info)
        self.results = results
        self._used: Counter[int] = Counter()
        self._lock = threading.Lock()

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        entry = self._choose(args)
        if entry.error is not None:
            raise ToolError(entry.error, entry.message or "", entry.retry_after)
        return entry.returns

    def _choose(self, args: dict[str, Json]) -> CannedResult:
        with self._lock:
            for index, entry in enumerate(self.results):
                if self._used[index] == entry.times:
                    continue
                if not entry.args or compare(args_matcher(entry.args), args) is True:
                    self._used[index] += 1
                    return entry
        raise ToolError("NO_MATCH", f"{self.info.name} has no result for {show(args)}")


class AmendedTool(SchemaTool):
    """Wraps a world's tool with other flags or another schema. Arguments must fit both the old and the new schema."""

    def __init__(self, info: ToolInfo, inner: Tool) -> None:
        super().__init__(info)
        self.is_async = inner.is_async
        self.inner = inner
        self._narrows = info.parameters != inner.info.parameters
        if not self._narrows:
            self.signature = inner.signature

    def check(self, args: dict[str, Json]) -> dict[str, Any]:
        return self.inner.check(super().check(args) if self._narrows else args)

    def run(self, ctx: Context, args: dict[str, Any]) -> Any:
        return self.inner.run(ctx, args)


def declare(name: str, spec: ToolSpec, existing: Tool | None) -> Tool:
    """Builds the tool that `spec` declares. `existing` is the tool of the same name that it changes, if any."""
    given = {key: value for key in _FLAGS if (value := getattr(spec, key)) is not None}
    info = replace(existing.info if existing else ToolInfo(name=name), **given)
    results = existing.results if spec.canned is None and isinstance(existing, CannedTool) else spec.canned
    if spec.parameters is not None:
        info.parameters = schema_of(spec.parameters)
    elif results is not None and (info.parameters is None or info.parameters.get("additionalProperties") is True):
        info.parameters = _with_names(info.parameters or {}, results)
    if results is not None:
        return CannedTool(info, results)
    return (
        DescribedTool(info) if existing is None or isinstance(existing, DescribedTool) else AmendedTool(info, existing)
    )


def _with_names(schema: dict[str, Json], results: Sequence[CannedResult]) -> dict[str, Json]:
    """Adds to a schema the argument names that the results match on. Any other argument is still accepted."""
    named: dict[str, Json] = {name: {} for entry in results for name in argument_names(entry.args or {})}
    properties = named | schema.get("properties", {})
    return {"type": "object", **schema, "properties": properties, "additionalProperties": True}


def declaration_problems(specs: Mapping[str, ToolSpec], tools: Mapping[str, ToolInfo]) -> Iterator[Mistake]:
    """Yields a problem for each argument that a declaration names and its tool does not have."""
    for name, spec in specs.items():
        valid = tools[name].argument_names if name in tools else None
        named: list[Mistake] = [(("idempotency_key",), spec.idempotency_key)] if spec.idempotency_key else []
        for index, entry in enumerate(spec.results or ()):
            named += [(("results", index, "args", each), each) for each in argument_names(entry.args or {})]
        for at, each in named:
            if valid is not None and each not in valid:
                yield ("tools", name, *at), f"the tool {name!r} has no argument {each!r}{suggest(each, valid)}"


def arguments_for(tool: Tool, passed: dict[str, Any]) -> dict[str, Any]:
    """Converts the keyword arguments that a framework passed to a tool's function into the call's arguments."""
    return schema_arguments(tool.info.parameters or {}, passed) if isinstance(tool, SchemaTool) else passed
