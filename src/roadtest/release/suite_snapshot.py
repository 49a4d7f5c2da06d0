"""What a run stores of its suite (tasks, gates, tools and versions), and reading that back."""

import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from roadtest.analysis.names import KeyPath, paths_named
from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.names import keys_in
from roadtest.core.run import Run, TaskInfo
from roadtest.core.values import MISSING, Json
from roadtest.grading import hard_cases
from roadtest.grading.grader import Fixtures
from roadtest.grading.judge.prompts import judge_version
from roadtest.store import Store
from roadtest.suite.spec.task import Task, input_digest
from roadtest.world.suite_loading import Suite


def commit_of(folder: Path) -> str | None:
    """The checked-out commit, with `-dirty` if tracked files differ from it. None outside a repository."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def describe_suite(run: Run, suite: Suite, tasks: Sequence[Task], planned: Mapping[str, int]) -> None:
    """Fills in a run's suite, tasks, gates and the versions that the suite decides."""
    run.suite, run.suite_path = suite.name, str(suite.path)
    run.tasks = {task.id: task_info(suite, task, planned[task.id]) for task in tasks if planned[task.id]}
    run.suite_tags = sorted({tag for task in suite.tasks for tag in task.tags})
    run.suite_tasks = [task.id for task in suite.tasks]
    run.extended_tasks = [task.id for task in suite.tasks if task.tier == "extended"]
    run.rule_names, run.declared_tools = _rule_names(suite, tasks)
    run.gates = suite.spec.gates.written()
    run.versions |= suite_versions(suite, tasks)


def _rule_names(suite: Suite, tasks: Sequence[Task]) -> tuple[dict[str, list[KeyPath]], list[str]]:
    """The tools that checks, bounds and faults name, each with its undeclared keys; and the declared tools."""
    declared = dict(suite.world.tools)
    named: defaultdict[str, set[KeyPath]] = defaultdict(set)
    checks = [inner for rule in suite.spec.rules for inner in rule.walk()]
    for task in tasks:
        declared |= suite.world.tools_for(task)
        checks += task.checks()
        for tool in (*task.forbidden_tools, *(fault.tool for fault in task.setup.faults if fault.tool)):
            named.setdefault(tool, set())
    for check in checks:
        for mention in check.evaluator.mentions():
            named[mention.tool].update(
                (("args", name) for name in mention.arguments),
                paths_named(mention.call.args, ("args",)),
                paths_named(mention.call.result, ("result",)),
            )
    for tool in named.keys() & declared.keys():
        parameters = set(keys_in(declared[tool].parameters))
        named[tool] = {path for path in named[tool] if path[-1] not in parameters}
    return {tool: sorted(paths) for tool, paths in sorted(named.items())}, sorted(declared)


def task_info(suite: Suite, task: Task, planned: int) -> TaskInfo:
    """Summarizes a task for gates and reports, which do not load the suite."""
    return TaskInfo(
        digest=task.digest,
        core_digest=None if task.core_digest == task.digest else task.core_digest,
        input_digest=input_digest(task.written()),
        planned=planned,
        utterances=len(task.user_utterances),
        intent=task.intent,
        tags=task.tags,
        tier=task.tier,
        weight=task.weight,
        must_pass=float(task.must_pass) or None,
        hard_cases=hard_cases(task, suite.world.tools_for(task), suite.spec.rules),
        place=suite.places.get(task.id),
    )


def suite_versions(suite: Suite, tasks: Sequence[Task]) -> dict[str, str]:
    """Returns the versions of the suite's commit, tasks, tools, fixture and judge, and those that it names itself."""
    judge = suite.spec.judge
    versions = {
        "git": commit_of(suite.folder),
        "tasks": digest({task.id: task.digest for task in tasks}) if tasks else None,
        "tools": suite.world.tools_version,
        "fixture": suite.world.source.version,
        "judge": judge_version(judge) if judge else None,
    }
    return {name: value for name, value in versions.items() if value} | suite.spec.versions


def task_attachments(suite: Suite, tasks: Sequence[Task]) -> dict[str, bytes]:
    """Returns the tasks and the tools as JSON, to be stored with a run."""
    return {"tasks": dumps([task.written() for task in tasks]), "tools": dumps(list(suite.world.tools.values()))}


def stored_tasks(store: Store, run: Run) -> dict[str, dict[str, Json]]:
    """The run's tasks as they were written then, by id."""
    return {task["id"]: task for task in loads(store.attachment(run, "tasks") or b"[]", list)}


def stored_fixtures(store: Store, run: Run) -> Fixtures:
    """Returns a function that loads one of the run's starting states by its digest, and caches the last few."""

    @lru_cache(maxsize=8)
    def find(key: str) -> Json:
        data = store.attachment(run, f"fixture:{key}")
        return MISSING if data is None else loads(data, object)

    return find
