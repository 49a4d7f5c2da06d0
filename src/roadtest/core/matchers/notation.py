"""Rewriting the many notations for a number into one, for the `number` and `like` operators.

After `standardize`, digits are ASCII, LaTeX and Markdown are gone, a power is written `^`, and a negative number
starts with MINUS. Any other dash is a hyphen, as in ranges, dates and ids.
"""

import re
import unicodedata

MINUS = "\N{MINUS SIGN}"
THIN_SPACE = "\N{THIN SPACE}"
CURRENCY = r"(?:(?:US|HK|NT|[ACRS])?\$|[¥€£₹₩₽]|(?:USD|EUR|GBP|RMB|CNY|JPY|HKD|CAD|AUD|CHF|INR|Rs\.?))"

_CHARACTERS = str.maketrans(
    # Full-width forms. Between ASCII digits a full-width comma separates two clauses, so it is left as it is.
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
    | {"￥": "¥", "￡": "£", "\u3000": " ", "\N{FRACTION SLASH}": "/", "\N{DIVISION SLASH}": "/"}
    | dict.fromkeys("\u00a0\u2007\u2008\u200a\u202f", THIN_SPACE)  # no-break and narrow spaces
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\ufe58\ufe63", "-")  # hyphens and dashes
    | dict.fromkeys("\u200b\u200e\u200f\u2060", "")  # invisible characters
)

_MARKUP = [
    (r"(?<![\\$])(\$\$?)(?=\S)((?:\\\$|[^$\n]){1,300})(?<=[^\s\\])\1(?![\d$(−-])", r"{\2}"),  # math, not dollars
    (r"\{([,.])\}", r"\1"),
    (r"(?<![\d}][-−])(?<=[-−])\\[,;:](?=\d)", ""),
    (r"\\!|\\left\b|\\right\b", ""),
    (r"\\[,;:]|\\thinspace\b ?", THIN_SPACE),
    (r"\\ |\\q?quad\b", " "),
    (r"\\([$%])", r"\1"),
    (r"\\(?:times|cdot)(?![a-z])", "×"),
    (r"\^\{?\\circ\b\}?", "°"),
    (r"\\pi\b", "π"),
    (r"\\sqrt(?:\[\d\])? ?", "√"),
    (r"\\(?:text|math)[a-z]*\{([-−]?[\d.,]+)\}", r"\1"),
    (r"\\(?:text|math)[a-z]*\{([^{}]*)\}", r" \1 "),
    (r"\^\{ *([-−+]?\d+) *\}", r"^\1"),
    (r"\\[dtc]?frac ?(\d)(\d)", r"\\frac{\1}{\2}"),
    (r"(?<=\d)(?=\\[dtc]?frac)", " "),
    (r"\\[dtc]?frac ?\{ *([-−]?[\d.,]+) *\} ?\{ *([\d.,]+) *\}", r"\1/\2"),
    (r"\\(?:boxed|fbox)\{([^{}]*)\}", r"{\1}"),
    (r"(?<=[-−])\{+(?=\d)|(?<=\d)(?:\}|\\\))+(?= *(?:[万亿]|thousand|[mb]illion))", ""),
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (r"(?<=\d) ?\* ?(?=\d)", "×"),
    (r"(?a)(?<=\w)[*`]+(?=\w)", " "),
    (r"[*`]+", ""),
    (r"(?<!\w)(__?)([^_\n]{1,40})\1(?!\w)", r"\2"),
]
"""Replacements for LaTeX and then Markdown, applied in this order."""

_AMOUNT = rf"(?:{CURRENCY} ?)?(?:\.?\d|百分之)"
_DASH_BEFORE_NUMBER = re.compile(rf"[-−](?P<gap> *)(?={_AMOUNT})")
_SIGN_WORD = re.compile(rf"(?i:(?<![a-z])(?:negative|minus))[ -]+(?={_AMOUNT})|(?:[负負]的?|零下) *(?={_AMOUNT})")
_NOT_A_SIGN_AFTER = re.compile(
    r"(?i)(?:[\d%)]|\b(?:or|plus|total|subtotal|price|amount|cost|refund|payment|dollars|euros)),? +$"
)
_PARENTHESES = re.compile(
    rf"(?P<outer>{CURRENCY} ?)?\((?P<amount>(?:{CURRENCY} ?)?\d+(?:,\d{{3}})*(?:\.\d+)?(?: ?[kKM%]| \w+illion)?)\)"
)
_INTRODUCES_VALUE = re.compile(r"(?i)(?:[:=|为是]|\b(?:is|was|are|were|of|at|to))\s*$")
_TRAILING_SIGN = re.compile(
    r"(?<![\w.,−-])(\d[\d,]*\.\d\d)-(?= *(?:$|\n|[.,;|](?!\d)))"
    r"|(?<![\d.,−])(\d[\d.]*)(?= ?(?:°[CF]?|degrees)? below zero)"
)
_CONTEXT = 24
"""How many characters before a sign are looked at to tell what it means."""


def standardize(text: str) -> str:
    """The text with its numbers in one notation."""
    if not text.isascii():
        text = _standard_characters(text)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    text = _DASH_BEFORE_NUMBER.sub(_read_dash, text)
    text = _SIGN_WORD.sub(_read_sign_word, text)
    text = _PARENTHESES.sub(_read_parentheses, text)
    return _TRAILING_SIGN.sub(lambda found: MINUS + (found[1] or found[2]), text)


def _standard_characters(text: str) -> str:
    text = re.sub(r"(?<=[^\W\d])\u2014+|(?<=[A-Za-z]{3})\u2013", " - ", text)  # after a word, it is punctuation
    text = re.sub("(?<=[０-９])，(?=[０-９])", ",", text).translate(_CHARACTERS)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = re.sub("(?<=[0-9])⁻?[⁰¹²³⁴-⁹]+", lambda power: "^" + unicodedata.normalize("NFKC", power[0]), text)
    text = re.sub("(?<=[0-9])(?=[¼-¾⅐-⅞])", " ", text)
    return re.sub("[¼-¾⅐-⅞]", lambda part: unicodedata.normalize("NFKC", part[0]).replace("\u2044", "/"), text)


def _before(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - _CONTEXT) : found.start()]


def _read_dash(dash: re.Match[str]) -> str:
    """MINUS if the dash is a sign. Otherwise a hyphen: a bullet, a subtraction, or part of a range, date or id."""
    before, after = _before(dash), dash.string[dash.end() : dash.end() + _CONTEXT]
    if not dash["gap"]:
        is_sign = not _joins(before, after)
    elif dash[0].startswith(MINUS):
        is_sign = not re.search(r"[\d%)] *$", before)
    else:
        is_sign = bool(re.search(r"(?:[=({]|(?<!\d)\$) *$", before))
    return MINUS if is_sign else "-" + dash["gap"]


def _joins(before: str, after: str) -> bool:
    """Whether a dash directly between these two texts joins them, as in A-7, 3%-7% and 3天-7天."""
    if re.search(rf"(?<![A-Za-z\d]){CURRENCY}$", before):
        return False
    if re.search(r"(?a)(?:[\w%°℃-]|\d ?[)€$]|\d[日号点时分])$", before):
        return True
    unit = re.search(r"\d ?([^\W\d]{1,3})$", before)
    return bool(unit and re.match(rf"[\d.,]+ ?{unit[1]}", after))


def _read_sign_word(word: re.Match[str]) -> str:
    """MINUS, unless the word subtracts ("10 minus 7") or is part of another word (肩负, 3胜2负)."""
    before = _before(word)
    if word[0].lower().startswith("minus") and _NOT_A_SIGN_AFTER.search(before):
        return word[0]
    if word[0][0] in "负負" and re.search(r"[\d正胜勝肩担擔背欺辜抱]$", before):
        return word[0]
    return MINUS


def _read_parentheses(found: re.Match[str]) -> str:
    """Reads "Net: ($7.00)" as negative, as accountants do. "Your refund ($7.00)" and "(1) Log in" are left alone."""
    before, after = _before(found), found.string[found.end() : found.end() + 2]
    if found["amount"].isdigit():
        is_negative = bool(_INTRODUCES_VALUE.search(before)) and not re.match(r" ?[^\W元]", after)
    else:
        is_negative = bool(_INTRODUCES_VALUE.search(before)) or not before.strip()
    return f"{MINUS}{found['outer'] or ''}{found['amount']}" if is_negative or found["outer"] else found[0]


def like_form(text: str) -> str:
    """The form in which `like` compares text: without case, width, spaces and punctuation.

    What changes a number is kept: its sign, its point, a percent sign, and the breaks between its parts.
    """
    text = unicodedata.normalize("NFKC", standardize(text)).casefold()
    text = re.sub(rf"(?i)({CURRENCY}) ?{MINUS}", rf"{MINUS}\1", text)
    pieces = re.split(r"((?:(?<![a-z\d.])\.)?\d+(?:[\W_]+\d+)*)", text)  # every second piece is a run of numbers
    return "".join(_digits_form(piece) if index % 2 else _letters_form(piece) for index, piece in enumerate(pieces))


def _letters_form(text: str) -> str:
    return "".join(
        char for char in text if char in "%‰‱" or not (unicodedata.category(char)[0] in "PZC" or char == "~")
    )


def _digits_form(text: str) -> str:
    """Numbers with the punctuation between them. The separators of a date or a telephone number do not matter."""
    if re.fullmatch(r"\d{3}[ -]\d{4}|\d{1,4}(?:[ ().-]{1,2}\d{3,4}){2,}", text):
        return re.sub(r"\D", "", text)
    text = re.sub(r"(?<![\d.])(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)", lambda d: f"{d[1]}{d[3]:0>2}{d[4]:0>2}", text)
    text = re.sub(r"(?<![\d.])(\d\d?)([/.])(\d\d?)\2(\d{4})(?!\d)", r"\1 \3 \4", text)
    text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d\d)*(?:[,']\d{3})+(?!\d)", lambda n: re.sub(r"\D", "", n[0]), text)
    text = re.sub(r"^\.(?=\d+$)", "0.", text)
    text = re.sub(r"(?<=\d) (?=0\d\d(?!\d))", "", text)
    return re.sub(r"\D+", _break_form, text)


def _break_form(separator: re.Match[str]) -> str:
    """Normalizes a separator between digits. A point, slash or colon is kept, and other punctuation becomes a space."""
    text = separator[0]
    if text == "." or text.strip() in ("/", ":"):
        return text.strip()
    return (_letters_form(text) or " ") + ("." if text.endswith(" .") else "")
