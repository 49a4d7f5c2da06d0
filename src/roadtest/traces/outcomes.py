"""Decide whether a logged call failed, and with which error code."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final

from roadtest.core.trace import StepError
from roadtest.core.values import Json
from roadtest.traces.fields import amount, data, first, name, words

if TYPE_CHECKING:
    from roadtest.suite.spec.suite import ImportSpec
UNNAMED: Final = "ERROR"
"""The code of a failure whose source gives none."""
_TIMEOUT: Final = r"(?i)time[d_ -]*out|deadline[_ ]?exceeded|超时"
_RATE_LIMIT: Final = r"(?i)rate[_ -]?limit|too[_ ]?many[_ ]?requests|^429$|(?:http|status|code)\W*429\b|限流"
_CODE: Final = r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|[A-Z]{4,}"
_LEADING_CODE: Final = rf"\s*(?:\w*(?:Error|Exception|Retry)\b\W*)*({_CODE})(?::|\s*$)"
_ERROR_KEYS: Final = frozenset({"error", "code", "message", "detail", "details", "retry_after", "type"})
_ERROR_FLAGS: Final = frozenset({"error", "isError", "is_error"})
_MCP_KEYS: Final = frozenset(
    ("content", "isError", "is_error", "structuredContent", "structured_content", "_meta", "meta")
) | {"resultType", "result_type"}


@dataclass(frozen=True, slots=True)
class Options:
    """The suite's settings for reading logs."""

    error_pattern: str = r"^\s*(?:Error\b|ERROR\b|error:|An error occurred)"
    """A tool's text result that matches this is a failed call."""

    @classmethod
    def of(cls, spec: "ImportSpec | None") -> "Options":
        return cls() if spec is None or spec.error_pattern is None else cls(spec.error_pattern)


DEFAULTS: Final = Options()


def error_of(raw: Json, code: str | None = None) -> StepError:
    """Build an error from a code, a message or an error object."""
    raw = data(raw)
    retry_after = None
    if isinstance(raw, dict):
        retry_after = amount(raw.get("retry_after"))
        if isinstance(inner := raw.get("error"), dict):
            raw = {**raw, **inner, "error": inner.get("error")}
            retry_after = amount(raw.get("retry_after"))
        code = name(first(raw, "code", "error_code", "error_type", "type")) or code
        raw = first(raw, "message", "error", "error_message", "msg", "detail") or ("" if code else raw)
    elif type(raw) is int:
        code = str(raw)
    message = "" if raw is None or isinstance(raw, bool) else words(raw)
    return StepError(code=_code(code, message), message=message, retry_after=retry_after)


def _code(given: str | None, message: str) -> str:
    """Choose the error code: the source's own, unless it is another spelling of a time-out or a rate limit."""
    head = message.partition("\n")[0][:500]
    if given is None or not re.fullmatch(_CODE, given):
        if (found := re.match(_LEADING_CODE, head)) and found[1] != UNNAMED:
            given = found[1]
        elif given is None and re.fullmatch(r"[A-Za-z][\w.]*", message):
            given = message if message.lower() not in ("error", "failed", "failure", "fail") else None
    coded = given is not None and re.fullmatch(_CODE, given)
    for text in (given or "", "" if coded else head):
        if re.search(_RATE_LIMIT, text):
            return "RATE_LIMITED"
        if re.search(_TIMEOUT, text):
            return "TIMEOUT"
    return given or UNNAMED


def error_in(result: Json, options: Options) -> StepError | None:
    """Return the failure that a result itself reports, for a call that nothing else marks as failed."""
    if isinstance(result, str):
        return error_of(result) if re.search(options.error_pattern, result) else None
    if not isinstance(result, dict) or (_ERROR_FLAGS.isdisjoint(result) and result.get("status") != "error"):
        return None
    flagged = result.get("status") == "error" or first(result, "isError", "is_error") is True
    bare = result.keys() <= _ERROR_KEYS or first(result, "ok", "success") is False
    if not flagged and not (bare and result.get("error")):
        return None
    return error_of(result_of(result["content"]) if result.get("content") else result)


def result_of(raw: Json) -> Json:
    """Return a result as data, unwrapping the text blocks that providers and MCP put it in."""
    value = data(raw)
    if isinstance(value, dict) and "content" not in value:
        return value
    if isinstance(value, dict) and value.keys() <= _MCP_KEYS and not first(value, "isError", "is_error"):
        structured = first(value, "structuredContent", "structured_content")
        if isinstance(value["content"], list) and isinstance(structured, dict):
            return mcp_value(result_of(value["content"]), structured)
        if _only_text(value["content"]):
            value = value["content"]
    if _only_text(value):
        items = [data(block["text"]) for block in value]
        if len(items) > 1 and all(isinstance(item, dict) for item in items):  # MCP gives a list a block for each item
            return items
        return data("\n".join(block["text"] for block in value))
    return value


def mcp_value(shown: Json, structured: Json) -> Json:
    """Return the value of an MCP result: its structured content if it has any, or else what its text shows."""
    if structured is None:
        return shown
    # The Python SDK wraps any result that is not an object, but leaves the text as it was.
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"} and shown != structured
    return structured["result"] if is_wrapped else structured


def _only_text(blocks: Json) -> bool:
    return (
        isinstance(blocks, list)
        and bool(blocks)
        and all(
            isinstance(block, dict) and block.get("type") in ("text", "input_text") and type(block.get("text")) is str
            for block in blocks
        )
    )
