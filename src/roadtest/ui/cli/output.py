"""Prints a command's output. Anything else that is printed, also by the user's code, goes to standard error."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

    from roadtest.analysis import Report
    from roadtest.core.text import Lang

_reserved: list[TextIO] = []


def use_utf8() -> None:
    """Makes piped output UTF-8, whatever the locale. A terminal keeps its encoding, and escapes what it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Redirects standard output to standard error, so that only `stdout()` reaches the real one.

    A terminal is not redirected: no program parses it, and Windows reaches its console through descriptor 1.
    """
    if sys.stdout.isatty():
        yield
        return
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace", newline="\n") as own:
        os.dup2(2, 1)
        _reserved.append(own)
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            _reserved.pop()


def stdout() -> TextIO:
    """Returns the stream for the command's own output."""
    return _reserved[-1] if _reserved else sys.stdout


def console() -> "Console":
    from rich.console import Console

    return Console(file=stdout(), highlight=False, markup=False, emoji=False)


def print_json(value: Any) -> None:
    import json

    from roadtest.core.jsonio import dumps

    print(json.dumps(json.loads(dumps(value)), ensure_ascii=False, indent=2), file=stdout())


def say(line: str = "") -> None:
    """Prints a line of the command's output."""
    print(_escape_controls(line), file=stdout(), flush=True)


def note(line: str) -> None:
    """Prints a line on standard error."""
    print(_escape_controls(line), file=sys.stderr, flush=True)


def _escape_controls(text: str) -> str:
    return "".join(char if char in "\n\t" or not _is_control(char) else ascii(char)[1:-1] for char in text)


def _is_control(char: str) -> bool:
    return char < " " or "\x7f" <= char <= "\x9f"


def show_report(report: "Report", as_json: bool, lang: "Lang", *, full: bool = False) -> None:
    if as_json:
        print_json(report.to_dict())
    else:
        from roadtest.ui.report.run_pages import run_page
        from roadtest.ui.report.terminal import print_page

        print_page(console(), run_page(report, full=full), lang)
