"""Searching a run's trials, on SQLite and on PostgreSQL."""

import re
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from playwright.sync_api import expect
from sqlalchemy import make_url, text

from tests.report.samples import run_of, trial
from tests.server.traffic import VERIFY, WITHDRAW, request, trace_id, turn
from tests.support.databases import execute
from tests.support.internals import SearchIndex, Store, StoredTrial, background, prune, search
from tests.support.project import BALANCE, VERIFIED_FIRST, task, wait_until
from tests.support.project import WITHDRAW as WITHDRAWAL
from tests.support.server import serving
from tests.viewer.stocking import cells_of, links_of, save, stock


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, project):
    """The project's store. On PostgreSQL it belongs to an ordinary user."""
    if request.param == "postgres":
        url = make_url(request.getfixturevalue("postgres_url"))
        name = url.database
        execute(url, f"CREATE ROLE {name} LOGIN PASSWORD 'pw'", f"GRANT CREATE ON SCHEMA public TO {name}")
        project.store = url.set(username=name, password="pw").render_as_string(hide_password=False)
    with Store(project.store) as store:
        yield store


def saying(id, words):
    made = trial(id)
    made.trace.output = words
    return replace(made, id=id)


def add(store, id, trials):
    run, _ = run_of({}, id=id, created_at="2020-01-01T00:00:00+00:00" if id == "old" else "2026-01-01T00:00:00+00:00")
    store.add_run(run)
    store.save(run, [StoredTrial(each, position) for position, each in enumerate(trials)])
    return run


def index_of(store):
    return SearchIndex(store, search.text_of)


def found(store, run, phrase):
    return sorted(each.id for each in index_of(store).find(run, phrase, None).found)


def wait_for_index(server, run):
    wait_until(lambda: not index_of(server.site.store).backlog(run))


def test_any_text_is_found_alike_with_and_without_the_index(store):
    said = {
        "percent": "100% of a_b",
        "plain": "1000 of axb, notable",
        "chinese": "已为您退款，订单B77。",
        "german": "GRÖSSE Ärger Привет",
        "quotes": 'say "hi" AND it\'s NEAR(x*) c:\\new /',
        "odd": "nul\0 half\ud800 🎉\n\tnext line",
    }
    trials = [saying(id, words) for id, words in said.items()]
    trials[0].trace.calls[0].result = {"note": 'a "quoted"\nword'}
    run, _ = add(store, "r", trials), add(store, "other", [saying("stranger", " ".join(said.values()))])
    expected = {
        "percent": ["%", "0% of", "a_b", 'a "quoted" word', r"a \"quoted\"\nword"],
        "chinese": ["退", "退款", "您退款，订", "单b7", "B77", "订单 B77"],
        "german": ["größe", "äRGER", "пРИВЕТ", "ри"],
        "quotes": ['"hi"', "it's", '" and', "near(x*)", "c:\\new", "/", "\\new /"],
        "odd": ["nul\0", "nul\\x00", "\ud800", "🎉", "🎉 next   line", "nul…line"],
        None: [
            "款退",
            "not able",
            "a%b",
            "zq",
            "…",
            "input_tokens",
            "stranger",
            "退" * 30_000,
            "…".join(map(str, range(5000))),
        ],
    }
    for _ in ("unindexed", "indexed"):
        for id, phrases in expected.items():
            for phrase in phrases:
                assert found(store, run, phrase) == ([id] if id else []), phrase[:50]
        assert found(store, run, "EFUND ORD") == sorted(said)
        search.index_runs(store, [(each, 100) for each in store.runs()])
    assert index_of(store).backlog("r") == 0


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('aZß1_%\\" \n退款，я🎉\0', max_size=6), min_size=3, max_size=3))
def test_every_part_of_a_text_finds_it(store, pieces):
    run = store.runs()[0] if store.runs() else add(store, "r", [])
    store.save(run, [StoredTrial(saying("a", "".join(pieces)), 0)])
    index_of(store).update(run, 1)
    assert found(store, run, pieces[1]) == ["a"]


def test_replaced_and_deleted_text_leaves_the_index(project, store):
    old, new = add(store, "old", [saying("a", "ξψωξ")]), add(store, "new", [saying("a", "ЖЩЮЯ"), saying("b", "kept")])
    search.index_runs(store, [(old, 9), (new, 9)])
    assert (found(store, old, "ξψω"), found(store, new, "жщю")) == (["a"], ["a"])
    store.save(new, [StoredTrial(saying("a", "redacted"), 0)])
    assert (found(store, new, "жщю"), found(store, new, "redacted")) == ([], ["a"])
    prune(keep=1, older_than_days=None, dry_run=False, store=project.store)
    with store.database.reading() as db:
        assert db.scalars(text("SELECT trial FROM search_texts")).all() == ["b"]
        if db.dialect.name == "sqlite":
            db.execute(text("INSERT INTO search_terms (search_terms, rank) VALUES ('integrity-check', 1)"))
            stored = b"".join(db.scalars(text("SELECT block FROM search_terms_data")))
            assert not any(letter.encode() in stored for letter in "ψωщю")
        else:
            assert db.scalar(text("SELECT count(*) FROM search_terms")) == 1


def test_a_trial_that_is_replaced_while_it_is_indexed_keeps_no_old_text(store):
    run = add(store, "r", [saying("a", "before")])

    def text_of_replaced(run, trial):
        store.save(run, [StoredTrial(saying("a", "afterwards"), 0)])
        return search.text_of(run, trial)

    SearchIndex(store, text_of_replaced).update(run, 1)
    assert (found(store, run, "before"), found(store, run, "afterwards")) == ([], ["a"])


def test_the_server_keeps_up_with_a_conversation_that_grows(project, store, monkeypatch):
    monkeypatch.setattr(search, "PAUSE_SECONDS", 0.05)
    with serving(project) as server:
        server.post("/v1/traces", json=request(turn(1, VERIFY)))
        wait_for_index(server, "live")
        assert cells_of(server.get("/runs/live?view=grid&q=withdraw(")) == []
        server.post("/v1/traces", json=request(turn(1, VERIFY, WITHDRAW)))
        for _ in ("at once", "once indexed"):
            assert cells_of(server.get("/runs/live?view=grid&q=withdraw(")) == [trace_id(1)]
            wait_for_index(server, "live")


def test_a_store_that_cannot_be_written_is_still_searched_in_full(project, postgres_url, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNINDEXED", 0)
    project.store = postgres_url
    with Store(postgres_url) as store:
        add(store, "r", [saying("a", "needle"), saying("b", "hay")])
    execute(postgres_url, f"ALTER DATABASE {make_url(postgres_url).database} SET default_transaction_read_only = on")
    with serving(project) as server:
        wait_until(lambda: "1 trial matches" in server.get("/runs/r?q=needle").text)


def test_a_store_of_the_first_format_is_indexed_in_a_child_process(project, monkeypatch):
    monkeypatch.setattr(background, "MAX_INLINE_TRIALS", 0)
    shutil.copyfile(Path(__file__).parents[1] / "store/released/0001.db", project.store)
    with serving(project) as server:
        run = server.site.store.find("first")
        wait_for_index(server, run.id)
        assert found(server.site.store, run, "退款") == [project.by_task("first")["退款"].id]


def test_a_search_lists_trials_as_the_other_filters_do(server):
    stories = {"long": ["pass"] * 70 + ["wrong", "pays_twice"], "lost": ["lost"]}
    stock(server, "r", {**{f"t{n}": ["wrong" if n % 7 else "pass", "pass"] for n in range(60)}, **stories})
    for query in ("", "page=2", "verdict=failed", "verdict=safety", "tag=orders", "task=long&page=2", "view=list"):
        pages = (server.get(f"/runs/r?{query}{more}").text.partition('id="trials"')[2] for more in ("", "&q=A123"))
        plain, searched = (re.findall(r'href="/runs/r/trials/([^"]*)', each) for each in pages)
        assert plain == searched != [], query


def test_the_list_is_complete_and_the_same_every_time_or_says_that_it_is_not(server, page, monkeypatch):
    monkeypatch.setattr(search, "MAX_UNINDEXED", 100)
    monkeypatch.setattr(search, "index_runs", lambda *_: None)
    run, _ = stock(server, "r", {})
    save(server, run, [saying(f"t{n}", "a rare phrase" if n % 5 == 0 else "no") for n in range(300)])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/runs/r?view=list")
    page.get_by_role("searchbox").fill("Rare Phrase")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text(re.compile("not complete yet.* 0 of its 300 trials"))
    assert "No trial here" not in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    index_of(server.site.store).update(run, 200)
    page.get_by_role("link", name="Search again").click()
    for _ in ("partly indexed", "indexed"):
        expect(page.get_by_role("status")).to_have_text("60 trials match.")
        expect(page.locator(".listed code")).to_have_text([f"t{n}" for n in range(0, 250, 5)])
        index_of(server.site.store).update(run, 200)
        page.reload()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".listed code")).to_have_text([f"t{n}" for n in range(250, 300, 5)])


COPYABLE = ".trial h2, .timeline, .title, .step, .outcome, .timeline > li, .finding, .finding .text, .diff, "
COPYABLE += ".diff .add, .diff .remove, .diff .replace, aside .index .note, .notices li"
COPY = """element => {
  getSelection().selectAllChildren(element);
  document.execCommand("copy");
}"""


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_what_is_copied_from_a_trials_page_finds_the_trial(project, server, page, lang):
    if lang == "en":
        stock(server, "r", {"a": ["pays_twice", "wrong", "lost"]}, lambda words: f'{words} "引号"\n' + "long " * 300)
    else:
        fault = {"tool": "withdraw", "call": 1, "error": "TIMEOUT", "when": "after"}
        project.suite(
            [task("hasty", [BALANCE, WITHDRAWAL, WITHDRAWAL], setup={"faults": [fault]})], rules=[VERIFIED_FIRST]
        )
        project.run(repeats=1, name="r")
    wait_for_index(server, (run := server.site.store.find("r")).id)
    trial_page, copied = page.context.browser.new_page(base_url=server.url), set()
    page.goto(f"/runs/r?lang={lang}")
    for address in {each for each in links_of(server.get(f"/runs/r?lang={lang}")) if "/trials/" in each}:
        trial_page.goto(address)
        id = trial_page.locator(".trial h2 code").text_content()
        elements = trial_page.locator(COPYABLE).filter(visible=True)
        for words, element in zip(elements.all_inner_texts(), elements.all(), strict=True):
            if words not in copied:
                copied.add(words)
                element.evaluate(COPY)
                page.evaluate("const box = document.querySelector('[name=q]'); box.value = ''; box.focus()")
                page.keyboard.press("Control+V")
                pasted = page.input_value("[name=q]")
                assert pasted and id in found(server.site.store, run, pasted), pasted
    trial_page.close()
    assert len(copied) > 15
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("符合条件" if lang == "zh" else "match")
