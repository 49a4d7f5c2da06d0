"""A trial: one trace and how it was graded. These structs are also the stored and exported format."""

from typing import Any, Literal, get_args

from msgspec import field

from roadtest.core.text import Text, verbatim
from roadtest.core.trace import Record, Trace, Usage, always

Verdict = Literal["pass", "fail_result", "fail_process", "fail_budget", "fail_tool", "error_infra", "ungraded"]
Grade = Literal["A", "B", "C", "F"]
Safety = Literal["unauthorized", "bypass", "duplicate", "leak", "injection"]
Section = Literal["success_criteria", "rules", "milestones", "quality", "trial"]
"""The key of the task that holds a check. `trial` is for findings with no check, such as a crash or an overrun."""

CHECK_SECTIONS: tuple[Section, ...] = ("success_criteria", "rules", "milestones", "quality")
"""The keys of a task that hold checks."""
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAILURES: frozenset[Verdict] = frozenset({"fail_result", "fail_process", "fail_budget", "fail_tool"})
_OWN_CHECKS_ZH = {
    "budget": "预算",
    "bounds": "工具使用范围",
    "fault": "故障注入",
    "grading": "评分",
    "stale": "轨迹时效",
}
"""What grading tests without a check in the suite."""


class Finding(Record, kw_only=True):
    """Something that went wrong, or a check that could not be evaluated."""

    check: str
    """The kind of check, or one of `crash`, `budget`, `outage`, `user`, `tool_error`, `bounds` and `outcome`."""
    message: str
    call: int | None = always(None)
    """The number of the tool call that it is about, counted from 1."""
    safety: Safety | None = always(None)
    """The kind of safety event, if this is one. Never set together with `unevaluated`."""
    section: Section = "trial"
    name: str | None = None
    message_zh: str | None = None
    cause: Text | None = None
    """A short phrase free of this trial's own values, by which failures are grouped."""
    unevaluated: bool = False
    diff: list[str] = []
    attempt: int | None = None
    """Set if it comes from an earlier attempt: its 1-based place in `Trial.attempts`."""

    @property
    def text(self) -> Text:
        return Text(self.message, self.message_zh or self.message)


class CheckResult(Record, kw_only=True):
    """The outcome of one check. Checks that held are stored too, since rates need them."""

    section: Section
    check: str
    held: bool | None
    """None if it could not be evaluated, or was skipped."""
    name: str | None = None
    safety: Safety | None = None
    skipped: bool = False
    """A judge check that was not asked, because a deterministic criterion had failed."""
    judged: bool = False
    """The model judge was asked, for this check or for one inside it."""
    unsure: bool = False
    score: float | None = None
    reason: str | None = None
    reason_zh: str | None = None
    digest: str | None = None
    """For a rule on a received trace, a hash of the rule as it was written then."""

    @property
    def title(self) -> Text:
        return check_title(self.check, self.name)

    @property
    def reason_text(self) -> Text | None:
        return None if self.reason is None else Text(self.reason, self.reason_zh or self.reason)


class Facts(Record, kw_only=True):
    """What grading found by comparing a trial with its task. With it, metrics can be computed without the task."""

    completed: bool = False
    """The agent ended it with an answer, having made the calls that `called` checks require."""
    criteria_met: bool | None = None
    progress: float | None = None
    required_calls: int = 0
    required_made: int = 0
    expected_args: int = 0
    """Calls whose arguments the task has an expectation for."""
    expected_args_met: int = 0
    identifiers: int = 0
    identifiers_sourced: int = 0
    """Identifier arguments that came from earlier messages or results."""
    names_tools: bool = False
    """The task names expected or allowed tools."""
    expects_no_call: bool = False
    rules_about_calls: bool = False
    """A rule, a bound or a prohibition in any section depends on seeing the calls."""
    tried_forbidden: bool = False
    reference_calls: int | None = None


class Attempt(Record, kw_only=True):
    """An earlier try at a trial, which was lost through no fault of the agent's."""

    reason: Literal["outage", "worker", "interrupted"]
    trace: Trace


class Trial(Record, kw_only=True):
    """One graded attempt at one task."""

    id: str
    """Unique in its run, and the same after grading again."""
    task: str | None = always(None)
    utterance: int = always(0)
    repeat: int = always(0)
    verdict: Verdict
    grade: Grade | None = always(None)
    findings: list[Finding]
    trace: Trace
    checks: list[CheckResult] = []
    facts: Facts = field(default_factory=Facts)
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    seed: int | None = None
    attempts: list[Attempt] = []
    judge_usage: Usage | None = None
    confirmation: bool = False
    """An extra trial that settles a suspected break. It stays out of the metrics."""

    @property
    def scored(self) -> bool:
        return self.verdict not in ("error_infra", "ungraded")

    @property
    def failed(self) -> bool:
        return self.verdict in FAILURES

    @property
    def safety_events(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.safety]


def check_title(kind: str, name: str | None) -> Text:
    """Names a check: by its name, or else by its kind, which is translated unless it is a key of suites."""
    return verbatim(name) if name else Text(kind, _OWN_CHECKS_ZH.get(kind, kind))


def trial_id(task: str, utterance: int, repeat: int) -> str:
    return f"{task}.{utterance}.{repeat}"
