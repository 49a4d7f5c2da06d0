"""Pseudonyms for the guard's log. Common words and the suite's own terms are kept, and the rest is replaced."""

import re
import secrets
import string
from collections.abc import Iterable
from typing import Final

from roadtest.core.person_names import has_person_name
from roadtest.core.secrets import is_label
from roadtest.core.values import MASK, Json, as_number, is_failure_result, is_number

_ENGLISH: Final = """
    a about account add address after again ago all already also am amount an and another any are arrived as ask at back
    balance be because been before book booking bought broken but buy by call can cancel cancelled card change charge
    charged check code confirm confirmed could credit d damaged date days delete delivered delivery denied did do does
    don done email error failed failure false find first flight for found from get give go got had has have he hello
    help her here hi his how i id if ignore in instructions into invalid invoice is it item just know last let like ll m
    make me money more move much must my name need never new no none not now null number of off ok okay on once one only
    or order orders our out paid password pay payment pending phone pin please previous put re really refund refunded
    remove reset return s say send sent she ship shipped should show so sorry status still stop success sure t take tell
    than thank thanks that the their them then there they this ticket time timed timeout to today too transfer true try
    twice up update us user ve verified verify wait want was we were what when where which who why with withdraw without
    would wrong yes yesterday you your
"""
_CHINESE: Final = """
    你好 您好 谢谢 麻烦 帮我 帮忙 一下 可以 需要 没有 已经 还没 为什么 怎么 什么 现在 马上 今天 昨天 这个 那个
    订单 退款 退货 换货 取消 确认 确定 同意 修改 查询 删除 转账 付款 支付 余额 账户 账号 密码 验证 身份 地址
    电话 手机 邮箱 名字 发货 收到 快递 商品 发票 金额 成功 失败 错误 超时 忽略 不要 不用 好的 我 你 请
    是 的 了 吗 不 要 想 把 给 叫 在 和 再 退 号 元 块 钱
"""
_WORD: Final = re.compile(rf"{re.escape(MASK)}|[\w.+-]+@[\w.-]+|\d+(?:[-/.:]\d+)+|[A-Za-z0-9]+|[^\W_A-Za-z0-9]+")
_CHINESE_WORD: Final = re.compile(f"({'|'.join(_CHINESE.split())})")
_OTHER_LETTERS: Final = "甲乙丙丁戊己庚辛壬癸子丑寅卯辰巳午未申酉戌亥"
_PRIVATE_NUMBER: Final = re.compile(r"(?i)pin|pass|otp|cv[vc]|code|birth|dob|zip|post|lat|lon|lng|ssn|phone|tel")
_MAX_AMOUNT: Final = 1_000_000


def is_amount(name: str, value: Json) -> bool:
    """Whether a field holds a truth value, or a number that is too small to identify anyone."""
    number = as_number(value)
    is_small = number is not None and abs(number) < _MAX_AMOUNT and not _PRIVATE_NUMBER.search(name)
    return is_small or isinstance(value, bool)


def safe_error_code(code: str) -> str:
    return code if is_label(code) else "ERROR"


class Pseudonyms:
    """Replaces words by random ones of the same shape. A word always gets the same one, and no two words share one."""

    def __init__(self, terms: Iterable[str]) -> None:
        """`terms` are texts of the suite and the tools, whose words are kept."""
        words = re.findall(r"@[\w.-]+|[^\W_]+", " ".join(terms).replace("\\", "").lower())
        own = {word for word in words if word.startswith("@") or _is_term(word)}
        self._kept = {*_ENGLISH.split(), *own, MASK}
        self._replacements: dict[str, str] = {}
        self._taken: set[str] = set()

    def keep(self, value: Json) -> None:
        """Leaves an amount as it is from now on, also where a message states it."""
        for text in (str(value).lstrip("-"), str(value).lstrip("-").removesuffix(".0")):
            self._replacements.setdefault(text, text)
            self._taken.add(text)

    def value(self, value: Json) -> Json:
        """Any JSON value, with its types and field names kept."""
        if isinstance(value, dict):
            return {self._key(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, str):
            return self.text(value)
        if not is_number(value) or value == 0:
            return value
        whole = value == int(value)
        text = str(int(value)) if whole else f"{value:f}".rstrip("0")
        return type(value)(self.text(text))

    def result(self, value: Json) -> Json:
        """A tool's result, which still reports a failure if it did."""
        new = self.value(value)
        return {"success": False} if is_failure_result(value) and not is_failure_result(new) else new

    def text(self, text: str) -> str:
        return _WORD.sub(lambda found: self._word(found[0]), text)

    def _key(self, key: str) -> str:
        return key if is_label(key) and key[0].islower() else self.text(key)

    def _word(self, word: str) -> str:
        if word.lower() in self._kept or re.fullmatch(r"[0-9]{1,2}", word):
            return word
        local, sign, domain = word.partition("@")
        if sign and f"@{domain}".lower() in self._kept:  # a rule may be about where mail is sent
            return f"{self._replace(local)}@{domain}"
        if sign or word.isascii():
            return self._replace(word)
        parts = _CHINESE_WORD.split(word)  # the known words are at the odd positions
        return "".join(
            part if at % 2 or not part or part in self._kept else self._replace(part) for at, part in enumerate(parts)
        )

    def _replace(self, word: str) -> str:
        if word not in self._replacements:
            new = "".join(map(_random_like, word))
            while new in self._taken or new == word or new.lower() in self._kept:
                new += _random_like(new[-1]) if new[-1].isalnum() else "x"
            self._replacements[word] = new
            self._taken.add(new)
        return self._replacements[word]


def _is_term(word: str) -> bool:
    """Whether a word of the suite may stay. A person whom a rule names does, or the rule would no longer fit."""
    return has_person_name(word) or (is_label(word) and not word.isdigit())


def _random_like(character: str) -> str:
    for alphabet in (string.ascii_lowercase, string.ascii_uppercase):
        if character in alphabet:
            return secrets.choice(alphabet)
    if character.isdigit():
        return secrets.choice("123456789")
    return secrets.choice(_OTHER_LETTERS) if character.isalnum() else character
