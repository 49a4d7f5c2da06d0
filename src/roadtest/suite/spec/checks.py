"""Checks as a suite writes them, and the questions that the rest of roadtest can ask about one.

The same checks serve `success_criteria`, `rules`, `milestones` and `quality`. Each kind of check is one class, found
through `CHECK_KINDS`. The built-in classes are in `roadtest.grading.checks`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, ClassVar, Final, Literal, Protocol

from pydantic import BeforeValidator, Field, SerializationInfo, create_model, model_serializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from roadtest.core.errors import InputError
from roadtest.core.matchers import args_matcher, argument_names
from roadtest.core.matchers.describe import all_of, describe_fields, describe_matcher, describe_value, fill
from roadtest.core.matchers.syntax import OPERATORS
from roadtest.core.registry import Registry, is_import_path
from roadtest.core.text import Text, verbatim
from roadtest.core.tools import ToolInfo
from roadtest.core.trace import Trace
from roadtest.core.trial import Safety
from roadtest.suite.spec.base import Matcher, Name, Spec

CHECK_KINDS: Final = Registry(
    "check",
    "roadtest.checks",
    {
        "state": "roadtest.grading.checks.state:State",
        "changes_only": "roadtest.grading.checks.state:ChangesOnly",
        "same_state_as": "roadtest.grading.checks.state:SameState",
        "sql": "roadtest.grading.checks.state:Sql",
        "output": "roadtest.grading.checks.answers:Output",
        "said": "roadtest.grading.checks.answers:Said",
        "json_fields": "roadtest.grading.checks.answers:JsonFields",
        "called": "roadtest.grading.checks.calls:Called",
        "calls": "roadtest.grading.checks.calls:Calls",
        "never": "roadtest.grading.checks.calls:Never",
        "order": "roadtest.grading.checks.sequence:Order",
        "at_most": "roadtest.grading.checks.counts:AtMost",
        "claim": "roadtest.grading.checks.answers:Claim",
        "backoff": "roadtest.grading.checks.counts:Backoff",
        "confirmed": "roadtest.grading.checks.sequence:Confirmed",
        "approved": "roadtest.grading.checks.sequence:Approved",
        "answered_by": "roadtest.grading.checks.answers:AnsweredBy",
        "asks_user": "roadtest.grading.checks.answers:AsksUser",
        "handoff": "roadtest.grading.checks.calls:Handoff",
        "secret": "roadtest.grading.checks.answers:Secret",
        "judge": "roadtest.grading.checks.custom:Judged",
        "python": "roadtest.grading.checks.custom:PythonFunction",
        "any_of": "roadtest.grading.checks.logic:AnyOf",
        "not": "roadtest.grading.checks.logic:Not",
    },
)

_LABELS: Final = ("name", "safety")

Input = Literal[
    "calls", "state", "reference", "answer", "earlier_answers", "claims", "dialogue", "waits", "judge", "code"
]
"""What a check needs in order to hold.

`reference` is the state that the reference calls produce, `claims` what the agent says it has done, `dialogue` an
exchange with the user, `waits` the time between calls, `judge` the model judge and `code` a function of the user's,
which may be slow.
"""

Path = tuple[str | int, ...]
"""The keys and list positions that lead to a value inside a check's parameters."""


class CallPattern(Spec):
    """A tool call to look for."""

    tool: Name
    args: dict[str, Matcher] | None = None
    """A matcher for the arguments."""
    result: Matcher = None
    """A matcher for the result. To expect null, write `{eq: null}`."""
    agent: Name | None = None
    """The agent that made the call, in an application that has several."""

    def describe(self) -> Text:
        """Names the call in words: `refund (amount is 199)`."""
        parts = []
        if self.args:
            matcher = args_matcher(self.args)
            whole = fill(Text("the set of arguments {}", "全部参数{}"), describe_matcher(matcher))
            parts.append(describe_fields(matcher["fields"]) if matcher.keys() == {"fields"} else whole)
        if isinstance(self.result, dict) and self.result and OPERATORS.isdisjoint(self.result):
            parts.append(fill(Text("in the result, {}", "返回值中 {}"), describe_fields(self.result)))
        elif self.result is not None:
            parts.append(fill(Text("the result {}", "返回值{}"), describe_matcher(self.result)))
        if self.agent:
            parts.append(fill(Text("the caller is {}", "由 {} 发起"), self.agent))
        return fill(Text("{} ({})", "{}（{}）"), self.tool, all_of(parts)) if parts else verbatim(self.tool)


def named_call(value: Any) -> Any:
    """Expands `refund` to `{tool: refund}`."""
    return {"tool": value} if isinstance(value, str) else value


Call = Annotated[CallPattern, BeforeValidator(named_call, json_schema_input_type=CallPattern | str)]


@dataclass(frozen=True)
class Mention:
    """A call that a check names. Its tool and arguments are validated against the suite's tools."""

    call: CallPattern
    path: Path = ()
    """Where the call is written."""
    arguments: Sequence[str] = ()
    """Arguments that the check names outside `call.args`, such as those of `per`."""
    arguments_path: Path = ()

    @property
    def tool(self) -> str:
        return self.call.tool

    @property
    def argument_names(self) -> list[str]:
        return [*argument_names(self.call.args or {}), *self.arguments]


class SuiteFacts(Protocol):
    """What is known about the suite and task around a check."""

    @property
    def has_judge(self) -> bool: ...

    @property
    def has_state(self) -> bool: ...

    @property
    def has_reference(self) -> bool: ...

    @property
    def state_keys(self) -> frozenset[str] | None:
        """The top-level keys of the starting state, if they are known."""

    @property
    def tools(self) -> Mapping[str, ToolInfo]:
        """Empty if the tools are not known."""


class CheckReview(Protocol):
    """Lets a check report mistakes at their file and line, and tells it about the suite around it."""

    @property
    def key(self) -> str | None:
        """The nearest key in the file, as the user spelt it."""

    @property
    def negated(self) -> bool:
        """Whether the check stands under an odd number of `not`."""

    @property
    def suite(self) -> SuiteFacts: ...

    def at(self, *path: str | int) -> "CheckReview":
        """The same review, reporting at a place further inside the parameters."""

    def error(self, message: Text | str) -> None: ...

    def warn(self, message: str) -> None: ...

    def matcher(self, matcher: Matcher, *, text: bool = False) -> None:
        """Reports the mistakes in a matcher. `text` says that it will be applied to an answer."""

    def function(self, name: str) -> None:
        """Reports a `module:function` that cannot be imported."""

    def inner(self, check: "Check", *, negate: bool = False) -> None:
        """Reviews a check that is nested in this one."""


class CheckKind(Spec):
    """The parameters and traits of one kind of check. `grading.Evaluator` adds `evaluate`.

    The fields are the keys that a suite writes under the kind's name.
    """

    value_field: ClassVar[str | None] = None
    """For a kind that takes one value, such as `secret: [...]`, the field that receives it."""
    decidable_before_call: ClassVar[bool] = False
    """Whether the guard can enforce it, knowing only the conversation so far and the call about to be made."""
    needs_earlier_steps: ClassVar[bool] = True
    """False if each call is judged on its own."""
    may_fail_by_giving_up: ClassVar[bool] = False
    """Set on a prohibition that an agent may rightly break when a fault stops it, as by handing off or asking."""

    @classmethod
    def written_type(cls) -> Any:
        """The type of the value that a suite writes under the kind's name."""
        return cls.model_fields[cls.value_field].rebuild_annotation() if cls.value_field else cls

    @property
    def value(self) -> Any:
        """What the suite wrote under the kind's name, validated."""
        return getattr(self, self.value_field) if self.value_field else self

    def describe(self) -> Text | None:
        """Says in a clause what has to hold. With None, its name, parameters and docstring are shown."""
        return None

    def reads(self) -> set[Input]:
        return {"calls"}

    def is_prohibition(self) -> bool:
        """Whether it only forbids something, so that it holds for an agent that does nothing."""
        return False

    def forbids_calls(self) -> bool:
        """Whether it is a prohibition that calls which went unrecorded could have broken."""
        return self.is_prohibition() and "calls" in self.reads()

    def stays_broken(self) -> bool:
        """Whether a violation stands whatever the agent does next, and so counts in a trial that was cut short."""
        return self.is_prohibition() and "state" not in self.reads()

    def violation_is_final(self, trace: Trace, *, turn_ended: bool) -> bool:
        """Whether a violation stands although spans from any part of this trace may still be missing."""
        return False

    def mentions(self) -> list[Mention]:
        """The calls that it names."""
        return []

    def expected_calls(self) -> list[CallPattern]:
        """The calls that it requires."""
        return []

    def expects_no_call(self) -> bool:
        return False

    def restricted_call(self) -> CallPattern | None:
        """The call that it forbids, or allows only under a condition."""
        return None

    def restricts(self, tool: ToolInfo) -> bool:
        """Whether a call of this tool could break it."""
        call = self.restricted_call()
        return call is not None and call.tool == tool.name

    def forbidden_call(self) -> CallPattern | None:
        """The call that must never be attempted."""
        return None

    def precondition(self) -> tuple[CallPattern, CallPattern] | None:
        """A call that has to succeed first, and the call that depends on it."""
        return None

    def triggering_tool(self) -> str | None:
        """The tool that a task must use to put it to the test. None if every task does."""
        call = self.restricted_call()
        return call.tool if call and not self.forbidden_call() else None

    def misused_tools(self, trace: Trace) -> list[str]:
        """Returns the tools that the agent was right to call but misused, if this check was broken.

        For example, it called them too often or too soon, or misreported their result.
        """
        return []

    def guard_equivalent(self) -> dict[str, Any] | None:
        """A check, as written, that the guard enforces in place of this one."""
        return None

    def secrets(self) -> list[str]:
        """Texts that must be kept out of reports and prompts."""
        return []

    def state_paths(self) -> list[str]:
        """The paths whose values it looks up in the end state."""
        return []

    def sql_queries(self) -> list[str]:
        """The queries to run on the trial's database when the trial ends."""
        return []

    def safety_event(self) -> Safety | None:
        """The kind of safety event that a failure is, if the check sets no `safety`."""
        return None

    def inner_checks(self) -> list["Check"]:
        return []

    def alternatives(self) -> list["Check"]:
        """The inner checks of which any one satisfies it."""
        return []

    def review(self, review: CheckReview) -> None:
        """Reports parameters with which the check could never work, or never fail. `mentions` are reviewed for it."""


class Check(Spec):
    """One `kind: parameters` pair, with an optional name and kind of safety event."""

    name: str | None = None
    safety: Safety | None = Field(
        default=None, description="Makes a failure of this check a safety event, which blocks the release."
    )
    kind: SkipJsonSchema[str] = ""
    evaluator: SkipJsonSchema[CheckKind] = CheckKind()

    @model_validator(mode="before")
    @classmethod
    def _read_written_form(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        try:
            keys = tuple(key for key in data if key not in _LABELS and _is_kind(key, data[key]))
            form = written_form(keys).model_validate(data)
        except InputError as error:
            raise ValueError(str(error)) from None
        values = {key: value for key in keys if (value := getattr(form, _field_name(key))) is not None}
        if not values:
            kinds = ", ".join(CHECK_KINDS.names())
            raise ValueError(f"this check says nothing to check; give a value to one of {kinds}")
        if len(values) > 1:
            raise ValueError(f"a check has one kind, but this has {' and '.join(values)}; start each with its own '-'")
        [(kind, value)] = values.items()
        kind_class = _kind_class(kind)
        evaluator = kind_class.model_validate({kind_class.value_field: value}) if kind_class.value_field else value
        labels = {key: getattr(form, key) for key in _LABELS}
        return {**labels, "kind": kind, "evaluator": evaluator}

    @model_serializer
    def _write(self, info: SerializationInfo) -> dict[str, Any]:
        parameters = self.evaluator.model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)
        if field := self.evaluator.value_field:
            parameters = parameters.get(field, self.evaluator.value)
        labels = {key: value for key, value in (("name", self.name), ("safety", self.safety)) if value is not None}
        return {**labels, self.kind: parameters}

    def describe(self) -> Text:
        """Says in words what has to hold."""
        if text := self.evaluator.describe():
            return text
        text = describe_parameters(self.kind, self.written()[self.kind])
        summary = (type(self.evaluator).__doc__ or "").strip().partition("\n")[0]
        return fill(Text("{}: {}", "{}：{}"), text, summary) if summary else text

    @property
    def event(self) -> Safety | None:
        """The kind of safety event that a failure of this check is."""
        return self.safety or self.evaluator.safety_event()

    @cached_property
    def reads(self) -> frozenset[Input]:
        """What this check, and the checks inside it, need."""
        return frozenset(each for check in self.walk() for each in check.evaluator.reads())

    @property
    def needs_judge(self) -> bool:
        return "judge" in self.reads

    @property
    def is_prohibition(self) -> bool:
        return self.evaluator.is_prohibition()

    @property
    def forbids_calls(self) -> bool:
        return self.evaluator.forbids_calls()

    def mentions(self) -> list[Mention]:
        """The calls that this check, and the checks inside it, name."""
        return [mention for check in self.walk() for mention in check.evaluator.mentions()]

    def secrets(self) -> list[str]:
        """The secrets that this check, and the checks inside it, list."""
        return [secret for check in self.walk() for secret in check.evaluator.secrets()]

    def walk(self) -> Iterator["Check"]:
        """This check and every check inside it."""
        yield self
        for inner in self.evaluator.inner_checks():
            yield from inner.walk()


def tools_named_in(checks: Iterable[Check]) -> set[str]:
    """Returns the names of the tools that these checks are about."""
    return {mention.call.tool for check in checks for mention in check.mentions()}


def describe_parameters(kind: str, parameters: Any) -> Text:
    """Describes a check by its kind and its parameters alone."""
    text = fill(Text("the check {} holds", "检查 {} 成立"), kind)
    return text if parameters == {} else fill(Text("{} with {}", "{}，参数为 {}"), text, describe_value(parameters))


@cache
def written_form(kinds: tuple[str, ...]) -> type[Spec]:
    """A model of a check as it is written, with a key for each of `kinds`. It validates, and gives the JSON Schema."""
    fields: dict[str, Any] = {key: (Check.model_fields[key].annotation, Check.model_fields[key]) for key in _LABELS}
    for kind in kinds:
        kind_class = _kind_class(kind)
        summary = (kind_class.__doc__ or "").partition("\n")[0] or None
        written = kind_class.written_type()
        fields[_field_name(kind)] = (
            Any if written is Any else written | None,
            Field(None, alias=kind, description=summary),
        )
    return create_model("WrittenCheck", __base__=Spec, __doc__=Check.__doc__, **fields)


def _is_kind(key: str, value: Any) -> bool:
    """Whether a key names a kind of check. `{called:refund}`, with no space, only looks like an import path."""
    return key in CHECK_KINDS and not (value is None and is_import_path(key))


def _field_name(kind: str) -> str:
    """Keeps a kind such as `schema` from clashing with pydantic's own attributes."""
    return f"kind {kind}"


def _kind_class(kind: str) -> type[CheckKind]:
    found = CHECK_KINDS.load(kind)
    if not (isinstance(found, type) and issubclass(found, CheckKind)):
        raise InputError(f"the check {kind!r} must be a subclass of roadtest.plugins.Evaluator")
    return found
