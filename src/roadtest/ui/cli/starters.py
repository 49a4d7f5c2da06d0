"""Writes the starter suites of `init` and `demo`, and runs the demo."""

import json
import re
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal

from roadtest.core.errors import InputError, Problem
from roadtest.release.history import load_trials
from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig
from roadtest.runner.controller import Listener
from roadtest.runner.running import start_run
from roadtest.store.database import DEFAULT_PATH
from roadtest.suite.schema import json_schema
from roadtest.ui.report.comparison_pages import DemoRun

_STARTERS = Path(__file__).parents[2] / "starters"
DEMO_FOLDER = DEFAULT_PATH.parent / "demo"


def write_suite(name: Literal["demo", "init"], folder: Path) -> list[Path]:
    """Copies a starter into a folder."""
    source = _STARTERS / name
    files = sorted(file for file in source.rglob("*.*") if "__pycache__" not in file.parts)
    return _write({folder / file.relative_to(source): file.read_bytes() for file in files}, folder)


def write_agent_suite(function: str, folder: Path) -> list[Path]:
    """Writes a suite for an existing `module:function`. The module is not imported, since that may need keys."""
    if not (named := re.fullmatch(r"(\w[\w-]*)[\w./-]*:[\w.]+", function)):
        raise InputError(f"--agent {function!r} is not of the form module:function, such as app:run_agent")
    installed = [entry for entry in sys.path if entry and Path(entry) != Path.cwd()]
    if PathFinder.find_spec(named[1], [str(folder.absolute()), *installed]) is None and not _is_editable(named[1]):
        raise InputError(f"there is no module {named[1]!r} in {folder.absolute()}; write the suite beside the agent")
    text = (_STARTERS / "agent" / "roadtest.yaml").read_text(encoding="utf-8").replace("AGENT", f'"{function}"')
    return _write({folder / "roadtest.yaml": text.encode()}, folder)


def _is_editable(package: str) -> bool:
    """Whether a package is found by an import hook, as one installed with `pip install -e` may be."""
    return any(finder.find_spec(package, None) for finder in sys.meta_path if finder is not PathFinder)


def _write(contents: dict[Path, bytes], folder: Path) -> list[Path]:
    """Writes a suite's files, with the JSON Schema that they point editors to. Overwrites nothing."""
    contents[folder / "roadtest.schema.json"] = json.dumps(json_schema(), ensure_ascii=False).encode()
    if taken := [file for file in contents if file.exists()]:
        cause = "exists already, so nothing was written; choose another folder"
        raise InputError(*(Problem(cause, str(file)) for file in taken))
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return list(contents)


def run_demo(listener: Listener) -> tuple[DemoRun, DemoRun]:
    """Runs the careful agent, then the hasty one against it as the baseline. Both runs stay in the store."""
    shutil.rmtree(DEMO_FOLDER, ignore_errors=True)
    write_suite("demo", DEMO_FOLDER)
    execution = ExecutionOptions(PoolConfig(workers=1))
    careful = start_run(DEMO_FOLDER, RunConfig("careful", "demo-careful", execution=execution), listener)
    against_careful = RunConfig("hasty", "demo-hasty", baseline=careful.run.id, execution=execution)
    hasty = start_run(DEMO_FOLDER, against_careful, listener)
    return DemoRun(careful, list(load_trials(careful.run.id))), DemoRun(hasty, list(load_trials(hasty.run.id)))
