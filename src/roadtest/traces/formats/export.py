"""The format of `roadtest export`: one trial on each line, with an `export` key that ties the line to its run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Final

import msgspec

from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import Record, Trace, Usage
from roadtest.core.trial import Trial
from roadtest.core.usage import MAX_AMOUNT, checked_amount, drop_absurd_usage
from roadtest.traces.outcomes import Options

KEY: Final = "export"

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_AMOUNT)]


class RunRecord(Record, kw_only=True):
    """Everything that the gate needs to know about an exported run, besides its trials."""

    run: Run
    decision: str | None
    """The gate's status when the run was exported. None for the run `live`, which never ends."""
    attachments: dict[str, Any] = {}
    """The run's tasks, tools and baseline."""


class LineInfo(Record, kw_only=True):
    """The value of a line's `export` key. It lets an import tell which lines of an export it has not seen."""

    run: str
    revision: _Count
    """Tells apart two exports of a run that changed between them. The higher one is the newer."""
    line: _Count
    """From 1 to `lines`."""
    lines: _Count
    redacted: bool = False
    """Private values in the trial were replaced by pseudonyms after it was graded."""
    record: RunRecord | None = None
    """On the first line only."""
    fixtures: dict[str, Any] = {}
    """The starting states that this line is the first to use, by digest."""


@dataclass(frozen=True, slots=True)
class ExportLine:
    """One line of an export."""

    trial: Trial
    info: LineInfo | None
    """None in an export by a version that did not write the `export` key."""
    file: str = ""


def claims(record: dict[str, Any]) -> bool:
    return "verdict" in record and "trace" in record


def read(record: dict[str, Any], options: Options) -> Iterator[ExportLine]:
    trial = msgspec.convert({"findings": [], **record}, Trial)
    for trace in (trial.trace, *(attempt.trace for attempt in trial.attempts)):
        _check_amounts(trace)
    _check_usage(trial.judge_usage)
    info = msgspec.convert(record.get(KEY), LineInfo | None)
    if info is not None and not 1 <= info.line <= info.lines:
        raise ValueError(
            Text(
                f"an export of {info.lines} lines has no line {info.line}",
                f"导出共 {info.lines} 行，没有第 {info.line} 行",
            )
        )
    # A field that this version does not know may be one that keeps the run from passing.
    if info and info.record and (unknown := record[KEY]["record"]["run"].keys() - set(Run.__struct_fields__)):
        raise ValueError(
            Text(
                f"the run was exported by a newer roadtest, with `{min(unknown)}`; upgrade to import it",
                f"该运行由更新版本的 roadtest 导出，含有 `{min(unknown)}`；请升级后再导入",
            )
        )
    yield ExportLine(trial, info)


def _check_amounts(trace: Trace) -> None:
    """Raise ValueError if the trace has an absurd token count or cost."""
    _check_usage(trace.usage)
    _check_usage(trace.user_usage)
    for step in trace.steps:
        if problems := drop_absurd_usage(step):
            raise ValueError(problems[0])


def _check_usage(usage: Usage | None) -> None:
    for name in Usage.__struct_fields__:
        if (value := getattr(usage, name, None)) is not None:
            checked_amount(value, name)
