"""The pytest plugin, in a pytest of its own."""

import os
import re
import subprocess
import sys

import pytest

import roadtest
from tests.support.project import task


def run_pytest(project, *args):
    """The exit status, each test's outcome, and the output. Other installed plugins are left out, for speed."""
    env = {**os.environ, "ROADTEST_STORE": project.store, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "roadtest", "-v", "--strict-markers", *args]
    done = subprocess.run(command, cwd=project.folder, env=env, capture_output=True, encoding="utf-8")
    outcomes = dict(re.findall(r"^\S+::(\S+) ([A-Z]+)", done.stdout, re.MULTILINE))
    return done.returncode, outcomes, done.stdout + done.stderr


def test_unasked_it_collects_and_imports_nothing(project):
    project.suite([task("fine")])
    loaded = "sorted(name for name in sys.modules if name.startswith(('roadtest', 'pydantic', 'rich')))"
    light = ["roadtest", "roadtest.core", "roadtest.pytest_plugin"]
    project.write("test_own.py", f"import sys\ndef test_own(): assert {loaded} == {light}")
    assert run_pytest(project)[:2] == (0, {"test_own": "PASSED"})


def test_tasks_are_tests_of_one_run_beside_the_others(project):
    project.suite([task("fine"), task("idle", []), task("lost", [], {"then": "outage"})])
    project.write("test_own.py", "def test_own(): pass")
    code, outcomes, output = run_pytest(project, "--roadtest", ".")
    assert outcomes == {"fine": "PASSED", "idle": "FAILED", "lost": "ERROR", "test_own": "PASSED", "(gate)": "FAILED"}
    assert code == 1
    assert "accounts.ann.balance" in output
    assert "$ roadtest run --agent a --trial idle.0.0 --seed 0" in output
    assert len(roadtest.runs(store=project.store)) == 1


def test_only_selected_tasks_run_and_no_selection_or_skip_hides_the_gate(project):
    gates = {"thresholds": [{"metric": "cost_per_success", "max": 1}]}
    project.suite([task("fine", tags=["timeout"]), task("idle", [])], gates=gates)
    skipping = "def pytest_runtest_setup(item):\n    if 'gate' in item.name: pytest.skip()"
    project.write("conftest.py", f"import pytest\n{skipping}")
    code, outcomes, output = run_pytest(project, "roadtest.yaml", "-k", "timeout")
    assert (code, outcomes) == (1, {"fine": "PASSED", "(gate)": "SKIPPED"})
    assert "UNDECIDED" in output
    assert project.verdicts() == {"fine": "pass"}


def test_a_failure_that_the_gate_allows_is_an_expected_one(project):
    project.suite([task("fine"), task("idle", [])], gates={"thresholds": [{"metric": "pass_rate", "min": 0.5}]})
    assert run_pytest(project, "roadtest.yaml")[:2] == (0, {"fine": "PASSED", "idle": "XFAIL", "(gate)": "PASSED"})


def test_collecting_runs_nothing(project):
    project.suite([task("fine"), task("slow", tier="extended")])
    code, _, output = run_pytest(project, "roadtest.yaml", "--collect-only")
    assert (code, "fine" in output, "slow" in output) == (0, True, False)
    assert not os.path.exists(project.store)  # noqa: PTH110


@pytest.mark.parametrize(
    ("fields", "args", "said"), [({"repaets": 2}, [], "repeats"), ({}, ["--roadtest-agent=b"], "no agent")]
)
def test_a_mistake_is_named_without_a_traceback(project, fields, args, said):
    project.suite([task("fine")], **fields)
    code, _, output = run_pytest(project, "--roadtest", ".", *args)
    assert code in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
    assert said in output
    assert "InputError" not in output
