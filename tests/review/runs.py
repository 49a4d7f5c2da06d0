"""Stored runs for the review tests."""

import json

import roadtest
from roadtest import AnswerStep, Trace, Trial
from tests.support.internals import CheckResult, Finding, Queue, Reviewer, Run, StoredTrial


def trial(id, passed=True, judge="absent", **fields):
    """A program's check says `passed`, and the judge's says `judge`."""
    checks = [CheckResult(section="success_criteria", check="output", held=passed)]
    if judge != "absent":
        checks.append(
            CheckResult(section="success_criteria", check="judge", held=judge, judged=True, unsure=judge is None)
        )
    verdict = "fail_result" if False in (passed, judge) else "error_infra" if judge is None else "pass"
    findings = [Finding(check="output", section="success_criteria", message="wrong")] * (verdict == "fail_result")
    usual = {"verdict": verdict, "findings": findings, "trace": Trace(steps=[AnswerStep(content="a")], output="a")}
    return Trial(id=str(id), checks=checks, **{**usual, **fields})


def queue_of(store, trials, **fields):
    run = Run(**{"kind": "run", "status": "complete", **fields})
    store.add_run(run)
    store.save(run, [StoredTrial(each, position) for position, each in enumerate(trials)])
    return Queue(store, run)


def queue_for(queue, name, browser=""):
    return Queue(queue.store, queue.run, Reviewer(name, browser))


def imported(project, name, answers, **options):
    """A run of one trace for each answer, whose task is `t0`, `t1` and so on."""
    steps = [
        [{"step_type": "user_input", "content": f"Ask {n}"}, {"step_type": "agent_output", "content": answer}]
        for n, answer in enumerate(answers)
    ]
    lines = [
        json.dumps({"trace_id": f"t{n}", "task_id": f"t{n}", "success": True, "steps": each})
        for n, each in enumerate(steps)
    ]
    file = project.folder / project.write(f"{name}.jsonl", "\n".join(lines))
    return roadtest.import_traces(file, name=name, store=project.store, **options)
