"""Taking the last of a series of ever better answers, or the latest when the time is up."""

import math
import threading
from collections.abc import Iterator
from typing import TypeVar

from bpdsl.inference.options import Options

T = TypeVar("T")

_TO_WRITE = 0.02  # of the time limit


def latest(in_hand: T, answers: Iterator[T], options: Options) -> T:
    """The series minds the deadline itself, but cannot while a kernel compiles. So it runs on a thread
    of its own, which is left to finish that step if it is late."""
    if options.deadline == math.inf:
        for answer in answers:
            in_hand = answer
        return in_hand
    found: list[T] = [in_hand]
    errors: list[BaseException] = []
    is_abandoned = threading.Event()

    def follow() -> None:
        try:
            for found[0] in answers:
                if is_abandoned.is_set():
                    return
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=follow, name="bpdsl portfolio")  # the command line does not wait for it
    thread.start()
    try:
        thread.join(max(options.time_left(), 0.0) * (1 - _TO_WRITE))
    finally:
        is_abandoned.set()
    if errors:
        raise errors[0]
    return found[0]
