"""Recording model calls, and replaying them."""

import gzip
import itertools
import json
import re
import sqlite3
from contextlib import closing

import httpx2
import pytest

import roadtest
from tests.proxy.scripts import ANY_CLERK, DONE, model_steps, ran, task
from tests.proxy.test_remote import service
from tests.runner.test_scaling import cluster  # noqa: F401
from tests.support.model_server import Fail, Raw, Say

SMALL_AGENTS = """
    import json, os, time, httpx
    from pathlib import Path

    HERE = Path(__file__).parent

    def ask(*said):
        body = {"model": "gpt-4o", "user": str(time.time()), "messages": [{"role": "user", "content": x} for x in said]}
        for _ in range(2):
            url = (HERE / "origin.txt").read_text() + "/v1/chat/completions"
            reply = client.post(url, json=body, headers={"authorization": "Bearer sk-in-the-code"})
            if reply.status_code != 429:
                break
        return reply.json()["choices"][0]["message"]["content"] if reply.is_success else "Sorry."

    client = httpx.Client()

    def twice(message):
        note = HERE / f"{message}.txt"
        return ask(message, ask(message), note.read_text() if note.exists() else "go on")

    def dated(message):
        return ask(f"It is {time.time()}.", message)

    def long(message):
        said = []
        for turn in range(int(message)):
            said += [os.urandom(500).hex(), "ok"]
            answer = ask(f"Turn {turn}", *said)
        return answer

    def embeds(message):
        origin = (HERE / "origin.txt").read_text()
        if message == "embed":
            client.post(origin + "/v1/embeddings", json={"input": message})
        else:
            client.get(origin + "/v1/files/f1", headers={"x-stainless-lang": "python"} if message == "sdk" else {})
        return ask(message)

    def loops(message):
        said = [message]
        while (answer := ask(*said)) == "More.":
            said.append("go on")
        return answer

    def dies(message):
        return "Done." if ask(message) == "Done." else os.kill(os.getpid(), 4)

    def knows_a_secret(message):
        said = os.environ["SHOP_TOKEN"] + json.dumps(os.environ["SHOP_TOKEN"])
        return "Done." if ask(said) == said else "Garbled."
"""


def small_suite(project, function, ids, agent=None, **fields):
    project.write("small.py", SMALL_AGENTS)
    tasks = [{"id": id, "task": id, "success_criteria": [DONE], **fields} for id in ids]
    project.suite(tasks, {"python": f"small:{function}", "input_only": True, **(agent or {})}, world=None, repeats=1)


def calls(report):
    return report.model_calls.live, report.model_calls.replayed


def test_every_format_replays_from_a_file_and_the_tools_still_run(project, model):
    agents = ["chat", "chat_stream", "chained", "claude", "two_at_once"]
    project.suite([task(agent, "look refund") for agent in agents], ANY_CLERK, world=None, repeats=1)
    file = project.folder / "ci" / "calls.rec"
    first = project.run(record=file, concurrency=1)
    assert calls(first) == (18, 0) and file.stat().st_mode & 0o077 == 0
    project.store = str(project.folder / "other.db")
    again = project.run(replay=file, offline=True, concurrency=1, max_cost=1e-9)
    assert (again.exit_code, calls(again), len(model.requests)) == (0, (0, 18), 18)
    assert again.agent_usage == first.agent_usage and again.run.recorded_at == first.run.created_at
    assert ran(project, "claude") == ["look", "refund"] * 2


def test_offline_shows_the_first_difference_and_resume_finishes_it_live(project, model):
    model.script = ["Done."]
    small_suite(project, "twice", ["a", "b"])
    recorded = project.run().run.id
    project.write("b.txt", "hurry up")
    report = project.run(replay=recorded, offline=True)
    [reason] = [each for each in report.gate.reasons if each.kind in ("not_replayed", "infra")]
    assert re.search("b.0.0.*hurry up.*go on", reason.text.en)
    assert (report.exit_code, len(model.requests), report.lost_attempts) == (3, 4, 0)
    report = roadtest.resume(store=project.store)
    assert (report.exit_code, calls(report), report.lost_attempts) == (0, (1, 3), 0)


def test_offline_stops_at_any_request_to_the_provider(project, model):
    model.strict, model.script = False, lambda request: "Done." if "chat" in request.path else Raw({})
    small_suite(project, "embeds", ["embed", "sdk", "own_api"])
    recorded, sent = project.run().run.id, len(model.requests)
    assert project.run(replay=recorded, offline=True).exit_code == 3
    assert project.verdicts() == {"embed": "error_infra", "sdk": "error_infra", "own_api": "pass"}
    assert not any("x-stainless-lang" in each.headers or "files" not in each.path for each in model.requests[sent:])


def test_a_service_replays_and_sends_nothing_offline(project, model):
    def answer(turn, _):
        url, body = turn["model_url"], {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
        if turn["input"] == "embed" and client.post(f"{url}/embeddings", json={"input": "x"}).is_error:
            return "Sorry."
        return client.post(f"{url}/chat/completions", json=body).json()["choices"][0]["message"]["content"]

    model.strict, model.script = False, lambda request: "Done." if "chat" in request.path else Raw({})
    tasks = [{"id": id, "task": id, "success_criteria": [DONE]} for id in ("plain", "embed")]
    with httpx2.Client(trust_env=False, timeout=60) as client, service(answer) as url:
        project.suite(tasks, {"http": url, "model_proxy": {"upstream": model.url}}, world=None, repeats=1)
        report = project.run(replay=project.run().run.id, offline=True)
    assert (report.exit_code, len(model.requests)) == (3, 3)
    assert project.verdicts() == {"plain": "pass", "embed": "error_infra"}


@pytest.mark.usefixtures("two_workers")
def test_the_cap_cuts_looping_trials_short_and_they_go_on_from_there(project, model):
    turns = {"a": 1, "b": 15, "c": 15, "d": 15}
    dollar = (400_000, 0)  # at the price of gpt-4o
    model.script = lambda asked: Say("More." if len(asked.said) < turns[asked.said[0]] else "Done.", tokens=dollar)
    small_suite(project, "loops", "abcd")
    report = project.run(max_cost=10, concurrency=4)
    assert (report.run.status, report.exit_code) == ("stopped", 3) and 10 <= len(model.requests) <= 13
    assert (roadtest.resume(store=project.store, max_cost=50).exit_code, len(model.requests)) == (0, 46)

    turns |= {"c": 1, "d": 1}
    assert (project.run(max_cost=40, concurrency=16).exit_code, len(model.requests)) == (0, 46 + 18)


def test_errors_and_time_outs_replay_and_hold_no_key(project, model):
    busy = itertools.chain([Fail(429)], itertools.repeat("Done."))
    replies = {"refused": Fail(400, "bad: sk-in-the-code"), "slow": Say("Done.", delay=0.2), "hung": Say("", delay=30)}
    model.script = lambda request: replies.get(request.said[0]) or next(busy)
    small_suite(project, "twice", ["busy", *replies], budget={"seconds": 3})
    recorded = project.run(record=project.folder / "calls.rec").run.id
    assert b"sk-in-the-code" not in gzip.decompress((project.folder / "calls.rec").read_bytes())
    before, model.script = project.verdicts(), ["Done."]
    assert before == {"busy": "pass", "refused": "fail_result", "slow": "pass", "hung": "fail_budget"}
    project.run(replay=recorded)
    slow = project.by_task()["slow"]
    assert project.verdicts() == before
    assert slow.trace.seconds >= 0.4 and all(step.end - step.start >= 0.2 for step in model_steps(slow))


def test_a_secret_is_not_stored_and_replays_unchanged(project, model, monkeypatch):
    model.script = lambda request: request.said[0]
    small_suite(project, "knows_a_secret", ["a"])
    monkeypatch.setenv("SHOP_TOKEN", 'first-"token"-密码')
    project.run(record=(file := project.folder / "calls.rec"))
    assert b"first-" not in gzip.decompress(file.read_bytes())
    assert (project.run(replay=file).exit_code, len(model.requests)) == (0, 1)
    monkeypatch.setenv("SHOP_TOKEN", "second-token-value")
    assert (project.run(replay=file).exit_code, len(model.requests)) == (0, 2)


def test_ignore_applies_to_an_earlier_recording(project, model):
    model.script = ["Done."]
    small_suite(project, "dated", ["a"])
    recorded = project.run().run.id
    small_suite(project, "dated", ["a"], {"model_proxy": {"steer": False, "ignore": [r"^It is [\d.]+$"]}})
    assert calls(project.run(replay=recorded)) == (0, 1)


def test_another_deployment_is_live(project, model):
    model.script = ["Done."]
    small_suite(project, "twice", ["a"])
    project.write("origin.txt", f"{model.origin}/openai/deployments/old")
    recorded = project.run().run.id
    project.write("origin.txt", f"{model.origin}/openai/deployments/new")
    assert calls(project.run(replay=recorded)) == (2, 0)


def test_space_grows_with_the_conversation_and_is_pruned_with_its_run(project, model):
    model.script = ["Done."]
    small_suite(project, "long", ["10", "40"])
    project.run()
    with closing(sqlite3.connect(project.store)) as db:
        sizes = dict(db.execute("select trial, length(body) from recordings"))
        assert sizes["40.0.0"] < 5 * sizes["10.0.0"]
        assert project.cli("prune", "--keep", 0).returncode == 0
        assert db.execute("select count(*) from recordings").fetchone() == (0,)


def test_a_model_agent_its_user_and_the_judge_replay_without_the_judges_cache(project, model):
    verdict = json.dumps({"reason": "It says so.", "pass": True})
    model.script = lambda request: {"agent": "Done.", "user": "[DONE]", "judge": verdict}[request.model]
    agent, user, judge = ({"model": name, "base_url": model.url} for name in ("agent", "user", "judge"))
    asked = {
        "id": "a",
        "task": "Hello",
        "user": {"persona": "Brief."},
        "success_criteria": ["It says that it is done."],
    }
    project.suite([asked], agent, world=None, repeats=2, user_model=user, judge=judge)
    first = project.run(concurrency=1)
    assert (first.exit_code, calls(first)) == (0, (5, 0))
    (project.folder / ".roadtest" / "judge").rename(project.folder / "old-cache")
    sent = len(model.requests)
    again = project.run(replay=first.run.id, offline=True)
    assert (again.exit_code, calls(again)) == (0, (0, 5))
    project.suite(
        [asked | {"success_criteria": ["It is polite."]}], agent, world=None, repeats=2, user_model=user, judge=judge
    )
    changed = project.run(replay=first.run.id, offline=True)
    assert (changed.exit_code, changed.scored, len(model.requests)) == (3, 0, sent)
    assert "polite" in changed.gate.reasons[0].text.en


def test_auto_repeats_pay_only_for_what_a_change_reaches_also_when_resumed(project, model):
    model.script = lambda request: "Sorry." if "break" in request.said else "Done."
    small_suite(project, "twice", "abcdef")
    base = project.run(repeats=5).run.id
    options = {"repeats": "auto", "baseline": base, "replay": base}
    report = project.run(**options)
    assert (report.exit_code, calls(report)) == (0, (0, 60))
    project.write("a.txt", "harmless")
    report = project.run(**options)
    assert report.exit_code == 0 and 0 < report.model_calls.live <= 5
    project.write("a.txt", "break")
    assert project.run(**options, max_cost=1e-9).run.status == "stopped"
    report = roadtest.resume(store=project.store)
    assert (report.exit_code, report.lost_attempts) == (1, 0)
    assert {request.said[0] for request in model.requests[60:]} == {"a"}


def test_a_response_that_the_provider_has_dropped_is_no_failure_of_the_agent(project, model):
    project.suite([task("chained", "look")], ANY_CLERK, world=None, repeats=1)
    recorded = project.run().run.id
    project.write("clerks.py", (project.folder / "clerks.py").read_text().replace('"did"', '"made"'))
    model.script = [Fail(400, "previous response not found")]
    report = project.run(replay=recorded)
    assert report.exit_code == 3 and "make a new recording" in report.gate.reasons[0].text.en


def test_a_trial_that_was_lost_in_the_recording_is_not_lost_again(project, model):
    model.script = lambda request: "" if request.model == "user" else "Done."
    agent, user = ({"model": name, "base_url": model.url, "max_retries": 0} for name in ("agent", "user"))
    asked = {"id": "a", "task": "Hello", "user": {"persona": "Brief."}, "success_criteria": [DONE]}
    project.suite([asked], agent, world=None, repeats=1, user_model=user)
    lost = project.run()
    model.script = ["[DONE]"]
    again = project.run(replay=lost.run.id)
    assert (lost.exit_code, again.exit_code, again.model_calls.live) == (3, 0, 1)


@pytest.mark.usefixtures("two_workers")
def test_a_trial_that_killed_its_worker_replays_too(project, model):
    model.script = ["Sorry.", "Done."]
    small_suite(project, "dies", "a")
    again = project.run(replay=project.run().run.id)
    assert (again.exit_code, calls(again)) == (1, (0, 1))


def test_merged_shards_make_one_recording(project, model):
    model.script = ["Done."]
    small_suite(project, "twice", "ab")
    for number in (1, 2):
        done = project.cli("run", "--shard", f"{number}/2", "--name", f"part{number}", "--max-cost", 2)
        assert "Running 1 trial; it stops once $2 is spent." in done.stderr
    assert project.cli("merge", "part1", "part2", "--record", "calls.rec").returncode == 0
    assert calls(project.run(replay=project.folder / "calls.rec")) == (0, 4)


def test_a_recording_that_cannot_be_used_is_refused(project, model):
    model.script = ["Done."]
    small_suite(project, "twice", "a")
    project.run(record=(file := project.folder / "calls.rec"))
    whole = file.read_bytes()
    newer = gzip.compress(gzip.decompress(whole).replace(b'"version":1', b'"version":9'))
    header = gzip.compress(gzip.decompress(whole).splitlines()[0])
    for content, error in [(whole[:-9], "damaged"), (header, "damaged"), (b"{}", "no recording"), (newer, "format 9")]:
        file.write_bytes(content)
        with pytest.raises(roadtest.InputError, match=error):
            project.run(replay=file)
    small_suite(project, "twice", "z")
    wrong = [{"replay": "latest"}, {"replay": "gone.rec"}, {"offline": True}, {"record": project.folder}]
    for options, error in zip(wrong, ["another suite", "cannot be read", "--replay", "cannot be written"], strict=True):
        with pytest.raises(roadtest.InputError, match=error):
            project.run(**options)
    small_suite(project, "twice", "a", {"model_proxy": False})
    with pytest.raises(roadtest.InputError, match="set `model_proxy`"):
        project.run(replay="latest", offline=True)


def test_a_cluster_records_and_replays(project, model, cluster):  # noqa: F811
    model.script = ["Done."]
    small_suite(project, "twice", "ab")
    assert project.cli("run", "--cluster", cluster[0]).returncode == 0
    report = project.json("run", "--cluster", cluster[0], "--replay", "latest", "--offline")[1]
    assert (report["scored"], report["model_calls"]) == (2, {"live": 0, "replayed": 4})
