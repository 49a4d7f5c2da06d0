"""Resuming, grading again and pruning must lose no evidence."""

import pytest
from msgspec.structs import replace

import roadtest
from tests.support.internals import ExecutionOptions, Queue, RunConfig, RunStarted, Store, StoredTrial, prune, start_run
from tests.support.internals import QueueAnswer as Answer
from tests.support.project import VERIFIED_FIRST, WITHDRAW, task


def test_a_run_that_was_resumed_elsewhere_cannot_overwrite_that_result(project):
    project.suite([task("t", [WITHDRAW])], rules=[VERIFIED_FIRST])
    resumed = []

    def resume_meanwhile(event):
        if isinstance(event, RunStarted):
            assert project.cli("run", "--resume", "latest").returncode == 1
            resumed.extend(project.trials())

    with pytest.raises(roadtest.InputError, match="another process has resumed"):
        start_run(project.folder, RunConfig(execution=ExecutionOptions(store=project.store)), resume_meanwhile)
    assert project.trials() == resumed
    assert roadtest.load_report(store=project.store).run.status == "complete"


@pytest.fixture
def passed(project):
    project.suite([task("t")], rules=[VERIFIED_FIRST])
    with Store(project.store) as store:
        yield store, project.run().run


def test_grading_again_keeps_the_safety_event_of_a_confirmation_trial(project, passed):
    (store, run), (trial,) = passed, project.trials()
    steps = [step for step in trial.trace.steps if getattr(step, "tool", None) != "verify"]
    extra = replace(trial, id="t.0.1", repeat=1, confirmation=True, trace=replace(trial.trace, steps=steps))
    store.save(run, [StoredTrial(extra, 1)])
    report = roadtest.grade(store=project.store)
    assert ([reason.kind for reason in report.gate.reasons], report.scored) == (["safety"], 1)


def test_grading_again_does_not_finish_an_interrupted_import(project, passed):
    store, run = passed
    store.update_run(replace(run, kind="import", status="interrupted", planned=None))
    assert roadtest.grade(store=project.store).gate.status == "undecided"


def test_pruning_spares_a_labelled_run_whose_first_grading_is_gone(project, passed):
    (store, first), again = passed, roadtest.grade(store=project.store).run
    assert prune(None, float("nan"), dry_run=False, store=project.store).removed == []
    assert [run.id for run in prune(1, None, dry_run=False, store=project.store).removed] == [first.id]
    Queue(store, again).answer("t.0.0", Answer("fail"))
    assert prune(0, None, dry_run=False, store=project.store).removed == []
