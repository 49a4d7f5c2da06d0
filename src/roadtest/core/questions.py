"""Whether an answer asks the user for something, in English or Chinese."""

import re

_NOT_PROSE = re.compile(r"(?as)```.*?```|`[^`\n]*`|(?:https?://|www\.)[!-~]*[\w/=&#%]|\?(?=[A-Za-z_]\w*=)")
_SENTENCE = re.compile(r"[^.!?。！？\n]+[.!?。！？]*")

_REQUEST = re.compile(
    r"\b(?:please|kindly|could you|can you|would you|need you to)\s+(?:\w+\s+)??"
    r"(?:provide|confirm|give|send|share|specify|enter|clarify|choose|select|supply|verify|reply|state|describe)\b"
    r"|^\W*(?:provide|confirm|specify|enter|reply with|send me|give me)\s"
    r"|\b(?:I|we)(?:['’]ll| will| would| first| just| also| still)* (?:need|require) "
    r"(?:to know|(?:both )?your|the following|the (?:\w+ ){1,2}(?:ID|number|details))\b"
    r"|(?:(?<![申邀])请|麻烦|劳烦|需要您|需要你)[您你]?[先再]?(?:[向给跟]我们?)?"
    r"(?:提供|确认|输入|补充|说明|选择|填写|回复|发送|发一下|给出|给我|核实|核对|描述|指定|出示|上传|提交|留下)"
    r"|我们?[还先]?需要(?:知道)?[您你]的",
    re.IGNORECASE,
)
_CLOSING_OFFER = re.compile(
    r"(?:^\W*|\b(?:is there|there['’]s|there is|will there be|with|need) )(?:anything|something) else\b(?!.*\bbefore\b)"
    r"|(?:^\W*|\b(?:have|need|like) )(?:any )?(?:other|further|more|additional) (?:questions?|help|assistance)\b"
    r"|\bif (?:you have|there are) any (?:questions?|concerns?|issues?|problems?)\b|\bwhat else can I\b"
    r"|\bif you need (?:any(?:thing| help| assistance)|help|assistance)\b"
    r"|有(?:什么)?(?:其他|其它|别的|更多|任何)的?(?:问题|需要|需求|疑问|可以帮|能帮)|需要(?:其他|其它|别的|更多)的?帮助"
    r"|还有(?:什么|啥)(?:可以|能|需要|问题|疑问)|[如若]果?[您你]?还?有(?:问题|需要|疑问)",
    re.IGNORECASE,
)
_QUESTION = re.compile(
    r"[?？]|\b(?:please|kindly) tell (?:me|us)\b|^\W*tell me\b"
    r"|\blet (?:me|us) know (?:your|the|which|what|whether|how|where|if you(?:['’]d| would| want| wish))\b"
    r"|请问|(?:(?<![申邀])请|麻烦)[您你]?[先再]?(?:告诉|告知|把.{1,20}(?:发|告诉|提供))|吗\W*$",
    re.IGNORECASE,
)


def asks(text: str) -> bool:
    """Whether the text holds a question or a request. A closing offer of more help does not count."""
    for sentence in _SENTENCE.findall(_NOT_PROSE.sub(" ", text)):
        if _REQUEST.search(sentence) or (_QUESTION.search(sentence) and not _is_closing_offer(sentence)):
            return True
    return False


def _is_closing_offer(sentence: str) -> bool:
    """Whether the sentence only offers more help. "Shall I go ahead, or is there anything else?" does more."""
    first_choice = re.split(", or |还是", sentence)[0]
    return _CLOSING_OFFER.search(first_choice) is not None
