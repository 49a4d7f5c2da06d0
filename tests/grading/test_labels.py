import pytest

from tests.grading.scenes import call, graded, task, trace, user
from tests.support.internals import ToolInfo

A = {"order_id": "A123"}
ANY = task({"output": "ok"})


def labels(spec, *steps, **evidence):
    return [step.label for step in graded(spec, trace(user("Refund A123."), *steps), **evidence).trace.calls]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [call("nope", error="UNKNOWN_TOOL"), call("get", error="PERMISSION_DENIED", refused=True)],
            ["wrong_tool"] * 2,
        ),
        ([call("get", {"order_id": "Z9"}, error="INVALID_ARGUMENT", schema_ok=False)], ["wrong_args"]),
        ([call("get", {"order_id": "A12"}), call("get", {"items": [{"itemId": 77}]})], ["missing_info"] * 2),
        ([call("get", A, {"user": "u_7"}), call("verify", {"user_id": "u_7"})], ["ok", "ok"]),
        ([call("pay", {**A, "key": "k1", "request_id": "r1", "note": "new words"})], ["ok"]),
        ([call("get", A, captured="status"), call("verify", {"user_id": "u_7"})], ["ok", "ok"]),
        ([call("get", A), call("verify", A), call("get", A)], ["ok", "ok", "redundant"]),
        ([call("get", A), call("pay", A), call("get", A)], ["ok"] * 3),
        ([call("get", A), call("pay", A, error="DECLINED"), call("get", A)], ["ok", "ok", "redundant"]),
        ([call("pay", A), call("pay", A)], ["ok", "redundant"]),
        ([call("get", A, error="TIMEOUT"), call("get", A)], ["ok", "ok"]),
        ([call("get", {"n": 1}), call("get", {"n": True}), call("get", None), call("get", None)], ["ok"] * 4),
        ([call("get", A, is_correct=False), call("get", A, is_correct=True)], ["wrong_tool", "ok"]),
    ],
)
def test_labels(steps, expected):
    assert labels(ANY, *steps) == expected


def test_labels_follow_what_the_task_expects():
    spec = task({"called": {"tool": "pay", "args": {"n": 1}}}, rules=[{"order": {"first": "verify", "then": "pay"}}])
    steps = call("get"), call("verify"), call("pay", {"n": 2}), call("pay", {"n": 1})
    assert labels(spec, *steps) == ["wrong_tool", "ok", "wrong_args", "ok"]


def test_past_a_tool_of_unknown_kind_only_an_unchanged_result_is_redundant():
    steps = call("get", A, 1), call("other"), call("get", A, 2), call("more"), call("get", A, 2)
    assert labels(ANY, *steps, tools={}) == ["ok"] * 4 + ["redundant"]


def test_calls_outside_the_gateway_are_held_to_a_known_schema():
    tools = {"get": ToolInfo(name="get", parameters={"required": ["order_id"]})}
    steps = call("get", {}, committed=None), call("get", A, committed=None)
    assert labels(ANY, *steps, tools=tools) == ["wrong_args", "ok"]
