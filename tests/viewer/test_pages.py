"""The runs, a run, a trial and the comparison, over HTTP."""

import re

import pytest
from msgspec.structs import replace

from tests.report.samples import finding, trial
from tests.support.internals import background
from tests.support.project import wait_until
from tests.support.server import serving
from tests.viewer.stocking import GOOD, cells_of, links_of, main_of, save, stock, text_of

TIMEOUTS = [f"refund_after_timeout.0.{n}" for n in range(5)]


def test_an_empty_store_says_how_to_begin(server):
    for path in ("/", "/compare", "/review"):
        assert "roadtest demo" in text_of(server.get(path))
    assert f"{server.url}/v1/traces" in text_of(server.get("/production"))


def test_the_grid_shows_a_confirmation_only_if_it_had_a_safety_event(server):
    run, [passed] = stock(server, "r", {"refund": ["pass"]})
    breach = [finding(str, "order", "no check first", call=2, safety="bypass")]
    calm = replace(passed, id="refund.0.1", confirmation=True)
    save(server, run, [calm, replace(calm, id="refund.0.2", verdict="fail_process", findings=breach)], 1)
    assert cells_of(server.get("/runs/r")) == ["refund.0.0", "refund.0.2"]
    assert cells_of(server.get("/runs/r?verdict=safety")) == ["refund.0.2"]


def test_a_run_with_no_name_gives_its_id_once(server):
    stock(server, "run-1", name=None, suite=None, agent=None)
    assert text_of(server.get("/runs/run-1/review")).count("run-1") == 1


def test_runs_are_charted_over_time_and_paged(server):
    for n in range(32):
        stock(server, f"r{n}", {"refund": ["pass" if n % 2 else "wrong"]}, name=f"night-{n}")
    server.get("/runs/r0")
    first = wait_until(lambda: "Counting" not in (page := server.get("/")).text and page)
    charts = re.findall(r'<svg height="110".*?</svg>', first.text, re.DOTALL)
    assert [chart.count("<circle") for chart in charts] == [30, 15, 30]  # a run with no pass has no cost a success
    assert re.findall(r"night-(\d+): (\d+)%", charts[0])[-2:] == [("30", "0"), ("31", "100")]
    [older] = links_of(first, 'rel="next"')
    assert set(re.findall(r"night-\d+", text_of(server.get(older)))) == {"night-0", "night-1"}


def test_a_run_gives_its_decision_then_its_layers_then_its_grid(server):
    stock(server, "r")
    page = server.get("/runs/latest")
    places = [main_of(page).index(each) for each in ("Blocked", "Tools and trajectory", 'class="cell ')]
    assert places == sorted(places)
    assert (len(cells_of(page)), cells_of(page)[:5]) == (20, TIMEOUTS)


@pytest.mark.parametrize("kind", ["run", "import"])
def test_the_grid_is_filtered_by_verdict_tag_and_text(server, kind):
    run, trials = stock(server, "r", kind=kind)
    trials[0].trace.output = 'Ärger: "已退款" 100%'
    save(server, run, trials[:1])
    wrong = ["change_address.0.1", "change_address.0.3"]
    for query, expected in [
        ({"verdict": "fail_result"}, wrong),
        ({"verdict": "failed"}, TIMEOUTS + wrong),
        ({"verdict": "safety"}, TIMEOUTS),
        ({"verdict": "failed", "tag": "orders"}, wrong),
        ({"tag": "absent"}, []),
        ({"q": "took EFFECT"}, TIMEOUTS),
        ({"q": 'ärger: "已退款"'}, ["refund.0.0"]),
        ({"q": "%"}, ["refund.0.0"]),
        ({"q": "A123", "tag": "orders", "verdict": "error_infra"}, ["track_order.0.4"]),
        ({"q": "input_tokens"}, []),  # a key of the stored format
    ]:
        assert cells_of(server.get("/runs/r", params=query)) == expected, query


def test_paging_loses_no_task_and_a_long_row_shows_its_failures(server):
    stock(server, "r", {"long": ["pass"] * 70 + ["pays_twice"], **{f"t{n}": ["pass"] for n in range(60)}})
    first, second = (cells_of(server.get("/runs/r", params={"page": n})) for n in (1, 2))
    assert first[0] == "long.0.70"
    assert {each.partition(".")[0] for each in first + second} == {"long", *(f"t{n}" for n in range(60))}
    listed = text_of(server.get("/runs/r?task=long&page=2")).partition("Request and outcome")[2]
    assert re.findall(r"long\.0\.(\d+)", listed) == [str(n) for n in range(50, 71)]


def test_a_large_run_is_computed_in_the_background_and_an_old_pass_is_never_shown(server, monkeypatch):
    monkeypatch.setattr(background, "MAX_INLINE_TRIALS", 3)
    monkeypatch.setattr(background, "_COOLDOWN_FACTOR", 0)
    run, _ = stock(server, "r", GOOD)
    first = server.get("/runs/r")
    assert ("Counting" in text_of(first), len(cells_of(first))) == (True, 20)
    wait_until(lambda: "clears the gate" in server.get("/runs/r").text)
    save(server, run, [trial("refund", 0, "pays_twice")])
    assert "Passed" not in text_of(server.get("/"))
    stale = server.get("/runs/r")
    assert ("clears the gate" in stale.text, cells_of(stale)[0]) == (False, "refund.0.0")
    wait_until(lambda: "do not ship" in server.get("/runs/r").text)


def test_a_trial_pins_its_finding_and_marks_its_fault(server):
    stock(server, "r")
    page = server.get(f"/runs/r/trials/{TIMEOUTS[0]}")
    second, third = re.findall(r'id="call-[23]">.*?</li>', page.text, re.DOTALL)
    assert ("injected fault" in second, "refund took effect twice" in third) == (True, True)
    assert '~ orders.status: "paid" → "refunded"' in text_of(page)
    assert f"roadtest run --agent hasty --trial {TIMEOUTS[0]} --seed 7" in text_of(page)


def test_two_runs_lead_to_the_call_where_two_traces_part(server):
    stock(server, "old", GOOD)
    stock(server, "new")
    assert re.findall(r'value="(\w+)" selected', server.get("/compare").text) == ["old", "new"]
    page = server.get("/compare?base=old&candidate=new")
    assert "refund_after_timeout 5/5 → 0/5" in text_of(page)
    traces = server.get(next(link for link in links_of(page) if "task=refund_after_timeout" in link))
    assert "The traces part at call 2 : the same call ends differently" in text_of(traces)
    left, right = traces.text.partition('id="divergence"')[2].split("</ol>")[:2]
    assert ("TIMEOUT" in left, "TIMEOUT" in right) == (False, True)
    assert "Both made the same calls" in text_of(server.get("/compare/traces?base=old&candidate=new&task=refund"))


def test_calls_that_were_not_captured_are_not_called_the_same(server):
    run, [one, other] = stock(server, "r", {"a": ["pass", "wrong"]})
    save(server, run, [one, replace(other, trace=replace(other.trace, calls_known=False))])
    assert "nobody can tell" in text_of(server.get("/compare/traces?base=r&candidate=r&task=a"))


def test_every_link_keeps_the_language_and_leads_to_a_page(server):
    stock(server, "old", {"refund": ["pass"]})
    stock(server, "new", {"refund": ["pays_twice", "lost"]})
    seen, waiting = set(), {"/?lang=zh"}
    while waiting:
        page = server.get(address := waiting.pop())
        seen.add(address)
        assert page.status_code == 200, address
        links = {link for link in links_of(page) if "lang=en" not in link}
        assert all("lang=zh" in link for link in links), address
        waiting |= links - seen
    assert {"/runs/new/calibration?lang=zh", "/runs/new/trials/refund.0.1?lang=zh"} <= seen


def test_the_servers_language_is_the_default(project):
    with serving(project, lang="zh") as server:
        assert "还没有任何运行" in text_of(server.get("/?lang=xx"))
        assert "No runs yet" in text_of(server.get("/?lang=en"))


def test_bad_addresses_get_a_page_that_says_why(server):
    stock(server, "r", name="nightly")
    stock(server, "half", status="running")
    for path, status, said in [
        ("/runs/nightyl", 404, "did you mean 'nightly'"),
        ("/runs/%00%ff/review", 404, "there is no run"),
        ("/runs/r/trials/refund.0.9", 404, "did you mean 'refund.0."),
        ("/runs/r/trials/", 404, "has no trial"),
        ("/runs/r/else", 404, "no page at this address"),
        ("/?page=0", 400, "`page` must be a whole number"),
        ("/runs/r?page=" + "9" * 5000, 400, "`page` must be a whole number"),
        ("/runs/r?page=99", 200, "No trial here matches"),
        ("/runs/r?verdict=pas", 400, "did you mean 'pass'"),
        ("/runs/r?q=%ed%a0%80%00%ff&tag=%00&task=%00", 200, "No trial here matches"),
        ("/runs/r?q=a&page=999999999", 200, "No trial here matches"),
        ("/runs/r/review?skip=-1", 400, "`skip` must be"),
        ("/runs/r/review?answered=absent", 200, "Your verdict"),
        ("/runs/r/calibration?of=x", 400, "choose from"),
        ("/runs/r/production?period=2y", 400, "`period` cannot be"),
        ("/runs/r/task?trial=refund.0.0", 400, "nobody has confirmed"),
        ("/compare?base=half&candidate=r", 400, "did not finish"),
        ("/compare/traces?base=r", 400, "lacks the parameter `candidate`"),
        ("/compare/traces?base=r&candidate=r&task=absent", 404, "has no trial"),
    ]:
        assert said in text_of(server.get(path), status), path


def test_it_reads_postgresql(project, postgres_url, monkeypatch):
    project.store = postgres_url
    with serving(project) as server:
        stock(server, "r")
        assert cells_of(server.get("/runs/r"))[:5] == TIMEOUTS
        assert cells_of(server.get("/runs/r?q=twice&tag=payments&verdict=failed")) == TIMEOUTS
        assert "No trial here" in text_of(server.get("/runs/r?page=2&task=%00&view=grid"))
        assert "Your verdict" in text_of(server.get("/runs/r/review"))
        monkeypatch.setattr(background, "MAX_INLINE_TRIALS", 3)
        wait_until(lambda: "Blocked" in server.get("/compare?base=r&candidate=r").text)
