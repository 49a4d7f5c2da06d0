"""Parses the judge's reply. A reply that could be read in two ways is rejected."""

import json
import re
from typing import Any, Final, Literal

from msgspec import Struct

from roadtest.core.text import Text, cut
from roadtest.core.values import Json, is_number
from roadtest.suite.spec.models import JudgeCheck
from roadtest.traces.messages.neutral import without_thoughts

_MAX_REASON_CHARS: Final = 1000
_FENCE: Final = re.compile(r"```\w*")


class JudgeVerdict(Struct, frozen=True, forbid_unknown_fields=True):
    passed: bool | None
    reason: str
    score: float | None
    """From 0 for the lowest level to 1 for the highest."""


class JudgePreference(Struct, frozen=True, forbid_unknown_fields=True):
    winner: Literal["A", "B", "tie"]
    reason: str


def read_verdict(reply: str, check: JudgeCheck, evidence: str) -> JudgeVerdict:
    """Reads a pass or fail, and a score if the check has levels. Raises ValueError if the reply is invalid."""
    found = _find_answer(reply, "pass", evidence)
    passed, score, scale = found["pass"], found.get("score"), check.scale
    if passed is not None and not isinstance(passed, bool):
        raise ValueError(Text('"pass" is not true, false or null', '"pass" 不是 true、false 或 null'))
    if passed is None or not scale:
        return JudgeVerdict(passed, _reason(found), None)
    low, high = min(scale), max(scale)
    if score is None or not is_number(score) or not low <= score <= high:
        raise ValueError(
            Text(f'"score" is not a number from {low} to {high}', f'"score" 不是 {low} 到 {high} 之间的数')
        )
    if check.pass_score is not None and passed != (score >= check.pass_score):
        raise ValueError(Text('"pass" and "score" contradict each other', '"pass" 与 "score" 相互矛盾'))
    return JudgeVerdict(passed, _reason(found), (score - low) / (high - low))


def read_preference(reply: str, evidence: str) -> JudgePreference:
    """Reads which of two conversations won. Raises ValueError if the reply is invalid."""
    found = _find_answer(reply, "winner", evidence)
    if found["winner"] not in ("A", "B", "tie"):
        raise ValueError(Text('"winner" is not "A", "B" or "tie"', '"winner" 不是 "A"、"B" 或 "tie"'))
    return JudgePreference(found["winner"], _reason(found))


def _reason(found: dict[str, Json]) -> str:
    reason = found.get("reason")
    if reason is not None and not isinstance(reason, str):
        raise ValueError(Text('"reason" is not text', '"reason" 不是文本'))
    return cut(" ".join((reason or "").split()), _MAX_REASON_CHARS)


def _find_answer(reply: str, key: str, evidence: str) -> dict[str, Json]:
    """Finds the JSON object with `key` in a reply. Raises ValueError if there is none, or several that disagree.

    If the evidence itself contains something like a verdict, the judge may be quoting it. The reply must then hold
    nothing but the object.
    """
    named = re.compile(rf"""["']{key}\\*["']\s*:""")
    objects, prose = _split(reply, key)
    if "think>" in prose and not ("</think>" in evidence and named.search(evidence)):
        objects, prose = _split(without_thoughts(reply), key)
    if not objects:
        raise ValueError(Text(f'it holds no JSON object with "{key}"', f'其中没有含 "{key}" 的 JSON 对象'))
    if named.search(prose) or "think>" in prose or len({repr((each[key], each.get("score"))) for each in objects}) > 1:
        raise ValueError(Text("it can be read as more than one answer", "可以读出不止一个结论"))
    if named.search(evidence) and _FENCE.sub("", prose).strip():
        raise ValueError(Text("it may only be quoting the evidence", "可能只是在引用证据"))
    return objects[-1]


def _split(text: str, key: str) -> tuple[list[dict[str, Json]], str]:
    """Splits a text into the outermost JSON objects that have this key, and everything else."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    objects: list[dict[str, Json]] = []
    prose, kept, reached = [], 0, 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() < reached:
            continue
        try:
            value, reached = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            reached = _past_braces(text, opening.start())  # nothing inside a broken object counts
            continue
        if key in value and not text[kept : opening.start()].rstrip().endswith("["):
            objects.append(value)
            prose.append(text[kept : opening.start()])
            kept = reached
    return objects, "".join([*prose, text[kept:]])


def _past_braces(text: str, start: int) -> int:
    """Returns the position after the brace that closes the one at `start`."""
    depth = 0
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(Text("a key is repeated", "有重复的键"))
    return found
