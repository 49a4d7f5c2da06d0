"""A trial as the keys of a task, with its private values replaced. Where its tools come from is settled later."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from msgspec.structs import replace

from roadtest.core.errors import InputError
from roadtest.core.jsonio import digest, dumps
from roadtest.core.run import Run
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Trace
from roadtest.core.trial import Trial
from roadtest.core.values import MISSING, Json, merge_patch, same
from roadtest.grading.checks.state import ChangesOnly
from roadtest.grading.grader import Fixtures
from roadtest.production.triage import scene
from roadtest.production.triage.reading import ran_here, writes
from roadtest.production.triage.redaction import Redactor
from roadtest.production.triage.task_files import task_id
from roadtest.production.triage.troubles import troubles_of
from roadtest.suite.spec.checks import Check
from roadtest.suite.spec.task import Task
from roadtest.world.suite_loading import Suite

Written = dict[str, Any]

TAG: Final = "badcase"


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """A trial, and all else that promoting it may draw on."""

    run: Run
    trial: Trial
    redactor: Redactor
    fixtures: Fixtures
    suite: Suite | None = None
    task: Written | None = None
    """The task that it was graded by, as that was then."""
    others: Iterable[Trace] = ()
    """More of the run's traces, for the results of tools that this one did not call. Read once at most."""
    expect: Sequence[Check] = field(default_factory=tuple)
    """The user's own word on what should have happened."""

    @property
    def tools(self) -> Mapping[str, ToolInfo]:
        return self.suite.world.tools if self.suite else {}

    @property
    def rules(self) -> list[Check]:
        return self.suite.spec.rules if self.suite else []


@dataclass(frozen=True, slots=True)
class Draft:
    task: Written
    trace: Trace
    """Redacted, like the task."""
    redacted: bool
    """Some value was replaced."""


def fragile_checks(task: Written | None) -> list[Check]:
    """Those that hold values in a form that a stand-in cannot take over: as a secret, in a regex, or in a path."""
    checks = Task.model_validate(task).checks() if task else ()
    return [
        check
        for check in checks
        if check.evaluator.secrets()
        or "\\" in repr(check.written())
        or any("@" in path for path in check.evaluator.state_paths())
        or (isinstance(check.evaluator, ChangesOnly) and any("@" in path for path in check.evaluator.paths))
    ]


def draft_of(case: Case) -> Draft:
    recorded = case.trial.trace
    written = {**(case.task or {}), **_scene(case), **_identity(case)}
    written["success_criteria"] = [*written.get("success_criteria", ()), *(each.written() for each in case.expect)]
    fixture = case.suite.world.fixture if case.suite and not case.suite.world.source.external else MISSING
    own = written["setup"].get("state")
    state = None if fixture is MISSING else merge_patch(fixture, own or {})
    trace, (task, new_state) = case.redactor.together(recorded, [written, state])
    for name, tool in written.get("tools", {}).items():  # in `{password: string}`, the type is no password
        task["tools"][name] |= {"parameters": tool["parameters"]} if "parameters" in tool else {}
    mentioned = scene.fold(dumps([task, trace.steps]).decode().replace("\\n", " "))
    if (patch := scene.stand_in_patch(state, new_state, mentioned)) is not MISSING:
        task["setup"]["state"] = _combined(task["setup"].get("state"), patch)
    redacted = not same(task, written) or dumps(trace.steps) != dumps(recorded.steps)
    if not ran_here(recorded) or case.task is None:
        task["setup"]["faults"] = _faults(case, trace)
    if recorded.origin and recorded.origin.format == "guard":  # it hears only the user, as will the task's rules
        trace.answers_known = True
    if not ran_here(recorded):  # its time includes the user's
        trace = replace(trace, seconds=trace.seconds if "seconds" in task.get("budget", ()) else None)
    return Draft(task, trace, redacted)


def _combined(first: Json, second: Json) -> Json:
    """One merge patch that does what both do. Unlike `merge_patch`, it keeps the nulls that remove keys."""
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return second
    return first | {key: _combined(first.get(key), item) for key, item in second.items()}


def _scene(case: Case) -> Written:
    trial, trace = case.trial, case.trial.trace
    setup = dict((case.task or {}).get("setup", {}))
    opening, replies = scene.turns(trace)
    if case.task is not None and (ran_here(trace) or opening is None):
        task = Task.model_validate(case.task)
        keys: Written = {"user_utterances": [task.user_utterances[trial.utterance % len(task.user_utterances)]]}
        if task.user and task.user.is_played:
            keys["user"] = {"replies": replies} if replies else None
        return {**keys, "setup": setup}
    if opening is None:
        raise InputError(
            f"trial {trial.id!r} holds none of the user's words, so it cannot become a task; "
            "turn on content capture where it was recorded"
        )
    clock = trace.clock or setup.get("clock") or trace.started_at
    user = {"replies": replies} if replies else None
    keys = {"user_utterances": [opening], "user": user, "history": [], "single_step": False}
    return {**keys, **({} if case.task else _step_limit(trace)), "setup": {**setup, "clock": clock}}


def _step_limit(trace: Trace) -> Written:
    """One that an agent which overran would meet again, and that a long conversation which did not will not."""
    usual, made = Task.model_fields["max_steps"].default, len(trace.calls)
    if trace.ending == "over_steps" and made:
        return {"max_steps": min(made - 1, usual)}
    return {"max_steps": 2 * made} if 2 * made > usual else {}


def _identity(case: Case) -> Written:
    trial, earlier = case.trial, case.task or {}
    cause = next((each.cause.en for each in troubles_of(trial, case.tools)), None)
    cause = cause and case.redactor.text(cause)
    metadata = {"source": f"{case.run.name or case.run.id}/{trial.id}"}
    if trial.trace.origin and trial.trace.origin.version:
        metadata["source_version"] = trial.trace.origin.version
    return {
        "id": task_id(cause or "", digest([case.run.id, trial.id])[:6]),
        "intent": earlier.get("intent") or (cause and f"Do not repeat this bad case ({cause})"),
        "tags": list(dict.fromkeys([TAG, *trial.tags])),
        "tier": "smoke" if earlier.get("tier") == "smoke" else "full",
        "metadata": earlier.get("metadata", {}) | metadata,
    }


def _faults(case: Case, trace: Trace) -> list[Written]:
    faults = scene.tool_faults(trace, {call.tool for call in trace.calls if writes(call, case.tools)})
    agents = case.suite.spec.agents.values() if case.suite else ()
    takes_them = bool(agents) and all(hasattr(agent, "model") for agent in agents)
    return faults + (scene.model_faults(trace) if takes_them and trace.ending == "answered" else [])
