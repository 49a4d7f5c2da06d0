"""Checks, agent kinds, importers and report formats that are named as `module:object`, including badly behaved ones."""

import io
import json
from contextlib import asynccontextmanager
from pathlib import Path

import jsonschema
import pytest

import roadtest
from roadtest.plugins import Agent, AgentBase, Evaluator, Outcome, Violation, read_reply, verbatim
from tests.grading.scenes import graded, task, trace
from tests.support.internals import json_schema
from tests.support.project import task as bank_task

RESULTS = {
    "held": Outcome(True),
    "failed without a violation": Outcome(False),
    "held despite a violation": Outcome(True, [Violation(verbatim("bad"), verbatim("bad"))]),
    "skipped": Outcome(None, skipped=True),
    "not an outcome": True,
    "not a bool": Outcome("no"),
    "not text": Outcome(False, [Violation("bad", "bad")]),
}


class Returns(Evaluator):
    result: str

    def evaluate(self, context):
        return RESULTS[self.result]


class Parrot(AgentBase):
    agent_class = f"{__name__}:ParrotAgent"

    says: str
    times: int = 1


class ParrotAgent(Agent):
    def __init__(self, spec, setup):
        self.answer = spec.says * spec.times

    def versions(self):
        return {"agent": "1"}

    @asynccontextmanager
    async def talk(self, trial):
        async def respond():
            return read_reply({"output": self.answer, "steps": []})

        yield respond


PARROT = f"{__name__}:Parrot"


def read_ticket(record):
    if "ticket" in record:
        return {"trace_id": record["ticket"], "steps": [{"tool": record["did"], "args": {}, "result": "ok"}]}
    return None


def count_trials(out, report, trials, lang):
    out.write(f"{len(list(trials))} in {lang}")


def returns(result):
    return {f"{__name__}:Returns": {"result": result}}


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ("held", "pass"),
        ("failed without a violation", "fail_result"),
        ("held despite a violation", "fail_result"),
        *((result, "error_infra") for result in ("skipped", "not an outcome", "not a bool", "not text", "raises")),
    ],
)
def test_only_a_clear_yes_passes(result, verdict):
    assert graded(task(returns(result)), trace("Done.")).verdict == verdict


@pytest.mark.parametrize("check", [returns("held"), {"not": returns("failed without a violation")}])
def test_a_check_that_reads_calls_cannot_pass_without_them(check):
    assert graded(task(check), trace("Done.", calls_known=False)).verdict == "error_infra"


def test_import_paths_work_in_a_run_and_its_report(project):
    project.suite([bank_task(7, rules=[returns("failed without a violation")])])
    project.run()
    assert project.verdicts() == {"7": "fail_process"}
    roadtest.write_report(out=(out := io.StringIO()), format=f"{__name__}:count_trials", store=project.store)
    assert out.getvalue() == "1 in en"
    with pytest.raises(roadtest.InputError, match="the format 'json:loads' failed: TypeError"):
        roadtest.write_report(out=out, format="json:loads", store=project.store)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("no_such_module:Check", "cannot be loaded: ModuleNotFoundError"), ("json:loads", "must be a subclass")],
)
def test_a_bad_import_path_is_reported_at_its_line(project, kind, message):
    project.write("roadtest.yaml", f"rules:\n  - never: wipe\n  - {kind}: {{}}\n")
    with pytest.raises(roadtest.InputError, match=f"roadtest.yaml:3: .*{message}"):
        roadtest.validate(project.folder)


@pytest.mark.parametrize("agent", [{PARROT: {"says": "${WORD}", "times": 2}}, {PARROT: "${WORD}", "times": 2}])
def test_an_agent_kind_runs_by_its_import_path(project, monkeypatch, agent):
    monkeypatch.setenv("WORD", "ha")
    laughs = {"id": "laugh", "user_utterances": "Hello", "success_criteria": [{"output": "haha"}]}
    project.write("roadtest.yaml", json.dumps({"agents": {"parrot": agent}, "tasks": [laughs]}))
    assert roadtest.run(project.folder, store=project.store, repeats=1).metrics["pass_rate"].value == 1
    jsonschema.validate({"agents": {"parrot": agent, "other": {"python": "a:b"}}}, json_schema())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("{'no_such_module:Kind': {}}", "cannot be loaded: ModuleNotFoundError"),
        ("{'json:loads': {}}", "must be a subclass"),
        (f"{{'{PARROT}': ha, times: often}}", "times: Input should be a valid integer"),
        (f"{{'{PARROT}': ha, python: 'a:b'}}", "python: Extra inputs"),
        ("{pyton: 'a:b'}", "did you mean 'python'"),
    ],
)
def test_a_bad_agent_kind_is_reported_at_its_line(project, settings, message):
    project.write("roadtest.yaml", f"agents:\n  parrot: {settings}\n")
    with pytest.raises(roadtest.InputError, match=f"roadtest.yaml:2: .*{message}"):
        roadtest.validate(project.folder)


def test_an_importer_reads_by_its_import_path(project):
    project.write("tickets.json", [{"ticket": "t1", "did": "refund"}])
    project.env["PYTHONPATH"] = str(Path(__file__).parents[2])
    assert project.cli("import", "tickets.json", "--format", f"{__name__}:read_ticket").returncode == 0
    assert [(trial.id, trial.trace.calls[0].tool) for trial in project.trials()] == [("t1", "refund")]


def test_a_built_in_format_can_be_named(project):
    log = project.folder / project.write("log.json", {"steps": [{"tool": "refund", "args": {}, "result": "ok"}]})
    roadtest.import_traces(log, format="plain", store=project.store)
    assert project.trials()[0].trace.origin.format == "plain"
    for format, message in [
        ("otlp", "Only the format that you named was tried"),
        ("plane", "there is no format 'plane'; did you mean 'plain'"),
        ("no_such_module:read", "cannot be loaded: ModuleNotFoundError"),
        ("json:loads", "the format 'json:loads' failed: TypeError"),
    ]:
        with pytest.raises(roadtest.InputError, match=message):
            roadtest.import_traces(log, format=format, store=project.store)
