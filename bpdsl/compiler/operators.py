"""The arithmetic of every operator and elementwise function, for constants and for tables alike."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bpdsl.arrays import Array, Bools
from bpdsl.compiler.problems import Live, refuse, reserve_table
from bpdsl.compiler.scaled import ONE, Numbers, Scaled, as_scaled, linear
from bpdsl.compiler.values import Bounds, extremes
from bpdsl.ir import Missing
from bpdsl.ir.domain import MISSING_MARKS, TRUTH_WORDS
from bpdsl.ir.expressions import wrap

Kernel = Callable[..., Numbers]  # takes where its result is live, then its operands

MISSING_HINT = "test for it with missing(...)"
_WHOLE = 2**63 - 1
_SMALL = 2**16
EXACT: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply}
COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}


def each_cell(function: Callable[[Any], Any], cells: Array, dtype: type) -> Array:
    """`function` of an object array, called once for each distinct cell."""
    items = cells.ravel().tolist()
    known = {item: function(item) for item in set(items)}
    return np.fromiter(map(known.__getitem__, items), dtype, len(items)).reshape(cells.shape)


def is_missing(numbers: Numbers) -> Bools:
    if isinstance(numbers, Scaled):
        return np.asarray(np.isnan(numbers.scale) | np.isnan(numbers.log))
    if numbers.dtype != object:
        return np.asarray(numbers != numbers)
    return each_cell(lambda cell: cell is None or isinstance(cell, Missing) or cell != cell, numbers, bool)


def _cell_number(cell: Any) -> float:
    """NaN for a missing cell, and inf for a label."""
    if not isinstance(cell, str):
        return math.nan if cell is None else float(cell)
    word = cell.strip().casefold()
    return math.nan if isinstance(cell, Missing) or word in MISSING_MARKS else TRUTH_WORDS.get(word, math.inf)


def numeric(numbers: Numbers, live: Live) -> Array:
    """Plain numbers, with bools as 0 and 1 and NaN for what is missing."""
    array = linear(numbers, live)
    if array.dtype == object:
        cells, array = array, each_cell(_cell_number, array, float)
        hint = "compare it with ==, or let it index a list of numbers"
        refuse(np.isinf(array), live, "{} is a label, but a number is needed here", cells, hint=hint)
    return array.astype(np.int64) if array.dtype == bool else array


def present(array: Array, live: Live, use: str) -> Array:
    if array.dtype.kind in "fO":
        refuse(is_missing(array), live, f"a missing value is used {use}", hint=MISSING_HINT)
    return array


def truth(numbers: Numbers, live: Live) -> Bools:
    if isinstance(numbers, np.ndarray) and numbers.dtype == bool:
        return numbers
    return np.asarray(present(numeric(numbers, live), live, "as a condition") != 0)


def whole(numbers: Numbers, live: Live, use: str) -> Array:
    """Integers, from numbers that are whole."""
    array = present(numeric(numbers, live), live, f"as {use}")
    if array.dtype.kind == "f":
        bad = (array != np.floor(array)) | np.isinf(array)
        refuse(bad, live, f"{use} must be a whole number, not {{}}", array)
        return np.where(bad, 0, np.clip(array, -(2.0**62), 2.0**62)).astype(np.int64)
    return array


def significant(numbers: Numbers, live: Live = None) -> Array:
    """Floats at the 12 significant digits by which states are matched."""
    array = linear(numbers, live)
    if array.dtype.kind != "f":
        return array
    with np.errstate(all="ignore"):
        shift = 11 - np.floor(np.log10(np.abs(array)))
        unit = 10.0 ** np.abs(shift)
        rounded = np.where(shift > 0, np.round(array * unit) / unit, np.round(array / unit) * unit)
    return np.where(np.isfinite(rounded), rounded, array)


def exact_bounds(op: str, left: Bounds | None, right: Bounds | None) -> Bounds | None:
    """Bounds on `left op right` for integers, where these show that it fits 64 bits."""
    if left is None or right is None:
        return None
    if op == "*":
        corners = [a * b for a in left for b in right]
        low, high = min(corners), max(corners)
    elif op == "+":
        low, high = left[0] + right[0], left[1] + right[1]
    else:
        low, high = left[0] - right[1], left[1] - right[0]
    return (low, high) if low >= -_WHOLE and high <= _WHOLE else None


def checked(function: Callable[..., Any], text: str, live: Live, *arrays: Array) -> Array:
    """`function` of floats; the processor's flags tell when to look for an overflow or a NaN."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="ignore", under="ignore"):
            return np.asarray(function(*arrays))
    except FloatingPointError:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*arrays))
    undefined, overflows = np.isnan(result), np.isinf(result)
    for array in arrays:
        undefined, overflows = undefined & ~np.isnan(array), overflows & np.isfinite(array) & (array != 0)
    refuse(undefined, live, f"{text} is not a number", *arrays)
    refuse(overflows, live, f"{text} overflows", *arrays)
    return result


def _fits(estimate: Array) -> bool:
    return bool((np.abs(estimate) < _WHOLE * (1 - 1e-12)).all())


def _exact(op: str, live: Live, left: Numbers, right: Numbers) -> Numbers:
    if op == "*" and (isinstance(left, Scaled) or isinstance(right, Scaled)):
        return _scaled_product(op, live, left, right)
    a, b, ufunc = numeric(left, live), numeric(right, live), EXACT[op]
    if a.dtype.kind == b.dtype.kind == "i" and not exact_bounds(op, extremes(a), extremes(b)):
        estimate: Array = ufunc(a, b, dtype=float)
        return np.asarray(ufunc(a, b)) if _fits(estimate) else estimate
    return checked(ufunc, f"{{}} {op} {{}}", live, a, b)


def _scaled_product(op: str, live: Live, left: Numbers, right: Numbers) -> Scaled:
    a, b = (each if isinstance(each, Scaled) else as_scaled(numeric(each, live)) for each in (left, right))
    scale = a.scale if b.scale is ONE else linear(KERNELS[op](live, a.scale, b.scale))
    if not isinstance(right, Scaled):
        return Scaled(scale, a.log)
    return Scaled(scale, linear(_exact("+" if op == "*" else "-", live, a.log, b.log)))


def _divide(op: str, ufunc: np.ufunc, live: Live, left: Numbers, right: Numbers) -> Numbers:
    if op == "/" and (isinstance(left, Scaled) or isinstance(right, Scaled)):
        return _scaled_product(op, live, left, right)
    a, b = numeric(left, live), numeric(right, live)
    refuse(b == 0, live, f"{{}} {op} 0 divides by zero", a)
    return checked(ufunc, f"{{}} {op} {{}}", live, a, b)


def _power(live: Live, base: Numbers, exponent: Numbers) -> Numbers:
    b = numeric(exponent, live)
    if isinstance(base, Scaled):
        negative = base.scale < 0
        sign = ONE if not negative.any() else linear(_power(live, np.where(negative, -1.0, 1.0), b))
        refuse((base.scale == 0) & (b < 0), live, "0 ** {} divides by zero", b)
        with np.errstate(all="ignore"):
            return Scaled(sign, np.where(b == 0, 0.0, (base.log + np.log(np.abs(base.scale))) * b))
    a = numeric(base, live)
    refuse((a == 0) & (b < 0), live, "0 ** {} divides by zero", b)
    result = checked(np.float_power, "{} ** {}", live, a, b)
    if a.dtype.kind == b.dtype.kind == "i":
        return np.asarray(a**b) if (b >= 0).all() and _fits(result) else result
    return np.where(np.isnan(a) | np.isnan(b), np.nan, result)


def _compare(ufunc: np.ufunc, live: Live, left: Numbers, right: Numbers) -> Array:
    a, b = (present(linear(each, live), live, "in a comparison") for each in (left, right))
    if ufunc not in (np.equal, np.not_equal):
        for each in (a, b):
            if each.dtype == object:
                labels = each_cell(lambda cell: isinstance(cell, str), each, bool)
                refuse(labels, live, "{} is a label, and labels have no order", each)
        a, b = numeric(a, live), numeric(b, live)
    elif bool in (a.dtype, b.dtype) and object in (a.dtype, b.dtype):
        a, b = numeric(a, live), numeric(b, live)
    return np.asarray(ufunc(a, b))


def _function(name: str, function: Callable[..., Any], live: Live, *arguments: Numbers) -> Array:
    arrays = [numeric(each, live) for each in arguments]
    return checked(function, f"{name}({', '.join(['{}'] * len(arrays))})", live, *arrays)


def _log(name: str, base: float, ufunc: np.ufunc, live: Live, argument: Numbers) -> Array:
    if isinstance(argument, Scaled):
        return _function(name, ufunc, live, argument.scale) + argument.log / base
    return _function(name, ufunc, live, argument)


def _to_integer(ufunc: np.ufunc, live: Live, argument: Numbers) -> Array:
    array = numeric(argument, live)
    if array.dtype.kind == "f":
        array = ufunc(array)
    return array.astype(np.int64) if _fits(array) else array


def _round_to(live: Live, argument: Numbers, digits: Numbers) -> Array:
    places = np.clip(whole(digits, live, "the number of digits"), -300, 300)
    return np.asarray(np.frompyfunc(round, 2, 1)(numeric(argument, live), places), float)


def _extreme(ufunc: np.ufunc, live: Live, *arguments: Numbers) -> Array:
    arrays = [linear(each, live) for each in arguments]
    if any(array.dtype != bool for array in arrays):
        arrays = [numeric(array, live) for array in arrays]
    result = arrays[0]
    for array in arrays[1:]:
        result = ufunc(result, array)
    return result


def _condition(live: Live, argument: Numbers) -> Array:
    array = linear(argument, live)
    if array.dtype != bool:
        hint = "write observe NAME = VALUE, or a comparison"
        refuse((array != 0) & (array != 1), live, "observe needs true or false, not {}", array, hint=hint)
    return truth(array, live)


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "atan2": np.arctan2,
    "sigmoid": _sigmoid,
    "wrap": wrap,
    "negative": np.negative,
    "positive": np.positive,
}

KERNELS: dict[str, Kernel] = {
    **{op: partial(_exact, op) for op in EXACT},
    **{op: partial(_compare, ufunc) for op, ufunc in COMPARISONS.items()},
    **{name: partial(_function, name, function) for name, function in _FUNCTIONS.items()},
    "/": partial(_divide, "/", np.divide),
    "//": partial(_divide, "//", np.floor_divide),
    "%": partial(_divide, "%", np.remainder),
    "**": _power,
    "not": lambda live, argument: ~truth(argument, live),
    "exp": lambda live, argument: Scaled(ONE, numeric(argument, live).astype(float, copy=False)),
    "log": partial(_log, "log", 1.0, np.log),
    "log2": partial(_log, "log2", math.log(2), np.log2),
    "floor": partial(_to_integer, np.floor),
    "ceil": partial(_to_integer, np.ceil),
    "round": partial(_to_integer, np.rint),
    "round_to": _round_to,
    "minimum": partial(_extreme, np.minimum),
    "maximum": partial(_extreme, np.maximum),
    "missing": lambda live, argument: is_missing(argument),
    "significant": lambda live, argument: significant(argument, live),
    "condition": _condition,
}


def reserve_result(*shapes: tuple[int, ...]) -> None:
    """Check the size of an elementwise result before it is made."""
    if math.prod(map(math.prod, shapes)) > _SMALL:
        reserve_table("the table of this expression", math.prod(np.broadcast_shapes(*shapes)))


def apply(kernel: Kernel, operands: list[Numbers], live: Live = None) -> Numbers:
    reserve_result(*(operand.shape for operand in operands))
    return kernel(live, *operands)


def reduce(op: str, items: Numbers, live: Live) -> Numbers:
    """A reduction over the first axis, which is not empty."""
    ufunc: np.ufunc
    if op in ("any", "all", "xor"):
        ufunc = {"any": np.logical_or, "all": np.logical_and, "xor": np.logical_xor}[op]
        return np.asarray(ufunc.reduce(truth(items, live)))
    if op in ("min", "max"):
        array = _extreme(np.minimum, live, items)
        return np.asarray(array.min(0) if op == "min" else array.max(0))
    if op == "row_sum":
        # Taking out the row's largest exp(...) keeps normalize(exp(...)) finite.
        scale, log = as_scaled(items)
        top = np.broadcast_to(log, items.shape).max(0)
        top = np.where(np.isfinite(top), top, 0.0)
        total = linear(reduce("sum", Scaled(numeric(scale, live), log - top), live))
        refuse(total == 0, live, "a row of normalize sums to 0")
        return Scaled(total, top) if isinstance(items, Scaled) else total
    if op == "prod" and isinstance(items, Scaled):
        scale, log = np.broadcast_arrays(*items)
        sign = ONE if items.scale is ONE else np.sign(scale).prod(0)
        with np.errstate(all="ignore"):
            return Scaled(sign, (log + np.log(np.abs(scale))).sum(0))
    array = numeric(items, live)
    ufunc = np.add if op == "sum" else np.multiply
    with np.errstate(all="ignore"):
        # Accumulating keeps Python's order of float additions, which a comparison can tell.
        in_order = array.dtype.kind == "f" and array[0].size < len(array)
        estimate: Array = ufunc.accumulate(array)[-1] if in_order else ufunc.reduce(array, dtype=float)
    if array.dtype.kind == "i" and _fits(estimate):
        return np.asarray(ufunc.reduce(array))
    if not np.isfinite(estimate).all():
        refuse(~np.isfinite(estimate) & np.isfinite(array).all(0), live, f"this {op} overflows")
    return estimate
