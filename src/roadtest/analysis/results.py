"""What the analysis of a run gives. Every view renders these, and the store caches them as JSON."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from roadtest.analysis.wording import counted
from roadtest.core.run import Run, Tier
from roadtest.core.text import Text
from roadtest.core.trace import Usage
from roadtest.core.trial import Safety, Verdict

SCHEMA_VERSION = 1
WHOLE = "all"
"""The name of the whole run among a comparison's slices."""

GateStatus = Literal["passed", "blocked", "undecided"]
ObligationState = Literal["met", "broken", "open"]
FixLayer = Literal["tool", "prompt", "policy", "model", "eval_bug"]
ChangeStatus = Literal["regressed", "improved", "inconclusive"]

EXIT_CODES: dict[GateStatus, int] = {"passed": 0, "blocked": 1, "undecided": 3}
_STATUS: dict[ObligationState, GateStatus] = {"met": "passed", "broken": "blocked", "open": "undecided"}


class Metric(Struct, frozen=True, omit_defaults=True):
    value: int | float | None
    """None if its evidence is missing. A count is an int."""
    n: int
    """The denominator: how many trials, calls or checks it rests on."""
    low: float | None = None
    """With `high`, the 95% interval of a rate."""
    high: float | None = None


UNKNOWN = Metric(None, 0)


class TaskResult(Struct, frozen=True, kw_only=True):
    intent: str | None = None
    tags: list[str] = []
    tier: Tier = "full"
    weight: float = 1.0
    must_pass: float | None = None
    planned: int | None = None
    trials: int
    scored: int
    passes: int
    verdicts: dict[Verdict, int]
    """Only those that occur."""
    safety_events: int = 0

    @property
    def pass_rate(self) -> float | None:
        return self.passes / self.scored if self.scored else None


class Obligation(Struct, frozen=True, kw_only=True):
    """Something that has to be shown before a release may go, and how it came out.

    Obligations of one kind that came out alike are listed as one, with their `count`.
    """

    state: ObligationState
    kind: str
    """What it is about, such as `safety` or `threshold`. docs/reference/gates.md lists the kinds."""
    text: Text
    """The evidence, or what is missing."""
    next_step: Text | None = None
    """What would close it, if it is open."""
    count: int = 1
    summary: Text | None = None
    """What a chat message says in place of `text`, if that may quote a trial. It is left out of JSON."""

    @property
    def status(self) -> GateStatus:
        """The decision that this obligation alone would give."""
        return _STATUS[self.state]

    def __str__(self) -> str:
        return self.text.en if self.next_step is None else f"{self.text.en}; {self.next_step.en}"


class ThresholdResult(Struct, frozen=True, kw_only=True):
    """How a threshold, or a limit on growth against the baseline, came out."""

    metric: str
    growth: bool = False
    """If so, `metric` is a measure of `Growth`, and `max` and `value` are shares of the baseline's value."""
    min: float | None = None
    max: float | None = None
    tag: str | None = None
    tier: Tier | None = None
    value: float | None = None
    n: int = 0
    unchecked: int = 0
    """If the outcome is unknown although there is a value: how many trials lack the evidence for it."""
    outcome: Literal["met", "missed", "unknown", "skipped"]
    text: Text
    """All of the above in one sentence."""


class Gate(Struct, frozen=True, kw_only=True):
    """A release decision. Only `roadtest.analysis.obligations.decide` makes one."""

    status: GateStatus
    obligations: list[Obligation]
    """The broken ones, then the open ones, then those that were met."""
    thresholds: list[ThresholdResult] = []

    @property
    def reasons(self) -> list[Obligation]:
        """The obligations that stand in the way of a release. Empty if it passed."""
        return [each for each in self.obligations if each.state != "met"]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]


class Example(Struct, frozen=True, kw_only=True):
    """One trial of a failure group, with what is needed to open it or run it again."""

    trial: str
    task: str | None
    utterance: int
    repeat: int
    message: Text
    call: int | None = None
    diff: list[str] = []


class FailureGroup(Struct, frozen=True, kw_only=True):
    """Trials with one cause. Each failed or lost trial is in one group, that of its gravest finding."""

    cause: Text
    check: str
    verdict: Verdict
    """The commonest among its trials; `error_infra` for a group of lost trials."""
    safety: Safety | None = None
    size: int
    tasks: list[str]
    """The most affected first; at most 20 of `task_count`."""
    task_count: int
    examples: list[Example]
    """From one to three, of different tasks where there are several."""
    layer: FixLayer | None
    """Where to fix it. None for lost trials, which are the environment's."""
    evidence: list[Text]
    overruled: bool = False
    """A person chose the layer."""


class Advice(Struct, frozen=True, kw_only=True):
    kind: str
    text: Text
    layer: FixLayer | None = None
    tasks: list[str] = []


class Divergence(Struct, frozen=True, kw_only=True):
    """The first call at which a failing trace leaves a passing one."""

    call: int
    """1-based."""
    kind: Literal["tool", "args", "outcome", "missing", "extra"]
    passing: str | None
    """The passing trace's call there, if it made one."""
    failing: str | None
    text: Text


class SliceChange(Struct, frozen=True, kw_only=True):
    """Pass rates over the unedited tasks that both runs scored."""

    baseline: float | None
    candidate: float | None
    status: ChangeStatus
    tasks: int
    baseline_n: int
    candidate_n: int
    p_value: float | None = None
    """One-sided, in the direction of the change, and corrected for the number of slices."""
    detectable_drop: float | None = None
    """If inconclusive, the smallest fall that this much data could have shown; None if it could show none."""


class TaskChange(Struct, frozen=True, kw_only=True):
    task: str
    baseline_passes: int
    baseline_n: int
    candidate_passes: int
    candidate_n: int
    trial: str | None = None
    """A failed trial of the candidate's."""
    utterance: int | None = None
    """That trial's phrasing, from 0, if the task has several."""
    divergence: Divergence | None = None
    """Where it leaves a trial of the same phrasing that passed in the baseline."""
    no_divergence: Text | None = None
    """Why there is no `divergence`."""


class Confirmation(Struct, frozen=True, kw_only=True):
    """What fresh trials showed of a suspected break."""

    task: str
    passes: int
    n: int
    outcome: Literal["confirmed", "cleared", "unsettled"]


class Growth(Struct, frozen=True, kw_only=True):
    """A mean per trial, over the tasks that both runs measured."""

    measure: Literal["steps", "latency", "tokens", "cost"]
    baseline: float | None
    candidate: float | None
    change: float | None
    """As a share of the baseline's value; None if either is unknown, or that was zero and this is not."""
    tasks: dict[str, float] = {}
    """The five that grew most, and by how much a trial."""


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    """The run's name, or else its id."""
    partial_baseline: bool = False
    candidate: str
    gate: Gate
    slices: dict[str, SliceChange]
    """`all` first, then each tag."""
    broke: list[TaskChange] = []
    """Tasks whose share of passes fell by half or more, or that never failed before and do now."""
    fixed: list[TaskChange] = []
    suspects: list[str] = []
    """Suspected breaks that fresh trials have yet to settle."""
    settle_command: str | None = None
    """The command that runs those trials, if there are suspects and the run is not blocked."""
    confirmations: list[Confirmation] = []
    added: list[str] = []
    removed: list[str] = []
    edited: list[str] = []
    growth: list[Growth] = []
    versions: dict[str, tuple[str | None, str | None]] = {}
    """Those that differ: the baseline's, then the candidate's."""

    @property
    def exit_code(self) -> int:
        return self.gate.exit_code

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        return {"schema_version": SCHEMA_VERSION, **public(self)}


class AutoRepeats(Struct, frozen=True, kw_only=True):
    """What `--repeats auto` spent."""

    trials: int
    """All that ran to their end: planned, extra and confirmation trials, replayed or live."""
    tasks: int
    stopped_because: Text

    @property
    def text(self) -> Text:
        why, spent = self.stopped_because, f"{counted(self.trials, 'trial')} on {counted(self.tasks, 'task')}"
        return Text(
            f"auto repeats: {spent}, stopped because {why.en}",
            f"自动重复：{self.tasks} 个任务共 {self.trials} 次试验，停止原因是{why.zh}",
        )


class ModelCallCounts(Struct, frozen=True, kw_only=True):
    """The model calls of the agent, the simulated user and the judge. Only the live ones were paid for."""

    live: int
    replayed: int


class Report(Struct, frozen=True, kw_only=True):
    """A run's numbers, its gate and what to fix."""

    run: Run
    planned: int
    scored: int
    verdicts: dict[Verdict, int]
    """All seven."""
    metrics: dict[str, Metric]
    """In the registry's order. `roadtest.analysis.metrics.describe` gives each one's title, layer and unit."""
    slices: dict[str, dict[str, Metric]]
    """The same for each tag."""
    breakdowns: dict[str, dict[str, dict[str, Metric]]] = {}
    """The slices that were asked for, such as `breakdowns["difficulty"]["hard"]["pass_rate"]`."""
    tasks: dict[str, TaskResult] = {}
    gate: Gate
    failures: list[FailureGroup] = []
    """What to fix first comes first: safety events, then by size, then lost trials."""
    flaky: list[str] = []
    """Tasks in which one phrasing both passed and failed."""
    advice: list[Advice] = []
    conclusion: Text
    lost_attempts: int = 0
    """Attempts that were lost to the environment and tried again."""
    warnings: list[Text] = []
    agent_usage: Usage | None = None
    judge_usage: Usage | None = None
    user_usage: Usage | None = None
    """The simulated user's spending."""
    model_calls: ModelCallCounts | None = None
    """None unless roadtest ran the trials in this run."""
    replayed_usd: float = 0.0
    """The part of the cost that was not paid, since a recording gave the replies."""
    auto_repeats: AutoRepeats | None = None
    comparison: Comparison | None = None

    @property
    def exit_code(self) -> int:
        return self.gate.exit_code

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        shown = public(self)
        shown["run"] = {key: public(getattr(self.run, key)) for key in _RUN_KEYS} | {"partial": self.run.is_partial}
        return {"schema_version": SCHEMA_VERSION, **shown}

    def __repr__(self) -> str:
        return f"<Report of {self.run.name or self.run.id}: {self.conclusion.en}>"


_RUN_KEYS = (
    *("id", "name", "status", "kind", "suite", "agent", "created_at", "finished_at"),
    *("repeats", "seed", "versions", "baseline", "graded_from", "judge_calibrated", "judge_failed"),
    *("recorded_run", "recorded_at"),
)


class Standing(Struct, frozen=True, kw_only=True):
    """One run in a ranking."""

    rank: int
    """Shared by runs that the data cannot tell from the first of that rank."""
    run: str
    """Its id."""
    name: str
    agent: str | None
    partial: bool = False
    gate: GateStatus
    pass_rate: Metric
    """Over the tasks that all the runs share."""
    safety_events: int
    metrics: dict[str, Metric]
    """Those of its own report that matter in choosing."""
    p_value: float | None = None
    """That it is behind the leader by chance alone."""


class Ranking(Struct, frozen=True, kw_only=True):
    standings: list[Standing]
    """Runs with no safety event first, then by pass rate."""
    tasks: int
    """How many unedited tasks all the runs scored."""
    left_out: list[str] = []
    never_passed: list[str] = []
    """Tasks that no run ever passed, which points to the task."""
    conclusion: Text

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **public(self)}


def public(value: Any) -> Any:
    """A result as plain JSON values, with its words in English."""
    if isinstance(value, Text):
        return value.en
    if isinstance(value, Gate):
        fields = {name: public(getattr(value, name)) for name in value.__struct_fields__}
        return fields | {"reasons": [str(reason) for reason in value.reasons]}
    if isinstance(value, Obligation):
        return {name: public(getattr(value, name)) for name in value.__struct_fields__ if name != "summary"}
    if isinstance(value, Metric):
        return msgspec.to_builtins(value)
    if isinstance(value, Struct):
        return {name: public(getattr(value, name)) for name in value.__struct_fields__}
    if isinstance(value, dict):
        return {key: public(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [public(item) for item in value]
    return value
