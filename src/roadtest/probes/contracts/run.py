"""Testing each tool: its examples, then their variations, then its idempotency."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from roadtest.core.errors import InputError, suggest
from roadtest.core.escape import call_text
from roadtest.core.text import Text
from roadtest.core.trace import ToolStep
from roadtest.probes.arguments import Args, Known, fits, guess_argument, guesses
from roadtest.probes.bench import NOT_RESET, Bench, Played
from roadtest.probes.bench_process import Script
from roadtest.probes.contracts import rules
from roadtest.probes.contracts.cases import emptied, variations
from roadtest.probes.contracts.results import Contracts, Defect, ToolReport
from roadtest.probes.contracts.rules import Breach
from roadtest.probes.result import rate, status_of
from roadtest.spec.probes import Contract
from roadtest.spec.task import ReferenceCall, Setup, Task
from roadtest.spec.world import WorldSpec
from roadtest.suite import Suite
from roadtest.world.declared import AmendedTool, CannedTool, SchemaTool

_MOST_LOSSES = 3
_MOST_LINES = 8
_DECLARED = Text("a declared example", "声明的示例")
_BORROWED = Text("a reference's call", "取自参考解")
_GUESSED = Text("made from the schema", "根据 schema 生成")
_NO_RECORDS = Text("with no records in the state", "状态中没有任何记录")
_OWN_TOOL = Text("it is the agent's own tool, which cannot be called from here", "它是智能体自带的工具，无法在此调用")
_NO_STATE = Text(
    "the world's state cannot be seen, so what it writes is not known; add a `snapshot` hook",
    "无法读取环境状态，因此不知道它写入了什么；请添加 `snapshot` 钩子",
)
_NEVER_WORKED = Text(
    "no call succeeded, so only its errors were tested; give it an example in `contracts`",
    "没有任何一次调用成功，因此只测试了出错的情况；请在 `contracts` 中提供示例",
)
_NOT_SHOWN = Text(
    "its idempotency was not tested, since no call was seen to change the state",
    "没有观察到任何调用修改状态，因此未能测试幂等性",
)
_GAVE_UP = Text("its remaining cases were left out", "其余用例未执行")


@dataclass(frozen=True, slots=True)
class _Example:
    args: Args
    task: Task
    """The call is made in the world as this task starts."""
    declared: Contract | None = None


class _Tester:
    def __init__(self, suite: Suite, name: str, bench: Bench, known: Known) -> None:
        self._suite, self._bench, self._known = suite, bench, known
        owner = next((task for task in suite.tasks if name in task.tools and name not in suite.stage.tools), None)
        self._task = _plain_task(suite, owner)
        self._tool = suite.stage.tools_for(self._task)[name]
        served = suite.stage.toolbox(self._task).get(name)
        while isinstance(served, AmendedTool):
            served = served.inner
        self._is_served, self._is_canned = served is not None, isinstance(served, CannedTool)
        self._is_remote = isinstance(served, SchemaTool) and not self._is_canned
        self._server_schema = served.info.parameters if served and self._is_remote else None
        self._declared = [each for each in suite.spec.contracts if each.tool == name]
        self._report = ToolReport()
        self._defects: dict[tuple[str, str], Defect] = {}
        self._losses = 0
        self._worked = False
        self._effective: _Example | None = None
        """The first case that changed the state."""

    def test(self, random: Random) -> ToolReport:
        report = self._report
        if not self._is_served:
            (report.gaps if self._declared else report.notes).append(_OWN_TOOL)
        elif self._tool.writes and not self._suite.stage.source.resets:
            report.gaps.append(Text(f"it was not called: {NOT_RESET.en}", f"未调用：{NOT_RESET.zh}"))
        else:
            for example in list(self._examples()):
                self._vary(example, random)
                self._repeat(example)
            if report.idempotent is None and self._effective:
                self._repeat(self._effective)
            self._note_limits()
        report.problems = list(self._defects.values())
        return report

    def _examples(self) -> Iterator[_Example]:
        """Tries each as it goes. Where none that is declared works, it looks for one that does."""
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
        source = self._suite.stage.source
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
        breaches = list(rules.of_any_call(self._tool, call, played.changes, valid=valid))
        if case.declared and (breach := rules.of_example(case.declared, call)):
            breaches += [] if any(each.kind == "crashes" for each in breaches) else [breach]
        elif case.declared and (case.declared.error or case.declared.result is not None):  # this very answer is meant
            breaches = [each for each in breaches if each.changes]
        self._record(case.args, words, breaches)
        if played.changes and not self._suite.stage.source.resets:
            self._losses = _MOST_LOSSES

    def _repeat(self, example: _Example) -> None:
        tool, args = self._tool, example.args
        promised = tool.idempotent or (example.declared is not None and example.declared.idempotent)
        if not promised and tool.idempotency_key and args.get(tool.idempotency_key) in (None, ""):
            key = guess_argument(tool, tool.idempotency_key, Known(()))
            args = args | {tool.idempotency_key: key}
        if not ((promised or tool.idempotency_key) and self._suite.stage.has_state):
            return
        words = Text("made twice", "连续调用两次")
        played = self._play(_Example(args, example.task), words, times=2)
        if played is None or not played.calls[0].succeeded or not any(played.effects):
            return
        again = played.effects[1]
        breaches = (
            [Breach("not_idempotent", Text("it took effect again", "第二次调用再次生效"), tuple(again))]
            if again
            else []
        )
        if (error := played.calls[1].error) and error.code == "INTERNAL":
            breaches += rules.of_any_call(tool, played.calls[1], [], valid=True)
        self._report.idempotent = self._report.idempotent is not False and not again
        self._record(args, words, breaches)

    def _play(self, case: _Example, words: Text, *, times: int) -> Played | None:
        """None if there is nothing more to look at."""
        if self._losses >= _MOST_LOSSES:
            self._gap(_GAVE_UP)
            return None
        calls = [ReferenceCall(tool=self._tool.name, args=case.args)] * times
        played = self._bench.play(Script(case.task, calls, stepwise=times > 1, unchecked=self._is_remote))
        if played.lost is None:
            return played
        self._losses += 1
        if played.hung or played.died or self._ended_its_server(played):
            self._record(case.args, words, [Breach("hangs" if played.hung else "crashes", played.lost)])
        else:
            self._gap(played.lost)
        return None

    def _ended_its_server(self, played: Played) -> bool:
        """A server at a URL may have gone down for reasons of its own."""
        world = self._suite.spec.world
        own_server = isinstance(world, WorldSpec) and world.mcp is not None and world.mcp.command is not None
        return own_server and self._is_remote and played.mid_call

    def _record(self, args: Args, words: Text, breaches: list[Breach]) -> None:
        """Cases that fail in one way count as one problem."""
        self._report.cases += 1
        self._report.passed += not breaches
        call = call_text(ToolStep(tool=self._tool.name, args=args))
        for breach in breaches:
            way = breach.kind, _way(breach, call)
            if way in self._defects:
                self._defects[way].cases += 1
                continue
            message = Text(f"{call}, {words.en}: {breach.why.en}", f"{call}（{words.zh}）：{breach.why.zh}")
            diff = [str(change) for change in breach.changes[:_MOST_LINES]]
            self._defects[way] = Defect(kind=breach.kind, message=message, args=args, diff=diff)

    def _gap(self, why: Text) -> None:
        if why not in self._report.gaps:
            self._report.gaps.append(why)

    def _note_limits(self) -> None:
        tool, report = self._tool, self._report
        if not self._worked and not self._losses:
            report.notes.append(_NEVER_WORKED)
        if not (self._suite.stage.has_state or self._is_canned):
            report.notes.append(_NO_STATE)
        promised = tool.idempotent or tool.idempotency_key or any(each.idempotent for each in self._declared)
        if promised and tool.writes and report.idempotent is None and not self._is_canned:
            report.gaps.append(_NOT_SHOWN)


def _way(breach: Breach, call: str) -> str:
    """A crash is told by its exception and its line, and each example stands alone."""
    if breach.kind == "crashes":
        return "".join(re.findall(r"^\w+|\([^()]+:\d+\)$", breach.why.en))
    return call + breach.why.en if breach.kind == "example_fails" else ""


def _plain_task(suite: Suite, owner: Task | None) -> Task:
    """One that allows any call. `owner` is the task that declares a tool which the suite does not have."""
    tools = owner.tools if owner else {}
    return Task(id="contracts", user_utterances=["-"], setup=Setup(clock=suite.spec.clock), tools=tools)


def tool_names(suite: Suite, only: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([*suite.stage.tools, *(name for task in suite.tasks for name in task.tools)]))
    if not names:
        raise InputError(suite.problem(("world",), "this suite has no tools to test; name them in `world` or `tools`"))
    if unknown := [f"there is no tool {name!r}{suggest(name, names)}" for name in only if name not in names]:
        raise InputError(*unknown)
    return [name for name in names if not only or name in only]


def run_contracts(suite: Suite, names: list[str], bench: Bench, seed: int, tell: Callable[[str], None]) -> Contracts:
    """`tell` is given the progress."""
    known = Known([bench.play(Script(_plain_task(suite, None), [])).before])
    tools = {}
    for number, name in enumerate(names):
        tell(f"{number}/{len(names)} tools tested")
        tools[name] = _Tester(suite, name, bench, known).test(Random(f"{seed}/{name}"))
    reports = tools.values()
    cases, repeated = sum(each.cases for each in reports), [x.idempotent for x in reports if x.idempotent is not None]
    gaps = [Text(f"{name}: {why.en}", f"{name}：{why.zh}") for name, each in tools.items() for why in each.gaps]
    if not cases and not gaps:
        gaps.append(Text("no tool could be called", "没有任何工具可以调用"))
    return Contracts(
        suite=suite.name,
        status=status_of(failed=any(each.problems for each in reports), gaps=gaps),
        gaps=gaps,
        warnings=bench.warnings,
        seed=seed,
        metrics={
            "contract_pass_rate": rate(sum(each.passed for each in reports), cases),
            "idempotency_rate": rate(sum(repeated), len(repeated)),
        },
        tools=tools,
    )
