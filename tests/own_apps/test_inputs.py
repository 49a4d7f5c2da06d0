"""What a task gives an existing application: `vars`, fixed turns, and a task file with no suite."""

import sys

import pytest

import roadtest
from roadtest import InputError
from tests.support.model_server import ModelServer
from tests.support.service import service

APP = """
def by_session(session):
    session.vars["cart"].append("mine")
    return f"{session.vars['customer']} {session.vars['cart']}"

async def by_name(message, customer, *, plan="free"):
    return f"{customer!r} {plan}"

def echo(session):
    return "Which one?" if session.input == "start" else "|".join(m["content"] for m in session.messages[::2])

def reports(message):
    return {"output": message, "steps": [{"type": "tool_call", "tool": "book", "params": {}, "result": "success"}]}
"""


def says(id, output, **fields):
    return {"id": id, "task": "start", "success_criteria": [{"output": {"eq": output}}], **fields}


def suite(project, agent, tasks):
    project.write("app.py", APP)
    project.suite(tasks, agent, world=None)


def test_each_trial_has_its_own_copy_of_the_vars(project):
    suite(project, "app:by_session", [says("t", "7 ['mine']", vars={"customer": 7, "cart": []})])
    project.run(repeats=3)
    assert [trial.verdict for trial in project.trials()] == ["pass"] * 3


def test_a_sheet_gives_vars_to_the_parameters_that_a_function_names(project):
    rows = ["number,Hi,7,,,7 free", "padded,Hi,007,pro,,'007' pro", "whole,Hi,,,{customer: 8},8 free"]
    project.write("tasks.csv", "\n".join(["id,task,vars.customer,vars.plan,vars,expected_output", *rows]))
    suite(project, {"python": "app:by_name", "input_only": True}, ["tasks.csv"])
    project.run()
    assert [trial.trace.output for trial in project.trials()] == ["7 free", "'007' pro", "8 free"]


def test_a_parameter_that_no_var_fills_is_an_error(project):
    suite(project, {"python": "app:by_name", "input_only": True}, [says("t", "", vars={"custmer": 1})])
    with pytest.raises(InputError, match=r"takes 'customer'.*did you mean 'custmer'"):
        project.run()


def test_a_trace_does_not_fit_a_task_whose_vars_changed(project):
    command = {"command": [sys.executable, "-c", "import json; print(json.loads(input())['vars']['customer'])"]}
    suite(project, command, [says("t", "Li", vars={"customer": "Li"})])
    assert project.run().exit_code == 0
    suite(project, command, [says("t", "Li", vars={"customer": "Wu"})])
    assert project.cli("grade", "latest").returncode in (2, 3)


def test_vars_stay_text_in_a_request(project):
    seen = []

    def answer(request):
        seen.append((request.path, request.headers["x-user"], request.body))
        return "ok"

    name = 'a/b?c="{{input}}"'
    with service(answer) as url:
        body = {"q": "{{input}}", "id": "{{vars.user.id}}", "note": "for {{vars.name}}"}
        agent = {"http": url + "/{{vars.up}}/{{vars.name}}", "headers": {"X-User": "{{vars.name}}"}, "body": body}
        suite(project, agent, [says("t", "ok", vars={"name": name, "up": "..", "user": {"id": 7}})])
        project.run()
        suite(project, agent, [says("t", "ok", vars={"name": name, "up": ".."})])
        with pytest.raises(InputError, match=r"vars.user.id\}\}, which the task 't' does not set"):
            project.run()
    ((path, header, sent),) = seen
    assert path.endswith("/%2E%2E/a%2Fb%3Fc%3D%22%7B%7Binput%7D%7D%22")
    assert (header, sent) == (name, {"q": "start", "id": 7, "note": f"for {name}"})


def test_vars_reach_the_prompt_of_a_model_agent(project):
    with ModelServer(["ok"]) as model:
        agent = {"model": "m", "base_url": model.url, "api_key": "k", "prompt": "Serve {{vars.name}}. {{other}}"}
        suite(project, agent, [says("t", "ok", vars={"name": "{{now}}"})])
        project.run()
    assert model.requests[-1].system == "Serve {{now}}. {{other}}"


def test_turns_are_always_sent_and_unsent_replies_are_listed(project):
    replies = [{"when": "Which", "say": "A1"}, {"when": "cannot", "say": "I am the manager"}]
    sometimes = {"user_utterances": ["start", "other"], "user": {"replies": replies[:1]}}
    tasks = [
        says("turns", "start|one|two", user={"turns": ["one", "two"]}),
        says("mixed", "start|A1|one", user={"turns": "one", "replies": replies}),
        {"id": "sometimes", "success_criteria": [{"output": {"ne": ""}}], **sometimes},
    ]
    suite(project, "app:echo", tasks)
    report = project.run()
    assert set(project.verdicts().values()) == {"pass"}
    (advice,) = [each for each in report.advice if each.kind == "unsent_replies"]
    assert advice.tasks == ["mixed"] and "I am the manager" in advice.text.en and "A1" not in advice.text.en


def test_a_task_file_and_a_function_need_no_suite(project):
    project.write("app.py", APP)
    project.write("cases/tasks.json", [{"task_id": "t", "task": "Book it", "expected_tools": ["book"]}])
    assert project.cli("run", "cases/tasks.json", "--agent", "app:reports").returncode == 0
    assert project.cli("grade", "latest").returncode == 0
    one = project.folder / project.write("one.yaml", says("t", "start|one", user={"turns": ["one"]}))
    assert roadtest.run(one, agent="app:echo", store=project.store).exit_code == 0
    with pytest.raises(InputError, match="--agent module:function"):
        roadtest.run(one, store=project.store)
