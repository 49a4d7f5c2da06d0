"""The file of refusals. Each line is a conversation up to a refused call, as `roadtest export` would write it."""

import logging
import os
from pathlib import Path

from roadtest.core.errors import InputError
from roadtest.core.jsonio import dumps
from roadtest.core.secrets import Scrubber
from roadtest.core.trial import Trial

logger = logging.getLogger("roadtest.guard")


class RefusalLog:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises InputError now, rather than lose the first refusal."""
        self._path = Path(path).absolute()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.parent.name == ".roadtest":
                (self._path.parent / ".gitignore").write_text("*\n", encoding="utf-8")
            self._append(b"")
        except OSError as error:
            raise InputError(f"cannot write the guard's log {path}: {error.strerror}; give another as `log=`") from None

    def write(self, trial: Trial) -> None:
        self._append(Scrubber().json(dumps(trial)) + b"\n")

    def _append(self, line: bytes) -> None:
        """One write to a file that is opened anew, so that processes may share it and it may be rotated."""
        with open(self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(line)
