"""Decide whether all the spans of a conversation have arrived.

No exporter says that it has finished, and a root span may overtake its children. So the answer is worked out from the
shape of the span tree and from the model's own messages. Imports, live intake and running trials all ask here.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Final

from roadtest.core.trace import ModelStep, ToolStep, Trace, UserStep
from roadtest.traces.fields import count
from roadtest.traces.gaps import ends_answered, unanswered_calls
from roadtest.traces.spans.conventions import CHILDREN, SPAN_COUNT, metadata, role_of, usage
from roadtest.traces.spans.span import Span, Tree


@dataclass(frozen=True, slots=True)
class Completeness:
    """What the spans show about their own completeness. The caller picks the field that fits how long it has waited."""

    complete_now: bool
    """The model's messages account for every call and end in an answer, so there is no need to wait at all."""
    complete_if_quiet: bool
    """Nothing is known to be missing. The spans are complete if no more come during a short wait."""
    complete_at_timeout: bool
    """The spans can be graded after a long wait: at worst they lack an outer span that nobody exports."""
    calls_may_be_missing: bool
    """A missing span may have been a tool call that nothing else shows."""
    answered: bool
    """The spans end with the agent's answer."""


INCOMPLETE: Final = Completeness(
    complete_now=False,
    complete_if_quiet=False,
    complete_at_timeout=False,
    calls_may_be_missing=True,
    answered=False,
)


@dataclass(frozen=True, slots=True)
class KnownTurn:
    """What roadtest knows about a turn that it started itself. It makes the check stricter."""

    answer: str | None
    """The answer that the agent gave. The spans count as answered only if they end with this text."""
    has_parent: Callable[[Span], bool]
    """Whether a span's parent is one that roadtest sent, or one that arrived in an earlier turn."""


def check_completeness(spans: Iterable[Span], trace: Trace | None, turn: KnownTurn | None = None) -> Completeness:
    """Work out whether `spans`, from which `trace` was built, are all that the agent produced."""
    if trace is None:
        return INCOMPLETE
    tree = Tree(spans)
    tops = [span for span in tree.spans if tree.parent(span) is None]
    orphans = [span for span in tops if span.parent_id and not (turn.has_parent(span) if turn else span.remote_parent)]
    answered = _ends_with_answer(trace, turn)
    # A span around the calls ends after them, so its arrival shows that the agent has finished.
    enclosed = all(role_of(span) not in ("model", "tool") for span in tops)
    # Without one, production traffic is taken as finished unless its last call is still waiting for a result.
    idle = turn is None and not (trace.calls and trace.calls[-1].captured == "attempt")
    complete_if_quiet = not orphans and (answered or enclosed or idle)
    explained = answered and messages_explain_calls(trace)
    only_outer_missing = not _has_inner_gap(tops, orphans)
    has_gap = (
        _lacks_listed_span(tree)
        or _lacks_numbered_span(tree)
        or _lacks_last_spans(tops, trace)
        or (bool(orphans) and not (answered and only_outer_missing))
    )
    calls_may_be_missing = has_gap and not explained
    one_top_per_trace = len(tops) == len({span.trace_id for span in tops})
    return Completeness(
        complete_now=complete_if_quiet and explained,
        complete_if_quiet=complete_if_quiet,
        complete_at_timeout=complete_if_quiet or answered or (enclosed and one_top_per_trace),
        calls_may_be_missing=calls_may_be_missing,
        answered=answered,
    )


def _ends_with_answer(trace: Trace, turn: KnownTurn | None) -> bool:
    if not ends_answered(trace.steps):
        return False
    said = (trace.output or "").strip()
    return turn is None or (bool(said) and said == (turn.answer or "").strip())


def _lacks_listed_span(tree: Tree) -> bool:
    """Whether only some of the spans that a platform lists are there. A root by itself is read from its messages."""
    listed = [ids for span in tree.spans if isinstance(ids := span.attributes.get(CHILDREN), list)]
    if not listed:
        return False
    wanted, present = {str(id) for ids in listed for id in ids}, {span.span_id for span in tree.spans}
    return not wanted.isdisjoint(present) and not wanted <= present


def _lacks_numbered_span(tree: Tree) -> bool:
    """Whether a trace has fewer spans than its root counts, or a run of a LangGraph graph skips a step's number."""
    present = Counter(span.trace_id for span in tree.spans)
    steps = defaultdict[str | None, set[int]](set)
    for span in tree.spans:
        if 1 < present[span.trace_id] < (count(span.attributes.get(SPAN_COUNT)) or 0):
            return True
        about = metadata(span)
        if about.get("langgraph_node") == span.name and (step := count(about.get("langgraph_step"))) is not None:
            steps[span.parent_id].add(step)
    return any(max(numbers) - min(numbers) >= len(numbers) for parent, numbers in steps.items() if parent)


def _lacks_last_spans(tops: list[Span], trace: Trace) -> bool:
    """Whether the last model call asked for tools, and something shows that the agent went on from there.

    Either one of those calls has no outcome although others have, or the root counts more tokens than the model calls.
    """
    if trace.ending != "answered" or not (last_calls := unanswered_calls(trace.steps)):
        return False
    if any(call.captured == "attempt" for call in last_calls) and any(
        call.succeeded is not None for call in trace.calls
    ):
        return True
    counted = sum(usage(span).output_tokens or 0 for span in tops if role_of(span) == "agent")
    return 0 < sum(step.output_tokens or 0 for step in trace.steps if type(step) is ModelStep) < counted


def _has_inner_gap(tops: list[Span], orphans: list[Span]) -> bool:
    """Whether a span is missing from inside a tree: its top spans would otherwise all have the same parent."""
    parents = defaultdict[str, set[str | None]](set)
    for span in tops:
        parents[span.trace_id].add(span.parent_id)
    return any(len(parents[span.trace_id]) > 1 for span in orphans)


def messages_explain_calls(trace: Trace) -> bool:
    """Whether each call of the last turn has the model call that asked for it, its result, and a span if any has."""
    user_steps = [at for at, step in enumerate(trace.steps) if isinstance(step, UserStep)]
    if not (user_steps and trace.calls_known and trace.answers_known):
        return False
    last_turn = trace.steps[user_steps[-1] :]
    calls = [step for step in last_turn if isinstance(step, ToolStep)]
    model_calls = sum(isinstance(step, ModelStep) for step in last_turn)
    return (
        model_calls > len({call.turn for call in calls})
        and all(call.turn is not None and call.captured == "result" for call in calls)
        and len({call.start is None for call in calls}) <= 1
    )
