"""Numbers and lists as they read in a sentence."""

from collections.abc import Sequence

from roadtest.core.text import Text

_NAMED = 5


def percent(share: float) -> str:
    """Formats a share as a percentage, never rounding it to 0% or 100%."""
    for digits in (1, 2, 3, 4, 5, 6):
        text = f"{share * 100:.{digits}f}".rstrip("0").rstrip(".")
        if text not in ("0", "-0", "100") or share in (0, 1):
            break
    return f"{text}%"


def counted(n: int, noun: str) -> str:
    return f"{n} {noun}" if n == 1 else f"{n} {noun}s"


def listed(names: Sequence[str]) -> Text:
    """The first few names, and how many more there are."""
    en, zh = ", ".join(names[:_NAMED]), "、".join(names[:_NAMED])
    if len(names) > _NAMED:
        return Text(f"{en} and {len(names) - _NAMED} more", f"{zh} 等 {len(names)} 个")
    return Text(en, zh)


def with_names(en: str, zh: str, names: Sequence[str]) -> Text:
    """A sentence, followed by the names that it is about if there are any."""
    if not names:
        return Text(en, zh)
    tail = listed(names)
    return Text(f"{en}: {tail.en}", f"{zh}：{tail.zh}")
