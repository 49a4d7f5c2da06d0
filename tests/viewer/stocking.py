"""Putting made runs into a server's store, and reading its pages."""

import html
import re

from tests.report.samples import STORIES, run_of
from tests.support.internals import StoredTrial

GOOD = {task: ["pass"] * 5 for task in STORIES}


def stock(server, id, stories=STORIES, word=str, **fields):
    run, trials = run_of(stories, word, id=id, **fields)
    server.site.store.add_run(run)
    save(server, run, trials)
    return run, trials


def save(server, run, trials, start=0):
    server.site.store.save(run, [StoredTrial(trial, position) for position, trial in enumerate(trials, start)])


def main_of(response, status=200):
    assert response.status_code == status, response.text[-2000:]
    return re.search(r"<main.*</main>", response.text, re.DOTALL)[0]


def text_of(response, status=200):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main_of(response, status))).split())


def cells_of(response):
    """The ids of the trials in the grid."""
    return re.findall(r'class="cell [^>]*title="(.*?) · ', main_of(response))


def links_of(response, marked=""):
    return [html.unescape(each) for each in re.findall(rf'{marked} href="(/[^"#]*)', response.text)]
