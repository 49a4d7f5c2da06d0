"""Matchers: a plain value, a mapping of fields to matchers, or a mapping of operators."""

from roadtest.core.matchers.compare import Answer, compare, matches
from roadtest.core.matchers.explain import explain
from roadtest.core.matchers.problems import matcher_problems
from roadtest.core.matchers.syntax import OPERATORS, args_matcher, argument_names

__all__ = [
    "OPERATORS",
    "Answer",
    "args_matcher",
    "argument_names",
    "compare",
    "explain",
    "matcher_problems",
    "matches",
]
