"""Writing the starter suites, and running the demo."""

import json
import shutil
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
    """Copies a starter into a folder, with the JSON Schema that its files point editors to. Overwrites nothing."""
    source = _STARTERS / name
    files = sorted(file for file in source.rglob("*.*") if "__pycache__" not in file.parts)
    contents = {folder / file.relative_to(source): file.read_bytes() for file in files}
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
