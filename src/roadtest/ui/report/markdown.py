"""Writes a page as Markdown that fits in a pull-request comment."""

from collections.abc import Iterable, Iterator, Sequence

from roadtest.core.escape import code_block, code_span, prose
from roadtest.core.text import Lang, Text, cut
from roadtest.ui.report import view, words
from roadtest.ui.report.timeline import plain_steps
from roadtest.ui.report.view import Block, Inline, Page, Span
from roadtest.ui.report.words import Words, say

MAX_BYTES = 60_000
"""GitHub takes 65,536 characters, and the workflow may want to add a link."""

_ICONS = {"passed": "✅", "blocked": "⛔", "undecided": "⚠️"}
_MAX_ROWS = 40
_LEFT_OUT = Text("Some parts were left out to fit a comment.", "为适应评论的长度限制，部分内容已省略。")


def render_markdown(page: Page, lang: Lang) -> str:
    """Returns the page, decision first. A part that would take it past `MAX_BYTES` is left out, with a note."""
    writer = _MarkdownWriter(lang)
    footer, note = list(writer.blocks(page.footer)), _LEFT_OUT.say(lang)
    room = MAX_BYTES - len("\n\n".join([note, *footer, ""]).encode())
    kept, all_fit = [], True
    for part in filter(None, writer.body(page)):
        if (size := len(part.encode()) + 2) <= room:
            kept.append(part)
            room -= size
        else:
            all_fit = False
    return "\n\n".join([*kept, *([] if all_fit else [note]), *footer]) + "\n"


class _MarkdownWriter:
    """Turns blocks into pieces of Markdown that each stand alone, so that any can be left out."""

    def __init__(self, lang: Lang) -> None:
        self._lang = lang

    def body(self, page: Page) -> Iterator[str]:
        if page.decision:
            yield from self._decision(page.decision)
        yield self._inline(page.title)
        yield self._tiles(page.totals)
        yield self._bullets([words.chain("⚠️ ", each) for each in page.warnings], 5)
        yield from self.blocks(page.blocks)

    def blocks(self, blocks: Iterable[Block]) -> Iterator[str]:
        for block in blocks:
            match block:
                case view.Line():
                    yield self._inline([block.lead, *block.parts])
                case view.Bullets():
                    yield self._bullets(block.items, _MAX_ROWS)
                case view.Command():
                    yield code_block(cut(block.text, 2000), "sh")
                case view.Code() | view.Diff() if block.lines:
                    yield code_block("\n".join(cut(say(each, self._lang), 1000) for each in block.lines))
                case view.Table():
                    yield self._table(block)
                case view.Tiles():
                    yield self._tiles(block.tiles)
                case view.Steps() if not block.folded:
                    yield code_block(plain_steps(block.timeline, self._lang))
                case view.Item():
                    yield self._joined([f"#### {self._inline(block.title)}", *self.blocks(block.blocks)])
                case view.Section() if block.folded:
                    if body := self._joined(self.blocks(block.blocks)):
                        yield f"<details><summary>{self._text(block.title)}</summary>\n\n{body}\n\n</details>"
                case view.Section() if block.blocks:
                    yield f"### {self._text(block.title)}"
                    yield from self.blocks(block.blocks)

    def _decision(self, decision: view.Decision) -> Iterator[str]:
        title = words.chain(decision.badge, words.COLON, decision.meaning)
        yield f"## {_ICONS[decision.gate.status]} {self._text(title)}"
        reasons = []
        for reason in decision.reasons[:_MAX_ROWS]:
            reasons.append(f"- {self._text(reason.text, 500)}")
            if reason.next_step:
                reasons.append(f"  - {self._text(words.chain(words.NEXT_STEP, reason.next_step), 500)}")
        if rest := len(decision.gate.reasons) - len(decision.reasons[:_MAX_ROWS]):
            reasons.append(f"- {self._text(words.more(rest))}")
        yield "\n".join(reasons)
        if decision.conclusion:
            yield f"> {self._text(decision.conclusion, 600)}"

    def _tiles(self, tiles: Sequence[view.Tile]) -> str:
        titles = [self._text(tile.title) for tile in tiles]
        cells = [f"**{self._text(x.value)}**" + (f" ({self._text(x.basis)})" if x.basis else "") for x in tiles]
        return "\n".join(map(_row, (titles, ["---"] * len(cells), cells))) if tiles else ""

    def _table(self, table: view.Table) -> str:
        if not (table.rows or table.note):
            return ""
        parts = [f"#### {self._text(table.title)}"]
        if table.rows:
            rule = ["--:" if place in table.numeric else "---" for place in range(len(table.headers))]
            header, *rows = ([self._text(x, 200) for x in row] for row in (table.headers, *table.rows[:_MAX_ROWS]))
            parts.append("\n".join(map(_row, (header, rule, *rows))))
        if len(table.rows) > _MAX_ROWS:
            parts.append(self._text(words.more(len(table.rows) - _MAX_ROWS)))
        if table.note:
            parts.append(self._text(table.note, 1000))
        return self._joined(parts)

    def _bullets(self, items: Sequence[Words], limit: int) -> str:
        shown = [*items[:limit], words.more(len(items) - limit)] if len(items) > limit else items
        return "\n".join(f"- {self._text(each, 500)}" for each in shown)

    def _inline(self, parts: Sequence[Inline]) -> str:
        """Joins the parts of a line. Neighbours are escaped together, since a mention could span two of them."""
        pieces, pending = [], ""
        for part in parts:
            text = say(part.words if isinstance(part, Span) else part, self._lang)
            if isinstance(part, Span) and part.style == "code":
                pieces += [prose(pending, 600), code_span(text)]
                pending = ""
            else:
                pending += text
        return " ".join(filter(None, [*pieces, prose(pending, 600)]))

    def _text(self, text: Words, limit: int = 300) -> str:
        return prose(say(text, self._lang), limit)

    @staticmethod
    def _joined(parts: Iterable[str]) -> str:
        return "\n\n".join(filter(None, parts))


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
