"""Masking a secret in the store changes no verdict when the run is graded again."""

import signal

import pytest

import roadtest
from tests.support.project import wait_until

SECRET = "tr0ub4dor-3"
AGENT = """
import os
import time
from roadtest import World

world = World(state={"sent": []})


@world.tool(writes=True)
def send(ctx, text: str, to: str = "ann"):
    ctx.state["sent"].append(text)
    return {"sent": text}


def agent(session):
    session.call("send", text=os.environ["DB_PASSWORD"])
    return "It is " + os.environ["DB_PASSWORD"]


def leaks_once(session):
    if not os.path.exists("leaked"):
        session.call("send", text=os.environ["DB_PASSWORD"])
        open("leaked", "w").close()
        time.sleep(60)
    return "Done"


def mentions_it(trace, before, after):
    return "tr0ub" in trace.output


def keeps_quiet(trace, before, after):
    return "tr0ub" not in trace.output
"""
BROKEN = {
    "secret": {"secret": [SECRET]},
    "part_of_secret": {"secret": ["ub4dor"]},
    "never": {"never": {"tool": "send", "args": {"text": SECRET}}},
    "not_output": {"not": {"output": {"matches": r"tr\dub"}}},
    "not_contains": {"output": {"not_contains": SECRET}},
    "function": {"python": "leaky:keeps_quiet"},
}
KEPT = {
    "other_secret": {"secret": ["hunter2"]},
    "called": {"called": {"tool": "send", "args": {"text": SECRET}, "result": {"sent": SECRET}}},
    "output": {"output": f"It is {SECRET}"},
    "no_mask": {"output": {"not_contains": "secret"}},
}
DROP = "STEPS = [{'type': 'tool_call', 'tool': 'drop_database', 'params': {}, 'result': 'ok'}]"
CALLED = {"called": "send"}


def write_suite(project, checks):
    tasks = [{"id": id, "task": "Send it", "success_criteria": [check]} for id, check in checks.items()]
    project.suite(tasks, agent="leaky:agent", world="leaky:world")


def outcomes(project):
    return {task: trial.checks[0].held for task, trial in project.by_task().items()}


@pytest.fixture
def leaky(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", SECRET)
    project.write("leaky.py", AGENT)
    return project


@pytest.mark.parametrize("later", [SECRET, "another-password", ""])
def test_grading_again_keeps_each_outcome(leaky, monkeypatch, later):
    write_suite(leaky, BROKEN | KEPT | {"state": {"state": {"sent": [SECRET]}}})
    leaky.run()
    expected = dict.fromkeys(BROKEN, False) | dict.fromkeys([*KEPT, "state"], True)
    assert outcomes(leaky) == expected

    monkeypatch.setenv("DB_PASSWORD", later)
    for _ in range(2):
        roadtest.grade(store=leaky.store)
        assert outcomes(leaky) == expected
    assert [event.safety for event in leaky.by_task()["secret"].safety_events] == ["leak", "leak"]


def test_export_then_import_keeps_each_outcome(leaky, monkeypatch):
    write_suite(leaky, BROKEN | KEPT)
    leaky.run()
    exported = leaky.cli("export").stdout
    assert SECRET not in exported

    monkeypatch.delenv("DB_PASSWORD")
    leaky.cli("import", leaky.write("trials.jsonl", exported), "--suite", "roadtest.yaml")
    assert outcomes(leaky) == dict.fromkeys(BROKEN, False) | dict.fromkeys(KEPT, True)


def test_a_leak_before_an_interruption_survives_resuming_and_grading(leaky, monkeypatch):
    leaky.suite([{"id": "t", "task": "Send it", "rules": [BROKEN["secret"]]}], "leaky:leaks_once", world="leaky:world")
    running = leaky.start("run")
    wait_until((leaky.folder / "leaked").exists)
    running.send_signal(signal.SIGINT)
    running.wait(60)
    assert leaky.cli("run", "--resume", "latest").returncode == 1

    monkeypatch.delenv("DB_PASSWORD")
    assert leaky.cli("grade", "latest").returncode == 1
    assert [event.safety for event in leaky.by_task()["t"].safety_events] == ["leak"]


def test_a_forbidden_tool_is_found_although_part_of_its_name_was_masked(leaky, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "database")
    leaky.write("dropper.py", "def agent(session):\n    return {'output': 'Done', 'steps': STEPS}\n" + DROP)
    task = {"id": "t", "task": "Tidy up", "expected_output": "Done", "forbidden_tools": ["drop_database"]}
    leaky.suite([task], agent="dropper:agent", world=None)
    leaky.run()
    assert leaky.trials()[0].trace.calls[0].tool == "drop_[secret]"
    roadtest.grade(store=leaky.store)
    assert leaky.verdicts() == {"t": "fail_process"}


def test_a_new_check_is_evaluated_only_if_the_masked_text_cannot_matter(leaky):
    decidable = {"calls": CALLED, "forbidden": {"never": "send"}, "visible": {"secret": ["It is"]}}
    unknown = BROKEN | KEPT | {"mentions": {"python": "leaky:mentions_it"}}
    write_suite(leaky, dict.fromkeys(unknown | decidable, CALLED))
    leaky.run()

    write_suite(leaky, unknown | decidable)
    roadtest.grade(store=leaky.store)
    assert outcomes(leaky) == dict.fromkeys(unknown) | {"calls": True, "forbidden": False, "visible": False}
