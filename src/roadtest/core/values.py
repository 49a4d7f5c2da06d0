"""Converting, comparing, patching and displaying JSON values."""

import dataclasses
import json
import math
import re
import unicodedata
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any, Final, Self, TypeAlias

from roadtest.core.text import Text, cut


class WrittenFloat(float):
    """A float with its original spelling in `text`. It compares, hashes and prints like the plain float."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


def read_float(text: str) -> float:
    """Parse a decimal number, keeping its spelling if Python would print it differently."""
    number = float(text)
    return number if repr(number) == text else WrittenFloat(text)


def as_written(number: float) -> str:
    """Return a number as the user wrote it, or as Python prints it if it did not come from a file."""
    return number.text if isinstance(number, WrittenFloat) else str(number)


Json: TypeAlias = Any
"""None, bool, int, float, str, or a list or str-keyed dict of those."""

MAX_DEPTH: Final = 200

MASK: Final = "[secret]"
"""What replaces a secret in everything that is stored or printed."""


class _Missing(Enum):
    MISSING = "missing"


MISSING: Final = _Missing.MISSING
"""Stands for a value that is not there, which is not the same as null."""


_SCALARS: Final = frozenset({str, int, bool})


def plain(value: Any, _depth: int = 0) -> Json:
    """Deep-copies any Python value as a JSON value. What JSON cannot hold (NaN, dates, decimals) becomes text."""
    if value is None or type(value) in _SCALARS:  # subclasses, such as enums, are converted below
        return value
    if _depth > MAX_DEPTH:
        raise ValueError(
            Text(f"nested deeper than {MAX_DEPTH} levels, or contains itself", f"嵌套超过 {MAX_DEPTH} 层，或包含自身")
        )
    deeper = _depth + 1
    if isinstance(value, (dict, Mapping)):
        copy = {}
        for key, item in value.items():
            name = key if type(key) is str else str(plain(key, deeper))
            copy[name] = item if type(item) in _SCALARS else plain(item, deeper)
        return copy
    if isinstance(value, list | tuple | KeysView | ValuesView | ItemsView):
        return [plain(item, deeper) for item in value]
    return _plain_object(value, deeper)


def _plain_object(value: Any, depth: int) -> Json:
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth) for item in value), key=repr)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {field.name: plain(getattr(value, field.name), depth) for field in dataclasses.fields(value)}
        if hasattr(value, "model_dump"):
            return plain(value.model_dump(), depth)
        if hasattr(value, "tolist"):
            return plain(value.tolist(), depth)
    return "".join(str(value))  # an exact str, also for a subclass


def is_number(value: Json) -> bool:
    """Whether the value is an int or a float. Booleans are not numbers."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def same(left: Json, right: Json) -> bool:
    """Whether two values are equal in type and value: 199 equals 199.0 but not "199", and true is not 1."""
    if left is right:
        return True
    if isinstance(left, dict):
        return isinstance(right, dict) and left.keys() == right.keys() and all(same(left[k], right[k]) for k in left)
    if isinstance(left, list):
        return isinstance(right, list) and len(left) == len(right) and all(map(same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def canonical(value: Json) -> Any:
    """A hashable form of a value. Two forms are equal exactly when the values are the `same`."""
    if isinstance(value, dict):
        return frozenset(zip(value, map(canonical, value.values()), strict=True))
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


_NUMERAL: Final = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_CODE: Final = re.compile(r"^[+-]?0[0-9]|[eE]")
"""Finds what marks a numeral as a code, such as 007 or 12e4, which may differ from 7 or 120000."""


def as_number(value: Json) -> Decimal | None:
    """The exact value of a finite number, or of text that is only a number. None for anything else."""
    if is_number(value):
        number = Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)
        return number if number.is_finite() else None
    if isinstance(value, str) and _NUMERAL.fullmatch(text := unicodedata.normalize("NFKC", value).strip()):
        return Decimal(text)
    return None


def loose_key(value: Json) -> Any:
    """A hashable form that ignores how a value is typed: 1001, 1001.0, "1001" and " 1001" have one key, at any depth.

    So have true and "true". Text such as "007" stays text, since it may be a different id from "7".
    """
    if isinstance(value, dict):
        return frozenset((key, loose_key(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(loose_key, value))
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value if (number := as_number(value)) is None else number
    text = value.strip()
    if (number := as_number(text)) is not None and not _CODE.search(text):
        return number
    return text.lower() if text.lower() in ("true", "false") else text


_SUCCESS_FLAGS: Final = frozenset(
    {"success", "succeeded", "successful", "issuccess", "issuccessful", "ok", "isok", "成功"}
)
_FAILURE_FLAGS: Final = frozenset({"failed", "failure", "iserror", "haserror", "haserrors", "失败"})
_ERROR_FIELDS: Final = frozenset({"error", "errors", "err", "errormessage", "errormsg", "exception", "错误"})
_ERROR_CODES: Final = frozenset({"errorcode", "errcode", "errno"})
_STATUS_FIELDS: Final = frozenset({"status", "result", "outcome", "状态", "结果"})
_FAILED_STATUSES: Final = frozenset({"failed", "failure", "fail", "error", "errored", "unsuccessful", "失败", "错误"})
_NO_ERROR: Final = frozenset({"", "0", "false", "none", "null", "ok", "success", "no error", "成功", "无"})


def is_failure_result(result: Json) -> bool:
    """Whether a tool's return value says that the call failed, also when the value is JSON text.

    Failures are false, {"success": false}, {"ok": false}, {"status": "failed"}, an object with a non-empty `error`,
    and other spellings of these. {"verified": false} is an answer, and {"error": null} reports no error.
    """
    if isinstance(result, str):
        if result.strip().lower() == "false":
            return True
        try:
            result = json.loads(result)
        except (ValueError, RecursionError):
            return False
    if isinstance(result, dict):
        return any(_field_reports_failure(str(name), value) for name, value in result.items())
    return result is False


def _field_reports_failure(name: str, value: Json) -> bool:
    name = name.lower().replace("_", "").replace("-", "")
    word = str(value).strip().lower() if isinstance(value, str | int) else None
    if name in _SUCCESS_FLAGS:
        return word in ("false", "0", "no")
    if name in _FAILURE_FLAGS:
        return word == "true"
    if name in _ERROR_FIELDS:
        return bool(value) and word not in _NO_ERROR
    if name in _ERROR_CODES:
        return bool(value) and word not in _NO_ERROR and as_number(value) not in (0, 200)
    return name in _STATUS_FIELDS and (word in _FAILED_STATUSES or (name == "status" and word == "false"))


def merge_patch(target: Json, patch: Json) -> Json:
    """Applies a JSON merge patch (RFC 7386). Edits neither argument, and shares unchanged parts with `target`."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def show(value: Json, limit: int = 160) -> str:
    """Formats a value for a message: JSON on one line, cut to `limit` characters."""
    if value is MISSING:
        return "nothing"
    text = as_written(value) if isinstance(value, WrittenFloat) else json.dumps(value, ensure_ascii=False, default=str)
    return cut(text, limit)
