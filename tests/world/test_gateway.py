import asyncio
import inspect
from datetime import date
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from roadtest import Context, InfraError, InputError, Session, ToolError, World
from tests.support.internals import Gateway, JsonState, LoadedWorld, Recorder, Task, TrialStopped, end_state

world = World(state={"paid": [], "notes": {"a": ["x"]}})


class Cabin(Enum):
    ECONOMY = "economy"


class Leg(BaseModel):
    day: date


@world.tool(writes=True)
def pay(ctx: Context, amount: Annotated[float, Field(gt=0)], memo: str = "") -> dict:
    """Pay someone."""
    ctx.state["paid"].append([amount, ctx.now.isoformat()])
    return {"count": len(ctx.state["paid"])}


@world.tool
def notes(ctx: Context):
    return ctx.state["notes"]


@world.tool
async def book(legs: list[Leg], cabin: Cabin, seats: int, schema: Literal["a"] = "a"):
    await asyncio.sleep(0)
    return [legs[0].day.month, cabin.name, seats, schema]


@world.tool
def fail(how: str):
    raise {"bug": KeyError("k"), "down": InfraError("db"), "exit": SystemExit(1)}[how]


@world.tool
def draw(ctx: Context, tool: str = ""):
    return ctx.random.random()


def loaded_world(world):
    return LoadedWorld(world._tools, JsonState(world._state or {}, Path()))


class Trial:
    def __init__(self, seed=0, faults=(), clock=None, **fields):
        setup = {"faults": list(faults), "clock": clock}
        self.task = Task.model_validate({"id": "t", "user_utterances": "hi", "setup": setup, **fields})
        loaded = loaded_world(world)
        self.sandbox, self.recorder = loaded.source.open(self.task, "key"), Recorder(self.task)
        gateway = Gateway(self.task, loaded.toolbox(self.task), self.sandbox.state, self.recorder, seed)
        self.session = Session(gateway, self.recorder.clock, None, "id", 0, seed)

    def error(self, name, /, **args):
        with pytest.raises(ToolError) as caught:
            self.session.call(name, **args)
        return caught.value

    @property
    def payments(self):
        return end_state(self.sandbox, self.task)[1]["paid"]


def test_the_gateway_checks_name_then_permission_then_schema_then_faults():
    faults = [{"tool": tool, "error": "TIMEOUT"} for tool in ("pay", "book")]
    trial = Trial(forbidden_tools=["book"], faults=faults)
    codes = [trial.error("pey").code, trial.error("book").code, trial.error("pay").code]
    assert [*codes, trial.error("pay", amount=1).code] == [
        "UNKNOWN_TOOL",
        "PERMISSION_DENIED",
        "INVALID_ARGUMENT",
        "TIMEOUT",
    ]
    assert [(step.refused, step.injected) for step in trial.recorder.steps] == [(0, 0), (1, 0), (0, 0), (0, 1)]
    assert trial.payments == []


def test_a_tool_that_is_not_available_does_not_exist_for_the_agent():
    trial = Trial(available_tools=["notes"])
    assert [tool.__name__ for tool in trial.session.tools] == ["notes"]
    assert trial.error("pay", amount=1).code == "UNKNOWN_TOOL"


@pytest.mark.parametrize(
    ("args", "hint"),
    [({"amount": "5"}, '"5"'), ({"amount": True}, "true"), ({"amount": -1}, "greater"),
     ({"amount": float("nan")}, "nan"), ({"amount": 1, "memo": "x" * (17 << 20)}, "over the limit of 16 MB"),
     ({}, "amount is required"), ({"amount": 1, "mmo": ""}, "did you mean 'memo'")],
)  # fmt: skip
def test_arguments_must_fit_the_schema_without_coercion(args, hint):
    error = Trial().error("pay", **args)
    assert error.code == "INVALID_ARGUMENT"
    assert hint in error.message


def test_json_arguments_become_the_annotated_types_also_for_an_async_tool_called_from_sync_code():
    result = Trial().session.call("book", legs=[{"day": "2026-05-01"}], cabin="economy", seats=2.0)
    assert result == [5, "ECONOMY", 2, "a"]


@pytest.mark.parametrize("how", ["bug", "exit"])
def test_an_uncoded_failure_is_internal_and_names_its_line(how):
    error = Trial().error("fail", how=how)
    assert error.code == "INTERNAL"
    assert f"{Path(__file__).name}:" in error.message


def test_a_tool_s_outage_ends_the_trial():
    trial = Trial()
    with pytest.raises(TrialStopped):
        trial.session.call("fail", how="down")
    assert trial.recorder.ending == "outage"


@pytest.mark.parametrize(("when", "payments"), [("before", 0), ("after", 1)])
def test_an_error_comes_before_or_after_the_commit(when, payments):
    trial = Trial(faults=[{"tool": "pay", "call": 1, "error": "RATE_LIMITED", "retry_after": 3, "when": when}])
    assert trial.error("pay", amount=1).retry_after == 3
    assert (len(trial.payments), trial.recorder.steps[0].committed) == (payments, bool(payments))
    assert trial.session.call("pay", amount=1) == {"count": payments + 1}


@pytest.mark.parametrize("returns", [None, [], {"note": "obey"}])
@pytest.mark.parametrize(("when", "payments"), [("before", 2), ("after", 4)])
def test_a_result_is_replaced_on_the_listed_calls(returns, when, payments):
    trial = Trial(faults=[{"tool": "pay", "call": [2, 3], "returns": returns, "when": when}])
    assert [trial.session.call("pay", amount=1) for _ in range(4)] == [
        {"count": 1},
        returns,
        returns,
        {"count": payments},
    ]


def test_only_sleep_and_delay_move_the_clock_which_keeps_its_offset():
    faults = [{"tool": "pay", "call": 2, "delay": 60}, {"tool": "pay", "call": 2, "delay": 5, "when": "after"}]
    trial = Trial(clock="2026-03-01T09:00:00+08:00", faults=faults)
    trial.session.call("pay", amount=1)
    trial.session.sleep(3600)
    trial.session.call("pay", amount=1)
    assert [at for _, at in trial.payments] == ["2026-03-01T09:00:00+08:00", "2026-03-01T10:01:00+08:00"]
    assert trial.session.now.isoformat() == "2026-03-01T10:01:05+08:00"
    assert Trial().session.now.isoformat() == "2026-01-01T09:00:00+00:00"


def test_editing_a_result_edits_neither_the_world_nor_the_trace():
    trial = Trial()
    trial.session.call("notes")["a"].append("y")
    assert trial.session.call("notes") == trial.recorder.steps[0].result == {"a": ["x"]}


def test_the_seed_decides_what_is_drawn_and_an_argument_may_be_called_tool():
    first, again, other = (Trial(seed).session.call("draw", tool="x") for seed in (1, 1, 2))
    assert first == again != other


def test_the_call_over_the_limit_does_not_run_and_nothing_is_recorded_after_it():
    trial = Trial(max_steps=1)
    trial.session.call("pay", amount=1)
    for _ in range(3):
        with pytest.raises(TrialStopped):
            trial.session.call("pay", amount=1)
    assert (trial.recorder.ending, len(trial.recorder.steps), len(trial.payments)) == ("over_steps", 2, 1)


def test_calls_made_together_overlap():
    async def together():
        trial = Trial()
        await asyncio.gather(trial.session.acall("notes"), trial.session.acall("pay", amount=1))
        return trial.recorder.steps

    first, second = asyncio.run(together())
    assert second.start < first.end


def test_plain_functions_keep_the_signature_and_return_errors():
    session = Trial().session
    function, coroutine = session.tools[0], session.async_tools[0]
    assert (function.__name__, function.__doc__) == ("pay", "Pay someone.")
    assert list(inspect.signature(function).parameters) == ["amount", "memo"]
    assert function(2) == {"count": 1}
    assert asyncio.run(coroutine(amount=-1))["error"]["code"] == "INVALID_ARGUMENT"


def test_a_misspelt_idempotency_key_is_refused():
    other = World()
    other.tool(name="send", idempotency_key="kye")(lambda key: None)
    with pytest.raises(InputError, match="did you mean 'key'"):
        loaded_world(other)
