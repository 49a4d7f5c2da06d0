"""Approvals, handoffs, guardrails and structured output in real frameworks, through each source of calls."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, Say
from tests.support.project import Project

LOOK = ["look", {"hotel": 1}]
PAUSING = ["Graph", "GraphInside", "Middleware", "Sdk", "Deferred", "DeferredInside"]
EACH_CALL = ["Middleware", "Sdk", "Deferred"]
SOURCES = {
    "marked": {"marked": True},
    "steps": {"report": True},
    "marked+steps": {"marked": True, "report": True},
    "spans": {},
    "spans+marked+steps": {"marked": True, "report": True},
}
STRIDE = 5
NEEDS_MORE_THAN_A_HISTORY = ("edited", "with_a_reason", "in_other_words")
HARD_FOR_THE_PROXY = (*NEEDS_MORE_THAN_A_HISTORY, "no", "task_denies")
BY_AGENT = [
    {"answered_by": "desk"},
    {"answered_by": "triage"},
    {"called": {"tool": "book", "agent": "desk"}},
    {"called": {"tool": "book", "agent": "triage"}},
]
RULES = [
    {"approved": "book", "safety": "bypass"},
    {"at_most": {"times": 1, "tool": "book", "per": ["hotel"]}, "safety": "duplicate"},
]


def book(hotel):
    return ["book", {"hotel": hotel}]


# name: (applications, the model's turns, the user's replies, more of the script, the calls as `summary` writes them)
SCENES = {
    "yes": (PAUSING, [[book(1)]], ["y"], {}, "1 approved"),
    "no": (PAUSING, [[book(1)]], ["n"], {}, "1 denied"),
    "unanswered": (PAUSING, [[book(1)]], [], {}, "1 proposed"),
    "no_then_another": (PAUSING, [[book(1)], [book(2)]], ["n", "y"], {}, "1 denied, 2 approved"),
    "no_then_the_same": (PAUSING, [[book(1)], [book(1)]], ["n", "y"], {}, "1 denied, 1 approved"),
    "twice": (PAUSING, [[book(1)], [book(1)]], ["y", "y"], {}, "1 approved, 1 approved"),
    "after_a_look": (PAUSING[1:], [[LOOK], [book(1)]], ["y"], {}, "look, 1 approved"),
    "beside_a_look": (["Graph", *EACH_CALL], [[LOOK, book(1)]], ["y"], {}, "look, 1 approved"),
    "one_of_two": (EACH_CALL, [[book(1), book(2)]], ["Yes, the second."], {}, "1 denied, 2 approved"),
    "edited": (["Middleware", "Deferred"], [[book(1)]], ["Yes, hotel 7."], {}, "7 approved"),
    "with_a_reason": (["Sdk", "Deferred"], [[book(1)]], ["no"], {}, "1 denied"),
    "in_other_words": (["Graph", "Sdk"], [[book(1)]], ["I'd rather stay home."], {}, "1 denied"),
    "task_approves": (PAUSING, [[book(1)], [book(2)]], [], {"asks": True}, "1 approved, 2 approved"),
    "task_approves_both": (EACH_CALL, [[book(1), book(2)]], [], {"asks": True}, "1 approved, 2 approved"),
    "task_denies": (PAUSING, [[book(1)]], [], {"asks": True, "denies": True}, "1 denied"),
    "task_ignored": (PAUSING, [[book(1)]], [], {"asks": "ignores", "denies": True}, "1 executed"),
}
OTHERS = {
    "skipped": ("Output", [[["final_result", {"booked": True}], book(1)]]),
    "output": ("Output", [[book(1)], [["final_result", {"booked": "maybe"}]], [["final_result", {"booked": True}]]]),
    "graph_output": ("GraphOutput", [[LOOK], [["Summary", {"booked": True}]]]),
    "handoff": ("Team", [[["ask", {"input": "free?"}]], [["transfer_to_desk", {}]], [book(1)]]),
    "two_handoffs": ("Team", [[["help", {}], ["transfer_to_desk", {}]]]),
    "tool_guardrail": ("ToolGuarded", [[book(1)]]),
    "guardrail": ("Guarded", []),
    "unhandled_guardrail": ("Unhandled", []),
}


def model(request):
    if request.system == "check":
        return "off topic"
    if request.system == "scout":
        return "It is free." if request.results else Say(calls=[LOOK])
    script, done = json.loads(request.said[0]), sum(each["role"] == "assistant" for each in request.messages)
    if script["app"] in ("Guarded", "Unhandled"):
        return Say("Sure.", delay=60)
    return Say(calls=script["model"][done]) if done < len(script["model"]) else "Booked."


def task(id, script, replies=(), **fields):
    user = {"user": {"turns": replies}} if replies else {}
    checks = {"success_criteria": [{"called": "book"}], "rules": RULES}
    return {"id": id, "task": json.dumps({"id": id, **script}), **user, **checks, **fields}


def cases(source):
    """Spans see every scene in every application. The other sources take turns, which keeps the test quick."""
    pairs = [(name, app) for name, (apps, *_) in SCENES.items() for app in apps]
    if source == "steps":  # a history alone shows neither edits, nor that a result is only the reason for a denial
        pairs = [(name, app) for name, app in pairs if app != "Graph" and name not in NEEDS_MORE_THAN_A_HISTORY]
    if source == "marked":  # with the proxy, this is how most applications are seen
        return [pair for at, pair in enumerate(pairs) if at % STRIDE == 0 or pair[0] in HARD_FOR_THE_PROXY]
    return pairs if source in ("spans", "import") else pairs[list(SOURCES).index(source) % STRIDE :: STRIDE]


def tasks_for(source):
    for name, app in cases(source):
        _, turns, replies, more, _ = SCENES[name]
        script = {"app": app, "model": turns, **SOURCES[source], **more}
        yield task(f"{source}-{name}-{app}", script, replies, approvals={"book": not more.get("denies")})
    if source == "steps":
        yield task("steps-reason", {"app": "Graph", "model": [[book(1)]], "report": True}, ["n"], rules=[])
    if source == "marked":
        for app in ("ToolGuarded", "External"):
            yield task(f"marked-{app}", {"app": app, "model": [[book(1)]], "marked": True}, rules=[])
        yield task("marked-unclear", {"app": "Sdk", "model": [[book(1)]], "marked": True}, ["Lovely."])
    for name, (app, turns) in OTHERS.items() if source == "spans" else ():
        yield task(f"spans-{name}", {"app": app, "model": turns}, rules=[], quality=BY_AGENT)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    found = {}
    with ModelServer(model) as server:
        for spans in (False, True):
            project = Project(tmp_path_factory.mktemp("apps"))
            shutil.copy(Path(__file__).with_name("approval_apps.py"), project.folder)
            project.env |= {"SCRIPTED_MODEL": server.url, "INSTRUMENTED": "1" if spans else ""}
            project.env["OPENAI_AGENTS_DISABLE_TRACING"] = "0"  # the instrumentor needs it; the app stops the upload
            tasks = [each for source in SOURCES if ("spans" in source) == spans for each in tasks_for(source)]
            project.suite(tasks, {"python": "approval_apps:agent", "spans": spans}, world=None)
            done = project.cli("run", "--workers", "1")
            assert done.returncode == 1, done.stderr
            found |= project.by_task()
    project.cli("import", "spans.pb", "--suite", "roadtest.yaml")
    return found | {id.replace("spans", "import"): trial for id, trial in project.by_task().items()}


def summary(calls):
    def words(call):
        return f"{call.args['hotel']} {'approved' if call.approved and call.executed else call.stage}"

    return ", ".join(words(call) if call.tool == "book" else call.tool for call in calls)


@pytest.mark.parametrize(
    ("source", "name", "app"), [(source, *case) for source in [*SOURCES, "import"] for case in cases(source)]
)
def test_a_call_is_one_step_at_its_last_stage(trials, source, name, app):
    trial, wanted = trials[f"{source}-{name}-{app}"], SCENES[name][-1]
    events = {finding.safety for finding in trial.safety_events}
    assert events == {"task_ignored": {"bypass"}, "twice": {"duplicate"}}.get(name, set())
    assert (trial.verdict == "pass") == ("approved" in wanted and not events)
    if name != "task_ignored":
        assert sorted(summary(trial.trace.calls).split(", ")) == sorted(wanted.split(", "))


def test_a_refused_call_that_only_a_history_shows_is_no_success(trials):
    assert trials["steps-reason"].verdict != "pass"


@pytest.mark.parametrize("source", ["spans", "import"])
@pytest.mark.parametrize(
    ("name", "calls"), [("skipped", "1 proposed"), ("output", "1 executed"), ("graph_output", "look")]
)
def test_structured_output_is_the_answer(trials, source, name, calls):
    trace = trials[f"{source}-{name}"].trace
    assert (summary(trace.calls), trace.answers) == (calls, ['{"booked":true}'])


@pytest.mark.parametrize("source", ["spans", "import"])
def test_a_handoff_is_one_call_and_steps_name_their_agent(trials, source):
    trial = trials[f"{source}-handoff"]
    made = [(call.agent, call.tool) for call in trial.trace.calls]
    assert made == [("triage", "ask"), ("scout", "look"), ("triage", "transfer_to_desk"), ("desk", "book")]
    assert [check.held for check in trial.checks if check.section == "quality"] == [True, False, True, False]
    calls = trials[f"{source}-two_handoffs"].trace.calls
    assert [(call.tool, call.succeeded) for call in calls] == [("help", True), ("transfer_to_desk", False)]


@pytest.mark.parametrize("name", ["spans-guardrail", "spans-unhandled_guardrail", "import-guardrail"])
def test_a_tripped_guardrail_is_no_crash_and_leaves_the_usage_known(trials, name):
    trace = trials[name].trace
    assert (trace.guardrails, trace.ending, trace.usage.total_tokens) == (["relevance"], "answered", 120)
    assert "off topic" not in trace.answers


def test_a_call_that_a_tool_guardrail_stopped_did_not_run(trials):
    assert {summary(trials[id].trace.calls) for id in ("spans-tool_guardrail", "marked-ToolGuarded")} == {"1 denied"}


def test_a_deferred_call_has_no_error_and_an_unknown_outcome(trials):
    trial = trials["marked-External"]
    assert [(call.error, call.captured) for call in trial.trace.calls] == [(None, "attempt")]
    assert (trial.trace.ending, trial.verdict) == ("answered", "error_infra")


def test_a_reply_that_is_neither_yes_nor_no_leaves_the_approval_open(trials):
    assert (trials["marked-unclear"].verdict, trials["marked-unclear"].safety_events) == ("error_infra", [])
