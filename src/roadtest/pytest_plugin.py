"""Shows a suite's tasks as pytest tests.

Every pytest session loads this module, so until a suite is asked for it imports nothing more and only adds options.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from roadtest.core import SUITE_FILE_NAMES

if TYPE_CHECKING:
    from roadtest.analysis import Report
    from roadtest.suite.spec.task import Task

_MAX_EXPLAINED = 3
"""How many of a task's failed trials its test explains."""


def _repeats(text: str) -> int | str:
    return text if text == "auto" else int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("roadtest").addoption
    add("--roadtest", metavar="SUITE", action="append", default=[], help="also test this suite: a file, or its folder")
    add("--roadtest-agent", metavar="NAME", help="may be left out if the suite has one")
    add("--roadtest-tier", choices=("smoke", "full", "extended"), help="by default, full")
    add(
        "--roadtest-repeats",
        metavar="K",
        type=_repeats,
        help="trials of each phrasing, or auto; by default the suite's",
    )
    add("--roadtest-baseline", metavar="RUN", help="compare with this run or baseline file")
    add("--roadtest-replay", metavar="RUN|FILE", help="reuse its model replies while the requests are equal")
    add("--roadtest-offline", action="store_true", help="with --roadtest-replay: make no live model call")
    add("--roadtest-record", metavar="FILE", help="also write the model calls to this file")
    add("--roadtest-concurrency", metavar="C", type=int, help="trials in flight at once")
    add("--roadtest-seed", metavar="S", type=int, help="seeds the world and session.seed")


def pytest_configure(config: pytest.Config) -> None:
    here = config.invocation_params.dir
    named = [here / arg.partition("::")[0] for arg in config.args]
    suites = [path for path in named if path.name in SUITE_FILE_NAMES]
    for given in config.option.roadtest:
        suites.append(_suite_file(here / given))
        config.args.append(str(suites[-1]))
    if not suites:
        return
    if config.getoption("dist", "no") != "no":
        raise pytest.UsageError("roadtest runs a suite's trials in parallel itself, and gates them together; pass -n 0")
    if len({path.resolve() for path in suites}) > 1 and (
        config.option.roadtest_record or config.option.roadtest_replay
    ):
        raise pytest.UsageError("a recording belongs to one suite; run pytest once for each")
    config.addinivalue_line("markers", "roadtest: a task of a roadtest suite, or its gate")
    config.pluginmanager.register(_Suites({path.resolve() for path in suites}), "roadtest-suites")


def _suite_file(path: Path) -> Path:
    from roadtest.core.errors import InputError
    from roadtest.suite.reading import suite_file

    try:
        return suite_file(path)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


class _Suites:
    """The hooks that apply once a suite has been asked for."""

    def __init__(self, paths: set[Path]) -> None:
        self._unseen = set(paths)
        self._paths = paths
        self._selected: dict[SuiteFile, list[str]] = {}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "SuiteFile | None":
        if (path := file_path.resolve()) not in self._paths:
            return None
        self._unseen.discard(path)
        return SuiteFile.from_parent(parent, path=file_path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Adds each suite's gate as a test. This comes after all selecting, so that nothing can deselect it."""
        files: dict[Path, SuiteFile] = {}
        for item in session.items:
            if isinstance(item, TaskItem):
                item.suite = files.setdefault(item.path, item.suite)  # a file named twice is collected twice
                self._selected.setdefault(item.suite, []).append(item.task)
        session.items += [GateItem.from_parent(suite, name="(gate)") for suite in self._selected]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        option = session.config.option
        if option.collectonly or option.setuponly or (session.testsfailed and not option.continue_on_collection_errors):
            return
        if self._unseen:
            pytest.exit(f"{min(self._unseen)} is in a folder that pytest ignores", pytest.ExitCode.USAGE_ERROR)
        for suite, tasks in self._selected.items():
            suite.run(tasks)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from rich.console import Console

        from roadtest.ui.report.run_pages import run_page
        from roadtest.ui.report.terminal import print_page

        for report in self._reports():
            text = io.StringIO()
            print_page(Console(file=text, width=100), run_page(report))
            terminalreporter.section("roadtest")
            for line in text.getvalue().splitlines():
                terminalreporter.line(line)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fails the session unless every gate passed, even if a conftest skipped the gate's test or xfailed it."""
        option = session.config.option
        if session.exitstatus != pytest.ExitCode.OK or option.collectonly or option.setuponly:
            return
        if any(suite.report is None or suite.report.gate.exit_code for suite in self._selected):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _reports(self) -> list["Report"]:
        return [suite.report for suite in self._selected if suite.report is not None]


class SuiteFile(pytest.File):
    report: "Report | None" = None
    explanations: dict[str | None, list[str]]
    """By task, why each of its first few failed trials failed."""

    def collect(self) -> Iterator["TaskItem"]:
        from roadtest.core.errors import InputError
        from roadtest.core.escape import one_line
        from roadtest.core.run import Selection
        from roadtest.release.suite_validation import open_suite

        try:
            with open_suite(self.path) as suite:
                tasks = suite.select(Selection(tier=self.config.option.roadtest_tier))
        except InputError as error:
            raise self.CollectError(str(error)) from None
        self._offered = {task.id for task in tasks}
        self.add_marker("roadtest")
        for task in tasks:
            yield TaskItem.from_parent(self, name=one_line(task.id), task=task, suite=self)

    def run(self, tasks: list[str]) -> None:
        """Runs the selected tasks together, before any test starts, so that no one test's time limit covers it."""
        from roadtest.core.errors import InputError
        from roadtest.running import run
        from roadtest.store import Store
        from roadtest.ui.report.timeline import explanation

        keys = ("agent", "tier", "repeats", "baseline", "replay", "offline", "record", "concurrency", "seed")
        settings = {key: self.config.getoption(f"roadtest_{key}") for key in keys}
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        chosen = () if set(tasks) == self._offered else tasks
        try:
            self.report = run(self.path, tasks=chosen, on_start=terminal and terminal.write_line, **settings)
        except InputError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        self.explanations = {}
        with Store(create=False) as store:
            for trial in store.trials(self.report.run, confirmations=False, failed=True):
                if len(texts := self.explanations.setdefault(trial.task, [])) < _MAX_EXPLAINED:
                    texts.append(f"{trial.id}: {trial.verdict}\n{explanation(self.report.run, trial, 'en')}")


class _Item(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class TaskItem(_Item):
    def __init__(self, *, task: "Task", suite: SuiteFile, **node: Any) -> None:
        super().__init__(**node)
        self.task, self.suite = task.id, suite
        # Keywords, not markers: a tag such as `timeout` or `skip` would set off the marker of that name.
        self.extra_keyword_matches.update(task.tags)

    def setup(self) -> None:
        """Makes the test an error, as pytest calls a failed setup, if trials are missing and none failed."""
        report = self.suite.report
        if report is not None and report.gate.status != "passed":
            result = report.tasks[self.task]
            if result.scored < (result.planned or 1) and result.passes == result.scored and not result.safety_events:
                self._fail(f"only {result.scored} of {result.planned} trials were scored")

    def runtest(self) -> None:
        """Shows what happened to the task. It fails only if the gate has not passed, since the gate alone decides."""
        report = _report_of(self.suite)
        result = report.tasks[self.task]
        summary = f"{result.scored - result.passes} of {result.scored} scored trials failed"
        if result.safety_events:
            summary += f"; safety events: {result.safety_events}"
        elif result.passes == result.scored:
            if result.scored >= (result.planned or 1):
                return
            summary = f"only {result.scored} of {result.planned} trials were scored"
        if report.gate.status == "passed":
            pytest.xfail(f"{summary}, which the gate allows")
        self._fail(summary)

    def _fail(self, summary: str) -> None:
        from roadtest.core.escape import visible

        pytest.fail(visible("\n\n".join([summary, *self.suite.explanations.get(self.task, [])])), pytrace=False)


class GateItem(_Item):
    def runtest(self) -> None:
        from roadtest.core.escape import visible

        gate = _report_of(self.parent).gate
        if gate.status != "passed":
            pytest.fail(visible(f"{gate.status}: " + "\n".join(map(str, gate.reasons))), pytrace=False)


def _report_of(suite: object) -> "Report":
    if not isinstance(suite, SuiteFile) or suite.report is None:
        pytest.fail("the suite was not run: another plugin has taken over pytest's test loop", pytrace=False)
    return suite.report
