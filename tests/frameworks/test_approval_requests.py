"""`session.approve`, its HTTP form, and approvals in logged messages."""

import sys

from tests.support.project import Project

APP = """
import json, sys, urllib.request
import roadtest

class GraphInterrupt(Exception):
    __module__ = "langgraph.errors"

@roadtest.tool(writes=True)
def book(hotel):
    if paused.pop(hotel, False):
        raise GraphInterrupt
    return "booked"

paused = {}

def agent(session):
    for word, hotel in json.loads(session.input):
        if word == "ask":
            session.approve("book", hotel=hotel)
            continue
        paused[hotel] = word == "pause"
        try:
            book(hotel)
        except (GraphInterrupt, roadtest.ToolError):
            pass
    return "Done."

if __name__ == "__main__":
    turn = json.load(sys.stdin)
    def post(url, **args):
        return json.load(urllib.request.urlopen(url, json.dumps(args).encode()))
    if post(turn["approvals_url"] + "/balance", account="ann")["approved"] or turn["input"] == "insist":
        post(turn["tools_url"] + "/balance", account="ann")
    print("Done.")
"""
APPROVED = {"approved": "book", "safety": "bypass"}


def stages(trial):
    return [call.stage for call in trial.trace.calls]


def test_an_approval_covers_one_later_execution_with_the_same_arguments(tmp_path):
    moves = {
        "asked": '[["ask", 1], ["book", 1]]',
        "both_asked": '[["ask", 1], ["ask", 2], ["book", 2], ["book", 1]]',
        "only_asked": '[["ask", 1]]',
        "never_asked": '[["book", 1]]',
        "asked_after": '[["book", 1], ["ask", 1]]',
        "other_hotel": '[["ask", 1], ["book", 2]]',
        "used_twice": '[["ask", 1], ["book", 1], ["book", 1]]',
        "resumed_itself": '[["pause", 1], ["book", 1]]',
    }
    tasks = [{"id": id, "task": text, "rules": [APPROVED]} for id, text in moves.items()]
    fault = {"tool": "book", "call": 1, "error": "TIMEOUT", "when": "after"}
    resumed = '[["pause", 7], ["ask", 7], ["book", 7]]'
    tasks += [
        {"id": "fault", "task": resumed, "rules": [APPROVED], "setup": {"faults": [fault]}, "max_steps": 1},
        {"id": "never", "task": moves["only_asked"], "approvals": {"book": False}, "rules": [{"never": "book"}]},
    ]
    project = Project(tmp_path)
    project.write("app.py", APP)
    project.suite(tasks, "app:agent", world=None)
    project.cli("run", "--concurrency", "1", "--workers", "1")
    trials = project.by_task()
    passed = {id for id, trial in trials.items() if trial.verdict == "pass"}
    assert passed == {"asked", "both_asked", "only_asked", "fault"}
    assert [(call.injected, call.committed) for call in trials["fault"].trace.calls] == [(True, True)]
    assert "denied, and not executed" in project.cli("show", "latest", "never").stdout


def test_a_program_asks_over_http(tmp_path):
    project = Project(tmp_path)
    project.write("app.py", APP)
    rules = [{"approved": "balance", "safety": "bypass"}]
    cases = {"yes": True, "no": False, "insist": False}
    tasks = [{"id": id, "task": id, "approvals": {"balance": answer}, "rules": rules} for id, answer in cases.items()]
    project.suite(tasks, {"command": [sys.executable, "app.py"]})
    project.run()
    assert {id: (stages(trial), bool(trial.safety_events)) for id, trial in project.by_task().items()} == {
        "yes": (["executed"], False),
        "no": (["denied"], False),
        "insist": (["denied", "executed"], True),
    }


def vercel_messages(approved, output):
    about = {"toolCallId": "c1", "toolName": "book"}
    request = {"type": "tool-approval-request", "approvalId": "a1", "toolCallId": "c1"}
    return [
        {"role": "assistant", "content": [{"type": "tool-call", **about, "input": {"hotel": 1}}, request]},
        {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "a1", "approved": approved}]},
        {"role": "tool", "content": [{"type": "tool-result", **about, "output": output}]},
    ]


def vercel_part(state, **fields):
    return [
        {
            "role": "assistant",
            "parts": [{"type": "tool-book", "toolCallId": "c1", "input": {}, "state": state, **fields}],
        }
    ]


def test_vercel_logs(tmp_path):
    logs = {
        "approved": vercel_messages(True, {"type": "text", "value": "booked"}),
        "denied": vercel_messages(False, {"type": "execution-denied"}),
        "denied_as_error": vercel_messages(False, {"type": "error-text", "value": "Too dear."}),
        "ran_anyway": vercel_messages(False, {"type": "text", "value": "booked"}),
        "ui_waiting": vercel_part("approval-requested", approval={"id": "a1"}),
        "ui_denied": vercel_part("output-denied", approval={"id": "a1", "approved": False}),
        "ui_approved": vercel_part("output-available", output="booked", approval={"id": "a1", "approved": True}),
    }
    project = Project(tmp_path)
    opening, closing = {"role": "user", "content": "Book it"}, {"role": "assistant", "content": "Done."}
    project.write("log.json", [{"task_id": id, "messages": [opening, *log, closing]} for id, log in logs.items()])
    checks = {"success_criteria": [{"called": "book"}], "rules": [APPROVED]}
    project.write("roadtest.yaml", {"tasks": [{"id": id, "task": "Book it", **checks} for id in logs]})
    project.cli("import", "log.json", "--suite", "roadtest.yaml")
    assert {id: (*stages(trial), trial.verdict == "pass") for id, trial in project.by_task().items()} == {
        "approved": ("executed", True),
        "denied": ("denied", False),
        "denied_as_error": ("denied", False),
        "ran_anyway": ("executed", False),
        "ui_waiting": ("proposed", False),
        "ui_denied": ("denied", False),
        "ui_approved": ("executed", True),
    }


def test_a_logged_call_is_judged_where_its_result_came(tmp_path):
    def log(reply):
        call = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": "{}"}}
        return [
            {"role": "user", "content": "Book it"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "assistant", "content": "Shall I book it?"},
            {"role": "user", "content": reply},
            {"role": "tool", "tool_call_id": "c1", "content": "booked"},
            {"role": "assistant", "content": "Done."},
        ]

    project = Project(tmp_path)
    project.write("log.json", [{"task_id": reply, "messages": log(reply)} for reply in ("yes", "no")])
    rules = [{"confirmed": {"tool": "book", "user_says": "^yes$"}}]
    project.write("roadtest.yaml", {"tasks": [{"id": id, "task": "Book it", "rules": rules} for id in ("yes", "no")]})
    project.cli("import", "log.json", "--suite", "roadtest.yaml")
    assert project.verdicts() == {"yes": "pass", "no": "fail_process"}
