"""`Context`: what a tool can see of the trial that it runs in."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import TYPE_CHECKING, Any

from roadtest.core.text import Text

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from roadtest.world.sql.copy import TrialDatabase


class Clock:
    """A trial's simulated time. It moves only when `advance` is called."""

    __slots__ = ("moved", "start")

    def __init__(self, start: datetime) -> None:
        self.start = start
        self.moved = 0.0

    @property
    def now(self) -> datetime:
        return self.start + timedelta(seconds=self.moved)

    def advance(self, seconds: float) -> None:
        if not 0 <= seconds < 1e10:
            raise ValueError(Text(f"cannot wait for {seconds} seconds", f"不能等待 {seconds} 秒"))
        self.moved += seconds


@dataclass(slots=True)
class ExternalHandles:
    """One attempt's state, id and connections in an external world (hooks, a database or an MCP server)."""

    state: Any
    key: str
    database: "TrialDatabase | None" = None
    mcp: Any = None
    """The `McpSession` that the trial's MCP tools call."""


class Context:
    """The trial's state, clock, random numbers and database, as a tool sees them.

    A tool gets it through a parameter that is annotated `Context` or named `ctx`.
    """

    __slots__ = ("_clock", "_handles", "_random", "_seed", "state")

    def __init__(self, state: Any, clock: Clock, seed: str) -> None:
        self._handles = state if isinstance(state, ExternalHandles) else None
        self.state: Any = state if self._handles is None else self._handles.state
        """This trial's private state, to read and edit in place."""
        self._clock = clock
        self._seed = seed
        self._random: Random | None = None

    @property
    def now(self) -> datetime:
        """The time on the trial's clock."""
        return self._clock.now

    @property
    def random(self) -> Random:
        """A random generator seeded by the trial and the tool, so calls to other tools do not change its sequence."""
        if self._random is None:
            self._random = Random(self._seed)
        return self._random

    @property
    def conversation_id(self) -> str:
        """The attempt's unique id, which the agent is given too. Use it to name a tenant or a test user."""
        if self._handles is None:
            raise AttributeError("ctx.conversation_id needs a world with hooks, a database or an MCP server")
        return self._handles.key

    @property
    def db(self) -> "Connection":
        """A connection to the trial's database. A tool's work is committed if it returns, and rolled back if not."""
        return self._database().connection

    @property
    def db_url(self) -> str:
        """The SQLAlchemy URL of the trial's database, for code that makes its own connections."""
        return self._database().url

    def _database(self) -> "TrialDatabase":
        if self._handles is None or self._handles.database is None:
            raise AttributeError("this world has no database; name one in the suite, under `world: {database: ...}`")
        return self._handles.database

    @property
    def _used_random(self) -> bool:
        """Whether the tool has used `random`."""
        return self._random is not None
