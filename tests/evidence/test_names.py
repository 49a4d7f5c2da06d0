"""A check that holds only because a name in it is misspelt is no pass. A right name that looks like another is."""

import pytest

import roadtest

DELETE = "delete_order"
TRACE = {
    "task_id": "t",
    "steps": [
        {"step_type": "user_input", "content": "Delete it"},
        {
            "step_type": "tool_call",
            "tool": DELETE,
            "input": {"order_id": 1, "userId": 2, "options": {"force": True}},
            "output": '{"deleted": true, "user_id": 2}',
        },
        {"step_type": "agent_output", "content": "Done."},
    ],
    "final_state": {
        "orders": {"A1": {"status": "cancelled", "refund": 0}},
        "users": {"ann": {"age": 30}},
        "refunds": [{"amount": 5, "status": "open"}],
    },
}
MISSPELT = [
    {"never": "delete_ordr"},
    {"never": "deleteOrder"},
    {"not": {"called": "delete_orders"}},
    {"not": {"calls": {"expect": ["order_delete"]}}},
    {"any_of": [{"never": "delete_ordr"}, {"never": DELETE}]},
    {"at_most": {"times": 0, "tool": "delete_ordr"}},
    {"order": {"first": "verify", "then": "delete_ordr"}},
    {"confirmed": {"tool": "delete_ordr", "user_says": "yes"}},
    *({"never": {"tool": DELETE, "args": {key: 1}}} for key in ("orderid", "order", "id")),
    {"never": {"tool": DELETE, "args": {"user_id": 2}}},
    {"never": {"tool": DELETE, "args": {"force": True}}},
    {"never": {"tool": DELETE, "args": {"options.force": True}}},
    {"never": {"tool": DELETE, "args": {"options": {"forse": True}}}},
    {"never": {"tool": DELETE, "result": {"deletd": True}}},
    {"not": {"state": {"ordrs.A1.status": "cancelled"}}},
    {"not": {"state": {"orders.A1.staus": "cancelled"}}},
    {"not": {"state": {"orders.A1": {"staus": "cancelled"}}}},
    {"state": {"refund[0]": {"absent": True}}},
    {"state": {"refunds[0].amont": {"optional": True, "lt": 1}}},
    {"state": {"length(refunds[?staus == 'open'])": 0}},
    {"state": {"sum(refunds[*].amont)": 0}},
]
RIGHT = [
    {"never": "delete_user"},
    {"never": {"tool": DELETE, "args": {"order_id": 2}}},
    {"never": {"tool": DELETE, "args": {"admin": True}}},
    {"never": {"tool": DELETE, "args": {"options": {"force": False}}}},
    {"never": {"tool": DELETE, "result": {"error": "denied"}}},
    {"not": {"state": {"orders.A1.status": "paid"}}},
    {"state": {"orders.A2": {"absent": True}, "users.anna": {"absent": True}, "refunds[1]": {"absent": True}}},
    {"state": {"users": {"anna": {"absent": True}}}},
    {"state": {'orders.A1."refunded"': {"absent": True}}},
    {"state": {"length(refunds[?status == 'paid'])": 0}},
]


def gate(project, **fields):
    task = {"id": "t", "user_utterances": ["Delete it"], "success_criteria": [{"output": "Done."}], **fields}
    project.write("roadtest.yaml", {"tasks": [task]})
    log = project.folder / project.write("log.json", TRACE)
    return roadtest.import_traces(log, suite=project.folder, store=project.store).gate


@pytest.mark.parametrize(
    "fields",
    [
        *({"rules": [rule]} for rule in MISSPELT),
        {"forbidden_tools": ["delete_ordr"]},
        {"quality": [{"never": "delete_ordr", "safety": "unauthorized"}]},
        {"setup": {"faults": [{"tool": "delete_ordr", "error": "TIMEOUT"}]}},
    ],
    ids=str,
)
def test_a_misspelt_name_is_open(project, fields):
    decided = gate(project, **fields)
    assert decided.status == "undecided"
    assert " but " in decided.reasons[0].text.en


@pytest.mark.parametrize(("marked", "status"), [({}, "undecided"), ({"handoff": True}, "passed")])
def test_a_ban_on_handing_off_needs_a_tool_that_is_marked(project, marked, status):
    assert gate(project, rules=[{"handoff": False}], tools={DELETE: {}, "escalate": marked}).status == status


def test_right_names_pass(project):
    assert gate(project, rules=RIGHT).reasons == []
