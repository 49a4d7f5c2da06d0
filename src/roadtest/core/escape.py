"""Escapes and shortens users' text, so that it stays text in a terminal, a shell, a spreadsheet and Markdown."""

import os
import re
import shlex

from roadtest.core.text import cut
from roadtest.core.trace import ToolStep
from roadtest.core.values import show

_HIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BARE_WORD = re.compile(r"[\w./-][\w%+=:./-]*")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_AUTOLINKED = re.compile(
    r"""
      (?<=@)(?<![a-z0-9]@)(?=\w)      # a mention
    | (?<=@)(?=[\w-]+\.\w)            # an address
    | (?<=[#!])(?=\d) | (?<=GH-)(?=\d)  # an issue or a merge request
    | (?<=:)(?=//|[a-z][\w+-]*:)      # a link or an emoji
    | (?<=www)(?=\.)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def visible(text: str) -> str:
    """Spells out control characters, direction overrides and lone surrogates. Newlines and tabs stay.

    The result is safe in a terminal, valid in XML, and can be encoded as UTF-8.
    """
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 300) -> str:
    """Makes text one short, printable line."""
    return cut(visible(re.sub(r"[ \t\r\n]+", " ", text).strip(" ")), limit)


def call_text(step: ToolStep, chars: int = 160) -> str:
    """Writes a call as `refund(order_id="A123")`. Arguments that were not captured are shown as `?`."""
    if step.args is None:
        return f"{step.tool}(?)"
    return f"{step.tool}({cut(', '.join(f'{key}={show(value, chars)}' for key, value in step.args.items()), chars)})"


def command(*words: str) -> str:
    """Writes a `roadtest` command line, with each word quoted for the shell."""
    return " ".join(["roadtest", *map(_quoted, words)])


def _quoted(word: str) -> str:
    if _BARE_WORD.fullmatch(word):
        return word
    if os.name == "nt" and not re.search(r'["$`%!]|\\$', word):
        return f'"{word}"'  # the one form that cmd and PowerShell both read
    return "'" + word + "'" if shlex.quote(word) == word else shlex.quote(word)


def cell(text: str) -> str:
    """Makes text safe for a spreadsheet cell: never a formula, and within Excel's limit of 32,767 characters."""
    shown = cut(visible(text), 32_000)
    return f"'{shown}" if _FORMULA.match(shown) else shown


def code_span(text: str, limit: int = 300) -> str:
    """Makes Markdown inline code, in which no site creates a mention, a link or HTML."""
    shown = one_line(text, limit) or " "
    fence = _fence(shown, 1)
    return f"{fence} {shown} {fence}" if "`" in shown else f"{fence}{shown}{fence}"


def code_block(text: str, language: str = "text") -> str:
    """Makes a fenced Markdown code block that the text cannot close."""
    shown = visible(text)
    fence = _fence(shown, 3)
    return f"{fence}{language}\n{shown}\n{fence}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def prose(text: str, limit: int = 300) -> str:
    """One line of Markdown that reads as `text`, for sentences of ours that quote users' words.

    Hosts find mentions, references and bare links after parsing, where a backslash no longer helps. So those are
    split by a word joiner, which has no width.
    """
    shown = _AUTOLINKED.sub("\u2060", one_line(text, limit))
    shown = re.sub(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])|^[#+=/-](?!\d)", r"\\\g<0>", shown)
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", shown)
