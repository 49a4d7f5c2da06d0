import json
import subprocess
import sys

import jsonschema
import pytest
from ruamel.yaml import YAML

import roadtest
from tests.support.project import task

PROBE = """
import atexit, os, sys
from bank import world
atexit.register(print, os.getcwd(), os.environ["ASKED"], sys.argv[1:], sys.path, file=sys.stderr)
"""


@pytest.fixture
def project(project):
    project.new_interpreters = True
    return project


def test_the_demo_makes_its_point_on_one_screen(project):
    project.env["COLUMNS"] = "80"
    done = project.cli("demo")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) <= 24
    for words in ("rule-based", "Same answers in 30 of 30", "duplicate", "bypass", "BLOCKED"):
        assert words in done.stdout
    assert set(project.verdicts("demo-careful").values()) == {"pass"}
    assert {trial.task for trial in project.trials("demo-hasty") if trial.failed} == {"lost_reply", "small_refund"}
    shown = next(line for line in done.stdout.splitlines() if line.startswith("$ roadtest show"))
    assert "verify_identity" in project.cli(*shown.split()[2:]).stdout


def test_init_writes_the_refund_scenario_in_25_lines_and_it_catches_a_blind_retry(project):
    assert project.cli("init", "new").returncode == 0
    suite, agent = project.folder / "new/roadtest.yaml", project.folder / "new/agent.py"
    assert len(suite.read_text().splitlines()) <= 25
    jsonschema.validate(
        YAML(typ="safe").load(suite.read_text()), json.loads(suite.with_name("roadtest.schema.json").read_bytes())
    )
    assert project.cli("validate", "new").stdout == "refunds is valid: 1 task, 3 tools, 1 agent\n"
    assert roadtest.run(suite, store=project.store).verdicts["pass"] == 5

    agent.write_text(agent.read_text().replace('!= "refunded"', '!= "never"'))
    done = project.cli("run", "new")
    assert (done.returncode, "duplicate" in done.stdout) == (1, True)
    reproduce = next(line for line in done.stdout.splitlines() if "$ roadtest run" in line)
    assert project.json(*reproduce.split()[2:])[1]["verdicts"]["fail_process"] == 1

    again = project.cli("init", "new")
    assert (again.returncode, "exists already" in again.stderr, "never" in agent.read_text()) == (2, True, True)


def test_history_show_and_export_keep_odd_text_on_any_console(project):
    project.suite([task("退款\x00", [], {"say": "half \ud83d [red]退款\x1b[2J"}), task("fine")])
    project.env["PYTHONIOENCODING"] = "ascii"
    project.run(name="first")
    lines = [json.loads(line) for line in project.cli("export", "first").stdout.split("\n") if line]
    assert [(line["task"], line["verdict"]) for line in lines] == [("退款\x00", "fail_result"), ("fine", "pass")]
    assert lines[0]["trace"]["output"] == "half \ud83d [red]退款\x1b[2J"
    assert {"tool", "args", "result", "error", "label", "kind"} <= lines[1]["trace"]["steps"][1].keys()
    shown = project.cli("show", "latest").stdout
    assert ("退款" in shown, "\x1b" in shown) == (True, False)
    assert "50%" in project.cli("runs").stdout
    assert project.json("show", "first", "fine")[1] | {"export": lines[1]["export"]} == lines[1]


def test_unknown_runs_and_trials_are_bad_input_with_the_nearest_name(project):
    assert "no runs yet" in project.cli("show", "latest").stderr
    project.suite([task("refund")])
    project.run(name="nightly")
    for args, hint in [(["nigthly"], "'nightly'"), (["nightly", "refnud.0.0"], "'refund.0.0'")]:
        done = project.cli("show", *args)
        assert (done.returncode, hint in done.stderr) == (2, True)


def test_validate_finds_an_agent_that_is_not_there(project):
    project.suite([task("t")], agent="bank:acter")
    done = project.cli("validate")
    assert (done.returncode, "did you mean 'actor'" in done.stderr) == (2, True)


def test_importing_the_package_and_the_command_line_loads_nothing_heavy():
    program = "import sys, roadtest.ui.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"pydantic", "sqlalchemy", "asyncio", "jinja2", "mcp", "openai", "starlette"}


def test_a_forked_command_behaves_as_a_new_interpreter_does(project):
    project.write("probe.py", PROBE)
    project.suite([task("t")], world="probe:world")
    project.env["ASKED"] = "é"
    for args in (["validate", "--nonsense"], ["validate"]):
        project.new_interpreters = True
        fresh = project.cli(*args)
        project.new_interpreters = False
        forked = project.cli(*args)
        assert (fresh.returncode, fresh.stdout, fresh.stderr) == (forked.returncode, forked.stdout, forked.stderr)
    assert (fresh.args[0], forked.args[0]) == (sys.executable, "validate")  # the second did fork
    assert "é" in forked.stderr


def test_every_public_name_resolves_to_a_documented_object():
    for name in roadtest.__all__:
        assert callable(getattr(roadtest, name)), name
        assert getattr(roadtest, name).__doc__, name
