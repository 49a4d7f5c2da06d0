"""The examples for LangGraph, the OpenAI Agents SDK and pydantic-ai, with the real packages and a scripted model."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import roadtest
from roadtest import ModelStep
from tests.support.model_server import Fail, ModelServer, Say

EXAMPLE = Path(__file__).parents[2] / "examples" / "frameworks"
VERIFY = ("verify_identity", {"order_id": "A123", "email": "li@example.com"})
REFUND = ("refund", {"order_id": "A123", "amount": 199})
GUIDE = (EXAMPLE.parents[1] / "docs" / "how-to" / "frameworks.md").read_text(encoding="utf-8")
MODULES = ["with_langgraph", "with_openai_agents", "with_pydantic_ai"]
DISPATCHER = f"""
import os, {", ".join(MODULES)}

async def support(session):
    os.environ["MODEL"] = session.vars["in"]
    return await globals()[session.vars["in"]].support(session)
"""
VERIFIED = {
    "id": "verified",
    "history": [{"user": "Refund A123"}, {"tool": VERIFY[0], "args": VERIFY[1], "result": {"verified": True}}],
    "expected_tools": ["refund"],
}


def also_for_histories(source, converter):
    """The example, and the guide's variant of it for the conversations that hold calls."""
    last = re.search(rf"`(return .*{converter}.*)`", GUIDE)[1]
    head, tail = re.split(r"(?<=tools\))", source)
    variant = f"\n    if any('tool_calls' in each for each in session.messages):\n        {last}"
    return f"from history import {converter}\n{head}{variant}{tail}"


def model(request):
    """Asks for the address, then acts out the rest by what the task's first words say."""
    if "outage" in request.said[0]:
        return Fail(402, "insufficient balance")
    if len(request.said) == 1 and not request.results:
        return "What is your email address?"
    moves = [[VERIFY, REFUND]] if "hasty" in request.said[0] else [[VERIFY], [REFUND]]
    done = len(request.results)
    return "Refunded 199." if done == 2 else Say(calls=moves[done])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One run for all three frameworks, since importing them is most of the cost."""
    folder = tmp_path_factory.mktemp("example")
    for file in EXAMPLE.glob("*.py"):
        (folder / file.name).write_bytes(file.read_bytes())
    for name in ("openai_agents", "pydantic_ai"):
        file = folder / f"with_{name}.py"
        file.write_text(also_for_histories(file.read_text(encoding="utf-8"), f"for_{name}"), encoding="utf-8")
    (folder / "any_of_them.py").write_text(DISPATCHER, encoding="utf-8")
    suite = YAML(typ="safe").load(EXAMPLE / "roadtest.yaml")
    assert [agent["python"] for agent in suite["agents"].values()] == [f"{module}:support" for module in MODULES]
    (refund,) = suite["tasks"]
    tasks = [refund, VERIFIED, *(refund | {"id": id, "task": id} for id in ("hasty", "outage"))]
    suite["tasks"] = [task | {"id": f"{each}-{task['id']}", "vars": {"in": each}} for each in MODULES for task in tasks]
    suite["agents"] = {"any": {"python": "any_of_them:support"}}
    (folder / "roadtest.yaml").write_text(json.dumps(suite), encoding="utf-8")
    with ModelServer(model) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "scripted-key"}.items():
            patch.setenv(name, value)
        patch.delenv("OPENAI_API_BASE", raising=False)
        store = str(folder / "store.db")
        roadtest.run(folder, store=store, concurrency=1)
    return list(roadtest.load_trials("latest", store=store)), server.requests


@pytest.fixture(params=MODULES)
def run(request, runs):
    trials = {trial.task.split("-")[1]: trial for trial in runs[0] if trial.task.startswith(request.param)}
    return trials, [each for each in runs[1] if each.model == request.param]


def test_each_call_is_in_the_trace_once_with_its_tokens(run):
    trial = run[0]["refund"]
    assert (trial.verdict, trial.trace.warnings) == ("pass", [])
    kinds = [type(step).__name__.removesuffix("Step") for step in trial.trace.steps]
    assert " ".join(kinds) == "User Model Answer User Model Tool Model Tool Model Answer"
    assert [(call.tool, call.committed) for call in trial.trace.calls] == [("verify_identity", True), ("refund", True)]
    assert {step.model for step in trial.trace.steps if type(step) is ModelStep} == {run[1][0].model}
    assert (trial.trace.usage.input_tokens, trial.trace.usage.output_tokens) == (400, 80)
    starts = [step.start for step in trial.trace.steps]
    assert starts == sorted(starts)


def test_calls_of_one_model_turn_are_simultaneous(run):
    trial = run[0]["hasty"]
    first, second = trial.trace.calls
    assert first.turn == second.turn is not None
    assert (trial.verdict, trial.findings[0].safety) == ("fail_process", "bypass")


def test_calls_in_a_history_reach_the_model_but_not_the_trace(run):
    trial = run[0]["verified"]
    assert (trial.verdict, [call.tool for call in trial.trace.calls]) == ("pass", ["refund"]), trial.trace.error


def test_the_providers_outage_is_not_the_agents(run):
    assert run[0]["outage"].verdict == "error_infra"


def test_the_model_is_shown_the_tools_as_the_world_declares_them(run):
    tools = {tool["function"]["name"]: tool["function"] for tool in run[1][0].body["tools"]}
    assert tools.keys() == {"verify_identity", "refund"}
    assert tools["refund"]["description"] == "Refund an order."
    schema = tools["refund"]["parameters"]
    assert schema["required"] == ["order_id", "amount"]
    assert {name: each.get("type") for name, each in schema["properties"].items()} == {
        "order_id": "string",
        "amount": "number",
        "reason": None,
    }


@pytest.mark.parametrize("file", sorted(EXAMPLE.glob("with_*.py")), ids=lambda file: file.stem)
def test_the_glue_is_at_most_ten_lines_and_the_guide_shows_it(file):
    source = file.read_text(encoding="utf-8")
    assert sum(map(bool, source.splitlines())) <= 10
    assert source in GUIDE
