"""Personal data in free text, in English and Chinese: found by checksum, by numbering plan, or by the words around it.

This is a best effort. A name or an address with no cue is not found.
"""

import re
import string
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from typing import Final

from roadtest.core.private_values import FIXED_FORMS, Draw, Kind, matching, phone_pseudonym

HAN: Final = "\u3400-\u9fff"
_SYNTHETIC_HAN: Final = "甲乙丙丁戊己庚辛壬癸寅卯辰巳午未申酉戌亥"
_MONTHS: Final = "January February March April May June July August September October November December"
_MONTH: Final = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR: Final = r"(?:19|20)\d\d"
_HAN_NUMBER: Final = r"[\d〇零一二三四五六七八九十]"
DATE: Final = (
    rf"(?:{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)|{_YEAR}[01]\d[0-3]\d"
    rf"|\d\d?(?:st|nd|rd|th)?[ -](?:of )?{_MONTH}\b\.?(?:,?[ -]{_YEAR})?"
    rf"|{_MONTH}\.? (?:the )?\d\d?(?:st|nd|rd|th)?\b(?:,? {_YEAR})?"
    rf"|(?:{_HAN_NUMBER}{{2,4}} ?年 ?)?{_HAN_NUMBER}{{1,2}} ?月 ?{_HAN_NUMBER}{{1,3}}(?: ?[日号])?"
    rf"|{_HAN_NUMBER}{{2,4}}年{_HAN_NUMBER}{{1,2}}月)(?!\d)"
)
_DATE_PART: Final = rf"{_YEAR}|\d\d?(?:st|nd|rd|th)?|{_MONTH}|[〇零一二三四五六七八九十]+"


def synthetic_text(text: str, draw: Draw) -> str:
    """Returns text of the same shape: each word and number is replaced by one of its length, the same everywhere."""
    if re.fullmatch(DATE, text):
        return _synthetic_date(text, draw)
    return re.sub(rf"\d+|[{HAN}]+|[^\W\d_{HAN}]+", lambda word: _synthetic_word(word[0], draw), text)


def _synthetic_word(word: str, draw: Draw) -> str:
    seed, size = word.casefold(), len(word)
    new = word
    while new.casefold() == word.casefold():
        if word.isdecimal():
            new = draw(seed, string.digits[1:], 1) + draw(seed, string.digits, size - 1)
        elif re.match(f"[{HAN}]", word):
            new = draw(seed, _SYNTHETIC_HAN, size)
        else:
            letters = draw(seed, "bdfgjklmnprstvz", size), draw(seed, "aeiou", size)
            new = "".join(letters[at % 2][at] for at in range(size))
            new = "".join(char.upper() if old.isupper() else char for old, char in zip(word, new, strict=True))
        seed += "+"
    return new


def date_parts(text: str) -> list[int]:
    """Returns a date's year, month and day in order of size, which is the same for every way to write it."""
    return sorted(_value_of(part) for part in re.findall(_DATE_PART, text))


def _value_of(part: str) -> int:
    if digits := re.match(r"\d+", part):
        return int(digits[0])
    if part.isascii():
        return [month[:3].lower() for month in _MONTHS.split()].index(part[:3].lower()) + 1
    tens, ten, ones = part.translate(str.maketrans("〇零一二三四五六七八九", "00123456789")).rpartition("十")
    return int(ones or 0) + (10 * int(tens.replace("十", "") or 1) if ten else 0)


def _synthetic_date(text: str, draw: Draw) -> str:
    """Returns another valid date in the same format. Every way to write one date gives the same other date."""
    seed = str(date_parts(text))

    def part(found: re.Match[str]) -> str:
        old, value = found[0], _value_of(found[0])
        drawn = int(draw(f"{seed} {value}", string.digits, 4))
        new = value - 1 - drawn % 5 if value > 31 else 4 + drawn % 6
        if old[0].isdecimal():
            return f"{new}th" if old[-1].isalpha() else str(new).zfill(len(old))
        if old.isascii():
            return _MONTHS.split()[new - 1][: 3 if len(old) == 3 else None]
        return "".join("〇一二三四五六七八九"[int(digit)] for digit in str(new))

    return re.sub(_DATE_PART, part, text)


def _find_ibans(text: str) -> Iterator[tuple[int, int]]:
    for match in re.finditer(r"(?<![A-Za-z0-9])(?=([A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]){11,30}))", text):
        from stdnum import iban

        for end in range(len(match[1]), 14, -1):  # the candidate may have run on into the next word
            if iban.is_valid(match[1][:end], check_country=False) and match[1][end - 1].isalnum():
                yield match.start(), match.start() + end
                break


def _iban_pseudonym(text: str, draw: Draw) -> str:
    """Returns an IBAN of the same country and layout, with a right checksum."""
    from stdnum import iban

    number = iban.compact(text)
    account = synthetic_text(number[4:], draw)
    characters = iter(number[:2] + iban.calc_check_digits(f"{number[:2]}00{account}") + account)
    return "".join(next(characters) if char.isalnum() else char for char in text)


_NATIONAL_IDS: Final = {  # python-stdnum's module, and the way in which that number is written
    "us.ssn": r"\d{3} \d\d \d{4}",
    "us.itin": r"9\d\d-\d\d-\d{4}",
    "ca.sin": r"\d{3}[ -]\d{3}[ -]\d{3}",
    "gb.nhs": r"\d{3}[ -]\d{3}[ -]\d{4}",
    "in_.aadhaar": r"\d{4} ?\d{4} ?\d{4}",
    "in_.pan": r"[A-Z]{5}\d{4}[A-Z]",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "de.idnr": r"\d\d ?\d{3} ?\d{3} ?\d{3}",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fr.nir": r"[12](?: ?\d){14}",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "kr.rrn": r"\d{6}-\d{7}",
    "mx.curp": r"[A-Z]{4}\d{6}[A-Z]{6}[A-Z\d]\d",
    "se.personnummer": r"\d{6,8}-\d{4}",
}
_JOINED: Final = r"[A-Za-z0-9-]"
_OLD_DATE_YEARS: Final = 12
_PHONE_REGIONS: Final = ("US", "CN", "GB", "DE", "FR", "AU", "JP")


def _find_national_ids(text: str) -> Iterator[tuple[int, int]]:
    for module, form in _NATIONAL_IDS.items():
        for match in re.finditer(rf"(?<![\w-]){form}(?![\w-])", text, re.ASCII):
            if import_module(f"stdnum.{module}").is_valid(match[0]):
                yield match.span()


def _find_phones(text: str) -> Iterator[tuple[int, int]]:
    """Finds international numbers, and the national numbers of a few countries."""
    if not re.search(r"(?:\d[ ()./-]{0,2}){8}", text):
        return
    from phonenumbers import Leniency, PhoneNumberMatcher, is_valid_number

    for region in _PHONE_REGIONS:
        for match in PhoneNumberMatcher(text, region, Leniency.POSSIBLE):
            written = match.raw_string
            if len(re.findall(r"[\d+]", written)) < 9 or re.match(_JOINED, text[max(match.start - 1, 0) : match.start]):
                continue  # a date, or the end of an order number
            if is_valid_number(match.number) or re.match(r"[+(]|0\d{2,4}[ -]\d{3}", written):
                yield match.start, match.end


def _find_other_cards(text: str) -> Iterator[tuple[int, int]]:
    """Finds long numbers with a card's checksum, whichever network they belong to."""
    for match in re.finditer(r"(?<![\w-])(?:\d{15,19}|\d{4}(?:[ -]\d{4}){3})(?![\w-])", text, re.ASCII):
        from stdnum import luhn

        if luhn.is_valid(re.sub(r"\D", "", match[0])):
            yield match.span()


def _find_old_dates(text: str) -> Iterator[tuple[int, int]]:
    """Finds dates so long ago that, in a customer's message, they are most likely birth dates."""
    for match in re.finditer(rf"(?<![\w-]){DATE}", text, re.ASCII):
        *others, year = date_parts(match[0])
        if 1900 < year < datetime.now(UTC).year - _OLD_DATE_YEARS and others and others[0] <= 12 and others[-1] <= 31:
            yield match.span()


def _phone_pseudonym(text: str, draw: Draw) -> str:
    return phone_pseudonym(text, draw) or synthetic_text(text, draw)


_IS: Final = r"""["']?(?:'s|码)?[ ,]{0,2}(?:(?i:is|was)\b|[是为])?[ :：=#-]{0,3}["']?"""
_NUMBER_WORD: Final = r"(?:[ _]?(?i:number|num|no\.?|#)|号码?)?"
_ID_CUE: Final = (
    r"(?:(?i:\b(?:passport|ssn|social(?: security)?|national (?:id|insurance)|ni|nino|nhs|tax id|id card|identity card"
    r"|licen[cs]e(?: plate)?|bank account|account number|routing|sort code|iban|card|medicare))"
    r"|身份证|证件|护照|驾照|驾驶证|社保卡?|医保卡?|通行证|银行卡|卡号|银行账[号户]|车牌)"
)
_ID: Final = r"((?:[A-Za-z]{1,4}-?|[A-Z]{2} )?\d(?:[ -]?\d|[A-Za-z]){4,30}(?: [A-D]\b)?)"
_BRITISH_INSURANCE: Final = r"[A-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-Z]"
_PHONE_CUE: Final = (
    r"(?:(?i:\b(?:phone|mobile|cell|tel|fax|whatsapp|my number|(?:call|text|reach|ring|contact)(?: me)?(?: back)?"
    r"(?: at| on)?))|电话|手机|联系方式|联系我?|拨打|致电|座机)"
)
_HANDLE: Final = rf"(?:微信|QQ|qq|支付宝|(?i:wechat(?: id)?|user ?name)){_NUMBER_WORD}{_IS}(?<![A-Za-z])([\w-]{{5,30}})"

_BIRTH_CUE: Final = r"(?:(?i:\b(?:born|birth ?(?:day|date)?|b-?day|d\.?o\.?b)\b)|出生|生日|生于)"
_BIRTH_DATES: Final = (
    rf"{_BIRTH_CUE}[^\d\n\0。;；!?]{{0,24}}?({DATE}|{_YEAR}(?!\d))",
    rf"(?<!\d)({DATE})[ ,，]?(?:出生|生的?(?![{HAN}])|是我的?生日|(?i:is my (?:birth|date of birth|dob)))",
)

_WORD: Final = r"[A-ZÀ-Þ][A-Za-zÀ-ɏ'-]{1,30}"
_STREET: Final = (
    r"(?:street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|place|pl|way|terrace|square|close"
    r"|crescent|highway|hwy|parkway|pkwy|circle|trail|gardens|row|alley|plaza)"
)
_UNIT: Final = r"(?i:apt|apartment|suite|unit|flat|floor|room|studio)\.? ?#?\d{1,5}[A-Za-z]?"
_HOUSE: Final = rf"(?:{_UNIT},? )?\d{{1,6}}[A-Za-z]?,?"
_POSTCODE: Final = r"(?:[A-Z]{2} \d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
_TOWN: Final = (
    rf"(?:,? {_UNIT})?(?:(?:,| in) {_WORD}(?: {_WORD}){{0,2}}){{0,2}}(?:,? (?:{_POSTCODE}|\d{{5}}\b(?: {_WORD})?))?"
)
_ADDRESS_CUE: Final = (
    r"(?i:\b(?:address(?: is| to|:)|(?:live|living|lives|reside|located|staying) (?:at|in|on)|moved to"
    r"|(?:ship|send|deliver|mail|post)(?:ped|ed)?(?: \w+){0,2} to))"
)
_HAN_PLACE: Final = r"(?:省|市|区|县|镇|乡|村|路|街|大道|巷|弄|胡同|小区|花园|大厦|公寓|广场|苑)"
_HAN_HOUSE: Final = r"(?:[A-Za-z\d一二三四五六七八九十-]{1,6} ?(?:号楼|号院|号|栋|幢|座|单元|楼|层|室|弄))"
_NOT_IN_PLACE: Final = "我你的是在到往给请把了址"
_ADDRESSES: Final = (
    rf"\b((?:{_UNIT},|{_HOUSE}) (?:(?:{_WORD}|[NSEW]\.?|\d+(?:st|nd|rd|th)) ){{1,4}}"
    rf"(?i:{_STREET})\b{_TOWN})",
    rf"{_ADDRESS_CUE}:? ({_HOUSE} (?:{_WORD}(?: {_WORD}){{0,3}}|(?:[a-z]+ ){{1,3}}{_STREET}\b){_TOWN})",
    rf"(?i:address(?: is|:)|\blive (?:at|on)) ({_HOUSE}(?: (?!and\b|but\b)[A-Za-zÀ-ɏ'-]{{1,30}}){{1,4}}{_TOWN})",
    rf"(?i:address(?: is|:)|\blive (?:at|in|on)) ({_WORD}(?: {_WORD}){{0,3}}(?: \d{{1,4}}\b)?{_TOWN})",
    rf"\b((?:{_UNIT},|{_HOUSE}) {_WORD}(?: {_WORD}){{0,3}}(?:,? {_UNIT})?"
    rf", {_WORD}(?: {_WORD}){{0,2}},? {_POSTCODE})",
    rf"\b((?i:p\.? ?o\.? box) \d{{1,6}}{_TOWN}|{_POSTCODE})",
    r"(?:(?i:\b(?:zip|post(?:al)?) ?(?:code)?)|邮编)" + rf"{_IS}(\d{{4,6}})\b",
    rf"(?:地址|住址|住在|家住|家在|[寄送发搬][到往至])(?:改成|改为|改到|换成)?{_IS}"
    rf"((?=[{HAN}]{{1,12}}{_HAN_PLACE})[{HAN}\w-]{{4,60}}(?: \d{{3,6}}\b)?)",
    rf"((?:(?![{_NOT_IN_PLACE}])[{HAN}]){{1,24}}{_HAN_PLACE}(?: ?{_HAN_HOUSE}){{1,5}}(?: ?\d{{3,6}}(?!\d))?)",
)

_NOT_A_NAME: Final = (
    r"(?!(?i:not|sorry|still|very|so|the|an?|just|here|ok|okay|fine|sure|done|wrong|and|but|please|my|on|in|at|it"
    r"|from|for|with|i'm|i've|i'd|i'll|urgent|order|thanks?|also|can|could|you|what|why|how|where|when"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|today|tomorrow|yesterday)\b)"
)
_NAME: Final = rf"{_NOT_A_NAME}{_WORD}(?: (?:[A-Z]\. |(?:van|von|de|der|da|bin|al) )?{_NOT_A_NAME}{_WORD}){{0,3}}"
_SURNAME: Final = (
    "(?:欧阳|司马|上官|诸葛|[王李张刘陈杨黄赵吴周徐孙马朱胡郭何高林罗郑梁谢宋唐许韩冯邓曹彭曾肖田董袁潘于蒋蔡余杜叶程苏魏吕"
    "丁任沈姚卢姜崔钟谭陆汪范金石廖贾夏韦付傅方白邹孟熊秦邱江尹薛闫段雷侯龙史陶黎贺顾毛郝龚邵万钱严覃武戴莫孔向汤常温康施"
    "文牛樊葛邢安齐易乔伍庞颜倪庄聂章鲁岳翟殷詹申耿关兰焦俞左柳甘祝包宁尚符舒阮柯纪梅童凌毕单季裴霍涂成苗谷盛曲翁冉骆蓝路"
    "游辛靳管柴蒙鲍华喻祁蒲房滕屈饶解牟艾尤阳时穆农司卓古吉缪简车项连芦麦褚娄窦戚岑景党宫费卜冷晏席卫米柏宗瞿桂全佟应臧闵"
    "張劉陳楊黃趙吳孫馬羅鄭謝許韓馮鄧蕭葉蘇呂])"
)
HAN_NAME: Final = rf"{_SURNAME}(?:(?![的了是在和想要请吗呢啊级客户员])[{HAN}]){{1,2}}"
_NAMES: Final = (
    r"(?i:\b(?:my|full|first|last|his|her|their) (?:sur)?name(?: is|'s|:)) "
    rf"({_NAME}|{_NOT_A_NAME}[a-z'-]+(?: {_NOT_A_NAME}[a-z'-]+)?)",
    r"(?i:\b(?:i am|i'm|im|this is|it's|name(?: is|'s|:)?|named|call me|i go by|under|on behalf of|attn:?|signed,?"
    r"|(?:recipient|holder|customer|passenger|patient|guest)(?: is|:)|(?:mr|mrs|ms|miss|dr|prof)\.?"
    rf"|my (?:wife|husband|son|daughter|mother|father|partner|friend|colleague|brother|sister)(?: is|,)?)) ({_NAME})",
    rf"(?i:\b(?:regards|thanks|thank you|sincerely|cheers|best|yours)[,.!]?|\s[-—])\s{{1,3}}({_NAME})\.?\s*$",
    rf"(?:^|[,.!] )({_NAME}) (?:here|speaking)\b",
    r"(?:我叫(?![了的你他她车个])|名叫|叫做|我姓|(?:姓名|名字"
    r"|收件人|收货人|联系人|持卡人|户名|乘客|患者)(?:[是为叫]|[:：] ?))"
    rf"([{HAN}·]{{1,4}}(?![{HAN}])|[{HAN}]{{2,3}}|{_NAME})",
    r"(?:我是|本人是?|这里是|姓名|收件人|收货人|联系人|持卡人"
    rf"|我(?:老公|老婆|妻子|丈夫|儿子|女儿|妈妈?|爸爸?|朋友|同事)叫?) ?({HAN_NAME})",
    rf"({_SURNAME}[{HAN}]{{0,2}}?)(?:先生|女士|小姐)",
    # A name just before a phone or an address, which the search has hidden by now.
    rf"(?<![{HAN}])({HAN_NAME})[ ,，]{{1,2}}\0",
    rf"\b({_NOT_A_NAME}{_WORD} {_NAME}), \0",
)

PERSONAL: Final = (
    Kind("iban", _find_ibans, _iban_pseudonym),
    *(replace(kind, pseudonym=synthetic_text) if kind.name == "code" else kind for kind in FIXED_FORMS),
    Kind("id", matching(rf"{_ID_CUE}{_NUMBER_WORD}{_IS}{_ID}"), synthetic_text),
    *(Kind("birth date", matching(pattern), synthetic_text) for pattern in _BIRTH_DATES),
    Kind("birth date", _find_old_dates, synthetic_text),
    Kind("card", _find_other_cards, synthetic_text),
    Kind("id", matching(rf"\b{_BRITISH_INSURANCE}\b"), synthetic_text),
    Kind("phone", _find_phones, _phone_pseudonym),
    Kind("id", _find_national_ids, synthetic_text),
    Kind(
        "phone", matching(rf"{_PHONE_CUE}{_NUMBER_WORD}{_IS}(\+?\(?\d(?:[ ().-]{{0,2}}\d){{6,16}})"), _phone_pseudonym
    ),
    Kind("id", matching(_HANDLE), synthetic_text),
    *(Kind("address", matching(pattern), synthetic_text) for pattern in _ADDRESSES),
    *(Kind("name", matching(pattern), synthetic_text) for pattern in _NAMES),
)
"""Every kind that can be found, in the order in which they are tried."""
