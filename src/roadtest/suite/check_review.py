"""Finds the checks in a suite that could never work, or never fail, and reports them with file and line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from roadtest.core.errors import InputError
from roadtest.core.matchers import argument_names, matcher_problems
from roadtest.core.modules import load_object
from roadtest.core.text import Text
from roadtest.core.tools import ToolInfo
from roadtest.suite.places import Place
from roadtest.suite.spec.base import Matcher
from roadtest.suite.spec.checks import Check, Mention, SuiteFacts
from roadtest.suite.tool_names import ToolNames


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    """What is known about the suite and task around a check. Whatever is unknown draws no complaint."""

    folder: Path
    names: ToolNames
    has_judge: bool
    has_user_model: bool
    has_state: bool
    state_keys: frozenset[str] | None
    """The top-level keys of the starting state."""
    has_reference: bool = True
    imports: bool = True
    """Whether to import the functions of `python` checks, to see that they exist."""

    @property
    def tools(self) -> Mapping[str, ToolInfo]:
        return self.names.known


def review_checks(checks: Iterable[Check], place: Place, setting: Setting) -> None:
    """Reports the mistakes in the list of checks that stands at `place`."""
    for index, check in enumerate(checks):
        _Review(place.at(index), setting).inner(check)


@dataclass(frozen=True)
class _Review:
    """Implements `CheckReview` for one place in a file."""

    place: Place
    setting: Setting
    negated: bool = False

    @property
    def key(self) -> str | None:
        return self.place.key

    @property
    def suite(self) -> SuiteFacts:
        return self.setting

    def at(self, *path: str | int) -> "_Review":
        return replace(self, place=self.place.at(*path))

    def error(self, message: Text | str) -> None:
        self.place.error(message)

    def warn(self, message: str) -> None:
        self.place.warn(message)

    def matcher(self, matcher: Matcher, *, text: bool = False, args: bool = False) -> None:
        for path, problem in matcher_problems(matcher, text=text, args=args):
            self.at(*path).error(f"`{self.key}`: {problem}")

    def function(self, name: str) -> None:
        try:
            if self.setting.imports and not callable(load_object(name, self.setting.folder)):
                self.error(f"`{self.key}`: {name} is not a function")
        except InputError as error:
            self.error(f"`{self.key}`: {error}")

    def inner(self, check: Check, *, negate: bool = False) -> None:
        review = _Review(self.place.at(check.kind), self.setting, self.negated != negate)
        for mention in check.evaluator.mentions():
            review._mention(mention)
        check.evaluator.review(review)

    def _mention(self, mention: Mention) -> None:
        names, call, review = self.setting.names, mention.call, self.at(*mention.path)
        names.tool(call.tool, review.place.at("tool"))
        if call.args:
            review.at("args").matcher(call.args, args=True)
            for name in argument_names(call.args):
                names.argument(call.tool, name, review.place.at("args", name))
        if call.result is not None:
            review.at("result").matcher(call.result)
        elif "result" in call.model_fields_set:
            review.at("result").error("an empty `result` would match any result; to expect null, write `{eq: null}`")
        names.arguments(call.tool, mention.arguments, self.place.at(*mention.arguments_path))
