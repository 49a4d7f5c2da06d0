"""Tests each tool with no agent: its examples, variations of them, and its idempotency."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.results import Obligation
from roadtest.core.errors import InputError, suggest
from roadtest.core.escape import call_text
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.runner.probes.arguments import Args, StateValues, fits, guess_argument, guesses
from roadtest.runner.probes.contract_cases import (
    ContractViolation,
    call_violations,
    emptied,
    example_violation,
    variations,
)
from roadtest.runner.probes.results import Contracts, Defect, ToolReport, rate
from roadtest.runner.probes.tool_runner import ADD_RESET_HOOK, NOT_RESET, Script, ScriptResult, ToolRunner
from roadtest.suite.spec.probes import Contract
from roadtest.suite.spec.task import ReferenceCall, Setup, Task
from roadtest.suite.spec.world import WorldSpec
from roadtest.world.declared import AmendedTool, CannedTool, SchemaTool
from roadtest.world.suite_loading import Suite

_MAX_LOSSES = 3
_MAX_LINES = 8
_DECLARED = Text("a declared example", "声明的示例")
_BORROWED = Text("a reference's call", "取自参考解")
_GUESSED = Text("made from the schema", "根据 schema 生成")
_NO_RECORDS = Text("with no records in the state", "状态中没有任何记录")
_NO_STATE = Text(
    "the world's state cannot be seen, so what it writes is not known", "无法读取环境状态，因此不知道它写入了什么"
)

# Each gap is what went untested, and the step that would test it.
Gap = tuple[Text, Text]
_OWN_TOOL: Gap = (
    Text("it is the agent's own tool, which cannot be called from here", "它是智能体自带的工具，无法在此调用"),
    Text(
        "serve it from the world, or name the other tools with --tool", "改由环境提供该工具，或用 --tool 指定其他工具"
    ),
)
_WRITES_UNSEEN: Gap = (_NO_STATE, Text("give the world a `snapshot` hook", "为环境添加 `snapshot` 钩子"))
_NEVER_WORKED: Gap = (
    Text("no call succeeded, so only its errors were tested", "没有任何一次调用成功，因此只测试了出错的情况"),
    Text("add an example that succeeds to `contracts`", "在 `contracts` 中添加一个能成功的示例"),
)
_IDEMPOTENCY_UNSEEN: Gap = (
    Text(
        "its idempotency was not tested, since no call was seen to change the state",
        "没有观察到任何调用修改状态，因此未能测试幂等性",
    ),
    Text("add an example that changes the state to `contracts`", "在 `contracts` 中添加一个会修改状态的示例"),
)
_GAVE_UP: Gap = (
    Text("its remaining cases were left out", "其余用例未执行"),
    Text("fix what stopped the earlier cases, and run again", "修复导致此前用例中断的问题后重新运行"),
)


@dataclass(frozen=True, slots=True)
class _Example:
    args: Args
    task: Task
    """The call is made in the world as this task starts."""
    declared: Contract | None = None


class _ToolTester:
    """Tests one tool."""

    def __init__(self, suite: Suite, name: str, runner: ToolRunner, known: StateValues) -> None:
        self._suite, self._runner, self._known = suite, runner, known
        owner = next((task for task in suite.tasks if name in task.tools and name not in suite.world.tools), None)
        self._task = _plain_task(suite, owner)
        self._tool = suite.world.tools_for(self._task)[name]
        served = suite.world.toolbox(self._task).get(name)
        while isinstance(served, AmendedTool):
            served = served.inner
        self._is_served, self._is_canned = served is not None, isinstance(served, CannedTool)
        self._is_remote = isinstance(served, SchemaTool) and not self._is_canned
        self._server_schema = served.info.parameters if served and self._is_remote else None
        self._declared = [each for each in suite.spec.contracts if each.tool == name]
        self._report = ToolReport()
        self._defects: dict[tuple[str, str], Defect] = {}
        self._gaps: dict[Text, Text] = {}
        self._losses = 0
        self._worked = False
        self._effective: _Example | None = None
        """The first case that changed the state."""

    def test(self, random: Random) -> ToolReport:
        report = self._report
        if not self._is_served:
            self._add_gap(*_OWN_TOOL)
        elif self._tool.writes and not self._suite.world.source.resets:
            self._add_gap(Text(f"it was not called: {NOT_RESET.en}", f"未调用：{NOT_RESET.zh}"), ADD_RESET_HOOK)
        else:
            for example in list(self._examples()):
                self._vary(example, random)
                self._repeat(example)
            if report.idempotent is None and self._effective:
                self._repeat(self._effective)
            self._note_untested()
        report.problems, report.gaps = list(self._defects.values()), list(self._gaps)
        return report

    def _examples(self) -> Iterator[_Example]:
        """Tries and yields the declared examples. If none succeeds, it borrows or makes up calls until one does."""
        for contract in self._declared:
            example = _Example(contract.args, self._task, contract)
            self._try(example, _DECLARED)
            yield example
        spare = None
        for example, words in self._candidates():
            if self._worked:
                return
            self._try(example, words)
            if self._worked:
                yield example
            spare = spare or example
        if spare and not (self._worked or self._declared):
            yield spare

    def _candidates(self) -> Iterator[tuple[_Example, Text]]:
        calls = ((task, call) for task in self._suite.tasks if task.reference for call in task.reference.calls)
        for task, call in [(task, call) for task, call in calls if call.tool == self._tool.name][:3]:
            yield _Example(call.args, self._task.model_copy(update={"setup": task.setup})), _BORROWED
        yield from ((_Example(args, self._task), _GUESSED) for args in guesses(self._tool, self._known))

    def _vary(self, example: _Example, random: Random) -> None:
        for each in variations(self._tool, example.args, self._known, random):
            self._try(_Example(each.args, example.task), each.words)
        source = self._suite.world.source
        if source.fixture and not source.external and (patch := emptied(source.fixture.value)):
            task = self._task.model_copy(update={"setup": self._task.setup.model_copy(update={"state": patch})})
            self._try(_Example(example.args, task), _NO_RECORDS)

    def _try(self, case: _Example, words: Text) -> None:
        played = self._play(case, words, times=1)
        if played is None:
            return
        call = played.calls[0]
        self._worked |= call.error is None
        if call.error is None and played.changes:
            self._effective = self._effective or case
        valid = fits(case.args, self._server_schema)
        violations = list(call_violations(self._tool, call, played.changes, valid=valid))
        if case.declared and (violation := example_violation(case.declared, call)):
            violations += [] if any(each.kind == "crashes" for each in violations) else [violation]
        elif case.declared and (case.declared.error or case.declared.result is not None):  # the example expects this
            violations = [each for each in violations if each.changes]
        self._record(case.args, words, violations)
        if played.changes and not self._suite.world.source.resets:
            self._losses = _MAX_LOSSES

    def _repeat(self, example: _Example) -> None:
        """Makes a call twice, if the tool promises to be idempotent, and checks that the second changes nothing."""
        tool, args = self._tool, example.args
        promised = tool.idempotent or (example.declared is not None and example.declared.idempotent)
        if not promised and tool.idempotency_key and args.get(tool.idempotency_key) in (None, ""):
            key = guess_argument(tool, tool.idempotency_key, StateValues(()))
            args = args | {tool.idempotency_key: key}
        if not ((promised or tool.idempotency_key) and self._suite.world.has_state):
            return
        words = Text("made twice", "连续调用两次")
        played = self._play(_Example(args, example.task), words, times=2)
        if played is None or not played.calls[0].succeeded or not any(played.effects):
            return
        again = played.effects[1]
        violations = (
            [ContractViolation("not_idempotent", Text("it took effect again", "第二次调用再次生效"), tuple(again))]
            if again
            else []
        )
        if (error := played.calls[1].error) and error.code == "INTERNAL":
            violations += call_violations(tool, played.calls[1], [], valid=True)
        self._report.idempotent = self._report.idempotent is not False and not again
        self._record(args, words, violations)

    def _play(self, case: _Example, words: Text, *, times: int) -> ScriptResult | None:
        """Makes the call `times` times in one world. If the result is lost, it records why and returns None."""
        if self._losses >= _MAX_LOSSES:
            self._add_gap(*_GAVE_UP)
            return None
        calls = [ReferenceCall(tool=self._tool.name, args=case.args)] * times
        played = self._runner.play(Script(case.task, calls, record_effects=times > 1, validate=not self._is_remote))
        if played.lost is None:
            return played
        self._losses += 1
        if played.hung or played.died or self._ended_its_server(played):
            self._record(case.args, words, [ContractViolation("hangs" if played.hung else "crashes", played.lost)])
        else:
            self._add_gap(played.lost, played.next_step)
        return None

    def _ended_its_server(self, played: ScriptResult) -> bool:
        """Whether the call crashed an MCP server that roadtest started. One at a URL may fail for other reasons."""
        spec = self._suite.spec.world
        own_server = isinstance(spec, WorldSpec) and spec.mcp is not None and spec.mcp.command is not None
        return own_server and self._is_remote and played.mid_call

    def _record(self, args: Args, words: Text, violations: list[ContractViolation]) -> None:
        """Counts a case, and records its violations. Cases that fail in the same way are one problem."""
        self._report.cases += 1
        self._report.passed += not violations
        call = call_text(ToolStep(tool=self._tool.name, args=args))
        for violation in violations:
            signature = violation.kind, _failure_signature(violation, call)
            if signature in self._defects:
                self._defects[signature].cases += 1
                continue
            message = Text(f"{call}, {words.en}: {violation.why.en}", f"{call}（{words.zh}）：{violation.why.zh}")
            diff = [str(change) for change in violation.changes[:_MAX_LINES]]
            self._defects[signature] = Defect(kind=violation.kind, message=message, args=args, diff=diff)

    def _add_gap(self, why: Text, next_step: Text) -> None:
        self._gaps[why] = next_step

    def _note_untested(self) -> None:
        tool, world = self._tool, self._suite.world
        if not self._worked and not self._losses:
            self._add_gap(*_NEVER_WORKED)
        if not (world.has_state or self._is_canned):
            if tool.writes or world.source.external:
                self._add_gap(*_WRITES_UNSEEN)
            else:
                self._report.notes.append(_NO_STATE)
        promised = tool.idempotent or tool.idempotency_key or any(each.idempotent for each in self._declared)
        if promised and tool.writes and self._report.idempotent is None and not self._is_canned:
            self._add_gap(*_IDEMPOTENCY_UNSEEN)

    def obligations(self) -> Iterator[Obligation]:
        """Yields, after `test`, the tool's problems, its gaps and the cases that passed."""

        def named(text: Text) -> Text:
            return Text(f"{self._tool.name}: {text.en}", f"{self._tool.name}：{text.zh}")

        report = self._report
        if kinds := list(dict.fromkeys(each.kind for each in report.problems)):
            yield broken("contract", named(Text(", ".join(kinds), "、".join(kinds))), report.cases - report.passed)
        for why, next_step in self._gaps.items():
            yield still_open("untested", named(why), next_step)
        yield met("contract", named(Text("the call kept the contract", "调用符合契约")), report.passed)


def _failure_signature(violation: ContractViolation, call: str) -> str:
    """Returns what tells one problem from another: a crash's exception and line, or a failed example's call."""
    if violation.kind == "crashes":
        return "".join(re.findall(r"^\w+|\([^()]+:\d+\)$", violation.why.en))
    return call + violation.why.en if violation.kind == "example_fails" else ""


def _plain_task(suite: Suite, owner: Task | None) -> Task:
    """Makes a task that allows any call. `owner` is the task that declares the tool, if the suite does not."""
    tools = owner.tools if owner else {}
    return Task(id="contracts", user_utterances=["-"], setup=Setup(clock=suite.spec.clock), tools=tools)


def tool_names(suite: Suite, only: Sequence[str]) -> list[str]:
    """Returns the suite's tools, or those in `only`. Raises InputError for an unknown name, or if there is none."""
    names = list(dict.fromkeys([*suite.world.tools, *(name for task in suite.tasks for name in task.tools)]))
    if not names:
        raise InputError(suite.problem(("world",), "this suite has no tools to test; name them in `world` or `tools`"))
    if unknown := [f"there is no tool {name!r}{suggest(name, names)}" for name in only if name not in names]:
        raise InputError(*unknown)
    return [name for name in names if not only or name in only]


def run_contracts(
    suite: Suite, names: list[str], runner: ToolRunner, seed: int, progress: Callable[[str], None]
) -> Contracts:
    """Tests the named tools one after another. `progress` is given a status line."""
    known = StateValues([runner.play(Script(_plain_task(suite, None), [])).before])
    tools, obligations = {}, list[Obligation]()
    for number, name in enumerate(names):
        progress(f"{number}/{len(names)} tools tested")
        tester = _ToolTester(suite, name, runner, known)
        tools[name] = tester.test(Random(f"{seed}/{name}"))
        obligations += tester.obligations()
    reports = tools.values()
    cases, repeated = sum(each.cases for each in reports), [x.idempotent for x in reports if x.idempotent is not None]
    return Contracts(
        suite=suite.name,
        gate=decide(obligations),
        warnings=runner.warnings,
        seed=seed,
        metrics={
            "contract_pass_rate": rate(sum(each.passed for each in reports), cases),
            "idempotency_rate": rate(sum(repeated), len(repeated)),
        },
        tools=tools,
    )
