import pytest

import roadtest
from roadtest import ModelStep, ToolStep, Trace
from tests.review.runs import queue_for, queue_of, trial
from tests.support.internals import Finding, Origin, Queue, Share, Store, TaskInfo, calibrate_run, report_of
from tests.support.internals import QueueAnswer as Answer


def test_a_tenth_is_drawn_whatever_the_verdicts(store):
    queue = queue_of(store, [trial(n) for n in range(200)])
    regraded = queue_of(store, [trial(n, False) for n in reversed(range(200))], graded_from=queue.run.id)
    other = queue_of(store, [trial(n) for n in range(200)])
    assert len(queue.waiting(99)) == 20
    assert queue.waiting(99) == regraded.waiting(99) != other.waiting(99)
    assert len(queue_of(store, [trial(0)]).waiting(99)) == 1
    assert queue_of(store, []).progress().total == 0


def test_cases_of_concern_are_shuffled_in(store):
    event = [Finding(check="never", message="m", safety="bypass")]
    special = {
        "unsure": [trial("unsure", judge=None)],
        "conflict": [trial("no", judge=False), trial("yes", False, judge=True)],
        "high_risk": [
            trial("event", False, findings=event),
            trial("must", task="must"),
            trial("meta", metadata={"risk": "High"}),
            *(trial(f"tag{n}", tags=["high_risk"]) for n in range(60)),
        ],
    }
    unfit = [trial("lost", trace=Trace(steps=[], ending="outage")), trial("extra", confirmation=True)]
    trials = [*(trial(n, judge=True) for n in range(234)), *unfit, *(t for each in special.values() for t in each)]
    queue = queue_of(store, trials, id="fixed", tasks={"must": TaskInfo(digest="d", planned=1, must_pass=1)})
    parts = queue.sample.parts([each.id for each in trials])
    assert all(parts[each.id] in (part, "random") for part, listed in special.items() for each in listed)
    assert not {"lost", "extra"} & parts.keys()
    order = [parts[id] == "random" for id in queue.waiting(999)]
    assert (sum(order), len(order)) == (30, queue.progress().total) and order not in (
        sorted(order),
        sorted(order)[::-1],
    )


def test_a_blind_trial_shows_no_verdict(store):
    steps = [ModelStep(model="gpt-5"), ToolStep(tool="pay", label="wrong_tool", is_correct=False)]
    trace = Trace(steps=steps, origin=Origin(format="plain", success=False))
    blind = queue_of(store, [trial("a", False, judge=False, grade="F", trace=trace)]).blind("a")
    assert (blind.verdict, blind.grade, blind.findings, blind.checks) == ("ungraded", None, [], [])
    assert blind.trace == Trace(steps=[ToolStep(tool="pay")])


@pytest.mark.parametrize("where", ["sqlite", "postgres"])
def test_answers_move_the_queue_and_survive_regrading(request, project, where):
    with Store(project.store if where == "sqlite" else request.getfixturevalue("postgres_url")) as store:
        queue = queue_for(queue_of(store, [trial(n) for n in range(30)]), "Li Lei")
        first, second, third = queue.waiting(9)
        label = queue.answer(second, Answer("fail", "tool", " 退款\0\r\n两次 "), skipped=1)
        assert (label.part, label.note, label.reviewer) == ("random", " 退款\0\n两次 ", "Li Lei")
        later = queue_for(queue_of(store, [trial(n, False) for n in range(30)], graded_from=queue.run.id), "Li Lei")
        assert (later.labels.of(second), later.waiting(9), later.sample.skipped()) == ([label], [first, third], 1)
        assert later.progress().parts["random"] == Share(1, 3)
        assert (
            later.draw_more(5).progress().parts["random"]
            == Queue(store, queue.run).progress_of(None).parts["random"]
            == Share(1, 8)
        )


@pytest.mark.parametrize("answer", [Answer("ok"), Answer("pass", "tools"), Answer("pass", note="x" * 10_001)])
def test_a_bad_answer_is_refused(store, answer):
    queue = queue_of(store, [trial(0)])
    with pytest.raises(roadtest.InputError):
        queue.answer("0", answer)
    assert queue.labels.all() == []


def test_a_persons_layer_overrules_the_diagnosis_of_every_grading(store):
    queue = queue_of(store, [trial(0, False)])
    runs = [queue.run, queue_of(store, [trial(0, False)], graded_from=queue.run.id).run]

    def layers():
        return {report_of(store, run).failures[0].layer for run in runs}

    assert layers() == {"prompt"}
    queue.answer("0", Answer("fail", "eval_bug"))
    assert layers() == {"eval_bug"}
    queue.answer("0", Answer("fail"), blind=False)
    assert layers() == {"prompt"}


def test_only_labels_that_nobody_chose_estimate_agreement(store):
    queue = queue_of(store, [trial(n, tags=["high_risk"] * (n < 50)) for n in range(100)])
    parts = queue.sample.parts([str(n) for n in range(100)])
    drawn = [id for id in queue.waiting(100) if parts[id] == "random"]
    for id in drawn[1:5]:
        queue.answer(id, Answer("pass"), skipped=queue.waiting(100).index(id))
    queue.answer(drawn[5], Answer("fail"), blind=False)
    queue.answer(next(id for id in parts if parts[id] == "high_risk"), Answer("fail"))
    partly = calibrate_run(store, queue.run)
    assert (partly.n, partly.figures["agreement"].value) == (4, 1)
    assert [each.counted for each in partly.disagreements] == [False, False]
    assert "5 of 10 reviewed" in partly.warnings[0].en and "skipped in the random part: 1" in partly.warnings[1].en
    assert drawn[5] not in queue.waiting(100)

    for id in [drawn[0], *drawn[6:]]:
        queue.answer(id, Answer("pass"), blind=False)
    assert calibrate_run(store, queue.run).n == 10
    for id in parts:
        queue_for(queue, "b").answer(id, Answer("pass"), blind=False)
    whole = calibrate_run(store, queue.run)
    assert (whole.n, len(whole.disagreements)) == (100, 2)  # an even split is a fail


def test_the_judge_and_the_rules_are_calibrated_apart(store):
    trials = [trial(0, judge=True), trial(1, judge=False), trial(2, False, judge=True), trial(3, judge=None)]
    queue = queue_of(store, trials, judge_calibrated=False)
    for id, verdict in enumerate(["pass", "fail", "fail", "pass"]):
        queue.answer(str(id), Answer(verdict))
    results = [calibrate_run(store, queue.run, of=of) for of in (None, "rules", "verdict")]
    assert [(each.subject, each.n, each.unanswered, len(each.disagreements)) for each in results] == [
        ("judge", 2, 2, 0),
        ("rules", 4, 0, 1),
        ("verdict", 3, 1, 0),
    ]
