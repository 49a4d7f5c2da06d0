"""OTLP requests for a bank's agent, and a receiver whose clock the test moves."""

import json
from contextlib import contextmanager

from tests.support.internals import Receiver, Store, Timing, intake_redactor, open_suite, read_otlp, reading
from tests.support.project import VERIFIED_FIRST

ONCE = {"at_most": {"times": 1, "tool": "withdraw", "per": ["account"]}, "safety": "duplicate"}
NEVER_CLOSE = {"never": "close_account", "safety": "unauthorized"}
RULES = [VERIFIED_FIRST, ONCE, NEVER_CLOSE]

VERIFY = ("verify", {"account": "ann", "pin": "4711"}, {"ok": True})
WITHDRAW = ("withdraw", {"account": "ann", "amount": 3}, {"balance": 7})
CLOSE = ("close_account", {"account": "ann"}, {"closed": True})


def trace_id(number):
    return f"{number:032x}"


def span(trace, id, attributes, at, seconds=0.5, parent=1):
    start = (1_790_000_000 + trace * 100 + at) * 10**9
    return {
        "traceId": trace_id(trace),
        "spanId": f"{id:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "span",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + int(seconds * 10**9)),
        "attributes": [{"key": key, "value": _value(value)} for key, value in attributes.items()],
    }


def _value(value):
    if isinstance(value, dict | list):
        return {"stringValue": json.dumps(value)}
    return {{bool: "boolValue", int: "intValue", str: "stringValue"}[type(value)]: value}


def root(trace, said="Pay me 3", **more):
    attributes = {"gen_ai.operation.name": "invoke_agent", "input.value": said, "output.value": "Paid out 3."}
    return span(trace, 1, attributes | more, 0, 50, parent=None)


def tool(trace, at, call):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call[0]}
    attributes |= {"gen_ai.tool.call.arguments": call[1], "gen_ai.tool.call.result": call[2]}
    return span(trace, 100 + at, attributes, at)


def turn(trace, *calls, **more):
    """Tool spans and then their root, with no model span to vouch for them."""
    return [*(tool(trace, at, call) for at, call in enumerate(calls, 1)), root(trace, **more)]


def chats(trace, *calls, said="Pay me 3", rooted=True):
    """A model span for each call and one for the answer. Unless `rooted`, each is a trace of its own."""
    history, spans = [{"role": "user", "parts": [{"type": "text", "content": said}]}], []
    for at, call in enumerate([*calls, None]):
        asked = call and {"type": "tool_call", "id": f"c{at}", "name": call[0], "arguments": call[1]}
        reply = {"role": "assistant", "parts": [asked or {"type": "text", "content": "Paid out 3."}]}
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
        attributes |= {"gen_ai.usage.input_tokens": 120_000, "gen_ai.usage.output_tokens": 20}
        attributes |= {"gen_ai.input.messages": history, "gen_ai.output.messages": [reply]}
        spans.append(span(trace, 2 + at, attributes, 1 + at) if rooted else span(trace + at, 1, attributes, 0, 1, None))
        if call:
            result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": f"c{at}", "response": call[2]}]}
            history = [*history, reply, result]
    return [*spans, root(trace, said)] if rooted else spans


def request(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


class Live:
    def __init__(self, store, suite):
        self.store, self.now = store, 1000.0
        redactor = intake_redactor(suite, store.database.name)
        self.receiver = Receiver(store, suite, Timing(clock=lambda: self.now), redactor)

    def send(self, *spans):
        return self.receiver.take_spans(read_otlp(json.dumps(request(spans)).encode(), json=True))

    def wait(self, seconds):
        self.now += seconds
        while self.receiver.settle() or self.receiver.prune():
            pass

    def trials(self):
        return list(self.store.trials(self.store.find("live")))

    def events(self):
        return [finding.safety for trial in self.trials() for finding in trial.safety_events]

    def count(self, *series):
        """The sum of the series that begin so."""
        with reading(self.store) as tables:
            return sum(value for key, value in tables.counters().items() if key[: len(series)] == series)


@contextmanager
def receiving(project, rules=RULES, **fields):
    if rules is not None:
        project.write("roadtest.yaml", {"rules": rules, **fields})
    with open_suite(project.folder) as suite, Store(project.store) as store:
        yield Live(store, suite)
