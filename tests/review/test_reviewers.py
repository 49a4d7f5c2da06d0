"""Several reviewers: their names, their agreement, and settling their disagreements."""

import pytest

import roadtest
from tests.review.runs import queue_for, queue_of, trial
from tests.support.internals import Queue, Store, calibrate_run, rename
from tests.support.internals import QueueAnswer as Answer


def votes(queue):
    return sorted((each.trial, each.reviewer, each.verdict) for each in queue.labels.all())


@pytest.mark.parametrize("where", ["sqlite", "postgres"])
def test_two_browsers_with_one_name_are_one_reviewer_until_they_part(request, project, where):
    with Store(project.store if where == "sqlite" else request.getfixturevalue("postgres_url")) as store:
        queue, other_run = (queue_of(store, [trial(0), trial(1)]) for _ in range(2))
        laptop = rename(store, "11111111", "Li")
        Queue(store, queue.run, laptop).answer("0", Answer("pass", note="mine"))
        Queue(store, other_run.run, laptop).answer("0", Answer("pass"))
        for id in "01":
            queue_for(queue, "", "22222222").answer(id, Answer("fail"))
        queue.settle("0", Answer("pass"))

        assert rename(store, "22222222", "li").name == "Li"
        assert votes(queue) == [("0", "Li", "fail"), ("1", "Li", "fail")]
        assert queue.labels.settlements() == {}
        assert rename(store, "22222222", "").name == "anonymous-22222222"
        rename(store, "11111111", "Li Lei")
        assert votes(queue) == [
            ("0", "Li Lei", "pass"),
            ("0", "anonymous-22222222", "fail"),
            ("1", "anonymous-22222222", "fail"),
        ]
        assert votes(other_run) == [("0", "Li Lei", "pass")]
        actions = [each.action for each in reversed(queue.labels.history("0"))]
        assert actions == ["create", "create", "settle", "rename", "reopen", "rename", "rename"]

        rename(store, "22222222", "Li Lei")
        queue.labels.delete("0", "Li Lei", "Li Lei")
        assert votes(queue) == [("1", "Li Lei", "fail")]


def test_agreement_between_people_has_its_denominator_and_kappa(store):
    queue = queue_of(store, [trial(n) for n in range(12)])
    for name, verdicts in {"ann": "ppppppffffpp", "bob": "ppppfffffpu", "cy": "f"}.items():
        for id, letter in enumerate(verdicts):
            queue_for(queue, name).answer(str(id), Answer({"p": "pass", "f": "fail", "u": "unsure"}[letter]))
    people = calibrate_run(store, queue.run).to_dict()["people"]
    assert (people["n"], people["agreed"], people["settled"]) == (10, 6, 0)
    assert people["pairs"][0] == {"reviewers": ["ann", "bob"], "n": 10, "agreed": 7, "kappa": pytest.approx(0.4)}


def test_a_settlement_counts_until_the_labels_that_it_settled_change(store):
    queue = queue_of(store, [trial(0)])
    ann, bob, cy = (queue_for(queue, name) for name in ("ann", "bob", "cy"))

    def agreement():
        return calibrate_run(store, queue.run).figures["agreement"].value

    ann.answer("0", Answer("pass"))
    with pytest.raises(roadtest.InputError, match="nothing to settle"):
        ann.settle("0", Answer("fail"))
    bob.answer("0", Answer("fail"))
    assert agreement() == 0
    bob.settle("0", Answer("pass", note="the policy allows it"))
    bob.answer("0", Answer("fail", note="still"))
    cy.answer("0", Answer("fail"))
    assert agreement() == 1
    cy.answer("0", Answer("pass"))
    ann.answer("0", Answer("fail"))
    assert (agreement(), queue.labels.settlements()) == (0, {})


def test_a_second_tabs_empty_form_erases_no_note(store):
    queue = queue_of(store, [trial(0)])
    queue.answer("0", Answer("fail", "tool", "why"))
    label = queue.answer("0", Answer("pass"))
    assert (label.verdict, label.layer, label.note) == ("pass", "tool", "why")
