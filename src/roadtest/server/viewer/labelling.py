"""What a run's labels come to: the calibration, and the labels out and in as a sheet."""

import io
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from starlette.datastructures import UploadFile
from starlette.responses import Response

from roadtest.api.judging import calibrate_run
from roadtest.core.errors import InputError
from roadtest.core.text import Text
from roadtest.report.judge_pages import figure_table
from roadtest.review.calibration import Subject, calibration
from roadtest.review.queue import Queue
from roadtest.review.run_sample import run_sample
from roadtest.review.sheets import read_labels, write_labels
from roadtest.server.viewer.reviewing import OPINIONS, reviewer_of
from roadtest.server.viewer.visit import Paging, Visit, download
from roadtest.spec.gates import Gates

_SUBJECTS: Final[dict[Subject, Text]] = {
    "verdict": Text("The whole verdict", "整体判定"),
    "judge": Text("The judge", "评审模型"),
    "rules": Text("Programmed checks", "程序检查"),
}
_PARTS: Final = {
    "random": Text("Drawn at random", "随机抽取"),
    "unsure": Text("The judge was unsure", "评审模型不确定"),
    "conflict": Text("Rules against the judge", "规则与评审模型冲突"),
    "high_risk": Text("High risk", "高风险"),
}
_PAGE: Final = 50


def calibration_page(visit: Visit) -> Response:
    """It stores nothing. `record` does."""
    run = visit.run
    queue, bar = Queue(visit.store, run), Gates.model_validate(run.gates).trust
    subject = visit.choice("of", _SUBJECTS) or ("verdict" if run.judge_calibrated is None else "judge")
    result = calibration(run_sample(queue, subject), bar)
    paging = Paging(visit.number("page", 1), _PAGE, len(result.disagreements))
    return visit.render(
        "calibration.html",
        run=run,
        result=result,
        bar=bar,
        table=figure_table(_SUBJECTS[subject], result.figures),
        disagreements=result.disagreements[paging.offset : paging.offset + paging.size],
        paging=paging,
        progress=queue.progress(),
        loaded=[visit.number(name, 0) for name in ("added", "changed", "unchanged")]
        if "added" in visit.query
        else None,
        subjects=_SUBJECTS,
        parts=_PARTS,
        opinions=OPINIONS,
    )


def record(visit: Visit) -> Response:
    calibrate_run(visit.store, visit.run, of="judge")
    return visit.redirect(visit.urls.run(visit.run, "calibration", recorded=1))


def export(visit: Visit) -> Response:
    out = io.StringIO()
    write_labels(out, Queue(visit.store, visit.run))
    return download(out.getvalue(), f"labels-{visit.run.id}.csv", "text/csv")


def load(visit: Visit) -> Response:
    queue, upload = Queue(visit.store, visit.run), visit.form.get("file")
    if not isinstance(upload, UploadFile) or not upload.filename:
        raise InputError("choose a CSV or xlsx file of labels")
    with TemporaryDirectory() as folder:
        path = Path(folder, "labels.xlsx" if upload.filename.lower().endswith(".xlsx") else "labels.csv")
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        try:
            done = read_labels(path, queue, reviewer_of(visit))
        except InputError as error:
            named = (replace(each, file=each.file and upload.filename) for each in error.problems)
            raise type(error)(*named) from None
    counts = {"added": done.added, "changed": done.changed, "unchanged": done.unchanged}
    return visit.redirect(visit.urls.run(visit.run, "calibration", **counts))
