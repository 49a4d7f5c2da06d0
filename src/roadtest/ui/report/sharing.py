"""Copies of reports that may leave the machine: the HTML report of production traffic, and chat messages.

They are built by allowing. Figures, verdicts, the suite's own words and names from the agent's code are copied. Any
other value becomes a numbered placeholder, or is left out.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath
from typing import Any, Final, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from roadtest.analysis import Options, Report, build_report
from roadtest.analysis.signals import PREFIX, STANDARD
from roadtest.core.person_names import words_of
from roadtest.core.redaction import remove_personal
from roadtest.core.run import Run
from roadtest.core.secrets import is_from_production, is_label, is_opaque_id
from roadtest.core.text import Lang, Text, verbatim
from roadtest.core.trace import ModelStep, Origin, Step, StepError, ToolStep, Trace
from roadtest.core.trial import Finding, Trial
from roadtest.core.values import Json, canonical, is_number
from roadtest.production.triage.error_codes import allowed_code, is_usual
from roadtest.release.calibration_records import with_current_trust
from roadtest.release.history import baseline_of
from roadtest.store import Store
from roadtest.store.labels import Labels

S = TypeVar("S", bound=Struct)

_OWN_FIELDS: Final = frozenset(
    {"verdict", "grade", "check", "section", "safety", "name", "label", "captured", "stage", "ending", "span_status"}
    | {"usage", "user_usage", "judge_usage", "facts", "declared"}
)
"""The fields of records that hold roadtest's or the suite's words, or only numbers."""
_FIELD_NAME: Final = re.compile(r"[a-z_][A-Za-z0-9_]*")
_CRASH_KIND: Final = re.compile(r" with (\w+)$")
_EXCEPTION_NAME: Final = re.compile(r"[A-Za-z0-9]*(Error|Exception|Exit|Interrupt|Timeout|Exceeded|Group)")
_MAX_SIGNAL: Final = 1_000_000
_SIGNAL_WORDS: Final = """
    accuracy answer click complaint convert correct correctness csat dislike escalate faithfulness feedback
    hallucination helpful helpfulness human like nps quality rating relevance reopen safety satisfaction score sentiment
    star success thumb toxicity up
"""
_KINDS_ZH: Final = {
    "text": "文本",
    "number": "数字",
    "field": "字段",
    "file": "文件",
    "source": "来源",
    "trace": "轨迹",
    "task": "任务",
    "tag": "标签",
    "tool": "工具",
    "version": "版本",
    "code": "错误码",
    "signal": "信号",
}
_NOTICE: Final = Text(
    "This is production traffic, so messages, values and warnings are left out. See them with `roadtest serve`.",
    "这是生产流量，因此省略了消息、取值和警告。可用 `roadtest serve` 查看。",
)


def report_for_chat(report: Report) -> Report:
    """The report without the texts that can quote a trial: why a check was not evaluated, and odd causes."""
    obligations = [replace(each, text=each.summary or each.text) for each in report.gate.obligations]
    failures = [replace(group, cause=_safe_cause(group.cause, group.check)) for group in report.failures]
    return replace(report, gate=replace(report.gate, obligations=obligations), failures=failures)


def _safe_cause(cause: Text, check: str) -> Text:
    """Removes what may be personal from a cause. Only a crash's first word or a tool's name can come from a trial."""
    if check == "crash" and (kind := _CRASH_KIND.search(cause.en)) and not _EXCEPTION_NAME.fullmatch(kind[1]):
        cause = Text(cause.en.removesuffix(kind[0]), cause.zh.removesuffix(f"（{kind[1]}）"))
    return Text(remove_personal(cause.en), remove_personal(cause.zh))


def has_production_traffic(store: Store, run: Run) -> bool:
    return run.kind != "run" and any(is_from_production(trial.trace) for trial in store.trials(run))


class AnonymousRun:
    """A stored run as it may be shared. `by` names the metadata keys that the report is to be sliced by."""

    def __init__(self, store: Store, run: Run, by: Sequence[str], lang: Lang) -> None:
        self._store, self._run, self._by = store, run, list(dict.fromkeys(by))
        thresholds = [each for each in run.gates.get("thresholds", ()) if isinstance(each, dict)]
        self._tags = {"guard", *run.suite_tags, *(each.get("tag") for each in thresholds)}
        self._signals = {*STANDARD, *(str(each.get("metric")).removeprefix(PREFIX) for each in thresholds)}
        self._lang, self._names = lang, _Placeholders(lang)
        self._fields = {key for paths in run.rule_names.values() for path in paths for key in path[1:]}

    def report(self, full: Report) -> Report:
        """Builds the report again from the anonymous trials. The decision and the metrics are those of `full`."""
        run, baseline = self._run, baseline_of(self._store, self._run)
        if baseline is not None:
            tasks = {
                self._task(id): replace(task, tags=[*map(self._tag, task.tags)], path=None, paths={})
                for id, task in baseline.with_ids_of(full.tasks).tasks.items()
            }
            baseline = replace(baseline, tasks=tasks)
        shown = replace(
            with_current_trust(self._store, run),
            suite_path=None,
            baseline=run.baseline and PurePath(run.baseline).name,
            unread={self._names.of("file", file): count for file, count in run.unread.items()},
            import_gaps=[replace(gap, name=self._names.of("source", gap.name)) for gap in run.import_gaps],
            warnings=[_NOTICE],
        )
        layers = {self._trial_id(id): layer for id, layer in Labels(self._store, run).layers().items()}
        report = build_report(shown, self.trials(), baseline=baseline, options=Options(by=self._by, layers=layers))
        metrics = {name: full.metrics.get(name, metric) for name, metric in report.metrics.items()}
        return replace(report, gate=replace(report.gate, status=full.gate.status), metrics=metrics)

    def trials(self, *, failed: bool = False) -> Iterator[Trial]:
        return map(self._trial, self._store.trials(self._run, failed=failed))

    def _trial(self, trial: Trial) -> Trial:
        values = _Placeholders(self._lang, self._fields)
        return _copy(
            trial,
            id=self._trial_id(trial.id),
            task=trial.task and self._task(trial.task),
            tags=[*map(self._tag, trial.tags)],
            metadata=self._metadata(trial.metadata),
            findings=[self._finding(each, trial.trace) for each in trial.findings],
            checks=[_copy(each) for each in trial.checks],
            trace=self._trace(trial.trace, values),
            attempts=[replace(each, trace=self._trace(each.trace, values)) for each in trial.attempts],
        )

    def _finding(self, finding: Finding, trace: Trace) -> Finding:
        cause = finding.cause or verbatim(finding.name or finding.check)
        for tool in {call.tool for call in trace.calls if not is_label(call.tool)}:
            cause = Text(*(text.replace(tool, self._label("tool", tool)) for text in (cause.en, cause.zh)))
        cause = _safe_cause(cause, finding.check)
        return _copy(finding, message=cause.en, message_zh=cause.zh, cause=cause)

    def _trace(self, trace: Trace, values: "_Placeholders") -> Trace:
        origin = trace.origin and Origin(
            format=trace.origin.format,
            success=trace.origin.success,
            version=trace.origin.version and self._label("version", trace.origin.version),
            metadata=self._metadata(trace.origin.metadata),
        )
        signals = {
            self._signal(name): value
            for name, value in trace.signals.items()
            if isinstance(value, bool) or (is_number(value) and abs(value) < _MAX_SIGNAL)
        }
        steps = [self._step(step, values) for step in trace.steps]
        output = trace.output and trace.output.strip() and values.of("text", trace.output)
        return _copy(trace, steps=steps, output=output, origin=origin, signals=signals)

    def _step(self, step: Step, values: "_Placeholders") -> Step:
        if not isinstance(step, ToolStep | ModelStep):
            return _copy(step, content=values.of("text", step.content))
        error = step.error and StepError(code=self._code(step.error.code), retry_after=step.error.retry_after)
        if isinstance(step, ModelStep):
            is_model_name = step.model and remove_personal(step.model) == step.model
            return _copy(step, model=step.model if is_model_name else None, error=error)
        args = step.args and {
            name if _FIELD_NAME.fullmatch(name) and is_label(name) else values.of("text", name): values.value(item)
            for name, item in step.args.items()
        }
        tool, result = self._label("tool", step.tool), values.value(step.result)
        return _copy(step, tool=tool, args=args, result=result, real_result=None, error=error)

    def _metadata(self, metadata: dict[str, Any]) -> dict[str, str]:
        wanted = [key.removeprefix("metadata.") for key in self._by]
        return {key: self._label(key, str(metadata[key])) for key in wanted if metadata.get(key) is not None}

    def _trial_id(self, id: str) -> str:
        return id if is_opaque_id(id) else self._names.of("trace", id)

    def _task(self, id: str) -> str:
        return id if id in self._run.tasks or is_opaque_id(id) else self._names.of("task", id)

    def _tag(self, tag: str) -> str:
        return tag if tag in self._tags else self._names.of("tag", tag)

    def _signal(self, name: str) -> str:
        """A signal's name may be built from a customer's, so it is kept only if all its words are usual ones."""
        is_plain = (
            name.isascii() and is_label(name) and all(is_usual(word, _SIGNAL_WORDS.split()) for word in words_of(name))
        )
        return name if name in self._signals or is_plain else self._names.of("signal", name)

    def _code(self, code: str) -> str:
        return code if allowed_code(code, lambda word: False) == code else self._names.of("code", code)

    def _label(self, kind: str, name: str) -> str:
        return name if is_label(name) else self._names.of(kind, name)


class _Placeholders:
    """Numbers the values of each kind, as in `[text 2]`, so that a reader can still see which are equal."""

    def __init__(self, lang: Lang, fields: Collection[str] = ()) -> None:
        """`fields` are the keys to keep. Any other may be a customer's name."""
        self._lang, self._fields = lang, fields
        self._numbers: defaultdict[str, dict[Any, int]] = defaultdict(dict)

    def of(self, kind: str, value: Json) -> str:
        numbers = self._numbers[kind]
        noun = _KINDS_ZH.get(kind, kind) if self._lang == "zh" else kind
        return f"[{noun} {numbers.setdefault(canonical(value), len(numbers) + 1)}]"

    def value(self, value: Json) -> Json:
        """A JSON value with only its structure, the known field names and truth values."""
        if isinstance(value, dict):
            return {self._key(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        return self.of("text" if isinstance(value, str) else "number", value)

    def _key(self, key: str) -> str:
        return key if key in self._fields else self.of("field", key)


def _copy(record: S, **given: Any) -> S:
    """A record with its numbers, flags and own words, the fields `given`, and defaults for all the rest."""
    kept = {
        name: value
        for name, value in asdict(record).items()
        if name in _OWN_FIELDS or (isinstance(value, int | float | None) and name != "final_state")
    }
    return type(record)(**kept | given)
