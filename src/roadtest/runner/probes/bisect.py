"""`roadtest bisect`: runs continuations of a failed trial for the search, and describes the reply that it names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from msgspec import structs

from roadtest.core.errors import InputError
from roadtest.core.escape import call_text, command, one_line
from roadtest.core.jsonio import loads
from roadtest.core.run import Run, Selection
from roadtest.core.text import Text
from roadtest.core.trace import ModelStep, ToolStep, Trace
from roadtest.core.trial import Trial
from roadtest.models.codecs import CODECS
from roadtest.models.recording import RecordedCall, RecordedTrial, Twin
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.runner.config import ExecutionOptions, TrialSelection
from roadtest.runner.controller import describe_run
from roadtest.runner.engine import Engine, TrialFinished
from roadtest.runner.fingerprint import Fingerprint
from roadtest.runner.plans import TrialPlan
from roadtest.runner.probes.bisect_result import Alternative, Bisection, save_bisection
from roadtest.runner.probes.bisect_search import Search
from roadtest.runner.probes.trials import Trials, refuse_lasting_writes
from roadtest.runner.resuming import changes_between
from roadtest.store import Store
from roadtest.traces.messages.neutral import AssistantMessage

_MAX_ALTERNATIVES = 5
_AFTER_USER = Text(
    "the simulated user spoke just before this reply, and is kept or dropped with it; its message may be the cause",
    "模拟用户恰在此回复之前发言，二者总是一同保留或丢弃；原因也可能是那条消息",
)


def bisect(
    reference: str, trial_id: str, path: SuitePath | None, execution: ExecutionOptions, progress: Callable[[str], None]
) -> Bisection:
    """Searches a stored trial, and stores the result with its run. `path` says where the suite is, if it has moved."""
    with Store(execution.store, create=False) as store:
        run = store.find(reference)
        trial = store.trial(run, trial_id)
        recording = _recording_to_search(store, run, trial)
        with open_suite(path or run.suite_path or ".", run.agent) as suite:
            if trial.task is None or trial.task not in suite.places:
                raise InputError(f"cannot bisect {trial.id}: its task is no longer in the suite")
            selection = TrialSelection.resolve(suite, Selection(tasks=[trial.task]), 1, run.seed or 0)
            refuse_lasting_writes(suite, selection.tasks)
            with Engine(suite, run.agent, selection.tasks, replace(execution.pool, checks_models=False)) as engine:
                now = describe_run(engine, selection, Selection())
                _refuse_changes(run, now, trial, Fingerprint(store, run, engine))
                trials = Trials(engine, now, execution.max_cost or suite.spec.max_cost_usd)
                result = _Bisector(trials, run, trial, recording, progress).bisect()
        if result.outcome not in ("cost_cap", "unscored"):
            save_bisection(store, run, result)
        return result


def _recording_to_search(store: Store, run: Run, trial: Trial) -> bytes:
    """Returns the trial's recording. Raises InputError if the trial cannot be searched."""
    refusal = f"cannot bisect {trial.id}"
    if not trial.failed:
        why = "it passed" if trial.verdict == "pass" else f"it was not scored ({trial.verdict})"
        raise InputError(f"{refusal}: {why}; {command('show', run.id)} lists the trials that failed")
    if run.kind != "run":
        raise InputError(f"{refusal}: only a run that `roadtest run` made has recordings of its model calls")
    recording = store.recording(run, trial.id)
    try:
        if recording is not None and _replies(RecordedTrial.decode(recording)):
            return recording
    except ValueError as error:
        raise InputError(f"{refusal}: its recording cannot be read, as {error}") from None
    raise InputError(
        f"{refusal}: it has no recording of a model's reply. The agent's calls are recorded if it is a `model` agent "
        "or has `model_proxy` on"
    )


def _refuse_changes(run: Run, now: Run, trial: Trial, fingerprint: Fingerprint) -> None:
    """Raises InputError if the agent or this trial's task has changed. Other tasks may have."""
    versions = {name: value for name, value in run.versions.items() if name != "judge" or name in now.versions}
    then = structs.replace(run, tasks={task: run.tasks[task] for task in now.tasks}, versions=versions)
    if changes := changes_between(then, now) + fingerprint.changes():
        raise InputError(
            f"cannot bisect {trial.id}: since its run, {'; '.join(changes)}. Undo that, or bisect a trial of a new run."
        )


class _Bisector:
    """Runs the continuations of one failed trial."""

    def __init__(
        self, trials: Trials, run: Run, trial: Trial, recording: bytes, progress: Callable[[str], None]
    ) -> None:
        self._trials, self._trial, self._progress = trials, trial, progress
        self._twin, self._recorded = Twin(run.id, recording), RecordedTrial.decode(recording)
        self._replies = _replies(self._recorded)
        self._result = Bisection(run=run.id, trial=trial.id, outcome="unscored", model_calls=len(self._replies))
        self._repeats = count(trial.repeat + 1)
        self._next_in_passes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """By the number of replies kept: the first live reply of each continuation that passed."""
        self._departed = 0
        self._losses: list[str] = []

    def bisect(self) -> Bisection:
        result = self._result
        (passed,) = self._continue([len(self._replies)])
        if self._departed:
            raise InputError(self._why_not_replayed())
        if passed:
            result.outcome = "not_reproduced"
        elif passed is not None:
            search = Search(len(self._replies), self._continue)
            result.outcome, result.before, result.after = search.run(), search.before, search.after
            result.by_replies_kept = {kept: each for kept, each in sorted(search.counts.items()) if each.trials}
            if result.outcome == "found" and search.proposed:
                self._name(search.proposed)
        if result.model_call is None and self._trials.out_of_money:
            result.outcome = "cost_cap"
        result.warnings += [*self._trials.warnings, *self._warnings()]
        return result

    def _plan(self, kept: int) -> TrialPlan:
        """Plans a continuation. It has the failed trial's seed, so that its world is the same."""
        trial, repeat = self._trial, next(self._repeats)
        twin = structs.replace(self._twin, keep=kept)
        return TrialPlan(trial.task or "", trial.utterance, repeat, trial.seed or 0, repeat, twin=twin)

    def _run(self, plans: Sequence[TrialPlan]) -> dict[str, TrialFinished]:
        """Runs trials, and returns by id those that the spending cap allowed."""
        result, finished = self._result, {}
        for event in self._trials.run(plans):
            if isinstance(event, TrialFinished):
                calls = event.trial.trace.model_calls
                result.live_calls += calls.live if calls else 0
                result.trials += event.final
                finished[event.trial.id] = event
                self._progress(f"{result.trials} trials, {result.live_calls} live model calls")
        return finished

    def _continue(self, kept: Sequence[int]) -> list[bool | None]:
        plans = [self._plan(each) for each in kept]
        finished = self._run(plans)
        return [
            self._passed(finished[plan.id], each) if plan.id in finished else None
            for plan, each in zip(plans, kept, strict=True)
        ]

    def _passed(self, event: TrialFinished, kept: int) -> bool | None:
        """Whether a continuation passed. None if it was not scored, or did not get the replies that it was to keep."""
        trial = event.trial
        if not trial.scored:
            self._losses.append(trial.trace.error or trial.verdict)
            return None
        recorded = RecordedTrial.decode(event.recording) if event.recording else RecordedTrial()
        missing, live = Counter(call.reply for call in self._replies[:kept]), []
        for call in _replies(recorded):
            if missing[call.reply]:
                missing[call.reply] -= 1
            else:
                live.append(call)
        replayed = trial.trace.replay.replayed if trial.trace.replay else 0
        if missing.total() or replayed < kept:
            self._departed += 1
            return None
        if trial.verdict == "pass" and live:
            self._next_in_passes[kept][_describe(_message(recorded, live[0]))] += 1
        return trial.verdict == "pass"

    def _why_not_replayed(self) -> str:
        """Replays the trial with no live call, to quote the first request that differs."""
        events = self._run([structs.replace(self._plan(len(self._replies)), replay="only")]).values()
        where = "".join(f" ({each.trial.trace.error})" for each in events if each.trial.trace.needs_live_call)
        return (
            f"cannot bisect {self._trial.id}: the agent no longer makes the recorded requests{where}. If a part of "
            "them differs in every run, such as the time of day, list it under `model_proxy.ignore`"
        )

    def _name(self, number: int) -> None:
        result, call = self._result, self._replies[number - 1]
        message = _message(self._recorded, call)
        result.model_call, result.reply = number, _describe(message)
        result.tool_call = _first_tool_call(self._trial.trace, number, message)
        others = self._next_in_passes[number - 1].most_common(_MAX_ALTERNATIVES)
        result.instead = [Alternative(reply, trials) for reply, trials in others]
        earlier = self._recorded.calls[: self._recorded.calls.index(call)]
        if earlier and earlier[-1].role == "user":
            result.warnings.append(_AFTER_USER)

    def _warnings(self) -> Iterator[Text]:
        if self._losses:
            n, last = len(self._losses), one_line(self._losses[-1])
            yield Text(f"continuations not scored: {n}; the last: {last}", f"{n} 次续跑未能评分；最后一次：{last}")
        if n := self._departed:
            yield Text(
                f"continuations left out, as their requests were not the recorded ones: {n}",
                f"{n} 次续跑的请求与录制不同，未计入",
            )


def _replies(recorded: RecordedTrial) -> list[RecordedCall]:
    """The agent's model calls that were answered."""
    return [call for call in recorded.calls if call.role == "agent" and call.status == 200]


def _message(recorded: RecordedTrial, call: RecordedCall) -> AssistantMessage:
    """Reads a reply in the wire format that its request names. One that holds no message reads as empty."""
    name = recorded.request_text(call).partition("\n")[0]
    codec = next(each for each in CODECS.values() if name == each.NAME)
    try:
        return codec.read_response(loads(call.reply, dict), "").message
    except ValueError:
        return AssistantMessage()


def _describe(message: AssistantMessage) -> str:
    calls = (call_text(ToolStep(tool=call.name, args=call.args)) for call in message.calls)
    return ", ".join(calls) or f'"{one_line(message.content)}"'


def _first_tool_call(trace: Trace, reply: int, message: AssistantMessage) -> int | None:
    """The number in the trace of the first tool call that the agent's `reply`th reply asked for."""
    ids, replies, calls = {call.id for call in message.calls}, 0, 0
    for step in trace.steps:
        if isinstance(step, ModelStep):
            replies += not (step.error or step.injected or step.cancelled)
        elif isinstance(step, ToolStep):
            calls += 1
            if replies >= reply and step.id in ids:
                return calls
    return None
