"""The page of `bisect`. The viewer shows the same sentences and tables on the trial's page."""

from roadtest.core.text import Text
from roadtest.runner.probes.bisect_result import Bisection
from roadtest.runner.probes.bisect_search import Count
from roadtest.ui.report.view import BLANK, Block, Page, Table, dotted, line, muted, strong

_NOTHING_NAMED = {
    "no_clear_drop": Text(
        "No reply is named: none was followed by a clear drop in the pass rate.",
        "未指出任何回复：没有哪条回复之后通过率明显下降。",
    ),
    "never_passes": Text(
        "No reply is named: the task never passed, even when run live from the start.",
        "未指出任何回复：即使从头实时运行，该任务也从未通过。",
    ),
    "not_reproduced": Text(
        "No reply is named: the trial passed with the very same replies. Look at its tools, its timing or its judge.",
        "未指出任何回复：用完全相同的回复重跑，试验通过了。请检查其工具、耗时或评审模型。",
    ),
    "cost_cap": Text(
        "No reply is named: the spending cap stopped the search. Raise --max-cost.",
        "未指出任何回复：搜索因费用上限而停止。请提高 --max-cost。",
    ),
    "unscored": Text(
        "No reply is named: the continuations could not be scored.", "未指出任何回复：续跑的试验无法评分。"
    ),
}
_PASSED = Text("Passed", "通过")


def headline(result: Bisection) -> Text:
    if result.model_call is None:
        return _NOTHING_NAMED[result.outcome]
    return Text(
        f"The trial is lost at model reply {result.model_call} of {result.model_calls}.",
        f"试验败在第 {result.model_call} 条模型回复（共 {result.model_calls} 条）。",
    )


def evidence(result: Bisection) -> Text:
    """The fresh continuations on both sides of the named reply."""
    before, after = result.before, result.after
    return Text(
        f"Continued from just before it, {before.passed} of {before.trials} trials passed. "
        f"From just after it, {after.passed} of {after.trials}.",
        f"从它之前续跑，{before.trials} 次中通过 {before.passed} 次；"
        f"从它之后续跑，{after.trials} 次中通过 {after.passed} 次。",
    )


def alternatives(result: Bisection) -> Table:
    return Table(
        Text("What passing trials did in its place", "通过的试验在此处的做法"),
        [Text("Reply", "回复"), Text("Trials", "试验数")],
        [[each.reply, str(each.trials)] for each in result.instead],
        numeric=(1,),
    )


def continuations(result: Bisection) -> Table:
    return Table(
        Text("All continuations", "全部续跑"),
        [Text("Replies kept", "保留的回复数"), _PASSED],
        [[str(kept), _share(each)] for kept, each in result.by_replies_kept.items()],
        numeric=(0, 1),
    )


def spending(result: Bisection) -> Text:
    return Text(
        f"Trials: {result.trials}. Live model calls: {result.live_calls}.",
        f"试验 {result.trials} 次，实时模型调用 {result.live_calls} 次。",
    )


def bisect_page(result: Bisection) -> Page:
    blocks: list[Block] = [BLANK, line(strong(headline(result)))]
    if result.reply is not None:
        blocks += [line(result.reply, indent=2), line(evidence(result)), alternatives(result)]
    return Page(
        title=dotted([strong(Text("Bisect", "二分定位")), result.run, result.trial]),
        blocks=[*blocks, continuations(result)],
        warnings=result.warnings,
        footer=[BLANK, line(muted(spending(result)))],
    )


def _share(count: Count) -> str:
    return f"{count.passed}/{count.trials}"
