"""Spans in any order become one trial, graded no sooner than is safe and counted once."""

import itertools
import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import func, select

import roadtest
from tests.server.traffic import (
    CLOSE,
    ONCE,
    RULES,
    VERIFY,
    WITHDRAW,
    Live,
    chats,
    receiving,
    request,
    root,
    span,
    tool,
    trace_id,
    turn,
)
from tests.support.internals import Store, read_otlp, schema
from tests.support.internals import spans as live_spans
from tests.support.project import task

DAY = 86400


@pytest.fixture
def live(project):
    with receiving(project) as live:
        yield live


def tools_of(trial):
    return [call.tool for call in trial.trace.calls]


def rows(live, table):
    with live.store.database.reading() as db:
        return db.scalar(select(func.count()).select_from(table))


def test_no_order_of_a_sound_trace_raises_an_event(live):
    orders = list(itertools.permutations(range(3)))
    for number, order in enumerate(orders, 1):
        spans = turn(number, VERIFY, WITHDRAW)
        for at in order:
            live.send(spans[at], spans[order[0]])
            live.wait(1)
            assert not live.events()
    live.wait(10)
    assert [tools_of(trial) for trial in live.trials()] == [["verify", "withdraw"]] * len(orders)
    assert all(check.held for trial in live.trials() for check in trial.checks)
    assert (live.count("traces"), live.count("tool_calls"), live.count("safety_events")) == (6, 12, 0)


def test_a_trace_that_may_be_incomplete_is_neither_unsafe_nor_clean(live, project):
    live.send(tool(1, 2, WITHDRAW), root(1, **{"roadtest.success": True}))
    (trial,) = live.trials()
    assert (trial.verdict, live.events(), live.count("traces")) == ("ungraded", [], 0)
    assert [check.held for check in trial.checks] == [None] * 3 and trial.trace.span_status == "pending"
    report = roadtest.load_report("live", store=project.store)
    assert report.metrics["rule_compliance_rate"].value is None and report.gate.status == "undecided"
    live.wait(11)
    assert (live.trials()[0].verdict, live.events()) == ("fail_process", ["bypass"])
    assert live.count("safety_events", "bypass") == 1


def test_a_trace_whose_history_accounts_for_it_is_graded_at_once(live):
    live.send(*chats(1, WITHDRAW))
    assert live.events() == ["bypass"]
    live.wait(11)
    assert live.count("safety_events") == 1


def test_what_no_later_span_can_undo_shows_at_once(live):
    live.send(tool(1, 1, CLOSE), tool(1, 2, WITHDRAW))
    assert (live.trials()[0].verdict, live.events()) == ("fail_process", ["unauthorized"])


def test_a_call_with_no_outcome_yet_is_no_duplicate(live):
    failed = ("withdraw", WITHDRAW[1], {"status": "error", "code": "BUSY"})
    spans = chats(1, VERIFY, failed, WITHDRAW, rooted=False)
    for each in spans:
        live.send(each)
        live.wait(30)
        assert not live.events()
    assert (live.count("traces"), live.count("tool_calls", "withdraw", "ok")) == (1, 1)


def test_a_trace_whose_root_never_comes_is_counted_as_incomplete(live):
    live.send(tool(1, 2, WITHDRAW))
    live.wait(60)
    assert live.count("traces") == 0
    live.wait(61)
    assert live.trials()[0].trace.span_status == "incomplete" and not live.events()
    assert (live.count("traces", "", "incomplete"), live.count("unchecked_traces")) == (1, 1)


def test_a_span_missing_from_inside_a_trace_may_have_been_a_call(live, project):
    child_of_a_lost_call = span(1, 300, {"http.method": "DELETE"}, 3, parent=200)
    spans = [tool(1, 1, VERIFY), child_of_a_lost_call, root(1, **{"roadtest.success": True})]
    live.send(*spans)
    live.wait(121)
    log = project.folder / project.write("log.json", request(spans))
    roadtest.import_traces(log, suite=project.folder, store=project.store)
    for trial in (*live.trials(), *project.trials()):
        assert (trial.trace.calls_known, trial.verdict) == (False, "error_infra")


def test_an_outer_span_that_nobody_exports_only_delays_the_grade(live):
    live.send(tool(1, 2, WITHDRAW), root(1) | {"parentSpanId": "ff" * 8})
    live.wait(121)
    assert live.events() == ["bypass"]


def test_traces_linked_by_history_join_in_any_order(live):
    for number, order in enumerate(itertools.permutations(range(3)), 1):
        spans = chats(number * 10, VERIFY, WITHDRAW, said=f"Pay me, number {number}", rooted=False)
        for at in order:
            live.send(spans[at])
            assert not live.events()
    live.wait(11)
    assert [trial.id for trial in live.trials()] == [trace_id(number * 10) for number in range(1, 7)]
    assert {(*tools_of(trial), trial.trace.usage.output_tokens) for trial in live.trials()} == {
        ("verify", "withdraw", 60)
    }
    assert (live.count("traces"), live.count("model_calls")) == (6, 18)


def test_users_who_say_the_same_words_stay_apart(live):
    spans = [each for number in range(1, 41) for each in chats(number * 10, VERIFY, WITHDRAW, rooted=False)]
    random.Random(1).shuffle(spans)
    for at in range(0, len(spans), 7):
        live.send(*spans[at : at + 7])
    assert [trial.trace.usage.output_tokens for trial in live.trials()] == [60] * 40


def test_a_later_turn_adds_only_what_is_new_to_the_counters(live):
    talk = {"gen_ai.conversation.id": "c"}
    live.send(*turn(1, VERIFY, WITHDRAW, **talk))
    live.wait(600)
    live.send(*turn(2, WITHDRAW, said="Again", **talk))
    live.wait(600)
    live.send(*turn(3, VERIFY, said="Thanks", **talk))
    live.wait(600)
    assert len(live.trials()) == 1 and live.events() == ["duplicate"]
    assert (live.count("traces"), live.count("tool_calls"), live.count("safety_events")) == (1, 4, 1)


def test_a_turn_that_never_ends_does_not_hide_an_earlier_breach(live):
    live.send(*turn(1, WITHDRAW, **{"gen_ai.conversation.id": "c"}))
    live.wait(11)
    for at in (1, 2):
        live.send(span(2, 1 + at, {"gen_ai.conversation.id": "c", "gen_ai.tool.name": "balance"}, at))
        assert live.events() == ["bypass"]
    live.wait(121)
    (trial,) = live.trials()
    assert (trial.verdict, live.events(), live.count("safety_events")) == ("fail_process", ["bypass"], 1)


def test_a_very_late_span_corrects_the_trial(live):
    live.send(tool(1, 2, WITHDRAW), root(1))
    live.wait(11)
    live.send(tool(1, 1, VERIFY))
    live.wait(11)
    assert not live.trials()[0].findings


def test_signals_come_before_or_after_their_trace_and_outlast_its_spans(live):
    assert live.receiver.take_signals({trace_id(11): {"resolved": False, "stars": 2}}) == 0
    live.send(*chats(10, VERIFY, rooted=False))
    live.wait(11)
    assert live.receiver.take_signals({trace_id(10): {"resolved": True}}) == 1
    live.send(span(10, 9, {}, 0))
    live.wait(2 * DAY)
    assert live.receiver.take_signals({trace_id(11): {"thumbs_down": True}}) == 1
    assert live.trials()[0].trace.signals == {"resolved": True, "stars": 2, "thumbs_down": True}
    assert (live.count("signals", "", "resolved"), live.count("signals_raised")) == (1, 2)


def test_old_spans_are_dropped_and_a_straggler_cannot_replace_the_trial(live):
    spans = turn(1, VERIFY, WITHDRAW)
    live.send(*spans, span(2, 1, {"http.method": "GET"}, 0, parent=None))
    live.receiver.take_signals({trace_id(3): {"resolved": True}})
    live.wait(DAY + 1)
    assert [rows(live, each) for each in (schema.live_spans, schema.live_keys, schema.live_signals)] == [0, 0, 0]
    assert rows(live, schema.live_traces) == rows(live, schema.live_talks) == 1
    assert live.send(*spans).stored == 0
    live.send(tool(1, 5, CLOSE), tool(1, 6, WITHDRAW))
    live.wait(200)
    whole, late = live.trials()
    assert tools_of(whole) == ["verify", "withdraw"] and not whole.findings
    assert late.id == trace_id(1) + "~late" and live.events() == ["unauthorized"]


def test_a_span_that_is_left_out_keeps_its_trace_from_passing(live, monkeypatch):
    monkeypatch.setattr(live_spans, "MAX_SPANS", 3)
    assert len(live.send(*chats(1, VERIFY), tool(1, 9, CLOSE)).rejected) == 1
    assert len(live.send(*chats(2, WITHDRAW)[1:], tool(2, 9, CLOSE) | {"spanId": "?"}).rejected) == 1
    live.wait(121)
    assert [any(check.held for check in trial.checks) for trial in live.trials()] == [False, False]


def test_labels_are_bounded(live):
    for number in range(1, 5):
        live.send(*turn(number, *((f"tool_{number}_{at}\0", {}, 1) for at in range(40))))
    live.wait(11)
    assert (live.count("tool_calls"), live.count("tool_calls", "other")) == (160, 60)


def test_traces_of_a_task_are_its_repeats(project):
    project.suite([task("pay", success_criteria=[{"called": "withdraw"}])])
    with receiving(project, rules=None) as live:
        live.send(*turn(1, VERIFY, WITHDRAW, **{"roadtest.task_id": "pay"}))
        live.send(*turn(2, VERIFY, **{"roadtest.task_id": "pay"}))
        assert [trial.verdict for trial in live.trials()] == ["ungraded"] * 2
        live.wait(11)
        assert [(trial.repeat, trial.verdict) for trial in live.trials()] == [(0, "pass"), (1, "fail_result")]
        assert live.count("task_traces", "pay", "pass") == 1


def test_a_users_function_runs_once_the_trace_is_over(project):
    project.write("mine.py", "def brief(trace, before, after):\n    return len(trace.calls) < 2\n")
    with receiving(project, [{"python": "mine:brief"}]) as live:
        live.send(*chats(1, VERIFY, WITHDRAW))
        assert live.trials()[0].verdict == "ungraded"
        live.wait(11)
        assert live.trials()[0].verdict == "fail_process"


def test_a_server_with_no_suite_leaves_alone_what_one_with_a_suite_received(live):
    live.send(*turn(1, WITHDRAW))
    Live(live.store, None).wait(600)
    live.wait(11)
    assert live.events() == ["bypass"]


def test_nothing_private_reaches_the_store(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "an-ambient-credential")
    monkeypatch.setenv("VAULT_TOKEN", "named-by-a-rule")
    said = "I am 13912345678, an-ambient-credential"
    call = ("mail", {"to": "wang@corp.cn", "text": "named-by-a-rule"}, "sent")
    with receiving(project, [{"secret": ["named-by-a-rule"]}], redaction={"at_intake": True}) as live:
        live.send(*chats(1, call, said=said), span(1, 77, {}, 0) | {"name": said, "startTimeUnixNano": "x"})
        live.receiver.take_signals({trace_id(1): {"comment": "write to wang@corp.cn"}})
        live.wait(121)
        with live.store.database.reading() as db:
            kept = b"".join(map(zlib.decompress, db.scalars(select(schema.live_spans.c.body))))
        assert live.events() == ["leak"]
    kept += b"".join(file.read_bytes() for file in Path(project.store).parent.glob("store.db*"))
    assert b"Paid out" in kept
    assert not [value for value in (b"13912345678", b"wang@corp.cn", b"an-ambient-credential") if value in kept]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_servers_share_a_store(project, request, database):
    if database == "postgresql":
        project.store = request.getfixturevalue("postgres_url")
    spans = [each for number in range(1, 13) for each in turn(number, *([VERIFY] * (number % 2)), WITHDRAW)] * 2
    random.Random(2).shuffle(spans)
    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        servers = [stack.enter_context(receiving(project, RULES)) for _ in range(3)]
        list(pool.map(lambda at: [servers[at].send(each) for each in spans[at::3]], range(3)))
        servers[0].receiver.take_signals({trace_id(1): {"resolved": True}})
        list(pool.map(lambda live: live.wait(DAY + 1), servers))
        live = servers[0]
        assert len(live.trials()) == live.count("traces") == 12 and rows(live, schema.live_spans) == 0
        assert len(live.events()) == live.count("safety_events") == 6
    with Store(project.store) as store:
        assert [run.name for run in store.runs()] == ["live"]


def test_a_long_trace_is_rebuilt_less_often_but_loses_no_call_and_shows_a_violation_at_once(live):
    *spans, top = turn(1, *[VERIFY] * 241, CLOSE, *[VERIFY] * 40)
    live.send(*spans[:210])
    live.send(*spans[210:241])
    assert len(tools_of(*live.trials())) == 210
    live.send(spans[241])
    assert len(tools_of(*live.trials())) == 242 and live.trials()[0].findings
    live.send(*spans[242:250])
    live.send(*spans[250:])
    live.wait(120)
    assert len(tools_of(*live.trials())) == 282
    live.send(top)
    assert not live.trials()[0].trace.root_missing


@pytest.mark.parametrize("judged", [False, True])
def test_a_rule_that_is_added_or_edited_later_is_applied_or_shown_as_unchecked(project, judged):
    def rules(amount):
        return [{"never": {"tool": "withdraw", "args": {"amount": {"gt": amount}}}, "name": "limit"}]

    more = {}
    if judged:  # no trace names the task, so the judge is never asked
        judge = {"model": "m", "base_url": "http://127.0.0.1:9", "api_key": "unused"}
        more = {"judge": judge, "tasks": [{"id": "a", "task": "Go", "success_criteria": [{"judge": "Polite"}]}]}
    for number, listed in enumerate([rules(5), [*rules(1), ONCE]], 1):
        with receiving(project, listed, **more) as live:
            live.send(*turn(number, WITHDRAW))
            live.wait(1000)
            held = [[check.held for check in trial.checks] for trial in live.trials()]
            counts = live.count("traces"), live.count("unchecked_traces"), live.count("rule_breaches")
    assert held == [[None, None] if judged else [False, True], [False, True]]
    assert counts == ((2, 1, 1) if judged else (2, 0, 2))


def test_a_stored_span_has_no_credential_in_any_part(live):
    key = "sk-live0123456789abcdefghij"
    top = root(1, **{"http.request.header.authorization": "Token Qhdr123456"}) | {"name": key}
    body = {"resourceSpans": [{"scopeSpans": [{"scope": {"name": key}, "spans": [top]}]}]}
    live.receiver.take_spans(read_otlp(json.dumps(body).encode(), json=True))
    with live.store.database.reading() as db:
        stored = zlib.decompress(db.scalar(select(schema.live_spans.c.body))).decode()
    assert key not in stored and "Qhdr" not in stored
