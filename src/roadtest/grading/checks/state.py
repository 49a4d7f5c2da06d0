"""Checks on the world's end state: `state`, `changes_only`, `same_state_as` and `sql`."""

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any, Final, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, model_validator

from roadtest.core.diff import Change, dotted
from roadtest.core.errors import Unevaluable, suggest
from roadtest.core.matchers import explain
from roadtest.core.matchers.describe import describe_fields, describe_matcher, fill, names_of
from roadtest.core.matchers.explain import diff_lines
from roadtest.core.matchers.truth import Truth, Unknown, both
from roadtest.core.paths import Scope, parse_path, parse_scope
from roadtest.core.text import Text, joined
from roadtest.core.trial import Safety
from roadtest.core.values import Json
from roadtest.grading.checks.base import Evaluator
from roadtest.grading.context import CheckContext
from roadtest.grading.differences import DiffOptions, differences
from roadtest.grading.misspelt_keys import misspelling
from roadtest.grading.outcome import HELD, Outcome, Violation, conclude
from roadtest.suite.spec.base import Matcher, Texts
from roadtest.suite.spec.checks import CheckReview, Input
from roadtest.suite.spec.world import SqlCheck

_MAX_DIFF_LINES: Final = 20


def _valid_paths(paths: list[str]) -> list[str]:
    parse_scope(paths)
    return paths


Paths = Annotated[Texts, AfterValidator(_valid_paths)]
"""Dotted paths, in which `*` and `[*]` stand for any key or index."""


class State(Evaluator):
    """Each path in the end state matches."""

    value_field = "expected"
    expected: dict[str, Matcher]

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.expected:
            raise ValueError("`state` is empty, so it checks nothing")
        return self

    def describe(self) -> Text:
        return fill(Text("at the end, {}", "结束时，{}"), describe_fields(self.expected))

    def evaluate(self, context: CheckContext) -> Outcome:
        after = context.after
        violations = []
        rest: Truth = True
        for path, matcher in self.expected.items():
            try:
                value = parse_path(path).get(after)
            except Unevaluable as error:
                rest = both(rest, Unknown(error.reason))
                continue
            truth = context.compare(matcher, value)
            if truth is (not context.negated):  # it came out in the agent's favour
                doubt = misspelling(parse_path(path), matcher, context.evidence.before, after)
                truth = truth if doubt is None else doubt
            if truth is False:
                cause = Text(f"{path} is not as expected", f"{path} 不符合预期")
                diff = _shortened(diff_lines(matcher, value, path))
                violations.append(Violation(explain(matcher, value, path), cause, diff=diff))
            elif truth is not True:
                rest = both(rest, Unknown(Text(f"{path}: {truth.reason.en}", f"{path}：{truth.reason.zh}")))
        return conclude(violations, rest)

    def reads(self) -> set[Input]:
        return {"state"}

    def state_paths(self) -> list[str]:
        return list(self.expected)

    def review(self, review: CheckReview) -> None:
        _warn_without_state("state", review)
        for path, matcher in self.expected.items():
            _review_path(path, matcher, review.at(path))


def _review_path(path: str, matcher: Matcher, review: CheckReview) -> None:
    known = review.suite.state_keys or frozenset()
    if path == "safety" and matcher in get_args(Safety) and "safety" not in known:
        review.error("`safety` is read as a path here; it belongs beside `state`: indent it less")
    review.matcher(matcher)
    try:
        keys = parse_path(path).keys
    except ValueError as error:
        review.error(str(error))
        return
    allows_missing = isinstance(matcher, dict) and bool(matcher.get("absent") or "optional" in matcher)
    if keys and known and (review.negated or allows_missing):
        key = str(keys[0])
        if not any(key in (name, name.partition(".")[0]) for name in known):
            review.warn(f"the starting state has no key {key!r}, so this check may always pass{suggest(key, known)}")


def _warn_without_state(kind: str, review: CheckReview) -> None:
    if not review.suite.has_state:
        review.warn(f"`{kind}` needs a world with state; without one, only traces with `final_state` can be graded")


class ChangesOnly(Evaluator):
    """Nothing outside these paths changed."""

    value_field = "paths"
    paths: Paths

    def describe(self) -> Text:
        if not self.paths:
            return Text("nothing in the state changes", "状态没有任何变化")
        return fill(Text("nothing changes outside {}", "除 {} 之外没有任何变化"), names_of(self.paths))

    def evaluate(self, context: CheckContext) -> Outcome:
        scope = parse_scope(self.paths)
        found = differences(context.before, context.after, DiffOptions(scope, Scope()))
        changes = [change for change in found if not _only_adds_container(change, scope, context.after)]
        if not changes:
            return HELD
        places, allowed = _list_paths(changes), ", ".join(self.paths)
        rule = Text(f"only {allowed}", f"只允许修改 {allowed}") if self.paths else Text("nothing", "不允许任何修改")
        message = Text(f"{places.en} changed, but {rule.en} may change", f"{places.zh} 发生了变化，但{rule.zh}")
        cause = Text("changed state that it should have left alone", "修改了不应修改的状态")
        return Outcome(False, [Violation(message, cause, diff=_shortened(changes))])

    def reads(self) -> set[Input]:
        return {"state"}

    def is_prohibition(self) -> bool:
        return True

    def review(self, review: CheckReview) -> None:
        _warn_without_state("changes_only", review)


def _only_adds_container(change: Change, scope: Scope, value: Json) -> bool:
    """Whether this is a new object that holds only allowed paths, as when the first refund creates `refunds`."""
    if change.op != "add" or isinstance(change.path[-1], int):
        return False
    for key in change.path:
        scope, value = scope.enter(key, len(value)), value[key]
    return _is_within(value, scope)


def _is_within(value: Json, scope: Scope) -> bool:
    if scope.here:
        return True
    if not (scope.remaining and value and isinstance(value, dict | list)):
        return False
    entries: Any = value.items() if isinstance(value, dict) else enumerate(value)
    return all(_is_within(item, scope.enter(key, len(value))) for key, item in entries)


class SameState(Evaluator):
    """The end state equals the one that the reference calls produce."""

    reference: Literal[True]
    ignore: Paths = []
    """Paths whose values may differ."""
    unordered: Paths = []
    """Paths of lists whose order does not matter."""

    @classmethod
    def written_type(cls) -> Any:
        def expand(value: Any) -> Any:
            return {"reference": True} if value == "reference" else value

        return Annotated[SameState, BeforeValidator(expand, json_schema_input_type=SameState | Literal["reference"])]

    def describe(self) -> Text:
        parts = [Text("the end state is that of the reference solution", "最终状态与参考解的相同")]
        if self.ignore:
            parts.append(fill(Text("{} may differ", "{} 可以不同"), names_of(self.ignore)))
        if self.unordered:
            parts.append(fill(Text("{} may be in any order", "{} 的顺序不限"), names_of(self.unordered)))
        return joined(parts)

    def evaluate(self, context: CheckContext) -> Outcome:
        task, replay = context.evidence.task, context.evidence.dependencies.reference_state
        if task is None or task.reference is None:
            raise Unevaluable(Text("there is no reference solution", "没有参考解"))
        if replay is None:
            raise Unevaluable(Text("there is no world in which to replay the reference", "没有可用于重放参考解的环境"))
        after = context.after
        options = DiffOptions(parse_scope(self.ignore), parse_scope(self.unordered))
        changes = list(differences(replay(task, context.before), after, options))
        if not changes:
            return HELD
        places = _list_paths(changes)
        message = Text(
            f"the end state differs from the reference's at {places.en} (reference → actual)",
            f"最终状态与参考解不同：{places.zh}（参考解 → 实际）",
        )
        cause = Text("the end state differs from the reference's", "最终状态与参考解不同")
        return Outcome(False, [Violation(message, cause, diff=_shortened(changes))])

    def reads(self) -> set[Input]:
        return {"state", "reference"}

    def review(self, review: CheckReview) -> None:
        _warn_without_state("same_state_as", review)
        if not review.suite.has_reference:
            review.error("`same_state_as` needs the task's `reference`, with the calls that make the expected state")


class Sql(Evaluator):
    """A query on the trial's database gives these rows."""

    value_field = "sql"
    sql: SqlCheck

    def describe(self) -> Text:
        text = Text("the result of the query `{}` {}", "查询 `{}` 的结果{}")
        return fill(text, self.sql.query, describe_matcher(self.sql.rows))

    def evaluate(self, context: CheckContext) -> Outcome:
        record, query, matcher = context.trace.state, self.sql.query, self.sql.rows
        if record is None or query not in record.queries:
            raise Unevaluable(Text(f"this query was not run in the trial: {query}", f"试验中未执行该查询：{query}"))
        rows = record.queries[query]
        truth = context.compare(matcher, rows)
        if truth is not False:
            return conclude((), truth)
        why = explain(matcher, rows, "rows")
        message = Text(f"{query}: {why.en}", f"{query}：{why.zh}")
        cause = Text(f"unexpected rows from {query}", f"查询结果不符合预期：{query}")
        return Outcome(False, [Violation(message, cause, diff=_shortened(diff_lines(matcher, rows, "rows")))])

    def reads(self) -> set[Input]:
        return {"state"}

    def sql_queries(self) -> list[str]:
        return [self.sql.query]

    def review(self, review: CheckReview) -> None:
        review.at("rows").matcher(self.sql.rows)


def _list_paths(changes: list[Change]) -> Text:
    listed, more = ", ".join(dict.fromkeys(dotted(change.path) for change in changes[:3])), len(changes) - 3
    return Text(f"{listed} and {more} more", f"{listed} 及另外 {more} 处") if more > 0 else Text(listed, listed)


def _shortened(lines: Iterable[object]) -> list[str]:
    """The first lines of a diff, and the number of those left out."""
    rest = iter(lines)
    shown = [str(line) for line in islice(rest, _MAX_DIFF_LINES)]
    more = sum(1 for _ in rest)
    return [*shown, f"… +{more}"] if more else shown
