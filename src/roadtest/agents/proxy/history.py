"""Puts back into each request what the proxy has hidden from the agent, so that the model sees one conversation."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from roadtest.agents.proxy.calls import ReplyCalls, result_ids
from roadtest.core.jsonio import digest
from roadtest.models.codecs import Body, Codec, ModelRequest
from roadtest.traces.messages.neutral import AssistantMessage, ToolMessage, without_thoughts
from roadtest.traces.messages.parts import text_of

_Key = str | tuple[str, str, int]
"""What a reply is recognised by: the id of one of its calls or items, or else the user's last words, its own text, and
how often that pair has occurred."""


@dataclass(frozen=True, slots=True)
class HiddenRound:
    """A reply, and the results of those of its calls that the agent never saw."""

    codec: Codec
    items: list[Body]
    message: AssistantMessage
    results: list[ToolMessage]

    @classmethod
    def of(cls, reply: ReplyCalls, results: list[ToolMessage]) -> Self:
        codec = reply.request.codec
        return cls(codec, codec.reply_items(reply.response, reply.request.body), reply.message, results)

    def written_in(self, codec: Codec) -> list[Body]:
        """Returns this round in a wire format. The reply is kept as it came, unless the format has changed."""
        if codec is self.codec:
            return [*self.items, *codec.write_history(self.results)]
        answered = {result.call_id for result in self.results}
        calls = tuple(call for call in self.message.calls if call.id in answered)
        return codec.write_history([replace(self.message, calls=calls, author=None), *self.results])


@dataclass(frozen=True, slots=True, eq=False)
class _Edit:
    """What was hidden on the way to one reply that the agent got."""

    before: list[HiddenRound]
    own: HiddenRound
    """The reply itself. It has results if some of its calls were withheld."""


class HiddenHistory:
    """The calls and results of one trial that the model knows and the agent does not."""

    def __init__(self) -> None:
        self.replaced: dict[str, ToolMessage] = {}
        """By call id: what the model gets in place of the tool's result."""
        self._edits: dict[_Key, _Edit] = {}
        self._undelivered: dict[str, list[HiddenRound]] = {}

    def remember(
        self, request: ModelRequest, before: list[HiddenRound], reply: ReplyCalls, withheld: list[ToolMessage]
    ) -> None:
        """Notes what was hidden between the agent's request and the reply that it is given."""
        if not (before or withheld):
            return
        edit = _Edit(before, HiddenRound.of(reply, withheld))
        *_, (_, keys) = _parts(request.codec, [*request.history, *edit.own.items])
        self._edits |= dict.fromkeys(keys, edit)

    def keep_undelivered(self, request: ModelRequest, rounds: list[HiddenRound]) -> None:
        """Keeps the rounds of a request that then failed. Its retry goes on from there, so that no tool runs twice."""
        if rounds:
            self._undelivered[_fingerprint(request)] = rounds

    def take_undelivered(self, request: ModelRequest) -> list[HiddenRound]:
        return self._undelivered.pop(_fingerprint(request), []) if self._undelivered else []

    def restore(self, request: ModelRequest) -> ModelRequest:
        """Returns the request as the model is to see it. That is the same object if nothing in it was hidden."""
        if not (self._edits or self.replaced):
            return request
        codec, history = request.codec, request.history
        items: list[Body] = []
        applied: set[_Edit] = set()
        for part, keys in _parts(codec, history):
            if (edit := self._edit_for(keys, applied)) is not None:
                items += _with_hidden(codec, part, edit)
                continue
            # With `previous_response_id` the provider has the whole reply, and only the withheld results are missing.
            if (edit := self._edit_for([each for item in part for each in result_ids(item)], applied)) is not None:
                items += codec.write_history(edit.own.results)
            items += [self._with_replaced_results(codec, item) for item in part]
        is_unchanged = len(items) == len(history) and all(a is b for a, b in zip(items, history, strict=True))
        return request if is_unchanged else ModelRequest(codec, codec.with_history(request.body, items))

    def _edit_for(self, keys: list[_Key], applied: set[_Edit]) -> _Edit | None:
        for key in keys:
            if (edit := self._edits.get(key)) is not None and edit not in applied:
                applied.add(edit)
                return edit
        return None

    def _with_replaced_results(self, codec: Codec, item: Body) -> Body:
        return item if self.replaced.keys().isdisjoint(result_ids(item)) else codec.with_results(item, self.replaced)


def _with_hidden(codec: Codec, reply: list[Body], edit: _Edit) -> list[Body]:
    items = [item for hidden in edit.before for item in hidden.written_in(codec)]
    own = edit.own
    if not own.results:
        return [*items, *reply]
    if own.codec is not codec:
        return [*items, *own.written_in(codec), *reply]
    # The agent may have dropped or edited its own calls, and those stay as it has them.
    kept = {entry.get(codec.CALL_ID): entry for entry in codec.call_entries(reply)}
    withheld, referenced = {result.call_id for result in own.results}, {item.get("id") for item in reply} - {None}
    entries = [
        {**entry, **kept.pop(entry[codec.CALL_ID], {})}
        for entry in codec.call_entries(own.items)
        if entry[codec.CALL_ID] in kept or entry[codec.CALL_ID] in withheld or entry.get("id") in referenced
    ]
    return [*items, *codec.with_calls(reply, [*entries, *kept.values()]), *codec.write_history(own.results)]


def _parts(codec: Codec, history: list[Body]) -> Iterator[tuple[list[Body], list[_Key]]]:
    """Splits a conversation into the model's replies, each with its keys, and what lies between them."""
    said = ""
    occurrences: Counter[tuple[str, str]] = Counter()
    for is_reply, group in itertools.groupby(history, codec.is_reply):
        items = list(group)
        if not is_reply:
            said = next(filter(None, (_text(item) for item in reversed(items) if item.get("role") == "user")), said)
            yield items, []
            continue
        calls = codec.call_entries(items)
        ids = [*(entry.get(codec.CALL_ID) for entry in calls), *(item.get("id") for item in items)]
        keys: list[_Key] = [each for each in ids if each and isinstance(each, str)]
        if not calls:
            pair = said, without_thoughts("".join(_text(item) for item in items if item.get("role") == "assistant"))
            occurrences[pair] += 1
            keys.append((*pair, occurrences[pair]))
        yield items, keys


def _text(item: Body) -> str:
    return text_of(item.get("content"))


def _fingerprint(request: ModelRequest) -> str:
    """Leaves out the model, since an agent may turn to another one after a failure."""
    return digest([request.history, sorted(request.tools), request.body.get("previous_response_id")])
