"""What the four probes find. The fields are those of their JSON."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from roadtest.analysis.estimates import wilson
from roadtest.analysis.results import SCHEMA_VERSION, Gate, GateStatus, Metric, public
from roadtest.core.text import Text
from roadtest.core.trial import Finding, Trial
from roadtest.suite.spec.probes import AuditKind

Status = Literal["passed", "failed", "undecided"]

_STATUSES: dict[GateStatus, Status] = {"passed": "passed", "blocked": "failed", "undecided": "undecided"}


class Result(Struct, kw_only=True):
    """What every probe reports."""

    suite: str
    gate: Gate
    """The probe's obligations, and the decision on them."""
    warnings: list[Text] = []

    @property
    def status(self) -> Status:
        return _STATUSES[self.gate.status]

    @property
    def exit_code(self) -> int:
        return self.gate.exit_code

    @property
    def reasons(self) -> list[Text]:
        """Why it failed."""
        return [each.text for each in self.gate.obligations if each.state == "broken"]

    @property
    def gaps(self) -> list[Text]:
        """What should have been tested and was not."""
        return [each.text for each in self.gate.obligations if each.state == "open"]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints."""
        fields = public(self)
        obligations = fields.pop("gate")["obligations"]
        decision = public({"status": self.status, "reasons": self.reasons, "gaps": self.gaps})
        return {"schema_version": SCHEMA_VERSION, "suite": self.suite, **decision, "obligations": obligations, **fields}


def rate(hits: int, n: int, *, interval: bool = False) -> Metric:
    """Makes a rate with its denominator. Ask for an interval only for a sample, not for a count of fixed cases."""
    if not n:
        return Metric(None, 0)
    return Metric(hits / n, n, *wilson(hits / n, n)) if interval else Metric(hits / n, n)


class Suggestion(Struct, kw_only=True):
    """A check that would stop a wrong agent. It was tried: the reference meets it, and the wrong agent does not."""

    section: Literal["success_criteria", "rules"]
    check: dict[str, Any]


class Flaw(Struct, kw_only=True):
    """Something that an audit found in a task."""

    kind: AuditKind
    name: str
    """What `audit_accept` calls it: the kind, or a mutant's own name such as `change refund.amount`."""
    message: Text
    diff: list[str] = []
    """The reference's end state against the mutant's."""
    suggestion: Suggestion | None = None
    advice: Text | None = None
    """What to do, where no check could be suggested."""
    reason: str | None = None
    """Why the task accepts it."""


class TaskAudit(Struct, kw_only=True):
    place: str | None
    problems: list[Flaw] = []
    unsettled: list[Flaw] = []
    """Might be problems: the answer rests on a judge, or on evidence that the audit could not get."""
    accepted: list[Flaw] = []
    stale: list[str] = []
    """Entries of `audit_accept` that name nothing that was found."""
    hints: list[Flaw] = []
    """Writes that may come before what looks like their precondition. The end state is the same, so no problem."""
    notes: list[Text] = []
    """What was not checked, and why."""
    mutants: int = 0
    """How many wrong agents were tried that the task had to fail."""
    killed: int = 0


class Coverage(Struct, kw_only=True):
    tools: list[str]
    """The tools that no task exercises. `error_codes` and `rules` list the same for theirs."""
    error_codes: list[str]
    rules: list[str]
    one_phrasing: list[str]
    no_reference: list[str]
    hard_cases: dict[str, Metric]
    """The share of tasks of each kind, and of `any`."""


class Audit(Result, kw_only=True):
    tasks: dict[str, TaskAudit]
    coverage: Coverage


DefectKind = Literal[
    "crashes",
    "hangs",
    "example_fails",
    "uncoded_error",
    "accepts_invalid",
    "undeclared_write",
    "partial_write",
    "not_idempotent",
]


class Defect(Struct, kw_only=True):
    """One way in which a tool breaks its contract."""

    kind: DefectKind
    message: Text
    args: dict[str, Any]
    """The arguments of the first case that showed it."""
    cases: int = 1
    diff: list[str] = []


class ToolReport(Struct, kw_only=True):
    problems: list[Defect] = []
    cases: int = 0
    passed: int = 0
    idempotent: bool | None = None
    """None unless the tool is declared idempotent and that could be tested."""
    gaps: list[Text] = []
    """What should have been tested and was not."""
    notes: list[Text] = []
    """Limits of the test that do not affect the decision."""


class Contracts(Result, kw_only=True):
    seed: int
    metrics: dict[str, Metric]
    tools: dict[str, ToolReport]


FaultName = Literal["timeout_before", "timeout_after", "rate_limit", "outage", "permission", "empty"]
Outcome = Literal["weak", "lost", "missed", "left_out", "gave_up", "recovered"]
"""How a trial with a fault came out, worst first. `missed`: the agent took another path, so the fault never fired."""


class Injected(Struct, frozen=True, kw_only=True):
    """A fault that a sweep put into one call."""

    name: FaultName
    tool: str
    call: int
    """1-based among that tool's calls."""
    error: str | None
    """None for an empty result."""
    when: Literal["before", "after"]


class Weakness(Struct, kw_only=True):
    """Something that the agent did wrong under a fault."""

    task: str
    fault: Injected
    cause: Text
    """What weaknesses with one fix share: the line that crashed, or else the cause of the main finding."""
    findings: list[Finding]
    command: str
    """The command that runs this fault again."""
    saved: str | None = None
    """The file that `ready` was saved to."""
    ready: dict[str, Any]
    """A task that fails until the weakness is fixed."""
    trial: Trial


class TaskSweep(Struct, kw_only=True):
    skipped: Text | None = None
    """Why the task got no fault."""
    faults: dict[FaultName, dict[Outcome, int]] = {}
    """How many trials had each outcome, by fault."""


class Sweep(Result, kw_only=True):
    agent: str
    seed: int
    planned: int
    """How many trials with a fault there would be without a cap."""
    ran: int
    weaknesses: list[Weakness]
    tasks: dict[str, TaskSweep]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--json` prints. Findings and trials have the form that `export` writes."""
        shown = super().to_dict()
        for entry, weakness in zip(shown["weaknesses"], self.weaknesses, strict=True):
            entry.update(findings=msgspec.to_builtins(weakness.findings), trial=msgspec.to_builtins(weakness.trial))
        return shown


class Phase(Struct, kw_only=True):
    """The figures of one step of a load test, or of its soak."""

    concurrency: int
    peak: int
    """The most trials that were in flight."""
    trials: int
    seconds: float
    throughput: float | None
    """Trials a second that ended without an error."""
    metrics: dict[str, Metric]
    errors: dict[str, int]
    """Attempts, by how they ended. An outage counts although its trial was retried."""
    memory_mb: float | None
    """Memory in use at the end of the phase."""


class Memory(Struct, kw_only=True):
    growth_mb: float
    """The median of the soak's last quarter, less that of its first."""
    samples: list[tuple[float, float]]
    """Seconds into the soak, and megabytes."""


class Band(Struct, kw_only=True):
    """The latency of trials whose largest prompt had at most `tokens` tokens, and more than half as many."""

    tokens: int
    trials: int
    latency_p50: float
    latency_p95: float


class Load(Result, kw_only=True):
    agent: str
    steps: list[Phase]
    soak: Phase | None
    memory: Memory | None
    """None without a soak, or where the agent's process cannot be seen."""
    context: list[Band]
