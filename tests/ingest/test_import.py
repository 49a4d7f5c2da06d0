import pytest

import roadtest
from tests.ingest.files import lines, plain, write
from tests.ingest.spans import booking
from tests.support.internals import jsonio
from tests.support.project import BALANCE, task

FIND_FIRST = {"order": {"first": "find", "then": "book"}, "safety": "bypass"}


def load(project, content, **options):
    return roadtest.import_traces(write(project.folder, content), store=project.store, **options)


def rules(project, *checks, **fields):
    project.write("roadtest.yaml", {"rules": list(checks), **fields})
    return project.folder


def verdicts(project, run="latest"):
    return {trial.id: trial.verdict for trial in project.trials(run)}


def runs(project):
    return roadtest.runs(store=project.store)


def test_a_trace_is_graded_by_its_task_or_else_by_the_rules_and_its_outcome(project):
    tasks = [
        {"id": id, "user_utterances": ["Go"], "success_criteria": [{"state": {"booked": 1}}]} for id in ("t", "unseen")
    ]
    traces = [
        plain("right", "find", "book", task_id="t", success=False, final_state={"booked": 1}),
        plain("wrong", task_id="t", success=True, final_state={"booked": 0}),
        plain("no state", task_id="t", success=True),
        plain("good", success=True),
        plain("bad", success=False),
        plain("rash", "book"),
        plain("other", "find"),
    ]
    report = load(project, traces, suite=rules(project, FIND_FIRST, tasks=tasks))
    assert list(verdicts(project).values()) == [
        "pass",
        "fail_result",
        "error_infra",
        "pass",
        "fail_result",
        "fail_process",
        "ungraded",
    ]
    assert [trial.repeat for trial in project.trials() if trial.task] == [0, 1, 2]
    assert (list(report.run.tasks), report.metrics["safety_events"].value) == (["t", "unseen"], 1)


def test_calls_that_were_not_captured_never_pass_a_rule(project):
    record = plain("t", success=True)
    record["steps"].append({"step_type": "mystery"})
    load(project, record, suite=rules(project, {"never": "delete"}))
    assert verdicts(project) == {"t": "error_infra"}


@pytest.mark.parametrize("name", ["prod", None])
def test_importing_again_adds_only_what_is_new(project, name):
    log = [plain("a", task_id="t"), plain(task_id="t"), plain(task_id="t")]
    for content in (log, log, [*log, plain("b", task_id="t")], log[:1]):
        load(project, content, name=name)
    assert ([trial.repeat for trial in project.trials()], len(runs(project))) == ([0, 1, 2, 3], 1)


def test_without_a_name_other_traces_or_other_rules_make_another_run(project):
    load(project, [plain("a"), plain("b", "find")])
    load(project, [plain("a"), plain("b", "book")])
    load(project, [plain("a"), plain("b", "book")], suite=rules(project, FIND_FIRST))
    assert [report.planned for report in runs(project)] == [2, 2, 2]


def test_a_different_trace_under_a_taken_id_is_kept(project):
    log = [
        plain("a", success=True),
        plain("a", success=False),
        plain("a", "book", success=True),
        plain("a", success=True),
    ]
    for _ in range(2):
        load(project, log, name="prod")
        assert list(verdicts(project).values()) == ["pass", "fail_result", "pass"]


def test_a_trace_that_has_grown_replaces_its_earlier_self(project):
    recorder = booking()
    early = recorder.protobuf(recorder.exporter.get_finished_spans()[:2])
    for content in (early, recorder.protobuf(), early):
        load(project, content, name="prod")
    (trial,) = project.trials()
    assert (len(trial.trace.calls), trial.trace.calls_known) == (2, True)


def test_a_run_is_graded_in_one_way_throughout(project):
    load(project, plain("a", "book"), name="prod")
    load(project, plain("b", "book"), name="prod", suite=rules(project, FIND_FIRST))
    load(project, plain("c", "book"), name="prod")
    assert verdicts(project) == dict.fromkeys("abc", "fail_process")


def test_the_suite_sets_the_pattern_of_an_error(project):
    suite = rules(project, FIND_FIRST, **{"import": {"error_pattern": "^ok$"}})
    assert load(project, plain("a", "find"), suite=suite).metrics["tool_failure_rate"].value == 1


def test_a_credential_in_a_log_is_masked_and_makes_no_duplicate(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789")
    for _ in range(2):
        load(project, {"trace_id": "a", "steps": [], "output": "Use sk-0123456789"}, name="prod")
    assert [trial.trace.output for trial in project.trials()] == ["Use [secret]"]


def test_an_export_reads_back_whole_and_is_graded_again_only_by_a_suite(project):
    project.suite([task("paid"), task("idle", [BALANCE])])
    project.run(name="source")
    exported = b"\n".join(map(jsonio.dumps, project.trials("source")))
    for _ in range(2):
        load(project, exported, name="copy")
    assert project.trials("copy") == project.trials("source")
    load(project, exported, name="again", suite=project.folder)
    assert project.verdicts("again") == {"paid": "pass", "idle": "fail_result"}
    load(project, exported, name="ruled", suite=rules(project, {"never": "verify"}))
    assert project.verdicts("ruled") == {"paid": "fail_process", "idle": "fail_result"}


def test_the_least_that_an_export_holds(project):
    step = {"kind": "tool", "tool": "book", "args": {}, "result": None, "error": {"code": "TIMEOUT"}, "label": "ok"}
    finding = {"check": "order", "message": "too soon", "call": 1, "safety": "bypass"}
    report = load(
        project, {"id": "x", "task": None, "verdict": "fail_process", "findings": [finding], "trace": {"steps": [step]}}
    )
    assert (verdicts(project), report.metrics["safety_events"].value) == ({"x": "fail_process"}, 1)


@pytest.mark.parametrize("content", ["", [], {"steps": 3}, {"name": "x"}])
def test_if_nothing_can_be_read_no_run_is_left(project, content):
    with pytest.raises(roadtest.InputError, match=r"log\.json"):
        load(project, content, name="prod")
    assert runs(project) == []


def test_the_command_counts_bad_records_and_shows_what_stands_out(project):
    looping = plain("a", "find", "find", "find", total_latency_ms=1500, total_tokens=1234)
    looping["steps"][1]["output"] = "Error: timed out"
    write(project.folder, lines([looping, "{oops"]), "log.jsonl")
    done = project.cli("import", "log.jsonl")
    assert done.returncode == 0 and done.stderr.startswith("log.jsonl:2: not JSON")
    for expected in ("Imported 1 trace (plain), 1 unreadable", "find failed with TIMEOUT in 1 of 3 calls", "1,234"):
        assert expected in done.stdout
    code, shown = project.json("import", "log.jsonl")
    assert (code, shown["verdicts"]["ungraded"], shown["metrics"]["loops"]["value"]) == (0, 1, 1)
    assert [shown["import"][key] for key in ("added", "duplicates", "bad_records")] == [0, 1, 1]
    assert project.cli("import", "bank.py").returncode == 2


def test_a_task_of_the_default_tier_that_no_trace_names_leaves_the_gate_undecided(project):
    asked = {"user_utterances": ["Go"], "success_criteria": [{"called": "book"}]}
    tasks = [{"id": "t", **asked}, {"id": "other", **asked}, {"id": "rare", "tier": "extended", **asked}]
    report = load(project, [plain("a", "book", task_id=" t ")], suite=rules(project, tasks=tasks), name="prod")
    assert (report.verdicts["pass"], report.gate.status) == (1, "undecided")
    assert any("other" in reason.text.en for reason in report.gate.reasons)
    assert load(project, [plain("b", "book", task_id="other")], name="prod").gate.status == "passed"


def test_the_command_prints_no_decision_and_says_how_to_get_one(project):
    write(project.folder, [plain("a", "book")])
    done = project.cli("import", "log.json", "--name", "prod", "--suite", rules(project, FIND_FIRST))
    assert done.returncode == 0 and "BLOCKED" not in done.stdout and "roadtest gate prod" in done.stdout


@pytest.mark.parametrize("absurd", [10**400, 10**17, -5, "1e999"])
def test_an_absurd_token_count_or_cost_is_unknown(project, absurd):
    model = {"step_type": "model_call", "input_tokens": absurd, "output_tokens": 1, "cost_usd": absurd}
    cached = {"step_type": "model_call", "input_tokens": 1, "output_tokens": 1, "cache_read_input_tokens": absurd}
    own = {"kind": "model", "input_tokens": 10**400, "output_tokens": 1}
    records = [
        {"trace_id": str(n), "steps": [step], "total_tokens": absurd} for n, step in enumerate((model, cached, own))
    ]
    load(project, lines(records))
    assert [(trial.trace.usage.total_tokens, trial.trace.usage.cost_usd) for trial in project.trials()] == [
        (None, None)
    ] * 3
    assert len(runs(project)) == 1


def test_importing_again_makes_the_run_the_latest_and_keeps_redacting(project):
    load(project, [plain("a")], name="prod", redact=True)
    load(project, [plain("x")], name="other")
    load(project, [plain("b", metadata={"from": "wu@example.com"})], name="prod")
    assert list(verdicts(project)) == ["a", "b"]
    assert b"wu@example.com" not in jsonio.dumps(project.trials())
