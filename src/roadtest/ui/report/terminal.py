"""Prints a page to a console. No text is ever read as markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as RichTable
from rich.text import Text as RichText

from roadtest.core.escape import one_line, visible
from roadtest.core.text import Lang, Text
from roadtest.core.trial import Finding
from roadtest.ui.report import figures, view, words
from roadtest.ui.report.timeline import Entry, Timeline, finding_badge
from roadtest.ui.report.view import Block, Inline, Page, Span, muted, strong
from roadtest.ui.report.words import Badge, say

_STYLES = {
    "strong": "bold",
    "muted": "dim",
    "code": "cyan",
    "good": "green",
    "bad": "red",
    "warn": "yellow",
    "plain": "dim",
}
_ASCII = str.maketrans({"✓": "+", "✗": "x", "→": "->", "←": "<-", "·": "|", "…": "...", "–": "-", "█": "#", "░": "."})
_MAX_FIXED_COLUMN = 26
_MIN_WRAPPED_COLUMN = 10
_STEP_MARGIN = 7
_SEE_ALL = Text("; --html and --json hold them all", "；完整内容见 --html 或 --json")


def print_page(console: Console, page: Page, lang: Lang = "en") -> None:
    ConsoleWriter(console, lang).page(page)


@dataclass(frozen=True, slots=True)
class ConsoleWriter:
    console: Console
    lang: Lang

    def page(self, page: Page) -> None:
        if page.title:
            self._line(*page.title)
        self._blocks(page.blocks, 0)
        if page.warnings or page.totals:
            self._line()
        self._blocks(map(view.warning, page.warnings), 0)
        if page.totals:
            self._tiles(page.totals)
        if page.decision:
            self._decision(page.decision)
        self._blocks(page.footer, 0)

    def _blocks(self, blocks: Iterable[Block], indent: int) -> None:
        for block in blocks:
            match block:
                case view.Line():
                    self._line(*block.parts, indent=indent + block.indent, lead=block.lead)
                case view.Bullets():
                    self._blocks((view.line(item, lead=muted("→ ")) for item in block.items), indent)
                case view.Command():
                    self._unwrapped(indent + block.indent, muted("$ "), Span(one_line(block.text, 5000), "code"))
                case view.Code():
                    for code in block.lines:
                        self._unwrapped(indent + 2, Span(code, "code"))
                case view.Diff():
                    self._diff(block, indent + 2)
                case view.Table():
                    self._table(block)
                case view.Tiles():
                    self._tiles(block.tiles)
                case view.Steps() if not block.folded:
                    self._timeline(block.timeline)
                case view.Item():
                    self._item(block, indent)
                case view.Section() if block.blocks:
                    self._section(block, indent)

    def _section(self, section: view.Section, indent: int) -> None:
        self._heading(section.title)
        shown = section.blocks[: section.terminal_limit]
        self._blocks(shown, indent)
        if rest := len(section.blocks) - len(shown):
            self._line(muted(words.more(rest)), muted(_SEE_ALL), indent=1)

    def _item(self, item: view.Item, indent: int) -> None:
        if item.lead:
            self._line()
            self._line(*item.title, indent=indent, lead=item.lead)
            self._blocks(item.blocks, indent + self._styled(item.lead).cell_len)
        else:
            self._line(*item.title, indent=indent + 1)
            self._blocks(item.blocks, indent + 3)

    def _decision(self, decision: view.Decision) -> None:
        colour = _STYLES[decision.badge.tone]
        name = self._printable(f" {say(decision.badge, self.lang).upper()} ")
        meaning = self._printable(decision.meaning.say(self.lang))
        self._line()
        self._wrap(RichText.assemble((name, f"bold reverse {colour}"), " ", (meaning, f"bold {colour}")), RichText())
        for reason in decision.reasons:
            self._line(
                reason.text, indent=1, lead=Span("✗ ", "bad") if reason.state == "broken" else Span("? ", "warn")
            )
            if reason.next_step:
                self._line(reason.next_step, indent=3, lead=muted(words.NEXT_STEP))
        if decision.left_out:
            self._line(muted(words.more(len(decision.left_out))), indent=3)
        for threshold in decision.gate.thresholds:
            if threshold.outcome == "met":
                self._line(muted(threshold.text), indent=1, lead=Span("✓ ", "good"))
            elif threshold.outcome == "skipped":
                self._line(muted(threshold.text), indent=1, lead=muted("- "))
        if decision.conclusion:
            self._line(strong(decision.conclusion), indent=1, lead=strong("→ "))

    def _tiles(self, tiles: Sequence[view.Tile]) -> None:
        """Prints as many figures on a line as fit, and never splits one."""
        row: list[Inline] = []
        for tile in tiles:
            parts: list[Inline] = [tile.title, " ", strong(tile.value)]
            if tile.basis:
                parts.append(muted(words.chain(" (", tile.basis, ")")))
            if row and self._styled(*row, *parts).cell_len + 3 > self.console.width:
                self._line(*row)
                row = []
            row += [muted(" · "), *parts] if row else parts
        self._line(*row)

    def _diff(self, diff: view.Diff, indent: int) -> None:
        styles: dict[str, view.Style] = {"+": "bad", "-": "good"} if diff.of_check else {"+": "good", "-": "bad"}
        for text in diff.lines:
            self._line(Span(text, styles.get(text[:1], "warn")), indent=indent)

    def _table(self, table: view.Table) -> None:
        if table.rows or table.note:
            self._heading(table.title)
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", padding=(0, 1, 0, 0))
        for place, (header, width) in enumerate(zip(table.headers, self._fixed_widths(table), strict=True)):
            justify: JustifyMethod = "right" if place in table.numeric else "left"
            grid.add_column(self._styled(header), justify=justify, overflow="fold", width=width)
        for row in table.rows:
            grid.add_row(*map(self._styled, row))
        if table.rows:
            self.console.print(grid)
        if table.note:
            self._line(muted(table.note), indent=1)

    def _fixed_widths(self, table: view.Table) -> list[int | None]:
        """Gives columns of figures and short names their full width, if there is room, so that only sentences wrap."""
        widths: list[int | None] = []
        for place, column in enumerate(zip(table.headers, *table.rows, strict=True)):
            header, *cells = (self._styled(each).plain for each in column)
            widest = max(map(cell_len, [*header.split(), *cells]), default=0)
            unbreakable = place in table.numeric or not any(" " in cell for cell in cells)
            widths.append(widest if unbreakable and widest <= _MAX_FIXED_COLUMN else None)
        fits = sum((width or _MIN_WRAPPED_COLUMN) + 2 for width in widths) <= self.console.width
        return widths if fits else [None] * len(widths)

    def _timeline(self, timeline: Timeline) -> None:
        for entry in timeline.entries:
            self._step(entry)
        if timeline.entries and (timeline.findings or timeline.notes):
            self._line()
        for finding in timeline.findings:
            self._finding(finding, 0)
        self._blocks(map(view.warning, timeline.notes), 0)

    def _step(self, entry: Entry) -> None:
        label = words.chain(entry.speaker or f"{entry.number!s:>4}.")
        label = words.chain(label, " " * max(_STEP_MARGIN - self._styled(label).cell_len, 1))
        parts: list[Inline] = [entry.title]
        if entry.kind in ("tool", "model"):
            parts = [Span(entry.title, "code" if entry.kind == "tool" else "muted")]
        for mark in entry.marks:
            parts += ["  ", Badge(words.chain("[", mark, "]"), mark.tone)]
        if entry.seconds is not None and entry.seconds >= 0.05:
            parts.append(muted(f"  {figures.seconds(entry.seconds)}"))
        self._line(*parts, lead=muted(label) if entry.kind in ("tool", "model") else strong(label))
        if entry.body:
            self._line(Span(entry.body, "bad" if entry.failed else "muted"), indent=_STEP_MARGIN, lead=muted("→ "))
        if entry.hidden:
            self._line(muted(words.chain(words.HIDDEN, words.COLON, entry.hidden)), indent=_STEP_MARGIN + 2)
        for finding in entry.findings:
            self._finding(finding, _STEP_MARGIN)

    def _finding(self, finding: Finding, indent: int) -> None:
        badge = finding_badge(finding)
        mark = Badge(words.chain("? " if finding.unevaluated else "✗ "), badge.tone)
        self._line(strong(badge), words.COLON, finding.text, indent=indent, lead=mark)
        self._diff(view.Diff(finding.diff, of_check=True), indent + 4)

    def _heading(self, title: Text) -> None:
        self._line()
        self._line(strong(title))

    def _line(self, *parts: Inline, indent: int = 0, lead: Inline = "") -> None:
        self._wrap(self._styled(*parts), RichText(" " * indent) + self._styled(lead))

    def _wrap(self, text: RichText, prefix: RichText) -> None:
        """Prints text wrapped to the console. Later lines start under the first one's text, clear of `prefix`."""
        margin = prefix.cell_len
        for row in text.wrap(self.console, max(self.console.width - margin, 20), overflow="fold"):
            row = prefix + row
            row.rstrip()
            self.console.print(row, soft_wrap=True)
            prefix = RichText(" " * margin)

    def _unwrapped(self, indent: int, *parts: Inline) -> None:
        """Prints one line however long it is, so that it can be copied."""
        self.console.print(self._styled(" " * indent, *parts), soft_wrap=True)

    def _styled(self, *parts: Inline) -> RichText:
        text = RichText()
        for part in parts:
            content = part.words if isinstance(part, Span) else part
            styles = [_STYLES[content.tone]] if isinstance(content, Badge) else []
            styles += [_STYLES[part.style]] if isinstance(part, Span) else []
            text.append(self._printable(say(content, self.lang)), " ".join(styles))
        return text

    def _printable(self, text: str) -> str:
        """Spells out control characters, and whatever the console's encoding lacks."""
        text, encoding = visible(text), self.console.encoding
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        return text
