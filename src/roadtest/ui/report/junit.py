"""Writes a run as JUnit XML, with a test case for each trial."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from roadtest.analysis.results import Report
from roadtest.core.escape import one_line, visible
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.core.trial import FAILURES, Trial
from roadtest.ui.report import summary, words
from roadtest.ui.report.timeline import explanation, gist


def write_junit(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    """Writes a failed trial as a `failure`, and a lost one as an `error`.

    An extra case named `gate` holds an `error` if anything is open, or if the run is blocked with no such trial.
    """
    run = report.run
    failures = sum(report.verdicts.get(verdict, 0) for verdict in FAILURES)
    lost = report.verdicts.get("error_infra", 0)
    is_open = any(reason.state == "open" for reason in report.gate.reasons)
    gate_case = is_open or (report.gate.status != "passed" and not failures and not lost)
    counts = {
        "name": one_line(run.suite or "roadtest"),
        "tests": str(sum(report.verdicts.values()) + gate_case),
        "failures": str(failures),
        "errors": str(lost + gate_case),
    }
    suite = {**counts, "skipped": str(report.verdicts.get("ungraded", 0)), "timestamp": run.created_at[:19]}
    out.write('<?xml version="1.0" encoding="utf-8"?>\n')
    with _open_element(out, "testsuites", counts), _open_element(out, "testsuite", suite):
        _write(out, _properties(report, lang))
        for trial in trials:
            _write(out, _case(run, trial, lang))
        if gate_case:
            _write(out, _gate_case(report, counts["name"], lang))


@contextmanager
def _open_element(out: TextIO, tag: str, attributes: dict[str, str]) -> Iterator[None]:
    """Writes an element's start and end tags around the block, so that a large run is never held in one tree."""
    quoted = " ".join(f"{name}={quoteattr(value)}" for name, value in attributes.items())
    out.write(f"<{tag} {quoted}>\n")
    yield
    out.write(f"</{tag}>\n")


def _write(out: TextIO, element: Element) -> None:
    out.write(tostring(element, "unicode") + "\n")


def _gate_case(report: Report, classname: str, lang: Lang) -> Element:
    case = Element("testcase", classname=classname, name="gate")
    reasons = [summary.reason_text(reason).say(lang) for reason in report.gate.reasons]
    message = one_line(" ".join([summary.decision(report.gate, report.run).say(lang), *reasons[:1]]))
    SubElement(case, "error", type=report.gate.status, message=message).text = visible("\n".join(reasons))
    return case


def _properties(report: Report, lang: Lang) -> Element:
    pairs = [("run", report.run.id), ("agent", report.run.agent), ("gate", report.gate.status)]
    if partial := summary.partial(report.run):
        pairs.append(("partial", partial.text.say(lang)))
    pairs += [("reason", summary.reason_text(reason).say(lang)) for reason in report.gate.reasons]
    properties = Element("properties")
    for name, value in pairs:
        if value is not None:
            SubElement(properties, "property", name=name, value=one_line(value, 1000))
    return properties


def _case(run: Run, trial: Trial, lang: Lang) -> Element:
    group = ".".join(filter(None, (run.suite or "roadtest", trial.task)))
    case = Element("testcase", classname=one_line(group, 1000), name=one_line(trial.id, 1000))
    if trial.trace.seconds is not None:
        case.set("time", f"{trial.trace.seconds:.3f}")
    if trial.verdict == "ungraded":
        SubElement(case, "skipped", message=words.say(words.VERDICTS["ungraded"], lang))
    elif trial.verdict != "pass":
        message = one_line(gist(trial).say(lang))
        outcome = SubElement(case, "failure" if trial.failed else "error", type=trial.verdict, message=message)
        outcome.text = explanation(run, trial, lang)
    elif trial.findings:
        SubElement(case, "system-out").text = explanation(run, trial, lang)
    return case
