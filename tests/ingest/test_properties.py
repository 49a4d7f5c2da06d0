"""Seeded: every run tries the same inputs."""

import copy
import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from roadtest import InputError, Trace
from tests.ingest.files import lines, plain, read, write
from tests.ingest.samples import ATIF, PLATFORMS, TAU, TAU2
from tests.ingest.spans import AGENT, Recorder, booking, calls, play
from tests.ingest.test_steps import DIALECTS
from tests.support.internals import formats, jsonio, scan, traces_from_spans

seeded = settings(
    max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)
CALL = st.tuples(  # few ids, tools and arguments, so that they repeat
    st.sampled_from("xy"),
    st.sampled_from(["find", "book"]),
    st.fixed_dictionaries({"n": st.integers(0, 1)}),
    st.fixed_dictionaries({"got": st.integers(0, 99)}),
)
TURNS = st.lists(st.lists(CALL, min_size=1, max_size=2), max_size=4)


@seeded
@given(TURNS, st.sampled_from(["tool spans", "messages only", "no root"]), st.randoms())
def test_spans_in_any_order_give_back_exactly_the_calls_that_were_made(turns, mode, rng):
    recorder = Recorder()
    if mode == "no root":
        play(recorder, turns, tool_spans=False)
    else:
        with recorder.span("agent", AGENT):
            play(recorder, turns, tool_spans=mode == "tool spans")
    spans = recorder.spans()
    spans += rng.sample(spans, rng.randint(0, len(spans)))
    rng.shuffle(spans)
    (trace,) = traces_from_spans(spans)
    assert calls(trace) == [call[1:] for turn in turns for call in turn]
    assert (trace.usage.input_tokens, trace.answers) == (50 * (len(turns) + 1), ["Booked."])


@seeded
@given(
    st.lists(st.dictionaries(st.just("k"), VALUES, min_size=1), max_size=5),
    st.sampled_from([None, 0, 2]),
    st.integers(1, 9),
    st.integers(40, 90),
)
def test_the_scanner_agrees_with_json_however_the_text_arrives(records, indent, piece, window):
    text = json.dumps(records, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "WINDOW", window)
        items = list(scan.scan(text[at : at + piece] for at in range(0, len(text), piece)))
    assert [item.value for item in items] == records


ODD = [None, True, -1, 1e308, 10**30, "", "x", "\ud800\0", "{", "[1]", "²", [], {}, [[]], [None], {"type": []}, [{}]]
SAMPLES = {
    **PLATFORMS,
    "tau": TAU,
    "tau2": TAU2,
    "atif": ATIF,
    "plain": plain("t", "book", tags=["a"], signals={"a": 1}),
    **{name: {"steps": steps} for name, steps in DIALECTS.items() if name != "plain"},
}


@pytest.fixture(autouse=True)
def no_search_for_packages(monkeypatch):
    """It takes longer than reading one of these files."""
    monkeypatch.setattr(formats.IMPORTERS, "installed", {})


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def damaged(sample, rng):
    sample = json.loads(json.dumps(sample))
    for holder, key in rng.sample(list(slots(sample)), 2):
        holder[key] = copy.deepcopy(rng.choice(ODD))
    return sample


@pytest.mark.parametrize("name", [*SAMPLES, "otlp"])
def test_a_damaged_record_is_read_or_reported_and_what_is_read_can_be_stored(tmp_path, name):
    rng, sample = random.Random(name), SAMPLES.get(name) or booking().json()
    for _ in range(40):
        traces, _ = read(write(tmp_path, lines([plain("good"), json.dumps(damaged(sample, rng))])))
        assert traces[0].origin.id == "good"
        for trace in traces:
            assert jsonio.loads(jsonio.dumps(trace), Trace) == trace


def test_damaged_bytes_are_read_or_refused(tmp_path):
    rng, recorder = random.Random(0), booking()
    outcomes = set()
    for data in [recorder.protobuf(), json.dumps(recorder.json(), indent=1).encode()] * 100:
        at = rng.randrange(len(data))
        try:
            traces, problems = read(
                write(tmp_path, data[:at] + rng.randbytes(1) + data[at + rng.choice([1, 50, 9999]) :])
            )
            outcomes.add("read" if traces and not problems else "reported")
        except InputError:
            outcomes.add("refused")
    assert {"read", "refused"} <= outcomes
