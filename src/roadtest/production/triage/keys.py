"""The secret from which stand-ins are derived. It is never in the store, so a copy of the store reveals no value."""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Final

from roadtest.core.errors import InputError
from roadtest.core.files import atomic_write
from roadtest.store.database import DEFAULT_PATH, Location, store_url

VARIABLE: Final = "ROADTEST_REDACTION_KEY"
_SHORTEST: Final = 16


def redaction_key(store: Location) -> bytes:
    """The variable's value, or else the key in the `.roadtest` folder beside the store, which is made on first use."""
    source, key = VARIABLE, os.environ.get(VARIABLE, "").strip().encode("utf-8", "surrogateescape")
    if not key:
        path = key_path(store)
        try:
            if not path.exists():
                _create(path)
            source, key = str(path), path.read_bytes().strip()
        except OSError as error:
            raise InputError(f"cannot use the redaction key {path}: {error.strerror}; set {VARIABLE}") from None
    if len(key) < _SHORTEST:
        raise InputError(f"the redaction key in {source} could be guessed; give it at least {_SHORTEST} characters")
    return key


def key_path(store: Location) -> Path:
    url, own = store_url(store), DEFAULT_PATH.parent.name
    folder = Path(str(url.database)).parent if url.get_backend_name() == "sqlite" else Path.cwd()
    return (folder if folder.name == own else folder / own) / "redaction.key"


def _create(path: Path) -> None:
    """Of two processes that start at once, one wins, and neither can read half a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (path.parent / ".gitignore").open("x", encoding="utf-8") as ignored:
        ignored.write("*\n")
    with atomic_write(path, overwrite=False, mode=0o600) as draft:
        draft.write_text(secrets.token_hex(32), encoding="ascii")
