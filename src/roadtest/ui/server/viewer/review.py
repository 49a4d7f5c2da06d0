"""The pages for blind review, for calibration against labels, and for exporting and importing labels.

The review page shows only the trace and the task as written. It has no verdict, finding, gate decision or queue
breakdown, since any of these could reveal why the trial was chosen.
"""

import io
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final
from urllib.parse import quote, unquote

from starlette.datastructures import UploadFile
from starlette.responses import Response

from roadtest.analysis.diagnosis import LAYER_NAMES
from roadtest.core.errors import InputError
from roadtest.core.text import Text
from roadtest.core.values import show
from roadtest.production.review.calibrate import calibrate_run
from roadtest.production.review.figures import Subject, calibration
from roadtest.production.review.label_sheets import read_labels, write_labels
from roadtest.production.review.queue import Answer, Queue
from roadtest.production.review.samples import run_sample
from roadtest.release.suite_snapshot import stored_tasks
from roadtest.suite.spec.suite import Gates
from roadtest.ui.report.judge_pages import figure_table
from roadtest.ui.report.words import Badge
from roadtest.ui.server.viewer.page_request import PageRequest, Paging, download

OPINIONS: Final = {
    "pass": Badge(Text("Pass", "通过"), "good"),
    "fail": Badge(Text("Fail", "不通过"), "bad"),
    "unsure": Badge(Text("Unsure", "不确定"), "warn"),
}
_COOKIE: Final = "roadtest_reviewer"
_REQUIREMENTS: Final = {
    "success_criteria": Text("Success criteria", "成功标准"),
    "reference": Text("Reference solution", "参考解"),
    "rules": Text("Rules", "规则"),
    "forbidden_tools": Text("Forbidden tools", "禁用的工具"),
}


_SUBJECTS: Final[dict[Subject, Text]] = {
    "verdict": Text("The whole verdict", "整体判定"),
    "judge": Text("The judge", "评审模型"),
    "rules": Text("Programmed checks", "程序检查"),
}
_QUEUE_PARTS: Final = {
    "random": Text("Drawn at random", "随机抽取"),
    "unsure": Text("The judge was unsure", "评审模型不确定"),
    "conflict": Text("Rules against the judge", "规则与评审模型冲突"),
    "high_risk": Text("High risk", "高风险"),
}
_DISAGREEMENTS_PER_PAGE: Final = 50


def reviewer_of(request: PageRequest) -> str:
    """Returns the reviewer's name that this browser last submitted."""
    return unquote(request.http_request.cookies.get(_COOKIE, ""))


def form_values(request: PageRequest) -> dict[str, Any]:
    return {"opinions": OPINIONS, "layers": LAYER_NAMES, "reviewer": reviewer_of(request)}


def queues_page(request: PageRequest) -> Response:
    return request.render("queues.html", runs=request.store.runs(30))


def review_page(request: PageRequest) -> Response:
    run, skip = request.run, request.number("skip", 0)
    queue = Queue(request.store, run)
    waiting = queue.waiting(1, skip)
    trial = queue.blind(waiting[0]) if waiting else None
    task = stored_tasks(request.store, run).get(trial.task, {}) if trial and trial.task else {}
    labels = queue.labels.of(request.query["answered"]) if "answered" in request.query else []
    return request.render(
        "review.html",
        run=run,
        trial=trial,
        requirements={title: _lines(task[key]) for key, title in _REQUIREMENTS.items() if task.get(key)},
        progress=queue.progress(),
        skip=skip,
        answered=(labels[-1], request.trial(run, labels[-1].trial)) if labels else None,
        **form_values(request),
    )


def _lines(requirements: Any) -> list[str]:
    if isinstance(requirements, dict):  # the reference: its calls, then its answer
        requirements = [
            *requirements.get("calls", ()),
            *({key: v} for key, v in requirements.items() if key != "calls"),
        ]
    return [_line(each) for each in requirements]


def _line(requirement: object) -> str:
    if isinstance(requirement, dict):
        return ", ".join(f"{key}: {_line(v) if isinstance(v, str) else show(v, 600)}" for key, v in requirement.items())
    return str(requirement)


def answer(request: PageRequest) -> Response:
    """Saves a blind label, and moves on to the next trial."""
    skip = request.number("skip", 0)
    trial = _save(request, blind=True)
    return _redirect_remembering_name(
        request, request.urls.run(request.run, "review", answered=trial, skip=skip or None)
    )


def label(request: PageRequest) -> Response:
    """Saves a label from a trial's own page. It is not blind, since that page shows the verdict."""
    return _redirect_remembering_name(request, request.urls.trial(request.run, _save(request, blind=False)) + "#labels")


def draw_more(request: PageRequest) -> Response:
    Queue(request.store, request.run).draw_more(request.number("count", 1))
    return request.redirect(request.urls.run(request.run, "review"))


def _save(request: PageRequest, *, blind: bool) -> str:
    trial = request.trial(request.run, request.required("trial")).id
    given = Answer(request.field("verdict"), request.field("layer"), request.field("note"), request.field("reviewer"))
    return Queue(request.store, request.run).answer(trial, given, blind=blind).trial


def _redirect_remembering_name(request: PageRequest, address: str) -> Response:
    response, name = request.redirect(address), " ".join(request.field("reviewer").split())
    response.set_cookie(_COOKIE, quote(name, errors="replace"), 365 * 86400, httponly=True, samesite="lax")
    return response


def calibration_page(request: PageRequest) -> Response:
    """Shows how well the automatic verdicts agree with the labels, without storing the result."""
    run = request.run
    queue, bar = Queue(request.store, run), Gates.model_validate(run.gates).trust
    subject = request.choice("of", _SUBJECTS) or ("verdict" if run.judge_calibrated is None else "judge")
    result = calibration(run_sample(queue, subject), bar)
    paging = Paging(request.number("page", 1), _DISAGREEMENTS_PER_PAGE, len(result.disagreements))
    return request.render(
        "calibration.html",
        run=run,
        result=result,
        bar=bar,
        table=figure_table(_SUBJECTS[subject], result.figures),
        disagreements=result.disagreements[paging.offset : paging.offset + paging.size],
        paging=paging,
        progress=queue.progress(),
        loaded=[request.number(name, 0) for name in ("added", "changed", "unchanged")]
        if "added" in request.query
        else None,
        subjects=_SUBJECTS,
        parts=_QUEUE_PARTS,
        opinions=OPINIONS,
    )


def record_calibration(request: PageRequest) -> Response:
    """Stores the judge's calibration with the run."""
    calibrate_run(request.store, request.run, of="judge")
    return request.redirect(request.urls.run(request.run, "calibration", recorded=1))


def export_labels(request: PageRequest) -> Response:
    out = io.StringIO()
    write_labels(out, Queue(request.store, request.run))
    return download(out.getvalue(), f"labels-{request.run.id}.csv", "text/csv")


def import_labels(request: PageRequest) -> Response:
    queue, upload = Queue(request.store, request.run), request.form.get("file")
    if not isinstance(upload, UploadFile) or not upload.filename:
        raise InputError("choose a CSV or xlsx file of labels")
    with TemporaryDirectory() as folder:
        path = Path(folder, "labels.xlsx" if upload.filename.lower().endswith(".xlsx") else "labels.csv")
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        try:
            done = read_labels(path, queue, reviewer_of(request))
        except InputError as error:
            named = (replace(each, file=each.file and upload.filename) for each in error.problems)
            raise type(error)(*named) from None
    counts = {"added": done.added, "changed": done.changed, "unchanged": done.unchanged}
    return request.redirect(request.urls.run(request.run, "calibration", **counts))
