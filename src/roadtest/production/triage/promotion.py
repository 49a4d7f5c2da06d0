"""From a trial to a task that the recorded behaviour is known to fail."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal

from msgspec.structs import replace

from roadtest.core.errors import InfraError, describe
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import LOSSES, Trace, UserStep
from roadtest.core.trial import CHECK_SECTIONS, Finding, Trial
from roadtest.core.values import Json
from roadtest.grading import Evidence, evaluate, grade
from roadtest.grading.checks.counts import AtMost
from roadtest.grading.grader import suite_grader
from roadtest.production.triage import demands
from roadtest.production.triage.canned import Canning
from roadtest.production.triage.drafting import Case, Written, draft_of
from roadtest.production.triage.reading import ran_here
from roadtest.production.triage.reenactment import Reenactment, reenact
from roadtest.suite.dump import dump_tasks
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.world.loading import load_world

Tools = Literal["world", "canned"]

_UNFINISHED: Final = (
    "# The recorded behaviour would pass, so this does not load until it says what should have happened.\n"
    "success_criteria:\n  - TODO: what should have happened\n"
)
_NO_WORLD: Final = Text("no suite with a world was found", "没有找到带 world 的套件")
_NO_RESET: Final = Text("calls cannot safely be tried in the suite's world", "无法在套件的 world 中安全地试调用")
_NO_FAILURE: Final = Text(
    "the recorded behaviour does not fail in the suite's world", "记录的行为在套件的 world 中不会失败"
)
_ANY_ANSWER: Final = Text(
    "The trace does not tell what had to happen, so any answer that breaks no rule passes. "
    "Add success_criteria if you know more.",
    "从轨迹看不出本应做到什么，因此任何不违反规则的回答都会通过。如有更明确的要求，请补充 success_criteria。",
)
_NO_STAND_INS: Final = Text(
    "The world's own data does not hold the stand-ins. Where a tool must find one, add it under setup.state.",
    "world 自身的数据中没有这些替代值。如果工具需要查到它们，请写入 setup.state。",
)
_NO_STATE: Final = Text(
    "Canned tools change no state, so the checks on state were left out.",
    "预设结果的工具不改变状态，因此略去了状态检查。",
)


@dataclass(frozen=True, slots=True)
class Promotion:
    task: Task
    tools: Tools
    failures: tuple[Finding, ...]
    """How the recorded behaviour fails the task. If there are none, the task would guard against nothing."""
    notes: tuple[Text, ...]
    """What its reader should know; or, with no failures, the checks that could not be evaluated."""

    def text(self) -> str:
        if not self.failures:
            return dump_tasks([self.task.model_copy(update={"success_criteria": []})]) + _UNFINISHED
        lines = [f"Promoted from {self.task.metadata['source']}. Private values have stand-ins."]
        lines += [f"What went wrong: {each.message.splitlines()[0][:200]}" for each in self.failures[:3]]
        return dump_tasks([self.task], "\n".join(lines + [note.en for note in self.notes]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "task": self.task.id,
            "tools": self.tools,
            "failures": [each.message for each in self.failures],
            "notes": [note.en for note in self.notes],
        }


def promotion_of(case: Case) -> Promotion:
    """In the suite's world if the recorded calls go there as they went, and otherwise with canned tools."""
    promoter = _Promoter(case)
    found = promoter.in_world()
    return found if isinstance(found, Promotion) else promoter.with_canned_tools(found)


class _Promoter:
    def __init__(self, case: Case) -> None:
        self._case, self._draft = case, draft_of(case)
        self._trace, self._seed = self._draft.trace, case.trial.seed or 0
        self._grader = suite_grader(case.suite, [self._task(self._draft.task)] if case.suite else [])
        self._world = self._grader.world
        self._as_recorded = Reenactment(self._trace, self._grader.states(self._trace, case.fixtures))
        self._written, self._broken = self._with_demands(self._draft.task)

    def in_world(self) -> Promotion | Text:
        """Or why the suite's world does not serve."""
        case, source = self._case, self._world.source
        had_it = case.task is not None and ran_here(self._trace)
        if had_it and (not self._draft.redacted or any(call.declared for call in self._trace.calls)):
            return self._settled(self._written, "world", self._as_recorded, [])
        if not self._world.toolbox(self._task(self._written)) or not source.resets or source.exclusive:
            if had_it and not source.external:
                return self._settled(self._written, "world", self._as_recorded, [])
            return _NO_RESET if source.external else _NO_WORLD
        try:
            played = reenact(self._world, self._task(self._written), self._trace, self._seed)
        except (InfraError, OSError) as error:
            return verbatim(describe(error))
        if played.difference:
            return played.difference
        if missing := [each for each in _tools_named(self._written) if each not in self._tools(self._written)]:
            return Text(f"it has no tool {missing[0]}", f"其中没有工具 {missing[0]}")
        notes = [_NO_STAND_INS] if source.external and self._draft.redacted else []
        settled = self._settled(self._written, "world", played, notes)
        return settled if settled.failures or not self._broken else _NO_FAILURE

    def with_canned_tools(self, why: Text) -> Promotion:
        case, written = self._case, _without_state(self._written)
        notes = [Text(f"The tools give recorded results: {why.en}.", f"工具返回记录下的结果：{why.zh}。")]
        notes += [_NO_STATE] if len(written["success_criteria"]) < len(self._written["success_criteria"]) else []
        task = self._task(written)
        canning = Canning(self._trace, self._tools(written), list(task.checks()))
        canning.borrow(case.others)
        lent = case.redactor.trace(Trace(steps=list(canning.lent.values())))
        canning.lent = {call.tool: call for call in lent.calls}
        own = written.get("tools", {})
        written["tools"] = own | {name: _over(own.get(name, {}), spec) for name, spec in canning.written().items()}
        notes += _provenance(canning)
        world = load_world(SuiteSpec(tools=case.suite.spec.tools if case.suite else {}), Path())
        source = self._world.source
        played = reenact(world if source.external else self._world, self._task(written), self._trace, self._seed)
        return self._settled(written, "canned", played, notes)

    def _with_demands(self, draft: Written) -> tuple[Written, list[Check]]:
        """Of the suite's rules, the task spells out those that were broken. Also gives every broken rule."""
        task, trace, tools = self._task(draft), self._trace, self._tools(draft)
        evidence = self._evidence(task, self._as_recorded)
        outcomes = [(rule, evaluate(rule, evidence)) for rule in task.rules]
        broken = [rule for rule, outcome in outcomes if outcome.held is False]
        rules = [rule for rule in task.rules if rule in broken or rule not in self._case.rules]
        explained = {each.call for _, outcome in outcomes for each in outcome.violations}
        refused = [] if ran_here(trace) else [t for t in demands.refused_tools(trace, explained) if task.permits(t)]
        written = draft | {"forbidden_tools": [*task.forbidden_tools, *refused]}
        if task.allowed_tools is not None:
            written["allowed_tools"] = [tool for tool in task.allowed_tools if tool not in refused]
        if self._case.task is None or not self._case.trial.failed:
            limited = {rule.evaluator.tool for rule in broken if isinstance(rule.evaluator, AtMost)}
            loops = [Check.model_validate(each) for each in demands.loop_rules(trace, tools, limited)]
            loops = [rule for rule in loops if evaluate(rule, evidence).held is False]
            rules, broken = rules + loops, broken + loops
            written["success_criteria"] = [*written["success_criteria"], *demands.unmended_calls(trace)]
        return written | {"rules": [rule.written() for rule in rules]}, broken

    def _settled(self, written: Written, tools: Tools, played: Reenactment, notes: list[Text]) -> Promotion:
        """What keeps an idle agent from passing is added only to a task that catches the recorded behaviour."""
        trial = self._graded(written, played)
        failures = [each for each in trial.findings if not each.unevaluated] if trial.failed else []
        if not failures:
            notes = [each.text for each in trial.findings if each.unevaluated]
        elif not self._fails_idle(written, played):
            needs = demands.necessities(self._broken, self._trace, self._tools(written), written["forbidden_tools"])
            criteria = [*written["success_criteria"], *(needs or [demands.ANSWERS])]
            written, notes = written | {"success_criteria": criteria}, notes + [_ANY_ANSWER] * (not needs)
        return Promotion(Task.model_validate(written), tools, tuple(failures), tuple(notes))

    def _fails_idle(self, written: Written, played: Reenactment) -> bool:
        steps = [step for step in played.trace.steps if type(step) is UserStep][:1]
        idle = Reenactment(Trace(steps=[*steps], output=""), (played.states[0], played.states[0]))
        evidence = self._evidence(task := self._task(written), idle)
        return any(check.needs_judge or evaluate(check, evidence).held is False for check in task.success_criteria)

    def _graded(self, written: Written, played: Reenactment) -> Trial:
        trace = played.trace
        if trace.ending in LOSSES:  # what was done before the outage can be judged all the same
            trace = replace(trace, ending="answered")
            written = written | {"success_criteria": []}
        return grade(self._evidence(self._task(written), Reenactment(trace, played.states)), id=self._case.trial.id)

    def _evidence(self, task: Task, played: Reenactment) -> Evidence:
        return self._grader.evidence(task, played.trace, played.states, self._seed)

    def _task(self, written: Written) -> Task:
        """As the suite will load it."""
        task = Task.model_validate(written)
        return task.model_copy(update={"rules": [*task.rules, *(r for r in self._case.rules if r not in task.rules)]})

    def _tools(self, written: Written) -> Mapping[str, ToolInfo]:
        return self._world.tools_for(Task.model_validate(written))


def _tools_named(written: Written) -> list[str]:
    return [*written["forbidden_tools"], *(f["tool"] for f in written["setup"].get("faults", ()) if "tool" in f)]


def _over(own: Written, canned: Written) -> Written:
    return {key: item for key, item in own.items() if key not in ("returns", "results")} | canned


def _without_state(written: Written) -> Written:
    def keeps(check: Json) -> bool:
        return "state" not in Check.model_validate(check).reads

    kept = {key: list(filter(keeps, written.get(key, ()))) for key in CHECK_SECTIONS}
    return written | kept | {"reference": None}


def _provenance(canning: Canning) -> Iterator[Text]:
    if lent := ", ".join(canning.lent):
        yield Text(
            f"Results modelled on other traces of the run: {lent}.", f"以下工具的结果参照了同一运行的其他轨迹：{lent}。"
        )
    if guessed := ", ".join(canning.guessed):
        yield Text(
            f"No trace shows a result of these, so check the ones made up for them: {guessed}.",
            f"没有轨迹记录过这些工具的结果，请核对为其补上的结果：{guessed}。",
        )
