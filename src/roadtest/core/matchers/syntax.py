"""Telling which keys of a matcher are operators and which are field names."""

from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Final

ORDERINGS: Final = ("gt", "gte", "lt", "lte")
_ON_TEXT = ("contains", "not_contains", "matches", "like", "word_overlap", "number")
_ON_SHAPE = ("length", "unordered", "schema", "optional", "absent", "fields")
OPERATORS: Final = frozenset(("eq", "ne", "approx", "one_of", *ORDERINGS, *_ON_TEXT, *_ON_SHAPE))

_OTHER_NAMES: Final = {
    **dict.fromkeys(("equals", "equal", "exact"), "eq"),
    **dict.fromkeys(("not", "neq", "not_eq", "not_equals"), "ne"),
    **dict.fromkeys(("regex", "regexp", "pattern", "starts_with", "startswith", "ends_with", "endswith"), "matches"),
    **dict.fromkeys(("in", "any_of", "contains_any"), "one_of"),
    **dict.fromkeys(("includes", "contains_all"), "contains"),
    "excludes": "not_contains",
    "ge": "gte",
    "le": "lte",
    "len": "length",
    "exists": "absent",
}
"""What other tools call the operators."""


@lru_cache(maxsize=1024)
def near_operator(key: str) -> str | None:
    """The operator that `key` is probably a misspelling of, if any."""
    name = key.lower().removeprefix("$")
    return _OTHER_NAMES.get(name) or next(iter(get_close_matches(name, OPERATORS, n=1, cutoff=0.8)), None)


def args_matcher(args: dict[str, Any]) -> dict[str, Any]:
    """Converts a call's `args` to an ordinary matcher.

    Its keys are argument names, even `number` or `length`, unless all are operators that take a whole object.
    """
    if args and OPERATORS.issuperset(args) and all(_takes_object(*entry) for entry in args.items()):
        return args
    return {"fields": args}


def _takes_object(operator: str, operand: Any) -> bool:
    if operator == "one_of":
        return isinstance(operand, list) and all(isinstance(each, dict) for each in operand)
    return operator in ("eq", "ne", "schema", "fields") and isinstance(operand, dict)


def argument_names(args: dict[str, Any]) -> list[str]:
    """The names of the arguments that a call's `args` mentions."""
    matcher = args_matcher(args)
    names = [name for operator in ("fields", "eq", "ne") for name in matcher.get(operator, ())]
    return names + [name for choice in matcher.get("one_of", ()) for name in argument_names(choice)]
