"""Private values that have a fixed form, such as keys, cards and emails: how each is found, and its pseudonym.

A pseudonym has the value's shape, but lies in a range that no real value has. That is how it is recognised, and left
alone, when text is redacted again. Every pattern starts at the edge of a run or at a fixed word, and repeats either
possessively or a bounded number of times, so the time taken grows only with the length of the text.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from typing import Final

Draw = Callable[[str, str, int], str]
"""Given a value, an alphabet and a length, returns characters that depend only on the value and the redaction key."""
Finder = Callable[[str], Iterable[tuple[int, int]]]
"""Returns the start and end of each candidate in a text."""


@dataclass(frozen=True, slots=True)
class Kind:
    """One kind of private value."""

    name: str
    find: Finder
    pseudonym: Callable[[str, Draw], str | None]
    """Returns None if the candidate is not of this kind after all."""
    labelled: bool = False
    """Only the words before it mark the value, so it is looked for in the rest of the record too."""
    field: str | None = None
    """If set, the kind applies only to the value of a field whose name matches this pattern."""


def matching(pattern: str, needs: str = "") -> Finder:
    """Finds the last matched group of a pattern. `needs` is a quick search without which the pattern cannot match."""
    compiled = cache(lambda source: re.compile(source, re.ASCII))

    def find(text: str) -> Iterator[tuple[int, int]]:
        if compiled(needs).search(text):
            yield from (match.span(match.lastindex or 0) for match in compiled(pattern).finditer(text))

    return find


DIGITS: Final = string.digits
_MARK: Final = "REDACTED"
SECRET_PSEUDONYM: Final = f"{_MARK}[A-Z]{{6,}}"
_CARDS: Final = (  # each network's numbers, and a range from those that payment services use for tests
    (r"4\d{12}(?:\d{3}){0,2}", "4000009"),
    (r"(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}", "5105109"),
    (r"3[47]\d{13}", "3782829"),
    (r"35[2-8]\d{13}", "3530119"),
    (r"3[068]\d{12}", "3622729"),
    (r"62\d{14,17}", "6200009"),
    (r"(?:6011|65\d\d|64[4-9]\d)\d{12}", "6011119"),
    (r"(?:5018|5020|5038|5893|6304|6759|676[1-3])\d{12,15}", "6759009"),
    (r"220[0-4]\d{12}", "2200009"),
)
_NO_COUNTY: Final = "119999"
_TWO_DIGIT_COUNTRY: Final = r"2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]"
_KEY_PREFIX: Final = (
    r"sk-(?:ant-|proj-|lf-)?|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|lsv2_|npm_|whsec_"
    r"|AKIA|ASIA|AIza|LTAI|AKID"
)


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def with_digits(text: str, digits: str) -> str:
    """Replaces the last digits of `text` with `digits`, and keeps its separators."""
    rest = list(digits)
    return "".join([rest.pop() if rest and char in DIGITS else char for char in reversed(text)][::-1])


def _email(text: str, draw: Draw) -> str | None:
    """Replaces the part before the @. The domain stays, since rules about where data may be sent depend on it."""
    local, sign, domain = re.split("(@|%40)", text, maxsplit=1)
    if re.fullmatch(r"\dx\.(?:png|jpe?g|webp|gif)", domain):
        return None
    if re.fullmatch(r"anon\.[a-z]{10}", local, re.IGNORECASE):
        return text
    return f"anon.{draw(f'{local}@{domain}'.lower(), string.ascii_lowercase, 10)}{sign}{domain}"


def phone_pseudonym(text: str, draw: Draw) -> str | None:
    """Returns a number that nobody has. Every way to write one number gives the same digits."""
    digits = _digits(text)
    if not 8 <= len(digits) <= 15:
        return None
    from_america = re.match(r"\+1|1[ .-]?\(?\d{3}\D+\d{3}\D\d{4}$", text)
    if not from_america and (mobile := re.fullmatch(r"(?:(?:00)?86)?(1[3-9]\d{9})", digits)):
        number = mobile[1]  # 140 to 144 begin no mobile number of 11 digits
        new = number if "140" <= number[:3] <= "144" else f"14{draw(number, '01234', 1)}{draw(number, DIGITS, 8)}"
        return with_digits(text, new)
    abroad = text.startswith("+") and not text.startswith("+1")
    if not abroad and (american := re.fullmatch(r"1?([2-9]\d{9})", digits)):
        number = american[1]  # no area code has 9 in the middle
        new = number if number[:3] == "299" else f"299{draw(number, DIGITS[2:], 1)}{draw(number, DIGITS, 6)}"
        return with_digits(text, new)
    lead = re.match(rf"[17]|{_TWO_DIGIT_COUNTRY}|\d{{3}}" if text.startswith("+") else r"0(?:10|2\d|\d{3})|\d", digits)
    number = digits[lead.end() if lead else 0 :]
    mark = "00" if text.startswith("+") else "000"
    return text if number.startswith(mark) else with_digits(text, mark + draw(digits, DIGITS, len(number) - len(mark)))


def _card(text: str, draw: Draw) -> str | None:
    digits = _digits(text)
    prefix = next((prefix for pattern, prefix in _CARDS if re.fullmatch(pattern, digits)), None)
    if prefix is None:
        return None
    from stdnum import luhn

    if not luhn.is_valid(digits):
        return None
    if digits.startswith(prefix):
        return text
    body = prefix + draw(digits, DIGITS, len(digits) - len(prefix) - 1)
    return with_digits(text, body + luhn.calc_check_digit(body))


def _id_check(digits: str) -> str:
    from stdnum.cn import ric

    return ric.calc_check_digit(digits + "0")


def _resident_id(text: str, draw: Draw) -> str | None:
    """Replaces a Chinese resident id. The pseudonym ends in a digit, so that a JSON number stays a number."""
    number = re.sub("[ -]", "", text).upper()
    if _id_check(number[:17]) != number[17]:
        return None
    if number.startswith(_NO_COUNTY):
        return text
    days, serial = divmod(int(draw(number, DIGITS, 9)), 1000)
    born = date(1960, 1, 1) + timedelta(days % 14600)
    bodies = (f"{_NO_COUNTY}{born:%Y%m%d}{(serial + step) % 1000:03}" for step in range(3))
    body = next(body for body in bodies if _id_check(body) != "X")
    return with_digits(text[:-1] + "0", body + _id_check(body))


def _social_security(text: str, draw: Draw) -> str:
    return text if text.startswith("666") else with_digits(text, "666" + draw(_digits(text), DIGITS[1:], 6))


def _zeros(text: str, draw: Draw) -> str:
    """Replaces a code that is too short for a pseudonym to hide it."""
    return "0" * len(text)


def _secret(text: str, draw: Draw) -> str:
    if _MARK in text or text == "[secret]":
        return text
    if text.startswith("eyJ") and text.count(".") == 2:
        return ".".join(f"eyJ{_MARK}{draw(f'{part}{text}', string.ascii_letters, 16)}" for part in range(3))
    prefix = found[0] if (found := re.match(_KEY_PREFIX, text)) else ""
    length = min(max(len(text) - len(prefix) - len(_MARK), 6), 200)
    return prefix + _MARK + draw(text, string.ascii_uppercase, length)


_START: Final = (
    r"(?:(?<![A-Za-z0-9])(?<!\b0\.)"
    r"|(?i:(?<=tel)|(?<=phone)|(?<=mobile)|(?<=card|visa|amex)|(?<=[vw]x)|(?<=%2B|%20)))"
)
_END: Final = r"(?![A-Za-z0-9])"
_NUMBER: Final = r"\d\d\D{0,2}\d\d"
_PASSWORD_LABEL: Final = r"(?i:pass(?:word|wd|phrase|code)|(?<![a-z])pwd|security[ _-]?answer|密码|口令)"
_KEY_LABEL: Final = r"(?i:secret|(?:api|access|secret|private|signing|encryption|auth)[ _-]?key|[密秘私]钥|令牌)"
_SECRET_LABEL: Final = rf"(?:{_PASSWORD_LABEL}|{_KEY_LABEL}|(?i:token))"
_FIELD_ENDING: Final = r"(?i:s|[ _-]?(?:confirm(?:ation)?|again|hash|value|old|new|\d))?$"
_PHONE_LABEL: Final = r"(?i:(?:phone|mobile|\btel)(?:[ _-]?(?:number|no))?|电话|手机号?)"
_CODE_LABEL: Final = (
    r"(?i:(?<![a-z])(?:cv[vc]2?|(?:security|verification|sms|2fa|mfa)[ _-]?code"
    r"|(?:pin|t?otp)(?:[ _-]?(?:code|number))?)|安全码|验证码|pin码)"
)
_IS: Final = r"""\\{0,3}["']?(?: {0,2}[:=：是为] {0,2}| is )"""
_QUOTE: Final = r"""\\{0,3}["']"""
_PASSWORD_CHARACTER: Final = r"""[^\s"'<>\\,;\0\x80-\U0010ffff]"""
_PASSWORD: Final = rf"{_PASSWORD_CHARACTER}{{5,200}}(?![.?)\]}}]){_PASSWORD_CHARACTER}"
_WITH_DIGIT: Final = rf"(?={_PASSWORD_CHARACTER}{{0,40}}\d)(?!\d{{4}}-\d\d-|https?:)"
_BECOMES: Final = r" (?:to|was|is:) |(?:[改换设]|设置|重置|修改)[成为]"
_PASSWORDS: Final = (
    rf"""{_PASSWORD_LABEL}{_IS}{_QUOTE}([^\s"'\\\0][^\n"'\\\0]{{5,200}}+){_QUOTE}""",
    rf"{_PASSWORD_LABEL}(?:=|>(?=[^<]{{6,200}}</))({_PASSWORD})",
    rf"{_PASSWORD_LABEL}(?:{_IS}|{_BECOMES}| |(?<=[码令])){_WITH_DIGIT}({_PASSWORD})",
)
_HEADERS: Final = (
    rf"(?i:authorization){_IS}(?:{_QUOTE})?[A-Za-z-]{{3,12}} (?=[\w.~+/-]{{0,60}}\d)([\w.~+/:-]{{8,}}+=*+)",
    rf"""(?i:cookie){_IS}(?:{_QUOTE})?([\w.-]{{1,80}}+=[^\n"'\\\0]{{6,}}+)""",
    r"(?i:[?&](?:[\w-]{0,20}signature|sig|key))=(?=[\w%.~+/-]{0,60}\d)([\w%.~+/=-]{16,}+)",
)
_NO_VALUE: Final = r"(?i:true|false|yes|none|null|set|\W+)$"

CREDENTIALS: Final = (
    Kind(
        "secret",
        matching(r"(?s)^(.{6,})$"),
        _secret,
        labelled=True,
        field=rf"(?:{_PASSWORD_LABEL}|{_KEY_LABEL}){_FIELD_ENDING}|(?i:token)$",
    ),
    Kind("code", matching(r"^\d{3,8}$"), _zeros, labelled=True, field=rf"(?:{_CODE_LABEL}|{_PASSWORD_LABEL})$"),
    Kind("secret", matching(rf"^(?!{_NO_VALUE})(.{{3,5}})$"), _secret, field=rf"{_PASSWORD_LABEL}{_FIELD_ENDING}"),
    Kind(
        "secret",
        matching(r"^(?:[A-Za-z-]{3,12} )?((?=\S{0,60}[\d=:])\S{8}.*)$"),
        _secret,
        labelled=True,
        field=r"(?i:authorization|cookies?|credentials?)$",
    ),
    Kind("secret", matching(r"PRIVATE KEY-----[\s\0]*+([A-Za-z0-9+/=]{16}(?:[\s\0]*+[A-Za-z0-9+/=]++)*+)"), _secret),
    Kind("secret", matching(r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)", "eyJ"), _secret),
    Kind(
        "secret", matching(rf"(?<![\w-])((?:{_KEY_PREFIX})(?=[\w-]{{0,60}}[\dA-Z])[\w-]{{12,}}+)", _KEY_PREFIX), _secret
    ),
    Kind(
        "secret",
        matching(r"\b(?:(?i:bearer)|Basic) (?=[\w.~+/-]{1,60}[\dA-Z=])([\w.~+/-]{12,}+=*+)", "(?i)bearer |basic "),
        _secret,
        labelled=True,
    ),
    Kind("secret", matching(r"://[^\s/:@\0]{0,100}+:([^\s/@\0]{1,200}+)@"), _secret),
    *(Kind("secret", matching(pattern, "(?i)authorization|cookie|sig|key="), _secret) for pattern in _HEADERS),
    *(Kind("secret", matching(pattern, _PASSWORD_LABEL), _secret, labelled=True) for pattern in _PASSWORDS),
    Kind(
        "secret",
        matching(
            rf"""{_SECRET_LABEL}{_IS}(?:{_QUOTE}([^\s"'\\\0]{{6,200}}+){_QUOTE}"""
            r"|(?=[!-~]{0,40}\d)([\w@#$%!*+/=~-]{6,}+))",
            "(?i)pass|secret|token|key|[密钥令]",
        ),
        _secret,
        labelled=True,
    ),
    Kind(
        "code",
        matching(rf"(?:{_CODE_LABEL}|{_PASSWORD_LABEL})(?:{_IS}| ?)(?:{_QUOTE})?(\d{{3,8}}){_END}(?!-\d)", r"\d{3}"),
        _zeros,
        labelled=True,
    ),
    Kind("card", matching(rf"{_START}(\d{{4}}(?:[ -]\d{{4}}){{3}}[ -]\d{{1,3}}){_END}", r"\d{4}[ -]\d{4}"), _card),
    Kind(
        "card",
        matching(
            rf"{_START}(\d{{13,19}}|[2-6]\d{{3}}(?:(?:[ .-]\d{{4}}){{3}}|[ -]\d{{6}}[ -]\d{{4,5}})){_END}",
            r"\d{4}[ .-]?\d{4}",
        ),
        _card,
    ),
)
"""Keys, tokens, passwords and payment cards."""

_EMAIL: Final = r"(?<![\wÀ-ɏ.+-])[.+-]*+([\wÀ-ɏ.+-]++(?:@|%40)(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24})"
_RESIDENT_ID: Final = rf"{_START}([1-8]\d{{5}}[ -]?(?:19|20)\d\d[ -]?[01]\d[0-3]\d[ -]?\d{{3}}[\dXx]){_END}"
_SOCIAL_SECURITY: Final = rf"{_START}(?<!\d-)((?!000)\d{{3}}-(?!00)\d\d-(?!0000)\d{{4}}){_END}(?!-\d)"
_PHONES: Final = (
    rf"{_START}(\+1[ .-]?\(?[2-9]\d\d\)?[ .-]?\d{{3}}[ .-]?\d{{4}})(?!\d)",
    rf"{_START}((?:(?:\+|00)?86[ -]?)?1[3-9]\d(?:[ .-]?\d{{4}}[ .-]?\d{{4}}|[ -]\d{{3}}[ -]\d{{5}})){_END}",
    rf"{_START}(\+[2-9](?:[ ()-]{{0,2}}\d){{8,13}}){_END}",
    rf"{_START}(?<!\d-)((?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[ .-])\d{{3}}[ .-]\d{{4}}){_END}",
    rf"{_START}(?<!\d-)(0(?:10|2\d|[3-9]\d\d)[ -]\d{{7,8}}){_END}",
)
_LABELLED_PHONE: Final = rf"""{_PHONE_LABEL}{_IS}["']?(\d(?:[ -]?\d){{7,13}}){_END}"""

FIXED_FORMS: Final = (
    *(kind for kind in CREDENTIALS if kind.name != "card"),
    Kind("phone", matching(r"^\+?[\d ().-]{8,24}$"), phone_pseudonym, labelled=True, field=rf"{_PHONE_LABEL}$"),
    Kind("email", matching(_EMAIL, "@|%40"), _email),
    Kind("id", matching(_RESIDENT_ID, r"\d{6}"), _resident_id),
    *(kind for kind in CREDENTIALS if kind.name == "card"),
    Kind("id", matching(_SOCIAL_SECURITY, r"\d-\d"), _social_security),
    *(Kind("phone", matching(pattern, _NUMBER), phone_pseudonym) for pattern in _PHONES),
    Kind("phone", matching(_LABELLED_PHONE, _NUMBER), phone_pseudonym, labelled=True),
)
"""All the kinds of this module, in the order in which they are tried. Later kinds do not see what one has found."""
