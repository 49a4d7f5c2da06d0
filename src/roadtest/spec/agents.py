"""Ways to reach an agent."""

import json
import re
import shlex
from typing import Annotated, Any, ClassVar, Final, Self

from pydantic import BeforeValidator, Field, PlainValidator, SerializeAsAny, field_validator, model_validator
from pydantic_core import PydanticCustomError

from roadtest.core.errors import InputError, suggest
from roadtest.core.registry import Registry
from roadtest.spec.base import Name, Spec
from roadtest.spec.gateway import GatewaySpec, check_url, is_literal
from roadtest.spec.models import ModelAgentSettings

PLACEHOLDER: Final = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_TURN_KEYS: Final = ("input", "messages", "now", "conversation_id", "tools_url", "mcp_url", "traces_url")

AGENT_KINDS: Final = Registry(
    "agent kind",
    "roadtest.agents",
    {
        "python": "roadtest.spec.agents:PythonAgentSpec",
        "command": "roadtest.spec.agents:CommandAgentSpec",
        "http": "roadtest.spec.agents:HttpAgentSpec",
        "model": "roadtest.spec.agents:ModelAgentSpec",
    },
)
"""The key that marks each kind of agent in a suite, and the class of its settings."""


class AgentBase(Spec):
    """The settings of one kind of agent. A subclass has a required field that is named after the kind."""

    agent_class: ClassVar[str]
    """The `module:Class` of the `Agent` that runs it. Only the workers import it."""

    versions: dict[str, str] = {}
    """Versions to record with each run, such as `model` or `index`."""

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


class RemoteAgentSpec(AgentBase):
    prompt_file: str | None = None
    """The file that holds its prompt, so that runs record its hash."""
    spans: bool = False
    """It exports OpenTelemetry spans to roadtest. Without them, its calls are unknown."""
    gateway: GatewaySpec | None = None
    """One stable endpoint for all trials, in place of a random port on loopback."""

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
            if name not in _TURN_KEYS:
                raise ValueError(f"there is no placeholder {{{{{name}}}}}{suggest(name, _TURN_KEYS)}")
            if name == "traces_url" and not self.spans:
                raise ValueError("{{traces_url}} needs `spans: true`")
        if self.body is not None and not {"input", "messages"} & set(PLACEHOLDER.findall(json.dumps(self.body))):
            raise ValueError('`body` never says what the user said; put "{{input}}" or "{{messages}}" in it')
        return self


class ModelAgentSpec(AgentBase, ModelAgentSettings):
    """A prompt and a tool loop over a model."""

    agent_class = "roadtest.agents.model:ModelAgent"


def agent_spec_class(kind: str) -> type[AgentBase]:
    """The class of one kind's settings. Raises InputError if a package registered something else."""
    found = AGENT_KINDS.load(kind)
    if not (isinstance(found, type) and issubclass(found, AgentBase) and kind in found.model_fields):
        raise InputError(f"the agent kind {kind!r} must be a subclass of roadtest.plugins.AgentBase with that field")
    return found


def _read_agent(value: Any) -> AgentBase:
    """Validates an agent's settings with the class of the kind whose key they have."""
    if isinstance(value, AgentBase):
        return value
    keys = value if isinstance(value, dict) else {}
    try:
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
