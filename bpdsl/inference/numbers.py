"""Evidence on real variables: numbers, from whatever a caller or a file gave."""

import math

import numpy as np

from bpdsl.arrays import Array, Floats, Ints
from bpdsl.ir import BOOL, MISSING, UNKNOWN


def real_numbers(values: Array) -> tuple[Ints, Floats]:
    """A code for each value: 0, MISSING, or UNKNOWN if it is no finite number. The number is NaN unless 0."""
    if values.dtype.kind in "iuf":
        numbers = values.astype(np.float64)
    else:
        items = values.ravel().tolist()
        numbers = np.fromiter(map(_number, items), np.float64, len(items)).reshape(values.shape)
    codes = np.where(np.isfinite(numbers), 0, np.where(np.isnan(numbers), MISSING, UNKNOWN))
    return codes.astype(np.int32), np.where(codes == 0, numbers, np.nan)


def _number(item: object) -> float:
    """NaN for what is missing, and infinity for what is no number."""
    if type(item) is float:
        return item
    if isinstance(item, bool | np.bool_ | complex | np.ndarray) or (isinstance(item, str) and "_" in item):
        return math.inf
    try:
        return float(item)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan if BOOL.code(item) == MISSING else math.inf
