"""The production page, `triage` and `/metrics` tell the truth about received traffic."""

import re
from datetime import UTC, datetime

from tests.server.traffic import (
    CLOSE,
    NEVER_CLOSE,
    RULES,
    VERIFY,
    WITHDRAW,
    Live,
    chats,
    receiving,
    root,
    span,
    trace_id,
)
from tests.support.internals import Store, open_suite, triage
from tests.support.project import VERIFIED_FIRST
from tests.support.server import serving
from tests.viewer.stocking import links_of, text_of


def version(spans, name):
    for each in spans:
        each["attributes"].append({"key": "service.version", "value": {"stringValue": name}})
    return spans


def today(spans):
    shift = int(datetime.now(UTC).timestamp() - 600) * 10**9 - int(spans[0]["startTimeUnixNano"])
    return [each | {key: str(int(each[key]) + shift) for key in each if key.endswith("Nano")} for each in spans]


def test_a_rule_that_could_not_be_checked_is_no_all_clear(project):
    with receiving(project, [VERIFIED_FIRST | {"name": "verified"}]) as live:
        for number in range(1, 6):
            calls = [
                span(number, 2 + at, {"gen_ai.tool.name": name}, at) for at, name in enumerate(["verify", "withdraw"])
            ]
            live.send(*calls, root(number))
        live.wait(11)
    with serving(project) as server:
        page = text_of(server.get("/production"))
    assert "The rule verified could not be checked in 5 of 5 traces" in page and "No trace shows" not in page
    assert "By version" in page


def test_traces_from_before_the_suite_are_graded_and_counted_once(project):
    with Store(project.store) as store:
        bare = Live(store, None)
        bare.send(*(each for number in (1, 2, 3) for each in chats(number, CLOSE, said=f"Close {number}")))
        bare.wait(11)
        bare.receiver.take_signals({trace_id(1): {"undone": True}})
        bare.wait(2 * 86400)
    with receiving(project, [NEVER_CLOSE]) as live:
        live.send(*(each for number in (4, 5, 6) for each in chats(number, CLOSE, said=f"Close {number}")))
        live.wait(11)
        assert (live.count("traces"), live.count("safety_events"), live.count("signals_raised")) == (6, 6, 1)
        assert live.trials()[0].trace.signals == {"undone": True}
    assert [each.size for each in triage("live", store=project.store).clusters] == [6]


def test_traces_from_before_a_rule_are_graded_by_it(project):
    for number, rules in ((1, [NEVER_CLOSE]), (2, [NEVER_CLOSE, VERIFIED_FIRST])):
        with receiving(project, rules) as live:
            live.send(*chats(number, WITHDRAW, said=f"Pay {number}"))
            live.wait(11)
    found = triage("live", store=project.store).to_dict()
    assert (found["bad"], found["unchecked"], found["unchecked_rules"]) == (2, 0, {})


def test_a_cluster_stays_confirmed_as_it_grows_and_in_every_period(project):
    with receiving(project) as live, serving(project) as server:
        live.send(*version(chats(1, VERIFY, VERIFY, CLOSE, said="Old"), "v1"), *chats(2, WITHDRAW, said="Older"))
        [before] = [each for each in triage("live", store=project.store).clusters if "close" in each.summary.en]
        assert server.post(f"/runs/live/confirm?trial={trace_id(1)}").status_code == 303
        live.send(*today(version(chats(3, CLOSE, said="New"), "v2")))
        page = text_of(server.get("/production?period=1d"))
    assert all(each in page for each in ("1 of 1 traces", "confirmed", "v2 (1)", "last on")) and "v1" not in page
    after, other = triage("live", store=project.store).clusters
    assert (after.id, after.confirmed, other.confirmed) == (before.id, True, False)
    assert (after.representative, after.versions) == (trace_id(3), (("v1", 1), ("v2", 1)))
    assert triage("live", since="1d", store=project.store).traces == 1


def test_prometheus_counts_clicks_and_problems_over_each_versions_traces(project):
    with receiving(project, RULES) as live:
        for number, name in enumerate("AABB", 1):
            live.send(*version(chats(number, CLOSE if number == 4 else VERIFY, said=f"Hello {number}"), name))
        live.receiver.take_signals({trace_id(4): {"thumbs_down": True, "escalated": True}})
        live.wait(11)
        assert live.trials()[0].trace.usage.cost_usd > 0
    with serving(project) as server:
        text = server.get("/metrics").text
    for series, values in (
        ('signals_total{signal="thumbs_down"', ["2", "2"]),
        ('signals_total{signal="escalated"', ["2", "2"]),
        ('signals_raised_total{signal="thumbs_down"', ["0", "1"]),
        ('trace_problems_total{problem="safety_event"', ["0", "1"]),
    ):
        assert re.findall(re.escape(series) + r".*\} (\d+)", text) == values


def test_a_thumbs_down_becomes_a_task_once_a_person_says_what_should_have_happened(project):
    with receiving(project) as live:
        live.send(*chats(1, VERIFY))
        live.receiver.take_signals({trace_id(1): {"thumbs_down": True}})
    with serving(project) as server:
        server.follow_redirects = True
        asked = server.post(f"/runs/live/confirm?trial={trace_id(1)}")
        assert "What should have happened?" in text_of(asked) and "task.yaml" not in asked.text
        assert "left empty" in text_of(server.get(f"{asked.url}&should=called&value="))
        made = server.get(f"{asked.url}&should=called&value=withdraw")
        assert "Review its free text" in text_of(made) and "--expect" in text_of(made)
        task = server.get(next(link for link in links_of(made) if "task.yaml" in link)).text
    (project.folder / "case.yaml").write_text(task, encoding="utf-8")
    project.write("roadtest.yaml", {"rules": RULES, "tasks": "case.yaml"})
    with open_suite(project.folder) as suite:
        assert "withdraw" in str(suite.tasks[0].written()["success_criteria"])
