import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from roadtest.ui.cli import main


def seeds(default):
    """The seeds of a property test. ROADTEST_SEEDS=100:400 tries others."""
    return range(*map(int, os.environ.get("ROADTEST_SEEDS", str(default)).split(":")))


@pytest.fixture
def cli(project, monkeypatch, capfd):
    """Runs a command line in the project, in this process for speed. Returns its exit status and its output."""
    shutil.copy(Path(__file__).with_name("teller.py"), project.folder)
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("ROADTEST_STORE", project.store)
    monkeypatch.setenv("COLUMNS", "400")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["roadtest", *shlex.split(line.removeprefix("roadtest "))])
        capfd.readouterr()
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capfd.readouterr()
        assert exited.value.code in (0, 1, 3), f"{line}: {err}"
        return exited.value.code, out

    return run
