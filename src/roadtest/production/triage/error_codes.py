"""Keeps only the known words of an error code, since any other word could be a person's name."""

import re
from collections.abc import Callable, Iterable
from typing import Final

_FORM: Final = r"[A-Z]+(?:_[A-Z]+)*|[a-z]+(?:_[a-z]+)+|[A-Za-z.]+(?:Error|Exception|Timeout)"
_USUAL_WORDS: Final = """
    abort accept access account action active address after age agent allow already amount and api approval approve
    argument assertion at attempt attribute auth authenticate authentication authorize authorization available backend
    bad balance bank before block body book broken budget busy by call can cancel cancellation cannot capacity card
    change charge check client close code complete config confirm confirmation conflict connect connection content
    context coupon credential credit currency customer daily data database date db deadline decline decode delete
    deliver delivery deny denied dependency disable do document does down duplicate early eligible email empty end error
    exceed exception exhaust exist expect expire external fail failure fault fee field file filter flight for forbidden
    format found fraud frozen full function fund gateway gone has high hold host http id identity illegal implement in
    index input internal inventory invoice io is item json key known large late length limit lock login long lookup lost
    low maintenance malformed many match max method min mismatch miss model name need network no not number of offline
    on only open operation or order os out outage output outside over overflow overload paid parameter parse partial
    password pay payment pending period permission permit pin policy precondition price process product progress
    provider query quota range rate reach reachable read ready record refund refundable refuse reject remote reply
    report request require reservation reset resource response result retry return review risk room runtime schema seat
    server service session ship short slot slow small sold sql state status stock such sufficient support suspend syntax
    system temporary throttle ticket time timeout to token too tool transaction transfer transient trial type upstream
    url user valid validation value verification verify verified version violation window write wrong
"""
_WORDS: Final = frozenset(_USUAL_WORDS.split())


def allowed_code(code: str, is_known: Callable[[str], bool]) -> str:
    """Returns a code without the words that are neither usual in codes nor known, or `ERROR` if none is left."""
    if not re.fullmatch(_FORM, code):
        return code if re.fullmatch(r"(?:HTTP_?)?\d{3}", code) else "ERROR"
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", code)
    kept = [word for word in words if is_known(word.lower()) or is_usual(word.lower())]
    if kept == words:
        return code
    return ("_" if "_" in code else "").join(kept) or "ERROR"


def is_usual(word: str, others: Iterable[str] = ()) -> bool:
    """Whether a word is a form of one that is usual in codes, or of one of `others`."""
    forms = {word, re.sub("^(?:un|in|non)", "", word)}
    forms |= {re.sub(r"(?:(?<=[lpt])[lpt])?(?:ed|ing)$", "", form) for form in forms} | {
        re.sub(r"(?:ed|ing|s)$", ending, form) for form in forms for ending in ("", "e")
    }
    return not (forms.isdisjoint(_WORDS) and forms.isdisjoint(others))
