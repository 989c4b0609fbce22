"""Factors that together fix every variable once: a model's priors, or a spanning tree of a pose graph."""

from typing import NamedTuple

from bpdsl import jit
from bpdsl.arrays import Bools, Ints
from bpdsl.plan.heap import Heap, new_heap, pop, push, rekey
from bpdsl.plan.incidence import Incidence


class Equations(NamedTuple):
    """By factor."""

    rows: Ints
    is_linear: Bools
    children: Ints  # at the end of its scope


@jit.kernel
def spanning_factors(edges: Incidence, equations: Equations, known: Bools) -> Ints:
    """1 for each factor that is taken. `known` ends true for every variable that has a factor.

    Those that surely fix their unknowns come first, then those with enough rows to, then the rest, each in
    the order met. One that lacks rows is taken with the others over the same variables.
    """
    count = len(equations.rows)
    heap, size, clock = new_heap(count), count, 0
    taken, inside = jit.ints(count, 0), jit.ints(len(known), -1)
    for f in range(count):
        push(heap, f, f, _urgency(edges, equations, known, f) * 1e12 + f)
    while size:
        f = pop(heap, size)
        size -= 1
        heap.place[f] = -1
        first, last = edges.scope_start[f], edges.scope_start[f + 1]
        lacks_rows = _urgency(edges, equations, known, f) > 1
        for v in edges.scope[first:last]:
            inside[v] = f
        for v in edges.scope[first:last]:
            if not known[v]:
                known[v], taken[f] = True, 1
                for g in edges.touch[edges.touch_start[v] : edges.touch_start[v + 1]]:
                    is_within = lacks_rows
                    for u in edges.scope[edges.scope_start[g] : edges.scope_start[g + 1]]:
                        is_within = is_within and inside[u] == f
                    taken[g] |= is_within
                    clock += 1
                    _hasten(heap, size, g, _urgency(edges, equations, known, g) * 1e12 + count + clock)
    return taken  # type: ignore[no-any-return]


@jit.inner
def _hasten(heap: Heap, size: int, f: int, key: float) -> None:
    if heap.place[f] >= 0 and key < heap.key[heap.place[f]]:
        rekey(heap, size, f, key)


@jit.inner
def _urgency(edges: Incidence, equations: Equations, known: Bools, f: int) -> int:
    unknown = parents = 0
    for i in range(edges.scope_start[f], edges.scope_start[f + 1]):
        if not known[edges.scope[i]]:
            unknown += 1
            parents += i < edges.scope_start[f + 1] - equations.children[f]
    if unknown > equations.rows[f]:
        return min(1 + unknown - int(equations.rows[f]), 1000)
    return 0 if equations.is_linear[f] or not parents else 1
