"""The pages for blind review and for the history of labels, and the forms that change a label or a reviewer's name.

The review page shows only the trace and the task as written. It has no verdict, finding, gate decision, queue
breakdown or other person's label, since any of these could sway the reviewer.
"""

from typing import Any, Final

from starlette.responses import JSONResponse, Response

from roadtest.analysis.diagnosis import LAYER_NAMES
from roadtest.core.text import Text
from roadtest.production.review.queue import Answer, Queue
from roadtest.release.suite_snapshot import stored_tasks
from roadtest.store.labels import Action, disagree
from roadtest.store.reviewers import adopt_nameless_labels
from roadtest.ui.report.criteria import requirements
from roadtest.ui.report.judge_pages import reviewer_name
from roadtest.ui.report.words import Badge
from roadtest.ui.server.viewer.identity import Identity, start_anew
from roadtest.ui.server.viewer.page_request import PageRequest, Paging

OPINIONS: Final = {
    "pass": Badge(Text("Pass", "通过"), "good"),
    "fail": Badge(Text("Fail", "不通过"), "bad"),
    "unsure": Badge(Text("Unsure", "不确定"), "warn"),
}
_ACTIONS: Final[dict[Action, Text]] = {
    "create": Text("Labelled", "标注"),
    "edit": Text("Edited", "修改"),
    "delete": Text("Deleted", "删除"),
    "import": Text("Imported", "导入"),
    "rename": Text("Renamed", "改名"),
    "settle": Text("Settled", "裁定"),
    "reopen": Text("Settlement withdrawn", "撤销裁定"),
}
_CHANGES_PER_PAGE: Final = 100


def render_for_reviewer(request: PageRequest, identity: Identity, template: str, **values: Any) -> Response:
    """Renders a page that uses the macros of `labels.html`."""
    values |= {"opinions": OPINIONS, "layers": LAYER_NAMES, "actions": _ACTIONS, "reviewer_name": reviewer_name}
    return identity.remember(request.render(template, reviewer=identity.reviewer, **values))


def render_trial(request: PageRequest, template: str, **values: Any) -> Response:
    """Renders a trial's page, adding what `trial_labels.html` shows."""
    identity, trial = Identity(request), values["trial"].id
    queue = Queue(request.store, request.run, identity.reviewer)
    labels = queue.labels.of(trial)
    return render_for_reviewer(
        request,
        identity,
        template,
        labels=labels,
        is_disputed=disagree(labels),
        settlement=queue.labels.settlements().get(trial),
        history=queue.labels.history(trial, limit=_CHANGES_PER_PAGE),
        is_unanswered=bool(queue.unanswered([trial])),
        **values,
    )


def go_on(request: PageRequest, identity: Identity, address: str) -> Response:
    """Answers a saved form with the next page. The page's script asks for its address, to be sure of the save."""
    wants_address = request.http_request.headers.get("accept") == "application/json"
    return identity.remember(JSONResponse({"next": address}) if wants_address else request.redirect(address))


def queues_page(request: PageRequest) -> Response:
    return render_for_reviewer(request, Identity(request), "queues.html", runs=request.store.runs(30))


def review_page(request: PageRequest) -> Response:
    """Shows the next waiting trial or, as after Back, the one that `trial` names with the reviewer's answer to it."""
    run, skip, identity = request.run, request.number("skip", 0), Identity(request)
    queue = Queue(request.store, run, identity.reviewer)
    earlier = queue.labels.by(identity.reviewer.name, request.query["trial"]) if "trial" in request.query else None
    waiting = [earlier.trial] if earlier else queue.waiting(1, skip)
    trial = queue.blind(waiting[0]) if waiting else None
    task = stored_tasks(request.store, run).get(trial.task, {}) if trial and trial.task else {}
    own = queue.labels.by(identity.reviewer.name, request.query["answered"]) if "answered" in request.query else None
    page = render_for_reviewer(
        request,
        identity,
        "review.html",
        run=run,
        trial=trial,
        earlier=earlier,
        requirements=requirements(task),
        progress=queue.progress(),
        skip=skip,
        answered=(own, request.trial(run, own.trial)) if own else None,
        nameless=sum(not each.reviewer for each in queue.labels.all()),
    )
    page.headers["Cache-Control"] = "no-store"  # Back must not offer an answered trial as a new one
    return page


def history_page(request: PageRequest) -> Response:
    identity = Identity(request)
    queue = Queue(request.store, request.run, identity.reviewer)
    paging = Paging(request.number("page", 1), _CHANGES_PER_PAGE, queue.labels.history_length())
    history = queue.labels.history(limit=paging.size, offset=paging.offset)
    hidden = queue.unanswered({each.trial for each in history})
    values = {"run": request.run, "history": history, "hidden": hidden, "paging": paging}
    return render_for_reviewer(request, identity, "history.html", **values)


def answer(request: PageRequest) -> Response:
    """Saves a blind label, and moves on to the next trial."""
    identity, skip, trial, given = Identity(request), request.number("skip", 0), _trial_id(request), _answer(request)
    Queue(request.store, request.run, identity.for_writing()).answer(trial, given, skipped=skip, shown=_shown(request))
    return go_on(request, identity, request.urls.run(request.run, "review", answered=trial, skip=skip or None))


def label(request: PageRequest) -> Response:
    """Saves a label from a trial's own page. It is not blind, since that page shows the verdict."""
    identity, trial, given = Identity(request), _trial_id(request), _answer(request)
    Queue(request.store, request.run, identity.for_writing()).answer(trial, given, blind=False, shown=_shown(request))
    return go_on(request, identity, _page_of_the_form(request, trial))


def delete_label(request: PageRequest) -> Response:
    """Deletes the reviewer's own label of a trial, or the one of the reviewer whom `of` names."""
    identity, trial = Identity(request), _trial_id(request)
    queue = Queue(request.store, request.run, identity.for_writing())
    queue.delete(trial, request.query.get("of", queue.reviewer.name))
    return go_on(request, identity, _page_of_the_form(request, trial))


def settle(request: PageRequest) -> Response:
    identity, trial, given = Identity(request), _trial_id(request), _answer(request)
    Queue(request.store, request.run, identity.for_writing()).settle(trial, given)
    return go_on(request, identity, _page_of_the_form(request, trial))


def reopen(request: PageRequest) -> Response:
    identity, trial = Identity(request), _trial_id(request)
    queue = Queue(request.store, request.run, identity.for_writing())
    queue.labels.reopen(trial, queue.reviewer.name)
    return go_on(request, identity, _page_of_the_form(request, trial))


def adopt_labels(request: PageRequest) -> Response:
    """Makes the run's labels that name nobody the reviewer's own."""
    identity = Identity(request)
    adopt_nameless_labels(request.store, request.run, identity.for_writing())
    return go_on(request, identity, request.urls.run(request.run, "review"))


def set_name(request: PageRequest) -> Response:
    """Names the browser's reviewer, or with `anew` hands the browser to another one."""
    run = request.find(request.query["run"]) if "run" in request.query else None
    address = request.urls.run(run, "review") if run else request.urls.to("/review")
    if request.field("anew"):
        return start_anew(request, request.redirect(address))
    identity = Identity(request)
    identity.for_writing()
    return go_on(request, identity, address)


def draw_more(request: PageRequest) -> Response:
    Queue(request.store, request.run).draw_more(request.number("count", 1))
    return request.redirect(request.urls.run(request.run, "review"))


def _trial_id(request: PageRequest) -> str:
    return request.trial(request.run, request.required("trial")).id


def _answer(request: PageRequest) -> Answer:
    given = Answer(request.field("verdict"), request.field("layer"), request.field("note"))
    given.checked()  # before the form's name is stored
    return given


def _shown(request: PageRequest) -> Answer | None:
    """Returns the layer and note that the form held when its page was opened."""
    shown = Answer(request.field("verdict"), request.field("shown_layer"), request.field("shown_note"))
    return shown if "shown_note" in request.form else None


def _page_of_the_form(request: PageRequest, trial: str) -> str:
    if request.query.get("from") == "calibration":
        return request.urls.run(request.run, "calibration") + "#people"
    return request.urls.trial(request.run, trial) + "#labels"
