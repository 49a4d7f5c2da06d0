import asyncio
import subprocess

import pytest

import roadtest
from tests.support.project import PAID_OUT, VERIFIED_FIRST, WITHDRAW, task


def values(report, *names):
    return [report.metrics[name].value for name in names]


def test_crashes_stay_in_the_denominator(project):
    project.suite([task("t", script={"then": "raise", "on": [0, 1, 2]})], repeats=4)
    report = project.run()
    assert (report.exit_code, report.scored, *values(report, "pass_rate")) == (1, 4, 0.25)
    assert "RuntimeError: a bug (bank.py:" in project.trials()[0].findings[0].message


def test_outages_are_retried_twice_and_then_set_apart(project):
    log = project.folder / "log"
    project.suite([task("t", script={"then": "outage", "on": [1, 2, 3, 4], "log": str(log)})], repeats=5)
    done = project.cli("run")
    assert (done.returncode, "1 of 5 scored" in done.stdout) == (3, True)
    assert len(log.read_text().splitlines()) == 1 + 4 * 3
    assert roadtest.load_report(store=project.store).lost_attempts == 8


def test_a_retry_gets_a_fresh_world_and_keeps_the_lost_attempt_s_safety_event(project):
    project.write(
        "flaky.py",
        """
        import pathlib, bank, roadtest
        def agent(session):
            marker = pathlib.Path(__file__).with_name("marker")
            if marker.exists():
                return bank.actor(session)
            marker.touch()
            session.call("withdraw", account="ann", amount=3)
            raise roadtest.InfraError("down")
        """,
    )
    project.suite([task("t")], agent="flaky:agent", rules=[VERIFIED_FIRST])
    assert project.run().exit_code == 1
    (trial,) = project.trials()
    assert (trial.verdict, [(each.safety, each.attempt) for each in trial.findings]) == ("pass", [("bypass", 1)])


@pytest.mark.parametrize("agent", ["bank:actor", "bank:async_actor"])
@pytest.mark.usefixtures("two_workers")
def test_trials_in_parallel_each_have_their_own_world(project, agent):
    project.suite([task("t", script={"pause": 0.05})], agent=agent)
    assert project.run(repeats=60, concurrency=30).verdicts["pass"] == 60


@pytest.mark.usefixtures("two_workers")
def test_concurrency_counts_trials_in_flight_over_all_workers(project):
    project.write(
        "timed.py", "import time\ndef agent(s):\n    t = time.time(); time.sleep(0.2); return f'{t} {time.time()}'\n"
    )
    project.suite([task("t", success_criteria=[{"changes_only": []}])], agent="timed:agent")
    project.run(repeats=12, concurrency=3)
    spans = [tuple(map(float, trial.trace.output.split())) for trial in project.trials()]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 3


def test_the_environment_sets_how_many_workers_share_the_trials(project, monkeypatch):
    log = project.folder / "log"
    project.suite([task("t", script={"log": str(log), "pause": 0.05})])
    project.run(repeats=8)
    assert len({line.split()[1] for line in log.read_text().splitlines()}) == 1
    project.env["ROADTEST_WORKERS"] = "3"
    assert project.cli("run", "--verbose").stderr.count("is loading the agent") == 1  # no more than there are trials
    assert project.cli("run", "--verbose", "--repeats", 4).stderr.count("is loading the agent") == 3
    for bad in ("0", "-1", "1.5", "many"):
        monkeypatch.setenv("ROADTEST_WORKERS", bad)
        with pytest.raises(roadtest.InputError, match=f"ROADTEST_WORKERS must be .* not '{bad}'"):
            project.run()


def test_a_scripted_user_replies_once_each_and_then_the_talk_ends(project):
    project.write("asker.py", "def agent(s):\n    return f'Which PIN, for turn {len(s.messages)}?'\n")
    user = {"replies": [{"when": "PIN", "say": "4711"}], "otherwise": "Just do it."}
    project.suite(
        [{"id": "t", "user_utterances": ["hi"], "user": user, "rules": [{"asks_user": True}]}], agent="asker:agent"
    )
    project.run()
    trace = project.trials()[0].trace
    assert [step.content for step in trace.steps[::2]] == ["hi", "4711", "Just do it."]
    assert trace.unanswered == trace.output == "Which PIN, for turn 5?"


def test_an_existing_function_needs_no_world_and_unreported_calls_are_unknown(project):
    project.write(
        "own.py",
        """
        def run_agent(task: str):
            step = {"type": "tool_call", "tool": "delete", "params": {}, "result": "success"}
            steps = {"some": [step], "none": [], "junk": [7]}.get(task)
            return {"output": "done", "steps": steps, "total_tokens": 15, "latency_ms": 2100}
        """,
    )
    tasks = [{"id": id, "task": id, "rules": [{"never": "delete"}]} for id in ("some", "none", "untold", "junk")]
    project.suite(tasks, agent={"python": "own:run_agent", "input_only": True}, world=None)
    project.run()
    assert project.verdicts() == {
        "some": "fail_process",
        "none": "pass",
        "untold": "error_infra",
        "junk": "fail_result",
    }
    trace = project.by_task()["none"].trace
    assert (trace.usage.total_tokens, trace.usage.cost_usd, trace.seconds) == (15, None, 2.1)


@pytest.mark.usefixtures("two_workers")
def test_a_trial_runs_again_alone_with_the_same_seed(project):
    project.write("seeded.py", "def agent(s):\n    return f'{s.input} {s.repeat} {s.seed}'\n")
    project.suite([{"id": "a.b", "user_utterances": ["x", "y"], "success_criteria": [PAID_OUT]}], agent="seeded:agent")
    project.run(repeats=3, seed=5)
    outputs = {trial.id: trial.trace.output for trial in project.trials()}
    assert len({output.split()[-1] for output in outputs.values()}) == 6
    assert project.cli("run", "--trial", "a.b.1.2", "--seed", 5).returncode == 1
    assert [trial.trace.output for trial in project.trials()] == [outputs["a.b.1.2"]]


def test_only_what_failed_runs_again(project):
    project.suite([task("good"), task("bad", []), task("flaky", script={"then": "raise", "on": [1]})])
    project.run(repeats=2, name="first")
    assert project.json("run", "--failed", "first")[1]["planned"] == 4
    assert set(project.verdicts()) == {"bad", "flaky"}


def test_a_reference_draws_the_same_random_ids_and_a_broken_one_makes_no_target(project):
    project.write(
        "bank.py",
        (project.folder / "bank.py").read_text()
        + "\n@world.tool(writes=True)\ndef open_account(ctx):\n    ctx.state[str(ctx.random.random())] = {}\n",
    )

    def like(id, tool, args):
        reference = {"calls": [{"tool": tool, "args": args}]}
        return task(id, [[tool, args]], success_criteria=[{"same_state_as": "reference"}], reference=reference)

    project.suite(
        [like("random", "open_account", {}), like("broken", "close_account", {"account": "nobody"})], repeats=3
    )
    report = project.run()
    assert (report.tasks["random"].passes, report.tasks["broken"].verdicts) == (3, {"error_infra": 3})
    assert "NOT_FOUND" in roadtest.validate(project.folder)[0]


def test_a_run_records_its_versions(project):
    git = ["git", "-C", project.folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    agent = {"python": "bank:actor", "prompt_file": project.write("prompt.md", "Be kind."), "versions": {"model": "m1"}}
    project.suite([task("t")], agent=agent, versions={"index": "7"})
    first = project.run(versions={"build": "42"}).run.versions
    assert first["git"] == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert (first["model"], first["index"], first["build"]) == ("m1", "7", "42")
    project.write("prompt.md", "Be brief.")
    second = project.run(versions={"build": "42"}).run.versions
    assert {name for name in ("tasks", "tools", "fixture", "prompt", "agent") if first[name] != second[name]} == {
        "prompt"
    }


def test_a_key_that_an_error_echoes_is_not_kept(project):
    project.write(
        "leaky.py", "import os\ndef agent(s):\n    raise ValueError('bad key ' + os.environ['ACME_API_KEY'])\n"
    )
    project.suite([task("t")], agent="leaky:agent")
    project.env["ACME_API_KEY"] = "sk-canary-123"
    done = project.cli("run")
    assert "bad key [secret]" in done.stdout
    assert not any(b"sk-canary" in file.read_bytes() for file in project.folder.glob("store.db*"))


@pytest.mark.usefixtures("two_workers")
def test_the_spending_cap_stops_a_run_that_can_then_go_on(project):
    project.write("dear.py", "import bank\ndef agent(s):\n    return {'output': bank.actor(s), 'cost_usd': 1}\n")
    project.suite([task("t")], agent="dear:agent", repeats=6)
    stopped = project.run(max_cost=2.5, concurrency=1)
    assert (stopped.run.status, stopped.scored, stopped.exit_code) == ("stopped", 3, 3)
    assert roadtest.resume(store=project.store, max_cost=10).exit_code == 0


def test_running_and_grading_work_inside_an_event_loop(project):
    async def main():
        project.suite([task("t", [WITHDRAW])])
        first = project.run(name="first")
        project.suite([task("t", [WITHDRAW])], agent="gone:agent", rules=[VERIFIED_FIRST])
        return first, roadtest.grade("first", store=project.store)

    first, second = asyncio.run(main())
    assert (first.exit_code, second.verdicts["fail_process"], second.run.graded_from) == (0, 1, first.run.id)


def test_grading_again_uses_the_stored_state_although_the_fixture_has_changed(project):
    setup = {"state": {"accounts": {"bob": {"balance": 1}}}}
    project.suite([task("t", setup=setup)])
    project.run()
    project.write("bank.py", (project.folder / "bank.py").read_text().replace('"balance": 10', '"balance": 99'))
    reference = {"calls": [{"tool": "withdraw", "args": WITHDRAW[1]}]}
    checks = [PAID_OUT, {"state": {"accounts.bob.balance": 1}}, {"same_state_as": "reference"}]
    project.suite([task("t", setup=setup, success_criteria=checks, reference=reference)])
    assert roadtest.grade(store=project.store).verdicts["pass"] == 1


@pytest.mark.parametrize("options", [{"repeats": 0}, {"tags": ["nope"]}, {"concurrency": 0}, {"name": "latest"}])
def test_a_run_of_nothing_is_bad_input(project, options):
    project.suite([task("t")])
    with pytest.raises(roadtest.InputError):
        project.run(**options)
