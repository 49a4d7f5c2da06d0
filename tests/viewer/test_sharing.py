"""Signing in, links from other sites, and error pages, in Chromium."""

import re
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.support.internals import Origin
from tests.support.project import Project
from tests.support.server import serving
from tests.viewer.stocking import links_of, save, stock

TOKEN = "a+b/c= d&%41#口令é"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(Project(tmp_path_factory.mktemp("shared")), token=TOKEN) as client:
        stock(client, "r")
        run, trials = stock(client, "traffic", kind="import")
        for number, each in enumerate(trials):
            each.trace.origin = Origin(format="otlp", version=f"v{number % 2}")
            each.trace.started_at = (datetime.now(UTC) - timedelta(days=3 * (number % 2))).isoformat()
        save(client, run, trials)
        yield client


@pytest.fixture
def page(browser, server):
    with browser.new_page(base_url=server.url, viewport={"width": 390, "height": 800}) as page:
        yield page


def sign_in(page, token=TOKEN):
    page.locator("[name=token]").fill(token)
    with page.expect_navigation() as answer:
        page.keyboard.press("Enter")
    return answer.value.status


@contextmanager
def another_site(folder, html):
    (folder / "index.html").write_text(html, encoding="utf-8")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://localhost:{other.server_port}/"
        other.shutdown()


def contents(server):
    """What the store holds, leaving out the cached reports and the search index."""
    with closing(sqlite3.connect(server.site.store.database.name)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        kept = [name for name in tables if not name.startswith(("search_", "sqlite_"))]
        columns = {"runs": "id, body, revision"}
        return {name: db.execute(f"SELECT {columns.get(name, '*')} FROM {name}").fetchall() for name in kept}


def test_signing_in_returns_to_the_page_that_was_asked_for(server, page):
    asked = "/runs/r/trials/refund.0.0?x=a%2Bb%26c&lang=zh#call-2"
    assert page.goto(asked).status == 401
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert sign_in(page, TOKEN.replace("+", " ")) == 401
    expect(page.get_by_role("alert")).to_have_text("这不是此服务器的令牌。")
    assert not re.search("[a-z]", page.inner_text("main"))
    assert sign_in(page, f" {TOKEN} ") == 200
    assert page.url == server.url + asked
    expect(page.locator(":target")).to_contain_text("refund(")


def test_a_wrong_token_in_the_address_is_not_passed_on(server, page):
    page.goto("/runs/r?token=mistyped&view=list")
    expect(page.get_by_role("alert")).to_be_visible()
    assert "mistyped" not in page.content()
    sign_in(page)
    assert page.url == f"{server.url}/runs/r?view=list"


def test_another_site_can_link_to_a_page_but_not_write(server, page, tmp_path):
    html = f"""<a href="{server.url}/runs/r">Run</a>
    <form method="post" action="{server.url}/runs/r/confirm?trial=refund.0.0"><button>Confirm</button></form>"""
    with another_site(tmp_path, html) as chat:
        page.goto(chat)
        page.get_by_role("link").click()
        assert sign_in(page) == 200
        page.goto(chat)
        page.get_by_role("link").click()
        expect(page.get_by_role("heading", name="Blocked")).to_be_visible()
        before = contents(server)
        page.goto(chat)
        with page.expect_navigation() as answer:
            page.get_by_role("button").click()
    assert (answer.value.status, contents(server)) == (403, before)
    expect(page.locator("main")).to_contain_text("another site may not write")


def test_no_get_changes_the_store(server):
    before, seen = contents(server), set()
    writes = ("confirm", "draw", "label", "labels", "review", "calibration", "task", "task.yaml")
    waiting = {"/", "/runs/r?q=refund", *(f"/runs/r/{each}?trial=refund.0.0&verdict=fail&count=9" for each in writes)}
    while waiting:
        address = waiting.pop()
        kind = re.sub(r"/trials/[^?]*|=[^&]*", "", address)  # one address of each kind is enough
        if kind not in seen:
            seen.add(kind)
            waiting |= set(links_of(server.get(address)))
    assert "/runs/r/review" in seen
    assert contents(server) == before


@pytest.mark.parametrize(
    ("path", "status", "english", "chinese", "field"),
    [
        ("/nope?", 404, "no page at this address", "没有对应的页面", None),
        ("/runs/r/else?", 404, "no page at this address", "没有对应的页面", None),
        ("/runs/r/confirm?", 405, "does not take that kind", "不接受此类请求", None),
        ("/runs/absent?", 404, "there is no run", "absent", None),
        ("/runs/r/trials/absent?", 404, "has no trial", "absent", None),
        ("/runs/r?verdict=pas&page=x&tag=orders&", 400, "did you mean 'pass'", "必须是 1 到", ("tag", "orders")),
        ("/runs/traffic/production?period=2y&", 400, "`period` cannot be", "不能是 '2y'", ("period", "")),
        ("/runs/traffic/production?base=v0&candidate=v0&", 400, "two different", "两个不同的版本", ("base", "v0")),
        (
            "/runs/traffic/production?base=v0&candidate=v1&period=1d&",
            200,
            "no trace of this",
            "v1",
            ("candidate", "v1"),
        ),
    ],
)
def test_a_mistake_gets_a_message_with_the_form_and_navigation(server, page, path, status, english, chinese, field):
    page.goto(path)
    assert sign_in(page) == status
    expect(page.locator("main")).to_contain_text(english)
    assert page.goto(path + "lang=zh").status == status
    expect(page.locator("main")).to_contain_text(chinese)
    message = " ".join(page.locator(".welcome .text, [role=alert], .notices").all_inner_texts())
    assert re.search("[一-鿿]", message) and not re.search("[a-z]+ [a-z]+ [a-z]+", message)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if field:
        expect(page.locator(f"form [name={field[0]}]")).to_have_value(field[1])
    page.locator("header").get_by_role("link", name="运行").click()
    assert page.url == f"{server.url}/?lang=zh"
