"""Imports that are killed, cut short, or run at the same time, on SQLite and on PostgreSQL."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import roadtest
from tests.ingest.files import lines, plain, write
from tests.support.project import wait_until


@pytest.fixture(params=["sqlite", "postgres"])
def project(request, project):
    if request.param == "postgres":
        project.store = request.getfixturevalue("postgres_url")
    return project


def load(project, file, **options):
    return roadtest.import_traces(project.folder / file, name="week", store=project.store, **options).gate


def log(project, file, count, *tools):
    write(project.folder, lines([plain(f"{file} {n}", *tools, task_id="t", success=True) for n in range(count)]), file)
    return file


def stall_once(project):
    """Writes a suite whose check waits for as long as the file `stall` exists."""
    project.write(
        "slow.py",
        """
        import pathlib, time
        here = pathlib.Path(__file__).parent
        def check(trace, before, after):
            while (here / "stall").exists():
                (here / "stalled").touch()
                time.sleep(0.02)
            return True
        """,
    )
    project.write("roadtest.yaml", {"rules": [{"python": "slow:check"}]})
    project.write("stall", "")


def test_a_killed_import_is_unfinished_until_that_file_has_been_read(project):
    stall_once(project)
    process = project.start("import", log(project, "monday.jsonl", 3), "--suite", ".", "--name", "week")
    wait_until((project.folder / "stalled").exists)
    process.kill()
    process.wait()
    (project.folder / "stall").unlink()
    gate = load(project, log(project, "tuesday.jsonl", 1))
    assert gate.status == "undecided" and any("monday.jsonl" in reason.text.en for reason in gate.reasons)
    (project.folder / "monday.jsonl").rename(project.folder / "rotated.jsonl")
    assert load(project, log(project, "monday.jsonl", 1)).status == "undecided"
    assert load(project, "rotated.jsonl").status == "passed"


def test_an_import_that_reads_nothing_leaves_the_run_as_it_was(project):
    load(project, log(project, "monday.jsonl", 1))
    with pytest.raises(roadtest.InputError):
        load(project, project.write("empty.jsonl", ""))
    assert roadtest.gate("week", store=project.store).gate.status == "passed"


@pytest.mark.parametrize("form", ["lines", "array", "gzip"])
def test_a_file_that_was_cut_short_is_no_pass(project, form):
    records = [plain(f"{n}", success=True, metadata={"n": os.urandom(200).hex()}) for n in range(400)]
    path = write(project.folder, records if form == "array" else lines(records), "log.json")
    whole = gzip.compress(path.read_bytes()) if form == "gzip" else path.read_bytes()
    path.write_bytes(whole[: whole.rindex(b",")] if form == "array" else whole[:-20])
    assert load(project, "log.json").status == "undecided"
    path.write_bytes(whole)
    assert load(project, "log.json").status == "passed"


def test_imports_at_once_under_one_name_make_one_run(project):
    files = [log(project, f"{letter}.jsonl", 250) for letter in "abc"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: load(project, file), [*files, files[0]]))
    (report,) = roadtest.runs(store=project.store)
    assert (report.planned, report.gate.status) == (750, "passed")
    assert [trial.repeat for trial in project.trials()] == list(range(750))


def test_a_suite_that_one_of_two_imports_brings_grades_the_traces_of_both(project):
    project.write("roadtest.yaml", {"rules": [{"never": "wipe"}]})
    with ThreadPoolExecutor(2) as pool:
        bare = pool.submit(load, project, log(project, "a.jsonl", 700, "wipe"))
        load(project, log(project, "b.jsonl", 1), suite=project.folder)
        bare.result()
    report = roadtest.load_report("week", store=project.store)
    assert (report.verdicts["fail_process"], report.verdicts["pass"], report.run.status) == (700, 1, "complete")
