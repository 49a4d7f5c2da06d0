"""Turns a trial into a task, and proves by a replay that the recorded behaviour fails it.

The first draft keeps every value that is not personal. It shows whether the suite's world can serve, and how the
recorded behaviour fails. The task that is written keeps the fewest values with which it still fails in that way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Final, Literal

from msgspec.structs import replace

from roadtest.core.errors import InfraError, InputError
from roadtest.core.jsonio import dumps, loads
from roadtest.core.text import Lang, Text, verbatim, with_detail
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import LOSSES, Step, ToolStep, Trace, UserStep
from roadtest.core.trial import CHECK_SECTIONS, Finding, Trial
from roadtest.core.values import MASK, Json
from roadtest.grading import Evidence, evaluate, grade
from roadtest.grading.grader import suite_grader
from roadtest.production.triage import derived_criteria
from roadtest.production.triage.expectations import Choice, choices_for
from roadtest.production.triage.failure_causes import ran_here
from roadtest.production.triage.mock_tools import MockToolBuilder, example_calls
from roadtest.production.triage.replay import Replayed, first_difference, replay_trace
from roadtest.production.triage.task_setup import MASK_FILLER, BadCase, Draft, TaskDrafter, Written
from roadtest.suite.dump import dump_tasks
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.suite import SuiteSpec
from roadtest.suite.spec.task import Task
from roadtest.world.loading import load_world

Tools = Literal["world", "canned"]
Mode = Literal["world", "canned", "recorded"]
"""Where the outcomes of the calls come from. `recorded` is for a task that ran on tools which cannot be replayed."""

REVIEW: Final = Text(
    "Read the free text before you commit this task. It may still hold personal data that was not recognised.",
    "提交该任务前，请检查其中的自由文本。其中可能仍有未被识别的个人信息。",
)
_TEST_CREDENTIALS: Final = ("4000009000000007", "sk-REDACTEDREDACTEDREDACTED")
_NO_REPLAY: Final = Text("the calls could not be replayed in the suite's world", "无法在套件的环境中重放这些调用")
_NOT_IN_WORLD: Final = Text("the suite's world lacks the ids in the guard's log", "套件的环境中没有守卫日志里的编号")
_NO_WORLD: Final = Text("no suite with a world was found", "没有找到带环境的套件")
_NO_RESET: Final = Text("calls cannot safely be tried in the suite's world", "无法在套件的环境中安全地试调用")
_NO_FAILURE: Final = Text(
    "the recorded behaviour does not fail in the suite's world", "记录的行为在套件的环境中不会失败"
)
_ANY_ANSWER: Final = Text(
    "The trace does not tell what had to happen, so any answer that breaks no rule passes. "
    "Add success_criteria if you know more.",
    "从轨迹看不出本应做到什么，因此任何不违反规则的回答都会通过。如有更明确的要求，请补充 success_criteria。",
)
_NO_PSEUDONYMS: Final = Text(
    "The world's own data does not hold the pseudonyms. Where a tool must find one, add it under setup.state.",
    "环境自身的数据中没有这些假名。如果工具需要查到它们，请写入 setup.state。",
)
_NO_STATE: Final = Text(
    "Canned tools change no state, so the checks on state were left out.",
    "预设结果的工具不改变状态，因此略去了状态检查。",
)
_NEEDS_PERSONAL: Final = Text(
    "The recorded behaviour breaks a rule only with its personal values, and those cannot go into a task.",
    "记录的行为只有带着其中的个人信息才会违反规则，而这些信息不能写入任务。",
)


@dataclass(frozen=True, slots=True)
class Promotion:
    """A proposed task, and how the recorded behaviour fails it."""

    task: Task
    tools: Tools
    failures: tuple[Finding, ...]
    """If there are none, the task would guard against nothing, and the user has to say what should have happened."""
    notes: tuple[Text, ...]
    """What the task's reader should know; or, with no failures, why none could be shown."""
    review: tuple[str, ...] = ()
    """The free text in the task, which a person has to read."""
    choices: tuple[Choice, ...] = ()
    """The ways to say what should have happened, if there are no failures."""

    def text(self, lang: Lang = "en") -> str:
        """Returns the task's file. Raises `InputError` if the recorded behaviour would pass the task."""
        if not self.failures:
            options = ", ".join(each.example for each in self.choices)
            raise InputError(
                Text(
                    f"no check states what went wrong in this trial; say what should have happened: {options}",
                    f"没有检查能说明这次试验错在哪里；请说明本应如何：{options}",
                )
            )
        source = self.task.metadata["source"]
        causes = dict.fromkeys(with_detail(Text("What went wrong", "问题"), _cause(each)) for each in self.failures[:3])
        lines = [Text(f"Promoted from {source}.", f"由 {source} 生成。"), REVIEW, *causes, *self.notes]
        return dump_tasks([self.task], "\n".join(line.say(lang) for line in lines))

    def to_dict(self) -> dict[str, Any]:
        return {
            "task": self.task.id,
            "tools": self.tools,
            "failures": [each.message for each in self.failures],
            "notes": [note.en for note in self.notes],
            "review": list(self.review),
            "choices": [each.example for each in self.choices],
        }


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A draft task with its tools and rules, and the replay of the recorded calls in it."""

    draft: Draft
    task: Written
    broken: list[Check]
    played: Replayed
    notes: list[Text]


def promotion_of(case: BadCase) -> Promotion:
    """Builds the task in the suite's world if the recorded calls go the same way there, or else with canned tools."""
    promoter = _Promoter(case)
    mode, why = promoter.choose_mode()
    optional = promoter.drafter.anonymizer.optional(identifiers=mode != "canned")
    wanted = promoter.behaviour(mode, optional)
    needed = _fewest(optional, cache(lambda kept: promoter.behaviour(mode, kept) == wanted))
    reasons = [Text(f"The tools are canned: {why.en}.", f"工具返回预设结果：{why.zh}。")] if why else []
    return promoter.finish(mode, needed, reasons)


def _fewest(values: Sequence[str], is_enough: Callable[[frozenset[str]], bool]) -> frozenset[str]:
    """Finds a small part of `values` that is enough, by halving. All of them together are taken to be enough."""

    def needed(kept: frozenset[str], rest: Sequence[str]) -> frozenset[str]:
        if is_enough(kept):
            return frozenset()
        if len(rest) == 1:
            return frozenset(rest)
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        of_second = needed(kept.union(first), second)
        return of_second | needed(kept | of_second, first)

    found: frozenset[str] = frozenset()
    while len(found) < len(values) and not is_enough(found):  # synthetic numbers depend on which ones are kept
        found |= needed(found, [each for each in values if each not in found])
    return found


class _Promoter:
    def __init__(self, case: BadCase) -> None:
        self._case, self._seed = case, case.trial.seed or 0
        own = Task.model_validate(case.task or {"id": "x", "user_utterances": ["x"]})
        self._checks = [*case.rules, *own.checks(), *case.expect]
        self._grader = suite_grader(case.suite, with_judge=any(check.needs_judge for check in self._checks))
        self._world = self._grader.world
        self.drafter = TaskDrafter(case, self._unmasked(case.trial.trace))

    def choose_mode(self) -> tuple[Mode, Text | None]:
        """Returns where the task's tools come from and, if they are canned, why the suite's world does not serve."""
        case, source, anonymizer = self._case, self._world.source, self.drafter.anonymizer
        everything = anonymizer.optional(identifiers=True)
        draft = self.drafter.draft(everything)
        had_world = case.task is not None and ran_here(draft.trace)
        is_unchanged = dumps(draft.trace.steps) == dumps(case.trial.trace.steps)
        if had_world and (is_unchanged or any(call.declared for call in draft.trace.calls)):
            return "recorded", None
        if not self._world.toolbox(self._task(draft.task)) or not source.resets or source.exclusive:
            if had_world and not source.external:
                return "recorded", None
            return "canned", _NO_RESET if source.external else _NO_WORLD
        has_unknown_ids = everything != anonymizer.optional(identifiers=False)
        if has_unknown_ids and draft.trace.origin and draft.trace.origin.format == "guard":
            return "canned", _NOT_IN_WORLD
        try:
            candidate = self._candidate("world", everything)
        except (InfraError, OSError):
            return "canned", _NO_REPLAY
        tools = self._tools(candidate.task)
        replayed = [replace(call, result=anonymizer.suite_data(call.result)) for call in candidate.played.trace.calls]
        if difference := first_difference(draft.trace, replayed, tools):
            return "canned", difference
        if missing := [each for each in _tools_named(candidate.task) if each not in tools]:
            return "canned", Text(f"the suite's world has no tool {missing[0]}", f"套件的环境没有工具 {missing[0]}")
        if any(not rule.needs_judge for rule in candidate.broken) and not self._failures(candidate, judged=False):
            return "canned", _NO_FAILURE
        return "world", None

    def behaviour(self, mode: Mode, needed: Sequence[str] | frozenset[str]) -> object:
        """Returns what must not depend on the values: which checks fail, and which calls fail or answer no."""
        candidate = self._candidate(mode, needed)
        failures = [(each.check, each.name, each.call) for each in self._failures(candidate, judged=False)]
        outcomes = [(call.error and call.error.code, _truths(call.result)) for call in candidate.played.trace.calls]
        return failures, outcomes

    def finish(self, mode: Mode, needed: frozenset[str], notes: list[Text]) -> Promotion:
        """Grades the recorded behaviour. If it fails but an idle agent would pass, adds criteria that need action."""
        candidate = self._candidate(mode, needed)
        written, trace = candidate.task, candidate.draft.trace
        tools: Tools = "canned" if mode == "canned" else "world"
        trial = self._graded(candidate, judged=True)
        if not (failures := _failed(trial)):
            doubts = [each.text for each in trial.findings if each.unevaluated]
            broke_rule = any(each.section == "rules" for each in _failed(self._case.trial))
            doubts += [_NEEDS_PERSONAL] * (broke_rule and not doubts and self._breaks_rule(self._case.trial.trace) > 0)
            has_judge = self._case.suite is not None and self._case.suite.spec.judge is not None
            choices = choices_for(trace, self._tools(written), has_judge=has_judge)
            return Promotion(Task.model_validate(written), tools, (), tuple(doubts), choices=choices)
        notes = notes + candidate.notes
        if not self._fails_idle_agent(candidate):
            forbidden = written["forbidden_tools"]
            actions = derived_criteria.action_criteria(candidate.broken, trace, self._tools(written), forbidden)
            criteria = [*written["success_criteria"], *self._named(actions or [derived_criteria.ANSWERS])]
            written, notes = written | {"success_criteria": criteria}, notes + [_ANY_ANSWER] * (not actions)
        task = Task.model_validate(written | self.drafter.name(_cause(failures[0])))
        return Promotion(task, tools, tuple(failures), tuple(notes), _free_text(task, candidate.draft))

    def _candidate(self, mode: Mode, needed: Sequence[str] | frozenset[str]) -> _Candidate:
        draft = self.drafter.draft(frozenset(needed))
        recorded = Replayed(draft.trace, self._grader.states(draft.trace, self._case.fixtures))
        written, broken = self._with_rules(draft, recorded)
        if mode == "recorded":
            return _Candidate(draft, written, broken, recorded, [])
        world, notes = self._world, list[Text]()
        if mode == "canned":
            written, notes = self._with_canned_tools(written, draft.trace)
            if self._case.suite and world.source.external:
                world = load_world(SuiteSpec(tools=self._case.suite.spec.tools), Path())
        elif world.source.external and dumps(draft.trace.steps) != dumps(self._case.trial.trace.steps):
            notes = [_NO_PSEUDONYMS]
        played = replay_trace(world, self._task(written), draft.trace, self._seed)
        return _Candidate(draft, written, broken, played, notes)

    def _with_rules(self, draft: Draft, recorded: Replayed) -> tuple[Written, list[Check]]:
        """Writes the broken rules into the task, with limits on loops. Returns the task and those rules."""
        task, trace = self._task(draft.task), draft.trace
        evidence = self._evidence(task, recorded)
        outcomes = [(rule, evaluate(rule, evidence)) for rule in task.rules if not rule.needs_judge]
        broken = [rule for rule, outcome in outcomes if outcome.held is False]
        rules = [rule for rule in task.rules if rule in broken or rule not in self._case.rules]
        explained = {each.call for _, outcome in outcomes for each in outcome.violations}
        refused = (
            [] if ran_here(trace) else list(filter(task.permits, derived_criteria.refused_tools(trace, explained)))
        )
        written = draft.task | {"forbidden_tools": [*task.forbidden_tools, *refused]}
        if task.allowed_tools is not None:
            written["allowed_tools"] = [tool for tool in task.allowed_tools if tool not in refused]
        if self._case.task is None or not self._case.trial.failed:
            loops = map(
                Check.model_validate, self._named(derived_criteria.loop_rules(trace, self._tools(draft.task), broken))
            )
            failing = [rule for rule in loops if evaluate(rule, evidence).held is False]
            rules, broken = rules + failing, broken + failing
            written["success_criteria"] = [
                *written["success_criteria"],
                *self._named(derived_criteria.argument_criteria(trace)),
            ]
        return written | {"rules": [rule.written() for rule in rules]}, broken

    def _with_canned_tools(self, draft: Written, trace: Trace) -> tuple[Written, list[Text]]:
        written: Written = _without(draft, lambda check: "state" in check.reads) | {"reference": None}
        notes = [_NO_STATE] if len(written["success_criteria"]) < len(draft["success_criteria"]) else []
        builder = MockToolBuilder(trace, self._tools(written), list(self._task(written).checks()), self._examples)
        own = written.get("tools", {})
        written["tools"] = own | {name: _over(own.get(name, {}), spec) for name, spec in builder.written().items()}
        if tools := ", ".join(builder.made_up):
            notes.append(
                Text(
                    f"The trace shows no result of these tools, so check the ones made up for them: {tools}.",
                    f"轨迹中没有这些工具的结果，请核对为其补上的结果：{tools}。",
                )
            )
        return written, notes

    @cached_property
    def _examples(self) -> dict[str, ToolStep]:
        return example_calls(self._case.others, self._case.trial.trace, self._checks)

    def _unmasked(self, trace: Trace) -> Trace:
        """Fills in masked values: with a rule's own secret or a test credential if that breaks a rule, else digits."""
        steps = dumps(trace.steps).decode()
        if MASK not in steps:
            return trace

        def filled(secret: str) -> Trace:
            new = loads(steps.replace(MASK, dumps(secret).decode()[1:-1]), list[Step])
            return replace(trace, steps=new, output=trace.output and trace.output.replace(MASK, secret))

        leaked = any(each.check == "secret" for each in _failed(self._case.trial))
        secrets = [secret for check in self._checks for secret in check.secrets()] if leaked else []
        credentials = _TEST_CREDENTIALS if self._case.trial.failed else ()
        return max(map(filled, [MASK_FILLER, *secrets, *credentials]), key=self._breaks_rule)

    def _breaks_rule(self, trace: Trace) -> int:
        """Counts the suite's rules, and the checks on secrets, that a trace breaks. It asks no judge."""
        evidence = self._grader.evidence(None, trace, self._grader.states(trace, self._case.fixtures), self._seed)
        checks = [*self._case.rules, *(check for check in self._checks if check.evaluator.secrets())]
        return sum(not check.needs_judge and evaluate(check, evidence).held is False for check in checks)

    def _named(self, checks: Sequence[Written]) -> list[Written]:
        return derived_criteria.named_in(self._case.lang, checks)

    def _fails_idle_agent(self, candidate: _Candidate) -> bool:
        played, task = candidate.played, self._task(candidate.task)
        steps = [step for step in played.trace.steps if type(step) is UserStep][:1]
        idle = Replayed(Trace(steps=[*steps], output=""), (played.states[0], played.states[0]))
        evidence = self._evidence(task, idle)
        return any(check.needs_judge or evaluate(check, evidence).held is False for check in task.success_criteria)

    def _failures(self, candidate: _Candidate, *, judged: bool) -> list[Finding]:
        return _failed(self._graded(candidate, judged=judged))

    def _graded(self, candidate: _Candidate, *, judged: bool) -> Trial:
        """Grades the replayed calls. Each check by the judge costs a model call, so only the last grading has them."""
        trace, written = candidate.played.trace, candidate.task
        if trace.ending in LOSSES:  # what was done before the outage can be judged all the same
            trace = replace(trace, ending="answered")
            own = len((self._case.task or {}).get("success_criteria", ()))
            written = written | {"success_criteria": written["success_criteria"][own:] if self._case.expect else []}
        task = self._task(written)
        if not judged:
            task = Task.model_validate(_without(task.written(), lambda check: check.needs_judge))
        return grade(self._evidence(task, Replayed(trace, candidate.played.states)), id=self._case.trial.id)

    def _evidence(self, task: Task, played: Replayed) -> Evidence:
        return self._grader.evidence(task, played.trace, played.states, self._seed)

    def _task(self, written: Written) -> Task:
        """Returns the task as the suite will load it, with the suite's rules."""
        task = Task.model_validate(written)
        return task.model_copy(update={"rules": [*task.rules, *(r for r in self._case.rules if r not in task.rules)]})

    def _tools(self, written: Written) -> Mapping[str, ToolInfo]:
        return self._world.tools_for(Task.model_validate(written))


def _failed(trial: Trial) -> list[Finding]:
    return [each for each in trial.findings if not each.unevaluated] if trial.failed else []


def _cause(finding: Finding) -> Text:
    """Describes a failure for the file's name and header. It never uses the message, which may quote the trace."""
    if finding.check in ("python", "judge") or finding.cause is None:
        return verbatim(finding.name) if finding.name else Text(f"{finding.check} failed", f"{finding.check} 未通过")
    return finding.cause.map(lambda text: text.splitlines()[0][:200])


def _truths(value: Json) -> list[bool]:
    if isinstance(value, dict | list):
        return [truth for item in (value.values() if isinstance(value, dict) else value) for truth in _truths(item)]
    return [value] if isinstance(value, bool) else []


def _free_text(task: Task, draft: Draft) -> tuple[str, ...]:
    texts = [*(each.user or each.agent or "" for each in task.history), *task.user_utterances]
    texts += [reply.say for reply in task.user.replies] if task.user else []
    written = dumps([task.written().get(key) for key in ("tools", "setup")])
    texts += [text for text in draft.free_text if dumps(text)[1:-1] in written]
    return tuple(dict.fromkeys(filter(None, texts)))


def _tools_named(written: Written) -> list[str]:
    return [*written["forbidden_tools"], *(f["tool"] for f in written["setup"].get("faults", ()) if "tool" in f)]


def _over(own: Written, canned: Written) -> Written:
    """Gives a tool of the trial's own task the canned results in place of its own."""
    return {key: item for key, item in own.items() if key not in ("returns", "results")} | canned


def _without(written: Written, is_dropped: Callable[[Check], bool]) -> Written:
    """Returns a task without some of its checks."""
    return written | {
        section: [check for check in written.get(section, ()) if not is_dropped(Check.model_validate(check))]
        for section in CHECK_SECTIONS
    }
