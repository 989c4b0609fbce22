"""JSON as data: nested lists become arrays."""

import json
import math
import re
from itertools import chain
from typing import Any

import numpy as np

from bpdsl import limits
from bpdsl.errors import DataError, LimitError, Location, listing
from bpdsl.formats.data.cells import from_values
from bpdsl.formats.data.common import pick, whole_text
from bpdsl.formats.files import require_room

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MOST_AXES = 32
_BYTES_PER_VALUE = 100  # while it is a Python object


def load(path: str, memory: int | None) -> Any:
    """A file's JSON value."""
    text = whole_text(path, memory)
    require_room(path, _BYTES_PER_VALUE * sum(map(text.count, ",[{")), memory)
    return parse(text, path)


def parse(text: str, path: str) -> Any:
    """A key that comes twice is refused, since one of the two would be lost."""
    if _depth(text) > limits.NESTING:
        raise LimitError(f"the JSON nests deeper than the limit of {limits.NESTING}", Location(path))

    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise DataError(f"the key {json.dumps(key[:60])} comes twice", Location(path))
            found[key] = value
        return found

    def finite(number: str) -> float:
        if math.isinf(float(number)):
            raise DataError(f"{number[:40]} is too large a number", Location(path))
        return float(number)

    may_overflow = re.search(r"[eE]\+?[0-9]{3}", text)
    try:
        return json.loads(text, object_pairs_hook=unique_keys, parse_float=finite if may_overflow else None)
    except json.JSONDecodeError as error:
        place = Location(path, error.lineno, error.colno, text.split("\n", error.lineno)[error.lineno - 1])
        cause = re.sub(r"( starting)? at$", "", error.msg)
        raise DataError(f"this is not valid JSON: {cause[0].lower()}{cause[1:]}", place) from None
    except ValueError:  # Python's limit on the digits of an integer
        raise DataError("a number has too many digits", Location(path)) from None


def _depth(text: str) -> int:
    characters = (
        np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8) | 32
    )  # [ and ] become { and }
    brackets = characters[(characters == ord("{")) | (characters == ord("}"))]
    return int(np.cumsum(ord("|") - brackets.astype(np.int32)).max(initial=0))


def read(path: str, column: str | None, memory: int | None) -> Any:
    value = load(path, memory)
    place = Location(path)
    if isinstance(value, dict):
        if column is None:
            hint = f"pick a key with `column`: {listing(key[:40] for key in value)}"
            raise DataError("the file holds an object, not an array", place, hint)
        value = list(value.values())[pick(column, value, "key", place)]
    elif column is not None:
        if not isinstance(value, list) or set(map(type, value)) != {dict}:
            raise DataError(f'the file holds no objects, so there is no key "{column}"', place)
        keys = list(dict.fromkeys(chain.from_iterable(value)))
        key = keys[pick(column, keys, "key", place)]
        value = [record.get(key) for record in value]
    try:
        return _to_data(value, place, 0)
    except OverflowError:
        raise DataError("a number is too large", place) from None


def _to_data(value: Any, place: Location, depth: int) -> Any:
    """An array where the lists form a box, or else a list of what each one holds."""
    shape: list[int] = []
    items = [value]
    while (kinds := set(map(type, items))) == {list} and len(set(map(len, items))) == 1:
        shape.append(len(items[0]))
        items = list(chain.from_iterable(items))
    if depth + len(shape) > _MOST_AXES:
        raise LimitError(f"an array has more axes than the limit of {_MOST_AXES}", place)
    if dict in kinds:
        raise DataError("an object stands where data should", place, "pick one key of it with `column`")
    if list in kinds:
        return [_to_data(item, place, depth + 1) for item in value]
    if not shape:
        if value is None:
            return math.nan
        return float(value) if type(value) is int and abs(value) >= 2**63 else value
    return from_values(items, kinds or {int}).reshape(shape)
