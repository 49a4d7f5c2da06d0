"""The blind queue, labels as a sheet, and production's bad cases, over HTTP."""

import re

from msgspec.structs import replace
from ruamel.yaml import YAML

from tests.report.samples import finding
from tests.server.traffic import CLOSE, RULES, VERIFY, WITHDRAW, chats, request, trace_id
from tests.support.internals import CheckResult, Origin, Queue, Task, dumps, report_of
from tests.support.server import serving
from tests.viewer.stocking import links_of, save, stock, text_of


def test_the_page_is_the_same_whatever_the_automatic_verdict(server):
    run, [passed] = stock(server, "r", {"refund": ["pass"]})
    before = server.get("/runs/r/review").text
    passed.trace.calls[1].label = "wrong_args"
    trace = replace(passed.trace, origin=Origin(format="plain", success=False), signals={"thumbs_down": True})
    findings = [finding(str, "order", "no check first", call=2, safety="bypass")]
    checks = [CheckResult(section="rules", check="judge", held=False, judged=True, reason="rude")]
    save(
        server, run, [replace(passed, verdict="fail_process", grade="F", findings=findings, checks=checks, trace=trace)]
    )
    assert server.get("/runs/r/review").text == before
    assert "broke a rule" not in server.get("/runs/r/review?answered=refund.0.0").text
    after = text_of(server.post("/runs/r/review?trial=refund.0.0", data={"verdict": "pass"}))
    assert "You said Pass The automatic verdict broke a rule You disagree" in after


def test_the_reviewer_sees_the_reference_that_a_criterion_points_at(server):
    run, _ = stock(server, "r", {"refund": ["pass"]})
    calls = [{"tool": "refund", "args": {"order_id": "Z9"}}]
    task = Task.model_validate({"id": "refund", "user_utterances": ["Refund it"], "reference": {"calls": calls}})
    server.site.store.attach(run, "tasks", dumps([task.written()]))
    assert re.search(r'Reference solution .*refund\(order_id="Z9"\)', text_of(server.get("/runs/r/review")))


def test_a_bad_answer_is_refused(server):
    run, _ = stock(server, "r")
    for form, said in [({}, "not a verdict"), ({"verdict": "fail", "layer": "luck"}, "not a fix layer")]:
        assert said in text_of(server.post("/runs/r/review?trial=refund.0.0", data=form), 400)
    assert "no trial" in text_of(server.post("/runs/r/review?trial=absent", data={"verdict": "pass"}), 404)
    assert Queue(server.site.store, run).labels.all() == []


def test_a_label_given_with_the_verdict_in_view_counts_in_no_figure(server):
    stock(server, "r", {"a": ["wrong"] * 20})
    trial = re.search(r"review\?trial=([^\"]+)", server.get("/runs/r/review").text)[1]
    form = {"verdict": "fail", "layer": "eval_bug", "note": "the task is off", "reviewer": "复核 1"}
    assert "Fail 复核 1 · eval_bug the task is off" in text_of(server.post(f"/runs/r/label?trial={trial}", data=form))
    assert "on 0 labels" in text_of(server.get("/runs/r/calibration"))
    assert "Where to fix it: eval_bug" in text_of(server.get("/runs/r"))


def test_the_random_part_can_be_widened(server):
    stock(server, "r", {"a": ["pass"] * 30})
    assert "0 of 3 reviewed" in text_of(server.get("/runs/r/review"))
    assert "0 of 13 reviewed" in text_of(server.post("/runs/r/draw", data={"count": "10"}))


def test_labels_go_in_and_out_as_csv(server):
    stock(server, "r", {"a": ["pass", "pass", "wrong", "wrong"]})

    def load(sheet):
        return server.post("/runs/r/labels", files={"file": ("mine.csv", sheet)})

    rows = "item,human,note\na.0.0,通过,很好\na.0.1,fail,=1+1\na.0.2,fail,\na.0.3,fail,\n"
    assert "mine.csv:3: `human` must be" in text_of(load(rows.replace("fail", "maybe", 1).encode()), 400)
    assert "choose a CSV" in text_of(server.post("/runs/r/labels"), 400)
    page = text_of(load(rows.encode("gbk")))
    assert all(each in page for each in ("4 new", "Agreement 75%", "kappa 0.50", "a.0.1 Fail Pass =1+1"))
    assert "0 new, 0 changed, 4 as they were" in text_of(load(server.get("/runs/r/labels.csv").content))


def test_a_calibration_is_recorded_only_when_asked(server):
    bar = {"trust": {"min_labels": 2}}
    run, trials = stock(server, "r", {"a": ["pass"] * 2}, judge_calibrated=False, versions={"judge": "j"}, gates=bar)
    for each, held in zip(trials, (True, False), strict=True):
        each.checks = [CheckResult(section="success_criteria", check="judge", held=held, judged=True)]
    save(server, run, trials)
    page = server.post("/runs/r/labels", files={"file": ("a.csv", b"item,human\na.0.0,pass\na.0.1,fail\n")})
    assert "Trusted The judge, on 2 labels" in text_of(page)
    assert report_of(server.site.store, run).run.judge_calibrated is False
    assert "Recorded" in text_of(server.post("/runs/r/calibration"))
    assert report_of(server.site.store, run).run.judge_calibrated is True


def test_production_goes_from_traffic_to_a_confirmed_cases_task(project):
    project.write("roadtest.yaml", {"rules": RULES})
    with serving(project) as server:
        server.follow_redirects = True
        for number, calls in ((1, [VERIFY, WITHDRAW]), (1000, [CLOSE])):
            server.post("/v1/traces", json=request(chats(number, *calls))).raise_for_status()
            server.post("/v1/signals", json={"trace_id": trace_id(number), "signals": {"resolved": number == 1}})
        page = server.get("/production")
        assert all(each in text_of(page) for each in ("Resolved", "50% (n=2)", "1 of 2 traces", "close_account"))
        assert "<circle" in page.text
        confirmed = server.post(re.search(r'action="(/runs/live/confirm[^"]+)', page.text)[1])
        assert f"roadtest promote live {trace_id(1000)}" in text_of(confirmed)
        task = YAML(typ="safe").load(server.get(next(link for link in links_of(confirmed) if "task.yaml" in link)).text)
        assert task["user_utterances"] == ["Pay me 3"]
        assert "confirmed" in text_of(server.get("/production"))
        listed = text_of(server.get("/runs/live")).partition("Request and outcome")[2]
        assert re.findall(r"[0-9a-f]{32}", listed) == [trace_id(1000), trace_id(1)]
