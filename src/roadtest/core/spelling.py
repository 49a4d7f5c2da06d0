"""Numbers that remember how the user wrote them, so that `contains: 19.90` can look for the text `19.90`."""

from typing import Self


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
