"""The kinds of agent and of user. A kind's module is imported only when a suite uses it."""

from collections.abc import Callable, Iterable
from importlib import import_module

from roadtest.agents.base import Agent, AgentSetup, User
from roadtest.agents.scripted_user import ScriptedUser
from roadtest.agents.single_step import SilentUser
from roadtest.core.text import Text
from roadtest.spec.agents import AgentSpec
from roadtest.spec.task import Task

AGENT_KINDS = {
    "python": "roadtest.agents.python:PythonAgent",
    "command": "roadtest.agents.remote.command:CommandAgent",
    "http": "roadtest.agents.remote.http:HttpAgent",
    "model": "roadtest.agents.model:ModelAgent",
}
"""The key that marks each kind in a suite, and its class, which is made with `(spec, setting)`."""


def kind_of(spec: AgentSpec) -> str:
    return next(kind for kind in AGENT_KINDS if hasattr(spec, kind))


def make_agent(spec: AgentSpec, setting: AgentSetup) -> Agent:
    module, _, name = AGENT_KINDS[kind_of(spec)].partition(":")
    agent: Agent = getattr(import_module(module), name)(spec, setting)
    return agent


def user_maker(setting: AgentSetup) -> Callable[[Task], User]:
    """Makes the user of each conversation."""

    def make(task: Task) -> User:
        if task.user is None or not task.user.is_played:
            return SilentUser() if task.single_step else ScriptedUser(task.user)
        from roadtest.agents.users import PersonaUser, user_model

        return PersonaUser(task.user, user_model(setting.suite, task))

    return make


async def check_users(setting: AgentSetup, tasks: Iterable[Task]) -> list[Text]:
    """The preflight of the model that plays users, if one of these tasks needs it."""
    played = next((task for task in tasks if task.user and task.user.is_played), None)
    if played is None:
        return []
    from roadtest.agents.users import check_user_model

    return await check_user_model(setting.suite, played)
