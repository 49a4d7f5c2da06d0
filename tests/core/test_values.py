import copy
import json
import pickle
import threading
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.internals import (
    Frozen,
    LazyDict,
    apply,
    canonical,
    diff,
    dumps,
    lazy,
    loads,
    merge_patch,
    plain,
    same,
    snapshot,
)

keys = st.sampled_from("abcd")
atoms = st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, "1", "退"])
values = st.recursive(atoms, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=20)
objects = st.dictionaries(keys, values, min_size=1)
seeded = settings(derandomize=True, max_examples=150, deadline=None)


@seeded
@given(values, values)
def test_applying_a_stored_diff_gives_the_end_state(before, after):
    untouched = copy.deepcopy(before)
    changes = loads(dumps(diff(before, after)), list[type(diff(0, 1)[0])])
    assert same(apply(before, changes), after)
    assert same(before, untouched)
    assert (changes == []) == same(before, after) == (canonical(before) == canonical(after))


def test_true_is_not_one_but_a_float_can_be():
    assert [str(change) for change in diff({"a": 1, "b": 1}, {"a": True, "b": 1.0})] == ["~ a: 1 → true"]


def test_merge_patch_removes_with_null_and_replaces_lists():
    target = {"a": {"b": 1, "c": [1, 2]}, "d": 1}
    assert merge_patch(target, {"a": {"b": None, "c": [3]}, "e": {"f": None}}) == {"a": {"c": [3]}, "d": 1, "e": {}}
    assert target == {"a": {"b": 1, "c": [1, 2]}, "d": 1}


def test_what_json_cannot_hold_becomes_text():
    odd = {1: (Decimal("0.10"), date(2026, 1, 5), float("nan"), {2, 1}, b"x")}
    assert plain(odd) == {"1": ["0.10", "2026-01-05", "nan", [1, 2], "x"]}


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        plain(loop)


def test_lone_surrogates_and_nul_survive_as_strict_utf8_json():
    data = dumps({"text": "half \ud83d \x00 退", "nan": float("nan")})
    assert loads(data, dict)["text"] == "half \ud83d \x00 退"
    json.loads(data.decode("utf-8"), parse_constant=pytest.fail)


WAYS_IN = [
    lambda d, k: d[k],
    lambda d, k: d.get(k),
    lambda d, k: d.setdefault(k, 0),
    lambda d, k: d.pop(k),
    lambda d, k: dict(d)[k],
    lambda d, k: {**d}[k],
    lambda d, k: (d | {})[k],
    lambda d, k: ({} | d)[k],
    lambda d, k: d.copy()[k],
    lambda d, k: copy.copy(d)[k],
    lambda d, k: copy.deepcopy(d)[k],
    lambda d, k: dict(d.items())[k],
    lambda d, k: list(d.values())[list(d).index(k)],
    lambda d, k: pickle.loads(pickle.dumps(d))[k],
    lambda d, k: d.popitem()[1],
]


def edit(state, walk):
    """Goes down through the state by every means that a dict offers, and writes where it ends up."""
    node = state
    for way, choice in walk:
        if isinstance(node, dict) and node:
            child = WAYS_IN[way](node, list(node)[choice % len(node)])
        else:
            child = node[choice % len(node)] if node else None
        if not isinstance(child, dict | list):
            break
        node = child
    if isinstance(node, dict):
        node["a"] = [True]
    else:
        node.insert(0, 1)


walks = st.lists(st.lists(st.tuples(st.integers(0, len(WAYS_IN) - 1), st.integers(0, 3)), max_size=4), max_size=4)


@seeded
@given(objects, objects, walks, st.sampled_from([0, 3, 200]))
def test_a_lazy_copy_acts_as_a_deep_copy_and_never_touches_the_fixture(fixture, patch, walks, small):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(lazy, "_SMALL", small)
        fixture = plain(fixture)
        pristine = json.dumps(fixture)
        base = Frozen(fixture)
        for frozen in (base, base.patched(patch), base):
            state, model = frozen.thaw(), json.loads(json.dumps(frozen.value))
            for walk in walks:
                edit(state, walk)
                edit(model, walk)
            assert same(snapshot(state, frozen.value), model)
            assert json.dumps(state) == json.dumps(model)
            assert state == model
        assert json.dumps(fixture) == json.dumps(base.thaw()) == pristine


def test_untouched_parts_are_not_copied():
    fixture = {"orders": {str(n): {"n": n} for n in range(500)}, "rows": [{"n": n} for n in range(500)]}
    state = Frozen(fixture).thaw()
    assert type(state) is LazyDict
    state["orders"]["7"]["n"] = state["rows"][7]["n"] = -1
    after = snapshot(state, fixture)
    assert after["orders"]["8"] is fixture["orders"]["8"]
    assert after["rows"][8] is fixture["rows"][8]
    assert [change.path for change in diff(fixture, after)] == [("orders", "7", "n"), ("rows", 7, "n")]


def test_threads_that_first_touch_a_record_together_edit_the_same_copy():
    state = Frozen({str(n): [] for n in range(2000)}).thaw()
    threads = [threading.Thread(target=lambda: [state[key].append(1) for key in list(state)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {len(record) for record in state.values()} == {4}
