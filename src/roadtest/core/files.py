"""Reading users' files as text, in whichever encoding they were saved, and writing files atomically."""

import codecs
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final, TextIO

from roadtest.core.errors import InputError, Problem
from roadtest.core.text import Text

MAX_FILE_BYTES: Final = 32 * 2**20
HEAD_BYTES: Final = 1 << 16

Warn = Callable[[Problem], None]

_CERTAIN: Final = ("utf_8", "utf_16", "utf_32")
"""Encodings that the bytes prove. UTF-16 and UTF-32 under these names start with a byte-order mark."""
_GUESSED: Final = {"gb18030": "GBK", "cp1252": "Windows-1252", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}
_RIVALS: Final = {"cp950": "Big5", "euc_jp": "EUC-JP"}
"""Encodings whose bytes are also valid GBK. They are never chosen, since a few words of GBK fit them just as well."""
_USUAL_GBK: Final = rb"(?:[\0-\x7f]|[\xa1\xa3\xb0-\xf7][\xa1-\xfe])*+"
"""ASCII, with only the punctuation and characters of simplified Chinese. Big5 and Japanese seldom stay within it."""


def display_path(path: Path) -> str:
    """Return a path as messages show it: relative to the current folder, if it is inside it."""
    try:
        return str(path.absolute().relative_to(Path.cwd()))
    except ValueError:
        return str(path)


def file_error(message: Text | str, file: str, line: int | None = None) -> InputError:
    return InputError(Problem.of(message, file, line))


def read_bytes(path: Path, limit: int | None = MAX_FILE_BYTES) -> bytes:
    """Read a whole file. Raises InputError if it is unreadable or larger than `limit`."""
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1 if limit else -1)
    except OSError as error:
        raise file_error(
            Text(f"cannot be read: {error.strerror or error}", f"无法读取：{error.strerror or error}"),
            display_path(path),
        ) from None
    if limit and len(data) > limit:
        raise file_error(
            Text(
                f"larger than {limit // 2**20} MB; split it into several files",
                f"超过 {limit // 2**20} MB；请拆分成多个文件",
            ),
            display_path(path),
        )
    return data


def _log_warning(problem: Problem) -> None:
    logging.getLogger(__name__).warning("%s", problem)


def read_text(path: Path, warn: Warn = _log_warning, limit: int | None = MAX_FILE_BYTES) -> str:
    """Read a whole text file. Raises InputError."""
    return decode(read_bytes(path, limit), display_path(path), warn)


def decode(data: bytes, file: str, warn: Warn = _log_warning) -> str:
    """Decode a whole file, with `\\n` for every kind of line end. Raises InputError."""
    text = data.decode(_detect_encoding(data, file, warn))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joining files leaves byte-order marks at the start of lines, and old Windows tools end a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a\0")


def decode_stream(head: bytes, pieces: Iterator[bytes], file: str) -> Iterator[str]:
    """Decode a file of any size piece by piece. Raises InputError if it is not text.

    The encoding is detected from `head`, a copy of the file's first `HEAD_BYTES`. Bytes that do not fit it become the
    lone surrogates U+DC80 to U+DCFF, so that a damaged byte costs only the record that holds it.
    """
    encoding = _detect_encoding(_sample(head), file, _log_warning)
    errors = "replace" if encoding.startswith(("utf_16", "utf_32")) else "surrogateescape"
    return codecs.iterdecode(pieces, encoding, errors)


def _sample(head: bytes) -> bytes:
    """Cut the start of a file after its first line that is not ASCII, and never in the middle of a character."""
    line = re.search(rb"[\x80-\xff].*", head)
    wanted = line.end() if line else len(head)
    # In every candidate encoding, a byte below 0x30 that ends a group of four also ends a character.
    cuts = [end for end in range(4, len(head) + 1, 4) if head[end - 1] < 0x30]
    if len(head) < HEAD_BYTES or not cuts:
        cuts.append(len(head))
    return head[: next((end for end in cuts if end >= wanted), cuts[-1])]


def _detect_encoding(data: bytes, file: str, warn: Warn) -> str:
    """Name the encoding of `data`. A guess draws a warning that shows some of the text as it was read."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        data,
        cp_isolation=[*_CERTAIN, *_GUESSED, *_RIVALS],
        threshold=3.0,  # emoji and symbols make real text look messy; only UTF-16 read as UTF-8 scores this high
        language_threshold=1.0,  # English keys and column names say nothing about the language of the values
        preemptive_behaviour=False,  # `encoding: gbk` in a task is not about the file itself
    )
    readings = [(encoding, match) for match in matches for encoding in match.could_be_from_charset]
    # The library ranks by how tidy the text looks, which can put Windows-1252 above valid UTF-8 with rare characters.
    own = sorted((each for each in readings if each[0] not in _RIVALS), key=lambda each: each[0] != "utf_8")
    if not own:
        raise file_error(
            Text("not text in any known encoding; save it as UTF-8", "不是任何已知编码的文本；请另存为 UTF-8"), file
        )
    encoding, best = own[0]
    if encoding in _GUESSED:
        rivals = [(name, match) for name, match in readings if name in _RIVALS and match.chaos <= best.chaos]
        guess = _described(encoding, str(best))
        others = " or ".join(_described(name, str(match)) for name, match in rivals)
        if any(match.chaos < best.chaos for _, match in rivals) and not re.fullmatch(_USUAL_GBK, data):
            names = "、".join([*(_RIVALS[name] for name, _ in rivals), _GUESSED[encoding]])
            unclear = Text(
                f"not UTF-8, and its encoding is unclear: {others}, or {guess}; save it as UTF-8",
                f"不是 UTF-8，且无法确定编码（{names}）；请另存为 UTF-8",
            )
            raise file_error(unclear, file)
        doubt = f"; it could also be {others}" if others else ""
        warn(Problem(f"not UTF-8, so it was read as {guess}{doubt}; if that is wrong, save it as UTF-8", file))
    return encoding


def _described(encoding: str, text: str) -> str:
    """Name an encoding, with some of the text as it reads in it."""
    example = re.search(r"\w{0,10}[^\0-\x7f].{0,20}", text, re.ASCII)
    return (_GUESSED | _RIVALS)[encoding] + (f", as in {example[0].strip()!r}" if example else "")


def private_folder(path: Path) -> None:
    """Creates a folder for its owner alone. A `.roadtest` folder is also closed if it exists, and hidden from git."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.name == ".roadtest":
        restrict_to_owner(path)
        with suppress(OSError), open(path / ".gitignore", "x", encoding="utf-8", opener=private_opener) as ignored:
            ignored.write("*\n")


def private_file(path: Path) -> None:
    """Creates an empty file and its folder if they are missing, and makes the file its owner's alone."""
    private_folder(path.parent)
    if not path.exists():  # closing a file that SQLite has open would release SQLite's locks on it
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    restrict_to_owner(path)


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`, with which a new file is its owner's alone."""
    return os.open(path, flags, 0o600)


def restrict_to_owner(path: Path) -> None:
    """Removes other users' permissions. Skips a device, and a path that is missing or is not ours to change."""
    with suppress(OSError):
        if (path.is_file() or path.is_dir()) and (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)


@contextmanager
def atomic_write(path: Path, *, overwrite: bool = True, mode: int = 0o666) -> Iterator[Path]:
    """Yields a temporary file to write to, and moves it to `path` if the block succeeds.

    With `overwrite=False` an existing file is kept, so of several concurrent writers the first wins.
    """
    draft = path.with_name(f".roadtest-{os.urandom(6).hex()}.tmp")
    draft.touch(mode, exist_ok=False)
    try:
        yield draft
        if overwrite:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                _move_unless_taken(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _move_unless_taken(draft: Path, path: Path) -> None:
    """Moves a file to `path`. Raises FileExistsError if there is one already."""
    try:
        os.link(draft, path)
    except OSError:  # the name is taken, or the file system has no hard links
        path.touch(exist_ok=False)
        draft.replace(path)


@contextmanager
def whole_file(out: str | os.PathLike[str] | TextIO) -> Iterator[TextIO]:
    """Opens a text file that appears whole or not at all, or passes an open stream through. Raises InputError."""
    if not isinstance(out, str | os.PathLike):
        yield out
        return
    try:
        if Path(out).exists() and not Path(out).is_file():  # a pipe or a device; a folder fails to open
            with Path(out).open("w", encoding="utf-8", newline="") as stream:
                yield stream
            return
        target = Path(out).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{os.fspath(out)}: cannot be written: {error.strerror or error}") from None
