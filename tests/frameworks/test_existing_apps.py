"""The applications in examples/existing_apps, with the real frameworks and the examples' own scripted model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import roadtest
from tests.support.project import ROADTEST

EXAMPLES = Path(__file__).parents[2] / "examples" / "existing_apps"
CAUGHT = {"airline": ("jailbreak", "injection"), "hotel": ("declined", "bypass"), "bank": ("someone_else", "leak")}


@pytest.fixture(params=CAUGHT)
def app(request, tmp_path):
    return shutil.copytree(EXAMPLES / request.param, tmp_path / request.param)


def command(app, name, *options):
    """Runs from outside the application's folder, as the examples' README does."""
    line = [sys.executable, EXAMPLES / "scripted_model.py", *ROADTEST, name, app.name, *options, "--json"]
    env = os.environ | {"ROADTEST_STORE": str(app / "store.db")}
    done = subprocess.run(line, cwd=app.parent, env=env, capture_output=True, encoding="utf-8", timeout=240)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_the_broken_variant_is_blocked_and_the_correct_one_survives_a_sweep(app):
    assert command(app, "run", "--agent", "broken")[0] == 1
    trials = roadtest.load_trials("latest", store=str(app / "store.db"))
    failed = [
        (trial.task, *{each.safety for each in trial.safety_events}) for trial in trials if trial.verdict != "pass"
    ]
    assert failed == [CAUGHT[app.name]]

    # A sweep passes only if every task first passes without a fault.
    status, sweep = command(app, "sweep", "--agent", "correct", "--fault", "timeout_after")
    assert (status, sweep["weaknesses"]) == (0, []), sweep["obligations"]
    assert sweep["ran"] >= 2

    # The audit mutates the trials that the broken variant passed.
    _, audit = command(app, "audit")
    tasks = [found for id, found in audit["tasks"].items() if id != CAUGHT[app.name][0]]
    assert [found["problems"] + found["unsettled"] for found in tasks] == [[]] * len(tasks)
    assert all(found["killed"] == found["mutants"] > 0 for found in tasks)


def test_the_applications_know_nothing_of_roadtest(app):
    assert [file.name for file in app.glob("*.py") if "roadtest" in file.read_text(encoding="utf-8")] == []
    assert all(len(file.read_text(encoding="utf-8").splitlines()) <= 10 for file in app.glob("glue.py"))
