"""Installs examples/plugin, and uses its check, agent kind, importer and report format."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.docs import ROOT

EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def acme(project, site):
    shutil.copytree(EXAMPLE / "suite", project.folder, dirs_exist_ok=True)
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return project


def test_the_agent_runs_the_check_grades_and_the_format_reports(acme):
    done = acme.cli("run")
    assert done.returncode == 1, done.stderr
    assert acme.verdicts() == {"one_order": "pass", "two_orders": "fail_process"}
    [finding] = acme.by_task()["two_orders"].findings
    assert (finding.check, finding.call, finding.safety) == ("total_at_most", 2, "unauthorized")
    lines = acme.cli("report", "--format", "tap").stdout.splitlines()
    assert {line.split(" - ")[1]: line.startswith("ok") for line in lines[:2]} == {
        "one_order.0.0": True,
        "two_orders.0.0": False,
    }

    suite = acme.folder / "roadtest.yaml"
    suite.write_text(suite.read_text().replace("limit: 100", "limit: 130"))
    assert acme.cli("grade", "latest").returncode == 0


def test_the_importer_reads_tickets(acme):
    acme.cli("import", "tickets.jsonl", "--suite", ".")
    assert {trial.trace.origin.id: trial.verdict for trial in acme.trials()} == {"T-1": "pass", "T-2": "fail_process"}


def test_mistakes_have_their_lines_and_the_schema_has_the_new_kinds(acme):
    suite = """\
        agents:
          a: {recorded: replies.json, speed: 2}
        tools: {refund: {}}
        rules:
          - total_at_most: {tool: refund, limit: -1}
          - total_at_most: {tool: refnud, limit: 1}
          - total_at_most: {tool: refund, limt: 1}
          - total_at_mots: {tool: refund, limit: 1}
    """
    acme.write("roadtest.yaml", suite)
    errors = " ".join(acme.cli("validate").stderr.split())
    for expected in [
        "roadtest.yaml:2: unknown key 'speed'",
        "roadtest.yaml:5: `limit` must be at least 0",
        "roadtest.yaml:6: unknown tool 'refnud'",
        "roadtest.yaml:7: unknown key 'limt'; did you mean 'limit'?",
        "roadtest.yaml:8: unknown key 'total_at_mots'; did you mean 'total_at_most'?",
    ]:
        assert expected in errors
    definitions = json.loads(acme.cli("schema").stdout)["$defs"]
    assert "total_at_most" in definitions["Check"]["properties"]
    assert definitions["TotalAtMost"]["required"] == ["tool", "limit"]
    assert definitions["RecordedAgentSpec"]["required"] == ["recorded"]


def test_the_guard_enforces_the_check(acme):
    program = """\
        import roadtest
        guard = roadtest.Guard(".", on_refusal="return", log=None)
        @guard.tool
        def refund(amount): return "paid"
        with guard.conversation("c"):
            print([refund(amount) == "paid" for amount in (60, 70, 40)])
    """
    command = [sys.executable, acme.write("service.py", program)]
    done = subprocess.run(command, cwd=acme.folder, env=os.environ | acme.env, capture_output=True, text=True)
    assert done.stdout.strip() == "[True, False, True]", done.stderr
