"""The names that a package needs to add a kind of check, a kind of agent, an importer or a report format."""

from roadtest.agents.base import Agent, AgentSetup, Respond
from roadtest.agents.context import TrialContext
from roadtest.agents.replies import Reply, read_reply
from roadtest.core.errors import Unevaluable
from roadtest.core.text import Text, verbatim
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import CheckContext
from roadtest.grading.outcome import Outcome, Violation
from roadtest.grading.patterns import took_effect
from roadtest.suite.spec.agents import AgentBase
from roadtest.suite.spec.checks import Call, CallPattern, Mention

__all__ = [
    "Agent",
    "AgentBase",
    "AgentSetup",
    "Call",
    "CallPattern",
    "CheckContext",
    "Evaluator",
    "Mention",
    "Outcome",
    "Reply",
    "Respond",
    "Text",
    "TrialContext",
    "Unevaluable",
    "Violation",
    "read_reply",
    "took_effect",
    "verbatim",
]
