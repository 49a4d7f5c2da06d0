"""What concerns a whole run of a model agent: its spending cap, its repeats and its preflight."""

import pytest

import roadtest
from tests.model_agents.scenes import PAID, PAY, write_suite
from tests.support.model_server import Fail, ModelServer, Say

TASK = {"id": "t", "task": "Pay for a", "success_criteria": [PAID]}


def test_the_spending_cap_stops_the_run_and_each_repeat_is_a_fresh_request(tmp_path):
    with ModelServer(lambda request: "Paid." if request.results else Say(calls=[PAY])) as server:
        agent = {"model": "m", "base_url": server.url, "price": {"input": 5000, "output": 0}}  # a dollar a trial
        suite = write_suite(tmp_path, agent, [TASK])
        report = roadtest.run(suite, repeats=50, concurrency=1, max_cost=2.5, store=tmp_path / "store.db")
    assert (report.planned, report.scored, report.gate.status) == (50, 2, "undecided")
    assert [request.said for request in server.requests[1:]] == [["Pay for a"]] * 5


def test_a_rejected_key_is_one_message_and_no_trial(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "CANARY-KEY")
    with ModelServer([Fail(403, "no such key CANARY-KEY")]) as server, pytest.raises(roadtest.InputError) as raised:
        agent = {"model": "m", "base_url": server.url, "api_key": "${MODEL_KEY}"}
        roadtest.run(write_suite(tmp_path, agent, [TASK]), repeats=50, store=tmp_path / "store.db")
    (problem,) = raised.value.problems
    assert problem.line and "api_key" in problem.message and "CANARY" not in problem.message
    assert len(server.requests) == 1
