"""Grades traces with what a suite provides: its tools, reference solutions, Python checks and judge."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from roadtest.core.diff import apply
from roadtest.core.errors import InputError, Unevaluable
from roadtest.core.jsonio import dumps, loads
from roadtest.core.modules import load_object
from roadtest.core.secrets import Scrubber
from roadtest.core.text import Text
from roadtest.core.threads import run_coroutine
from roadtest.core.trace import Trace
from roadtest.core.trial import Attempt, Finding, Trial
from roadtest.core.values import MASK, MISSING, Json, merge_patch
from roadtest.grading import CheckDependencies, Evidence, grade
from roadtest.grading.masking import has_mask, restore_tool_names
from roadtest.models.prices import with_price
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.world.loading import LoadedWorld, load_world
from roadtest.world.replay import ReferenceStates
from roadtest.world.suite_loading import Suite, expand_env

if TYPE_CHECKING:
    from roadtest.grading.judge.model import ModelJudge

Fixtures = Callable[[str], Json]
"""Finds a starting state by its digest, or gives MISSING."""

TOO_SLOW = Text("grading took too long", "评分超时")
_NOT_GRADED = Text(
    "grading hung or crashed, so no check was evaluated; fix the slow check, then run `roadtest grade`",
    "评分卡住或崩溃，所有检查均未评估；请修复耗时的检查后运行 `roadtest grade`",
)
_PARALLEL_JUDGINGS = 8


class TrialHeader(Protocol):
    """What identifies a trial, and its earlier attempts. A planned trial and a stored one both have this."""

    @property
    def id(self) -> str: ...
    @property
    def seed(self) -> int | None: ...

    utterance: int
    repeat: int
    confirmation: bool
    attempts: list[Attempt]


class Grader:
    """Build one with `suite_grader`. A worker, which has no `Suite`, gets its own from `Job.grader`."""

    def __init__(self, spec: SuiteSpec, folder: Path, world: LoadedWorld, secrets: Iterable[str]) -> None:
        """`spec` has `${VAR}` filled in, and no judge unless one is needed."""
        self.scrubber = Scrubber(secrets)
        self.world = world
        self._spec, self._folder = spec, folder
        self._fixtures_with_secrets: dict[str, bool] = {}
        self._references = ReferenceStates(world)
        self.judge: ModelJudge | None = None
        if spec.judge is not None:
            from roadtest.grading.judge import model

            self.judge = model.ModelJudge(spec.judge, folder, self.scrubber)
        self.warnings: list[Text] = []
        """What the judge's preflight found."""
        self._dependencies = CheckDependencies(function=self._load_function, judge=self.judge)

    def evidence(self, task: Task | None, trace: Trace, states: tuple[Json, Json], seed: int | None) -> Evidence:
        """Gathers all that grading needs. `states` are the world before and after."""
        dependencies = self._dependencies
        if task is not None and task.reference is not None and self.world.has_state:
            dependencies = replace(dependencies, reference_state=partial(self._references.state, seed or 0))
        tools = self.world.tools if task is None else self.world.tools_for(task)
        return Evidence(trace, task, self._spec.rules, tools, *states, dependencies)

    def stored_evidence(self, task: Task | None, trace: Trace, fixtures: Fixtures, seed: int | None) -> Evidence:
        """Like `evidence`, with the states rebuilt from the trace."""
        evidence = self.evidence(task, trace, self.states(trace, fixtures), seed)
        evidence.masked = has_mask(trace) or self._fixture_has_secret(evidence)
        if evidence.masked:
            restore_tool_names(evidence)
        return evidence

    def states(self, trace: Trace, fixtures: Fixtures) -> tuple[Json, Json]:
        """Rebuilds the state before and after a stored trace."""
        if trace.state is None:
            return MISSING, MISSING if trace.final_state is None else trace.final_state
        own = self.world.source.fixture
        fixture = own.value if own and own.digest == trace.state.fixture else fixtures(trace.state.fixture)
        if fixture is MISSING:
            return MISSING, MISSING
        before = merge_patch(fixture, trace.state.patch) if trace.state.patch else fixture
        try:
            return before, apply(before, trace.state.changes)
        except LookupError:  # a key on the path of a change was masked
            return before, MISSING

    def grade(self, header: TrialHeader, evidence: Evidence, fixtures: Fixtures) -> bytes:
        """Grades an attempt together with the earlier ones. Returns the trial as JSON, with secrets masked."""
        earlier = []
        for attempt in header.attempts:
            stored = self.stored_evidence(evidence.task, attempt.trace, fixtures, header.seed)
            earlier.append((attempt.reason, replace(stored, dependencies=evidence.dependencies)))
        for each in (evidence, *(stored for _, stored in earlier)):
            if each.trace.masked_outcomes is None and self._has_secret(each):
                each.trace.masked_outcomes = {}  # grading fills it in
        trial = grade(
            evidence, id=header.id, utterance=header.utterance, repeat=header.repeat, seed=header.seed, attempts=earlier
        )
        trial.confirmation = header.confirmation
        return self.scrubber_for(evidence.trace, evidence.task).json(dumps(trial))

    def scrubber_for(self, trace: Trace, task: Task | None) -> Scrubber:
        """What masks this trace before it is stored."""

        def rule_secrets() -> Iterator[str]:
            for check in task.checks() if task else self._spec.rules:
                yield from check.secrets()

        return self.scrubber.for_trace(trace, rule_secrets())

    def not_graded(self, header: TrialHeader, task: Task, trace: Trace) -> bytes:
        """The JSON of a trial whose grading does not finish. Its trace is kept, and it is no pass and no failure."""
        finding = Finding(check="grading", message=_NOT_GRADED.en, message_zh=_NOT_GRADED.zh, unevaluated=True)
        trial = Trial(
            id=header.id,
            task=task.id,
            utterance=header.utterance,
            repeat=header.repeat,
            seed=header.seed,
            confirmation=header.confirmation,
            attempts=header.attempts,
            tags=task.tags,
            metadata=task.metadata,
            trace=trace,
            verdict="error_infra",
            findings=[finding],
        )
        return self.scrubber.json(dumps(trial))

    def regrade(self, trial: Trial, task: Task | None, fixtures: Fixtures) -> Trial:
        """Grades a stored trial again, keeping its id."""
        return loads(self.grade(trial, self.stored_evidence(task, trial.trace, fixtures, trial.seed), fixtures), Trial)

    def regrade_all(self, trials: Sequence[Trial], tasks: Mapping[str, Task], fixtures: Fixtures) -> list[Trial]:
        """Grades stored trials again, several at once if there is a judge to wait for."""

        def regrade(trial: Trial) -> Trial:
            return self.regrade(trial, tasks.get(trial.task or ""), fixtures)

        if self.judge is None or self.world.source.exclusive:
            return [regrade(trial) for trial in trials]
        with ThreadPoolExecutor(_PARALLEL_JUDGINGS) as pool:
            return list(pool.map(regrade, trials))

    def _has_secret(self, evidence: Evidence) -> bool:
        """Whether the trace or its fixture will hold a mask once it is stored."""
        scrubber = self.scrubber_for(evidence.trace, evidence.task)
        return MASK.encode() in scrubber.json(dumps(evidence.trace)) or self._fixture_has_secret(evidence)

    def _fixture_has_secret(self, evidence: Evidence) -> bool:
        """Whether the stored fixture holds a mask. Cached, since many trials share one large fixture."""
        state = evidence.trace.state
        if state is None or evidence.before is MISSING:
            return False
        if state.fixture not in self._fixtures_with_secrets:
            self._fixtures_with_secrets[state.fixture] = MASK.encode() in self.scrubber.json(dumps(evidence.before))
        return self._fixtures_with_secrets[state.fixture]

    def _load_function(self, name: str) -> Callable[..., Any]:
        try:
            function: Callable[..., Any] = load_object(name, self._folder)
        except InputError as error:
            raise Unevaluable(error.text) from None
        return function


def suite_grader(suite: Suite | None, tasks: Sequence[Task] = (), *, with_judge: bool = False) -> Grader:
    """Builds a grader for traces that already exist. Without a suite it has no rules, tools or judge.

    The judge is set up, and its settings are checked, only if the tasks need it or `with_judge` is set.
    """
    if suite is None:
        return Grader(SuiteSpec(), Path(), load_world(SuiteSpec(), Path()), ())
    needed = with_judge or needs_judge(suite, tasks)
    judge, secrets = expand_env(suite.spec.judge if needed else None, suite, ("judge",))
    spec = suite.spec.model_copy(update={"judge": judge and with_price(judge, suite.spec.prices)})
    grader = Grader(spec, suite.folder, suite.world, [*secrets, *suite.world.source.secrets()])
    if grader.judge is not None:
        try:
            grader.warnings = run_coroutine(grader.judge.preflight())
        except InputError as error:
            raise InputError(suite.problem(("judge",), grader.scrubber.text(str(error)))) from None
    return grader


def needs_judge(suite: Suite, tasks: Sequence[Task]) -> bool:
    in_rules = any(rule.needs_judge for rule in suite.spec.rules)
    return in_rules or any("judge" in task.reads for task in tasks)


def suite_judge(suite: Suite) -> "ModelJudge":
    """Builds the suite's judge. Raises `InputError` if it has none."""
    if (judge := suite_grader(suite, [], with_judge=True).judge) is None:
        raise InputError(suite.problem(("judge",), "this needs a judge; add `judge: {model: ..., base_url: ...}`"))
    return judge


def without_slow_checks(evidence: Evidence, reason: Text) -> Evidence:
    """The same evidence, on which the judge, Python checks and reference solutions are left unevaluated."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unevaluable(reason)

    return replace(
        evidence, dependencies=replace(evidence.dependencies, reference_state=refuse, function=refuse, judge=refuse)
    )
