"""What is open is listed with its next step, in every view of a run."""

import io

import pytest
from msgspec.structs import replace

from tests.report.samples import printed, sample, written
from tests.support.internals import (
    broken,
    comment_page,
    compose,
    decide,
    render_markdown,
    run_page,
    still_open,
    trial_page,
    verbatim,
    write_page,
)


@pytest.fixture(scope="module")
def crowded():
    """A run with more broken obligations than any view shows at first, and two open ones after them."""
    report, trials = sample()
    obligations = [broken("threshold", verbatim(f"broken{n}")) for n in range(8)]
    obligations += [still_open("unevaluated", verbatim(f"missing{n}"), verbatim(f"step{n}")) for n in range(2)]
    return replace(report, gate=decide(obligations)), trials


@pytest.mark.parametrize("view", ["screen", "chat", "text", "md", "html", "junit"])
def test_every_open_obligation_is_shown_with_its_next_step(crowded, view):
    report, trials = crowded
    if view == "screen":
        shown = printed(run_page(report))
    elif view == "chat":
        shown = "\n".join(line.text for line in compose(report, "en", None).lines)
    else:
        shown = written(view, report, trials)
    assert [
        word for word in ("broken0", "missing0", "Next: step0", "missing1", "Next: step1") if word not in shown
    ] == []


def test_each_writer_renders_any_page(crowded):
    report, trials = crowded
    for page, expected in [
        (run_page(report, full=True), "step1"),
        (comment_page(report), "Every metric"),
        (trial_page(report.run, trials[5]), trials[5].trace.calls[0].tool),
    ]:
        html = io.StringIO()
        write_page(html, page, "en")
        assert all(expected in shown for shown in (printed(page), render_markdown(page, "en"), html.getvalue()))
