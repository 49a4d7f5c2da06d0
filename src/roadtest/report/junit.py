"""JUnit XML: a test case for each trial."""

from collections.abc import Iterable
from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, tostring

from roadtest.analysis.results import Report
from roadtest.core.escape import one_line, visible
from roadtest.core.run import Run
from roadtest.core.text import Lang
from roadtest.core.trial import FAILURES, Trial
from roadtest.report import summary, words
from roadtest.report.timeline import explanation, gist


def write_junit(out: TextIO, report: Report, trials: Iterable[Trial], lang: Lang) -> None:
    """A failed trial is a `failure`, a lost one an `error`. If neither shows that the gate is shut, the gate does."""
    run = report.run
    failures = sum(report.verdicts.get(verdict, 0) for verdict in FAILURES)
    lost = report.verdicts.get("error_infra", 0)
    gate_case = report.gate.status != "passed" and not failures and not lost
    counts = {
        "name": one_line(run.suite or "roadtest"),
        "tests": str(sum(report.verdicts.values()) + gate_case),
        "failures": str(failures),
        "errors": str(lost + gate_case),
    }
    suite = {**counts, "skipped": str(report.verdicts.get("ungraded", 0)), "timestamp": run.created_at[:19]}
    out.write(f'<?xml version="1.0" encoding="utf-8"?>\n{_opening("testsuites", counts)}\n')
    out.write(f"{_opening('testsuite', suite)}\n")
    _write(out, _properties(report, lang))
    for trial in trials:
        _write(out, _case(run, trial, lang))
    if gate_case:
        case = Element("testcase", classname=counts["name"], name="gate")
        reasons = [reason.text.say(lang) for reason in report.gate.reasons]
        message = one_line(" ".join([summary.decision(report.gate).say(lang), *reasons[:1]]))
        SubElement(case, "error", type=report.gate.status, message=message).text = visible("\n".join(reasons))
        _write(out, case)
    out.write("</testsuite>\n</testsuites>\n")


def _opening(tag: str, attributes: dict[str, str]) -> str:
    return tostring(Element(tag, attributes), "unicode", short_empty_elements=False).removesuffix(f"</{tag}>")


def _write(out: TextIO, element: Element) -> None:
    out.write(tostring(element, "unicode") + "\n")


def _properties(report: Report, lang: Lang) -> Element:
    pairs = [("run", report.run.id), ("agent", report.run.agent), ("gate", report.gate.status)]
    pairs += [("reason", reason.text.say(lang)) for reason in report.gate.reasons]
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
