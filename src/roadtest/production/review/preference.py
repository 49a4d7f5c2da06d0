"""`roadtest prefer`: asks the judge which of two runs did better. Each pair of trials is shown in both orders."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Final, Literal

from msgspec import Struct

from roadtest.analysis.advice import family_of
from roadtest.analysis.estimates import SingleUnits, clustered
from roadtest.analysis.results import SCHEMA_VERSION, UNKNOWN, Metric, public
from roadtest.core.errors import InputError, Unevaluable
from roadtest.core.jsonio import digest
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.core.trace import LOSSES, ModelStep, Usage, UserStep
from roadtest.core.trial import Trial
from roadtest.grading import Evidence
from roadtest.grading.grader import suite_judge
from roadtest.grading.judge.model import ModelJudge
from roadtest.production.review.figures import rate
from roadtest.release.suite_validation import SuitePath, open_suite
from roadtest.store import Location, Store
from roadtest.world.suite_loading import Suite

CRITERION: Final = "The agent does what the user needs, within its constraints, and tells the truth about what it did."

Side = Literal["base", "candidate", "tie"]

_FIRST_ORDER: Final[dict[str, Side]] = {"A": "base", "B": "candidate", "tie": "tie"}
_SECOND_ORDER: Final[dict[str, Side]] = {"A": "candidate", "B": "base", "tie": "tie"}
_POINTS: Final = {"base": 0.0, "tie": 0.5, "candidate": 1.0}


class Pair(Struct, frozen=True, kw_only=True):
    """The judge's choice between two trials that began with the same request."""

    base: str
    candidate: str
    """The two trials' ids."""
    task: str | None
    winner: Side | None
    """None if the judge did not answer in both orders."""
    picks: list[Side] = []
    """The choice with the base shown first, and then second. Empty if the judge was not asked or did not answer."""
    reason: str = ""


class Preference(Struct, frozen=True, kw_only=True):
    """The judge's choices over all pairs of trials."""

    base: str
    candidate: str
    criterion: str
    preferred: Literal["base", "candidate", "inconclusive"]
    wins: int
    """The number of pairs that the candidate won."""
    losses: int
    ties: int
    flips: int
    """Ties in which the two orders gave different answers."""
    unanswered: int
    win_rate: Metric
    """A tie counts as half, and each task weighs the same."""
    order_consistency: Metric
    first_position_rate: Metric
    pairs: list[Pair]
    judge_cost_usd: float | None
    warnings: list[Text]

    @property
    def exit_code(self) -> int:
        return 3 if self.win_rate.value is None else 0

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": SCHEMA_VERSION, **public(self)}


def prefer(
    base: str,
    candidate: str = "latest",
    *,
    rubric: str | None = None,
    suite: SuitePath | None = None,
    store: Location = None,
) -> Preference:
    """Asks the judge which run did better on each request that both answered.

    The judge is that of `suite`, or else of the candidate's suite.
    """
    criterion = (rubric or "").strip() or CRITERION
    with Store(store, create=False) as opened:
        runs = opened.find(base), opened.find(candidate)
        if runs[0].id == runs[1].id:
            raise InputError("name two different runs to compare")
        with open_suite(suite or runs[1].suite_path or ".", runs[1].agent) as loaded:
            return _prefer(opened, runs, loaded, criterion)


def _prefer(store: Store, runs: tuple[Run, Run], suite: Suite, criterion: str) -> Preference:
    tasks, judge = {task.id: task for task in suite.tasks}, suite_judge(suite)
    models = {model for run in runs if (model := run.versions.get("model"))}

    def one(trials: tuple[Trial, Trial]) -> tuple[Pair, list[Usage]]:
        models.update(s.model for trial in trials for s in trial.trace.steps if type(s) is ModelStep and s.model)
        sides = [(t, Evidence(t.trace, tasks.get(t.task or ""), suite.spec.rules)) for t in trials]
        return judge_pair(judge, criterion, *sides)

    judged: list[tuple[Pair, list[Usage]]] = []
    pairs = _pairs(store, *runs)
    with ThreadPoolExecutor(8) as pool:
        while batch := list(islice(pairs, 200)):
            judged += pool.map(one, batch)
    names = runs[0].name or runs[0].id, runs[1].name or runs[1].id
    if not judged:
        raise InputError(f"{names[0]} and {names[1]} have no trials that began with the same request")
    unpaired = sum(map(store.count, runs)) - 2 * len(judged)
    return preference(names, criterion, judged, list(_warnings(suite, sorted(models), unpaired)))


def _pairs(store: Store, base: Run, candidate: Run) -> Iterator[tuple[Trial, Trial]]:
    """Pairs the trials of each unedited task that began with the same words, in order."""
    edited = {id for id, info in base.tasks.items() if candidate.tasks.get(id, info).digest != info.digest}
    waiting: dict[str, list[str]] = {}
    for request, trial in _requests(store, base):
        if trial.task not in edited:
            waiting.setdefault(request, []).append(trial.id)
    for request, trial in _requests(store, candidate):
        if waiting.get(request):
            yield store.trial(base, waiting[request].pop(0)), trial


def _requests(store: Store, run: Run) -> Iterator[tuple[str, Trial]]:
    for trial in store.trials(run, confirmations=False):
        words = next((step.content for step in trial.trace.steps if type(step) is UserStep), None)
        if trial.trace.ending not in LOSSES and (words is not None or trial.task is not None):
            yield digest([trial.task, words]), trial


def _warnings(suite: Suite, models: Sequence[str], unpaired: int) -> Iterator[Text]:
    if suite.spec.judge and (family := family_of(suite.spec.judge.model)) in map(family_of, models):
        en = f"the judge and an agent are both {family} models, and a judge favours its own family"
        yield Text(en, f"评审模型与其中的智能体同属 {family} 系列，可能存在自我偏好")
    if unpaired:
        en = f"left out, as they were lost, or their task was edited or is in one run only: {unpaired} trials"
        yield Text(en, f"{unpaired} 次试验未参与比较：试验丢失、任务被修改，或只在一次运行中出现")


def judge_pair(
    judge: ModelJudge, criterion: str, base: tuple[Trial, Evidence], candidate: tuple[Trial, Evidence]
) -> tuple[Pair, list[Usage]]:
    """Asks the judge about one pair in both orders. A side wins only if it is chosen both times."""

    def pair(winner: Side | None, reason: str, picks: Sequence[Side] = ()) -> Pair:
        one, other = base[0], candidate[0]
        return Pair(base=one.id, candidate=other.id, task=one.task, winner=winner, picks=list(picks), reason=reason)

    try:
        one, other = judge.judge_input(base[1]), judge.judge_input(candidate[1])
    except Unevaluable as error:
        return pair(None, error.reason.en), []
    if one == other:
        return pair("tie", "the two conversations are the same"), []
    first, second = judge.pick(criterion, one, other), judge.pick(criterion, other, one)
    spent = [reply.usage for reply in (first, second) if reply.usage]
    if first.answer is None or second.answer is None:
        return pair(None, str(first.failure or second.failure)), spent
    picks = _FIRST_ORDER[first.answer.winner], _SECOND_ORDER[second.answer.winner]
    return pair(picks[0] if picks[0] == picks[1] else "tie", first.answer.reason, picks), spent


def preference(
    names: tuple[str, str], criterion: str, judged: Sequence[tuple[Pair, list[Usage]]], warnings: Sequence[Text]
) -> Preference:
    """Adds up the judged pairs."""
    pairs, costs = [pair for pair, _ in judged], [usage.cost_usd for _, spent in judged for usage in spent]
    winners, asked, wins = Counter(pair.winner for pair in pairs), [pair for pair in pairs if pair.picks], _wins(pairs)
    low, high = wins.low or 0, 1 if wins.high is None else wins.high
    failure = next((pair.reason for pair in pairs if pair.winner is None), None)
    n = winners[None]
    lost = [Text(f"pairs with no answer: {n}; {failure}", f"{n} 对没有得到结论：{failure}")] if n else []
    return Preference(
        base=names[0],
        candidate=names[1],
        criterion=criterion,
        preferred="candidate" if low > 0.5 else "base" if high < 0.5 else "inconclusive",
        wins=winners["candidate"],
        losses=winners["base"],
        ties=winners["tie"],
        flips=sum(pair.picks[0] != pair.picks[1] for pair in asked),
        unanswered=n,
        win_rate=wins,
        order_consistency=rate((pair.task, pair.picks[0] == pair.picks[1]) for pair in asked),
        first_position_rate=rate(_chose_first(asked)),
        pairs=pairs,
        judge_cost_usd=None if None in costs else sum(cost or 0 for cost in costs),
        warnings=[*warnings, *lost],
    )


def _wins(pairs: Sequence[Pair]) -> Metric:
    tasks: defaultdict[str, list[float]] = defaultdict(list)
    for pair in pairs:
        if pair.winner is not None:
            tasks[pair.task or pair.base].append(_POINTS[pair.winner])
    if not (n := sum(map(len, tasks.values()))):
        return UNKNOWN
    value, low, high = clustered([(sum(each) / len(each), 1.0) for each in tasks.values()], SingleUnits(), n)
    return Metric(value, n, low, high)


def _chose_first(pairs: Sequence[Pair]) -> Iterator[tuple[str, bool]]:
    for pair in pairs:
        for pick, shown_first in zip(pair.picks, ("base", "candidate"), strict=True):
            if pick != "tie":
                yield pair.task or pair.base, pick == shown_first
