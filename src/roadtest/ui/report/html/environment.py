"""The Jinja environment that every page shares.

A page extends `base.html` and imports macros from `parts/`. It writes its own words as `t("English", "中文")`. Any
`Text` or `Badge` prints in the page's language, and every string is escaped. The policy in `base.html` allows no
script and no `style` attribute: charts are SVG, and a page's own CSS goes in the `style` block.
"""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from roadtest.core import commands
from roadtest.core.escape import visible
from roadtest.core.text import Lang, Text, cut
from roadtest.ui.report import changes, figures, summary, tables, timeline, view, words
from roadtest.ui.report.html import charts


def _nowhere(_: str) -> None:
    return None


@dataclass(frozen=True, slots=True)
class Links:
    """Gives the addresses of trials and tasks. A name with no address is shown as plain text."""

    trial: Callable[[str], str | None] = _nowhere
    task: Callable[[str], str | None] = _nowhere
    to_calls: bool = False
    """A trial's page has an anchor for each call."""

    def call(self, trial: str, call: int | None) -> str | None:
        address = self.trial(trial)
        return f"{address}#call-{call}" if address and call and self.to_calls else address


@cache
def environment(lang: Lang, package: str | None = None) -> Environment:
    """Returns the environment for a language. With `package`, its `templates` folder is searched first."""

    def finalize(value: object) -> object:
        if isinstance(value, Markup):
            return value
        if isinstance(value, words.Words):
            return visible(words.say(value, lang))
        return "" if value is None else value

    env = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (package, "roadtest.ui.report.html") if name]),
        autoescape=True,
        finalize=finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    env.globals.update(lang=lang, t=Text, csp_hash=_csp_hash)
    for module in (changes, charts, commands, figures, summary, tables, timeline, view, words):
        env.globals[module.__name__.rpartition(".")[2]] = module
    env.tests["instance"] = isinstance
    env.filters["cut"] = lambda text, limit: cut(words.say(text, lang), limit)
    return env


def _csp_hash(source: str) -> Markup:
    return Markup(f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")
