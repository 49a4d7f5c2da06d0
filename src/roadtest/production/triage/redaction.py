"""Redacts whole traces, trials and spans with a suite's settings, and keeps the redaction key."""

import json
import os
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.files import atomic_write
from roadtest.core.private_values import FIXED_FORMS, Kind
from roadtest.core.redaction import Pseudonymizer
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, Step, ToolStep, Trace
from roadtest.core.trial import Finding, Trial
from roadtest.core.values import Json
from roadtest.store.database import DEFAULT_PATH, Location, store_url
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.suite import Pattern

if TYPE_CHECKING:
    from roadtest.traces.spans import Span
    from roadtest.world.suite_loading import Suite

S = TypeVar("S", bound=Struct)
Change = Callable[[Json], Json]

KEY_VARIABLE: Final = "ROADTEST_REDACTION_KEY"
_SHORTEST_KEY: Final = 16


class Redactor(Pseudonymizer):
    """Returns redacted copies of records: their words, arguments, results and errors."""

    _sees_only_data = True

    def __init__(
        self,
        key: bytes,
        patterns: Sequence[Pattern] = (),
        checks: Iterable[Check] = (),
        kinds: Sequence[Kind] = FIXED_FORMS,
    ) -> None:
        """A value that one of `checks` spells out is left as it is, or that check could no longer fail."""
        super().__init__(key, kinds, [(each.match, each.shape) for each in patterns], self.is_spelt_out)
        listed = list(checks)
        self._spelt = json.dumps([each.written() for each in listed], ensure_ascii=False).replace("\\", "").lower()
        self._secrets = [secret for check in listed for secret in check.secrets()]

    def trace(self, trace: Trace) -> Trace:
        return self.record(_rewrite_trace, trace)

    def trial(self, trial: Trial) -> Trial:
        return self.record(_rewrite_trial, trial)

    def span(self, span: "Span") -> "Span":
        return self.record(rewrite_span, span)

    def together(self, trace: Trace, value: Json) -> tuple[Trace, Json]:
        """Redacts a trace and data that goes with it, so that a value labelled in one is found in the other."""
        return self.record(lambda both, change: (_rewrite_trace(both[0], change), change(both[1])), (trace, value))

    def is_spelt_out(self, value: str) -> bool:
        """Whether one of the checks has this value in it."""
        whole = rf"(?<![a-z0-9]){re.escape(value.lower())}(?![a-z0-9])" if value.lower() in self._spelt else None
        return bool(whole and re.search(whole, self._spelt)) or any(secret in value for secret in self._secrets)


def intake_redactor(suite: "Suite | None", store: Location, *, asked: bool = False) -> Redactor | None:
    """The redactor for traces that are about to be stored; None unless the suite or the caller asks for one."""
    if suite is None:
        return Redactor(redaction_key(store)) if asked else None
    if not (asked or suite.spec.redaction.at_intake):
        return None
    checks = [*suite.spec.rules, *(c for task in suite.tasks for c in (*task.success_criteria, *task.rules))]
    return Redactor(redaction_key(store), suite.spec.redaction.patterns, checks)


def redaction_key(store: Location) -> bytes:
    """Returns the secret from which pseudonyms are derived: the variable's value, or else a file made on first use.

    The key is never in the store, so a copy of the store reveals no value.
    """
    source, key = KEY_VARIABLE, os.environ.get(KEY_VARIABLE, "").strip().encode("utf-8", "surrogateescape")
    if not key:
        path = key_path(store)
        try:
            if not path.exists():
                _create_key(path)
            source, key = str(path), path.read_bytes().strip()
        except OSError as error:
            raise InputError(
                Text(
                    f"cannot use the redaction key {path}: {error.strerror}; set {KEY_VARIABLE}",
                    f"无法使用脱敏密钥 {path}：{error.strerror}；请设置 {KEY_VARIABLE}",
                )
            ) from None
    if len(key) < _SHORTEST_KEY:
        raise InputError(
            Text(
                f"the redaction key in {source} could be guessed; give it at least {_SHORTEST_KEY} characters",
                f"{source} 中的脱敏密钥太短，可能被猜出；至少需要 {_SHORTEST_KEY} 个字符",
            )
        )
    return key


def key_path(store: Location) -> Path:
    url, own = store_url(store), DEFAULT_PATH.parent.name
    folder = Path(str(url.database)).parent if url.get_backend_name() == "sqlite" else Path.cwd()
    return (folder if folder.name == own else folder / own) / "redaction.key"


def _create_key(path: Path) -> None:
    """Writes a new key. Of two processes that start at once, one wins, and neither can read half a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (path.parent / ".gitignore").open("x", encoding="utf-8") as ignored:
        ignored.write("*\n")
    with atomic_write(path, overwrite=False, mode=0o600) as draft:
        draft.write_text(secrets.token_hex(32), encoding="ascii")


def _changed(record: S, change: Change, *fields: str) -> S:
    return replace(record, **{name: change(getattr(record, name)) for name in fields})


def _text(text: Text, change: Change) -> Text:
    return _changed(text, change, "en", "zh")


def _step(step: Step, change: Change) -> Step:
    step = _changed(step, change, "agent")
    if not isinstance(step, ToolStep | ModelStep):
        return _changed(step, change, "content")
    step = replace(step, error=step.error and _changed(step.error, change, "code", "message", "message_zh"))
    return _changed(step, change, "args", "result", "real_result") if isinstance(step, ToolStep) else step


def _rewrite_trace(trace: Trace, change: Change) -> Trace:
    new = _changed(trace, change, "output", "error", "error_zh", "final_state", "unanswered", "signals")
    new = _changed(new, change, "guardrails", "unsent_replies", "masked_outcomes")
    new.steps = [_step(step, change) for step in trace.steps]
    new.warnings = [_text(each, change) for each in trace.warnings]
    if trace.origin is not None:
        new.origin = _changed(trace.origin, change, "id", "place", "tags", "conversation_id", "metadata")
    if trace.state is not None:
        new.state = _changed(trace.state, change, "patch", "queries")
        new.state.changes = [
            replace(_changed(each, change, "before", "after"), path=tuple(change(list(each.path))))
            for each in trace.state.changes
        ]
    return new


def _finding(finding: Finding, change: Change) -> Finding:
    new = _changed(finding, change, "message", "message_zh", "diff")
    new.cause = finding.cause and _text(finding.cause, change)
    return new


def _rewrite_trial(trial: Trial, change: Change) -> Trial:
    new = _changed(trial, change, "id", "tags", "metadata")
    new.trace = _rewrite_trace(trial.trace, change)
    new.findings = [_finding(each, change) for each in trial.findings]
    new.checks = [_changed(each, change, "reason", "reason_zh") for each in trial.checks]
    new.attempts = [replace(each, trace=_rewrite_trace(each.trace, change)) for each in trial.attempts]
    return new


def rewrite_span(span: "Span", change: Change) -> "Span":
    """Returns a copy of a span with a change applied to each of its values."""
    new = _changed(span, change, "name", "attributes", "error")
    new.events = [_changed(each, change, "name", "attributes") for each in span.events]
    return new
