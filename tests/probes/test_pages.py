"""Each probe's page, in the terminal and in Chromium."""

import io
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from rich.console import Console

from tests.support.internals import (
    LoadSettings,
    SweepSettings,
    audit_page,
    commands,
    contracts_page,
    load_page,
    print_page,
    sweep_page,
    write_page,
)
from tests.support.project import WITHDRAW, Project, task

ODD = "<b>x</b>[red]\x1b"


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("pages"))
    shutil.copy(Path(__file__).with_name("tellers.py"), project.folder)
    reference = {"calls": [{"tool": "withdraw", "args": WITHDRAW[1]}]}
    example = {"tool": "balance", "args": {"account": ODD}}
    project.suite([task(ODD, reference=reference)], agent="tellers:hasty", name=ODD, contracts=[example])
    subject, folder = commands.AgentOptions(workers=1), project.folder
    load = LoadSettings(steps=[1, 2], soak=0, step_seconds=200, step_trials=2, max_trials=10)
    return {
        "add withdraw": audit_page(commands.audit(folder)),
        "example_fails": contracts_page(commands.contracts(folder)),
        "timeout_after": sweep_page(commands.sweep(folder, subject, SweepSettings(max_trials=3)), unfolded=True),
        "P99": load_page(commands.load(folder, subject, load)),
    }


@pytest.mark.parametrize(("lang", "decision"), [("en", "FAILED|PASSED"), ("zh", "通过")])
def test_in_the_terminal_users_text_stays_text(pages, lang, decision):
    for words, page in pages.items():
        out = io.StringIO()
        print_page(Console(file=out, width=100), page, lang)
        shown = out.getvalue()
        assert words in shown and "<b>x</b>[red]" in shown and "\x1b" not in shown and re.search(decision, shown)


CELL_LABELS = "[...document.querySelectorAll('td')].map(cell => getComputedStyle(cell, '::before').content).join()"
"""On a phone, each cell of a wide table shows its column's heading."""


def test_in_a_browser_they_load_nothing_and_fit_a_phone(pages, tmp_path):
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    file, noise = tmp_path / "page.html", []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=path).new_page(viewport={"width": 390, "height": 800})
        tab.on("console", lambda message: noise.append(message.text))
        tab.on("request", lambda request: request.url == file.as_uri() or noise.append(request.url))
        for (words, page), lang in zip(pages.items(), ("en", "zh", "zh", "en"), strict=True):
            with file.open("w", encoding="utf-8") as stream:
                write_page(stream, page, lang)
            tab.goto(file.as_uri())
            shown = tab.inner_text("main") + tab.evaluate(CELL_LABELS)
            assert words in shown and "<b>x</b>[red]" in shown and page.decision.meaning.say(lang) in shown
            assert tab.evaluate("document.documentElement.scrollWidth") <= 390
        assert "At once" in tab.evaluate(CELL_LABELS)
        assert tab.locator("svg.lines circle").count() == 4
    assert noise == []
