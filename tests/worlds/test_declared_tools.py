import inspect
import subprocess
import sys

import pytest
from pydantic import TypeAdapter

import roadtest
from roadtest import InputError, Session
from tests.support.internals import Gateway, Recorder, Task, dump_tasks, load_suite
from tests.worlds.scenes import job, play, seen

ORDERS = """
    tools:
      get_order:
        description: Look up an order.
        parameters: {order_id: string, detail?: [short, full]}
        results:
          - {args: {order_id: A1}, error: TIMEOUT, times: 1}
          - {args: {order_id: A1}, returns: {status: paid}}
          - {args: {order_id: {matches: ^B}}, error: NOT_FOUND, message: no such order}
      refund:
        parameters: {order_id: string, amount: number}
        writes: true
        results: [{args: {amount: {gt: 100}}, error: TOO_MUCH}]
        returns: null
    tasks:
      - {id: plain, task: hi, expected_tools: get_order}
      - id: own
        task: hi
        expected_tools: get_order
        tools: {get_order: {returns: {status: lost}}, refund: {writes: false}, ping: {returns: pong}}
"""
A1 = ("get_order", {"order_id": "A1"})


@pytest.fixture
def orders(project):
    return load_suite(project.folder / project.write("roadtest.yaml", ORDERS))


def session_for(suite):
    task = suite.tasks[0]
    recorder = Recorder(task)
    gateway = Gateway(task, suite.world.toolbox(task), {}, recorder, 0)
    return Session(gateway, recorder.clock, None, "c", 0, 0), recorder


def test_results_are_chosen_by_argument_and_in_sequence_afresh_in_each_trial(orders):
    for _ in range(2):
        played = play(orders, A1, ("get_order", {"order_id": "B7"}), A1, A1)
        assert seen(played) == ["TIMEOUT", "NOT_FOUND", {"status": "paid"}, {"status": "paid"}]


def test_no_match_is_an_error_unless_there_is_a_default(orders):
    refunds = [("refund", {"order_id": "A1", "amount": amount}) for amount in (500, 5)]
    played = play(orders, ("get_order", {"order_id": "C"}), *refunds)
    assert seen(played) == ["NO_MATCH", "TOO_MUCH", None]
    assert [call.committed for call in played.trace.calls] == [False, False, True]


@pytest.mark.parametrize(
    "args", [{}, {"order_id": 1}, {"order_id": "A1", "detail": "all"}, {"order_id": "A1", "other": 1}]
)
def test_arguments_are_checked_before_a_result_is_used_up(orders, args):
    assert seen(play(orders, ("get_order", args), A1)) == ["INVALID_ARGUMENT", "TIMEOUT"]


def test_a_task_changes_only_the_keys_that_it_gives(orders):
    played = play(orders, A1, ("get_order", {}), ("ping", {}), ("refund", {"order_id": "", "amount": 500}), task=1)
    assert seen(played) == [{"status": "lost"}, "INVALID_ARGUMENT", "pong", "TOO_MUCH"]
    assert [orders.world.tools_for(task)["refund"].writes for task in orders.tasks] == [True, False]
    assert seen(play(orders, ("ping", {}))) == ["UNKNOWN_TOOL"]


def test_a_declaration_amends_or_replaces_a_python_tool(load):
    suite = load(tools={"verify": {"handoff": True}, "balance": {"returns": {"balance": 0}}})
    played = play(suite, ("verify", {"account": "ann", "pin": "4711"}), ("balance", {"account": "x"}), ("balance", {}))
    assert seen(played) == [{"ok": True}, {"balance": 0}, "INVALID_ARGUMENT"]
    assert suite.world.tools["verify"].handoff


def test_a_task_with_tools_is_written_and_read_back_equal(project):
    tools = {"a": {"writes": False, "results": [{"args": {"x": 1}, "returns": None}]}, "b": {"returns": None}}
    task = Task.model_validate(job(tools=tools))
    project.suite(project.write("t.yaml", dump_tasks([task])), world=None)
    (loaded,) = load_suite(project.folder).tasks
    assert loaded.written()["tools"] == tools


def test_an_edited_result_changes_the_version_of_the_tools(load):
    assert len({load(world=None, tools={"a": {"returns": n}}).world.tools_version for n in (1, 2, 1)}) == 2


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ("{parameters: {id: strng}}", "did you mean 'string'"),
        ("{parameters: {id: 'string?'}}", "`id?: string`"),
        ("{parameters: {type: object, required: id}}", "not a JSON Schema"),
        ("{parameters: {id: string}, results: [{args: {idd: 1}, returns: 1}]}", "no argument 'idd'"),
        ("{parameters: {id: string}, idempotency_key: key}", "no argument 'key'"),
        ("{results: [{args: {id: {matches: '('}}, returns: 1}]}", "not a regular expression"),
        ("{results: [{returns: 1}, {returns: 2}]}", "times: 1"),
        ("{results: [{args: {id: 1}}]}", "either `returns` or `error`"),
        ("{result: 1}", "unknown key 'result'"),
    ],
)
def test_mistakes_name_their_line(project, tool, message):
    project.write("roadtest.yaml", f"rules: [{{never: a}}]\ntools:\n  a: {tool}\n")
    with pytest.raises(InputError) as raised:
        roadtest.validate(project.folder)
    (problem,) = raised.value.problems
    assert problem.line == 3 and message in problem.message


def test_frameworks_get_typed_functions_whatever_the_names(load):
    line = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
    properties = {
        "note": {"type": "string", "description": "Why."},
        "from": {"type": "integer", "minimum": 1},
        "x-lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
    }
    schema = {"properties": properties, "required": ["from", "x-lines"], "$defs": {"line": line}}
    session, recorder = session_for(load(world=None, tools={"ship": {"parameters": schema, "returns": "ok"}}))
    (ship,) = session.tools
    assert list(inspect.signature(ship).parameters) == ["from_", "x_lines", "note"]
    shown = TypeAdapter(ship).json_schema()
    assert shown["required"] == ["from_", "x_lines"] and shown["properties"]["from_"]["minimum"] == 1
    assert shown["properties"]["note"]["description"] == "Why."
    assert [each["required"] for each in shown["$defs"].values()] == [["sku"]]
    assert ship(2, x_lines=[{"sku": "a"}], note=None) == "ok"
    assert recorder.steps[0].args == {"from": 2, "x-lines": [{"sku": "a"}]}
    assert ship(0, [])["error"]["code"] == "INVALID_ARGUMENT"


def test_without_parameters_a_model_is_shown_the_names_that_results_use(load):
    session, _ = session_for(load(world=None, tools={"find": {"results": [{"args": {"city": "Xi'an"}, "returns": 1}]}}))
    assert list(inspect.signature(session.tools[0]).parameters) == ["city"]
    assert session.call("find", city="Xi'an", other=2) == 1


def test_describing_an_agents_own_tools_never_turns_unseen_calls_into_none(project):
    project.write(
        "agents.py",
        """
        def agent(session):
            if session.input == "takes":
                assert [tool.__name__ for tool in session.tools] == ["delete"]
            if session.input == "calls":
                session.call("delete")
            if session.input == "reports":
                assert session.tools == []
                return {"output": "done", "steps": []}
            return "done"
        """,
    )

    def case(id, says, **more):
        return {"id": id, "task": says, "rules": [{"never": "delete"}], **more}

    tasks = [case("silent", "hi"), case("reports", "reports"), case("mixed", "hi", tools={"ping": {"returns": 1}})]
    tasks += [case(f"step_{says}", says, single_step=True) for says in ("hi", "takes", "calls")]
    project.suite(tasks, "agents:agent", world=None, tools={"delete": {"writes": True}})
    project.run()
    assert project.verdicts() == {
        "silent": "error_infra",
        "reports": "pass",
        "mixed": "error_infra",
        "step_hi": "error_infra",
        "step_takes": "pass",
        "step_calls": "fail_process",
    }


def test_importing_the_world_loads_no_heavy_library():
    code = "import sys, roadtest.world; print([m for m in ('sqlalchemy', 'jsonschema', 'mcp') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").strip() == "[]"


def test_a_model_agent_is_not_run_without_the_tools_that_are_only_described(project):
    project.suite([job(rules=[{"never": "delete"}])], {"model": "m"}, world=None, tools={"delete": {"writes": True}})
    with pytest.raises(InputError, match="no tools of its own"):
        project.run()
