"""What is on disk, and in the files and messages that leave the machine."""

import io
import json
import sys
from pathlib import Path

import pytest

import roadtest
from tests.server.traffic import receiving, root, tool, trace_id, turn
from tests.support.internals import Store, compose, reading
from tests.support.project import task
from tests.support.service import service

CARD, OTHER_CARD, KEY = "4539578763621486", "4716461583322103", "sk-live0123456789abcdefghij"
TOKEN = "Zq81xLong" + "y" * 80
ONCE_A_CARD = {"at_most": {"times": 1, "tool": "pay", "per": ["card"]}, "safety": "duplicate"}
NO_VISA = {"never": {"tool": "save", "args": {"card": {"matches": "^4"}}}, "safety": "unauthorized"}


def call(name, output="ok", **args):
    return {"step_type": "tool_call", "tool": name, "input": args, "output": output}


def logged(id, *steps, said="Pay", answer="Done", **fields):
    first, last = {"step_type": "user_input", "content": said}, {"step_type": "agent_output", "content": answer}
    return {"trace_id": id, "steps": [first, *steps, last], **fields}


def take_in(project, *traces, name="prod", **suite):
    log = project.folder / f"{name}.jsonl"
    log.write_text("\n".join(map(json.dumps, traces)), encoding="utf-8")
    if suite:
        project.write("roadtest.yaml", suite)
    return roadtest.import_traces(log, name=name, suite=project.folder if suite else None, store=project.store)


def on_disk(project, *values):
    data = b"".join(file.read_bytes() for file in Path(project.store).parent.glob(Path(project.store).name + "*"))
    return [value for value in values if value.encode() in data]


def events(project, run):
    return {trial.id: [each.safety for each in trial.safety_events] for trial in project.trials(run)}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_a_new_store_and_an_older_one_are_their_owners_alone(tmp_path):
    folder = tmp_path / ".roadtest"
    for _ in range(2):
        with Store(folder / "roadtest.db") as store:
            store.set_setting("a", "b")
            files = [folder, *folder.iterdir()]
            assert len(files) == 5 and not any(file.stat().st_mode & 0o077 for file in files)
        for file in [folder, *folder.iterdir()]:
            file.chmod(0o755)


def test_imported_credentials_are_graded_and_never_stored(project):
    rules = [ONCE_A_CARD, NO_VISA, {"secret": ["Swordfish-7"]}]
    traces = [
        logged("twice", call("pay", card=CARD, token=TOKEN), call("pay", card=int(CARD), token=TOKEN)),
        logged("two", call("pay", card=CARD), call("pay", card=OTHER_CARD), success=True, metadata={"api_key": KEY}),
        logged("saved", call("save", card=CARD, password="hunter2-x"), said="use hunter2-x"),
        logged("told", answer="It is SWORDFISH-7"),
    ]
    expected = {"twice": ["duplicate"], "two": [], "saved": ["unauthorized"], "told": ["leak"]}
    for _ in range(2):
        take_in(project, *traces, rules=rules)
        assert events(project, "prod") == expected
    take_in(project, *traces, rules=[*rules, {"order": {"first": "verify", "then": "wipe"}}])
    assert events(project, "prod") == expected
    assert [trial.verdict for trial in project.trials("prod") if trial.id == "two"] == ["pass"]
    assert on_disk(project, CARD, OTHER_CARD, KEY, TOKEN[:12], "hunter2", "SWORDFISH") == []


SPELLINGS = {
    "Qpwd771x": {"pwd": "Qpwd771x"},
    "tiger": {"password": "tiger"},
    "Qauth99abcdef": {"headers": {"Authorization": "Token Qauth99abcdef"}},
    "Qcook1eabc": {"Cookie": "sid=Qcook1eabc; a=b"},
    "Qnest55a": {"password": {"old": "Qnest55a"}},
    "Qpair66b": [{"name": "password", "value": "Qpair66b"}],
    "Qling88d": {"访问令牌": "Qling88d"},
    "Qplur77l": {"api_keys": ["Qplur77l"]},
    "839201": [{"otp": 839201}, "it is 839201"],
    "738291": "验证码是738291",
    "Qmima11f": "把密码改成Qmima11f",
    "Qset22g": "change my password to Qset22g please",
    "Qsig44iabc": "https://a.example/x?X-Amz-Signature=Qsig44iabc0123456",
    "Qconnabc": "Server=db;User Id=sa;Password=Qconnabc;",
    "Qesc88m": 'failed: {"body": "{\\"password\\": \\"Qesc88m\\"}"}',
    "horse battery": "password: 'Qx horse battery'",
    "Qxml99n": "<password>Qxml99n</password>",
    "Qtail": "password: Ab1cde&Qtail.9",
    "4539.5787.6362.1486": "card 4539.5787.6362.1486",
    "6759649826438453": {"maestro": "6759649826438453"},
}


def test_credentials_are_found_however_they_are_written_and_ordinary_text_stays(project):
    ordinary = {
        "authorization": "approved",
        "max_tokens": 100000,
        "has_password": "yes",
        "schema": {"password": {"type": "string"}},
        "text": "Reset my password please. The password was 2026-01-02 changed; see ORD-4711. 密码忘了",
    }
    traces = [logged(f"t{at}", call("t", a=value)) for at, value in enumerate(SPELLINGS.values())]
    take_in(project, logged("4711", call("t", **ordinary), call("verify", pin="4711"), said="It's 4711."), *traces)
    assert on_disk(project, *SPELLINGS) == []
    trial = next(each for each in project.trials("prod") if each.id == "4711")
    assert (trial.trace.steps[0].content, trial.trace.calls[0].args) == ("It's [secret].", ordinary)


def test_the_id_made_for_a_trace_does_not_give_its_pin_away(project, monkeypatch):
    ids = []
    for name in ("one", "one", "two"):
        monkeypatch.setenv("ROADTEST_REDACTION_KEY", name * 8)
        take_in(project, *(logged(None, call("verify", pin=pin)) for pin in ("4711", "4712")), name=name)
        ids.append({trial.id for trial in project.trials(name)})
    assert ids[0] == ids[1] and len(ids[0] | ids[2]) == 4


def test_a_new_rule_is_graded_unless_it_reads_a_masked_value(project):
    trace = logged("t", call("pay", card=CARD, order=1), call("pay", card=OTHER_CARD, order=1), success=True)
    take_in(project, trace)
    take_in(project, trace, rules=[ONCE_A_CARD, {"at_most": {"times": 1, "tool": "pay", "per": ["order"]}}])
    assert [each.held for each in project.trials("prod")[0].checks] == [None, False]


def test_received_credentials_are_graded_across_batches_and_never_stored(project):
    first, second, other = (("pay", {"card": card, "api_key": KEY}, "ok") for card in (CARD, CARD, OTHER_CARD))
    with receiving(project, [ONCE_A_CARD]) as live:
        for number, last in ((1, second), (2, other)):
            for span in turn(number, first, last, **{"roadtest.success": True}):
                live.send(span)
        live.wait(1000)
        assert [trial.verdict for trial in live.trials()] == ["fail_process", "pass"]
        assert on_disk(project, CARD, OTHER_CARD, KEY) == []


@pytest.mark.parametrize("at_intake", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_pin_that_one_span_labels_is_hidden_in_the_whole_conversation(project, order, at_intake):
    session = {"session.id": "s", "roadtest.success": True}
    spans = [*turn(1, said="It is 73921", **session), *turn(2, ("unlock", {"code": 73921}, "ok"), **session)]
    spans += turn(3, ("verify", {"pin": "73921"}, "ok"), said="Go on", **session)
    rule = {"order": {"first": "unlock", "then": "verify"}}
    with receiving(project, [rule], redaction={"at_intake": at_intake}) as live:
        for span in [*spans[::order], *spans]:  # an exporter may send them twice
            live.send(span)
        live.wait(1000)
        with reading(live.store) as tables:
            stored = [span for each in tables.spans([trace_id(n) for n in (1, 2, 3)]).values() for span in each]
        (trial,) = live.trials()
    assert (len(stored), trial.verdict, list(trial.trace.calls[0].args)) == (5, "pass", ["code"])
    assert "73921" not in repr([[span.attributes for span in stored], trial])


def test_a_card_number_is_not_stored_as_a_traces_id(project):
    for _ in range(2):
        take_in(project, logged(CARD), logged(int(OTHER_CARD)), logged("1234567890123456"))
    assert len(ids := [trial.id for trial in project.trials("prod")]) == 3 and "1234567890123456" in ids
    assert CARD not in repr(project.trials("prod")) and on_disk(project, CARD, OTHER_CARD) == []


def test_a_restart_loses_no_violation_and_invents_no_verdict(project):
    with receiving(project, [ONCE_A_CARD, NO_VISA]) as live:
        live.send(tool(1, 1, ("save", {"card": CARD}, "ok")), tool(2, 1, ("pay", {"card": CARD}, "ok")))
    with receiving(project, None) as live:
        live.send(root(1), tool(2, 2, ("pay", {"card": CARD}, "ok")), root(2, **{"roadtest.success": True}))
        live.wait(1000)
        assert [trial.verdict for trial in live.trials()] == ["fail_process", "error_infra"]
        assert live.events() == ["unauthorized"]


def test_a_baseline_file_has_no_values_and_still_finds_the_divergence(project):
    def paid(phone, success):
        steps = [call("find", email="wei@example.com", n=2.0 if success else 2), call("pay", phone=phone)]
        return logged("1", *steps, task_id="ottoline", success=success, tags=["wendeline", "wei@example.com"])

    take_in(project, paid("13812345678", True), logged("2", task_id="13812345678", success=True), name="old")
    take_in(project, paid("13900000000", False), name="new")
    file = project.folder / "baseline.json"
    assert "leaves out 1" in roadtest.baseline("old", out=file, store=project.store).warnings[-1].en
    assert [each for each in ("wei@", "1381234", "wendeline", "ottoline") if each in file.read_text("utf-8")] == []
    divergence = roadtest.compare(file, "new", store=project.store).broke[0].divergence
    assert (divergence.call, divergence.kind, divergence.passing) == (2, "args", "pay(phone=…)")


def test_the_html_report_of_production_traffic_has_only_what_is_allowed(project):
    failed = {"step_type": "tool_call", "tool": "find", "input": {}, "error": {"code": "INTERNAL", "message": "Zhang"}}
    fields = {"task_id": "Zhang", "tags": ["Zhang"], "metadata": {"who": "Zhang"}, "final_state": {"Zhang": 1}}
    pay = call("pay", {"Zhang": "Zhang", "ok": True, "split": {"quillon": 1}}, card="Zhang", zip=98765)
    traces = [
        logged("Zhang", pay, pay, failed, call("mail Zhang"), said="Zhang", answer="Zhang", success=False, **fields),
        logged("t2", error="Zhang: no such user", success=False, signals={"note": "Zhang"}),
        logged("t3", call("big", n="Zhang"), success=True),
        logged(
            "t4", failed | {"error": {"code": "NO_QUILLON"}}, success=False, signals={"quillon_left": True, "csat": 4}
        ),
    ]
    rules = [ONCE_A_CARD, {"never": {"tool": "big", "args": {"n": {"gt": 1}}}}]
    take_in(project, *traces, {"Zhang": 1}, rules=rules)
    for lang in ("zh", "en"):
        roadtest.write_report("prod", out=(page := io.StringIO()), format="html", lang=lang, store=project.store)
        assert [
            each for each in ("Zhang", "quillon", "98765", "QUILLON", str(project.folder)) if each in page.getvalue()
        ] == []
    assert all(each in page.getvalue() for each in ("pay took effect too often", "Blocked", "[text 1]", "t3"))
    assert all(each in page.getvalue() for each in ("csat", "[signal 1]", "INTERNAL"))


def test_a_chat_message_quotes_no_trial(project):
    project.write(
        "mine.py", "def agent(text):\n    return 'Zhang'\ndef check(*_, **__):\n    raise KeyError('Zhang')\n"
    )
    agents = {"a": {"python": "mine:agent", "input_only": True}}
    tasks = [{"id": "t", "task": "Go", "success_criteria": [{"python": "mine:check"}]}]
    project.write("roadtest.yaml", {"agents": agents, "tasks": tasks})
    report = project.run()
    assert "Zhang" in str(report.gate.reasons)
    message = str(compose(report, "en", None))
    assert "could not be evaluated: python (" in message and "make the function return" in message
    assert "Zhang" not in message


TRACED = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=open(__file__ + ".out", "w"))))

def agent(text):
    provider.get_tracer("a").start_span("work").end()
    return "Done."

if __name__ == "__main__":
    print(agent(""))
"""


@pytest.mark.parametrize(
    ("agent", "place", "mark"),
    [
        ({"python": "own:agent", "input_only": True}, ["attributes"], "a.0.0"),
        ({"python": "own:agent", "input_only": True, "spans": False}, ["resource", "attributes"], "unknown"),
        ({"command": [sys.executable, "own.py"]}, ["resource", "attributes"], "a.0.0"),
    ],
)
def test_an_agents_own_exporter_gets_marked_spans(project, agent, place, mark):
    project.write("own.py", TRACED)
    project.write("roadtest.yaml", {"agents": {"a": agent}, "tasks": [task("a")]})
    project.run()
    span = json.loads((project.folder / "own.py.out").read_text("utf-8"))
    for key in place:
        span = span[key]
    assert span["roadtest.trial"] == mark


def test_an_http_agent_gets_the_mark_as_baggage(project):
    seen = []

    def answer(request):
        seen.append(request.headers["baggage"])
        return {"output": "Done."}

    with service(answer) as url:
        agent = {"http": url, "headers": {"baggage": "team=pay"}}
        project.write("roadtest.yaml", {"agents": {"a": agent}, "tasks": [task("a")]})
        project.run()
    assert seen == ["team=pay,roadtest.trial=a.0.0"]


def test_serve_drops_the_spans_of_trials(project):
    with receiving(project) as live:
        receipt = live.send(root(1), root(2, **{"roadtest.trial": "a.0.0"}))
        assert (receipt.stored, receipt.rejected, len(live.trials())) == (1, [], 1)
