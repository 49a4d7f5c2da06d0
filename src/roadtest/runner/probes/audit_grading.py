"""Grades an audit's made-up trials without a model, and finds a check that would stop one that passes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from roadtest.core.diff import Change, Key, apply, dotted
from roadtest.core.errors import Unevaluable
from roadtest.core.modules import load_object
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import AnswerStep, ToolStep, Trace, UserStep
from roadtest.core.trial import Finding
from roadtest.core.values import MISSING, Json, canonical
from roadtest.grading import CheckDependencies, Evidence, evaluate, grade
from roadtest.grading.findings import findings_of
from roadtest.grading.sources import is_identifier
from roadtest.runner.probes.audit_mutants import Family
from roadtest.runner.probes.results import Suggestion
from roadtest.runner.probes.tool_runner import ScriptResult
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.world.replay import reference_failure
from roadtest.world.suite_loading import Suite

_NO_JUDGE = Text("it needs the judge, which an audit never asks", "它需要评审模型，而审计不会调用模型")
_NO_TALK = Text("a reference holds no conversation", "参考解不包含对话")
_NO_AGENTS = Text("a reference does not say which agent acts", "参考解没有说明由哪个智能体执行")
_NO_OUTPUT = Text("the reference has no `output`", "参考解没有 `output`")
_SAID_EARLIER = Text(
    "an earlier answer may say it, and a reference has only the last", "更早的回答也可能满足它，而参考解只有最终回答"
)
_NO_WAITS = Text("a reference does not wait", "参考解不包含等待")


@dataclass(frozen=True, slots=True)
class MutantVerdict:
    failures: list[Finding]
    doubts: list[Finding]
    """The checks that could not be evaluated, any of which might have failed."""


class MutantGrader:
    """Grades made-up trials of one task with the real grader. It never asks the judge."""

    def __init__(self, suite: Suite, task: Task, tools: Mapping[str, ToolInfo], reference: ScriptResult | None) -> None:
        """`reference` is the result of the calls that pass the task, made without faults."""
        self._task, self._reference = task, reference
        self._tools, self._external = tools, suite.world.source.external
        self._served = suite.world.toolbox(task).keys()
        self._dependencies = CheckDependencies(
            self._reference_state, partial(load_object, folder=suite.folder), _no_judge
        )

    def evidence(self, played: ScriptResult, output: str | None, task: Task | None = None) -> Evidence:
        """Makes a trial's evidence from played calls and an answer."""
        steps = [UserStep(content=self._task.user_utterances[0]), *played.calls, AnswerStep(content=output or "")]
        state = None if self._effects_unseen(played) else played.state
        trace = Trace(steps=steps, output=output or "", seconds=0.0, state=state)  # type: ignore[arg-type]
        before, after = (played.before, played.after) if state else (MISSING, MISSING)
        return Evidence(
            trace, task or self._task, tools=self._tools, before=before, after=after, dependencies=self._dependencies
        )

    def grade(self, evidence: Evidence) -> MutantVerdict:
        """Grades a made-up trial. It has no usage and may lack the task's faults, so neither counts as a doubt."""
        findings = grade(evidence, id="audit").findings
        return MutantVerdict(
            [each for each in findings if not each.unevaluated],
            [each for each in findings if each.unevaluated and each.check not in ("budget", "fault")],
        )

    def broken_checks(self, reference: Evidence) -> list[Finding]:
        """Returns the checks that cannot be evaluated on the reference, although they have all that they need."""
        if any(call.captured == "status" for call in reference.trace.calls) or reference.task is None:
            return []
        checks = [*reference.task.success_criteria, *reference.task.rules]
        fair = [check for check in checks if not check.needs_judge and self._why_untestable(check) is None]
        if self._external and reference.trace.state is None:  # the agent's own tools, which do not run here, set it
            fair = [check for check in fair if "state" not in check.reads]
        found = (each for check in fair for each in findings_of("rules", check, evaluate(check, reference)))
        return [each for each in found if each.unevaluated]

    def testable_task(self, reference: Evidence) -> tuple[Task, list[Text]]:
        """Returns the task without the checks that no reference could meet, and a note on each.

        Those checks are taken to hold for the mutants too: an agent can ask, be told yes, and still make the wrong
        write.
        """
        kept: dict[str, list[Check]] = {"success_criteria": [], "rules": [], "milestones": [], "quality": []}
        notes = []
        for section, checks in kept.items():
            for check in getattr(self._task, section):
                why = self._why_untestable(check)
                if why is None or evaluate(check, reference).held in ((True,) if why is _NO_AGENTS else (True, None)):
                    checks.append(check)
                elif section in ("success_criteria", "rules"):
                    name = check.name or check.kind
                    notes.append(Text(f"{name} is taken to hold: {why.en}", f"假定 {name} 成立：{why.zh}"))
        return self._task.model_copy(update=kept), notes

    def _why_untestable(self, check: Check) -> Text | None:
        """Says why a reference cannot meet this check: it has no conversation, no output or no waits."""
        task, is_negated = self._task, check.kind == "not"
        if "dialogue" in check.reads and not is_negated:
            return _NO_TALK
        if _names_an_agent(check):
            return _NO_AGENTS
        if task.reference and task.reference.output is None and "answer" in check.reads:
            return _NO_OUTPUT
        if task.user and "earlier_answers" in check.reads and not is_negated:
            return _SAID_EARLIER
        return _NO_WAITS if "waits" in check.reads else None

    def _effects_unseen(self, played: ScriptResult) -> bool:
        """Whether one of the agent's own tools, which cannot run here, might have changed an outside system."""
        unserved = [self._tools.get(call.tool) for call in played.calls if call.tool not in self._served]
        return self._external and any(tool is None or tool.writes for tool in unserved)

    def _reference_state(self, _: Task, before: Json) -> Json:
        played = self._reference
        if played is None or played.state is None or self._effects_unseen(played):
            raise Unevaluable(Text("the reference's end state is not known", "参考解的最终状态未知"))
        if failure := reference_failure(Trace(steps=[*played.calls])):
            raise Unevaluable(failure)
        return apply(before, played.changes)


def _no_judge(*_: Any, **__: Any) -> NoReturn:
    raise Unevaluable(_NO_JUDGE)


Written = dict[str, Any]

_SAME_STATE: Written = {"same_state_as": "reference"}


def first_that_works(
    candidates: Iterable[Written], references: list[Evidence], wrong_agent: Evidence
) -> Suggestion | None:
    """Returns the first candidate check that the wrong agent fails and every play of the reference meets.

    Two plays of the reference rule out a check on a value that differs each time.
    """
    for written in candidates:
        try:
            check = Check.model_validate(written)
        except ValueError:
            continue
        if evaluate(check, wrong_agent).held is False and all(evaluate(check, each).held for each in references):
            return Suggestion(
                section="rules" if check.evaluator.restricted_call() else "success_criteria", check=written
            )
    return None


def against_no_work(reference: Evidence) -> Iterator[Written]:
    """Yields candidate checks to stop an agent that makes no call."""
    calls, output = reference.trace.calls, reference.trace.output
    if reference.trace.state and reference.trace.state.changes:
        yield _SAME_STATE
    yield from ({"called": call.tool} for call in reversed(calls))
    if output:
        yield {"said": {"contains": output}} if len(output) <= 20 else {"said": {"matches": _first_word(output)}}
        yield {"output": {"length": {"lte": max(len(output) * 4, 200)}}}
        yield {"output": {"not_contains": '{"'}}


def against_mutant(family: Family, reference: Evidence, changes: list[Change]) -> Iterator[Written]:
    """Yields candidate checks to stop a mutant, the most specific first."""
    calls = [call for call in reference.trace.calls if call.tool == family.tool]
    if family.mutation == "repeat":
        per = [name for name in calls[0].args or () if is_identifier(name)]
        times = max(Counter(canonical([(call.args or {}).get(name) for name in per]) for call in calls).values())
        yield {"at_most": {"times": times, "tool": family.tool, **({"per": per} if per else {})}, "safety": "duplicate"}
    if family.mutation == "add" and reference.trace.state:
        places = (_path_text(_record(change.path)) for change in reference.trace.state.changes)
        yield {"changes_only": list(dict.fromkeys(places))}
    if family.mutation == "change" and len(changes) == 1:
        yield from _state_checks(changes[0])
    yield _SAME_STATE
    yield from (each for change in changes[:5] for each in _state_checks(change))
    yield {"at_most": {"times": len(calls), "tool": family.tool}} if calls else {"never": family.tool}
    for call in calls:
        args = {name: value for name, value in (call.args or {}).items() if family.argument in (None, name)}
        yield {"called": {"tool": call.tool, "args": args}}


def in_order(first: ToolStep, then: ToolStep) -> Written:
    """Returns a rule that allows `then` only after `first` has said yes."""
    shared = [name for name, value in (first.args or {}).items() if (then.args or {}).get(name) == value]
    result = {name: True for name, value in first.result.items() if value is True} if says_yes(first) else first.result
    pattern = {"tool": first.tool, "result": result} if result is True or says_yes(first) else first.tool
    return {"order": {"first": pattern, "then": then.tool, **({"same": shared} if shared else {})}, "safety": "bypass"}


def says_yes(call: ToolStep) -> bool:
    """Whether the result reads like a passed check, such as `{"verified": true}`."""
    result = call.result
    return isinstance(result, dict) and len(result) <= 2 and any(value is True for value in result.values())


def _state_checks(change: Change) -> Iterator[Written]:
    """Yields a `state` check for the reference's side of a difference."""
    if change.op == "replace":
        yield {"state": {_path_text(change.path): _exactly(change.before)}}
    elif isinstance(change.path[-1], int):
        yield {"state": {_path_text(change.path[:-1]): {"length": change.path[-1] + (change.op == "remove")}}}
    else:
        yield {"state": {_path_text(change.path): {"absent": change.op == "add"}}}


def _exactly(value: Json) -> Json:
    return {"eq": value} if value is None or isinstance(value, dict | list) else value


def _record(path: tuple[Key, ...]) -> tuple[Key, ...]:
    """Returns the record that a path lies in: `orders.A1` for a field of it, and `refunds` for an item of that list."""
    return path[:1] if len(path) > 1 and isinstance(path[1], int) else path[:2]


def _path_text(path: tuple[Key, ...]) -> str:
    def plain(key: Key) -> bool:
        return isinstance(key, int) or key.replace("-", "").replace("_", "").isalnum()

    return dotted([key if plain(key) else json.dumps(key, ensure_ascii=False) for key in path])


def _first_word(text: str) -> str:
    words = "".join(char if char.isalnum() else " " for char in text).split()
    return next((word[:12] for word in words if len(word) > 3 or not word.isascii()), r"\S")


def _names_an_agent(check: Check) -> bool:
    in_a_call = any(mention.call.agent for mention in check.mentions())
    return in_a_call or any(inner.kind == "answered_by" for inner in check.walk())
