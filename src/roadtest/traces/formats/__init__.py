"""The table of formats. A package adds one through the entry-point group `roadtest.formats`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from roadtest.core.errors import describe
from roadtest.core.registry import Registry
from roadtest.core.trace import Trace
from roadtest.core.values import plain as as_json
from roadtest.traces.formats import atif, export, langfuse, message_lists, mlflow, plain, platforms, tau_bench
from roadtest.traces.outcomes import Options
from roadtest.traces.spans import Span
from roadtest.traces.spans.links import Score

IMPORTERS = Registry("format", "roadtest.formats", {})
"""The formats that packages add. The built-in ones are chosen by a record's content, so they have no names here."""

Reading: TypeAlias = Trace | export.ExportLine | Span | Score | ValueError
"""A ValueError stands for a part of the record that could not be read."""


class Format(Protocol):
    def claims(self, record: dict[str, Any]) -> bool: ...

    def read(self, record: dict[str, Any], options: Options) -> Iterable[Reading]:
        """Raises ValueError for a bad record."""


@dataclass(frozen=True, slots=True)
class _BuiltIn:
    recognise: Callable[[dict[str, Any]], bool]
    convert: Callable[[dict[str, Any], Options], Iterable[Reading]]

    def claims(self, record: dict[str, Any]) -> bool:
        return self.recognise(record)

    def read(self, record: dict[str, Any], options: Options) -> Iterable[Reading]:
        return self.convert(record, options)


BUILT_IN: tuple[Format, ...] = (
    export,
    atif,
    tau_bench,
    plain,
    mlflow,
    _BuiltIn(platforms.is_otlp, platforms.read_otlp_record),
    _BuiltIn(platforms.is_jaeger, platforms.read_jaeger),
    langfuse,
    _BuiltIn(platforms.is_langsmith, platforms.read_langsmith),
    _BuiltIn(platforms.is_weave, platforms.read_weave),
    _BuiltIn(platforms.is_phoenix, platforms.read_phoenix),
    message_lists,
)
"""The first that claims a record reads it."""

NAMES = (
    "plain traces, OTLP, Jaeger, Tempo, Langfuse, LangSmith, Phoenix, Weave, MLflow, message lists, tau-bench,"
    " tau2, ATIF and its own export"
)


class _Added:
    """A package's format: a function that turns a record into plain traces, or gives None for another's record."""

    def __init__(self, name: str, convert: Any) -> None:
        self._name, self._convert = name, convert

    def claims(self, record: dict[str, Any]) -> bool:
        try:
            self._converted = self._convert(record)
        except Exception as error:
            self._converted = ValueError(f"the format {self._name!r} failed: {describe(error)}")
        return self._converted is not None

    def read(self, record: dict[str, Any], options: Options) -> Iterable[Reading]:
        if isinstance(self._converted, ValueError):
            raise self._converted
        for each in self._converted if isinstance(self._converted, list) else [self._converted]:
            if not isinstance(each, dict) or not plain.claims(each):
                raise ValueError(f"the format {self._name!r} gave something other than a plain trace")
            yield plain.plain_trace(as_json(each), options, self._name)


def installed() -> list[Format]:
    """Every format, in the order in which they are tried. Packages' formats come first, being more specific."""
    return [*(_Added(name, IMPORTERS.load(name)) for name in IMPORTERS.installed), *BUILT_IN]
