"""Attempts share journal files. What a killed run leaves must still be the latest attempt at each unstored trial."""

from roadtest import ToolStep
from tests.support.internals import Journal, JournalFolder, JournalWriter, make_plan


def attempt(folder, repeat, tool, worker=1):
    plan = make_plan("task", 0, repeat, 0)
    journal = Journal(JournalWriter(), place := folder.add(plan.id, worker))
    journal.start(plan)
    journal.add_step(ToolStep(tool=tool), True)
    return place


def left_over(path):
    return {each.plan.id: [call.tool for call in each.trace.calls] for each in JournalFolder(path).left_over()}


def test_a_stored_trial_does_not_come_back_from_a_file_that_another_keeps(tmp_path):
    folder = JournalFolder(tmp_path)
    attempt(folder, 0, "first_try")
    attempt(folder, 1, "slow")
    attempt(folder, 0, "second_try", worker=2)
    assert left_over(tmp_path) == {"task.0.0": ["second_try"], "task.0.1": ["slow"]}
    folder.release(["task.0.0"])
    assert left_over(tmp_path) == {"task.0.1": ["slow"]}
    folder.release(["task.0.1"])
    assert not list(tmp_path.glob("*.journal"))


def test_a_line_that_was_cut_short_costs_no_other_line(tmp_path):
    folder = JournalFolder(tmp_path)
    place = attempt(folder, 0, "kept")
    JournalWriter().write(place, b"finished", b'{"steps": [{"ki')
    attempt(folder, 1, "after")
    assert left_over(tmp_path) == {"task.0.0": ["kept"], "task.0.1": ["after"]}
