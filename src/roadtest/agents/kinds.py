"""The kinds of agent and of user. A kind's module is imported only when a suite uses it."""

from collections.abc import Callable, Iterable

from roadtest.agents.base import Agent, AgentSetup, User
from roadtest.agents.users import PersonaUser, ScriptedUser, SilentUser, check_user_model, user_model
from roadtest.core.text import Text
from roadtest.suite.spec.agents import AGENT_KINDS, AgentSpec
from roadtest.suite.spec.task import Task


def make_agent(spec: AgentSpec, setup: AgentSetup) -> Agent:
    """Makes the agent that these settings describe. Raises InputError if its class cannot be imported."""
    agent: Agent = AGENT_KINDS.load(spec.agent_class)(spec, setup)
    return agent


def user_maker(setup: AgentSetup) -> Callable[[Task], User]:
    """Makes the user of each conversation."""

    def make(task: Task) -> User:
        if task.user is None or not task.user.is_played:
            return SilentUser() if task.single_step else ScriptedUser(task.user)
        return PersonaUser(task.user, user_model(setup.suite, task))

    return make


async def check_users(setup: AgentSetup, tasks: Iterable[Task]) -> list[Text]:
    """The preflight of the model that plays users, if one of these tasks needs it."""
    played = next((task for task in tasks if task.user and task.user.is_played), None)
    if played is None:
        return []
    return await check_user_model(setup.suite, played)
