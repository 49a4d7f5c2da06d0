"""`roadtest report` and the CI examples, on real runs."""

import io
import json
import re
import shlex
import socket
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from ruamel.yaml import YAML

from roadtest import InputError, write_report
from tests.support.project import VERIFIED_FIRST, WITHDRAW, Project, task

EXAMPLES = Path(__file__).parents[2] / "examples" / "ci"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its latest run skips the PIN in one task, and was gated against a run that did not."""
    made = Project(tmp_path_factory.mktemp("report"))
    fine = task("fine", metadata={"risk": "low"})
    made.suite([fine])
    made.run(name="old")
    made.suite(
        [fine, task("取款 'x'", [WITHDRAW], {"say": "已取款"}, metadata={"risk": "high"})], rules=[VERIFIED_FIRST]
    )
    made.run(name="new", baseline="old")
    return made


def text_of(project, **options):
    out = io.StringIO()
    write_report("new", out=out, store=project.store, **options)
    return out.getvalue()


def test_the_command_exits_0_on_a_blocked_run_and_keeps_its_baseline(project):
    done = project.cli("report", "new", "--format", "json", "--by", "risk", "--by", "turns")
    report = json.loads(done.stdout)
    assert (done.returncode, report["gate"]["status"], report["comparison"]["baseline"]) == (0, "blocked", "old")
    assert report["breakdowns"]["risk"]["high"]["pass_rate"]["value"] == 0
    assert list(report["breakdowns"]["turns"]) == ["1"]


def test_the_reproduce_command_reproduces(project):
    command = ElementTree.fromstring(text_of(project, format="junit")).find(".//failure").text.rpartition("$ ")[2]
    code, report = project.json(*shlex.split(command)[1:])
    assert (code, report["planned"], report["verdicts"]["fail_process"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("r.HTML", "<!doctype"),
        ("r.xml", "<?xml"),
        ("r.md", "## "),
        ("r.csv", "\ufefftrial"),
        ("r.prom", "# HELP"),
        ("r", "bank"),
    ],
)
def test_a_suffix_chooses_the_format(project, tmp_path, name, start):
    write_report("new", out=tmp_path / "reports" / name, lang="zh", store=project.store)
    [file] = (tmp_path / "reports").iterdir()
    assert file.read_text("utf-8").startswith(start)


@pytest.mark.parametrize(
    ("options", "said"),
    [({"by": ["rsik"]}, "did you mean 'risk'"), ({"format": "htm"}, "'html'"), ({"lang": "fr"}, "en, zh")],
)
def test_bad_input_leaves_the_old_file(project, tmp_path, options, said):
    (tmp_path / "r.md").write_text("old", "utf-8")
    with pytest.raises(InputError, match=said):
        write_report("new", out=tmp_path / "r.md", store=project.store, **options)
    assert (tmp_path / "r.md").read_text("utf-8") == "old"


def test_a_folder_is_no_place_for_a_report(project, tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        write_report("new", out=tmp_path, store=project.store)


def test_a_webhook_that_is_down_changes_no_verdict(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.suite([task("fine")], notify=[{"slack": "${HOOK}"}])
    with socket.socket() as deaf:  # ours, and not listening
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{deaf.getsockname()[1]}/s3cret-path")
        report = project.run()
    assert (report.exit_code, "was not sent" in report.warnings[-1].en) == (0, True)
    assert "s3cret" not in json.dumps(report.to_dict())


def test_the_github_workflows_pass_actionlint(program):
    workflows = sorted(EXAMPLES.glob("github-*.yml"))
    checked = subprocess.run([program("actionlint"), *workflows], capture_output=True, encoding="utf-8")
    assert (len(workflows), checked.returncode, checked.stdout) == (2, 0, "")


def test_the_examples_use_only_options_that_exist(project):
    helps = {command: project.cli(command, "--help").stdout for command in ("run", "report")}
    for example in EXAMPLES.glob("*.yml"):
        assert YAML(typ="safe").load(example)
        calls = re.findall(r"roadtest (run|report) (.*)", example.read_text("utf-8"))
        assert {command for command, _ in calls} == set(helps)
        assert all(option in helps[command] for command, rest in calls for option in re.findall(r"--[a-z-]+", rest))
