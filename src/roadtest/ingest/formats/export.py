"""A line of `roadtest export`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from roadtest.core.trial import Trial
from roadtest.ingest.outcomes import Options


def claims(record: dict[str, Any]) -> bool:
    return "verdict" in record and "trace" in record


def read(record: dict[str, Any], options: Options) -> Iterator[Trial]:
    yield msgspec.convert({"findings": [], **record}, Trial)
