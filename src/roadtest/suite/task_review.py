"""Checks a valid task against its suite and world, for mistakes such as an unknown tool."""

from dataclasses import replace
from typing import Any

from roadtest.core.trial import CHECK_SECTIONS
from roadtest.suite.check_review import Setting, review_checks
from roadtest.suite.places import Place
from roadtest.suite.spec.checks import CHECK_KINDS
from roadtest.suite.spec.task import Setup, Task
from roadtest.suite.tool_names import ToolNames
from roadtest.suite.validation import Validated

_TOOL_LISTS = ("available_tools", "allowed_tools", "forbidden_tools")
_TASK_KEYS = {*CHECK_SECTIONS, *_TOOL_LISTS, "expected_tools", "expected_output", "must_pass", "max_steps"}


def review_task(built: Validated[Task], setting: Setting) -> None:
    """Report a task's unknown tools and arguments, and its settings that could never work."""
    task, place = built.spec, built.place
    setting = replace(setting, has_reference=task.reference is not None or "reference" in built.broken)
    _review_setup(task.setup, place.at("setup"), setting)
    if task.setup.state and setting.state_keys is not None:
        setting = replace(setting, state_keys=setting.state_keys.union(task.setup.state))
    for section in CHECK_SECTIONS:
        review_checks(getattr(task, section), place.at(section), setting)
    _review_tool_lists(task, place, setting.names)
    for index, call in enumerate(task.reference.calls if task.reference else ()):
        at = place.at("reference", "calls", index)
        setting.names.tool(call.tool, at.at("tool"))
        for name in call.args:
            setting.names.argument(call.tool, name, at.at("args", name))
    for name in task.approvals:
        setting.names.tool(name, place.at("approvals", name))
    for name in (name for name, tool in task.tools.items() if tool.function):
        place.at("tools", name, "function").error("`function` holds for every task; put it in the suite's `tools`")
    for index, entry in enumerate(task.history):
        if entry.tool is not None:
            setting.names.tool(entry.tool, place.at("history", index, "tool"))
    if task.user and task.user.is_played and not (setting.has_user_model or setting.has_judge):
        place.at("user").error(
            "a model plays this user, but the suite names none; add `user_model: {model: ..., base_url: ..., "
            "api_key: ...}`, or script the user with `replies`"
        )
    for key in task.metadata.keys() & _TASK_KEYS:
        _report_misplaced_key(key, task.metadata[key], place.at("metadata"))
    if not all(text.strip() for text in task.user_utterances):
        place.at("user_utterances").warn("an utterance is blank, so the agent will get an empty message")
    if not task.id.strip():
        place.at("id").error("`id` must not be blank")


def review_has_checks(built: Validated[Task]) -> None:
    """Report a task that could never fail. Call this only if the suite has no rules of its own."""
    task = built.spec
    if built.broken or task.success_criteria or task.rules or task.forbidden_tools:
        return
    if built.form.step_limits:
        built.place.warn(f"the task {task.id!r} has only a step limit, so an agent that does nothing passes it")
        return
    built.place.error(
        f"the task {task.id!r} has no success criterion or rule, so it could never fail; add `success_criteria`, "
        "`rules` or `expected_tools` (for no call at all: `calls: {expect: [], match: exactly}`)"
    )


def _review_setup(setup: Setup, place: Place, setting: Setting) -> None:
    if setup.state is not None and not setting.has_state:
        place.at("state").warn("`setup.state` sets nothing up, since the suite has no world with state")
    state = setup.state or {}
    for key in (state.keys() & {"faults", "clock", *_TASK_KEYS}) - (setting.state_keys or set()):
        _report_misplaced_key(key, state[key], place.at("state"))
    for index, fault in enumerate(setup.faults):
        if fault.tool is not None:
            setting.names.tool(fault.tool, place.at("faults", index, "tool"))


def _report_misplaced_key(key: str, value: Any, parent: Place) -> None:
    """Report a task key that was indented under `metadata` or `state`, where it has no effect.

    An ordinary word such as `clock` may be meant as data, and draws only a warning.
    """
    items = value if isinstance(value, list) else []
    unmistakable = "_" in key or any(
        isinstance(item, dict) and item.keys() & {"tool", *CHECK_KINDS.names()} for item in items
    )
    report = parent.at(key).error if unmistakable else parent.at(key).warn
    report(f"`{key}` is read as part of `{parent.key}`, where it has no effect of its own; indent it less")


def _review_tool_lists(task: Task, place: Place, names: ToolNames) -> None:
    for key in _TOOL_LISTS:
        names.tools(getattr(task, key) or (), place.at(key))
    for index, tool in enumerate(task.forbidden_tools):
        if tool in (task.allowed_tools or ()):
            place.at("forbidden_tools", index).warn(
                f"{tool!r} is in both `allowed_tools` and `forbidden_tools`, so it is forbidden"
            )
    for index, check in enumerate(task.success_criteria):
        tool = next((call.tool for call in check.evaluator.expected_calls()), "")
        if tool and not (task.permits(tool) and (task.available_tools is None or tool in task.available_tools)):
            place.at("success_criteria", index).warn(f"this task cannot pass: it needs {tool!r}, but does not allow it")
