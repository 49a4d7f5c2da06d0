import sys

import pytest

from roadtest import InputError
from tests.support.internals import contracts
from tests.support.project import task

NO_TASKS = None


def kinds(result):
    return {name: {each.kind for each in tool.problems} for name, tool in result.tools.items()}


def test_the_demos_tools_keep_their_contracts(demo):
    result = contracts(demo)
    assert result.status == "passed" and all(tool.cases and not tool.notes for tool in result.tools.values())
    assert [(each.value, each.n > 1) for each in result.metrics.values()] == [(1, True), (1, True)]


def test_each_fault_is_found_with_no_example_and_the_same_seed_finds_it_in_the_same_way(project):
    project.suite(NO_TASKS, world="faulty:world")
    result = contracts(project.folder)
    assert kinds(result) == {
        "sound": set(),
        "trusting": {"crashes"},
        "share": {"crashes"},
        "last_sale": {"crashes"},
        "counting": {"undeclared_write"},
        "mumbling": {"uncoded_error"},
        "sell": {"partial_write"},
        "restock": {"not_idempotent"},
        "recount": set(),
    }
    (crash,) = result.tools["trusting"].problems
    assert crash.cases > 1 and "KeyError" in crash.message.en and "faulty.py" in crash.message.en
    assert (result.exit_code, result.metrics["idempotency_rate"].value) == (1, 0.5)
    assert contracts(project.folder, ["trusting"]).tools == {"trusting": result.tools["trusting"]}
    assert contracts(project.folder, ["trusting"], seed=1).tools["trusting"].problems[0].args != crash.args


def test_examples_are_held_to_what_they_say(project):
    ann = {"account": "ann"}
    examples = [
        {"tool": "balance", "args": ann, "result": {"balance": 11}},
        {"tool": "balance", "args": {"account": "zed"}},
        {"tool": "balance", "args": ann, "error": "NOT_FOUND"},
        {"tool": "verify", "args": ann, "error": "INVALID_ARGUMENT"},
        {"tool": "verify", "args": {**ann, "pin": "4711"}, "result": {"ok": True}},
        {"tool": "withdraw", "args": {**ann, "amount": 1}, "idempotent": True},
        {"tool": "close_account", "args": ann, "idempotent": True},
    ]
    project.suite([task("t")], contracts=examples)
    result = contracts(project.folder)
    assert kinds(result) == {
        "balance": {"example_fails"},
        "verify": set(),
        "withdraw": {"not_idempotent"},
        "close_account": set(),
    }
    assert len(result.tools["balance"].problems) == 3 and result.tools["close_account"].idempotent


@pytest.mark.parametrize(
    ("example", "hint"),
    [
        ({"tool": "balanse"}, "roadtest.yaml:1: unknown tool 'balanse'.*did you mean 'balance'"),
        ({"tool": "balance", "error": "X", "result": 1}, "cannot have a `result`"),
        ({"tool": "balance", "result": None}, "would match any result"),
    ],
)
def test_mistaken_examples_are_bad_input(project, example, hint):
    project.suite([task("t")], contracts=[example])
    with pytest.raises(InputError, match=hint):
        contracts(project.folder)


def test_a_tool_that_hangs_exits_or_prints_does_not_take_the_command_down(project):
    project.suite(NO_TASKS, world="faulty:wild")
    code, result = project.json("contracts", "--timeout", 1.5)
    found = {name: [each["kind"] for each in tool["problems"]] for name, tool in result["tools"].items()}
    assert (code, found) == (1, {"sound": [], "sleepy": ["hangs"], "leaving": ["crashes"]})
    assert result["tools"]["sleepy"]["problems"][0]["args"] == {"item": ""}


def test_what_cannot_be_called_is_listed_and_is_no_pass(project):
    project.suite(NO_TASKS, world="faulty:unreset", tools={"own": {}}, contracts=[{"tool": "pay"}])
    result = contracts(project.folder)
    assert (result.exit_code, (project.folder / "paid").exists()) == (3, False)
    assert {name: tool.cases > 0 for name, tool in result.tools.items()} == {"look": True, "pay": False, "own": False}
    assert result.metrics["idempotency_rate"].value is None


def test_a_real_mcp_server(project):
    project.write(
        "hooks.py",
        """
        from pathlib import Path
        from roadtest import World

        world, till = World(), Path(__file__).with_name("till")
        world.setup(lambda: till.write_text(""))
        world.snapshot(lambda: {"till": till.read_text()})
        """,
    )
    world = {"python": "hooks:world", "mcp": {"command": [sys.executable, "till_server.py"]}}
    examples = [{"tool": "price", "args": {"item": "nail"}, "result": 3}, {"tool": "weight", "args": {"item": "nail"}}]
    project.suite(NO_TASKS, world=world, contracts=examples)
    result = contracts(project.folder, timeout=60)
    assert kinds(result) == {
        "price": set(),
        "weight": {"crashes", "uncoded_error"},
        "ring": {"not_idempotent"},
        "fuse": {"crashes"},
    }


def test_a_tool_that_was_only_partly_tested_is_no_pass(project):
    project.write(
        "stateless.py",
        """
        from roadtest import ToolError, World

        world = World()

        @world.tool
        def double(number: int) -> int:
            return number * 2

        @world.tool
        def find(name: str) -> str:
            raise ToolError("NOT_FOUND")

        @world.tool(writes=True)
        def send(to: str) -> str:
            return "sent"
        """,
    )
    project.suite(NO_TASKS, world="stateless:world", tools={"own": {}})
    result = contracts(project.folder)
    steps = {each.text.en.partition(":")[0]: each.next_step.en for each in result.gate.reasons}
    assert (result.exit_code, steps.keys()) == (3, {"find", "send", "own"})
    assert "example" in steps["find"] and "snapshot" in steps["send"] and "--tool" in steps["own"]
    assert contracts(project.folder, ["double"]).exit_code == 0
