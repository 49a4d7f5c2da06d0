import json
import random

import pytest

import roadtest
from benchmarks.auto_repeats import EVERY_TASK, UNSEEN, WHEN_GOING_BADLY, Change, Simulation
from roadtest import InputError

AGENT = """
    import pathlib

    def agent(session):
        with open("calls.log", "a") as log:
            log.write(session.input + "\\n")
        broken = pathlib.Path("broken.txt")
        return "no" if broken.exists() and session.input.split()[0] in broken.read_text().split() else "ok"
"""


@pytest.fixture
def steady(project, monkeypatch):
    """Twelve tasks in two tags, and a baseline in which they all passed five times."""
    monkeypatch.chdir(project.folder)
    project.write("agent.py", AGENT)
    tasks = [
        {"id": f"t{n}", "task": f"s{n % 2} {n}", "expected_output": "ok", "tags": [f"s{n % 2}"]} for n in range(12)
    ]
    project.suite(tasks, agent="agent:agent", world=None)
    project.run(repeats=5, name="base")
    project.tasks = tasks
    return project


def test_auto_spends_one_trial_on_a_steady_task_and_catches_a_broken_tag(steady):
    report = steady.run(repeats="auto", baseline="base")
    assert (report.exit_code, report.auto_repeats.trials) == (0, 12)
    assert "unlikely" in report.to_dict()["auto_repeats"]["stopped_because"]

    steady.write("broken.txt", "s1")
    code, report = steady.json("run", "--repeats", "auto", "--baseline", "base")
    assert (code, report["metrics"]["pass_rate"]["value"], report["auto_repeats"]["trials"]) == (1, 0.5, 12)
    assert roadtest.grade(store=steady.store).exit_code == 1


def test_new_tasks_must_pass_tasks_and_thresholds_get_the_repeats_they_need(steady):
    tasks = [*steady.tasks, {"id": "new", "task": "x", "expected_output": "ok", "must_pass": 0.9}]
    gates = {"thresholds": [{"metric": "pass^3", "min": 1, "tag": "s1"}]}
    steady.suite(tasks, agent="agent:agent", world=None, gates=gates, repeats="auto")
    report = steady.run(baseline="base")
    assert (report.exit_code, [report.tasks[task].trials for task in ("t0", "t1", "new")]) == (0, [1, 3, 10])
    assert roadtest.resume(store=steady.store).tasks["new"].trials == 10
    assert steady.run().tasks["t0"].trials == 5


def test_extra_trials_stay_out_of_the_metrics_and_survive_a_resume(steady):
    steady.write("agent.py", AGENT.replace('return "no" if', 'return "no" if session.repeat == 0 and'))
    steady.write("broken.txt", "s1")
    tasks = steady.tasks[:6]
    steady.suite(tasks, agent="agent:agent", world=None)
    report = steady.run(repeats="auto", baseline="base", tasks=[task["id"] for task in tasks])
    assert (report.metrics["pass_rate"].value, report.scored) == (0.5, 6)
    assert report.auto_repeats.trials > 9 and report.comparison.slices["s1"].status == "inconclusive"

    lines = [json.loads(line) for line in steady.cli("export").stdout.splitlines()]
    calls = (steady.folder / "calls.log").read_text()
    again = roadtest.resume(store=steady.store)
    assert (again.auto_repeats.trials, again.gate.status) == (len(lines), report.gate.status)
    assert (steady.folder / "calls.log").read_text() == calls


def test_auto_refuses_shards_and_stray_options(project):
    project.suite([{"id": "t", "task": "x", "expected_output": "ok"}])
    done = project.cli("run", "--repeats", "auto", "--shard", "1/2")
    assert (done.returncode, "shards cannot share" in done.stderr) == (2, True)
    assert "a number or `auto`" in project.cli("run", "--repeats", "many").stderr
    with pytest.raises(InputError, match="goes with --repeats auto"):
        project.run(repeats=3, max_repeats=9)


@pytest.mark.parametrize(
    ("change", "status", "most"),
    [
        (UNSEEN, "passed", 0),
        (EVERY_TASK, "passed", 0.7),
        (WHEN_GOING_BADLY, "passed", 0.3),
        (Change(cut=0), "blocked", 1),
    ],
)
def test_the_scheduler_pays_only_for_what_a_change_reaches(change, status, most):
    results = [Simulation((2, 0.6), 30, change, random.Random(seed)).run() for seed in range(6)]
    assert {each.status for each in results} == {status}
    assert sum(each.live_share for each in results) / len(results) <= most
