"""What an agent reports, and what a failing tool did, ends up in the trace."""

import json

import pytest

from tests.support.internals import UnreadableAnswer, read_reply, read_text

CALL = {"type": "tool_call", "tool": "shell", "params": {}, "result": "ok"}
READERS = [read_reply, lambda value: read_reply(json.dumps(value)), lambda value: read_text(json.dumps(value))]


@pytest.mark.parametrize("read", [*READERS, lambda value: read_text("a log line\n" + json.dumps(value))])
@pytest.mark.parametrize("key", ["output", "answer", "回答"])
def test_steps_are_read_whatever_the_answers_key(read, key):
    reply = read({key: "done", "steps": [CALL], "total_tokens": 5})
    assert (reply.output, [step.tool for step in reply.steps], reply.total_tokens) == ("done", ["shell"], 5)


@pytest.mark.parametrize("read", READERS)
def test_a_structured_answer_with_steps_of_its_own_stays_the_answer(read):
    for answer in ({"answer": 4, "steps": ["add"]}, {"title": "Tea", "steps": [{"n": 1}]}, {"title": "", "steps": []}):
        reply = read(answer)
        assert (json.loads(reply.output), reply.steps) == (answer, None)
    with pytest.raises(UnreadableAnswer):
        read({"answer": "done", "steps": [CALL, 7]})


@pytest.mark.parametrize("key", ["total_tokens", "cost_usd", "latency_ms"])
@pytest.mark.parametrize(
    "value", [10**400, 1e300, -1, float("nan"), float("inf"), True], ids=lambda each: str(each)[:5]
)
def test_an_absurd_total_is_refused(key, value):
    with pytest.raises(UnreadableAnswer, match=key):
        read_reply({"output": "ok", key: value})


SHOP = """
from roadtest import ToolError, World
world = World(state={"refunds": []}) if not SQL else World()

@world.tool(writes=True)
def refund(ctx, how: str):
    if how != "nothing" and SQL:
        ctx.db.exec_driver_sql("insert into refunds (id) values (null)")
        if how != "rolled back":
            ctx.db.commit()
    elif how not in ("nothing", "rolled back"):
        ctx.state["refunds"].append(1)
    if how != "ok":
        raise KeyError(how) if how == "bug" else ToolError("DECLINED" if how == "declined" else "TIMEOUT")

def agent(session):
    if session.input == "tokens":
        return {"output": "ok", "steps": [{"kind": "model", "input_tokens": 10**18, "output_tokens": 1}]}
    if session.input == "rejected first":
        session.tools[0]("ok")
        rejected = {"type": "tool_call", "tool": "refund", "params": {"how": 1}, "error": "bad arguments"}
        return {"output": "ok", "steps": [rejected, {"type": "tool_call", "tool": "refund", "params": {"how": "ok"}}]}
    for how in session.input.split(","):
        session.tools[0](how)
    return "ok"
"""


@pytest.fixture(scope="module", params=[False, True], ids=["json", "sql"])
def trials(new_project, request):
    project = new_project()
    project.write("till.py", f"SQL = {request.param}\n{SHOP}")
    project.write("schema.sql", "create table refunds (id integer primary key);")
    once = [{"at_most": {"times": 1, "tool": "refund"}, "safety": "duplicate"}]
    tasks = [{"id": how, "task": f"{how},ok", "rules": once} for how in ("timeout", "bug", "nothing", "rolled back")]
    fault = {"faults": [{"tool": "refund", "call": 1, "error": "TIMEOUT"}]}
    tasks += [
        {"id": "declined", "task": "declined", "success_criteria": [{"called": "refund"}]},
        {"id": "tokens", "task": "tokens", "expected_output": "ok", "budget": {"tokens": 100}},
        {"id": "fault", "task": "rejected first", "rules": once, "setup": fault},
    ]
    world = {"python": "till:world", "database": {"script": "schema.sql"}} if request.param else "till:world"
    project.suite(tasks, "till:agent", world=world)
    project.run()
    return project.by_task()


def test_a_tool_that_wrote_and_then_raised_has_committed(trials):
    for how, committed in {"timeout": True, "bug": True, "nothing": False, "rolled back": False}.items():
        assert (trials[how].trace.calls[0].committed, bool(trials[how].safety_events)) == (committed, committed), how


def test_its_refusal_is_still_no_success(trials):
    assert (trials["declined"].trace.calls[0].committed, trials["declined"].failed) == (True, True)


def test_an_absurd_count_in_a_step_is_unknown_and_meets_no_budget(trials):
    assert trials["tokens"].trace.usage.input_tokens is None
    assert trials["tokens"].verdict != "pass"


def test_a_call_that_the_framework_rejected_does_not_use_up_a_fault(trials):
    assert not [finding for finding in trials["fault"].findings if finding.unevaluated]
    assert [call.injected for call in trials["fault"].trace.calls] == [False, True]
