"""How much more work a method may do, in seconds: by the clock under a time limit, and otherwise by a count.

The count prices each kernel's operations at a fixed rate, so that the same query does the same work.
"""

import math
import threading
import time

from bpdsl.inference.options import Options

DEFAULT_SECONDS = 3.0  # of work, where there is no time limit

_RESERVE = 0.04  # of a time limit, for finishing the step in hand and writing the answer


class Worker(threading.Thread):
    """Once it is abandoned, every timed budget on it is spent."""

    is_abandoned = False


def is_abandoned() -> bool:
    return getattr(threading.current_thread(), "is_abandoned", False)


class Budget:
    def __init__(self, seconds: float, is_timed: bool = False, whole: "Budget | None" = None) -> None:
        self.is_timed = is_timed
        self._whole = whole
        self._spent = 0.0
        self._end = self.now() + seconds

    @classmethod
    def of(cls, options: Options, seconds: float = math.inf) -> "Budget":
        """All of the time limit, or without one so many seconds' worth of work."""
        if options.deadline == math.inf:
            return cls(seconds)
        return cls(options.time_left() * (1 - _RESERVE), True)

    def now(self) -> float:
        return time.monotonic() if self.is_timed else self._spent

    def left(self) -> float:
        if self.is_timed and is_abandoned():
            return 0.0
        return self._end - self.now()

    def spend(self, seconds: float) -> None:
        self._spent += seconds
        if self._whole is not None:
            self._whole.spend(seconds)

    def share(self, fraction: float, most: float = math.inf) -> "Budget":
        """Some of what is left. What it does not spend stays here."""
        return Budget(min(fraction * self.left(), most), self.is_timed, self)
