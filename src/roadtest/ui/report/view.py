"""The one view model. A command's result becomes a `Page`, which the terminal, Markdown and HTML writers render."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from roadtest.analysis.results import Gate, Obligation
from roadtest.core.text import Text
from roadtest.ui.report.timeline import Timeline
from roadtest.ui.report.words import Badge, Words

Style = Literal["strong", "muted", "code", "good", "bad", "warn"]


@dataclass(frozen=True, slots=True)
class Span:
    """Words with emphasis. A writer may ignore a style that its format lacks."""

    words: Words
    style: Style


Inline = Words | Span


def strong(words: Words) -> Span:
    return Span(words, "strong")


def muted(words: Words) -> Span:
    return Span(words, "muted")


def dotted(parts: Sequence[Inline]) -> list[Inline]:
    """Returns the parts with a dot between each two."""
    return [each for part in parts for each in (muted(" · "), part)][1:]


@dataclass(frozen=True, slots=True)
class Line:
    """A paragraph. One with no parts is a blank line in the terminal, and nothing elsewhere."""

    parts: Sequence[Inline] = ()
    lead: Inline = ""
    """A marker or label in front. The terminal wraps the text clear of it."""
    indent: int = 0
    """Columns of indentation, in the terminal only."""


def line(*parts: Inline, lead: Inline = "", indent: int = 0) -> Line:
    return Line(parts, lead, indent)


def warning(*parts: Inline) -> Line:
    return Line(parts, Span("! ", "warn"))


BLANK = Line()


@dataclass(frozen=True, slots=True)
class Bullets:
    items: Sequence[Words]


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command to copy."""

    text: str
    indent: int = 0


@dataclass(frozen=True, slots=True)
class Code:
    """Lines to show or paste exactly as they are."""

    lines: Sequence[Words]


@dataclass(frozen=True, slots=True)
class Diff:
    lines: Sequence[str]
    of_check: bool
    """It sets expected against actual, so `+` is what went wrong. Otherwise it sets a state before against after."""


@dataclass(frozen=True, slots=True)
class Table:
    title: Text
    headers: list[Words]
    rows: list[list[Words]]
    numeric: tuple[int, ...] = ()
    """The columns to align on the right."""
    note: Text | None = None


@dataclass(frozen=True, slots=True)
class Tile:
    """One headline figure."""

    title: Text
    value: Words
    basis: Text | None = None
    """The denominator and interval."""


@dataclass(frozen=True, slots=True)
class Tiles:
    tiles: Sequence[Tile]


@dataclass(frozen=True, slots=True)
class Chart:
    """A line chart. Only HTML draws it, so a table on the page must hold the same figures."""

    title: Text
    points: Sequence[tuple[str, float, str]]
    """Each point's label, its value, and that value as text."""


@dataclass(frozen=True, slots=True)
class Steps:
    """A trial, step by step."""

    timeline: Timeline
    state_changes: Sequence[str] = ()
    folded: bool = False
    """HTML shows it on a click, and the other formats leave it out."""


@dataclass(frozen=True, slots=True)
class Item:
    """One thing that was found, such as a cause of failure, a weakness or a cluster of bad cases."""

    title: Sequence[Inline]
    blocks: Sequence["Block"]
    lead: Inline = ""
    """A marker in front of the title. Items without one are printed as a compact list."""


@dataclass(frozen=True, slots=True)
class Section:
    """Blocks under a heading. A section with no blocks is not shown."""

    title: Text
    blocks: Sequence["Block"]
    folded: bool = False
    """Markdown and HTML show it on a click."""
    terminal_limit: int | None = None
    """The terminal prints at most this many blocks, and says how many more there are."""


Block = Line | Bullets | Command | Code | Diff | Table | Tiles | Chart | Steps | Item | Section


@dataclass(frozen=True, slots=True)
class Decision:
    """A gate's decision, with what is broken and what is open."""

    gate: Gate
    badge: Badge
    meaning: Text
    conclusion: Text | None = None
    """What to fix first."""
    max_broken: int | None = None
    """Show at most this many broken obligations. Open ones are always shown, each with its next step."""

    @property
    def reasons(self) -> list[Obligation]:
        """The broken and open obligations to show."""
        return [each for each in self.gate.reasons if each not in self.left_out]

    @property
    def left_out(self) -> list[Obligation]:
        broken = [each for each in self.gate.reasons if each.state == "broken"]
        return [] if self.max_broken is None else broken[self.max_broken :]


@dataclass(frozen=True, slots=True, kw_only=True)
class Page:
    """What a command shows.

    The terminal prints the decision last, where the eye is when a command ends. Markdown and HTML put it first.
    """

    title: Sequence[Inline] = ()
    blocks: Sequence[Block] = ()
    warnings: Sequence[Text] = ()
    totals: Sequence[Tile] = ()
    """Figures that are shown next to the decision."""
    decision: Decision | None = None
    footer: Sequence[Block] = ()
    """Blocks that come last in every format."""


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def trial_path(run_id: str, trial_id: str) -> str:
    return f"{run_path(run_id)}/trials/{quote(trial_id, safe='', errors='surrogatepass')}"
