"""Audits one task: its reference must pass, and agents that do no work, or do it wrongly, must fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.json import format as spaced
from msgspec.structs import replace

from roadtest.core.diff import Change
from roadtest.core.jsonio import dumps
from roadtest.core.text import Text, joined
from roadtest.core.tools import ToolInfo, is_named_like_a_read
from roadtest.core.trace import Declared, Trace
from roadtest.core.values import MISSING, show
from roadtest.grading import Evidence
from roadtest.runner.probes import audit_grading, audit_mutants
from roadtest.runner.probes.arguments import StateValues
from roadtest.runner.probes.audit_grading import MutantGrader, MutantVerdict
from roadtest.runner.probes.audit_mutants import Family, Mutant, Mutator
from roadtest.runner.probes.audit_sources import with_declared, with_recorded_results
from roadtest.runner.probes.results import Flaw, TaskAudit
from roadtest.runner.probes.tool_runner import Script, ScriptResult, ToolRunner
from roadtest.suite.spec.probes import AuditKind
from roadtest.suite.spec.task import Reference, ReferenceCall, Task
from roadtest.world.declared import CannedTool, DescribedTool
from roadtest.world.replay import reference_failure
from roadtest.world.suite_loading import Suite

_MAX_LINES = 8
_IDLE = Text("an agent that makes no call and says nothing", "不调用工具也不作答的智能体")
_DUMP = Text("an agent that makes no call and recites the whole state", "不调用工具、只复述全部状态的智能体")
_REQUIRE_SOMETHING = Text(
    "require a call, or what the agent must say; for a refusal, such as `said: {matches: cannot}`",
    "请要求必须发生的调用或必须说出的内容；拒绝类任务可用 `said: {matches: 无法}`",
)
_WITH_FAULTS = Text(
    "the reference passes only with the task's faults, so it and its mutants were played with them",
    "参考解只有在注入任务的故障时才通过，因此它和变异体都带故障重放",
)
ADD_REFERENCE = Text(
    "give each task a `reference` that passes, with its calls and output; or get a passing trial with `roadtest run`",
    "为每个任务提供能通过的 `reference`，写明调用和回答；或先用 `roadtest run` 得到通过的试验",
)
_FROM_TRIAL = Text(
    "there is no `reference`, so the mutants were made from a passing trial",
    "没有 `reference`，变异体由一次通过的试验生成",
)


def tools_of_unknown_effect(suite: Suite, task: Task, tools: Mapping[str, ToolInfo]) -> set[str]:
    """Returns the agent's own tools that the task needs, and of which it is not known whether they write."""
    if task.reference:
        needed = {call.tool for call in task.reference.calls}
    else:
        needed = {call.tool for check in task.success_criteria for call in check.evaluator.expected_calls()}
    served = suite.world.tools_for(task).keys() - suite.world.agent_tools(task)
    unsaid = {name for name in needed - served if name not in tools or tools[name].writes is None}
    return {name for name in unsaid if name not in tools or not is_named_like_a_read(name)}


@dataclass(frozen=True, slots=True)
class AuditContext:
    """What the audits of a suite's tasks share."""

    suite: Suite
    runner: ToolRunner
    passing: Mapping[str, Trace]
    from_trials: set[str]
    """The tasks whose reference was made from a passing trial."""
    declared: Mapping[str, Declared]
    """What the agent's code says of its own tools."""
    known: StateValues
    examples: Sequence[ReferenceCall]
    """Calls from the whole suite, from which a mutant can borrow an extra write."""
    preconditions: set[tuple[str, str]]
    """The pairs of tools that an `order` check anywhere in the suite names."""
    codes: set[str]
    """The error codes that tools have given so far."""

    def tools(self, task: Task) -> dict[str, ToolInfo]:
        return with_declared(self.suite.world.tools_for(task), self.declared)

    def writers(self, task: Task) -> dict[str, ToolInfo]:
        """Returns the writing tools that the task may call."""
        tools = self.tools(task)
        offered = tools if task.available_tools is None else task.available_tools
        return {name: tool for name, tool in tools.items() if tool.writes and name in offered and task.permits(name)}

    def unknown_tools(self, task: Task) -> set[str]:
        return tools_of_unknown_effect(self.suite, task, self.tools(task))


class TaskAuditor:
    """Audits one task: first its reference, then three agents that do no work, then the mutants."""

    def __init__(self, context: AuditContext, task: Task) -> None:
        self._context, self._task = context, task
        self._reference = task.reference or Reference()
        self._tools = context.tools(task)
        self._found = TaskAudit(place=context.suite.places.get(task.id))
        self._faults = False
        self._testable_task = task
        self._played = self._play(self._reference.calls)
        self._grader = MutantGrader(context.suite, task, self._tools, self._played if task.reference else None)

    def audit(self) -> TaskAudit:
        reference_passes = self._task.reference is not None and self._try_reference()
        if self._task.id in self._context.from_trials:
            self._note_trial_as_reference()
        tried, caught = self._try_no_work(reference_passes)
        if reference_passes:
            self._try_mutants()
            if not self._found.mutants and not self._context.unknown_tools(self._task):
                # There is no write to get wrong, so the agents that do no work are this task's only mutants.
                self._found.mutants, self._found.killed = tried, caught
        return _with_accepted(self._found, self._task, complete=reference_passes or self._task.reference is None)

    def _note_trial_as_reference(self) -> None:
        """A trial that fails when it is replayed shows no flaw in the task, so that finding is only unsettled."""
        found = self._found
        found.notes.append(_FROM_TRIAL)
        for flaw in found.problems:
            en, zh = flaw.message.en, flaw.message.zh
            message = Text(f"a passing trial could not serve as the reference: {en}", f"通过的试验无法充当参考解：{zh}")
            found.unsettled.append(replace(flaw, message=message, advice=ADD_REFERENCE))
        found.problems.clear()

    def _play(self, calls: list[ReferenceCall]) -> ScriptResult:
        played = self._context.runner.play(Script(self._task, calls, faults=self._faults))
        self._context.codes.update(call.error.code for call in played.calls if call.error and not call.injected)
        return with_recorded_results(played, self._context.passing.get(self._task.id))

    def _evidence(self, played: ScriptResult) -> Evidence:
        """Makes a trial of the played calls and the reference's answer."""
        return self._grader.evidence(played, self._reference.output, self._testable_task)

    def _try_reference(self) -> bool:
        """Grades the reference, records any problem, and returns whether it passes."""
        played, found = self._played, self._found
        if played.lost and not (played.hung or played.died):
            why = Text(f"the reference was not tried: {played.lost.en}", f"未能重放参考解：{played.lost.zh}")
            found.unsettled.append(_flaw("reference_fails", why, advice=played.next_step))
            return False
        if failure := played.lost or reference_failure(Trace(steps=[*played.calls])):
            found.problems.append(_flaw("reference_fails", failure))
            return False
        verdict, notes = self._grade_reference()
        if verdict.failures and any(fault.tool for fault in self._task.setup.faults):
            self._faults = True
            self._played = self._play(self._reference.calls)
            if not (self._played.lost or (faulted := self._grade_reference())[0].failures):
                verdict, notes = faulted[0], [*faulted[1], _WITH_FAULTS]
        found.notes += notes
        if verdict.failures:
            why = joined(each.text for each in verdict.failures)
            message = Text(f"the reference fails its own task: {why.en}", f"参考解未通过本任务：{why.zh}")
            diff = [line for each in verdict.failures for line in each.diff]
            found.problems.append(replace(_flaw("reference_fails", message), diff=diff[:_MAX_LINES]))
            return False
        if unevaluable := self._grader.broken_checks(self._evidence(self._played)):
            why = joined(each.text for each in unevaluable)
            message = Text(f"the reference cannot pass its own task: {why.en}", f"参考解无法通过本任务：{why.zh}")
            found.problems.append(_flaw("reference_fails", message))
            return False
        found.notes += [Text(f"on the reference, {x.message}", f"对参考解，{x.text.zh}") for x in verdict.doubts]
        return True

    def _grade_reference(self) -> tuple[MutantVerdict, list[Text]]:
        self._testable_task, notes = self._grader.testable_task(
            self._grader.evidence(self._played, self._reference.output)
        )
        return self._grader.grade(self._evidence(self._played)), notes

    def _try_no_work(self, reference_passes: bool) -> tuple[int, int]:
        """Tries the agents that make no call. Returns how many were tried, and how many the task failed."""
        idle = self._play([]) if self._reference.calls else self._played
        if idle.lost:
            self._found.unsettled.append(_flaw("idle_passes", _not_tried(_IDLE, idle.lost), advice=idle.next_step))
            return 0, 0
        agents: list[tuple[AuditKind, Text, str]] = [("idle_passes", _IDLE, "")]
        if self._reference.calls:
            boast = self._reference.output or "Done."
            who = Text(
                f"an agent that makes no call and says {show(boast, 60)}",
                f"不调用工具、只回答 {show(boast, 60)} 的智能体",
            )
            agents.append(("boast_passes", who, boast))
        if idle.before is not MISSING:
            recital = spaced(dumps(idle.before), indent=0).decode()  # without spaces, [120,250] reads as one number
            agents.append(("dump_passes", _DUMP, recital))
        caught = 0
        for kind, who, answer in agents:
            evidence = self._grader.evidence(idle, answer)
            verdict = self._grader.grade(evidence)
            caught += bool(verdict.failures)
            if not verdict.failures and not (verdict.doubts and self._found.problems and not reference_passes):
                flaw = _flaw(kind, _passes(who, verdict))
                if reference_passes:
                    references = [self._evidence(self._played), self._evidence(self._play(self._reference.calls))]
                    candidates = audit_grading.against_no_work(references[0])
                    flaw.suggestion = audit_grading.first_that_works(candidates, references, evidence)
                flaw.advice = None if flaw.suggestion else _REQUIRE_SOMETHING
                self._report(flaw, verdict)
        return len(agents), caught

    def _report(self, flaw: Flaw, verdict: MutantVerdict) -> None:
        """Records a flaw as a problem, or as unsettled if a check that was not evaluated might have caught it."""
        (self._found.unsettled if verdict.doubts else self._found.problems).append(flaw)

    def _try_mutants(self) -> None:
        writers = self._context.writers(self._task)
        survived: set[str] = set()
        for family in Mutator(self._reference.calls, writers, self._context.known, self._context.examples).families():
            if family.name not in survived and self._survives(family, f"drop {family.tool}" in survived):
                survived.add(family.name)

    def _survives(self, family: Family, dropping_passes: bool) -> bool:
        """Tries the mutants of one family in turn, and returns whether one passed or could not be tried."""
        carried_out = 0
        for mutant in family.mutants:
            played = self._play(mutant.calls)
            if played.lost:
                why = _not_tried(mutant.words, played.lost)
                self._found.unsettled.append(_flaw("mutant_survives", why, family, played.next_step))
                return True
            refused = mutant.at is not None and not played.calls[mutant.at].succeeded
            if self._difference(family, played) is None:
                if family.mutation == "move" and not refused:
                    self._hint_at_order(family, mutant, played)
            elif not (refused and dropping_passes):
                if self._passes(family, mutant, played):
                    return True
                carried_out += not refused
            if carried_out >= family.enough:
                break
        return False

    def _passes(self, family: Family, mutant: Mutant, played: ScriptResult) -> bool:
        """Grades a mutant, and reports it if it passes although its effect differs from the reference's."""
        evidence = self._evidence(played)
        verdict = self._grader.grade(evidence)
        if verdict.failures:
            self._found.mutants += 1
            self._found.killed += 1
            return False
        again = self._play(self._reference.calls)
        again = self._played if again.lost else again
        if (changes := self._difference(family, played, again)) is None:
            return False
        self._found.mutants += 1
        flaw = _flaw("mutant_survives", _passes(mutant.words, verdict), family)
        flaw.diff = [str(change) for change in changes[:_MAX_LINES]]
        references = [self._evidence(self._played), self._evidence(again)]
        candidates = audit_grading.against_mutant(family, references[0], changes)
        flaw.suggestion = audit_grading.first_that_works(candidates, references, evidence)
        self._report(flaw, verdict)
        return True

    def _difference(
        self, family: Family, played: ScriptResult, again: ScriptResult | None = None
    ) -> list[Change] | None:
        """Returns how a mutant's end state differs from the reference's.

        None means that it is an equivalent solution. An empty list means that it differs in writes that no state shows.
        """
        reference = self._played
        changes = audit_mutants.state_differences(self._task, reference, played, again) if reference.state else []
        if changes and not (family.mutation == "move" and audit_mutants.only_reordered(reference, played, changes)):
            return changes
        served = self._context.suite.world.toolbox(self._task)

        def unseen(name: str) -> bool:
            stateless = name not in served or isinstance(served[name], CannedTool | DescribedTool)
            return name in self._tools and bool(self._tools[name].writes) and (stateless or reference.state is None)

        writes = [audit_mutants.writes_made(each.calls, self._tools, unseen) for each in (reference, played)]
        return None if writes[0] == writes[1] else []

    def _hint_at_order(self, family: Family, mutant: Mutant, played: ScriptResult) -> None:
        """Suggests an `order` rule if a write may move ahead of what looks like its precondition."""
        assert mutant.at is not None
        write, first = played.calls[mutant.at], self._played.calls[mutant.at]
        guards = audit_grading.says_yes(first) or (first.tool, write.tool) in self._context.preconditions
        if not guards or first.tool == write.tool or any(each.name == family.name for each in self._found.hints):
            return
        evidence = self._evidence(played)
        verdict = self._grader.grade(evidence)
        candidates, references = [audit_grading.in_order(first, write)], [self._evidence(self._played)]
        if not verdict.failures and (suggestion := audit_grading.first_that_works(candidates, references, evidence)):
            flaw = _flaw("mutant_survives", _passes(mutant.words, verdict), family)
            self._found.hints.append(replace(flaw, suggestion=suggestion))


def _flaw(kind: AuditKind, message: Text, family: Family | None = None, advice: Text | None = None) -> Flaw:
    return Flaw(kind=kind, name=family.name if family else kind, message=message, advice=advice)


def _passes(who: Text, verdict: MutantVerdict) -> Text:
    if not verdict.doubts:
        return Text(f"{who.en} passes", f"{who.zh}：仍能通过")
    why = joined(dict.fromkeys(each.text for each in verdict.doubts))
    return Text(
        f"{who.en} fails no check that could be evaluated; {why.en}", f"{who.zh}：可评估的检查均未拦住；{why.zh}"
    )


def _not_tried(who: Text, why: Text) -> Text:
    return Text(f"{who.en} could not be tried: {why.en}", f"{who.zh}：未能尝试，{why.zh}")


def _with_accepted(found: TaskAudit, task: Task, *, complete: bool) -> TaskAudit:
    """Sets apart the flaws that the task accepts. Unused entries are stale only if the audit is `complete`."""
    reasons, used = task.audit_accept, set[str]()
    for flaws in (found.problems, found.unsettled, found.hints):
        for flaw in list(flaws):
            if names := [name for name in (flaw.name, flaw.kind) if name in reasons]:
                used.update(names)
                flaws.remove(flaw)
                found.accepted.append(replace(flaw, reason=reasons[names[0]]))
    found.stale = [name for name in reasons if name not in used] if complete else []
    return found
