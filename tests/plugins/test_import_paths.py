"""Checks and report formats that are named as `module:object`, including badly behaved ones."""

import io

import pytest

import roadtest
from roadtest.plugins import Evaluator, Outcome, Violation, verbatim
from tests.grading.scenes import graded, task, trace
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
