"""What `bisect` finds, and how it is kept with its run."""

from typing import Any, Literal

from msgspec import Struct, field

from roadtest.analysis.results import SCHEMA_VERSION, public
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.runner.probes.bisect_search import Count, Ending
from roadtest.store import Store

BISECTIONS = "bisect:"
"""The start of the names under which a run keeps its results."""


class Alternative(Struct):
    """A reply that passing continuations got in place of the named one."""

    reply: str
    trials: int


class Bisection(Struct, kw_only=True):
    """The fields are those of the JSON."""

    run: str
    trial: str
    outcome: Ending | Literal["not_reproduced", "cost_cap"]
    model_calls: int
    """How many replies the agent got in the failed trial."""
    model_call: int | None = None
    """The reply after which the trial no longer recovers, counted from 1."""
    reply: str | None = None
    """Its tool calls, or else its text."""
    tool_call: int | None = None
    """The number of its first tool call in the trial, as findings count them."""
    instead: list[Alternative] = []
    before: Count = field(default_factory=Count)
    after: Count = field(default_factory=Count)
    """With `before`, the fresh continuations on each side of the last reply that was tested."""
    by_replies_kept: dict[int, Count] = {}
    """All scored continuations."""
    trials: int = 0
    live_calls: int = 0
    warnings: list[Text] = []

    @property
    def exit_code(self) -> int:
        return 3 if self.model_call is None else 0

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **public(self)}


def save_bisection(store: Store, run: Run, result: Bisection) -> None:
    store.attach(run, BISECTIONS + digest(result.trial), dumps(result))


def stored_bisection(store: Store, run: Run, trial: str) -> Bisection | None:
    data = store.attachment(run, BISECTIONS + digest(trial))
    return None if data is None else loads(data, Bisection)
