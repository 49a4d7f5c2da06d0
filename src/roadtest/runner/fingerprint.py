"""What a run stores about its agent and suite besides their versions, so that `--resume` can tell a change."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct, field

from roadtest.core.jsonio import digest, dumps, loads
from roadtest.core.run import Run
from roadtest.core.values import Json
from roadtest.core.variables import variable_names
from roadtest.runner.agent_files import AgentFiles
from roadtest.runner.engine import Engine
from roadtest.store import Store

FINGERPRINT_ATTACHMENT = "fingerprint"
_SETTINGS = ("rules", "tools", "world", "user_model", "clock", "import")
_CREDENTIAL_NAME = re.compile(
    r"((api|access|secret)key|secret|passw(or)?d|token|credentials?|cookies?|authorization"
    r"|(^|[_-])(key|key_id|pass|pwd|pin|pat|auth|bearer))([_-]?\d+|[_-](dev|test|prod|ci))?$",
    re.IGNORECASE,
)
_CREDENTIAL_IN_VALUE = re.compile(r"(?<=://)[^/\s]*@|\w*(key|token|secret|passw(or)?d|pwd|sig)=[^&;\s]*", re.IGNORECASE)


class _Stored(Struct):
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    files: dict[str, str | None] = {}
    variables: dict[str, str] = {}
    settings: dict[str, str] = {}


class Fingerprint:
    """The agent's files, the values of `${VAR}`, and the suite's settings that affect every trial.

    Credentials are left out, so that a key can be rotated. Other values are kept only as a salted, slow hash.
    """

    def __init__(self, store: Store, run: Run, engine: Engine) -> None:
        self._store, self._run, self._engine = store, run, engine
        stored = store.attachment(run, FINGERPRINT_ATTACHMENT)
        self._then = _Stored() if stored is None else loads(stored, _Stored)
        self._files = AgentFiles(engine.suite, self._then.files)
        self._modules_seen = 0
        written = engine.suite.spec.written()
        used = [written["agents"][engine.agent], written.get("world"), written.get("gateway")]
        used += [written.get(key) for key in ("judge", "user_model") if getattr(engine.job.suite, key)]
        self._variables = {name: self._hash(name) for name in _setting_variables(used, "")}
        self._settings = {key: digest(written.get(key)) for key in _SETTINGS}

    def changes(self) -> list[str]:
        """Describes each difference from what the run has stored."""
        then = self._then
        return [
            *(f"the agent's file {name} changed" for name in self._files.changed()),
            *(f"${{{name}}} has another value" for name in _differing(then.variables, self._variables)),
            *(f"the suite's `{key}` changed" for key in _differing(then.settings, self._settings)),
        ]

    def record(self) -> None:
        """Stores the fingerprint. Call it before the first trial."""
        if command := getattr(self._engine.job.suite.agents[self._engine.agent], "command", None):
            self._files.add_command(command)
        self._add_new_modules()
        self._then.variables, self._then.settings = self._variables, self._settings
        self._save()

    def update(self, *, last: bool = False) -> None:
        """Adds the modules that trials have imported since, and leaves out the files that they have written."""
        if self._add_new_modules() | self._files.drop_outputs(now=last):
            self._save()

    def _add_new_modules(self) -> bool:
        new = self._engine.modules[self._modules_seen :]
        self._modules_seen += len(new)
        self._files.add(self._engine.suite.folder / Path(name) for name in new)
        return bool(new)

    def _save(self) -> None:
        self._store.attach(self._run, FINGERPRINT_ATTACHMENT, dumps(self._then))

    def _hash(self, variable: str) -> str:
        value = _CREDENTIAL_IN_VALUE.sub("", os.environ.get(variable, ""))
        salt = f"{self._then.salt}{variable}".encode()
        return hashlib.scrypt(os.fsencode(value), salt=salt, n=2**14, r=8, p=1, dklen=4).hex()


def differences(runs: Iterable[tuple[Store, Run]]) -> list[str]:
    """The agent's files and the suite's settings that were not the same in all of these runs, such as shards."""
    digests: defaultdict[str, set[str | None]] = defaultdict(set)
    for store, run in runs:
        stored = loads(store.attachment(run, FINGERPRINT_ATTACHMENT) or b"{}", _Stored)
        for name, value in stored.files.items():
            digests[f"the agent's file {name}"].add(value)
        for key, value in stored.settings.items():
            digests[f"the suite's `{key}`"].add(value)
    return sorted(name for name, values in digests.items() if len(values) > 1 and None not in values)


def _setting_variables(value: Json, key: str) -> Iterator[str]:
    """The variables in a part of the suite, except those whose name or place shows that they are credentials."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _setting_variables(item, name)
    elif isinstance(value, list):
        for before, item in zip([None, *value], value, strict=False):
            follows_flag = str(before).startswith("-") and "=" not in str(before)
            yield from _setting_variables(item, str(before) if follows_flag else key)
    elif isinstance(value, str) and not _CREDENTIAL_NAME.search(key):
        names = variable_names(_CREDENTIAL_IN_VALUE.sub("", value))
        yield from (name for name in names if not _CREDENTIAL_NAME.search(name))


def _differing(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name, value in then.items() if now.get(name, value) != value]
