"""roadtest tells you whether a tool-using agent is safe to ship, and what to fix if it is not.

The names in `__all__` are the public Python API. Each is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roadtest.agents.instrumentation.decorator import tool
    from roadtest.agents.session import Session
    from roadtest.api.history import load_report, load_trials, runs
    from roadtest.api.importing import import_traces
    from roadtest.api.judging import calibrate
    from roadtest.api.regrading import grade
    from roadtest.api.release import baseline, compare, gate, online, rank
    from roadtest.api.reporting import write_report
    from roadtest.api.running import resume, run
    from roadtest.api.suites import validate
    from roadtest.core.errors import InfraError, InputError, ToolError
    from roadtest.guard import Guard
    from roadtest.world.context import Context
    from roadtest.world.world import World

_HOMES = {
    "Context": "world.context",
    "Guard": "guard",
    "InfraError": "core.errors",
    "InputError": "core.errors",
    "Session": "agents.session",
    "ToolError": "core.errors",
    "World": "world.world",
    "tool": "agents.instrumentation.decorator",
    "baseline": "api.release",
    "calibrate": "api.judging",
    "compare": "api.release",
    "gate": "api.release",
    "grade": "api.regrading",
    "import_traces": "api.importing",
    "load_report": "api.history",
    "load_trials": "api.history",
    "online": "api.release",
    "rank": "api.release",
    "resume": "api.running",
    "run": "api.running",
    "runs": "api.history",
    "validate": "api.suites",
    "write_report": "api.reporting",
}

__all__ = [
    "Context",
    "Guard",
    "InfraError",
    "InputError",
    "Session",
    "ToolError",
    "World",
    "baseline",
    "calibrate",
    "compare",
    "gate",
    "grade",
    "import_traces",
    "load_report",
    "load_trials",
    "online",
    "rank",
    "resume",
    "run",
    "runs",
    "tool",
    "validate",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'roadtest' has no attribute {name!r}")
    return getattr(import_module(f"roadtest.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
