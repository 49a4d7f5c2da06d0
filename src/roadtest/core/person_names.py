"""Tells a person's name from a programmer's name, where no words stand around it, as in an object's key."""

import re
from typing import Final

_COMMON_NAMES: Final = """
    aaron abdul adam ahmed aisha alan albert alex alexander alice alicia amanda amelia amir amy ana andrea andrew
    angela ann anna anne anthony antonio arjun arthur ashley barbara ben benjamin beth betty bob brandon brenda brian
    bruce carl carlos carmen carol caroline catherine charles charlie charlotte chloe chris christina christine
    christopher claire clara cynthia dan daniel dave david deborah dennis diana diane diego dmitri donald donna
    dorothy douglas dylan edward elena elizabeth ella emily emma eric erin ethan eva eve fatima felix fiona francesca
    frank fred gabriel gary george giulia greg gregory hannah hans harry hassan heather helen henry hiroshi ian
    ibrahim ingrid irene isaac isabel isabella ivan jack jacob james jane janet jason javier jean jeff jeffrey
    jennifer jenny jeremy jessica jim joan joe john jonathan jorge jose joseph joshua joyce juan judith julia julie
    justin karen kate katherine kathleen katie keith kelly kenji kenneth kevin kimberly kyle larry laura lauren leo
    liam linda lisa lucas lucia lucy luis luke marco margaret maria marie mario martha martin mary matt matthew megan
    melissa mia michael michelle miguel mike mohamed mohammed monica muhammad nancy natalie natasha nathan nicholas
    nicole nina noah olga oliver olivia omar oscar pablo pamela patricia patrick paul paula pedro peter philip pierre
    priya rachel rahul raj raymond rebecca richard robert roger ronald rosa ruth ryan sam samantha samuel sandra sara
    sarah scott sean sharon simon sofia sophia sophie stefan stephanie stephen steve steven susan teresa thomas tim
    timothy tina tom tony tyler victor victoria vincent walter wendy william yuki yusuf zoe anderson davis doe garcia
    gonzalez hernandez johnson jones kumar lopez martinez miller mueller nguyen patel rodriguez singh smith tanaka
    taylor thompson williams wilson
"""
_NAMES: Final = frozenset(_COMMON_NAMES.split())
_PINYIN: Final = (
    r"(?:zhang|wang|liu?|chen|yang|huang|zhao|wu|zhou|xu|sun|zhu|guo|lin|zheng|xiao)"
    r"(?:wei|fang|na|min|ming|jing|qiang|lei|jun|yang?|yong|jie|tao|chao|xiu|ying|hua|ping|gang|hui|xiao|hong|san|si|wu"
    r"|li|mei|ling|xin|yu|hao|jian|juan|bin|bo|fei|lan|ting){1,2}"
)
_HAN: Final = (  # only surnames with which few ordinary words begin
    r"(?:欧阳|司马|上官|诸葛|[王李张刘陈杨赵吴徐孙朱胡郭林罗郑梁宋唐韩冯邓曹彭肖袁潘蒋蔡杜苏魏吕丁沈姚卢姜崔谭廖贾])"
    r"(?![数量])[\u3400-\u9fff]{1,2}"
)


def words_of(text: str) -> list[str]:
    """Returns the words in Latin letters, in lower case, also of a name in snake case or camel case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)]


def has_person_name(label: str) -> bool:
    """Whether a key or a code holds a common name, in English, pinyin or Chinese. A rare name is not recognised."""
    words = words_of(label)
    return not _NAMES.isdisjoint(words) or bool(re.fullmatch(_PINYIN, "".join(words)) or re.fullmatch(_HAN, label))
