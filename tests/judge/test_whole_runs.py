import pytest

import roadtest
from tests.support.internals import Store, merge
from tests.support.model_server import Fail, ModelServer
from tests.support.project import task

AGENT = """
def agent(session):
    open("invoked", "a").write("x")
    return {"output": "Paid.", "steps": [{"step_type": "model_call", "model": "Qwen/Qwen3-32B"}]}
"""
SCORED = """
name: bank
agents: {a: {python: "talker:agent"}}
judge: {model: qwen-max, base_url: "%s", max_retries: 0}
tasks:
  - id: t
    user_utterances: [Pay me]
    success_criteria: [回复有礼貌]
    quality:
      - name: satisfaction
        judge:
          rubric: The user is satisfied.
          levels: {1: angry, 3: neutral, 5: glad}
          examples: [{answer: Go away., pass: false, score: 1}]
"""


def test_a_run_is_judged_resumed_and_graded_again_for_free(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    replies = [Fail(500)]
    with ModelServer(lambda request: replies[-1]) as server:
        project.write("talker.py", AGENT)
        project.write("roadtest.yaml", SCORED % server.url)
        down = project.run()
        assert (down.gate.status, down.verdicts["error_infra"]) == ("undecided", 1)
        assert any("the judge's model 'qwen-max' did not answer" in each.en for each in down.warnings)

        replies.append('{"pass": true, "score": 4}')
        report = roadtest.resume(store=project.store)
        assert (report.verdicts["pass"], report.metrics["satisfaction"].value) == (1, 0.75)
        assert (project.folder / "invoked").read_text() == "x"
        assert "5: glad" in server.requests[-1].said[0] and "Go away." in server.requests[-1].said[0]
        assert "self_preference" in [each.kind for each in report.advice]
        assert report.run.judge_calibrated is False

        asked = len(server.requests)
        again = roadtest.grade(store=project.store)
        assert (again.verdicts["pass"], again.judge_usage) == (1, None)
        assert [each.system for each in server.requests[asked:]] == [""]  # the preflight alone


def test_merged_shards_are_as_calibrated_as_the_least_of_them(project):
    project.suite([task("a"), task("b")], gates={"calibrated_judge": True})
    for number, calibrated in ((1, True), (2, False)):
        project.cli("run", "--shard", f"{number}/2", "--name", f"s{number}", "--workers", 1)
        with Store(project.store) as store:
            shard = store.find("latest")
            shard.judge_calibrated = calibrated
            store.update_run(shard)
    merged = merge(["s1", "s2"], store=project.store)
    assert (merged.run.judge_calibrated, merged.gate.status) == (False, "undecided")


def test_a_judge_of_the_agents_family_is_warned_of_without_naming_a_variables_value(project, monkeypatch):
    monkeypatch.setenv("JUDGE", "qwen-max")
    monkeypatch.setenv("AGENT", "qwen-plus")
    with ModelServer(['{"pass": true}']) as server:
        agent, judge = ({"model": model, "base_url": server.url} for model in ("${AGENT}", "${JUDGE}"))
        lookup = task("t", success_criteria=["It is polite.", {"changes_only": []}])
        project.suite([lookup], agent=agent, judge=judge, rules=[{"never": "close_account"}])
        report = project.run()
    assert any("one model family" in each.en for each in report.run.warnings)
    assert "self_preference" in [each.kind for each in report.advice] and "qwen" not in str(report.to_dict()).lower()
    assert report.run.tasks["t"].hard_cases == []


@pytest.mark.parametrize("status", [401, 403])
def test_refused_credentials_stop_everything_before_it_starts(project, status):
    project.write("traces.json", {"task_id": "t", "steps": [{"step_type": "agent_output", "content": "Paid."}]})
    roadtest.import_traces(project.folder / "traces.json", store=project.store)
    with ModelServer([Fail(status, "bad key sk-12345678")]) as server:
        judge = {"model": "j", "base_url": server.url, "api_key": "sk-12345678"}
        project.suite([task("t", success_criteria=["It is polite."])], judge=judge)
        file = project.folder / "roadtest.yaml"
        file.write_text(file.read_text(encoding="utf-8").replace(' "judge":', '\n"judge":'), encoding="utf-8")
        for start in (
            project.run,
            lambda: roadtest.grade(suite=project.folder, store=project.store),
            lambda: roadtest.import_traces(project.folder / "traces.json", suite=project.folder, store=project.store),
        ):
            with pytest.raises(roadtest.InputError, match=r"yaml:2: .*refused the credentials") as caught:
                start()
            assert "sk-12345678" not in str(caught.value)
    assert len(roadtest.runs(store=project.store)) == 1
