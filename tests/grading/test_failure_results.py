"""Results such as `{"success": false}`, from live, reported and imported calls."""

import json

import pytest

import roadtest
from tests.grading.scenes import call, held, lost_reply, outcome, trace
from tests.support.internals import ToolInfo

FAILURES = [
    False,
    {"success": False},
    {"ok": False},
    {"status": "failed"},
    {"error": "declined", "order_id": "A1"},
    '{"success": false}',
]
CLAIM = {"claim": {"says": "Paid", "needs": "pay"}}
ONCE = {"at_most": {"times": 1, "tool": "pay"}}


@pytest.mark.parametrize("committed", [True, None])
@pytest.mark.parametrize("result", FAILURES)
def test_a_writing_tools_failure_backs_nothing(result, committed):
    failed = call("pay", result=result, committed=committed)
    assert held({"called": "pay"}, failed) is False
    assert held(CLAIM, failed, "Paid.") is False
    assert held(CLAIM, lost_reply("pay", result=result), "Paid.") is False
    assert held({"order": {"first": "pay", "then": "wipe"}}, failed, call("wipe")) is False
    assert held({"never": "pay"}, failed) is False
    assert held(CLAIM, failed, call("pay", result={"success": True, "error": None}), "Paid.") is True


def test_the_finding_shows_the_result():
    [violation] = outcome({"called": "pay"}, trace(call("pay", result={"ok": False}))).violations
    assert 'its result reports a failure: {"ok": false}' in violation.message.en


def test_a_result_matcher_accepts_a_failure_only_if_it_asks_for_one():
    declined = call("pay", result={"success": False, "order_id": "A1"})
    assert held({"called": {"tool": "pay", "result": {"order_id": "A1"}}}, declined) is False
    assert held({"called": {"tool": "pay", "result": {"success": False}}}, declined) is True
    assert held({"never": {"tool": "pay", "result": {"order_id": "A1"}}}, declined) is False


@pytest.mark.parametrize(
    ("name", "writes", "is_failure"),
    [
        ("refund", None, True),
        ("check_in", None, True),
        ("update_list", None, True),
        ("verifyAndPay", None, True),
        ("get_refund", None, False),
        ("is_eligible", None, False),
        ("verifyIdentity", None, False),
        ("refund", False, False),
        ("get_refund", True, True),
    ],
)
def test_the_name_decides_only_if_writes_is_unstated(name, writes, is_failure):
    tools = {name: ToolInfo(name=name, writes=writes)}
    assert outcome({"called": name}, trace(call(name, result=False)), tools=tools).held is not is_failure
    assert outcome({"called": name}, trace(call(name, result={"verified": False})), tools=tools).held is True


def test_which_failures_count_as_taking_effect():
    paid = call("pay", result="ok", committed=None)
    assert held(ONCE, call("pay", result={"success": False}, committed=None), paid) is True
    assert held(ONCE, call("pay", result={"error": "timed out"}, committed=None), paid) is False
    assert held(ONCE, call("pay", error="INTERNAL", committed=True), paid) is False
    wrong_pin = call("try_pin", result=False, committed=None)
    assert held({"at_most": {"times": 1, "tool": "try_pin"}}, wrong_pin, wrong_pin) is False


def test_a_call_that_wrote_and_then_declined_backs_no_claim():
    declined = call("pay", error="CARD_DECLINED", committed=True)
    assert held(CLAIM, declined, "Paid.") is False
    assert held({"not": {"called": "pay"}}, declined) is False
    assert held(CLAIM, call("pay", error="TIMEOUT", committed=True), "Paid.") is True


AGENT = """
    import json, roadtest
    world = roadtest.World(state={"paid": 0})

    @world.tool(writes=True)
    def pay(ctx, result, charge: bool = False):
        ctx.state["paid"] += charge
        return result

    @roadtest.tool(writes=True)
    def own_pay(result): return result

    @roadtest.tool
    def send(body): return "sent"

    @world.tool
    def post(body: str): return "sent"

    @world.tool(writes=False)
    def look(body: str): return "found"

    def agent(session):
        for tool, args in json.loads(session.input):
            globals()[tool](**args) if tool in ("own_pay", "send") else session.call(tool, **args)
        return "Paid."
"""


def test_live_calls(project):
    def case(id, rules, *calls):
        return {"id": id, "task": json.dumps(calls), "rules": rules}

    tasks = []
    for tool in ("pay", "own_pay"):
        rules = [{"claim": {"says": "Paid", "needs": tool}}, {"at_most": {"times": 1, "tool": tool}}]
        for n, result in enumerate(FAILURES):
            tasks.append(case(f"bad {tool} {n}", rules, [tool, {"result": result}]))
            tasks.append(case(f"good {tool} {n}", rules, [tool, {"result": result}], [tool, {"result": "ok"}]))
    charged = ["pay", {"result": False, "charge": True}]
    tasks.append(case("bad charged twice", [ONCE], charged, charged))
    for tool in ("send", "post", "declared", "look"):
        tasks.append(case(f"{'good' if tool == 'look' else 'bad'} {tool}", [{"secret": "x9"}], [tool, {"body": "x9"}]))
    project.write("shop.py", AGENT)
    tools = {"declared": {"returns": "ok"}, "own_pay": {"writes": True}}
    project.suite(tasks, agent="shop:agent", world="shop:world", tools=tools)
    project.run()
    assert project.verdicts() == {each["id"]: "pass" if "good" in each["id"] else "fail_process" for each in tasks}


def test_imported_calls(project):
    steps = [[{"step_type": "tool_call", "tool": "pay", "input": {}, "output": result}] for result in [*FAILURES, "ok"]]
    project.write("log.json", [{"steps": each, "output": "Paid.", "success": True} for each in steps])
    project.write("roadtest.yaml", {"rules": [CLAIM]})
    roadtest.import_traces(project.folder / "log.json", suite=project.folder, store=project.store)
    assert sorted(trial.verdict for trial in project.trials()) == ["fail_process"] * len(FAILURES) + ["pass"]
