"""Many numbers as text, with no Python work per number.

Each number fills a record of fixed width from tables of digits, and the unused bytes are then deleted.
The text is Python's `repr` of the number rounded to 15 significant digits, with an exponent from 1e+14 on.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Array, Floats, Ints

_UNUSED = 0xFF  # all ones, so that `&` overlays two fields
_LOWEST, _HIGHEST = -324, 308  # exponents
_PLAIN = range(-4, 14)  # the exponents that are not written
_LARGEST = 1.79769313486231e308  # what is larger would be rounded up to infinity
_FEW = 300  # numbers, which do not repay building the tables
_AT_A_TIME = 2**13  # to stay in the cache
# The head holds all up to the second digit; the tail the last two digits, the exponent and a separator.
_RECORD = np.dtype([("head", "u8"), ("a", "u4"), ("b", "u4"), ("c", "u4"), ("tail", "u8")])


class _Tables(NamedTuple):
    powers: Floats  # 10^k, from k = -300
    heads: Array  # by exponent (of _PLAIN, or just beyond), whether one digit is all, sign, and that digit
    quads: Array  # each four digits in full, and then without their trailing zeros
    pairs: Array
    exponents: Array


def number_texts(values: Array, empty: str = "") -> list[str]:
    """Every element, in order. `empty`, which is short, stands for what is not finite."""
    return number_rows(values.reshape(-1, 1), empty)


def number_rows(values: Array, empty: str = "") -> list[str]:
    """Each row of a matrix, with commas between its numbers."""
    if values.dtype.kind != "f":
        return [",".join(map(str, row)) for row in values.tolist()]
    if values.size <= _FEW:
        return [",".join([_one(value) or empty for value in row]) for row in values.tolist()]
    flat, width = values.ravel(), values.shape[1]
    pieces = []
    for first in range(0, len(flat), _AT_A_TIME):
        records = _records(flat[first : first + _AT_A_TIME], empty)
        records[:, -1] = ord(",")
        records[(-first - 1) % width :: width, -1] = ord("\n")
        pieces.append(records.tobytes().translate(None, bytes([_UNUSED])))
    return b"".join(pieces)[:-1].decode("ascii").split("\n")


def _one(value: float) -> str:
    if not -np.inf < value < np.inf:
        return ""
    value = min(max(value + 0.0, -_LARGEST), _LARGEST)
    digits, _, exponent = f"{value:.14e}".partition("e")
    if int(exponent) in _PLAIN:
        return repr(float(f"{digits}e{exponent}"))
    return f"{digits.rstrip('0').rstrip('.')}e{exponent}"


def _fields(texts: list[str], width: int, start: int = 0) -> Array:
    unused = bytes([_UNUSED])
    padded = ((unused * start + text.encode()).ljust(width, unused) for text in texts)
    return np.frombuffer(b"".join(padded), f"u{width}")


def _head(exponent: int, is_all: bool, first: int) -> str:
    if exponent not in _PLAIN:
        return f"{first}" if is_all else f"{first}."
    if exponent < 0:
        return f"0.{'0' * (-exponent - 1)}{first}"
    return f"{first}" if exponent else f"{first}.0" if is_all else f"{first}."


@cache
def _tables() -> _Tables:
    digits = np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10
    is_trailing = digits[:, ::-1].cumsum(axis=1)[:, ::-1] == 0
    quads = np.stack([digits + ord("0"), np.where(is_trailing, _UNUSED, digits + ord("0"))], axis=1)
    heads = product(range(_PLAIN.start - 1, _PLAIN.stop + 1), (False, True), ("", "-"), range(10))
    return _Tables(
        np.array([float(f"1e{power}") for power in range(-300, 301)]),
        _fields([sign + _head(exponent, is_all, first) for exponent, is_all, sign, first in heads], 8),
        quads.astype(np.uint8).view("u4").ravel(),
        _fields([f"{pair:02}".rstrip("0") for pair in range(100)], 8),
        _fields(["" if each in _PLAIN else f"e{each:+03}" for each in range(_LOWEST, _HIGHEST + 1)], 8, 2),
    )


def _decimal(sizes: Floats) -> tuple[Ints, Ints]:
    """Positive numbers as 15 digits, and the exponent of the first."""
    powers = _tables().powers

    def scaled(sizes: Floats, exponents: Ints) -> Floats:
        shift = 14 - exponents
        result = sizes * powers.take(shift + 300, mode="clip")
        if shift.max(initial=0) > 300:  # too far for one power of ten
            result *= powers.take(np.maximum(shift, 300))
        return np.asarray(result)

    exponents = np.floor(np.log10(sizes)).astype(np.int64)
    digits = scaled(sizes, exponents)
    low = np.flatnonzero(digits < 1e14)  # the log was rounded up to a whole number
    exponents[low] -= 1
    digits[low] = scaled(sizes[low], exponents[low])
    high = np.flatnonzero(digits >= 1e15 - 0.5)
    exponents[high] += 1
    digits[high] /= 10
    return np.rint(digits).astype(np.int64), exponents


def _records(values: Floats, empty: str) -> Array:
    """A row of bytes for each value, of which the last is left for a separator."""
    tables, sizes = _tables(), abs(values)
    lacking, zeros = np.flatnonzero(~np.isfinite(values)), np.flatnonzero(sizes == 0)
    sizes[lacking] = sizes[zeros] = 1.0
    digits, exponents = _decimal(np.minimum(sizes, _LARGEST))
    digits[zeros] = 0
    records = np.empty(len(values), _RECORD)
    rest = digits // 100
    last = digits - 100 * rest
    records["tail"] = tables.pairs.take(last) & tables.exponents.take(exponents - _LOWEST)
    is_end = last == 0  # only zeros follow
    for field in "cba":
        digits, rest = rest, rest // 10_000
        last = digits - 10_000 * rest
        records[field] = tables.quads.take(2 * last + is_end)
        is_end &= last == 0
    kind = 2 * (np.clip(exponents, _PLAIN.start - 1, _PLAIN.stop) - _PLAIN.start + 1) + is_end
    records["head"] = tables.heads.take((2 * kind + (values < 0)) * 10 + rest)
    is_long = (exponents > 0) & (exponents < _PLAIN.stop)
    text = records.view(np.uint8).reshape(len(values), -1)
    for exponent in np.flatnonzero(np.bincount(exponents[is_long])).tolist():
        _insert_point(text, np.flatnonzero(exponents == exponent), _RECORD["head"].itemsize + exponent)
    text[lacking] = _UNUSED
    text[lacking, : len(empty)] = np.frombuffer(empty.encode(), np.uint8)
    return text


def _insert_point(text: Array, rows: Ints, place: int) -> None:
    """The zeros before the point and the one after it come back. No exponent is there to be overwritten."""
    own, first = text[rows], _RECORD["head"].itemsize
    needed = own[:, first : place + 1]
    needed[needed == _UNUSED] = ord("0")
    own[:, place + 1 :] = own[:, place:-1].copy()
    own[:, place] = ord(".")
    text[rows] = own
