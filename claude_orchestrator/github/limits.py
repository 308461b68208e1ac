"""GitHub's limits on requests: how long to wait before a write, and after a refusal."""

from __future__ import annotations

import contextlib
import email.utils
from collections.abc import Mapping, Sequence

HOUR = 3600
# Reads cost a point each, of 900 for a minute.
SECONDS_BETWEEN_READS = 0.1
_SECONDS_BETWEEN_WRITES, _WRITES_IN_AN_HOUR = 1, 500
_FIRST_WAIT, _LONGEST_WAIT = 60, 900


def wait_before_write(ages: Sequence[float]) -> float:
    """`ages` are the seconds since each earlier write, oldest first."""
    waits = [_SECONDS_BETWEEN_WRITES - age for age in ages[-1:]]
    waits += [HOUR - ages[-_WRITES_IN_AN_HOUR]] if len(ages) >= _WRITES_IN_AN_HOUR else []
    return max([0, *waits])


def is_rate_limit(status: int, headers: Mapping[str, str], message: str) -> bool:
    is_spent = "retry-after" in headers or headers.get("x-ratelimit-remaining") == "0"
    return status == 429 or (status == 403 and (is_spent or "rate limit" in message.lower()))


def named_wait(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds that a refusal asks for. Times count from its own date, as clocks differ."""
    now = _time(headers.get("date", "")) or now
    if (asked := headers.get("retry-after", "")).isdecimal():
        return float(asked)
    until, reset = _time(asked), headers.get("x-ratelimit-reset", "")
    if until is None and headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        until = float(reset)
    return None if until is None else max(until - now, 0) + 1


def unnamed_wait(refusals: int) -> float:
    return float(min(_FIRST_WAIT * 2 ** min(refusals - 1, 10), _LONGEST_WAIT))


def _time(date: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(date).timestamp()
    return None
