"""The user's functions that set up, read and tear down a system of their own."""

import inspect
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from roadtest.core.errors import InputError
from roadtest.world.context import Context

Hook = Callable[[Context], Any]


@dataclass(slots=True)
class Hooks:
    """A world's `setup`, `snapshot` and `teardown` functions. False if it has none."""

    setup: Hook | None = None
    snapshot: Hook | None = None
    teardown: Hook | None = None

    def __bool__(self) -> bool:
        return bool(self.setup or self.snapshot or self.teardown)

    def add(self, name: str, function: Callable[..., Any]) -> None:
        """Registers a hook after checking its signature."""
        if getattr(self, name) is not None:
            raise ValueError(f"duplicate `{name}` hook; a world has one")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"a `{name}` hook must not yield; put what follows the yield in a `teardown` hook")
        signature = inspect.signature(function)
        if signature.parameters:
            try:
                signature.bind(None)
            except TypeError:
                raise TypeError(f"a `{name}` hook takes `ctx` or nothing, not {signature}") from None
        setattr(self, name, function if signature.parameters else lambda _: function())


def is_misconfigured(error: BaseException) -> bool:
    """Whether an error would recur on a retry: a failed import, a missing program or variable, a 401 or 403."""
    if isinstance(error, InputError | ImportError | FileNotFoundError | NameError):
        return True
    if isinstance(error, KeyError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return frame.f_locals.get("self") is os.environ
    holders = (error, getattr(error, "response", None))
    return any(getattr(each, name, None) in (401, 403) for each in holders for name in ("status_code", "status"))
