"""Taking the last of a series of ever better answers, or the latest when the time is up."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from bpdsl.errors import LimitError
from bpdsl.inference.budget import Worker
from bpdsl.inference.options import Options

T = TypeVar("T")

_TO_WRITE = 0.02  # of the time limit


def latest(in_hand: T, answers: Iterator[T], options: Options) -> T:
    """The series minds the deadline itself, but cannot while a kernel compiles. So it runs on a thread
    of its own, which is left to finish that step if it is late. A step that meets a limit ends the series."""
    if options.deadline == math.inf:
        with suppress(LimitError):
            for answer in answers:
                in_hand = answer
        return in_hand
    found: list[T] = [in_hand]
    errors: list[BaseException] = []

    def follow() -> None:
        try:
            with suppress(LimitError):
                for found[0] in answers:
                    if thread.is_abandoned:
                        return
        except BaseException as error:
            errors.append(error)

    thread = Worker(target=follow, name="bpdsl portfolio")  # the command line does not wait for it
    thread.start()
    try:
        thread.join(max(options.time_left(), 0.0) * (1 - _TO_WRITE))
    finally:
        thread.is_abandoned = True
    if errors:
        raise errors[0]
    return found[0]
