"""`roadtest online`: production traffic by version and time, and the test of a canary."""

import re
from datetime import UTC, datetime, timedelta

from roadtest.analysis.canary import MARGIN
from roadtest.analysis.online import OnlineReport, TrafficFilter, online_report
from roadtest.analysis.traffic import Period
from roadtest.core.errors import InputError
from roadtest.core.run import Run
from roadtest.core.text import Text
from roadtest.store import Location, Store

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def online(
    run: str = "live",
    *,
    window: str | timedelta | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    compare: tuple[str, str] | None = None,
    margin: float = MARGIN,
    store: Location = None,
) -> OnlineReport:
    """A run's traffic by version and by `window`, such as `1d`.

    `compare` names a baseline and a candidate. A rate is not worse once it is shown to rise by less than `margin`.
    """
    length = _length(window) if isinstance(window, str) else window
    if window is not None and (length is None or length <= timedelta(0)):
        raise InputError(
            Text(
                f"a window is a length such as 30m, 6h, 1d or 1w, not {str(window)!r}",
                f"时间窗口应是 30m、6h、1d、1w 这样的时长，而不是 {str(window)!r}",
            )
        )
    wanted = TrafficFilter(length, period_of(since, until), compare, margin)
    with Store(store, create=False) as opened:
        return traffic_of(opened, opened.find(run), wanted)


def traffic_of(store: Store, run: Run, wanted: TrafficFilter) -> OnlineReport:
    return online_report(run, store.trials(run), wanted)


def period_of(since: str | datetime | None, until: str | datetime | None) -> Period:
    """Reads the two ends of a period, each a time or an age such as `7d`."""
    period = Period(_instant(since), _instant(until))
    if period.since and period.until and period.since >= period.until:
        raise InputError(
            Text(
                f"the period is empty: --since {since} is not before --until {until}",
                f"时间段为空：起始时间 {since} 不早于结束时间 {until}",
            )
        )
    return period


def _length(text: str) -> timedelta | None:
    match = re.fullmatch(r"([0-9]{1,4})([mhdw])", text)
    return timedelta(**{_UNITS[match[2]]: int(match[1])}) if match else None


def _instant(given: str | datetime | None) -> datetime | None:
    if isinstance(given, str):
        if (ago := _length(given)) is not None:
            return datetime.now(UTC) - ago
        try:
            given = datetime.fromisoformat(given)
        except ValueError:
            raise InputError(
                Text(
                    f"{given!r} is not a time such as 2026-03-01T09:00:00+08:00, or an age such as 7d",
                    f"{given!r} 既不是 2026-03-01T09:00:00+08:00 这样的时间，也不是 7d 这样的时长",
                )
            ) from None
    return given if given is None or given.tzinfo else given.replace(tzinfo=UTC)
