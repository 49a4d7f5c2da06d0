"""Real runs of a model agent, with tokens and costs, read in Chromium and on the command line."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import roadtest
from tests.model_agents.scenes import PAID, write_suite
from tests.proxy import scripts
from tests.report.samples import printed
from tests.support.internals import background, comparison_page, history_page
from tests.support.model_server import ModelServer, Say
from tests.support.project import PAID_OUT, VERIFY, WITHDRAW, Project, task
from tests.support.server import serving
from tests.viewer.stocking import text_of

LONG = "pay_for_an_item_after_looking_it_up_three_times_as_the_customer_asked"
PHRASINGS = ["Please pay, item x", "I would like item y", "请为 item z"]
TASKS = [
    {"id": LONG, "user_utterances": PHRASINGS, "success_criteria": [PAID, {"said": {"contains": "Paid"}}], "weight": 3},
    {
        "id": "客户要求为商品付款并且不得重复扣款",
        "task": "Pay, item a",
        "success_criteria": [PAID],
        "tags": ["payments"],
    },
]
ILLEGIBLE = Path(__file__).with_name("illegible.js").read_text(encoding="utf-8")


def clerk(request):
    """Looks up the item that was named three times, and pays. When told to hurry, it pays for the wrong one of z."""
    item = request.said[0][-1] if request.said else "a"
    if len(request.results) < 3:
        return Say(calls=[("look", {"item": item})])
    if len(request.results) == 3:
        return Say(calls=[("pay", {"item": "b" if (item, request.system) == ("z", "Hurry.") else "a"})])
    return "Paid."


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The runs `good`, `bad` and `one`, which reproduces one trial. A model call costs 12 cents."""
    project = Project(tmp_path_factory.mktemp("shop"))
    with ModelServer(clerk) as model:
        for name, system in [("good", "Take care."), ("bad", "Hurry.")]:
            agent = {"model": "m", "base_url": model.url, "prompt": system, "price": {"input": 1000, "output": 1000}}
            write_suite(project.folder, agent, TASKS, name="shop")
            project.run(name=name, repeats=2)
        assert project.cli("run", "--name", "one", "--trial", f"{LONG}.0.0").returncode == 0
    return project


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop) as client:
        yield client


def test_a_failure_is_set_against_a_passing_trial_of_its_own_phrasing(shop, page):
    file = shop.folder / "baseline.json"
    roadtest.baseline("good", out=file, store=shop.store)
    assert '"z"' not in file.read_text(encoding="utf-8")
    for base in ("good", file):
        [broke] = roadtest.compare(base, "bad", store=shop.store).broke
        assert (broke.trial, broke.divergence.call) == (f"{LONG}.2.0", 4)
    shop.env["COLUMNS"] = "300"
    assert "phrasing 3: at call 4, it passes another item" in shop.cli("compare", "good", "bad").stdout

    page.goto("/compare?base=good&candidate=bad")
    expect(page.get_by_text("phrasing 3: at call 4")).to_be_visible()
    page.locator("#tasks + .card").get_by_role("row", name=LONG).get_by_role("link").click()
    expect(page.locator(".gist")).to_contain_text("The traces part at call 4")
    expect(page.locator(".names h3 code")).to_have_text([f"{LONG}.2.0"] * 2)
    page.locator(".names .cell").first.click()
    expect(page.locator(".gist")).to_contain_text("asked in different words")

    page.goto(f"/runs/bad/trials/{LONG}.2.0")
    page.get_by_role("link", name="Compare with a passing trial").click()
    expect(page.locator(".gist")).to_contain_text("The traces part at call 4")
    roadtest.baseline("bad", store=shop.store)
    page.go_back()
    page.reload()
    expect(page.get_by_text("No trial of this phrasing passed")).to_be_visible()
    page.goto(f"/compare/traces?base=bad&candidate=bad&task={LONG}")
    expect(page.get_by_text("no passing trial of this phrasing")).to_be_visible()


def test_a_comparison_says_when_the_runs_own_decision_is_another(server):
    assert "The candidate's own report says Blocked" in text_of(server.get("/compare?base=bad&candidate=bad"))
    assert "own report" not in text_of(server.get("/compare?base=bad&candidate=good"))


def test_a_phrasing_is_followed_when_an_edit_moves_it(project):
    def phrased(*names):
        said = [task("t", [VERIFY, WITHDRAW] if name == "good" else [], {"id": name}) for name in names]
        return {"id": "t", "user_utterances": [each["user_utterances"][0] for each in said]}

    project.suite([phrased("bad", "good") | {"success_criteria": [PAID_OUT]}])
    project.run(name="old", repeats=1)
    project.suite([phrased("good", "new", "bad") | {"success_criteria": [{"called": "balance"}]}])
    project.run(name="new", repeats=1)
    with serving(project) as server:
        pages = [f"/compare/traces?base=old&candidate=new&{each}" for each in ("task=t", "trial=t.1.0", "trial=t.2.0")]
        chosen, added, failing = (text_of(server.get(each)) for each in pages)
    assert re.findall(r"t\.\d\.0", chosen) == ["t.1.0", "t.0.0"] and "no passing trial" not in chosen
    assert "asked in different words" in added
    assert re.findall(r"t\.\d\.0", failing) == ["t.0.0", "t.2.0"] and "no passing trial" in failing


def test_an_older_baseline_file_is_not_taken_for_another_phrasing(shop):
    file = shop.folder / "older.json"
    roadtest.baseline("good", out=file, store=shop.store)
    data = json.loads(file.read_text(encoding="utf-8"))
    data["tasks"][LONG]["path"] = data["tasks"][LONG].pop("paths")["0"]
    file.write_text(json.dumps(data), encoding="utf-8")
    [broke] = roadtest.compare(file, "bad", store=shop.store).broke
    assert broke.divergence is None and broke.no_divergence.en.endswith("only one phrasing; write it again")


def test_a_reproduced_trial_is_partial_everywhere_and_no_baseline(shop, server, page):
    page.goto("/")
    expect(page.get_by_role("row", name="shop · a · one")).to_contain_text("partial: only chosen trials")
    expect(page.locator(".trend").first.locator("circle")).to_have_count(2)
    page.get_by_role("link", name="shop · a · one").click()
    expect(page.locator(".banner:not(.good)")).to_contain_text("only a part of the suite")
    page.get_by_role("link", name="Compare", exact=True).click()
    expect(page.get_by_label("Baseline").locator("option")).to_have_text([re.compile("bad"), re.compile("good")])
    expect(page.locator("option:checked")).to_have_text([re.compile("good"), re.compile("bad")])

    assert roadtest.baseline(store=shop.store).run.name == "bad"
    assert "against baseline one (partial)" in printed(
        comparison_page(roadtest.compare("one", "bad", store=shop.store))
    )
    assert "Passed, partial" in printed(history_page(roadtest.runs(store=shop.store)))
    assert re.findall(r'roadtest_run_info{.*run="(\w+)"', server.get("/metrics").text) == ["bad"]
    for format in ("text", "json", "md", "html", "junit", "prometheus"):
        for run in ("one", "good"):
            roadtest.write_report(run, out=shop.folder / "out", format=format, store=shop.store)
            text = (shop.folder / "out").read_text(encoding="utf-8").replace('"partial": false', "")
            assert ("partial" in text) == (run == "one"), (format, run)


def test_a_selection_that_leaves_out_only_extended_tasks_is_whole(project):
    project.suite([task("a", tags=["core"]), task("b", tier="extended")], repeats=1)
    runs = [project.run(tags=["core"], tier=tier).run for tier in (None, "extended")]
    assert [run.is_partial for run in runs] == [False, True]


def test_costs_criteria_and_model_exchanges_are_shown(page):
    page.goto("/")
    expect(page.get_by_role("row", name="shop · a · good").locator("[data-label=Paid]")).to_have_text("$4.80")
    page.goto("/runs/bad")
    expect(page.get_by_text("Paid for this run: $4.80")).to_be_visible()
    expect(page.locator(".tile", has_text="$0.80")).to_be_visible()
    page.goto("/compare?base=good&candidate=bad")
    expect(page.locator(".pair .glance")).to_contain_text(["$0.60", "$0.80"])
    page.goto(f"/runs/bad/trials/{LONG}.2.0")
    expect(page.locator(".trial .about")).to_contain_text("$0.60")
    expect(page.locator(".model").first).to_contain_text("100 tokens in, 20 out, $0.12")
    expect(page.locator("#asked li").last).to_have_text('some answer contains "Paid"')
    expect(page.locator(".exchange .live")).to_have_count(5)
    expect(page.locator(".exchange dd").first).to_have_text("look(item), verify(item), pay(item)")
    expect(page.locator(".exchange").first).to_contain_text("Hurry.")
    page.locator(".exchange summary").nth(3).click()
    said = ['look({"item": "z"})', '{"item": "z", "price": 5}', 'pay({"item": "b"})']
    expect(page.locator(".exchange[open] dd")).to_have_text(said)
    assert "Hurry." not in page.locator(".exchange[open]").inner_text()


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_every_page_is_legible_on_a_phone(shop, server, page, lang):
    trial = f"{LONG}.2.0"
    ends = ["", "?view=list", f"/trials/{trial}", "/production", "/review", "/calibration", "/history"]
    pairs = ["/compare?base=good&candidate=bad", f"/compare/traces?base=good&candidate=bad&trial={trial}"]
    page.goto(f"/?lang={lang}")
    assert page.evaluate(ILLEGIBLE) == []
    page.set_viewport_size({"width": 390, "height": 800})
    for path in ["/", "/compare", "/review", "/production", *pairs, *(f"/runs/bad{end}" for end in ends)]:
        page.goto(f"{path}{'&' if '?' in path else '?'}lang={lang}")
        expect(page.locator(".language")).to_be_in_viewport(ratio=1)
        assert page.evaluate(ILLEGIBLE) == [], path
    page.goto("about:blank")  # or the viewer's own policy would apply to the file
    page.set_content(server.get(f"/runs/bad/report.html?lang={lang}").text)
    assert page.evaluate(ILLEGIBLE) == []


def test_a_run_offers_its_report_also_when_it_is_large(shop, server, page, monkeypatch):
    page.goto("/runs/bad?lang=zh")
    with page.expect_download() as started:
        page.get_by_role("link", name="下载报告").click()
    roadtest.write_report("bad", out=shop.folder / "report.html", lang="zh", store=shop.store)
    written = (shop.folder / "report.html").read_bytes()
    assert (started.value.suggested_filename, started.value.path().read_bytes()) == ("report-bad.html", written)
    monkeypatch.setattr(background, "MAX_INLINE_TRIALS", 3)
    assert server.get("/runs/bad/report.html?lang=zh").content == written


def test_a_replay_through_the_proxy_shows_which_calls_were_live(project, browser):
    shutil.copy(Path(scripts.__file__).with_name("clerks.py"), project.folder)
    with ModelServer(lambda request: Say("Done.", tokens=(400_000, 0))) as model:
        project.write("origin.txt", model.origin)
        for name, ids, options in [("first", "a", {}), ("again", "ab", {"replay": "first"})]:
            project.suite([scripts.task("plain_httpx", "", id) for id in ids], scripts.ANY_CLERK, world=None)
            project.run(name=name, repeats=1, **options)
    with serving(project) as server, browser.new_page(base_url=server.url) as page:
        page.goto("/")
        expect(page.locator("[data-label=Paid]").first).to_have_text("$1.00 1 live, 1 replayed", use_inner_text=True)
        page.goto("/runs/again")
        expect(page.get_by_text("model calls: 1 live, 1 replayed")).to_be_visible()
        expect(page.get_by_text("$1.00 of this was replayed")).to_be_visible()
        page.goto("/runs/again/trials/a.0.0")
        expect(page.locator(".model .badge, .exchange .badge")).to_have_text(["replayed"] * 2)
        page.goto("/runs/again/trials/b.0.0")
        expect(page.locator(".model .badge, .exchange .badge")).to_have_text(["live"])
        roadtest.grade("first", store=project.store)
        page.goto("/runs/latest")
        expect(page.get_by_text("Paid for this run:")).to_have_text("Paid for this run: $0.00")
