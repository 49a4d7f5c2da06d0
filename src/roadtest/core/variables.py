"""Expands `${VAR}` from the environment. This happens only where a value is used, so a loaded suite holds no secret."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from roadtest.core.errors import InputError

DATABASE_URL = "ROADTEST_DATABASE_URL"
CONVERSATION_ID = "ROADTEST_CONVERSATION_ID"

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_PASSWORD = re.compile(r"://[^:/@]*:([^?\s]+|[^@]+)@|[?&](?:\w*password|passwd|\w*token|\w*key)=([^&]+)")


def variable_names(text: str) -> list[str]:
    """List the variables that `text` uses, in order and with repeats."""
    return _VARIABLE.findall(text)


def expand(text: str, extra: Mapping[str, str] | None = None) -> str:
    """Replace each `${VAR}` with its value from `extra`, or else from the environment.

    Raises InputError with one problem for each variable that is not set.
    """
    values = {name: (extra or {}).get(name, os.environ.get(name)) for name in variable_names(text)}
    if unset := [name for name, value in values.items() if value is None]:
        raise InputError(*(f"the environment variable {name} is not set" for name in unset))
    return _VARIABLE.sub(lambda found: values[found[1]] or "", text)


def names_in(texts: Iterable[str]) -> set[str]:
    """Collect the variables that any of `texts` uses."""
    return {name for text in texts for name in variable_names(text)}


def secrets_in(texts: Iterable[str]) -> Iterator[str]:
    """Yield what must be kept out of logs: each variable's value, and each URL password in all of its spellings."""
    for text in texts:
        values = {name: os.environ.get(name, "") for name in variable_names(text)}
        yield from filter(None, values.values())
        for in_login, in_query in _PASSWORD.findall(expand(text, values)):
            typed = in_login or in_query
            password = unquote(typed)
            yield from {typed, password, quote(password, safe=""), quote(password, safe=" +"), quote_plus(password)}
