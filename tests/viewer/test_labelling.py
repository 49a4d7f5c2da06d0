"""Reviewers, their labels and the judge's calibration, in Chromium."""

import csv
import io
import re

import pytest
from openpyxl import Workbook
from playwright.sync_api import expect

from tests.review.runs import imported, queue_for
from tests.review.test_with_a_judge import ANSWERS, configure  # noqa: F401
from tests.support.internals import Queue, Task, dumps
from tests.support.internals import QueueAnswer as Answer
from tests.viewer.stocking import save, stock


@pytest.fixture
def person(browser, server):
    """Opens a page in a browser profile of its own."""
    contexts, errors = [], []

    def open_page(path):
        contexts.append(browser.new_context(base_url=server.url))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def small_run(server, passes=1, fails=0):
    run, _ = stock(server, "r", {"a": ["pass"] * passes + ["wrong"] * fails})
    return Queue(server.site.store, run).draw_more(passes + fails)


def shown_trial(page):
    return re.search(r"trial=([^&]+)", page.locator("form[data-draft]").get_attribute("action"))[1]


def answer(page, keys):
    trial = shown_trial(page)
    page.keyboard.type(keys)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return trial


def click(scope, name):
    with getattr(scope, "page", scope).expect_navigation():
        scope.get_by_role("button", name=name, exact=True).click()


def upload(page, name, data):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "text/plain", "buffer": data})
    click(page, "Import")


def test_drawing_more_offers_only_new_trials(server, person):
    run, trials = stock(server, "r", {"a": ["pass"] * 8})
    for each in trials[:4]:
        each.tags = ["high_risk"]
    save(server, run, trials)
    queue, page = Queue(server.site.store, run), person("/runs/r/review")
    first = [answer(page, f"f1nnote {n}") for n in range(queue.progress().total)]
    before = queue.labels.all()
    page.goto("/runs/r/calibration")
    click(page, "Draw more at random")
    expect(page.get_by_text(f"{len(first)} of 8 reviewed")).to_be_visible()
    later = [answer(page, "p")]
    assert "skipped" not in server.get("/runs/r/calibration").text
    later += [answer(page, "p") for _ in range(7 - len(first))]
    assert sorted(first + later) == [each.id for each in trials]
    assert queue.labels.all()[: len(first)] == before
    assert "on 8 labels" in person("/runs/r/calibration").inner_text("h1")


def test_a_second_reviewer_answers_blind_and_then_the_two_settle(server, person):
    small_run(server, 2, 2)
    truth = {"a.0.0": "p", "a.0.1": "p", "a.0.2": "f", "a.0.3": "f"}
    ann = person("/runs/r/review")
    order = [answer(ann, truth[shown_trial(ann)] + "nsaid Ann") for _ in range(4)]
    bob = person("/runs/r/calibration")
    for path in ("history", "trials/a.0.0", "review?answered=a.0.0"):
        bob.goto(f"/runs/r/{path}")
        assert "said Ann" not in bob.inner_text("main")
    assert [answer(bob, (truth | {"a.0.0": "f"})[shown_trial(bob)]) for _ in range(4)] == order

    bob.goto("/runs/r/calibration")
    agreement = bob.locator(".tile", has_text="Agreement").locator(".value")
    expect(bob.get_by_text("People agree on 3 of 4 trials")).to_be_visible()
    expect(bob.get_by_role("row", name="3/4 (75%) 0.50")).to_be_visible()
    expect(agreement).to_have_text("75%")
    dispute = bob.locator(".dispute")
    expect(dispute).to_contain_text(re.compile("a.0.0.*said Ann", re.DOTALL))
    dispute.get_by_label("Pass").check()
    dispute.get_by_label("Why").fill("the policy allows it")
    click(dispute, "Settle")
    expect(agreement).to_have_text("100%")
    expect(bob.get_by_text("Settled: 1. To settle: 0.")).to_be_visible()
    click(dispute, "Withdraw the settlement")
    expect(agreement).to_have_text("75%")
    bob.get_by_role("link", name="History of labels").click()
    expect(bob.locator(".entry").nth(1)).to_contain_text(re.compile("Settled.*the policy allows it", re.DOTALL))


def test_two_browsers_with_no_name_give_two_labels(server, person):
    queue = small_run(server)
    for page, key in zip([person("/runs/r/review") for _ in range(2)], "pf", strict=True):
        answer(page, key)
    assert [each.verdict for each in queue.labels.all()] == ["pass", "fail"]


def test_a_name_carries_the_label_along_and_it_can_be_deleted(server, person):
    queue, page = small_run(server, 2), person("/runs/r/review")
    trial = answer(page, "fna mistake")
    old_tab = page.context.new_page()
    old_tab.goto("/runs/r/review")
    page.get_by_role("link", name=trial).click()
    page.get_by_text("Label this trial").click()
    expect(page.get_by_label("Note")).to_have_value("a mistake")
    page.get_by_label("Your name").fill("Ann")
    page.get_by_label("Pass", exact=True).check()
    click(page, "Save")
    assert [(each.reviewer, each.verdict) for each in queue.labels.all()] == [("Ann", "pass")]
    other = answer(old_tab, "p")  # its name field is still empty
    click(page, "Delete")
    assert [(each.trial, each.reviewer) for each in queue.labels.all()] == [(other, "Ann")]
    page.goto(f"/runs/r/trials/{trial}")
    page.locator("#labels summary", has_text="History").click()
    expect(page.locator(".history li b")).to_have_text(["Deleted", "Edited", "Renamed", "Labelled"])

    page.goto("/runs/r/review")
    page.get_by_text("Reviewing as").click()
    click(page, "I am someone else")
    expect(page.get_by_text("0 of 2 reviewed")).to_be_visible()
    assert [each.reviewer for each in queue.labels.all()] == ["Ann"]


def test_labels_from_before_reviewers_had_an_identity_find_their_owner(server, person):
    queue = small_run(server, 3)
    queue.answer("a.0.0", Answer("pass"))
    queue_for(queue, "李雷").answer("a.0.1", Answer("pass"))
    page = person("/")
    page.context.add_cookies([{"name": "roadtest_reviewer", "value": "%E6%9D%8E%E9%9B%B7", "url": server.url}])
    page.goto("/runs/r/review")
    click(page, "They are mine")
    assert answer(page, "p") == "a.0.2"
    assert [each.reviewer for each in queue.labels.all()] == ["李雷"] * 3
    page.get_by_text("Reviewing as").click()
    page.get_by_label("Change the name").fill("Li")
    click(page, "Rename")
    assert [each.reviewer for each in queue.labels.all()] == ["Li"] * 3


def as_a_spreadsheet_reads(cell):
    try:
        return {"TRUE": True, "1/2": 0.5}.get(cell) or float(cell)
    except ValueError:
        return cell


def test_a_download_imports_as_no_change(server, person):
    notes = ["007", "1e5", "1/2", "TRUE", "=SUM(A1)", "  indented", "two\nlines", "退款，两次"]
    queue, page = small_run(server, len(notes)), person("/runs/r/review")
    page.get_by_label("Your name").fill("007")
    page.keyboard.press("Escape")
    answer(page, "f")
    for n, note in enumerate(notes):
        queue.answer(f"a.0.{n}", Answer("pass", note=note))
    before = queue.labels.all(), queue.labels.history()
    page.goto("/runs/r/calibration")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    data, book = download.value.path().read_bytes(), Workbook()
    for row in csv.reader(io.StringIO(data.decode("utf-8-sig"))):
        book.active.append([as_a_spreadsheet_reads(cell) for cell in row])
    book.save(saved := io.BytesIO())
    for name, content in (("labels.csv", data), ("labels.xlsx", saved.getvalue())):
        upload(page, name, content)
        expect(page.get_by_role("status")).to_contain_text("0 new, 0 changed, 9 as they were")
    assert (queue.labels.all(), queue.labels.history()) == before
    upload(page, "labels.csv", data.replace(b"two", b"three"))
    expect(page.get_by_role("status")).to_contain_text("0 new, 1 changed, 8 as they were")
    assert [each.note for each in queue.labels.history("a.0.6") if not each.reviewer] == ["three\nlines", "two\nlines"]


def test_unsaved_input_survives_a_lost_network_a_server_error_and_a_reload(server, person):
    queue, page = small_run(server, 2), person("/runs/r/review")
    page.keyboard.type("f2n 退款 twice")
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("the server cannot be reached")
    page.context.set_offline(False)
    for status in (500, 200):  # a proxy's own sign-in page is a 200
        page.route(
            "**/review?trial=*", lambda route, _, status=status: route.fulfill(status=status, body="no"), times=1
        )
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(f"({status})")
    expect(page.get_by_label("Note")).to_have_value(" 退款 twice")
    page.reload()
    expect(page.get_by_text("not saved yet")).to_be_visible()
    trial = answer(page, "")
    assert [(each.verdict, each.layer, each.note) for each in queue.labels.all()] == [("fail", "prompt", " 退款 twice")]
    expect(page.get_by_label("Note")).to_have_value("")

    page.goto(f"/runs/r/trials/{trial}")
    page.get_by_text("Label this trial").click()
    expect(page.get_by_text("not saved yet")).to_be_hidden()
    page.get_by_label("Note").fill("rewritten")
    page.reload()
    expect(page.get_by_label("Note")).to_be_visible()
    expect(page.get_by_label("Note")).to_have_value("rewritten")


def test_the_keys_work_wherever_the_focus_is(server, person):
    queue = small_run(server, 4)
    task = {"id": "a", "user_utterances": ["Hi"], "forbidden_tools": ["rm"], "reference": {"calls": [{"tool": "ls"}]}}
    server.site.store.attach(queue.run, "tasks", dumps([Task.model_validate(task).written()]))
    page = person("/runs/r/review")
    page.get_by_text("Reference solution").click()
    answer(page, "p")
    page.keyboard.press("f")
    page.get_by_text("Reference solution").click()
    answer(page, "")
    page.get_by_role("link", name="Skip").focus()
    answer(page, "u")
    page.get_by_role("link", name="Compare").focus()
    answer(page, "P")
    assert [each.verdict for each in queue.labels.all()] == ["pass", "fail", "unsure", "pass"]


def test_the_pages_fit_a_phone_and_are_wholly_chinese(server, person):
    queue = small_run(server, 1, 2)
    for name, verdict in (("", "pass"), ("名" * 200, "fail")):
        for trial in ("a.0.0", "a.0.1"):
            queue_for(queue, name).answer(trial, Answer(verdict, "eval_bug", "注" * 300))
    queue.settle("a.0.0", Answer("fail"))
    page = person("/")
    page.set_viewport_size({"width": 390, "height": 800})
    kept = {"shop", "hasty", "kappa", "CSV", "item", "human", "layer", "note", "reviewer", "Enter", "Esc"}
    for path, part in (("calibration", "main"), ("history", "main"), ("review", "aside"), ("trials/a.0.1", "#labels")):
        page.goto(f"/runs/r/{path}?lang=zh")
        page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true; })")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
        text = re.sub("匿名-[0-9a-f]{8}", "", page.inner_text(part))
        assert set(re.findall("[A-Za-z]{3,}", text)) <= kept, path


def judged_runs(project, person, suite):
    for name in ("first", "second"):
        imported(project, name, ANSWERS, suite=suite)
    page = person("/runs/first/calibration")
    upload(page, "labels.csv", labels_for_the_judge(agreeing=True))
    click(page, "Record this for reports and gates")
    return page


def labels_for_the_judge(*, agreeing):
    return ("item,human\n" + "".join(f"t{n},{(n % 2 == 0) == agreeing}\n" for n in range(6))).encode()


def decisions(page):
    page.goto("/")
    return re.findall("Passed|Undecided|Blocked", page.inner_text("table"))


def test_recording_does_not_stand_in_for_an_absent_file(project, person, configure):  # noqa: F811
    page = judged_runs(project, person, configure(calibration="judge.json"))
    expect(page.locator(".banner")).to_contain_text("the judge's calibration file judge.json does not exist")
    command = page.locator(".banner code").inner_text().split()
    assert decisions(page) == ["Undecided"] * 2
    assert project.cli(*command[1:]).returncode == 0
    assert decisions(page) == ["Passed"] * 2


def test_no_page_calls_a_judge_calibrated_once_its_labels_show_it_to_be_bad(project, person, configure):  # noqa: F811
    page = judged_runs(project, person, configure())
    assert decisions(page) == ["Passed"] * 2
    comparison = "/compare?base=first&candidate=second"
    page.goto(comparison)
    expect(page.locator(".banner h1")).to_contain_text("Passed")
    page.goto("/runs/first/calibration")
    upload(page, "labels.csv", labels_for_the_judge(agreeing=False))
    assert decisions(page) == ["Undecided"] * 2
    for path in (comparison, "/runs/first", "/runs/second", "/runs/second/calibration"):
        page.goto(path)
        expect(page.locator(".banner").first).to_contain_text("the judge was measured and failed, on 6 labels of first")
    page.goto("/runs/second/calibration?lang=zh")
    expect(page.locator(".banner")).to_contain_text("评审模型经测量未达标")


def test_an_older_tab_changes_only_what_was_changed_in_it(server, person):
    queue, page = small_run(server), person("/runs/r/review")
    answer(page, "f1nfirst")
    tabs = [page, page.context.new_page()]
    for tab in tabs:
        tab.goto("/runs/r/trials/a.0.0")
        tab.get_by_text("Label this trial").click()
    tabs[0].get_by_label("Note").fill("a longer\nnote")
    click(tabs[0], "Save")
    tabs[1].get_by_label("Pass", exact=True).check()
    click(tabs[1], "Save")
    assert [(each.verdict, each.layer, each.note) for each in queue.labels.all()] == [
        ("pass", "tool", "a longer\nnote")
    ]
    tabs[1].get_by_text("Label this trial").click()
    tabs[1].get_by_label("Note").fill("")
    tabs[1].get_by_label("none").check()
    click(tabs[1], "Save")
    assert [(each.layer, each.note) for each in queue.labels.all()] == [(None, "")]


def test_back_shows_the_answer_that_was_given_and_lets_it_be_corrected(server, person):
    queue, page = small_run(server, 3), person("/runs/r/review")
    first = answer(page, "f1nmistake")
    second = shown_trial(page)
    page.go_back()
    expect(page.locator(".where")).to_have_text("1 of 3 reviewedyour earlier answer")
    expect(page.get_by_label("Note")).to_have_value("mistake")
    page.get_by_label("Note").fill("")
    page.keyboard.press("Escape")
    assert (answer(page, "p"), shown_trial(page)) == (first, second)
    assert [(each.verdict, each.layer, each.note) for each in queue.labels.all()] == [("pass", "tool", "")]
    page.route("**/review?trial=*", lambda route: route.fulfill(status=401))
    page.keyboard.type("p\n")
    expect(page.get_by_role("alert")).to_contain_text("Reload to sign in")
