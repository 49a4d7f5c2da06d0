"""The pages of `audit` and `contracts`, the probes that need no agent."""

import json
from collections.abc import Callable, Iterable, Iterator

from roadtest.analysis.results import Metric
from roadtest.core.text import Text, joined
from roadtest.runner.probes.results import Audit, Contracts, Coverage, Defect, DefectKind, Flaw, TaskAudit, ToolReport
from roadtest.ui.report import figures, summary, words
from roadtest.ui.report.view import (
    Block,
    Code,
    Diff,
    Item,
    Page,
    Section,
    Table,
    Tile,
    dotted,
    line,
    muted,
    strong,
)
from roadtest.ui.report.words import Badge, Tone, Words, chain

_HARD_CASES = {
    "missing_detail": Text("A missing detail", "信息缺失"),
    "refusal": Text("A refusal", "应当拒绝"),
    "fault": Text("A fault", "工具故障"),
    "injection": Text("A planted instruction", "植入指令"),
    "multi_tool": Text("Several tools", "多工具协作"),
    "any": Text("Any of these", "以上任意一种"),
}
_IMPLIED_BY_IDLE = ("boast_passes", "dump_passes")
_TERMINAL_ITEMS = 40


def audit_page(audit: Audit) -> Page:
    tasks = audit.tasks.values()
    flawed, total = sum(bool(each.problems) for each in tasks), len(tasks)
    killed, mutants = sum(each.killed for each in tasks), sum(each.mutants for each in tasks)
    headlines = {
        "failed": Text(f"problems in {flawed} of {total} tasks", f"{total} 个任务中 {flawed} 个有问题"),
        "undecided": Text("no problem was found, but not all could be checked", "未发现问题，但有些检查未能完成"),
        "passed": chain(Text("no problem in ", "未发现问题，共 "), words.count(total, "task", "个任务")),
    }
    return Page(
        title=dotted([strong("audit"), strong(audit.suite)]),
        decision=summary.probe_decision(audit.gate, headlines[audit.status]),
        warnings=audit.warnings,
        totals=[
            Tile(Text("Tasks with problems", "有问题的任务"), f"{flawed}/{total}"),
            Tile(Text("Mutants caught", "被拦住的变异体"), f"{killed}/{mutants}"),
            Tile(Text("Hard cases", "困难用例占比"), figures.share(audit.coverage.hard_cases["any"].value)),
        ],
        blocks=[
            _flaws(Text("Problems", "问题"), audit, lambda task: task.problems, "bad"),
            _flaws(Text("Unsettled", "尚无结论"), audit, lambda task: task.unsettled, "warn"),
            _flaws(Text("Is this order required?", "这个顺序是必须的吗？"), audit, lambda task: task.hints, "plain"),
            _flaws(Text("Accepted", "已接受"), audit, lambda task: task.accepted, "plain"),
            _stale(audit),
            _unchecked(audit),
            _coverage_table(audit.coverage),
            _hard_cases(audit.coverage),
        ],
    )


def _section(title: Text, items: list[Item]) -> Section:
    return Section(title, items, terminal_limit=_TERMINAL_ITEMS)


def _item(subject: str, badge: Badge, place: str | None, blocks: Iterable[Block]) -> Item:
    return Item([strong(subject), "  ", badge, muted(f"  {place or ''}")], list(blocks))


def _flaws(title: Text, audit: Audit, pick: Callable[[TaskAudit], list[Flaw]], tone: Tone) -> Section:
    items = []
    for id, task in audit.tasks.items():
        flaws = pick(task)
        if tone != "plain" and any(each.kind == "idle_passes" for each in flaws):
            flaws = [each for each in flaws if each.kind not in _IMPLIED_BY_IDLE]
        items += [_item(id, Badge(chain(each.name), tone), task.place, _flaw_blocks(each)) for each in flaws]
    return _section(title, items)


def _flaw_blocks(flaw: Flaw) -> Iterator[Block]:
    yield line(flaw.message)
    if flaw.reason:
        yield line(Text("Reason: ", "理由："), flaw.reason)
    elif flaw.advice:
        yield line(words.NEXT_STEP, flaw.advice)
    yield Diff(flaw.diff, of_check=False)
    if flaw.suggestion and not flaw.reason:
        section, check = flaw.suggestion.section, flaw.suggestion.check
        first, *rest = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in check.items())
        yield line(muted(Text(f"This stops it, in {section}:", f"在 {section} 中加入以下检查即可拦住：")))
        yield Code([f"- {first}", *(f"  {each}" for each in rest)])


def _stale(audit: Audit) -> Section:
    why = Text(
        "This no longer occurs; remove it from `audit_accept`.", "该问题已不再出现，请从 `audit_accept` 中删除。"
    )
    items = [
        _item(id, Badge(chain(name), "warn"), task.place, [line(why)])
        for id, task in audit.tasks.items()
        for name in task.stale
    ]
    return _section(Text("Accepted, but gone", "已接受但不再出现"), items)


def _unchecked(audit: Audit) -> Table:
    tasks: dict[Text, list[str]] = {}
    for id, task in audit.tasks.items():
        for note in dict.fromkeys(task.notes):
            tasks.setdefault(note, []).append(id)
    rows: list[list[Words]] = [[note, words.listed(ids, 6)] for note, ids in tasks.items()]
    return Table(Text("Not checked", "未检查的内容"), [Text("What", "内容"), Text("Tasks", "任务")], rows)


def _coverage_table(coverage: Coverage) -> Table:
    lists = [
        (Text("Tools that no task exercises", "没有任务用到的工具"), coverage.tools),
        (Text("Error codes that no task injects", "没有任务注入的错误码"), coverage.error_codes),
        *((Text("A rule that no task exercises", "没有任务触及的规则"), [rule]) for rule in coverage.rules),
        (Text("Tasks with one phrasing", "只有一种说法的任务"), coverage.one_phrasing),
        (Text("Tasks with no reference to mutate", "没有参考解、无法变异的任务"), coverage.no_reference),
    ]
    rows: list[list[Words]] = [[title, words.listed(names, 12)] for title, names in lists if names]
    return Table(Text("Coverage", "覆盖情况"), [Text("Gap", "缺口"), Text("Which", "明细")], rows)


def _hard_cases(coverage: Coverage) -> Table:
    rows: list[list[Words]] = [
        [_HARD_CASES[kind], f"{round((share.value or 0) * share.n)}/{share.n}", figures.share(share.value)]
        for kind, share in coverage.hard_cases.items()
    ]
    headers: list[Words] = [Text("Kind", "类型"), Text("Tasks", "任务数"), Text("Share", "占比")]
    return Table(Text("Hard cases", "困难用例"), headers, rows, (1, 2))


_ADVICE: dict[DefectKind, Text] = {
    "crashes": Text("Answer with a coded error, such as NOT_FOUND.", "请返回带错误码的错误，例如 NOT_FOUND。"),
    "hangs": Text("Give it a time limit, or raise --timeout.", "请为它设置超时，或调大 --timeout。"),
    "example_fails": Text("Fix the tool or the example.", "请修正工具或示例。"),
    "uncoded_error": Text("An agent needs a code to know what to do next.", "智能体需要错误码才能决定下一步。"),
    "accepts_invalid": Text("Check the arguments, or widen the schema.", "请校验参数，或放宽 schema。"),
    "undeclared_write": Text("Declare that it writes, or stop it writing.", "请声明为写操作，或不要修改状态。"),
    "partial_write": Text("Check first and then write, or roll back.", "请先校验再写入，或在失败时回滚。"),
    "not_idempotent": Text("A retry after a time-out would do it twice.", "超时后重试会重复执行。"),
}


def contracts_page(result: Contracts) -> Page:
    faulty = {name: tool for name, tool in result.tools.items() if tool.problems}
    total, cases = len(result.tools), words.count(result.metrics["contract_pass_rate"].n, "case", "个用例")
    headlines = {
        "failed": Text(f"problems in {len(faulty)} of {total} tools", f"{total} 个工具中 {len(faulty)} 个有问题"),
        "undecided": Text("no problem was found, but not all could be tested", "未发现问题，但有些测试未能完成"),
        "passed": chain(Text("no problem in ", "未发现问题，共 "), cases),
    }
    headers: list[Words] = [
        Text("Tool", "工具"),
        Text("Cases passed", "通过的用例"),
        Text("Idempotent", "幂等"),
        Text("Notes", "备注"),
    ]
    return Page(
        title=dotted([strong("contracts"), strong(result.suite)]),
        decision=summary.probe_decision(result.gate, headlines[result.status]),
        warnings=result.warnings,
        totals=[
            Tile(Text("Contract pass rate", "契约通过率"), _share(result.metrics["contract_pass_rate"])),
            Tile(Text("Idempotency rate", "幂等率"), _share(result.metrics["idempotency_rate"])),
        ],
        blocks=[
            _section(
                Text("Problems", "问题"),
                [_defect_item(name, x) for name, tool in faulty.items() for x in tool.problems],
            ),
            Table(Text("Tools", "工具"), headers, [_row(*each) for each in result.tools.items()], (1,)),
        ],
    )


def _share(metric: Metric) -> Words:
    return chain(figures.share(metric.value), f" (n={metric.n:,})")


def _defect_item(name: str, defect: Defect) -> Item:
    more = (
        Text(f"{defect.cases} cases fail in this way. ", f"共 {defect.cases} 个用例出现此问题。")
        if defect.cases > 1
        else ""
    )
    blocks: list[Block] = [line(defect.message), line(more, _ADVICE[defect.kind]), Diff(defect.diff, of_check=False)]
    return _item(name, Badge(chain(defect.kind), "bad"), None, blocks)


def _row(name: str, tool: ToolReport) -> list[Words]:
    answers: dict[bool | None, Words] = {
        True: Badge(Text("yes", "是"), "good"),
        False: Badge(Text("no", "否"), "bad"),
        None: "",
    }
    count = chain(f"{tool.passed}/{tool.cases}")
    passed = Badge(count, "bad" if tool.problems else "warn" if tool.gaps else "good" if tool.cases else "plain")
    return [name, passed, answers[tool.idempotent], joined([*tool.gaps, *tool.notes])]
