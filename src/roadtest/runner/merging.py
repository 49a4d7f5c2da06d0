"""`roadtest merge`: joins the shards of a run into one run, and gates it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from roadtest.analysis import Report
from roadtest.core.errors import InputError
from roadtest.core.jsonio import dumps
from roadtest.core.run import Run, now_text
from roadtest.release.calibration_records import with_current_trust
from roadtest.release.gating import load_baseline
from roadtest.release.history import report_of
from roadtest.runner.fingerprint import differences
from roadtest.runner.replaying import check_writable, write_recording
from roadtest.store import Location, Store

_MUST_AGREE = ("suite", "agent", "repeats", "seed", "gates", "baseline", "recorded_run")


def merge(
    shards: Sequence[str | os.PathLike[str]],
    *,
    name: str | None = None,
    baseline: str | None = None,
    record: str | None = None,
    store: Location = None,
) -> Report:
    """Merges the shards of `run --shard`. Each is a run in this store, or a store file whose latest run is used."""
    check_writable(record)
    with ExitStack() as stack:
        target = stack.enter_context(Store(store))
        parts = [_open(stack, target, os.fspath(shard)) for shard in shards]
        run = _merged_run([with_current_trust(*each) for each in parts], [os.fspath(shard) for shard in shards])
        differing = differences(parts)
        if len({source.attachment(part, "baseline") for source, part in parts}) > 1:
            differing.append("the contents of their baseline")
        if differing:
            raise InputError(f"these are not shards of one run: they differ in {', '.join(differing)}")
        attached = parts[0][0].attachments(parts[0][1])
        if baseline is not None:
            attached["baseline"] = dumps(load_baseline(target, baseline))
        status, run.status, run.name, run.baseline = run.status, "running", name, baseline or run.baseline
        target.add_run(run, attached)
        for source, part in parts:
            for key, data in source.attachments(part, "fixture:").items():
                target.attach(run, key, data)
            trials = (
                replace(each, recording=source.recording(part, each.trial.id)) if each.trial.trace.model_calls else each
                for each in source.stored_trials(part)
            )
            while batch := list(islice(trials, 500)):
                target.save(run, batch)
        run.status, run.finished_at = status, now_text()
        target.update_run(run)
        if record is not None:
            write_recording(target, run, record)
        return report_of(target, run)


def _open(stack: ExitStack, target: Store, reference: str) -> tuple[Store, Run]:
    if not Path(reference).is_file():
        return target, target.find(reference)
    source = stack.enter_context(Store(reference, create=False))
    return source, source.find("latest")


def _merged_run(parts: list[Run], names: list[str]) -> Run:
    """Returns the record of the run that the shards make up."""
    _check_shards(parts, names)
    first = parts[0]
    tasks = {
        id: replace(info, planned=sum(part.tasks[id].planned for part in parts if id in part.tasks))
        for part in parts
        for id, info in part.tasks.items()
    }
    fresh = Run(kind="run", status="complete" if all(part.status == "complete" for part in parts) else "interrupted")
    judged = [part for part in parts if part.judge_calibrated is not None]
    least_trusted = min(judged, key=lambda part: (not part.judge_failed, part.judge_calibrated), default=first)
    return replace(
        first,
        **{name: getattr(least_trusted, name) for name in Run.__struct_fields__ if name.startswith("judge_")},
        id=fresh.id,
        created_at=fresh.created_at,
        status=fresh.status,
        planned=sum(part.planned or 0 for part in parts),
        selection=replace(first.selection, shard=None),
        tasks=tasks,
        unexplained_death=any(part.unexplained_death for part in parts),
        unread={file: count for part in parts for file, count in part.unread.items()},
        import_gaps=[gap for part in parts for gap in part.import_gaps],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )


def _check_shards(parts: list[Run], names: list[str]) -> None:
    """Raises InputError unless these are all the shards of one run, each exactly once."""
    if not parts:
        raise InputError("name the shards to merge")
    numbers: list[int] = []
    first = parts[0]
    for part, name in zip(parts, names, strict=True):
        if part.selection.shard is None or first.selection.shard is None:
            raise InputError(f"{name} was not made by `run --shard`")
        if part.status == "running":  # only its own machine has the journals of the trials that were cut short
            raise InputError(f"{name} is still running, or was killed; finish it with `roadtest run --resume` first")
        number, count = part.selection.shard
        differing = [key for key in _MUST_AGREE if getattr(part, key) != getattr(first, key)]
        differing += ["selection"] * (
            replace(part.selection, shard=(first.selection.shard[0], count)) != first.selection
        )
        differing += sorted({key for key, _ in part.versions.items() ^ first.versions.items()})
        if differing:
            raise InputError(f"{name} and {names[0]} are not shards of one run: they differ in {', '.join(differing)}")
        if number in numbers:
            raise InputError(f"{name} is a duplicate: {names[numbers.index(number)]} is shard {number}/{count} too")
        numbers.append(number)
    if missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in numbers]:
        raise InputError(f"a run needs all of its shards, and these are missing: {', '.join(missing)}")
