"""The same agent in Inspect: five epochs, with its cache at the default policy."""

import json
from pathlib import Path
from typing import Any

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import ToolDef

SETUP = json.loads(Path("setup.json").read_text())


def tool_named(name: str) -> ToolDef:
    async def run(order_id: str) -> str:
        return "ok"

    return ToolDef(run, name=name, description=name, parameters={"order_id": "The order."})


@solver
def sign() -> Any:
    async def solve(state: Any, generate: Any) -> Any:
        state.output.completion += SETUP["signature"]
        return state

    return solve


samples = [
    Sample(input=[ChatMessageSystem(content=prompt), ChatMessageUser(content=message)], target="Done")
    for message, prompt in SETUP["prompts"].items()
]
tools = [tool_named(each["function"]["name"]) for each in SETUP["tools"]]
task = Task(dataset=samples, solver=[use_tools(tools), generate(cache=True), sign()], scorer=includes())
(log,) = eval(task, model="openai/gpt-4o", model_args={"responses_api": False}, epochs=SETUP["repeats"], display="none")
assert log.status == "success", log.error
assert log.results.completed_samples == len(samples) * SETUP["repeats"]
