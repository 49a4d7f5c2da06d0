"""The user's side of a conversation, after the first utterance."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from roadtest.spec.base import Data, Name, Regex, Spec


class Reply(Spec):
    when: Regex
    """Searched for in the agent's last answer."""
    say: str


class UserSpec(Spec):
    replies: list[Reply] = []
    """Scripted replies. Each is sent at most once."""
    otherwise: str | None = None
    """Answers one question that no reply matches. Then the conversation ends."""
    persona: Name | None = None
    """Who the user is and how they talk. A model then plays them."""
    goal: Name | None = None
    """What the model-played user wants. By default, what the utterance asks for."""
    facts: dict[str, Data] | list[str] = {}
    """What the model-played user knows, and says only when asked."""
    max_turns: Annotated[int, Field(ge=1)] = 10
    """The most messages that the model-played user sends, the utterance included."""

    @property
    def is_played(self) -> bool:
        """Whether a model plays this user."""
        return bool(self.persona or self.goal or self.facts)

    @model_validator(mode="after")
    def _is_scripted_or_played(self) -> Self:
        if self.is_played and (self.replies or self.otherwise is not None):
            raise ValueError("a user has either scripted `replies` and `otherwise`, or a `persona`, `goal` and `facts`")
        if not self.is_played and self.max_turns != UserSpec.model_fields["max_turns"].default:
            raise ValueError("`max_turns` limits a user that a model plays; give that user a `persona`")
        return self
