"""Traces in the plain format, and the steps from them to a task."""

import roadtest
from tests.support.internals import load_suite, promote, triage


def user(text):
    return {"step_type": "user_input", "content": text}


def says(text):
    return {"step_type": "agent_output", "content": text}


def call(tool, args, result=None, **more):
    return {"step_type": "tool_call", "tool": tool, "input": args, "output": result, **more}


def trace(id, *steps, **fields):
    return {"trace_id": id, "steps": list(steps), **fields}


def take_in(project, traces, *, suite=True, **options):
    file = project.folder / project.write("traffic.json", traces)
    folder = project.folder if suite else None
    return roadtest.import_traces(file, name="prod", suite=folder, store=project.store, **options)


def triaged(project, run="prod", **options):
    return triage(run, store=project.store, **options)


def promoted(project, trial="t", run="prod", **options):
    return promote(run, trial, out=project.folder / "tasks", store=project.store, **options)


def loaded(project, result):
    """The task as its suite reads it back."""
    return next(task for task in load_suite(project.folder).tasks if task.id == result.file.stem)
