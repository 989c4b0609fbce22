"""R and the inverse of R'R by plane rotations. Nothing is squared on the way, so twice the digits survive."""

import math
from typing import NamedTuple

from bpdsl import jit
from bpdsl.arrays import Floats, Ints
from bpdsl.jit import at
from bpdsl.plan.sparse import Pattern, find, shape_of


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
        stack = _with_room(stack, top + rest * rest)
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
def invert(pattern: Pattern, factor: Floats, widest: int, inverse: Floats) -> None:
    """As `panels.invert`. Each panel holds a square T with T'T the covariance of its columns.

    Its later columns come from its parent's T, and its own from R.
    """
    panels = len(pattern.first) - 1
    stack, line, found = jit.floats(widest * widest, 0.0), jit.floats(widest, 0.0), jit.ints(widest, 0)
    begin = jit.ints(panels, 0)
    for p in range(panels - 1, -1, -1):
        height, width, entry, start = shape_of(pattern, p)
        above = pattern.panel[pattern.columns[start + height]] if width > height else p
        _, lines, _, low = shape_of(pattern, above)
        lines = lines if above != p else 0
        begin[p] = begin[above] + lines * lines
        stack = _with_room(stack, begin[p] + width * width)
        square = stack[begin[p] :]
        for k in range(width * width):
            square[at(k)] = 0.0
        for k in range(height, width):
            found[k] = find(pattern.columns, low, low + lines, pattern.columns[start + k]) - low
        for i in range(lines):
            for k in range(height, width):
                line[k] = stack[begin[above] + i * lines + found[k]]
            _rotate_in(square, line, width)
        for i in range(height - 1, -1, -1):
            row = entry + i * width
            for k in range(width):
                inverse[at(row + k)] = 0.0
            for j in range(i, width):
                value = 1.0 if j == i else 0.0
                for k in range(i + 1, width):
                    value -= factor[at(row + k)] * square[at(j * width + k)]
                value = square[at(j * width + i)] = value / factor[at(row + i)]
                for k in range(i, width):
                    inverse[at(row + k)] += value * square[at(j * width + k)]


@jit.allocating
def _with_room(stack: Floats, size: int) -> Floats:
    if size <= len(stack):
        return stack
    larger: Floats = jit.floats(2 * size, 0.0)
    for k in range(len(stack)):
        larger[k] = stack[k]
    return larger
