"""Runs for the views to show. `word` makes each piece of users' text, so that a test can swap all of them."""

import io

from rich.console import Console

from roadtest import AnswerStep, ModelStep, ToolStep, Trace, Trial, UserStep
from tests.support.internals import (
    Attempt,
    Change,
    CheckResult,
    Facts,
    Finding,
    Options,
    Run,
    StateRecord,
    StepError,
    TaskInfo,
    Text,
    build_baseline,
    build_report,
    print_page,
    trial_id,
    usage_of,
    verbatim,
    write_format,
)

STORIES = {
    "refund": ["pass"] * 5,
    "refund_after_timeout": ["pays_twice"] * 5,
    "change_address": ["pass", "wrong", "pass", "wrong", "pass"],
    "track_order": ["pass", "pass", "pass", "pass", "lost"],
}


def trial(task, repeat=0, story="pass", word=str):
    order = {word("order_id"): word("A123")}
    answer = word("Your refund is on its way.")
    steps = [
        UserStep(content=word("Please refund order A123")),
        ModelStep(model=word("qwen-max"), input_tokens=900, output_tokens=60, cost_usd=0.002, start=0, end=0.8),
        ToolStep(tool=word("get_order"), args=order, result={word("status"): word("paid")}, start=0.8, end=0.9),
        ToolStep(tool=word("refund"), args=order, result={word("amount"): 199}, label="ok", start=0.9, end=1.1),
        AnswerStep(content=answer),
    ]
    changes = [Change("replace", (word("orders"), word("status")), word("paid"), word("refunded"))]
    verdict, findings, attempts, ending = "pass", [], [], {}
    if story == "pays_twice":
        fault = {"error": StepError(code=word("TIMEOUT")), "injected": True, "committed": True}
        steps.insert(3, ToolStep(tool=word("refund"), args=order, real_result={word("amount"): 199}, **fault))
        changes += [Change("add", (word("refunds"), n), after={word("amount"): 199}) for n in range(2)]
        verdict = "fail_process"
        findings = [finding(word, "at_most", "refund took effect twice", call=3, safety="duplicate", section="rules")]
    elif story == "lost":
        verdict, findings = "error_infra", [finding(word, "outage", "the provider is down")]
        ending = {"ending": "outage", "error": word("the provider is down")}
        attempts = [Attempt(reason="outage", trace=Trace(steps=steps[:3], **ending))]
    elif story == "ungraded":
        verdict = "ungraded"
    elif story != "pass":
        diff = [f"- {word('address: 12 Elm Street')}", f"+ {word('address: 21 Elm Street')}"]
        verdict = "fail_result"
        findings = [finding(word, "state", f"the address is {story}", diff=diff, section="success_criteria")]
    state = StateRecord(fixture="0", changes=changes)
    return Trial(
        id=trial_id(word(task), 0, repeat),
        task=word(task),
        repeat=repeat,
        verdict=verdict,
        grade={"pass": "A", "error_infra": None, "ungraded": None}.get(verdict, "F"),
        findings=findings,
        trace=Trace(steps=steps, output=answer, usage=usage_of(steps), seconds=1.5 + repeat, state=state, **ending),
        checks=[CheckResult(section="rules", check="at_most", held=story != "pays_twice", safety="duplicate")],
        facts=Facts(completed=story != "lost", criteria_met=story in ("pass", "pays_twice")),
        tags=[word("payments" if "refund" in task else "orders")],
        metadata={"难度": word("hard" if "timeout" in task else "easy")},
        attempts=attempts,
    )


def finding(word, check, message, **fields):
    return Finding(check=check, name=word(check), message=word(message), cause=verbatim(word(message)), **fields)


def run_of(stories=STORIES, word=str, **fields):
    """A run and its trials."""
    trials = [trial(task, n, story, word) for task, told in stories.items() for n, story in enumerate(told)]
    tasks = {
        word(task): TaskInfo(
            digest="0", planned=len(told), intent=word(f"Handle {task}"), tags=trial(task, word=word).tags
        )
        for task, told in stories.items()
    }
    defaults = {
        "kind": "run",
        "status": "complete",
        "id": "20260301-090000-000001",
        "suite": word("shop"),
        "agent": word("hasty"),
        "seed": 7,
        "planned": len(trials),
        "tasks": tasks,
        "versions": {"prompt": word("v2")},
    }
    return Run(**defaults | fields), trials


def sample(stories=STORIES, word=str, **fields):
    """A report and its trials."""
    run, trials = run_of(stories, word, **fields)
    return build_report(run, trials), trials


def compared(word=str):
    """A report with every part: thresholds, a warning, a breakdown and a baseline."""
    before = {**{task: ["pass"] * 5 for task in STORIES}, "change_address": ["wrong"] * 5, "gone": ["pass"]}
    baseline = build_baseline(*run_of(before, word, name=word("main"), versions={"prompt": word("v1")}))
    gates = {"thresholds": [{"metric": "pass_rate", "min": 0.9}, {"metric": "latency_p95", "max": 30}]}
    run, trials = run_of(STORIES, word, gates=gates, warnings=[Text(word("Be careful"), word("Be careful"))])
    return build_report(run, trials, baseline=baseline, options=Options(by=["难度"])), trials


def written(format, report, trials, lang="en"):
    out = io.StringIO()
    write_format(out, format, report, lambda: iter(trials), lang)
    return out.getvalue()


def printed(page, lang="en", width=100):
    out = io.StringIO()
    print_page(Console(file=out, width=width), page, lang)
    return out.getvalue()
