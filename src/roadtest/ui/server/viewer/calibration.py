"""The calibration page: agreement with people and between them, recording it, and labels as a sheet."""

import io
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from starlette.datastructures import UploadFile
from starlette.responses import Response

from roadtest.core.errors import InputError
from roadtest.core.escape import command
from roadtest.core.text import Text
from roadtest.production.review.calibrate import calibrate_run, preview
from roadtest.production.review.figures import Subject
from roadtest.production.review.label_sheets import read_labels, write_labels
from roadtest.production.review.people import disputes
from roadtest.production.review.queue import Queue
from roadtest.release.calibration_records import with_current_trust
from roadtest.suite.spec.suite import Gates
from roadtest.ui.report.judge_pages import figure_table, people_table
from roadtest.ui.server.viewer.identity import Identity
from roadtest.ui.server.viewer.page_request import PageRequest, Paging, download
from roadtest.ui.server.viewer.review import go_on, render_for_reviewer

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
_ROWS_PER_PAGE: Final = 50
_IMPORT_COUNTS: Final = ("added", "changed", "unchanged", "outdated")


def calibration_page(request: PageRequest) -> Response:
    """Shows how well the automatic verdicts agree with the labels, without recording the result."""
    run, identity = with_current_trust(request.store, request.run), Identity(request)
    queue = Queue(request.store, run, identity.reviewer)
    subject = request.choice("of", _SUBJECTS) or ("verdict" if run.judge_calibrated is None else "judge")
    result, labels = preview(queue, subject), queue.labels.all()
    disputed = disputes(queue.labels)
    paging = Paging(request.number("page", 1), _ROWS_PER_PAGE, max(len(result.disagreements), len(disputed)))
    page = slice(paging.offset, paging.offset + paging.size)
    return render_for_reviewer(
        request,
        identity,
        "calibration.html",
        run=run,
        result=result,
        bar=Gates.model_validate(run.gates).trust,
        table=figure_table(_SUBJECTS[subject], result.figures),
        people=people_table(result.people) if result.people else None,
        disagreements=result.disagreements[page],
        disputes=disputed[page],
        hidden=queue.unanswered({each.trial for each in labels}),
        paging=paging,
        progress=queue.progress_of(None),
        own=queue.progress(),
        reviewers={name: queue.progress_of(name) for name in sorted({each.reviewer for each in labels})},
        loaded=[request.number(name, 0) for name in _IMPORT_COUNTS] if "added" in request.query else None,
        write_file=command("calibrate", run.id, "--out", run.judge_file or ""),
        subjects=_SUBJECTS,
        parts=_QUEUE_PARTS,
    )


def record_calibration(request: PageRequest) -> Response:
    calibrate_run(request.store, request.run, of="judge")
    return request.redirect(request.urls.run(request.run, "calibration", recorded=1))


def export_labels(request: PageRequest) -> Response:
    out = io.StringIO()
    write_labels(out, Queue(request.store, request.run))
    return download(out.getvalue(), f"labels-{request.run.id}.csv", "text/csv")


def import_labels(request: PageRequest) -> Response:
    run, identity, upload = request.run, Identity(request), request.form.get("file")
    if not isinstance(upload, UploadFile) or not upload.filename:
        raise InputError(Text("choose a CSV or xlsx file of labels", "请选择 CSV 或 xlsx 格式的标注文件"))
    with TemporaryDirectory() as folder:
        path = Path(folder, "labels")
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        try:
            done = asdict(read_labels(path, Queue(request.store, run, identity.for_writing())))
        except InputError as error:
            named = (replace(each, file=each.file and upload.filename) for each in error.problems)
            raise type(error)(*named) from None
    return go_on(request, identity, request.urls.run(run, "calibration", **{key: done[key] for key in _IMPORT_COUNTS}))
