"""Writes to a console without ever reading text as markup."""

from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table as Grid
from rich.text import Text as Styled

from roadtest.core.escape import one_line, visible
from roadtest.core.text import Lang
from roadtest.report.tables import Table
from roadtest.report.words import Badge, Tone, Words, say

STYLES: dict[Tone, str] = {"good": "green", "bad": "red", "warn": "yellow", "plain": "dim"}

Part = Words | tuple[Words, str]
"""Words, or words and their style."""

_SHORT = 26
_WRAPPED = 10
_ASCII = str.maketrans({"✓": "+", "✗": "x", "→": "->", "←": "<-", "·": "|", "…": "...", "–": "-", "█": "#", "░": "."})


@dataclass(frozen=True, slots=True)
class Pen:
    console: Console
    lang: Lang = "en"

    def line(self, *parts: Part, indent: int = 0, lead: Part = "") -> None:
        """Wraps to the console. Later lines start under the first one's text, clear of `lead`."""
        first = Styled(" " * indent) + self.styled(lead)
        margin = first.cell_len
        for row in self.styled(*parts).wrap(self.console, max(self.console.width - margin, 20), overflow="fold"):
            row = first + row
            row.rstrip()
            self.console.print(row, soft_wrap=True)
            first = Styled(" " * margin)

    def heading(self, *parts: Words) -> None:
        self.line()
        self.line(*((part, "bold") for part in parts))

    def command(self, text: str, indent: int = 0) -> None:
        """On one line however long, so that it can be copied."""
        self.console.print(self.styled(" " * indent, ("$ ", "dim"), (one_line(text, 5000), "cyan")), soft_wrap=True)

    def diff(self, lines: list[str], indent: int, *, check: bool = True) -> None:
        """Of a check, where `+` is what went wrong; or else of the state."""
        colours = {"+": "red", "-": "green"} if check else {"+": "green", "-": "red"}
        for line in lines:
            self.line((line, colours.get(line[:1], "yellow")), indent=indent)

    def table(self, table: Table) -> None:
        if table.rows or table.note:
            self.heading(table.title)
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", padding=(0, 1, 0, 0))
        for place, (header, width) in enumerate(zip(table.headers, self._kept_widths(table), strict=True)):
            justify: JustifyMethod = "right" if place in table.numeric else "left"
            grid.add_column(self.styled(header), justify=justify, overflow="fold", width=width)
        for row in table.rows:
            grid.add_row(*map(self.styled, row))
        if table.rows:
            self.console.print(grid)
        if table.note:
            self.line((table.note, "dim"), indent=1)

    def _kept_widths(self, table: Table) -> list[int | None]:
        """Where there is room, figures and short names keep their width, so that sentences are what wraps."""
        widths: list[int | None] = []
        for place, column in enumerate(zip(table.headers, *table.rows, strict=True)):
            header, *cells = (self.styled(each).plain for each in column)
            widest = max(map(cell_len, [*header.split(), *cells]), default=0)
            whole = place in table.numeric or not any(" " in cell for cell in cells)
            widths.append(widest if whole and widest <= _SHORT else None)
        fits = sum((width or _WRAPPED) + 2 for width in widths) <= self.console.width
        return widths if fits else [None] * len(widths)

    def styled(self, *parts: Part) -> Styled:
        text = Styled()
        for part in parts:
            words, style = part if isinstance(part, tuple) else (part, "")
            tone = STYLES[words.tone] if isinstance(words, Badge) else ""
            text.append(self._printable(say(words, self.lang)), f"{tone} {style}".strip())
        return text

    def _printable(self, text: str) -> str:
        text, encoding = visible(text), self.console.encoding
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            return text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        return text


def dotted(parts: list[Part]) -> list[Part]:
    """The parts with a dot between them."""
    return [each for part in parts for each in ((" · ", "dim"), part)][1:]
