"""roadtest as shipped: worker processes, the gateway, grading, the store and the report."""

import json
import time
from pathlib import Path

import workload

from roadtest.core.trace import Trace
from roadtest.grading import Evidence, grade
from roadtest.runner.config import ExecutionOptions, PoolConfig, RunConfig
from roadtest.runner.controller import RunStarted
from roadtest.runner.running import start_run
from roadtest.suite.spec.task import Task
from roadtest.traces.fields import parse
from roadtest.traces.steps import read_steps

SOURCE = """\
import sys
sys.path.append({here!r})
import workload
from roadtest import World

world = World(state={{"orders": {{"A1": workload.RESULT}}}})

async def tool(order_id: str) -> dict:
    return await workload.tool_body({delay})

for name in set(workload.CALLS):
    world.tool(name=name, writes=name == "refund")(tool)

async def agent(session):
    return await workload.agent(lambda name: session.acall(name, **workload.ARGS))
"""
TASK = {
    "id": "refund",
    "user_utterances": [workload.QUESTION],
    "success_criteria": [{"called": "refund"}, {"output": {"contains": "199"}}],
}


def trials(count: int, delay: float, concurrency: int) -> int:
    Path("shop.py").write_text(SOURCE.format(here=str(Path(__file__).parent), delay=delay), encoding="utf-8")
    suite = {"world": "shop:world", "agents": {"a": {"python": "shop:agent"}}, "tasks": [TASK]}
    Path("roadtest.yaml").write_text(json.dumps(suite), encoding="utf-8")

    def note_start(event: object) -> None:
        if type(event) is RunStarted:
            workload.first_call_at.append(time.perf_counter())

    config = RunConfig(repeats=count, execution=ExecutionOptions(PoolConfig(concurrency), store="store.db"))
    return start_run(".", config, note_start).verdicts["pass"]


def grading(lines: list[str]) -> int:
    task, passed = Task.model_validate(TASK), 0
    for line in lines:
        trace = Trace(steps=read_steps(parse(line)))
        trace.output = trace.answers[-1]
        passed += grade(Evidence(trace, task), id="t").verdict == "pass"
    return passed


workload.main(trials, grading)
