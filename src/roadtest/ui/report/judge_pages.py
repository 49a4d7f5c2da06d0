"""The pages of a judge's calibration, and of its preference between two runs."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from roadtest.analysis.results import Metric
from roadtest.analysis.wording import percent
from roadtest.core.escape import one_line
from roadtest.core.text import Text, joined, verbatim
from roadtest.store.reviewers import ANONYMOUS
from roadtest.ui.report import words
from roadtest.ui.report.tables import INTERVAL
from roadtest.ui.report.view import BLANK, Block, Inline, Page, Section, Table, line, muted, strong, warning
from roadtest.ui.report.words import Badge, Words

if TYPE_CHECKING:
    from roadtest.production.review.figures import Calibration
    from roadtest.production.review.people import PeopleAgreement
    from roadtest.production.review.preference import Preference

_MAX_ROWS = 10
_SUBJECTS = {
    "judge": Text("The judge against people", "评审模型与人工标注的对比"),
    "rules": Text("Programmed checks against people", "程序检查与人工标注的对比"),
    "verdict": Text("Verdicts against people", "自动判定与人工标注的对比"),
}
_REASON = Text("Reason", "理由")
_TITLES = {
    "agreement": Text("Agreement", "一致率"),
    "kappa": Text("Cohen's kappa", "kappa 系数"),
    "precision": Text("Precision", "精确率"),
    "recall": Text("Recall", "召回率"),
    "false_pass_rate": Text("False passes", "误放率"),
    "order_consistency": Text("Same in both orders", "换序一致率"),
    "first_position_rate": Text("Chose the first shown", "选择靠前一项的比例"),
    "length_bias": Text("Length bias", "长度偏差"),
    "win_rate": Text("Candidate's win rate", "候选版本胜率"),
}


def figure_table(title: Text, figures: Mapping[str, Metric]) -> Table:
    rows: list[list[Words]] = [
        [_TITLES[name], _amount(name, each.value), _range(name, each), f"{each.n:,}"]
        for name, each in figures.items()
        if each.value is not None
    ]
    return Table(title, [Text("Figure", "指标"), Text("Value", "数值"), INTERVAL, "n"], rows, (1, 2, 3))


def _amount(name: str, value: float) -> str:
    return f"{value:.2f}" if name == "kappa" else f"{value:+.0%}" if name == "length_bias" else percent(value)


def _range(name: str, metric: Metric) -> Text:
    low, high = _amount(name, metric.low or 0), _amount(name, metric.high or 0)
    return Text(f"{low} to {high}", f"{low} 至 {high}")


def calibration_page(result: "Calibration") -> Page:
    title: list[Inline] = [strong(result.source)]
    if result.judge:
        title.append(strong(f" · {result.judge}"))
    if result.positive not in (None, "pass"):
        title.append(strong(Text(f" · {result.positive!r} is a pass", f" · {result.positive!r} 表示通过")))
    blocks: list[Block] = [figure_table(_SUBJECTS[result.subject], result.figures), _disagreements(result)]
    if result.people:
        blocks.append(people_table(result.people))
    for heading, ids in (
        (Text("Right before, and not now", "之前正确、现在不再正确"), result.regressions),
        (Text("Wrong before, and right now", "之前错误、现在正确"), result.fixes),
    ):
        if ids:
            blocks.append(
                Section(words.chain(heading, f" ({len(ids)})"), [line(words.listed(ids, _MAX_ROWS), indent=1)])
            )
    if result.trusted:
        basis = Text(f" on {result.n:,} labels", f"（依据 {result.n:,} 条标注）")
        verdict = line(strong(Badge(Text("Trusted", "可信"), "good")), basis)
    else:
        verdict = line(strong(Badge(Text("Not trusted", "尚不可信"), "bad")), words.COLON, joined(result.reasons))
    return Page(title=title, blocks=[*blocks, BLANK, *map(warning, result.warnings), verdict])


def reviewer_name(name: str) -> Text:
    """Shows a reviewer's name, or says that they gave none."""
    if anonymous := re.fullmatch(f"{ANONYMOUS}([0-9a-f]{{8}})", name):
        return Text(name, f"匿名-{anonymous[1]}")
    return verbatim(name) if name else Text("(no name)", "（未署名）")


def people_table(people: "PeopleAgreement") -> Table:
    """Tabulates the agreement of each pair of reviewers."""
    rows: list[list[Words]] = [
        [
            joined(map(reviewer_name, pair.reviewers), " and ", " 与 "),
            f"{pair.agreed:,}/{pair.n:,} ({percent(pair.agreed / pair.n)})",
            words.UNKNOWN if pair.kappa is None else _amount("kappa", pair.kappa),
        ]
        for pair in people.pairs
    ]
    left = people.n - people.agreed - people.settled
    note = Text(
        f"People agree on {people.agreed:,} of {people.n:,} trials that two or more of them passed or failed. "
        f"Settled: {people.settled:,}. To settle: {left:,}.",
        f"至少两人给出明确判定的 {people.n:,} 次试验中，{people.agreed:,} 次意见一致。"
        f"已裁定 {people.settled:,} 次，待裁定 {left:,} 次。",
    )
    headers: list[Words] = [Text("Reviewers", "复核人"), _TITLES["agreement"], _TITLES["kappa"]]
    return Table(Text("Agreement between people", "复核人之间的一致性"), headers, rows, (1, 2), note=note)


def _disagreements(result: "Calibration") -> Table:
    shown, n = result.disagreements[:_MAX_ROWS], len(result.disagreements)
    rows: list[list[Words]] = [
        [
            one_line(each.item, 60),
            each.human,
            Badge(words.chain(each.automatic), "bad") if each.false_pass else each.automatic,
            one_line(" | ".join(filter(None, (each.reason.en, each.note))), 200),
        ]
        for each in shown
    ]
    headers: list[Words] = [Text("Item", "条目"), Text("People", "人工"), Text("Automatic", "自动"), _REASON]
    width = 4 if any(row[3] for row in rows) else 3
    rest = (
        words.chain(words.more(n - _MAX_ROWS), Text("; --json lists all", "，--json 列出全部"))
        if n > _MAX_ROWS
        else None
    )
    return Table(
        Text(f"Disagreements ({n})", f"分歧（{n}）"), headers[:width], [row[:width] for row in rows], note=rest
    )


def preference_page(result: "Preference") -> Page:
    new, old = result.candidate, result.base
    score = Text(
        f"{result.wins} won · {result.losses} lost · {result.ties} tied, {result.flips} of them by a flip",
        f"胜 {result.wins} · 负 {result.losses} · 平 {result.ties}（其中 {result.flips} 对因换序后结论改变）",
    )
    figures = {name: getattr(result, name) for name in ("win_rate", "order_consistency", "first_position_rate")}
    lost: list[list[Words]] = [[p.candidate, one_line(p.reason, 200)] for p in result.pairs if p.winner == "base"]
    lost_title = Text(f"Where {new} (B) lost to {old} (A)", f"{new}（B）不如 {old}（A）之处")
    rest = words.more(len(lost) - _MAX_ROWS) if len(lost) > _MAX_ROWS else None
    if result.preferred == "inconclusive":
        verdict = Text("Inconclusive: this data shows no preference", "无显著差异：现有数据看不出偏好")
    else:
        name = new if result.preferred == "candidate" else old
        verdict = Text(f"The judge prefers {name}", f"评审模型更偏好 {name}")
    return Page(
        title=[strong(Text(f"{new} against {old}", f"{new} 对比 {old}")), muted(f" · {result.criterion}")],
        blocks=[
            line(score),
            figure_table(Text("The judge's preference", "评审模型的偏好"), figures),
            Table(lost_title, [Text("Trial", "试验"), _REASON], lost[:_MAX_ROWS], note=rest),
            BLANK,
            *map(warning, result.warnings),
            line(strong(verdict)),
        ],
    )
