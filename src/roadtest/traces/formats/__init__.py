"""The table of formats. A package adds one through the entry-point group `roadtest.formats`."""

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

from roadtest.core.errors import describe
from roadtest.core.registry import Registry
from roadtest.core.text import Text
from roadtest.core.trace import Trace
from roadtest.core.values import plain as as_json
from roadtest.traces.formats import export, plain
from roadtest.traces.outcomes import Options
from roadtest.traces.spans import Span
from roadtest.traces.spans.links import Score

IMPORTERS = Registry(
    "format",
    "roadtest.formats",
    {
        "roadtest": "roadtest.traces.formats.export",
        "atif": "roadtest.traces.formats.atif",
        "tau-bench": "roadtest.traces.formats.tau_bench",
        "plain": "roadtest.traces.formats.plain",
        "mlflow": "roadtest.traces.formats.mlflow",
        "otlp": "roadtest.traces.formats.platforms:OTLP",
        "jaeger": "roadtest.traces.formats.platforms:JAEGER",
        "langfuse": "roadtest.traces.formats.langfuse",
        "langsmith": "roadtest.traces.formats.platforms:LANGSMITH",
        "weave": "roadtest.traces.formats.platforms:WEAVE",
        "phoenix": "roadtest.traces.formats.platforms:PHOENIX",
        "messages": "roadtest.traces.formats.message_lists",
    },
)
"""Each built-in name stands for a `Format`. The first that claims a record reads it, so their order matters."""

Reading: TypeAlias = Trace | export.ExportLine | Span | Score | ValueError
"""A ValueError stands for a part of the record that could not be read."""


class Format(Protocol):
    def claims(self, record: dict[str, Any]) -> bool: ...

    def read(self, record: dict[str, Any], options: Options) -> Iterable[Reading]:
        """Raises ValueError for a bad record."""


NAMES = (
    "plain traces, OTLP, Jaeger, Tempo, Langfuse, LangSmith, Phoenix, Weave, MLflow, message lists, tau-bench,"
    " tau2, ATIF and its own export"
)


class _Added:
    """A user's format: a function that turns a record into plain traces, or gives None for another's record."""

    def __init__(self, name: str, convert: Any) -> None:
        self._name, self._convert = name, convert

    def claims(self, record: dict[str, Any]) -> bool:
        try:
            self._converted = self._convert(record)
        except Exception as error:
            self._converted = ValueError(
                Text(
                    f"the format {self._name!r} failed: {describe(error)}",
                    f"格式 {self._name!r} 读取失败：{describe(error)}",
                )
            )
        return self._converted is not None

    def read(self, record: dict[str, Any], options: Options) -> Iterable[Reading]:
        if isinstance(self._converted, ValueError):
            raise self._converted
        for each in self._converted if isinstance(self._converted, list) else [self._converted]:
            if not isinstance(each, dict) or not plain.claims(each):
                raise ValueError(
                    Text(
                        f"the format {self._name!r} gave something other than a plain trace",
                        f"格式 {self._name!r} 返回的不是 plain 格式的轨迹",
                    )
                )
            yield plain.plain_trace(as_json(each), options, self._name)


def chosen(name: str | None = None) -> list[Format]:
    """The format of this name, or else all, in the order in which they are tried. Packages' formats come first."""
    names = [*IMPORTERS.installed, *IMPORTERS.built_in] if name is None else [name]
    loaded = {each: IMPORTERS.load(each) for each in names}
    return [found if each in IMPORTERS.built_in else _Added(each, found) for each, found in loaded.items()]
