"""Naming a promoted task, and writing it where it replaces nothing."""

import re
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from textwrap import shorten
from typing import Final

from roadtest.core.errors import InputError

_LONGEST_SLUG: Final = 48


def task_id(cause: str, mark: str) -> str:
    """Also the file's name, so it is ASCII that no file system or shell treats specially."""
    slug = shorten(" ".join(re.findall("[a-z0-9]+", cause.lower())), _LONGEST_SLUG, placeholder="").replace(" ", "_")
    return f"{slug or 'badcase'}-{mark}"


def write_task(folder: Path, id: str, text_for: Callable[[str], str], taken: Mapping[str, str]) -> tuple[Path, bool]:
    """The file, and whether it is new. If the id is `taken` or its file holds something else, the id gets a number."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (id if number == 1 else f"{id}-{number}" for number in count(1)):
            path, data = folder / f"{name}.yaml", text_for(name).encode("utf-8", "backslashreplace")
            if path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == data:
                return path, False
            if name not in taken and not path.exists():
                with path.open("xb") as file:
                    file.write(data)
                break
    except OSError as error:
        raise InputError(f"cannot write a task into the folder {folder}: {error.strerror}") from None
    return path, True
