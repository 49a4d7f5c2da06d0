"""Tables of named extensions: kinds of check, kinds of agent, importers and report formats."""

import re
from collections.abc import Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Final

from roadtest.core.errors import InputError, describe, suggest

IMPORT_PATH: Final = r"^[A-Za-z_][A-Za-z0-9_.]*:[A-Za-z_][A-Za-z0-9_.]*$"
"""A regular expression for `module:object`."""


class Registry:
    """Finds the class or function that a name stands for, and imports it on first use.

    A name is one of `built_in`, or an entry point that an installed package has in `group`, or itself an import
    path of the form `module:object`. A package cannot replace a built-in name.
    """

    def __init__(self, noun: str, group: str, built_in: Mapping[str, str]) -> None:
        """`noun` names an entry in error messages. `built_in` maps each name to its module or `module:object`."""
        self.noun, self.group, self.built_in = noun, group, dict(built_in)

    @cached_property
    def installed(self) -> dict[str, str]:
        """The `module:object` of each name that an installed package adds."""
        from importlib.metadata import entry_points

        found: dict[str, str] = {}
        for point in entry_points(group=self.group):
            taken = self.built_in.get(point.name) or found.setdefault(point.name, point.value)
            if taken != point.value:
                raise InputError(
                    f"the {self.noun} {point.name!r} is defined twice, by {taken} and by {point.value}; "
                    "uninstall or rename one of them"
                )
        return found

    def names(self) -> list[str]:
        """The built-in names, then those of installed packages."""
        return [*self.built_in, *self.installed]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self.installed or is_import_path(name)

    def load(self, name: str) -> Any:
        """Imports the object. Raises InputError if the name is unknown or the import fails."""
        if name not in self:
            raise InputError(f"there is no {self.noun} {name!r}{suggest(name, self.names())}")
        path = self.built_in.get(name) or self.installed.get(name, name)
        try:
            return resolve_name(path)
        except Exception as error:
            label = repr(name) if name == path else f"{name!r} ({path})"
            raise InputError(f"the {self.noun} {label} cannot be loaded: {describe(error)}") from None


def is_import_path(name: object) -> bool:
    """Whether the name has the form `module:object`."""
    return isinstance(name, str) and re.search(IMPORT_PATH, name) is not None
