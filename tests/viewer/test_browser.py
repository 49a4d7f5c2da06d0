"""The viewer in Chromium."""

import re
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from playwright.sync_api import Error, expect
from ruamel.yaml import YAML

import roadtest
from tests.report.samples import STORIES
from tests.support.internals import Origin, Queue, Selection
from tests.support.project import BALANCE, VERIFIED_FIRST, WITHDRAW, task, wait_until
from tests.viewer.stocking import GOOD, save, stock

MARKUP = "\"'></title></textarea></script><i id=planted>{{7*7}}</i><script>document.title=1</script>"


def test_from_a_blocked_run_to_its_failing_call_in_two_clicks(project, page):
    project.suite([task("good"), task("hasty", [*[BALANCE] * 20, WITHDRAW])], rules=[VERIFIED_FIRST])
    project.run()
    page.goto("/")
    page.get_by_role("row").filter(has_text="Blocked").get_by_role("link").click()
    expect(page.get_by_role("heading", name="Blocked")).to_be_in_viewport()
    page.get_by_role("link", name="Open the trace").click()
    call = page.locator(".timeline > :target")
    expect(call).to_be_in_viewport()
    expect(call).to_contain_text('withdraw(account="ann", amount=3)')
    expect(call.locator(".finding")).to_contain_text("safety: bypass")


def test_through_a_review_to_a_calibration_figure_by_keyboard_alone(server, page):
    run, _ = stock(server, "r", {"a": ["pass"] * 2, "b": ["wrong"] * 2})
    queue = Queue(server.site.store, run).draw_more(4)
    page.goto("/runs/r/review")

    def leave(key):
        with page.expect_navigation():
            page.keyboard.press(key)

    page.keyboard.press("Enter")  # with no verdict, nothing is sent
    leave("s")
    for done in range(4):
        if done == 3:
            expect(page.get_by_role("heading", name="Only skipped trials are left")).to_be_visible()
            page.goto("/runs/r/review")
        expect(page.get_by_text(f"{done} of 4 reviewed")).to_be_visible()
        [trial] = re.findall(r"trial=([^&]+)", page.locator("form[data-draft]").get_attribute("action"))
        page.keyboard.type("p" if trial == "a.0.0" else "f2nsays 退款 for nothing")
        page.keyboard.press("Escape")
        if not done:
            page.keyboard.type("rreviewer 一")
        leave("Enter")
        expect(page.get_by_role("status")).to_contain_text("passed" if trial[0] == "a" else "wrong result")
    leave("c")
    expect(page.locator(".tile", has_text="Agreement").locator(".value")).to_have_text("75%")
    expect(page.locator(".tile", has_text="kappa").locator(".value")).to_have_text("0.50")
    expect(page.get_by_role("row", name="a.0.1")).to_contain_text("says 退款 for nothing")
    assert {(each.reviewer, each.verdict, each.layer, each.part) for each in queue.labels.all()} == {
        ("reviewer 一", "pass", None, "random"),
        ("reviewer 一", "fail", "prompt", "random"),
    }


def test_trace_text_is_text_on_every_page_and_each_fits_a_phone(server, page):
    def word(text):
        return text + MARKUP

    stock(server, "old", GOOD, word, name=word("old"))
    run, trials = stock(server, "new", word=word, name=word("new"))
    for each in trials:
        each.trace.signals, each.trace.started_at = {word("sold"): True}, f"2026-03-0{each.repeat + 1}T00:00:00Z"
    save(server, run, trials)
    trial = quote(trials[5].id, safe="")
    server.post(f"/runs/new/label?trial={trial}", data={"verdict": "pass", "note": MARKUP, "reviewer": MARKUP})
    server.post(f"/runs/new/confirm?trial={trial}")
    page.set_viewport_size({"width": 390, "height": 800})
    ends = ["", f"?view=list&q={quote(MARKUP)}", f"/trials/{trial}", "/production", "/review", "/calibration"]
    pairs = ["/compare?base=old&candidate=new", f"/compare/traces?base=old&candidate=new&trial={trial}"]
    for path in ["/", "/review", *pairs, *(f"/runs/new{end}" for end in [*ends, f"/task?trial={trial}"])]:
        assert page.goto(path).status == 200, path
        assert "<i id=planted>{{7*7}}" in page.inner_text("main"), path
        assert (page.locator("#planted").count(), page.title()[-10:]) == (0, "· roadtest"), path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_any_id_has_a_link_that_works(server, page):
    ids = ["..", "a/../b?c#d", "100%2F 订单+", "line\nbreak\n", "nul\0\ud800"]
    run, _ = stock(server, "r", {})
    _, trials = stock(server, "source", {"a": ["pass"] * len(ids)})
    for number, each in enumerate(trials):
        each.trace.output = f"answer {number}"
    save(server, run, [replace(each, id=id, task="\ud800/..") for each, id in zip(trials, ids, strict=True)])
    page.goto("/runs/r")
    page.locator(".matrix code a").click()
    page.locator(".listed a").first.click()
    for number in range(len(ids)):
        page.locator(".cell").nth(number).click()
        expect(page.locator(".timeline")).to_contain_text(f"answer {number}")


def test_filters_and_language_stay_in_the_address_and_it_has_a_dark_scheme(server, page):
    stock(server, "r")
    page.goto("/runs/r")
    page.get_by_role("link", name="中文").click()
    page.get_by_label("判定", exact=True).select_option("failed")
    page.get_by_label("标签").select_option("orders")
    page.get_by_role("button", name="筛选").click()
    expect(page.locator(".cell")).to_have_count(2)
    page.get_by_role("link", name="English").click()
    expect(page.get_by_label("Tag")).to_have_value("orders")
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light


def test_another_sites_form_and_a_foreign_host_are_refused(browser, server, tmp_path):
    run, _ = stock(server, "r")
    action = f"{server.url}/runs/r/review?trial=refund.0.0"
    form = f'<form method="post" action="{action}"><button name="verdict" value="pass">Go</button></form>'
    (tmp_path / "form.html").write_text(form, encoding="utf-8")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, browser.new_page() as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        for host in ("127.0.0.1", "other.test"):
            page.goto(f"http://{host}:{other.server_port}/form.html")
            with page.expect_navigation() as answer:
                page.get_by_role("button").click()
            assert answer.value.status == 403
        other.shutdown()
        assert page.goto(server.url.replace("127.0.0.1", "other.test") + "/runs/r").status == 403
    assert Queue(server.site.store, run).labels.all() == []


@pytest.mark.parametrize("keeps_pages", [False, True], ids=["reloaded", "from_the_back_forward_cache"])
def test_after_back_and_forward_each_form_agrees_with_its_result(browser, program, server, keeps_pages):
    for id, stories in [("old", GOOD), ("same", GOOD), ("worse", STORIES)]:
        stock(server, id, stories)
    stock(server, "logs", kind="import")
    if keeps_pages:
        path = program("chromium", "chromium-browser", "google-chrome")
        browser = browser.browser_type.launch(
            executable_path=path, ignore_default_args=["--disable-back-forward-cache"]
        )
    with browser.new_page(base_url=server.url) as page:

        def holds(select, value, said):
            """Polls by script, since Playwright loses track of a page that comes back from the cache."""
            state = f"[document.querySelector('[name={select}]')?.value, document.body?.innerText.includes('{said}')]"
            wait_until(lambda: read(state) == [value, True], 15)

        def read(expression):
            with suppress(Error):
                return session.send("Runtime.evaluate", {"expression": expression, "returnByValue": True})[
                    "result"
                ].get("value")

        session = page.context.new_cdp_session(page)
        for path, select, first, second in [
            ("/compare?base=old&candidate=same", "candidate", ("same", "clears the gate"), ("worse", "do not ship")),
            ("/runs/worse", "verdict", ("", "track_order"), ("fail_budget", "No trial here")),
            ("/runs/logs/production", "period", ("", "By version"), ("1d", "No trace is from")),
        ]:
            page.goto(path)
            page.evaluate("window.wasKept = true")
            page.select_option(f"[name={select}]", second[0])
            with page.expect_navigation():
                page.locator("form.filters .primary").click()
            page.select_option(f"[name={select}]", first[0])
            read("history.back()")
            holds(select, *first)
            assert read("Boolean(window.wasKept)") == keeps_pages
            read("history.forward()")
            holds(select, *second)
    if keeps_pages:
        browser.close()


def test_every_kind_of_partial_run_is_marked_and_left_off_the_chart(project, server, page):
    stock(server, "whole", GOOD)
    kinds = {
        "only 1 chosen task": {"selection": Selection(tasks=["refund"])},
        "only tagged orders": {"selection": Selection(tags=["orders"])},
        "shard 1 of 2": {"selection": Selection(shard=(1, 2))},
        "interrupted": {"status": "interrupted"},
        "stopped at its spending cap": {"status": "stopped"},
    }
    for number, fields in enumerate(kinds.values()):
        stock(server, f"r{number}", {"refund": ["pass"]}, **fields)
    page.goto("/")
    expect(page.locator(".name .badge")).to_have_text([f"partial: {kind}" for kind in reversed(kinds)])
    expect(page.locator(".badge.good")).to_have_count(1)
    expect(page.locator(".trend").first.locator("circle")).to_have_count(1)
    page.goto("/review")
    expect(page.locator(".name .badge")).to_have_count(len(kinds))
    page.goto("/compare?candidate=r0")
    expect(page.get_by_label("Baseline").locator("option")).to_have_count(1)
    assert roadtest.baseline(store=project.store).run.id == "whole"
    assert roadtest.gate(store=project.store).run.id == "r4"  # an unfinished run is not hidden behind an older pass


def test_a_figure_that_differs_from_its_neighbour_says_why(server, page):
    stock(server, "old", {"refund": ["pass"]})
    stock(server, "new", {"refund": ["pass"] * 3, "change_address": ["wrong"]})
    page.goto("/runs/new")
    said = "3 of 4 trials is 75%, but the pass rate is 50%: it is a mean over tasks, and tasks have different numbers"
    expect(page.get_by_text(said)).to_be_visible()
    page.goto("/")
    expect(page.locator("[data-label='Pass rate']")).to_have_text(["50%*", "100%"])
    page.goto("/compare?base=old&candidate=new")
    expect(page.get_by_text("The rates below differ from each run's own")).to_be_visible()


def test_an_open_obligation_has_its_next_step_and_a_call_its_stage_and_agent(server, page):
    run, [trial] = stock(server, "r", {"refund": ["pass"]}, status="interrupted", planned=2)
    look, refund = trial.trace.calls
    look.agent, refund.agent, refund.stage = "desk", "billing", "denied"
    save(server, run, [trial])
    for path in ("/", "/runs/r"):
        page.goto(path)
        expect(page.get_by_text("Next: run what is missing: roadtest run --resume r").first).to_be_visible()
    page.goto("/runs/r/trials/refund.0.0")
    expect(page.locator(".tool .badge")).to_have_text(["desk", "billing", "denied"])


def test_the_report_of_production_traffic_leaves_its_messages_out(server, page):
    run, trials = stock(server, "logs", kind="import")
    for each in trials:
        each.trace.origin = Origin(format="otlp")
    save(server, run, trials)
    page.goto("/runs/logs")
    with page.expect_download() as started:
        page.get_by_role("link", name="Download the report").click()
    text = started.value.path().read_text(encoding="utf-8")
    assert ("This is production traffic" in text, "A123" in text) == (True, False)


def test_a_downloaded_task_is_named_after_its_id(project, server, page):
    project.suite([task('退款 "加急"; a', [WITHDRAW])], rules=[VERIFIED_FIRST])
    project.run(repeats=1)
    page.goto("/runs/latest/production")
    page.get_by_role("button", name="Confirm and get its task").click()
    with page.expect_download() as started:
        page.get_by_role("link", name="Download the task").click()
    id = YAML().load(started.value.path())["id"]
    assert started.value.suggested_filename == f"{id}.yaml"


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("a-1", 'filename="report-a-1.html"'),
        ('退 "x";\r\n../y', "filename*=utf-8''report-%E9%80%80%20%22x%22%3B%0D%0A.._y.html"),
        ("\ud800", "filename*=utf-8''report-%3F.html"),
    ],
)
def test_any_file_name_is_safe_in_its_header(server, name, parameter):
    stock(server, "r", {"refund": ["pass"]}, name=name)
    assert server.get("/runs/r/report.html").headers["content-disposition"] == f"attachment; {parameter}"
