"""Fills in placeholders such as `{{input}}` and `{{vars.customer}}`, in an HTTP request or a prompt."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Final

from roadtest.core.values import MISSING, Json

PLACEHOLDER: Final = re.compile(r"\{\{\s*(\w+(?:\.[\w-]+)*)\s*\}\}")


def look_up(name: str, values: Mapping[str, Json]) -> Json:
    """Returns the value of a dotted name, or MISSING."""
    found: Json = values
    for key in name.split("."):
        if not isinstance(found, Mapping) or key not in found:
            return MISSING
        found = found[key]
    return found


def fill_text(template: str, values: Mapping[str, Json], escape: Callable[[str], str] = str) -> str:
    """Fills in text in one pass, so that a placeholder inside a value stays text. Unknown names are left as typed."""

    def value(found: re.Match[str]) -> str:
        if (item := look_up(found[1], values)) is MISSING:
            return found[0]
        return escape(item if isinstance(item, str) else json.dumps(item, ensure_ascii=False))

    return PLACEHOLDER.sub(value, template)


def fill(template: Json, values: Mapping[str, Json]) -> Json:
    """Fills in every string of a JSON value. A placeholder that is a whole string keeps its value's type."""
    if isinstance(template, dict):
        return {key: fill(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(value, values) for value in template]
    if not isinstance(template, str):
        return template
    whole = PLACEHOLDER.fullmatch(template)
    value = look_up(whole[1], values) if whole else MISSING
    return fill_text(template, values) if value is MISSING else value


def vars_named_in(template: Json) -> list[str]:
    """Lists the placeholders that name one of a task's `vars`."""
    names = PLACEHOLDER.findall(json.dumps(template, ensure_ascii=False))
    return [name for name in dict.fromkeys(names) if name.startswith("vars.")]
