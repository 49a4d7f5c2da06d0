from roadtest.core.trace import ToolStep
from roadtest.runner.journal import Journal, read_journal


def test_the_steps_in_flight_survive_any_number_of_finished_trials_and_outgrow_the_file(tmp_path):
    journal = Journal(tmp_path / "journal")
    steps = [ToolStep(tool="slow", result="x" * 300_000, start=float(n)) for n in range(8)]
    journal.open("kept")
    for number, step in enumerate(steps):
        journal.record("kept", ToolStep(tool="slow", captured="attempt", start=step.start), True)
        journal.record("kept", step, True)
        journal.open(str(number))
        journal.record(str(number), ToolStep(tool="other", result="y" * 900_000), True)
        journal.close(str(number))
    journal.record("kept", begun := ToolStep(tool="pay", captured="attempt", start=9.0), True)
    assert read_journal(tmp_path / "journal", ["kept"])["kept"].steps == [*steps, begun]
