"""A limit in time, and the one loop that waits under it."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable

POLL_SECONDS = 0.05


class Deadline:
    """The moment `seconds` after `began`, on a clock that all processes share. None is never."""

    def __init__(self, seconds: float | None, began: float | None = None) -> None:
        self.seconds = seconds and min(seconds, sys.float_info.max)
        self.began = time.monotonic() if began is None else began

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    @property
    def left(self) -> float | None:
        """What remains, in the form that a `timeout` argument takes."""
        return None if self.seconds is None else max(0, self.seconds - self.elapsed)

    @property
    def passed(self) -> bool:
        return self.left == 0

    def within(self, seconds: float) -> float:
        """That many seconds, or what remains if it is less."""
        left = self.left
        return min(seconds, math.inf if left is None else left)


def poll(
    until: Callable[[], object],
    timeout: float | None,
    *,
    step: float = POLL_SECONDS,
    pause: Callable[[float], object] = time.sleep,
) -> bool:
    """Wait until `until()` is true, and return False if `timeout` passes first.

    `pause` is given the seconds until the next look. It may return sooner, or raise.
    """
    deadline = Deadline(timeout)
    while not until():
        if deadline.passed:
            return False
        pause(deadline.within(step))
    return True
