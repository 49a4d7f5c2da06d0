"""A calibration, and the judge's preference between two runs, in the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from roadtest.core.escape import one_line
from roadtest.core.text import Lang, Text, joined
from roadtest.report import words
from roadtest.report.agreement import figure_table
from roadtest.report.tables import Table
from roadtest.report.terminal.pen import Pen
from roadtest.report.words import Badge, Words

if TYPE_CHECKING:
    from roadtest.review.calibration import Calibration
    from roadtest.review.preference import Preference

_SHOWN = 10
_SUBJECTS = {
    "judge": Text("The judge against people", "评审模型与人工标注的对比"),
    "rules": Text("Programmed checks against people", "程序检查与人工标注的对比"),
    "verdict": Text("Verdicts against people", "自动判定与人工标注的对比"),
}
_REASON = Text("Reason", "理由")


def print_calibration(console: Console, result: "Calibration", lang: Lang = "en") -> None:
    pen = Pen(console, lang)
    about: list[Words] = [result.source, *([f" · {result.judge}"] if result.judge else [])]
    if result.positive not in (None, "pass"):
        about.append(Text(f" · {result.positive!r} is a pass", f" · {result.positive!r} 表示通过"))
    pen.line(*((part, "bold") for part in about))
    pen.table(figure_table(_SUBJECTS[result.subject], result.figures))
    pen.table(_disagreements(result))
    for title, ids in (
        (Text("Right before, and not now", "之前正确、现在不再正确"), result.regressions),
        (Text("Wrong before, and right now", "之前错误、现在正确"), result.fixes),
    ):
        if ids:
            pen.heading(title, f" ({len(ids)})")
            pen.line(words.listed(ids, _SHOWN), indent=1)
    _print_warnings(pen, result.warnings)
    if result.trusted:
        basis = Text(f" on {result.n:,} labels", f"（依据 {result.n:,} 条标注）")
        pen.line((Badge(Text("Trusted", "可信"), "good"), "bold"), basis)
    else:
        pen.line((Badge(Text("Not trusted", "尚不可信"), "bad"), "bold"), words.COLON, joined(result.reasons))


def _disagreements(result: "Calibration") -> Table:
    shown, n = result.disagreements[:_SHOWN], len(result.disagreements)
    rows: list[list[Words]] = [
        [
            one_line(each.item, 60),
            each.human,
            Badge(words.chain(each.automatic), "bad") if each.false_pass else each.automatic,
            one_line(" | ".join(filter(None, (each.reason, each.note))), 200),
        ]
        for each in shown
    ]
    headers: list[Words] = [Text("Item", "条目"), Text("People", "人工"), Text("Automatic", "自动"), _REASON]
    width = 4 if any(row[3] for row in rows) else 3
    rest = words.chain(words.more(n - _SHOWN), Text("; --json lists all", "，--json 列出全部")) if n > _SHOWN else None
    return Table(
        Text(f"Disagreements ({n})", f"分歧（{n}）"), headers[:width], [row[:width] for row in rows], note=rest
    )


def print_preference(console: Console, result: "Preference", lang: Lang = "en") -> None:
    pen = Pen(console, lang)
    new, old = result.candidate, result.base
    pen.line((Text(f"{new} against {old}", f"{new} 对比 {old}"), "bold"), (f" · {result.criterion}", "dim"))
    pen.line(
        Text(
            f"{result.wins} won · {result.losses} lost · {result.ties} tied, {result.flips} of them by a flip",
            f"胜 {result.wins} · 负 {result.losses} · 平 {result.ties}（其中 {result.flips} 对因换序后结论改变）",
        )
    )
    figures = {name: getattr(result, name) for name in ("win_rate", "order_consistency", "first_position_rate")}
    pen.table(figure_table(Text("The judge's preference", "评审模型的偏好"), figures))
    lost: list[list[Words]] = [[p.candidate, one_line(p.reason, 200)] for p in result.pairs if p.winner == "base"]
    title = Text(f"Where {new} (B) lost to {old} (A)", f"{new}（B）不如 {old}（A）之处")
    rest = words.more(len(lost) - _SHOWN) if len(lost) > _SHOWN else None
    pen.table(Table(title, [Text("Trial", "试验"), _REASON], lost[:_SHOWN], note=rest))
    _print_warnings(pen, result.warnings)
    if result.preferred == "inconclusive":
        pen.line((Text("Inconclusive: this data shows no preference", "无显著差异：现有数据看不出偏好"), "bold"))
    else:
        name = new if result.preferred == "candidate" else old
        pen.line((Text(f"The judge prefers {name}", f"评审模型更偏好 {name}"), "bold"))


def _print_warnings(pen: Pen, warnings: Sequence[Text]) -> None:
    pen.line()
    for warning in warnings:
        pen.line(warning, lead=("! ", "yellow"))
