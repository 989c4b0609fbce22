"""R from the rows of the factors themselves, by plane rotations, for when their squares would lose digits."""

import math
from typing import NamedTuple

from bpdsl import jit
from bpdsl.arrays import Floats, Ints
from bpdsl.jit import at
from bpdsl.plan.sparse import Pattern, shape_of

_LOST = 1e-8  # the share of a variance that rounding may take


class Rows(NamedTuple):
    start: Ints  # (rows + 1,)
    places: Ints  # -1 for a variable that is not free
    values: Floats
    order: Ints  # the rows, by the panel of their first place
    panel_start: Ints  # (panels + 1,) in `order`


@jit.kernel
def triangularise(pattern: Pattern, rows: Rows, widest: int, factor: Floats) -> None:
    """Each panel rotates its rows into a triangle, and leaves what lies below its own on a stack."""
    front, line, column_of = (
        jit.floats(widest * widest, 0.0),
        jit.floats(widest, 0.0),
        jit.ints(len(pattern.panel), 0),
    )
    stack, top = jit.floats(widest * widest, 0.0), 0
    waiting, depth = jit.ints(len(pattern.first), 0), 0
    for p in range(len(pattern.first) - 1):
        height, width, entry, start = shape_of(pattern, p)
        for k in range(width):
            column_of[pattern.columns[start + k]] = k
        for k in range(width * width):
            front[at(k)] = 0.0
        while depth:
            child_height, child_width, _, child_start = shape_of(pattern, waiting[depth - 1])
            rest, later = child_width - child_height, child_start + child_height
            if pattern.panel[pattern.columns[later]] != p:
                break
            depth, top = depth - 1, top - rest * rest
            for i in range(rest):
                for k in range(i, rest):
                    line[column_of[pattern.columns[later + k]]] = stack[top + i * rest + k]
                _rotate_in(front, line, width)
        for i in range(rows.panel_start[p], rows.panel_start[p + 1]):
            for k in range(rows.start[rows.order[i]], rows.start[rows.order[i] + 1]):
                if rows.places[k] >= 0:
                    line[column_of[rows.places[k]]] += rows.values[k]
            _rotate_in(front, line, width)
        for k in range(height * width):
            factor[at(entry + k)] = front[at(k)]
        rest = width - height
        if top + rest * rest > len(stack):
            larger = jit.floats(2 * len(stack), 0.0)
            for k in range(top):
                larger[k] = stack[k]
            stack = larger
        for i in range(rest):
            for k in range(i, rest):
                stack[top + i * rest + k] = front[(height + i) * width + height + k]
        waiting[depth] = p
        depth, top = depth + (rest > 0), top + rest * rest


@jit.inner
def _rotate_in(front: Floats, line: Floats, width: int) -> None:
    """This leaves the line 0, and the diagonal not negative."""
    for i in range(width):
        if line[at(i)] != 0.0:
            pivot = front[at(i * width + i)]
            length = math.hypot(pivot, line[at(i)])
            cosine, sine = pivot / length, line[at(i)] / length
            front[at(i * width + i)], line[at(i)] = length, 0.0
            for k in range(i + 1, width):
                a, b = front[at(i * width + k)], line[at(k)]
                front[at(i * width + k)], line[at(k)] = cosine * a + sine * b, cosine * b - sine * a


@jit.kernel
def cancelled(pattern: Pattern, factor: Floats, variances: Floats) -> Floats:
    """By place, the error of a variance that is a small difference of large covariances; 0 for the rest."""
    errors = jit.floats(len(variances), 0.0)
    for row in range(len(variances) - 1, -1, -1):
        p = pattern.panel[row]
        own = pattern.column_start[p] + row - pattern.first[p]
        spread = inherited = 0.0
        for k in range(own + 1, pattern.column_start[p + 1]):
            gain = factor[pattern.diagonal[row] + k - own] / factor[pattern.diagonal[row]]
            spread += abs(gain) * math.sqrt(abs(variances[pattern.columns[k]]))
            inherited = max(inherited, gain * gain * errors[pattern.columns[k]])
        error = 2.0**-52 * spread * spread + inherited
        if not error < _LOST * variances[row]:
            errors[row] = error
    return errors
