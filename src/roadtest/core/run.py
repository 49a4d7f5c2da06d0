"""The record of a run: its settings, its tasks and its versions. These structs are also the stored format."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, field

from roadtest.core.text import Text
from roadtest.core.trace import Record

Tier = Literal["smoke", "full", "extended"]
RunStatus = Literal["running", "complete", "interrupted", "stopped"]
"""`stopped` means that a cost cap ended the run. A killed run stays `running`."""

TIERS: tuple[Tier, ...] = ("smoke", "full", "extended")
"""Each tier includes the ones before it."""


class TaskInfo(Record, kw_only=True):
    """What gates and reports need to know of a task."""

    digest: str
    core_digest: str | None = None
    """The digest without the task's notes, if it has any. Editing a note does not make it another task."""
    input_digest: str | None = None
    """The digest of what the agent was given when this run's traces were recorded."""
    planned: int
    utterances: int = 1
    intent: str | None = None
    tags: list[str] = []
    tier: Tier = "full"
    weight: float = 1.0
    must_pass: float | None = None
    """The share of its trials that must pass."""
    hard_cases: list[str] = []
    """Which of `missing_detail`, `refusal`, `fault`, `injection` and `multi_tool` it exercises."""
    reference_error: str | None = None
    """Why its reference solution fails, if it does."""
    place: str | None = None
    """Where the task is written, as `file:line`."""


class Selection(Record, kw_only=True):
    """Which of the suite's tasks a run takes. An empty list does not filter."""

    tier: Tier | None = None
    tags: list[str] = []
    tasks: list[str] = []
    trials: list[str] = []
    """Trial ids, to run only these."""
    shard: tuple[int, int] | None = None

    def takes(self, task: str, tags: list[str], tier: Tier) -> bool:
        """Whether a task with this id, these tags and this tier is selected, in any shard."""
        named = self.tasks or [trial.rsplit(".", 2)[0] for trial in self.trials]
        if (named and task not in named) or (self.tags and set(self.tags).isdisjoint(tags)):
            return False
        return TIERS.index(tier) <= TIERS.index(self.tier or (TIERS[-1] if named else "full"))


class ImportGap(Struct, kw_only=True, frozen=True, omit_defaults=True):
    """A reason why an imported run cannot pass, whatever its trials show. The gate reports each one."""

    kind: Literal[
        "unfinished_file",
        "unfinished_run",
        "unfinished_grading",
        "missing_lines",
        "missing_shards",
        "no_run_record",
        "source_blocked",
        "source_undecided",
    ]
    name: str = ""
    """The file, the exported run or the shards that it is about."""
    count: int = 0
    """The number of missing lines, or the size of an unfinished file in bytes."""
    digest: str = ""
    """A hash of an unfinished file's first bytes, by which the file is recognised under another path."""

    @property
    def blocks(self) -> bool:
        """Whether it blocks the run. Any other gap leaves the run undecided."""
        return self.kind == "source_blocked"

    @property
    def lacks_trials(self) -> bool:
        return self.kind in ("unfinished_file", "unfinished_run", "missing_lines", "missing_shards")

    @property
    def text(self) -> Text:
        """What is wrong."""
        wording = _GAP_TEXTS[self.kind][0]
        return Text(*(each.format(name=self.name, count=self.count) for each in (wording.en, wording.zh)))

    @property
    def next_step(self) -> Text:
        """The step that closes the gap."""
        return _GAP_TEXTS[self.kind][1]


_GAP_TEXTS = {
    "unfinished_file": (
        Text("{name} has not been read to its end", "{name} 尚未读完"),
        Text("import it again under the same name", "请用同一名称重新导入"),
    ),
    "unfinished_run": (
        Text("an import by an older roadtest did not finish", "旧版 roadtest 的一次导入没有完成"),
        Text("import all the files again under a new name", "请用新名称重新导入全部文件"),
    ),
    "unfinished_grading": (
        Text("the changed suite has not yet graded every stored trace", "已存的轨迹尚未全部按修改后的套件评分"),
        Text("import again under the same name", "请用同一名称重新导入"),
    ),
    "missing_lines": (
        Text("the export of run {name} lacks {count} of its lines", "运行 {name} 的导出缺少 {count} 行"),
        Text("import the whole export", "请导入完整的导出文件"),
    ),
    "missing_shards": (
        Text("these shards are missing: {name}", "缺少以下分片：{name}"),
        Text("import their exports under the same name", "请用同一名称导入它们的导出文件"),
    ),
    "no_run_record": (
        Text(
            "{name} was exported by an older roadtest, without its run's gates and trial count",
            "{name} 是旧版 roadtest 的导出，不含所属运行的门禁和试验数",
        ),
        Text("export the run again, and import it under a new name", "请重新导出该运行，并用新名称导入"),
    ),
    "source_blocked": (
        Text("run {name}, one of those imported together, was blocked", "一并导入的运行 {name} 已被阻止"),
        Text("import it under a name of its own", "请用单独的名称导入它"),
    ),
    "source_undecided": (
        Text("run {name}, one of those imported together, was undecided", "一并导入的运行 {name} 尚无结论"),
        Text("import it under a name of its own", "请用单独的名称导入它"),
    ),
}
"""What each kind of gap means, and its next step."""


def _new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"


def now_text() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


class Run(Record, kw_only=True):
    """One agent's run of a suite, or one set of traces that were imported, received or graded again."""

    kind: Literal["run", "grade", "import", "live"]
    status: RunStatus
    id: str = field(default_factory=_new_id)
    name: str | None = None
    created_at: str = field(default_factory=now_text)
    finished_at: str | None = None
    suite: str | None = None
    suite_path: str | None = None
    """The suite's absolute path."""
    agent: str | None = None
    planned: int | None = None
    """The number of trials that the run should have. None for imported and received traces."""
    repeats: int | None = None
    max_repeats: int | None = None
    """The most repeats that `--repeats auto` may give a task. None for a fixed number of repeats."""
    seed: int | None = None
    concurrency: int | None = None
    selection: Selection = field(default_factory=Selection)
    tasks: dict[str, TaskInfo] = {}
    """The selected tasks. An imported trial may name a task that is not here."""
    suite_tags: list[str] = []
    """Every tag in the suite, selected or not, to tell a skipped threshold from a misspelt one."""
    suite_tasks: list[str] | None = None
    """Every task in the suite, selected or not, to tell a task that was left out from one that is gone."""
    extended_tasks: list[str] = []
    """Those of `suite_tasks` that only the extended tier takes."""
    rule_names: dict[str, list[tuple[str, ...]]] = {}
    """The tools that checks, bounds and faults name, each with the undeclared argument and result keys they name."""
    declared_tools: list[str] = []
    gates: dict[str, Any] = {}
    """The suite's `gates`, as written."""
    versions: dict[str, str] = {}
    """`git`, `tasks`, `tools`, `fixture`, `agent`, `prompt`, `model`, `judge`, and those that the user names."""
    named_versions: list[str] = []
    """Those of `versions` that were given for this run alone, and not by the suite."""
    baseline: str | None = None
    """The run id or file that this run was gated against."""
    replay: str | None = None
    """The run or file whose recorded model calls this run replays."""
    recorded_run: str | None = None
    """The id of the run that made that recording."""
    recorded_at: str | None = None
    """When the recording was made."""
    graded_from: str | None = None
    """The id of the run that first held these traces, if this one graded them again."""
    judge_calibrated: bool | None = None
    """Whether the judge meets `gates.trust`. None if the run has no judge. Each report decides it again."""
    judge_version: str | None = None
    """The judge's own version. `versions` has it too, unless the user named another there."""
    judge_rubrics: str | None = None
    """A hash of all the rubrics in the suite."""
    judge_since: str | None = None
    """When the run `live` last took another judge or other rubrics. Older traces keep their earlier verdicts."""
    judge_failed: bool = False
    """The judge was measured on enough labels, and fell short of `gates.trust`."""
    judge_failed_on: str | None = None
    """The id of the run or sheet on whose labels it failed. None if only a calibration file says so."""
    judge_doubt: Text | None = None
    """Why the judge is not calibrated, unless that is because it was never measured."""
    judge_file: str | None = None
    """The calibration file that the suite names, as written."""
    judge_same_family: bool = False
    """The judge and the agent's model are of one family. Stored, since a `${VAR}` may hide that in `versions`."""
    unexplained_death: bool = False
    """Some trial killed its worker, and it is not known which."""
    unread: dict[str, int] = {}
    """How many records `import` had to skip, by the file's absolute path."""
    import_gaps: list[ImportGap] = []
    pools_parts: bool = False
    """It was imported from the exports of several narrowed runs, which together do not cover the suite."""
    warnings: list[Text] = []

    @property
    def judge(self) -> str:
        """The version of the judge that calibrations belong to, or "" if there is none."""
        return self.judge_version or self.versions.get("judge", "")

    @property
    def is_partial(self) -> bool:
        """Whether its figures do not stand for the suite."""
        return self.is_narrowed or self.is_unfinished or self.is_partly_imported

    @property
    def is_partly_imported(self) -> bool:
        """Whether an import lacks shards, lines or tasks of what it was imported from."""
        return self.pools_parts or any(gap.lacks_trials for gap in self.import_gaps)

    @property
    def is_unfinished(self) -> bool:
        return self.status != "complete" and self.kind != "live"

    @property
    def is_narrowed(self) -> bool:
        """Whether it took only some of the suite's tasks or trials, as when one failure is reproduced."""
        chosen = self.selection
        if chosen.trials or (chosen.shard and chosen.shard[1] > 1):
            return True
        return bool(chosen.tasks or chosen.tags) and not self.is_whole_suite(self.tasks)

    def is_whole_suite(self, tasks: Iterable[str]) -> bool:
        """Whether these are all the suite's tasks. Extended ones are needed only if the run asked for that tier."""
        every = set(self.suite_tasks or ())
        needed = every if self.selection.tier == "extended" else every.difference(self.extended_tasks) or every
        return self.suite_tasks is not None and needed.issubset(tasks)
