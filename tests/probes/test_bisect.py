"""`roadtest bisect`: its search on generated failures, and the command with a scripted model."""

import itertools
import random

import pytest

from benchmarks.bisect_simulation import KINDS, MAX_WRONG, simulate
from tests.support.internals import MAX_TRIALS, Search
from tests.support.model_server import ModelServer, Say
from tests.support.project import BALANCE, PAID_OUT, VERIFY, WITHDRAW
from tests.support.server import serving

TASK = {"id": "pay", "task": "Withdraw 3.", "success_criteria": [PAID_OUT]}
WRONG_PIN = ("verify", {"account": "ann", "pin": "<b>0</b>"})


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_generated_failures_meet_the_targets(kind):
    mean = simulate(kind, 100, seed=0)
    assert mean.named >= kind.min_named and mean.wrong <= MAX_WRONG


@pytest.mark.parametrize(("replies", "step"), [(1, 1), (2, 1), (2, 2), (60, 1), (60, 37), (60, 60)])
def test_a_sure_drop_is_found_anywhere(replies, step):
    search = Search(replies, lambda kept: [each < step for each in kept])
    assert (search.run(), search.proposed, search.before.rate, search.after.rate) == ("found", step, 1, 0)


@pytest.mark.parametrize(("result", "ending"), [(False, "never_passes"), (True, "no_clear_drop"), (None, "unscored")])
def test_nothing_is_named_without_a_drop(result, ending):
    assert Search(8, lambda kept: [result] * len(kept)).run() == ending


def test_lost_continuations_are_no_failures_and_count_against_the_limit():
    rng, started = random.Random(0), []

    def run(kept):
        started.extend(kept)
        return [None if each >= 4 and rng.random() < 0.8 else True for each in kept]

    assert Search(8, run).run() != "found" and len(started) <= MAX_TRIALS


def teller():
    """Every other time its second reply has a wrong pin, and then it gives up two replies later."""
    choices = itertools.cycle([WRONG_PIN, VERIFY])

    def reply(request):
        made = len(request.calls)
        if made < 3:
            return Say(calls=[next(choices) if made == 1 else BALANCE])
        if "<b>0</b>" in str(request.messages):
            return "Sorry."
        return Say(calls=[WITHDRAW]) if made == 3 else "Done."

    return reply


@pytest.fixture
def model(project):
    with ModelServer(teller()) as server:
        server.agent = {"model": "gpt-4o", "base_url": server.url, "prompt": "Be careful."}
        project.suite([TASK], agent=server.agent)
        project.run(repeats=2, concurrency=1, name="r")
        assert [trial.failed for trial in project.trials()] == [True, False]
        server.requests.clear()
        yield server


def test_it_keeps_the_cap_names_the_reply_and_the_viewer_shows_it(project, model):
    capped = project.cli("bisect", "r", "pay.0.0", "--max-cost", 0.001, "--workers", 1, "--concurrency", 1)
    assert capped.returncode == 3 and "Raise --max-cost" in capped.stdout and 0 < len(model.requests) <= 6
    model.requests.clear()

    with serving(project) as client:
        page = "/runs/r/trials/pay.0.0"
        assert "roadtest bisect" in client.get(page).text
        assert "roadtest bisect" not in client.get("/runs/r/trials/pay.0.1").text

        project.suite([TASK, TASK | {"id": "another"}], agent=model.agent)
        code, found = project.json("bisect", "r", "pay", "--workers", 1)
        assert (code, found["model_call"], found["model_calls"], found["tool_call"]) == (0, 2, 4, 2)
        assert found["before"]["passed"] > found["after"]["passed"] == 0 < found["after"]["trials"]
        assert [each["reply"] for each in found["instead"]] == ['verify(account="ann", pin="4711")']
        assert found["live_calls"] == len(model.requests)

        text = client.get(page).text
        assert "lost at model reply 2 of 4" in text and "4711" in text and "<b>0</b>" not in text
        assert "第 2 条模型回复" in client.get(page, params={"lang": "zh"}).text
    assert len(project.trials()) == 2


def test_it_refuses_what_it_cannot_search(project, model):
    def refusal(*arguments):
        done = project.cli("bisect", *arguments, "--workers", 1)
        assert done.returncode == 2
        return done.stderr

    assert "it passed" in refusal("r", "pay.0.1")
    project.suite([TASK | {"task": "Withdraw 4."}], agent=model.agent | {"prompt": "Be quick."})
    changed = refusal("r", "pay.0.0")
    assert "task 'pay' was edited" in changed and "the prompt changed" in changed
    project.write("idle.py", "def agent(session):\n    return 'No.'\n")
    project.suite([TASK], agent="idle:agent")
    project.run(repeats=1)
    assert "no recording" in refusal("latest", "pay")
    assert not model.requests
