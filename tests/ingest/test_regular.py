"""The short cut for OpenAI chat messages, against the general reader."""

from hypothesis import given, settings
from hypothesis import strategies as st

from roadtest.ingest.events import paired
from roadtest.ingest.messages import read_messages
from roadtest.ingest.messages.regular import read_regular
from roadtest.ingest.outcomes import DEFAULTS

TEXTS = st.sampled_from(["", " \n", "订房", "Error: full", '{"room": 7}', "{'status': 'error'}", "[1", "\ud800"])
NAMES = st.sampled_from(["find", "book"])


@st.composite
def conversations(draw):
    """Results come late, out of order or never."""
    messages, waiting = [], []
    for at, role in enumerate(draw(st.lists(st.sampled_from(["system", "user", "assistant", "tool"]), max_size=12))):
        message = {"role": role, "content": draw(TEXTS)}
        if role == "assistant":
            functions = draw(st.lists(st.fixed_dictionaries({"name": NAMES, "arguments": TEXTS}), max_size=3))
            message["tool_calls"] = [{"id": f"{at}.{n}", "function": each} for n, each in enumerate(functions)]
            waiting += [each["id"] for each in message["tool_calls"]]
        elif role == "tool":
            if not waiting:
                continue
            message |= {"tool_call_id": waiting.pop(draw(st.integers(0, len(waiting) - 1))), "name": draw(NAMES)}
        messages.append(message)
    return messages


@settings(max_examples=150, deadline=None)
@given(conversations())
def test_it_gives_what_the_general_reader_gives(messages):
    assert (read_regular(messages, DEFAULTS), []) == paired(read_messages(messages), DEFAULTS)


def test_it_leaves_the_rest_to_the_general_reader():
    call = {"id": "c1", "function": {"name": "book", "arguments": "{}"}}
    asks, result = {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c1", "content": ""}
    for messages in ([result], [asks, asks], [asks, result | {"is_error": True}], [asks | {"usage": {"cost": 1}}]):
        assert read_regular(messages, DEFAULTS) is None
