"""Runs and trials made by hand."""

from msgspec.structs import replace

from roadtest import ModelStep, ToolStep, Trace, Trial
from tests.support.internals import (
    CheckResult,
    Facts,
    Finding,
    Gates,
    Options,
    Run,
    StepError,
    TaskInfo,
    build_baseline,
    build_report,
    trial_id,
    verbatim,
)

LETTERS = {"P": "pass", "F": "fail_result", "L": "error_infra", "U": "ungraded"}


def call(tool, error=None, label="ok", args=None, **fields):
    return ToolStep(tool=tool, args=args or {}, error=error and StepError(code=error), label=label, **fields)


def model(tokens=100, error=None, **fields):
    return ModelStep(input_tokens=tokens, error=error and StepError(code=error), **fields)


def finding(check="state", section="success_criteria", cause=None, **fields):
    return Finding(check=check, section=section, message=f"{check} failed", cause=verbatim(cause or check), **fields)


def check(held, kind="order", section="rules", **fields):
    return CheckResult(section=section, check=kind, held=held, **fields)


def trial(task="t", verdict="pass", steps=(), *, repeat=0, utterance=0, trace=None, facts=None, **fields):
    done = verdict in ("pass", "fail_process")
    fields.setdefault("findings", [finding()] if verdict.startswith("fail") else [])
    if verdict == "error_infra" and not any(each.unevaluated for each in fields["findings"]):
        trace = {"ending": "outage", **(trace or {})}
        fields["findings"] = fields["findings"] or [finding("outage", "trial")]
    fields.setdefault("id", trial_id(task, utterance, repeat))
    return Trial(
        task=task,
        repeat=repeat,
        utterance=utterance,
        verdict=verdict,
        trace=Trace(steps=list(steps), **(trace or {})),
        facts=Facts(**{"completed": True, "criteria_met": done, **(facts or {})}),
        **fields,
    )


def outcomes(**letters):
    """`a="PPFL"` is two passes, a failure and a lost trial of task a."""
    return [trial(task, LETTERS[each], repeat=at) for task, row in letters.items() for at, each in enumerate(row)]


def fresh(task, letters):
    return [trial(task, LETTERS[each], repeat=100 + at, confirmation=True) for at, each in enumerate(letters)]


def run_of(trials, infos=None, **fields):
    """A complete run of exactly these trials. `infos` adds to what is known of each task."""
    counted = [each for each in trials if not each.confirmation]
    tasks = {}
    for task in {each.task for each in counted} - {None} | set(infos or ()):
        planned = sum(each.task == task for each in counted)
        tasks[task] = replace(TaskInfo(digest="1", planned=planned), **(infos or {}).get(task, {}))
    return Run(**{"kind": "run", "status": "complete", "planned": len(counted), "tasks": tasks, **fields})


def report_of(trials, infos=None, *, gates=None, baseline=None, options=None, **fields):
    run = run_of(trials, infos, **fields)
    return build_report(
        run, trials, gates=Gates.model_validate(gates or {}), baseline=baseline, options=Options(**(options or {}))
    )


def baseline_of(trials, infos=None, **fields):
    return build_baseline(run_of(trials, infos, **fields), trials)


def values(report, *names):
    return [report.metrics[name].value for name in names]


def decision(report):
    return report.gate.status, [reason.kind for reason in report.gate.reasons]
