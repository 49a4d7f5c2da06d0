"""The one-file report, in Chromium."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from roadtest import ToolStep
from tests.report.samples import compared, run_of, sample, written
from tests.support.internals import MAX_TRACES, Links, build_report, environment, rank_reports, trial_path


@pytest.fixture(scope="module")
def browser(program):
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, and afterwards checks that it loaded nothing else and broke none of its own policy."""
    page, noise = browser.new_page(viewport={"width": 1280, "height": 720}), []
    file = tmp_path / "report.html"
    page.on("console", lambda message: noise.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or noise.append(request.url))

    def open_(html):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield open_
    page.close()
    assert noise == []


@pytest.mark.parametrize(
    ("lang", "texts"),
    [("en", ["Blocked", "5 safety events", "Fix first"]), ("zh", ["阻止发布", "5 起安全事件", "优先修复"])],
)
def test_the_first_screen_holds_the_decision_and_the_reason(show, lang, texts):
    page = show(written("html", *compared(), lang))
    for text in texts:
        box = page.get_by_text(text).first.bounding_box()
        assert box["y"] + box["height"] < 720


def test_each_failure_opens_its_trace(show):
    report, trials = sample()
    page = show(written("html", report, trials))
    assert page.locator(".group").first.get_by_text("Your refund is on its way.").is_visible()
    for trial in (each for each in trials if each.verdict != "pass"):
        page.locator("#traces + .card").get_by_role("link", name=trial.id).click()
        trace = page.locator(".drawer:visible")
        assert trial.id in trace.inner_text()
        assert trial.findings[0].message in trace.inner_text()
        trace.get_by_role("link", name="Close").click()
        assert (trace.count(), page.evaluate("scrollY") > 0) == (0, True)


def test_it_has_a_dark_scheme_and_fits_a_phone(show):
    page = show(written("html", *compared(lambda word: word + "x" * 150)))
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_traces_are_bounded_and_every_group_keeps_its_example():
    html = written("html", *sample({"common": ["wrong"] * (MAX_TRACES + 20), "rare": ["pays_twice"]}))
    assert html.count('class="drawer"') == MAX_TRACES
    assert f"holds {MAX_TRACES} of the {MAX_TRACES + 21} traces" in html
    assert "<h2><code>rare.0.0</code>" in html
    assert set(re.findall(r'href="#(trace-\d+)"', html)) == set(re.findall(r'id="(trace-\d+)"', html))


def test_a_huge_trace_is_cut_but_keeps_the_call_at_fault():
    run, [trial] = run_of({"loop": ["pays_twice"]})
    trial.trace.steps[:0] = [ToolStep(tool="search", result="x" * 100_000)] * 500
    trial.findings[0] = replace(trial.findings[0], call=503)
    html = written("html", build_report(run, [trial]), [trial])
    assert len(html) < 500_000
    assert '<span class="who">503</span>' in html
    assert "Steps left out" in html


def test_other_pages_can_be_built_from_the_parts(show):
    report, _ = compared()
    source = """{% extends "base.html" %}{% from "parts/body.html" import report_body %}
        {% from "parts/comparison.html" import ranking %}
        {% block style %}{{ super() }} h1 { font-size: 50px !important }{% endblock %}
        {% block main %}{{ report_body(report, links) }}{{ ranking(ranked) }}{% endblock %}"""
    links = Links(trial=lambda id: trial_path("r 1", f"a/{id}"))
    page = show(
        environment("en").from_string(source).render(report=report, links=links, ranked=rank_reports([report] * 2))
    )
    assert (
        page.get_by_text("Open the trace").first.get_attribute("href")
        == "/runs/r%201/trials/a%2Frefund_after_timeout.0.0"
    )
    assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "50px"
