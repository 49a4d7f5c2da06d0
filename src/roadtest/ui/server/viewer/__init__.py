"""The viewer's routes. Each page is a function of a `PageRequest`, and runs in a thread so as not to block intake."""

import re

from starlette.routing import Route

from roadtest.ui.server.viewer import calibration, compare, production, review, runs
from roadtest.ui.server.viewer.page_request import Page, endpoint

_PAGES: tuple[tuple[str, str, Page], ...] = (
    ("GET", "/", runs.runs_page),
    ("GET", "/runs", runs.runs_page),
    ("GET", "/compare", compare.runs_page),
    ("GET", "/compare/traces", compare.traces_page),
    ("GET", "/production", production.live_page),
    ("GET", "/review", review.queues_page),
    ("POST", "/reviewer", review.set_name),
    ("GET", "/runs/{run}", runs.run_page),
    ("GET", "/runs/{run}/trials/{trial:path}", runs.trial_page),
    ("GET", "/runs/{run}/report.html", runs.report_file),
    ("GET", "/runs/{run}/production", production.production_page),
    ("POST", "/runs/{run}/confirm", production.confirm),
    ("GET", "/runs/{run}/task", production.task_page),
    ("GET", "/runs/{run}/task.yaml", production.task_file),
    ("GET", "/runs/{run}/review", review.review_page),
    ("POST", "/runs/{run}/review", review.answer),
    ("POST", "/runs/{run}/draw", review.draw_more),
    ("POST", "/runs/{run}/label", review.label),
    ("POST", "/runs/{run}/unlabel", review.delete_label),
    ("POST", "/runs/{run}/settle", review.settle),
    ("POST", "/runs/{run}/reopen", review.reopen),
    ("POST", "/runs/{run}/adopt", review.adopt_labels),
    ("GET", "/runs/{run}/history", review.history_page),
    ("GET", "/runs/{run}/calibration", calibration.calibration_page),
    ("POST", "/runs/{run}/calibration", calibration.record_calibration),
    ("GET", "/runs/{run}/labels.csv", calibration.export_labels),
    ("POST", "/runs/{run}/labels", calibration.import_labels),
)


def routes() -> list[Route]:
    found = [Route(path, endpoint(page), methods=[method]) for method, path, page in _PAGES]
    for route in found:  # an id may hold a line break
        route.path_regex = re.compile(route.path_regex.pattern, re.DOTALL)
    return found
