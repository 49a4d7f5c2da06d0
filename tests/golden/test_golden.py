"""Compares the output of the main commands with the snapshots in `expected/`.

`ROADTEST_UPDATE_GOLDEN=1 pytest tests/golden` rewrites the snapshots. Read their diff before committing it.
"""

import difflib
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.golden.normalise import normalise
from tests.support.model_server import ModelServer

HERE = Path(__file__).parent


def judge(request):
    holds = "It is paid" not in json.dumps(request.messages)
    return json.dumps({"reason": "Scripted.", "pass": holds})


@pytest.fixture
def shop(project):
    shutil.copytree(HERE / "project", project.folder, dirs_exist_ok=True)
    with ModelServer(judge) as server:
        project.env.update(COLUMNS="400", GOLDEN_MODEL_URL=server.url, GOLDEN_MODEL_KEY="golden-key")
        yield project


class Snapshots:
    """Collects every difference, so that one test run shows them all."""

    def __init__(self, project):
        self.project = project
        self.differences = []

    def command(self, name, line):
        done = self.project.cli(*line.split())
        if name.endswith((".json", ".jsonl", ".xml")):
            self._compare(name, done.stdout)
        else:
            self._compare(name, f"$ roadtest {line}\n{done.stdout}[stderr]\n{done.stderr}[exit {done.returncode}]\n")

    def file(self, name, pattern):
        (path,) = self.project.folder.glob(pattern)
        self._compare(name, path.read_text(encoding="utf-8"))

    def _compare(self, name, text):
        path = HERE / "expected" / name
        actual = normalise(text.replace(str(self.project.folder), "<folder>"), path.suffix)
        if os.environ.get("ROADTEST_UPDATE_GOLDEN") == "1":
            path.write_text(actual, encoding="utf-8")
        expected = path.read_text(encoding="utf-8")
        self.differences += difflib.unified_diff(
            expected.splitlines(keepends=True), actual.splitlines(keepends=True), f"expected/{name}", "actual", n=2
        )

    def check(self):
        if self.differences:
            pytest.fail("".join(self.differences), pytrace=False)


@pytest.fixture
def golden(shop):
    return Snapshots(shop)


def test_runs_and_their_reports(golden):
    golden.command("run_careful.txt", "run --agent careful --name good --seed 1")
    golden.command("baseline.txt", "baseline good --out baseline.json")
    golden.file("baseline.json", "baseline.json")
    golden.command("run_hasty.txt", "run --agent hasty --name bad --seed 1 --baseline baseline.json")
    golden.command("show_run.txt", "show bad")
    golden.command("show_trial.txt", "show bad lost_reply.0.0")
    golden.command("compare.txt", "compare good bad --lang zh")
    golden.command("export_hasty.jsonl", "export bad")
    golden.command("export_careful.jsonl", "export good")
    golden.command("report.json", "report bad --format json --by difficulty")
    golden.command("report.md", "report bad --format md")
    golden.command("report.xml", "report bad --format junit")
    golden.command("report.csv", "report bad --format csv")
    golden.check()


def test_sql_checks(golden):
    golden.command("run_sql.txt", "run sql.yaml --seed 1")
    golden.check()


def test_mistakes_and_the_schema(golden):
    golden.command("validate.txt", "validate mistakes.yaml")
    golden.command("schema.json", "schema")
    golden.check()


def test_audit_and_sweep(golden):
    golden.command("audit.txt", "audit")
    golden.command("sweep.txt", "sweep --agent hasty --task refund --seed 1 --out found")
    golden.file("sweep_task.yaml", "found/*-refund-1-timeout_after.yaml")
    golden.check()


def test_from_logs_to_a_task(golden):
    golden.command("import.txt", "import logs --name prod --suite roadtest.yaml")
    golden.command("export_imported.jsonl", "export prod")
    golden.command("triage.txt", "triage prod")
    golden.command("promote.txt", "promote prod unverified --out promoted")
    golden.file("promoted_task.yaml", "promoted/*.yaml")
    golden.check()


def test_a_baseline_from_the_first_release_still_matches_its_tasks(shop):
    """`released_baseline.json` was written by commit 4196c95. Never rewrite it: users have such files."""
    baseline = HERE / "released_baseline.json"
    shop.cli("run", "--agent", "careful")
    _, report = shop.json("compare", baseline, "latest")
    changes = {key: report[key] for key in ("edited", "added", "removed")}
    assert changes == {"edited": [], "added": [], "removed": []}
    assert report["slices"]["all"]["tasks"] == 11
