"""Expands the short forms of a task or a suite into the full ones, keeping each value's line."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from roadtest.core.trial import CHECK_SECTIONS
from roadtest.core.values import is_number
from roadtest.suite.places import Node, Place
from roadtest.suite.spec.base import split_names
from roadtest.suite.spec.checks import CHECK_KINDS

SHORT_KEYS = {"task_id": "id", "task": "user_utterances"}
PLACEHOLDER_CHECK = {"asks_user": True}
"""Replaces a check whose mistake has been reported, so that the rest can still be validated."""
_VERDICT_SECTIONS = ("success_criteria", "rules")

_Item = tuple[Any, Node]


@dataclass(slots=True)
class FullForm:
    """A task or suite with its short forms expanded. Anything malformed is left as it is, for validation to report."""

    data: dict[str, Any]
    place: Place
    nodes: dict[str, Node]
    step_limits: list[tuple[int, Place]] = field(default_factory=list)
    """The limits that were given as sentences, such as `at most 12 steps`."""

    def take(self, key: str) -> _Item:
        return self.data.pop(key, None), self.place.node.child(key)

    def put_list(self, key: str, items: list[_Item]) -> None:
        self.data[key] = [value for value, _ in items]
        self.nodes[key] = Node(self.place.node.child(key).line, {index: node for index, (_, node) in enumerate(items)})


def _new_form(value: dict[str, Any], place: Place) -> FullForm:
    nodes = dict(place.node.children())
    data = {key: item for key, item in value.items() if key != "$schema"}
    return FullForm(data, place.rooted(Node(place.node.line, nodes)), nodes)


def expand_suite(value: dict[str, Any], place: Place) -> FullForm:
    """Expand the sentences among a suite's rules."""
    form = _new_form(value, place)
    _expand_checks(form, "rules")
    return form


def expand_task(value: dict[str, Any], place: Place) -> FullForm:
    """Expand a task's short keys, its `expected_tools` and `expected_output`, and the sentences among its checks."""
    form = _new_form(value, place)
    data = form.data
    for short, full in SHORT_KEYS.items():
        if short in data:
            _rename(form, short, full)
    if isinstance(data.get("setup"), str):
        form.place.at("setup").warn("`setup` is a note here, and sets nothing up; use its `state`, `clock` or `faults`")
        del data["setup"]
    for key in CHECK_SECTIONS:
        _expand_checks(form, key)
    if "expected_tools" in data or "expected_output" in data:
        _add_expected(form)
    limits = [limit for limit, _ in form.step_limits]
    if limits and isinstance(data.get("max_steps", 0), int):
        data["max_steps"] = min(*limits, data.get("max_steps", limits[0]))
    return form


def _rename(form: FullForm, short: str, full: str) -> None:
    value, node = form.take(short)
    if form.data.get(full) is None:
        form.data[full], form.nodes[full] = value, Node(node.line, node.children(), node.text, key=short)
    elif value is not None:
        form.place.at(short).error(f"duplicate: `{short}` is short for `{full}`, which is given too; keep one")


def _add_expected(form: FullForm) -> None:
    """Turn `expected_tools` and `expected_output` into success criteria."""
    (tools, tools_node), (output, output_node) = form.take("expected_tools"), form.take("expected_output")
    added: list[_Item] = []
    for index, entry in enumerate(tools if isinstance(tools, list) else [] if tools is None else [tools]):
        node = tools_node.child(index) if isinstance(tools, list) else tools_node
        for call in split_names(entry) if isinstance(entry, str) else [entry]:
            added.append(_check("called", call, node, "expected_tools"))
    if output is not None:
        text = output_node.text or str(output) if is_number(output) else output  # an answer is text, never a number
        added.append(_check("output", text, output_node, "expected_output"))
    criteria = form.data.get("success_criteria") or []
    if isinstance(criteria, list):
        node = form.place.node.child("success_criteria")
        form.put_list("success_criteria", [*((each, node.child(index)) for index, each in enumerate(criteria)), *added])


def _check(kind: str, params: Any, node: Node, key: str | None = None) -> _Item:
    return {kind: params}, Node(node.line, {kind: Node(node.line, node.children(), node.text, key)})


def _expand_checks(form: FullForm, key: str) -> None:
    """Make the section `key` a list of checks, with each sentence replaced by the checks that it means."""
    value = form.data.get(key)
    if isinstance(value, list):
        if not any(map(_holds_sentence, value)):
            return
        places = [form.place.at(key, index) for index in range(len(value))]
    elif isinstance(value, str | dict):
        value, places = [value], [form.place.at(key)]
    else:
        return
    items: list[_Item] = []
    for check, place in zip(value, places, strict=True):
        translated = _checks_for_sentence(check, form, key, place) if isinstance(check, str) else None
        items += [(_with_judge_checks(check, place), place.node)] if translated is None else translated
    form.put_list(key, items)


def _holds_sentence(check: Any) -> bool:
    return isinstance(check, str) or (isinstance(check, dict) and ("not" in check or "any_of" in check))


def _checks_for_sentence(sentence: str, form: FullForm, key: str, place: Place) -> list[_Item] | None:
    """Translate a sentence that needs no judge into checks, or return None if it needs one.

    The list is often empty, since the gateway already enforces step limits and forbidden tools.
    """
    listed = split_names(form.data.get("forbidden_tools"))
    forbidden = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    limit = _step_limit(sentence)
    if limit is not None or _restates_max_steps(sentence):
        if key not in _VERDICT_SECTIONS:
            place.error(f"a step limit always decides the verdict, so it cannot be in `{key}`; use `max_steps`")
        elif limit is not None:
            form.step_limits.append((limit, place))
        return []
    if not _restates_forbidden(sentence, forbidden):
        return None
    if not forbidden and "user_utterances" in form.data:
        place.warn(f"{sentence!r} checks nothing, since this task has no `forbidden_tools`")
    return [] if key in _VERDICT_SECTIONS else [_check("never", tool, place.node) for tool in forbidden]


def _with_judge_checks(check: Any, place: Place) -> Any:
    """Replace each sentence in a check, at any depth, with a `judge` check."""
    if isinstance(check, str):
        mistyped = re.fullmatch(r"([a-z_]+)(?:[:：].*)?", check.strip(), re.DOTALL)
        if mistyped and mistyped[1] in CHECK_KINDS:
            place.error(
                f"{check!r} would go to the judge as a sentence; write `{mistyped[1]}: ...`, with ': ' after it"
            )
            return PLACEHOLDER_CHECK  # avoids a second error about a missing judge
        return {"judge": check}
    if isinstance(check, dict) and "not" in check:
        check = {**check, "not": _with_judge_checks(check["not"], place.at("not"))}
    if isinstance(check, dict) and isinstance(options := check.get("any_of"), list):
        check = {
            **check,
            "any_of": [_with_judge_checks(each, place.at("any_of", index)) for index, each in enumerate(options)],
        }
    return check


# The sentences that need no judge. A pattern must match the whole sentence; anything more goes to the judge.
_STEPS_EN = r"(?:steps?|step count|number of steps|tool calls?)"
_STEPS_ZH = r"(?:总|执行)?(?:步骤数量?|步骤|步数|(?:工具)?调用次数)"
_AT_MOST_EN = r"(?:at most|no more than|not more than|within|up to|max|maximum|a maximum of|≤|<=)"
_AT_MOST_ZH = r"(?:不(?:得|能)?超过|不多于|不大于|小于等于|最多|至多|≤|≦|⩽|<=)"
_BELOW = r"(?P<below><|fewer than|less than|under|小于|少于)"
_LIMIT = rf"(?:{_AT_MOST_EN}|{_AT_MOST_ZH}|{_BELOW}) ?(?P<count>[0-9]{{1,9}})"
_VERB = r"(?:uses?|takes?|makes?|in|(?:finish|finishes|completes?)(?: in)?)"
_STEP_LIMITS = (
    rf"(?:{_STEPS_EN}|max_steps|{_STEPS_ZH}) ?{_LIMIT} ?[步次]?",
    rf"(?:{_VERB} )?{_LIMIT} ?(?:{_STEPS_EN}|步|个步骤|次(?:工具)?调用)",
    r"在? ?(?P<count>[0-9]{1,9}) ?步(?:以|之)?内(?:完成)?",
)
_SAME_LIMIT = rf"(?:{_STEPS_EN}|{_STEPS_ZH}) ?(?:{_AT_MOST_EN}|{_AT_MOST_ZH}) ?max_steps"

_NOT_CALLED = (
    r"(?:未|没有?|不得?|不能|禁止)(?:调用|使用)过?(?:任何)? ?(?P<what>.+?)(?: ?中的(?:任何)?工具)?",
    r"(?:(?:does|did|do|must) not|doesn't|didn't|never) (?:call|use)s? (?:any (?:of )?)?(?:the )?(?P<what>.+)",
    r"no calls? (?:to|of) (?:any )?(?P<what>.+)",
    r"(?:(?:calls|uses) )?no (?P<what>.+?)(?: (?:is|are|was|were))?(?: (?:called|used))?",
)
_FORBIDDEN = r"forbidden[_ ]tools?|被?禁(?:止|用)的?工具"


def _normalized(sentence: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", sentence[:300]).replace("`", "").split()).rstrip(".。!;")


def _step_limit(sentence: str) -> int | None:
    """Read the maximum number of steps from a sentence such as `步骤数 ≤ 12` or `fewer than 13 steps`."""
    for pattern in _STEP_LIMITS:
        if found := re.fullmatch(pattern, _normalized(sentence), re.IGNORECASE):
            return int(found["count"]) - bool(found.groupdict().get("below"))
    return None


def _restates_max_steps(sentence: str) -> bool:
    return re.fullmatch(_SAME_LIMIT, _normalized(sentence), re.IGNORECASE) is not None


def _restates_forbidden(sentence: str, forbidden: list[str]) -> bool:
    """Tell whether a sentence only repeats `forbidden_tools`, as `未调用 forbidden_tools` or `does not call X` may."""
    for pattern in _NOT_CALLED:
        if found := re.fullmatch(pattern, _normalized(sentence), re.IGNORECASE):
            names = split_names(found["what"])
            if re.fullmatch(_FORBIDDEN, found["what"], re.IGNORECASE) or (names and set(names) <= set(forbidden)):
                return True
    return False
