import json

import pytest

from tests.support.internals import Scrubber, dumps, show

KEY = 'sk-live-0123456789"abcdef'


@pytest.mark.parametrize(
    "record", [{"error": f"bad key {KEY}."}, {"result": {KEY: 1}}, {"message": f"got {KEY[:14]}…"}, {"id": KEY}]
)
def test_a_key_is_masked_wherever_it_is_echoed_also_stripped_or_cut(record):
    masked = Scrubber([KEY + "\n"]).json(dumps(record)).decode()
    assert ("sk-live" in masked, "[secret]" in masked) == (False, True)


def test_a_short_value_breaks_no_id_or_verdict():
    record = {"id": "pass.0.0", "verdict": "pass", "output": "my pass", "shown": show(1)}
    assert json.loads(Scrubber(["pass", "1"]).json(dumps(record))) == {**record, "output": "my [secret]"}
