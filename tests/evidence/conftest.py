import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import roadtest
from tests.support.internals import main


def seeds(default):
    """The seeds of a property test. ROADTEST_SEEDS=100:400 tries others."""
    return range(*map(int, os.environ.get("ROADTEST_SEEDS", str(default)).split(":")))


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs a command line in the project, in this process for speed. Returns its exit status and its output."""
    shutil.copy(Path(__file__).with_name("teller.py"), project.folder)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("ROADTEST_STORE", project.store)
    monkeypatch.setenv("COLUMNS", "400")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["roadtest", *shlex.split(line.removeprefix("roadtest "))])
        with tempfile.TemporaryFile() as out, pytest.raises(SystemExit) as exited:
            kept = os.dup(1)
            os.dup2(out.fileno(), 1)
            try:
                main()
            finally:
                os.dup2(kept, 1)
                os.close(kept)
                out.seek(0)
                printed = out.read().decode()
        errors = capsys.readouterr().err
        if exited.value.code not in (0, 1, 3):
            raise roadtest.InputError(f"{line} exited with {exited.value.code}: {errors}")
        return exited.value.code, printed

    return run
