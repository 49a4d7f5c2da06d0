"""The kinds of agent, and the endpoint through which a remote one reaches its tools."""

import ipaddress
import json
import re
import shlex
from typing import Annotated, Any, ClassVar, Final, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError

from roadtest.core.errors import InputError, suggest
from roadtest.core.registry import Registry, is_import_path
from roadtest.suite.spec.base import Name, Spec
from roadtest.suite.spec.models import ModelAgentSettings
from roadtest.suite.templates import PLACEHOLDER


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return (host or "").lower() == "localhost"


def check_url(url: str, key: str) -> None:
    """Raise ValueError unless `url` is an HTTP URL. The message omits the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"`{key}` must be a URL that starts with http:// or https://")


def is_literal(*values: str | None) -> bool:
    """Tell whether the values are free of `${VAR}`, and so can be checked before it is expanded."""
    return not any("${" in (value or "") for value in values)


class GatewaySpec(Spec):
    bind: Name
    """`host:port` to listen on, such as `0.0.0.0:8700`. A port alone is on loopback."""
    public_url: Name | None = None
    """The address at which the agent reaches it, such as `http://host.docker.internal:8700`."""
    token: str | None = Field(None, repr=False)
    """What the agent sends as `Authorization: Bearer ...`. Required beyond loopback. Write `${VAR}`."""

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.bind.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError("`bind` must be host:port, such as 127.0.0.1:8700")
        return host.strip("[]") or "127.0.0.1", int(port)

    def check(self) -> None:
        """Raise ValueError if the address is malformed, or is open to other machines without a token."""
        host, _ = self.address
        if not is_loopback(host) and not (self.token or "").strip():
            raise ValueError('listening beyond loopback needs a token; add `token: "${GATEWAY_TOKEN}"` and set that')
        if self.public_url is None and host in ("0.0.0.0", "::"):
            raise ValueError("listening on every address needs `public_url`, at which the agent reaches this machine")
        if self.public_url is not None and is_literal(self.public_url):
            check_url(self.public_url, "public_url")

    @model_validator(mode="after")
    def _check_if_literal(self) -> Self:
        if is_literal(self.bind):
            self.check()
        return self


_TURN_KEYS: Final = (
    "input",
    "messages",
    "vars",
    "now",
    "conversation_id",
    "tools_url",
    "approvals_url",
    "mcp_url",
    "traces_url",
    "model_url",
)

AGENT_KINDS: Final = Registry(
    "agent kind",
    "roadtest.agents",
    {
        "python": "roadtest.suite.spec.agents:PythonAgentSpec",
        "command": "roadtest.suite.spec.agents:CommandAgentSpec",
        "http": "roadtest.suite.spec.agents:HttpAgentSpec",
        "model": "roadtest.suite.spec.agents:ModelAgentSpec",
    },
)
"""The key that marks each kind of agent in a suite, and the class of its settings."""


class ModelProxySpec(Spec):
    """How roadtest stands between an agent and its model."""

    steer: bool = True
    """Also apply the task's bounds, faults and world to the agent's own tools. `false` only observes."""
    upstream: Name | None = Field(None, repr=False)
    """The model's real endpoint, for a `command` or `http` agent. By default, where its variables point."""
    env: list[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]] = []
    """More environment variables to point at the proxy, besides those of the providers' SDKs."""
    ignore: list[str] = []
    """Regular expressions for text that does not count when a request is compared with a recording."""

    @model_validator(mode="after")
    def _is_well_formed(self) -> Self:
        if self.upstream is not None and is_literal(self.upstream):
            check_url(self.upstream, "upstream")
        for pattern in self.ignore:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"`ignore` holds {pattern!r}, which is no regular expression: {error}") from None
        return self


def _proxy_setting(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if isinstance(value, str) and value != "observe":
        raise ValueError("`model_proxy` is `true`, `false`, `observe` or a mapping")
    return {"steer": False} if value == "observe" else value


ModelProxy = Annotated[
    ModelProxySpec | None,
    BeforeValidator(_proxy_setting, json_schema_input_type=bool | Literal["observe"] | ModelProxySpec),
]


class AgentBase(Spec):
    """The settings of one kind of agent. A subclass has a required field that is named after the kind."""

    agent_class: ClassVar[str]
    """The `module:Class` of the `Agent` that runs it. Only the workers import it."""

    versions: dict[str, str] = {}
    """Versions to record with each run, such as `model` or `index`."""
    _import_path: str | None = None
    """The `module:object` by which the suite names this class, if it does."""

    @model_serializer(mode="wrap")
    def _as_written(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return serialize(self) if self._import_path is None else {self._import_path: serialize(self)}

    @property
    def needs_one_worker(self) -> bool:
        """Whether all of a run's trials must be served from one process."""
        return False


class PythonAgentSpec(AgentBase):
    agent_class = "roadtest.agents.python:PythonAgent"

    python: Name
    """`module:function`, sync or async, called with a `Session` for each user turn."""
    input_only: bool = False
    """Call it with the user's message in place of a `Session`."""
    prompt_file: str | None = None
    """The file that holds its prompt, so that runs record its hash."""
    spans: bool | None = None
    """Read its OpenTelemetry spans. By default they are read if it has a TracerProvider; `true` requires them."""
    model_proxy: ModelProxy = ModelProxySpec(steer=False)
    """`observe` sees its model calls and the tool calls in them. `true` also steers its own tools. `false` is off."""

    @field_validator("model_proxy")
    @classmethod
    def _needs_no_address(cls, proxy: ModelProxySpec | None) -> ModelProxySpec | None:
        if proxy is not None and (proxy.upstream or proxy.env):
            raise ValueError("a Python agent's requests go where its client sends them; remove `upstream` and `env`")
        return proxy


class NamedFunctionSpec(PythonAgentSpec):
    """The agent of `--agent module:function`. Its signature says whether it takes a `Session` or the message."""

    started_in: str
    """The folder in which the command was given, where the module is looked for if it is not beside the tasks."""


class RemoteAgentSpec(AgentBase):
    prompt_file: str | None = None
    """The file that holds its prompt, so that runs record its hash."""
    spans: bool = False
    """It exports OpenTelemetry spans to roadtest. Without them, its calls are unknown."""
    gateway: GatewaySpec | None = None
    """One stable endpoint for all trials, in place of a random port on loopback."""
    model_proxy: ModelProxy = None
    """`observe` sees its model calls and the tool calls in them. `true` also steers its own tools."""

    @property
    def needs_one_worker(self) -> bool:
        return self.gateway is not None


def _words(value: Any) -> Any:
    """Splits a line at spaces and quotes. A backslash is an ordinary character, as in a Windows path."""
    if not isinstance(value, str):
        return value
    lexer = shlex.shlex(value, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    return list(lexer)


class CommandAgentSpec(RemoteAgentSpec):
    agent_class = "roadtest.agents.remote.command:CommandAgent"

    command: Annotated[list[str], Field(min_length=1), BeforeValidator(_words, json_schema_input_type=list[str] | str)]
    """The program and its arguments, run in the suite's folder for each user turn, without a shell."""
    env: dict[str, str] = Field({}, repr=False)
    """Added to its environment."""


class HttpAgentSpec(RemoteAgentSpec):
    agent_class = "roadtest.agents.remote.http:HttpAgent"

    http: Name
    """The URL to which each user turn is posted."""
    headers: dict[str, str] = Field({}, repr=False)
    """Sent with each request. Write `${VAR}` for a secret."""
    body: dict[str, Any] | list[Any] | None = Field(None, repr=False)
    """The JSON to post, with placeholders such as `{{input}}`, if it is not roadtest's own."""
    answer: Name | None = None
    """JMESPath to the answer in the response, such as `choices[0].message.content`."""
    spans_wait: float = Field(10, ge=0)
    """The most seconds to wait for its spans after an answer."""

    @property
    def needs_one_worker(self) -> bool:
        return True  # so that a call which a service sends to the wrong trial is seen beside all the others

    @field_validator("answer")
    @classmethod
    def _is_jmespath(cls, answer: str | None) -> str | None:
        import jmespath

        try:
            jmespath.compile(answer or "@")
        except jmespath.exceptions.JMESPathError as error:
            raise ValueError(f"this is not JMESPath: {str(error).splitlines()[0].rstrip(':')}") from None
        return answer

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if is_literal(self.http):
            check_url(self.http, "http")
        for name in PLACEHOLDER.findall(json.dumps([self.http, self.headers, self.body], ensure_ascii=False)):
            if name not in _TURN_KEYS and not name.startswith("vars."):
                raise ValueError(f"there is no placeholder {{{{{name}}}}}{suggest(name, _TURN_KEYS)}")
            if name == "traces_url" and not self.spans:
                raise ValueError("{{traces_url}} needs `spans: true`")
            if name == "model_url" and self.model_proxy is None:
                raise ValueError("{{model_url}} needs `model_proxy`")
        if self.body is not None and not {"input", "messages"} & set(PLACEHOLDER.findall(json.dumps(self.body))):
            raise ValueError('`body` never says what the user said; put "{{input}}" or "{{messages}}" in it')
        return self


class ModelAgentSpec(AgentBase, ModelAgentSettings):
    """A prompt and a tool loop over a model."""

    agent_class = "roadtest.agents.model:ModelAgent"


def agent_spec_class(kind: str) -> type[AgentBase]:
    """The class of one kind's settings. Raises InputError if a package registered something else."""
    found = AGENT_KINDS.load(kind)
    if not (isinstance(found, type) and issubclass(found, AgentBase) and hasattr(found, "agent_class")):
        raise InputError(f"the agent kind {kind!r} must be a subclass of roadtest.plugins.AgentBase with `agent_class`")
    if kind not in found.model_fields and not is_import_path(kind):
        raise InputError(f"the agent kind {kind!r} must have a field of that name")
    return found


def _read_by_import_path(path: str, written: dict[str, Any]) -> AgentBase:
    """Validates an agent whose kind is `module:object`. Under that key are its settings, or its first required one."""
    spec, value = agent_spec_class(path), written[path]
    first = next((name for name, field in spec.model_fields.items() if field.is_required()), None)
    if first is not None and not (isinstance(value, dict) and (first in value or first in written)):
        value = {first: value}
    if not isinstance(value, dict):
        raise InputError(f"the agent kind {path!r} takes a mapping of its settings, or {{}}")
    try:
        agent = spec.model_validate({key: item for key, item in written.items() if key != path} | value)
    except ValidationError as error:
        mistakes = (f"{'.'.join(map(str, each['loc'])) or 'its settings'}: {each['msg']}" for each in error.errors())
        raise InputError(f"`{path}`: {'; '.join(mistakes)}") from None
    agent._import_path = path
    return agent


def _read_agent(value: Any) -> AgentBase:
    """Validates an agent's settings with the class of the kind whose key they have."""
    if isinstance(value, AgentBase):
        return value
    keys = value if isinstance(value, dict) else {}
    try:
        if path := next(filter(is_import_path, keys), None):
            return _read_by_import_path(path, keys)
        kinds = [kind for kind in AGENT_KINDS.names() if kind in keys]
        # A package's kind may have a setting such as `model`, which is also the key of a built-in kind.
        fitting = [spec for spec in map(agent_spec_class, kinds) if spec.model_fields.keys() >= set(kinds)]
    except InputError as error:
        raise ValueError(str(error)) from None
    if len(fitting) != 1:
        *others, last = (f"`{kind}`" for kind in AGENT_KINDS.names())
        choices = {"kinds": f"{', '.join(others)} and {last}"}
        raise PydanticCustomError("agent_kind", "an agent needs exactly one of {kinds}", choices)
    return fitting[0].model_validate(value)


AgentSpec = Annotated[AgentBase, PlainValidator(_read_agent), SerializeAsAny()]
