import pytest

from roadtest import InputError
from tests.support.internals import AgentOptions, Limits, LoadSettings, load
from tests.support.model_server import ModelServer, Say
from tests.support.project import task


def loaded(project, **settings):
    settings = {"steps": [1, 4], "soak": 0, "step_seconds": 200, "step_trials": 8, "max_trials": 10_000, **settings}
    return load(project.folder, AgentOptions(workers=1), LoadSettings(**settings))


def test_each_step_and_the_soak_are_measured_and_nothing_is_stored(project):
    project.suite([task("a"), task("b"), task("c")])
    code, result = project.json("load", "--steps", "1,8", "--soak", 0.2, "--workers", 1)
    assert (code, result["context"], (project.folder / "store.db").exists()) == (0, [], False)
    assert [(step["concurrency"], step["peak"], step["trials"]) for step in result["steps"]] == [(1, 1, 21), (8, 8, 33)]
    for phase in (*result["steps"], result["soak"]):
        metrics = {name: metric["value"] for name, metric in phase["metrics"].items()}
        assert (metrics["pass_rate"], metrics["error_rate"], phase["throughput"] > 0) == (1, 0, True)
        assert metrics["latency_p50"] <= metrics["latency_p95"] <= metrics["latency_p99"]


def test_an_agent_that_breaks_in_a_crowd_fails_at_that_step(project):
    project.suite([task("t")], agent="tellers:crowded")
    result = loaded(project, limits=Limits(error_rate=0.1))
    assert (result.exit_code, result.steps[0].errors, result.steps[1].errors["crashed"] > 0) == (1, {}, True)
    assert all(reason.en.startswith("at 4: ") for reason in result.reasons) and "above 10%" in result.reasons[-1].en


def test_the_suites_thresholds_and_the_stated_limits_decide(project):
    project.suite([task("good"), task("bad", [])], gates={"thresholds": [{"metric": "pass_rate", "min": 0.5}]})
    assert loaded(project).exit_code == 0
    result = loaded(project, steps=[2], limits=Limits(pass_rate=0.6, p95=1e-9))
    assert [reason.en.split()[2] for reason in result.reasons] == ["latency_p95", "pass_rate"]


def test_retries_do_not_hide_outages(project):
    project.suite([task("t")], agent="tellers:shaky")
    result = loaded(project, steps=[4], step_trials=4)
    metrics = result.steps[0].metrics
    assert (result.exit_code, metrics["pass_rate"].value, metrics["error_rate"].value) == (3, 1, 0.5)


def test_memory_growth_is_seen(project):
    project.suite([task("t")], agent="tellers:leaky")
    result = loaded(project, steps=[1], step_trials=1, soak=3, limits=Limits(memory_mb=5))
    assert (result.exit_code, result.memory.growth_mb > 5, "memory grew" in result.reasons[0].en) == (1, True, True)


def test_caps_an_exclusive_world_and_unseen_memory_are_no_all_clear(project):
    project.suite([task("t")], world={"python": "bank:world", "exclusive": True})
    result = loaded(project, soak=200, max_trials=16, limits=Limits(memory_mb=5))
    assert (result.exit_code, result.soak, sum(step.trials for step in result.steps)) == (3, None, 16)
    for words in ("exclusive", "memory growth has a limit but is unknown", "--max-trials"):
        assert any(words in gap.en for gap in result.gaps)


def test_the_spending_cap_stops_it_and_is_no_all_clear(project):
    tasks = [task("t", success_criteria=[{"called": "balance"}])]
    project.suite(tasks, agent="tellers:stubborn", max_cost_usd=0.025)
    result = loaded(project, soak=200)
    assert (result.exit_code, [step.trials for step in result.steps], result.soak) == (3, [3], None)
    assert "spending cap" in result.gaps[0].en


def test_latency_is_set_against_context_length(project):
    with ModelServer(lambda request: Say("ok", tokens=(9000 if "long" in str(request.body) else 100, 5))) as server:
        tasks = [task(id, user_utterances=[id], success_criteria=[{"output": "ok"}]) for id in ("brief", "long")]
        project.suite(tasks, agent={"model": "m", "base_url": server.url, "api_key": "none"})
        result = loaded(project, steps=[2], step_trials=4)
    assert [(band.tokens, band.trials) for band in result.context] == [(1000, 2), (16_000, 2)]
    assert (result.exit_code, result.steps[0].memory_mb) == (0, None)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [({"steps": [0]}, "--steps"), ({"soak": float("inf")}, "--soak"), ({"limits": Limits(pass_rate=90)}, "0.9")],
)
def test_bad_settings_are_refused(project, settings, hint):
    with pytest.raises(InputError, match=hint):
        loaded(project, **settings)


def test_a_task_that_no_step_reached_and_a_judge_that_is_not_calibrated_leave_it_open(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    tasks = [task("reached"), task("judged", rules=[{"judge": "It is polite."}])]
    with ModelServer(lambda request: Say('{"pass": true}')) as server:
        judge = {"model": "m", "base_url": server.url, "api_key": "none"}
        project.suite(tasks, judge=judge, gates={"calibrated_judge": True})
        result = loaded(project, steps=[1], step_trials=1)
    steps = {each.kind: each.next_step.en for each in result.gate.reasons}
    assert (result.exit_code, steps.keys()) == (3, {"unscored", "uncalibrated"})
    assert "--step-trials to 2" in steps["unscored"]
