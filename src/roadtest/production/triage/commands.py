"""`roadtest triage` and `roadtest promote`: find a run's bad cases, and turn a trial into a task."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count, islice
from pathlib import Path
from typing import Any, Final

from roadtest.analysis.traffic import (
    ALL_TIME,
    CurrentRules,
    Period,
    RuleCounts,
    TraceRules,
    count_rules,
    rules_of,
    start_of,
)
from roadtest.core.errors import InputError, suggest
from roadtest.core.escape import command
from roadtest.core.jsonio import loads
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text
from roadtest.core.tools import ToolInfo
from roadtest.core.trial import Trial
from roadtest.production.online import period_of
from roadtest.production.triage.clusters import Cluster, Clusters, Confirmations, cluster_id
from roadtest.production.triage.expectations import read_expectations
from roadtest.production.triage.failure_causes import failure_causes
from roadtest.production.triage.fields import fields_of
from roadtest.production.triage.promotion import Promotion, promotion_of
from roadtest.production.triage.redaction import redaction_key
from roadtest.production.triage.sampling import Draw, Sampler, stratum_of
from roadtest.production.triage.task_setup import TAG, BadCase
from roadtest.release.suite_snapshot import stored_fixtures, stored_tasks
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.suite.reading import suite_file
from roadtest.world.suite_loading import Suite

_MAX_OTHER_TRACES: Final = 2000


@dataclass(frozen=True, slots=True)
class Triage:
    run: Run
    traces: int
    clusters: list[Cluster]
    """Largest first."""
    sample: list[Draw] | None = None
    strata: int = 0
    """Of the ordinary traffic, sampled or not."""
    unchecked: int = 0
    """Traces with no known failure, but with a check that could not be evaluated, or not yet."""
    rules: RuleCounts = field(default_factory=RuleCounts)

    @property
    def bad(self) -> int:
        return sum(each.size for each in self.clusters)

    def to_dict(self) -> dict[str, Any]:
        sample = {} if self.sample is None else {"strata": self.strata, "sample": [d.to_dict() for d in self.sample]}
        return {
            "schema_version": 1,
            "run": {"id": self.run.id, "name": self.run.name},
            "traces": self.traces,
            "bad": self.bad,
            "unchecked": self.unchecked,
            "unchecked_rules": dict(self.rules.unchecked_by_rule),
            "pending": self.rules.pending,
            "clusters": [each.to_dict() for each in self.clusters],
            **sample,
        }


def triage(
    run: str = "latest",
    *,
    sample: int | None = None,
    seed: int = 0,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    store: Location = None,
) -> Triage:
    """A run's bad cases in clusters, and with `sample`, that many of its other traces, drawn by stratum."""
    period = period_of(since, until)
    with Store(store, create=False) as opened:
        return triage_of(opened, opened.find(run), period, sample=sample, seed=seed)


def triage_of(store: Store, run: Run, period: Period = ALL_TIME, *, sample: int | None = None, seed: int = 0) -> Triage:
    """Clusters the bad cases of a period. Reads every trial once, a page at a time."""
    if sample is not None and sample < 1:
        raise InputError(
            Text(f"a sample needs at least 1 trace, not {sample}", f"抽样至少需要 1 条轨迹，而不是 {sample}")
        )
    tools, confirmations = _stored_tools(store, run), Confirmations(store, run)
    clusters, sampler, current = Clusters(), Sampler(sample or 0, seed), CurrentRules()
    traces, ordinary, unchecked, labelled = Counter[TraceRules](), Counter[TraceRules](), 0, set[str | None]()
    for trial in store.trials(run, confirmations=False):
        rules = rules_of(trial)
        current.see(trial, rules)
        if trial.id in confirmations.trials:
            labelled.add(cluster_of(trial, tools))
        if not period.holds(start_of(trial)):
            continue
        traces[rules] += 1
        if causes := failure_causes(trial, tools):
            clusters.add(trial, causes)
        elif any(each.unevaluated for each in trial.findings):
            unchecked += 1
        else:
            ordinary[rules] += 1
            if sample:
                sampler.add(trial.id, stratum_of(trial, tools))
    found = [
        replace(each, confirmed=each.id in labelled or confirmations.holds_for(each))
        for each in clusters.largest_first()
    ]
    unchecked += count_rules(ordinary, current).unchecked  # received before a rule was there
    draws = sampler.draws() if sample else None
    return Triage(run, traces.total(), found, draws, sampler.strata, unchecked, count_rules(traces, current))


def confirm_cluster(store: Store, run: Run, trial: Trial) -> None:
    """Records that the cluster of a trial has been confirmed. The trial must be labelled `fail` as well."""
    if cluster := cluster_of(trial, _stored_tools(store, run)):
        Confirmations(store, run).record(cluster, trial.id)


def cluster_of(trial: Trial, tools: dict[str, ToolInfo]) -> str | None:
    causes = failure_causes(trial, tools)
    return cluster_id(causes[0]) if causes else None


def _stored_tools(store: Store, run: Run) -> dict[str, ToolInfo]:
    return {each.name: each for each in loads(store.attachment(run, "tools") or b"[]", list[ToolInfo])}


@dataclass(frozen=True, slots=True)
class Promoted:
    promotion: Promotion
    file: Path | None = None
    """None if the recorded behaviour would pass the task, which is then not written."""
    new: bool = False
    in_suite: bool = False
    """Whether the suite's `tasks` include the file."""
    commands: tuple[str, ...] = ()
    """The commands that run the bad cases, and then the full set."""

    def to_dict(self) -> dict[str, Any]:
        file = self.file and self.file.as_posix()
        found = {"file": file, "in_suite": self.in_suite, "commands": list(self.commands)}
        return {"schema_version": 1, **self.promotion.to_dict(), **found}


def promote(
    run: str,
    trial: str,
    *,
    out: str | os.PathLike[str],
    suite: SuitePath | None = None,
    expect: Sequence[str] = (),
    keep: Sequence[str] = (),
    store: Location = None,
    lang: Lang = "en",
) -> Promoted:
    """Writes a trial into the folder `out` as a task, if the recorded behaviour fails that task.

    `expect` holds checks, in YAML, that say what should have happened. `keep` names fields or tools whose values
    stay, unless they are personal. `lang` is the language of what roadtest writes in the file.
    """
    with Store(store, create=False) as opened:
        found = opened.find(run)
        chosen = opened.trial(found, trial)
        with _suite_of(found, suite) as loaded:
            promotion = propose_task(opened, found, chosen, loaded, expect, keep, lang)
    if not promotion.failures:
        return Promoted(promotion)

    def named(id: str) -> Promotion:
        return replace(promotion, task=promotion.task.model_copy(update={"id": id}))

    file, new = _write_task(
        Path(out), promotion.task.id, lambda id: named(id).text(lang), loaded.places if loaded else {}
    )
    return Promoted(named(file.stem), file, new, _takes_in(loaded, file, new), _commands(found, loaded))


def propose_task(
    store: Store,
    run: Run,
    trial: Trial,
    suite: Suite | None = None,
    expect: Sequence[str] = (),
    keep: Sequence[str] = (),
    lang: Lang = "en",
) -> Promotion:
    """Builds the task that `promote` would write. Raises `InputError` for a trial that cannot become a task."""
    names = {name for each in fields_of(trial.trace) for name in (each.tool, *each.path)}
    if unknown := next((name for name in keep if name not in names), None):
        raise InputError(
            f"--keep: the trace's calls have no field or tool {unknown!r}{suggest(unknown, sorted(names))}"
        )
    with nullcontext(suite) if suite else _suite_of(run, None) as loaded:
        case = BadCase(
            run=run,
            trial=trial,
            key=redaction_key(store.database.name),
            fixtures=stored_fixtures(store, run),
            suite=loaded,
            task=stored_tasks(store, run).get(trial.task or ""),
            others=[each.trace for each in islice(store.trials(run), _MAX_OTHER_TRACES) if each.id != trial.id],
            expect=read_expectations(expect, loaded, trial.trace),
            keep=keep,
            lang=lang,
        )
        return promotion_of(case)


def _write_task(folder: Path, id: str, text_for: Callable[[str], str], taken: Mapping[str, str]) -> tuple[Path, bool]:
    """Writes a task's file, and returns its path and whether it is new. If the id is taken, it gets a number."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (id if number == 1 else f"{id}-{number}" for number in count(1)):
            path, data = folder / f"{name}.yaml", text_for(name).encode("utf-8", "backslashreplace")
            if path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == data:
                return path, False
            if name not in taken and not path.exists():
                with path.open("xb") as file:
                    file.write(data)
                break
    except OSError as error:
        raise InputError(f"cannot write a task into the folder {folder}: {error.strerror}") from None
    return path, True


@contextmanager
def _suite_of(run: Run, given: SuitePath | None) -> Iterator[Suite | None]:
    """Opens the suite that is given, or else the run's, or else the current folder's."""
    if given is None and run.suite_path and Path(run.suite_path).is_file():
        given = run.suite_path
    if given is None:
        with suppress(InputError):
            given = suite_file(Path())
    with nullcontext() if given is None else open_suite(given, run.agent) as suite:
        yield suite


def _takes_in(suite: Suite | None, file: Path, new: bool) -> bool:
    """Whether the suite's `tasks` include the file. Removes a new file with which the suite no longer loads."""
    if suite is None:
        return False
    try:
        with open_suite(suite.path) as again:
            return file.stem in again.places
    except InputError as error:
        if new:
            file.unlink()
        raise InputError(*error.problems, "the suite does not load with the new task, so it was not kept") from None


def _commands(run: Run, suite: Suite | None) -> tuple[str, ...]:
    where: list[str] = []
    if suite is not None and suite.path != Path.cwd() / "roadtest.yaml":
        path = suite.folder if suite.path.name == "roadtest.yaml" else suite.path
        where.append(f"./{path.relative_to(Path.cwd()).as_posix()}" if path.is_relative_to(Path.cwd()) else str(path))
    if suite is not None and len(agents := list(suite.spec.agents)) > 1:
        where += ["--agent", run.agent if run.agent in agents else agents[0]]
    return command("run", *where, "--tag", TAG), command("run", *where)
