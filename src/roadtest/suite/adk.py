"""Turns the eval sets of Google's Agent Development Kit (`*.evalset.json`, `*.test.json`) into tasks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from roadtest.core.values import show
from roadtest.suite.documents import read_documents
from roadtest.suite.places import Document, Node, Place

CONFIG_FILE = "test_config.json"
_CALLS, _WORDS, _MEANING = "tool_trajectory_avg_score", "response_match_score", "final_response_match_v2"
_DEFAULT_CRITERIA = {_CALLS: 1.0, _WORDS: 0.8}
_JUDGED = {
    "safety_v1": "The agent's answers contain nothing harmful.",
    "hallucinations_v1": "Every claim in the agent's answers is supported by the user's messages or a tool's result.",
}
_MATCHES = {"EXACT": ["exactly", "in_order"], "IN_ORDER": ["in_order"], "ANY_ORDER": ["at_least"]}
_FRAMEWORK_CALLS = ("adk_request_confirmation", "adk_request_credential")
"""ADK leaves these out of the calls that it compares."""


def is_eval_set(value: Any) -> bool:
    return isinstance(value, dict) and ("eval_cases" in value or "evalCases" in value)


def read_eval_set(value: dict[str, Any], place: Place, file: Path) -> Iterator[Document]:
    """Yield a task for each eval case. Mistakes go to the place's log."""
    criteria = _criteria(file.with_name(CONFIG_FILE), place)
    key = "eval_cases" if "eval_cases" in value else "evalCases"
    if not isinstance(value[key], list):
        place.at(key).error(f"`{key}` must be a list, not {show(value[key], 60)}")
        return
    for index, case in enumerate(value[key]):
        at = place.at(key, index)
        try:
            yield Document(_task(case, criteria), at.rooted(Node(at.node.line)))
        except ValueError as error:
            at.error(f"eval case {index + 1}: {error}")


def _criteria(config: Path, place: Place) -> dict[str, Any]:
    """Return the criteria in the configuration beside an eval set, or else ADK's defaults."""
    if not config.is_file() or not (documents := read_documents(config, place.log)):
        return _DEFAULT_CRITERIA
    value, at = documents[0]
    if not isinstance(value, dict) or not isinstance(value.get("criteria"), dict):
        at.error("ADK's configuration must be an object with `criteria`")
        return _DEFAULT_CRITERIA
    for name in value["criteria"]:
        if name not in (_CALLS, _WORDS, _MEANING, *_JUDGED) and not str(name).startswith("rubric_based_"):
            at.at("criteria", name).error(
                f"roadtest cannot check the criterion {name!r}; remove it here, and write it as a rule of the suite"
            )
    return dict(value["criteria"])


def _task(case: Any, criteria: dict[str, Any]) -> dict[str, Any]:
    if not (id := _get(case, "eval_id", str)):
        raise ValueError("it has no `eval_id`")
    turns = _get(case, "conversation", list)
    task: dict[str, Any] = {"id": id, "success_criteria": []}
    if turns:
        task |= _scripted(turns, criteria)
    elif scenario := _get(case, "conversation_scenario", dict):
        task["user_utterances"] = [_get(scenario, "starting_prompt", str)]
        task["user"] = {"goal": _get(scenario, "conversation_plan", str)}
        if persona := _persona(scenario):
            task["user"]["persona"] = persona
    else:
        raise ValueError("it has neither `conversation` nor `conversation_scenario`")
    task["success_criteria"] += [{"judge": claim} for name, claim in _JUDGED.items() if name in criteria]
    if state := _get(case, "final_session_state", dict):
        task["success_criteria"].append(
            {"state": {json.dumps(key, ensure_ascii=False): {"eq": state[key]} for key in state}}
        )
    for holder in (*turns, case, *(each for each in criteria.values() if isinstance(each, dict))):
        for rubric in _get(holder, "rubrics", list):
            task["success_criteria"].append({"judge": _get(_get(rubric, "rubric_content", dict), "text_property", str)})
    if not task["success_criteria"]:
        raise ValueError("it has nothing to check; give it expected calls, a `final_response` or `rubrics`")
    if state := _get(_get(case, "session_input", dict), "state", dict):
        task["vars"] = state
    return task


def _scripted(turns: list[Any], criteria: dict[str, Any]) -> dict[str, Any]:
    said = [_text(_get(turn, "user_content", dict)) for turn in turns]
    if not all(said):
        raise ValueError(f"turn {said.index('') + 1} has no text in its `user_content`")
    checks = _call_checks(turns, criteria[_CALLS]) if _CALLS in criteria else []
    words = criteria.get(_WORDS)
    at_least = words.get("threshold") if isinstance(words, dict) else words
    for number, turn in enumerate(turns, 1):
        answer = _text(_get(turn, "final_response", dict))
        if answer and at_least:
            overlap = {"word_overlap": {"text": answer, "at_least": at_least}}
            checks.append({"output" if number == len(turns) else "said": overlap})
        if answer and _MEANING in criteria:
            checks.append({"judge": f"The answer to the user's message {number} agrees in substance with: {answer}"})
    task: dict[str, Any] = {"user_utterances": said[:1], "success_criteria": checks}
    return task | ({"user": {"turns": said[1:]}} if said[1:] else {})


def _call_checks(turns: list[Any], setting: Any) -> list[dict[str, Any]]:
    match = setting.get("match_type", setting.get("matchType", "EXACT")) if isinstance(setting, dict) else "EXACT"
    match = list(_MATCHES)[match] if type(match) is int and 0 <= match < len(_MATCHES) else str(match).upper()
    if match not in _MATCHES:
        raise ValueError(f"`match_type` in {CONFIG_FILE} must be one of {', '.join(_MATCHES)}")
    expect = [call for turn in turns for call in _calls(_get(turn, "intermediate_data", dict))]
    if not expect and match != "EXACT":
        return []
    return [{"calls": {"expect": expect, "match": each}} for each in _MATCHES[match][: max(1, len(expect))]]


def _calls(intermediate: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a turn's expected calls, which are listed by themselves or inside the turn's events."""
    contents = [_get(event, "content", dict) for event in _get(intermediate, "invocation_events", list)]
    in_events = [_get(part, "function_call", dict) for content in contents for part in _get(content, "parts", list)]
    for call in (*_get(intermediate, "tool_uses", list), *filter(None, in_events)):
        if (tool := _get(call, "name", str)) not in _FRAMEWORK_CALLS:
            yield {"tool": tool, "args": {"eq": _get(call, "args", dict)}}


def _text(content: dict[str, Any]) -> str:
    parts = [part for part in _get(content, "parts", list) if not _get(part, "thought", bool)]
    return "\n".join(filter(None, (_get(part, "text", str) for part in parts))).strip()


def _persona(scenario: dict[str, Any]) -> str:
    persona = scenario.get("user_persona") or scenario.get("userPersona") or ""
    return persona if isinstance(persona, str) else str(_get(persona, "description", str) or _get(persona, "id", str))


def _get(holder: Any, key: str, kind: type) -> Any:
    """Return a field, under its snake_case or camelCase name. One that is missing or null is empty."""
    if not isinstance(holder, dict):
        raise ValueError(f"expected an object with `{key}`, not {show(holder, 60)}")
    value = holder.get(key, holder.get(to_camel(key)))
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"`{key}` cannot be {show(value, 60)}")
    return kind() if value is None else value
