"""Text in English and Chinese. Both are written together, so that neither translation falls behind."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

Lang = Literal["en", "zh"]


class Text(Struct, frozen=True):
    """A phrase in English and in Chinese. `str()` gives the English."""

    en: str
    zh: str

    def __str__(self) -> str:
        return self.en

    def say(self, lang: Lang) -> str:
        return self.zh if lang == "zh" else self.en

    @property
    def translation(self) -> str | None:
        """The Chinese, or None if it is the same as the English. This is what a record's `_zh` field holds."""
        return None if self.zh == self.en else self.zh

    def __add__(self, other: "Text | str") -> "Text":
        """Appends a phrase, or a string that is the same in both languages."""
        tail = verbatim(other) if isinstance(other, str) else other
        return Text(self.en + tail.en, self.zh + tail.zh)

    def map(self, change: Callable[[str], str]) -> "Text":
        """Makes the same change, such as masking or shortening, in both languages."""
        return Text(change(self.en), change(self.zh))


def verbatim(text: str) -> Text:
    """Wraps text that is not translated, such as an exception's message."""
    return Text(text, text)


def joined(parts: Iterable[Text], en: str = "; ", zh: str = "；") -> Text:
    """Joins phrases, with a separator for each language."""
    listed = list(parts)
    return Text(en.join(part.en for part in listed), zh.join(part.zh for part in listed))


def with_detail(head: Text | str, detail: Text | str) -> Text:
    """Writes `head: detail`, with each language's colon."""
    return verbatim("") + head + Text(": ", "：") + detail


def cut(text: str, limit: int) -> str:
    """Shortens text to at most `limit` characters, ending in an ellipsis if any is left out."""
    return text if len(text) <= limit else text[: limit - 1] + "…"
