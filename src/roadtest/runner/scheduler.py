"""Decides which trial runs next. The `Scheduler` combines policies, each of which has one concern."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from roadtest.core.text import Text
from roadtest.core.trace import LOSSES, Usage
from roadtest.core.trial import Trial
from roadtest.runner.plans import TrialPlan, plan_confirmation, plan_extra
from roadtest.suite.spec.task import Task

log = logging.getLogger(__name__)

_MAX_UNANSWERED_WITHOUT_COST = 3


class Policy:
    """One concern of scheduling. A subclass overrides the methods that it needs."""

    def more_trials(self) -> Iterable[TrialPlan]:
        """Trials to add. Asked whenever all earlier trials have finished, until no policy has any."""
        return ()

    def adjust(self, plan: TrialPlan) -> TrialPlan | None:
        """The plan to run in place of this one, or None to skip it."""
        return plan

    def allows_start(self, in_flight: int) -> bool:
        """Whether a waiting trial may start now. Refusing while none is in flight ends the run."""
        return True

    def start(self, plan: TrialPlan, *, alone: bool) -> TrialPlan:
        """The plan to send to a worker, for an attempt that starts now. If `alone`, no other will run beside it."""
        return plan

    def record(self, trial: Trial, final: bool) -> None:
        """Takes note of a result. One that is not `final` was lost to an outage, and will be retried."""


class Scheduler:
    """Gives the next trial to run, and is told each result. Policies are consulted in the order given."""

    def __init__(self, *policies: Policy) -> None:
        self.in_flight = 0
        self._policies = policies
        self._retries: deque[TrialPlan] = deque()
        self._over_share: deque[TrialPlan] = deque()
        """The trials that spent their share of the cap. Each goes on alone, with all that is left."""
        self._planned: Iterator[TrialPlan] = iter(())
        self._waiting: TrialPlan | None = None

    def next_trial(self) -> TrialPlan | None:
        """The trial to start now, if any. The run is over when there is none and none is in flight."""
        alone = False
        if self._retries:
            plan = self._retries.popleft()
        elif self._over_share:
            if self.in_flight:
                return None
            plan, alone = self._over_share.popleft(), True
        else:
            self._waiting = self._waiting or self._next_planned()
            if self._waiting is None or not all(policy.allows_start(self.in_flight) for policy in self._policies):
                return None
            plan, self._waiting = self._waiting, None
        for policy in self._policies:
            plan = policy.start(plan, alone=alone)
        self.in_flight += 1
        return plan

    def record(self, trial: Trial | None, retry: TrialPlan | None = None) -> None:
        """Ends an attempt. It has no `trial` if its worker died, and `retry` runs before any new trial."""
        self.in_flight -= 1
        if retry is not None:
            is_over_share = trial is not None and trial.trace.stopped_at_cap
            (self._over_share if is_over_share else self._retries).append(retry)
        if trial is not None:
            for policy in self._policies:
                policy.record(trial, final=retry is None)

    def _next_planned(self) -> TrialPlan | None:
        plan = next(self._planned, None)
        if plan is None and not self.in_flight:
            for policy in self._policies:
                while plan is None and (first := next(more := iter(policy.more_trials()), None)):
                    self._planned = filter(None, map(self._adjusted, chain([first], more)))
                    plan = next(self._planned, None)  # None if a resumed run has them all: then ask for the next round
                if plan is not None:
                    break
        return plan

    def _adjusted(self, plan: TrialPlan) -> TrialPlan | None:
        for policy in self._policies:
            if (adjusted := policy.adjust(plan)) is None:
                return None
            plan = adjusted
        return plan


class FixedTrials(Policy):
    """Runs the given plans once. They are taken one at a time, so they may be endless."""

    def __init__(self, plans: Iterable[TrialPlan]) -> None:
        self._plans = iter(plans)

    def more_trials(self) -> Iterable[TrialPlan]:
        return self._plans


@dataclass(frozen=True)
class Shard(Policy):
    """Keeps one part of a run: `Shard(2, 8)` takes every eighth trial, from the second."""

    number: int
    count: int

    def adjust(self, plan: TrialPlan) -> TrialPlan | None:
        return plan if plan.position % self.count == self.number - 1 else None


class AutoRepeats(Policy):
    """Adds repeats to the tasks whose slices are still open, until none is.

    It first replays every recorded trial as far as it goes. That is free, and shows which of them the change reaches.
    Those are finished live in the order of their repeats, so the choice does not depend on how they had ended.
    """

    def __init__(
        self,
        targets: Callable[[], Mapping[str, int]],
        tasks: Mapping[str, Task],
        planned: Mapping[str, int],
        seed: int,
        recorded: Iterable[tuple[str, int, int]] = (),
    ) -> None:
        """`targets` gives the repeats wanted so far by task, and `recorded` the baseline's trials that can replay."""
        self._targets, self._tasks, self._seed = targets, tasks, seed
        self._repeats = dict(planned)
        self._to_replay = [
            replace(plan_extra(task, utterance, repeat, seed), replay="only")
            for task, utterance, repeat in recorded
            if task in tasks and repeat >= planned[task] and utterance < len(tasks[task].user_utterances)
        ]
        self._replayed_whole: set[str] = set()

    def more_trials(self) -> Iterator[TrialPlan]:
        replays, self._to_replay = self._to_replay, []
        yield from replays or self._next_look()

    def _next_look(self) -> Iterator[TrialPlan]:
        for task, target in dict(self._targets()).items():
            done, self._repeats[task] = self._repeats[task], max(self._repeats[task], target)
            for repeat in range(done, target):
                log.debug("task %s is in an open slice, and gets repeat %d", task, repeat)
                for utterance in range(len(self._tasks[task].user_utterances)):
                    if (plan := plan_extra(task, utterance, repeat, self._seed)).id not in self._replayed_whole:
                        yield plan

    def record(self, trial: Trial, final: bool) -> None:
        if final and trial.trace.replay is not None and not trial.trace.replay.stopped:
            self._replayed_whole.add(trial.id)


class Confirmations(Policy):
    """Runs fresh trials of the tasks that seem to have broken since the baseline, for as long as more are wanted."""

    def __init__(
        self, targets: Callable[[], Mapping[str, int]], tasks: Mapping[str, Task], repeats: int, seed: int
    ) -> None:
        """`targets` gives the total number of confirmation trials wanted so far, by task."""
        self._targets, self._tasks, self._repeats, self._seed = targets, tasks, repeats, seed
        self._planned = Counter[str]()

    def more_trials(self) -> Iterator[TrialPlan]:
        for task, target in dict(self._targets()).items():
            if target > self._planned[task]:
                log.debug("task %s may have broken, and needs %d confirmation trials", task, target)
            for number in range(self._planned[task], target):
                self._planned[task] += 1
                yield plan_confirmation(self._tasks[task], number, self._repeats, self._seed)


class CostCap(Policy):
    """Starts no trial once the cap is reached, or once it is clear that the spending cannot be measured.

    Each trial in flight holds a share of what is left, and makes no live model call once it has spent that.
    Trials run one at a time until the agent has reported a cost. After that, a trial that reports none is counted
    at the average of those that did. Replayed calls are free.
    """

    def __init__(self, cap: float | None, concurrency: Callable[[], int]) -> None:
        self.stopped = False
        """Whether a trial was left out or cut short because of the cap."""
        self._cap, self._concurrency = cap, concurrency
        self._shares: dict[str, float] = {}
        """Of the trials in flight, by id."""
        self._attempts = 0
        self._spent = 0.0
        self._agent_total, self._priced_trials = 0.0, 0
        self._unpriced_tokens = False
        self._answered_without_cost = False
        self._unanswered_without_cost = 0

    def allows_start(self, in_flight: int) -> bool:
        if self._cap is None:
            return True
        if self._unpriced_tokens or self._reports_no_cost or self._spent >= self._cap:
            if not self.stopped:
                log.debug("starting no more trials: $%.4g is known to be spent, of $%g", self._spent, self._cap)
            self.stopped = True
            return False
        return not in_flight or (self._priced_trials > 0 and self._unshared(self._cap) > self._least_share)

    def start(self, plan: TrialPlan, *, alone: bool) -> TrialPlan:
        if self._cap is None:
            return plan
        self._shares.pop(plan.id, None)  # if its worker died
        share = left = self._unshared(self._cap)
        if self._priced_trials and not alone:
            free_places = max(self._concurrency() - len(self._shares), 1)
            share = min(max(left / free_places, self._least_share), left)
        plan = replace(plan, allowance=share, runs_alone=alone or (share == left and not self._shares))
        self._shares[plan.id] = share
        return plan

    def _unshared(self, cap: float) -> float:
        return max(cap - self._spent - sum(self._shares.values()), 0.0)

    @property
    def _least_share(self) -> float:
        """Twice the average trial, so that few are cut short."""
        return 2 * max(self._spent, 0.0) / max(self._attempts, 1)

    def record(self, trial: Trial, final: bool) -> None:
        self._shares.pop(trial.id, None)
        self._attempts += 1
        self.stopped |= final and trial.trace.stopped_at_cap
        trace, calls = trial.trace, trial.trace.model_calls
        if calls is not None:
            self._spent -= calls.replayed_usd
        if trace.replay is not None and not (calls and calls.live) and (trace.replay.replayed or trace.replay.stopped):
            paid = (trace.usage, trace.user_usage, trial.judge_usage)  # only priced tools, less what was replayed
            self._spent += sum(usage.cost_usd or 0 for usage in paid if usage is not None)
            self._priced_trials += trace.usage.cost_usd is not None
            self._agent_total += trace.usage.cost_usd or 0
            return
        for usage in (trace.usage, trace.user_usage, trial.judge_usage):
            self._add(usage)
        if trace.usage.cost_usd is not None:
            self._agent_total += trace.usage.cost_usd
            self._priced_trials += 1
        elif self._priced_trials:
            if trace.ending not in LOSSES:
                self._spent += self._agent_total / self._priced_trials
        elif trace.ending == "answered":
            self._answered_without_cost = True
        elif final:
            self._unanswered_without_cost += 1

    def record_stored(self, trial: Trial) -> None:
        """Counts a trial from before the run was resumed, with its lost attempts."""
        self.record(trial, final=trial.trace.ending not in LOSSES)
        for attempt in trial.attempts:
            self._add(attempt.trace.usage)
            self._add(attempt.trace.user_usage)
            self._spent -= attempt.trace.model_calls.replayed_usd if attempt.trace.model_calls else 0

    def _add(self, usage: Usage | None) -> None:
        if usage is not None and usage.cost_usd is not None:
            self._spent += usage.cost_usd
        elif usage is not None and (usage.total_tokens or usage.input_tokens):
            self._unpriced_tokens = True

    @property
    def _reports_no_cost(self) -> bool:
        """A trial that crashed or was lost had no chance to report a cost, so a few of those prove nothing."""
        shown = self._answered_without_cost or self._unanswered_without_cost >= _MAX_UNANSWERED_WITHOUT_COST
        return shown and not self._priced_trials

    def warning(self, *, resumable: bool = False) -> Text | None:
        """Why the cap stopped the trials or cannot be kept, and what to do about it."""
        if self._cap is None:
            return None
        if self._unpriced_tokens:
            return Text(
                "some tokens have no price, so the spending cap cannot be kept; add the model to `prices` in the suite",
                "部分 token 没有价格，无法执行费用上限；请在套件的 `prices` 中提供模型价格",
            )
        if self._reports_no_cost:
            en, zh = ("--resume", "用 --resume 继续") if resumable else ("run again", "重新运行")
            return Text(
                "the agent reported no cost, so the spending cap cannot be kept; have it report `cost_usd` or its "
                f"model calls, or {en} without --max-cost and `max_cost_usd`",
                "智能体没有报告费用，无法执行费用上限；请让它报告 `cost_usd` 或模型调用，"
                f"或去掉 --max-cost 和 `max_cost_usd` 后{zh}",
            )
        if not (self.stopped and resumable):
            return None
        return Text(
            f"stopped at the spending cap: ${self._spent:.4g} of ${self._cap:g}; --resume with a higher --max-cost",
            f"已达到费用上限而停止：${self._spent:.4g} / ${self._cap:g}；可用 --resume 并提高 --max-cost 继续",
        )
