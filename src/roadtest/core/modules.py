"""Importing the user's code by `module:attribute`."""

import importlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from roadtest.core.errors import InputError, describe, describe_text, suggest_text
from roadtest.core.jsonio import digest
from roadtest.core.text import Text, with_detail

_imported: dict[str, tuple[Path, Path, bytes]] = {}
"""For each module imported from a suite folder: the folder, the file, and its source when it was imported."""


def load_object(name: str, folder: Path) -> Any:
    """Imports the object that `module:attribute` names, looking in `folder` first."""
    module_name, _, attribute = name.rpartition(":")
    if not module_name or not attribute:
        raise InputError(
            Text(
                f"{name!r} is not of the form module:attribute, such as shop:world",
                f"{name!r} 不是 module:attribute 的形式，如 shop:world",
            )
        )
    found: Any = _import(module_name.removesuffix(".py").replace("/", "."), folder)
    for part in attribute.split("."):
        if not hasattr(found, part):
            names = [each for each in dir(found) if not each.startswith("_")]
            raise InputError(
                Text(f"{module_name} has no {part!r}", f"{module_name} 中没有 {part!r}") + suggest_text(part, names)
            )
        found = getattr(found, part)
    return found


def forget_stale(folder: Path) -> None:
    """Unloads the modules of earlier suites if they came from another folder or have been edited.

    One process can then load several suites whose modules have the same names, or the same suite after an edit.
    """
    if any(home != folder or _read(file) != source for home, file, source in _imported.values()):
        for name in _imported:
            sys.modules.pop(name, None)
        for home in {str(home) for home, _, _ in _imported.values()} & set(sys.path):
            sys.path.remove(home)
        _imported.clear()
    importlib.invalidate_caches()


def _import(name: str, folder: Path) -> ModuleType:
    if name in _imported and name in sys.modules and _imported[name][0] == folder:
        return sys.modules[name]
    if sys.path[:1] != [str(folder)]:
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    try:
        with _recording(folder), redirect_stdout(sys.stderr):
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name.partition(".")[0]:
            local = [file.stem for file in folder.glob("*.py")]
            raise InputError(
                Text(f"there is no module {name!r} in {folder}", f"{folder} 中没有模块 {name!r}")
                + suggest_text(name, local)
            ) from None
        raise InputError(
            with_detail(
                Text(f"importing {name} failed", f"导入 {name} 失败"), describe(error) + user_code_location(error)
            )
        ) from None


@contextmanager
def _recording(folder: Path) -> Iterator[None]:
    """Records in `_imported` the modules that are imported from `folder` inside the block."""
    # Python validates cached bytecode by size and whole seconds, so it could miss a quick edit.
    before, writes_bytecode, sys.dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_bytecode
        for name, file in _own_modules():
            if name not in before and file.is_relative_to(folder):
                _imported[name] = (folder, file, _read(file))


def user_code_location(error: BaseException) -> str:
    """The file and line in the user's code where an exception arose, as " (shop.py:12)". Empty if there is none."""
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if is_own_file(frame.filename)]
    return f" ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""


def describe_with_location(error: BaseException) -> Text:
    """An exception's type and message, and where in the user's code it arose."""
    return describe_text(error) + user_code_location(error)


def own_code_digest() -> str:
    """A hash of the user's loaded modules: all that are neither installed nor Python's."""
    return digest({name: digest(_read(file)) for name, file in _own_modules()})


def own_module_files() -> list[Path]:
    """The files of the user's loaded modules."""
    return [file for _, file in _own_modules()]


def _own_modules() -> Iterator[tuple[str, Path]]:
    for name, module in sys.modules.copy().items():
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and is_own_file(file):
            yield name, Path(file)


def is_own_file(file: str) -> bool:
    """Whether a source file is the user's: neither installed nor Python's."""
    return not file.startswith(_foreign_folders()) and "-packages" not in file


@cache
def _foreign_folders() -> tuple[str, ...]:
    package = Path(__file__).parent.parent
    return ("<", sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), str(package / "_")[:-1])


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
