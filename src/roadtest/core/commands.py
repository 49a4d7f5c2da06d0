"""The commands that reports offer, quoted for the shell."""

from collections.abc import Sequence
from pathlib import Path

from roadtest.core.escape import command
from roadtest.core.run import Run
from roadtest.core.text import Lang, Text


def trial_command(run: Run, trial: str) -> str:
    """Runs that trial again, or shows it if it was recorded elsewhere and so cannot be run."""
    if not can_rerun(run):
        return show_command(run, trial)
    seed = [] if run.seed is None else ["--seed", str(run.seed)]
    return command("run", *_suite(run), "--agent", run.agent or "", "--trial", trial, *seed)


def settle_command(run: Run, baseline: str, suspects: list[str], *, is_own: bool) -> str:
    """The command that gives the suspected breaks their confirmation trials. A run stores its own baseline."""
    if run.kind == "run" and run.selection.shard is None and (is_own or run.baseline is None):
        return command("run", "--resume", run.id, *([] if run.baseline else ["--baseline", baseline]))
    where = [*_suite(run), "--agent", run.agent] if run.agent else []
    return command("run", *where, "--baseline", baseline, *(word for task in suspects for word in ("--task", task)))


def rerun_step(run: Run) -> Text:
    """Says how to get the trials that a run lacks."""
    if run.kind == "run":
        line = command("run", "--resume", run.id)
        return Text(f"run what is missing: {line}", f"请补跑缺少的试验：{line}")
    if run.kind == "live":
        line = command("online", "--compare", "OLD", "NEW")
        return Text(
            f"live traffic has no end, so test a version: {line}", f"线上流量没有终点，请改为检验某个版本：{line}"
        )
    if run.planned is None:
        return Text("import the traces that are missing", "请导入缺少的轨迹")
    return Text("run the suite again", "请重新运行套件")


def can_rerun(run: Run) -> bool:
    return run.kind in ("run", "grade") and run.agent is not None


def show_command(run: Run, trial: str) -> str:
    return command("show", run.id, *(["--"] if trial.startswith("-") else []), trial)


def bisect_command(run: Run, trial: str) -> str:
    return command("bisect", run.id, *(["--"] if trial.startswith("-") else []), trial)


def promote_command(run: Run, trial: str, expect: Sequence[str] = (), lang: Lang = "en") -> str:
    """Returns the command that promotes a trial. It names the run by id, since a later run may take its name."""
    name = run.name if run.kind == "live" and run.name else run.id
    options = ["--out", "tasks/badcases", *(part for check in expect for part in ("--expect", check))]
    options += [] if lang == "en" else ["--lang", lang]
    if trial.startswith("-"):
        return command("promote", *options, "--", name, trial)
    return command("promote", name, trial, *options)


def _suite(run: Run) -> list[str]:
    """The suite as seen from the current folder; nothing if it is the default."""
    if run.suite_path is None:
        return []
    path = Path(run.suite_path)
    if path.name == "roadtest.yaml":
        path = path.parent
    if not path.is_relative_to(Path.cwd()):
        return [path.as_posix()]
    near = path.relative_to(Path.cwd()).as_posix()
    return [] if near == "." else [f"./{near}" if near.startswith("-") else near]
