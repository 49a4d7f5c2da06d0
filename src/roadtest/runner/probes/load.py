"""The load test: runs each step of concurrency and then the soak, and holds each to the suite's gates."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median

from msgspec import structs

from roadtest.analysis import Analysis
from roadtest.analysis.estimates import percentile
from roadtest.analysis.obligations import broken, decide, met, still_open
from roadtest.analysis.results import Gate, Metric, Obligation
from roadtest.analysis.slices import largest_prompt
from roadtest.analysis.wording import percent, with_names
from roadtest.core.commands import rerun_step
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES, ModelStep
from roadtest.core.trial import Trial
from roadtest.runner.engine import TrialFinished
from roadtest.runner.plans import TrialPlan, make_plan
from roadtest.runner.probes.results import Band, Load, Memory, Phase, rate
from roadtest.runner.probes.trials import Trials
from roadtest.suite.spec.suite import Gates, Threshold

_MIN_TRIALS = 20
_TRIALS_PER_SLOT = 4
_SAMPLE_SECONDS = 0.25
_MAX_SAMPLES = 400
_RUN_AGAIN = Text("fix what lost the trials, and run the load test again", "排除导致试验丢失的问题后，重新运行负载测试")
_METRICS = ("pass_rate", "latency_p50", "latency_p95", "latency_p99", "safety_events", "model_error_rate")
_ERRORS = frozenset({"crashed", "over_time", *LOSSES})
_SMALLEST_BAND = 1000
_MIN_SAMPLES = 4
_KEPT_SAMPLES = 40


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The limits given on the command line, which add to the suite's gates."""

    p95: float | None = None
    pass_rate: float | None = None
    error_rate: float | None = None
    memory_mb: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadSettings:
    steps: Sequence[int]
    soak: float
    step_seconds: float
    """A step starts no trial after this long."""
    max_trials: int
    step_trials: int | None = None
    seed: int = 0
    limits: Limits = Limits()


class LoadTest:
    """Runs one load test. `progress` is given a status line."""

    def __init__(self, trials: Trials, settings: LoadSettings, progress: Callable[[str], None]) -> None:
        self._trials, self._engine, self._settings, self._progress = trials, trials.engine, settings, progress
        suite, limits = self._engine.suite, settings.limits
        own = [Threshold(metric="latency_p95", max=limits.p95)] if limits.p95 is not None else []
        own += [Threshold(metric="pass_rate", min=limits.pass_rate)] if limits.pass_rate is not None else []
        self._gates = suite.spec.gates.model_copy(update={"thresholds": [*suite.spec.gates.thresholds, *own]})
        self._phrasings = [(x.id, at) for x in self._engine.tasks.values() for at in range(len(x.user_utterances))]
        self._sees_memory = getattr(suite.spec.agents[self._engine.agent], "python", None) is not None
        self._context = ContextBands()
        self._rounds = count()
        self._started = 0
        self._begun: dict[int, float] = {}
        self._samples: list[tuple[float, float]] = []
        self._capped = False
        self._obligations: list[Obligation] = []

    def run(self) -> Load:
        settings, steps, soak = self._settings, [], None
        for level in settings.steps:
            name = Text(f"at {level}", f"并发 {level}")
            if phase := self._phase(name, level, self._size(level), settings.step_seconds):
                steps.append(phase)
        if settings.soak:
            soak = self._phase(Text("in the soak", "持续运行"), max(settings.steps), math.inf, settings.soak)
        memory = memory_growth(self._samples) if soak else None
        self._obligations += [*self._memory_obligations(memory), *self._trials.obligations()]
        if self._capped:
            text = Text("it was cut short by --max-trials", "因达到 --max-trials 上限而提前结束")
            step = Text("raise --max-trials, or shorten --soak", "提高 --max-trials，或缩短 --soak")
            self._obligations.append(still_open("incomplete", text, step))
        return Load(
            suite=self._engine.suite.name,
            gate=decide(self._obligations),
            warnings=self._trials.warnings,
            agent=self._engine.agent,
            steps=steps,
            soak=soak,
            memory=memory,
            context=self._context.bands(),
        )

    def _size(self, concurrency: int) -> int:
        """Returns how many trials a step has: by default whole rounds of the tasks, so that steps have the same mix."""
        if self._settings.step_trials is not None:
            return self._settings.step_trials
        rounds = math.ceil(max(_MIN_TRIALS, _TRIALS_PER_SLOT * concurrency) / len(self._phrasings))
        repeats = self._engine.suite.spec.repeats
        return max(rounds, 1 if repeats == "auto" else repeats) * len(self._phrasings)

    def _phase(self, name: Text, concurrency: int, size: float, seconds: float) -> Phase | None:
        """Runs a step or the soak, and adds its obligations. Returns None if a cap left it no trial."""
        run, began = self._trials.new_run(), time.monotonic()
        totals = PhaseAccumulator(concurrency, run, self._gates)
        self._engine.concurrency, self._samples = concurrency, []

        for event in self._trials.run(self._plans(size, began + seconds)):
            now = time.monotonic()
            if not isinstance(event, TrialFinished):
                totals.peak = max(totals.peak, event.in_flight)
                self._sample(now - began, max(_SAMPLE_SECONDS, seconds / _MAX_SAMPLES))
                self._progress(f"{totals.trials} trials {name.en}, {now - began:.0f} s")
            elif event.final:
                totals.add(event.trial, now - self._begun.pop(event.position))
                self._context.add(event.trial)
        if not totals.trials:
            return None
        phase, gate = totals.phase(time.monotonic() - began, self._memory()), totals.gate()
        found = [*gate.obligations, *self._error_obligations(phase, gate), *self._reach_obligations(phase, size, run)]
        for each in found:
            text = Text(f"{name.en}: {each.text.en}", f"{name.zh}：{each.text.zh}")
            step = _RUN_AGAIN if each.next_step == rerun_step(run) else each.next_step  # there is no run to resume
            self._obligations.append(structs.replace(each, text=text, next_step=step))
        return phase

    def _plans(self, size: float, deadline: float) -> Iterator[TrialPlan]:
        made = 0
        for repeat in self._rounds:
            for task, utterance in self._phrasings:
                if made and time.monotonic() >= deadline:
                    return
                if self._started >= self._settings.max_trials:
                    self._capped = True
                    return
                self._started += 1
                self._begun[self._started] = time.monotonic()
                yield make_plan(task, utterance, repeat, self._settings.seed, self._started)
                if (made := made + 1) >= size:
                    return

    def _memory(self) -> float | None:
        """Returns the megabytes that a `python` agent's workers use. Other agents' memory cannot be seen."""
        size = self._engine.executor.memory() if self._sees_memory else None
        return None if size is None else round(size / 1e6, 1)

    def _sample(self, at: float, every: float) -> None:
        if (not self._samples or at - self._samples[-1][0] >= every) and (size := self._memory()) is not None:
            self._samples.append((round(at, 2), size))

    def _error_obligations(self, phase: Phase, gate: Gate) -> Iterator[Obligation]:
        """Errors must keep to --max-error-rate. Without it, outages must keep to `max_infra`, even if retried."""
        errors, limit = phase.metrics["error_rate"], self._settings.limits.error_rate
        outages = phase.errors.get("outage", 0) / errors.n
        if limit is not None:
            shown, most = percent(errors.value or 0), percent(limit)
            en, zh = f"{shown} of attempts ended in an error", f"错误率 {shown}"
            if (errors.value or 0) > limit:
                yield broken("error_rate", Text(f"{en}, above {most}", f"{zh}，超过 {most}"))
            else:
                yield met("error_rate", Text(en, zh))
        elif outages > self._gates.max_infra and all(each.kind != "infra" for each in gate.reasons):
            shown = percent(outages)
            yield still_open(
                "infra",
                Text(f"{shown} of attempts met an outage and were retried", f"{shown} 的尝试遇到环境故障后被重试"),
                Text("fix the outages, or set --max-error-rate", "排除环境故障，或设置 --max-error-rate"),
            )

    def _reach_obligations(self, phase: Phase, size: float, run: Run) -> Iterator[Obligation]:
        """A phase must reach its concurrency. A step must also run all of its trials, and every task."""
        if phase.peak < phase.concurrency:
            en, zh = f"only {phase.peak} ran at once", f"实际最多只有 {phase.peak} 个试验同时运行"
            step = Text("raise --step-trials, or lower --steps", "提高 --step-trials，或降低 --steps")
            if self._engine.suite.world.source.exclusive:
                en, zh = f"{en}, since the world is exclusive", f"{zh}，因为该环境是独占的"
                step = Text("use --steps 1, or a world that trials can share", "使用 --steps 1，或改用可并发的环境")
            yield still_open("concurrency", Text(en, zh), step)
        if size == math.inf or self._capped or self._trials.out_of_money:
            return
        if phase.trials < size:
            en = f"--step-seconds ran out after {phase.trials} of {size} trials"
            text = Text(en, f"{size} 次试验只完成 {phase.trials} 次就达到了 --step-seconds")
            yield still_open("incomplete", text, Text("raise --step-seconds", "提高 --step-seconds"))
        elif unreached := [id for id, task in run.tasks.items() if not task.planned]:
            needed = len(self._phrasings)
            step = Text(
                f"raise --step-trials to {needed}, or choose fewer tasks",
                f"把 --step-trials 提高到 {needed}，或减少任务",
            )
            yield still_open("unscored", with_names("these tasks never ran", "以下任务从未运行", unreached), step)

    def _memory_obligations(self, memory: Memory | None) -> Iterator[Obligation]:
        limit = self._settings.limits.memory_mb
        if limit is None:
            return
        if memory is None:
            yield still_open(
                "memory",
                Text("memory growth has a limit but is unknown", "设置了内存增长上限，但无法测量"),
                Text(
                    "use a `python` agent, and a --soak of a second or more", "使用 `python` 智能体，且 --soak 至少一秒"
                ),
            )
            return
        en, zh = f"memory grew by {memory.growth_mb:g} MB in the soak", f"持续运行期间内存增长 {memory.growth_mb:g} MB"
        if memory.growth_mb > limit:
            yield broken("memory", Text(f"{en}, above {limit:g} MB", f"{zh}，超过 {limit:g} MB"))
        else:
            yield met("memory", Text(en, zh))


class PhaseAccumulator:
    """Adds up the trials of one phase as they end. It keeps no trace."""

    def __init__(self, concurrency: int, run: Run, gates: Gates) -> None:
        self.concurrency, self.peak, self.trials = concurrency, 0, 0
        self._tasks = run.tasks
        self._analysis = Analysis(run, gates=gates)
        self._errors = Counter[str]()
        self._attempts = self._served = 0
        self._waits: list[float] = []

    def add(self, trial: Trial, waited: float) -> None:
        self.trials += 1
        self._tasks[trial.task or ""].planned += 1  # only now, since time may run out before a task is reached
        self._analysis.add(trial)
        self._waits.append(waited)
        self._served += trial.trace.ending not in _ERRORS
        endings = [trial.trace.ending, *(attempt.trace.ending for attempt in trial.attempts)]
        self._attempts += len(endings)
        self._errors.update(ending for ending in endings if ending in _ERRORS)

    def gate(self) -> Gate:
        return self._analysis.gate()

    def phase(self, seconds: float, memory_mb: float | None) -> Phase:
        waits = sorted(self._waits)
        metrics = {name: self._analysis.metric(name) for name in _METRICS}
        metrics["turnaround_p95"] = Metric(percentile(waits, 0.95) if waits else None, len(waits))
        metrics["error_rate"] = rate(self._errors.total(), self._attempts, interval=True)
        return Phase(
            concurrency=self.concurrency,
            peak=self.peak,
            trials=self.trials,
            seconds=seconds,
            throughput=self._served / seconds if self.trials and seconds else None,
            metrics=metrics,
            errors=dict(self._errors),
            memory_mb=memory_mb,
        )


class ContextBands:
    """Groups latencies by the size of each trial's largest prompt."""

    def __init__(self) -> None:
        self._seconds: defaultdict[int, list[float]] = defaultdict(list)

    def add(self, trial: Trial) -> None:
        tokens = largest_prompt(step for step in trial.trace.steps if type(step) is ModelStep)
        if tokens is not None and trial.trace.seconds is not None and trial.trace.ending not in LOSSES:
            doublings = (max(tokens - 1, 0) // _SMALLEST_BAND).bit_length()
            self._seconds[_SMALLEST_BAND << doublings].append(trial.trace.seconds)

    def bands(self) -> list[Band]:
        ordered = {tokens: sorted(seconds) for tokens, seconds in sorted(self._seconds.items())}
        return [
            Band(tokens=tokens, trials=len(each), latency_p50=percentile(each, 0.5), latency_p95=percentile(each, 0.95))
            for tokens, each in ordered.items()
        ]


def memory_growth(samples: list[tuple[float, float]]) -> Memory | None:
    """Measures growth over the soak from (seconds, megabytes) samples. Returns None if there are too few."""
    if len(samples) < _MIN_SAMPLES:
        return None
    quarter, last = len(samples) // 4, len(samples) - 1
    early, late = (median(size for _, size in part) for part in (samples[:quarter], samples[-quarter:]))
    kept = dict.fromkeys(round(place * last / (_KEPT_SAMPLES - 1)) for place in range(_KEPT_SAMPLES))
    return Memory(growth_mb=round(late - early, 1), samples=[samples[place] for place in kept])
