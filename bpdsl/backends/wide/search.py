"""Exact inference by search: fix a variable, follow what the zeros then force, and split the rest into parts.

A part that comes up again is looked up and not searched again. The search leaves a circuit, in
which a node is a part, with a branch for each state of one of its variables. A branch has a
weight, the states that it fixed, and the nodes of the parts that were left.

Parts are told apart by 128-bit hashes, so two of 10^8 parts are confused with probability 10^-23.
"""

import math
from typing import NamedTuple

import numpy as np

from bpdsl import jit
from bpdsl.arrays import Floats, Ints
from bpdsl.plan.incidence import Incidence
from bpdsl.plan.reduced import Reduced
from bpdsl.plan.simplify import ADDRESS, FIRST, LAST

MOST_STATES = 62  # a variable's possible states are the bits of one number
RUNNING, FINISHED, FULL = range(3)
# Entries of Search.counts.
DEPTH, TRAIL, PARTS, LISTED, NODES, BRANCHES, ITEMS, STAMP, STEPS = range(9)
# Columns of Search.parts: its variables in `listed`, its hash, the variable to fix, and its node once known.
_BEGIN, _END, _KEY, _CHECK, _VARIABLE, _NODE = range(6)
# Columns of Search.frames. _NEXT is the part of the open branch to solve next, or -1 if none is open.
_PART, _UNTRIED, _TRAIL, _FIRST_PART, _NEXT, _LISTED, _BRANCH = range(7)
PREVIOUS, FIRST_ITEM, LAST_ITEM = range(3)  # columns of Circuit.branches


class Circuit(NamedTuple):
    """A node's parts have lower numbers than it has, and the last node is the whole problem."""

    last_branch: Ints  # (nodes,) or -1 where the part is impossible
    branches: Ints  # (branches, 3)
    weights: Floats  # (branches,) logs
    items: Ints  # a fixed state's place in an array over all states, or ~node


class Search(NamedTuple):
    circuit: Circuit
    counts: Ints
    first_state: Ints  # (variables + 1,)
    possible: Ints  # (variables,) a bit per state
    is_open: Ints  # (leaves,) 0 once it is constant, and 2 while it waits in `queue`
    trail: Ints  # (changes, 2) a variable and its former states, or ~leaf
    queue: Ints
    stamps: Ints  # (variables + leaves,)
    priority: Floats  # (variables,) for fixing it early
    conflicts: Floats  # (variables + 1,) how often it met a contradiction lately; last, the next one's worth
    listed: Ints
    parts: Ints
    frames: Ints
    frame_weights: Floats
    cache: Ints  # (slots, 3) hash and node, or -1
    scratch: Ints  # (4, 64)


def new_search(reduced: Reduced, first_state: Ints, priority: Floats, memory: int) -> Search:
    variables, leaves = len(reduced.sizes), len(reduced.leaves)
    nodes = 1 << max((memory // 400).bit_length() - 1, 4)
    circuit = Circuit(
        np.empty(nodes, np.int32),
        np.empty((2 * nodes, 3), np.int32),
        np.empty(2 * nodes),
        np.empty(48 * nodes + 2 * variables, np.int32),
    )
    search = Search(
        circuit,
        np.zeros(9, np.int64),
        first_state,
        (1 << reduced.sizes) - 1,
        np.ones(leaves, np.int64),
        np.empty((first_state[-1] + leaves, 2), np.int64),
        np.empty(leaves, np.int64),
        np.zeros(variables + leaves, np.int64),
        priority,
        np.append(np.zeros(variables), 1.0),
        np.empty(min(variables * (variables + 3) // 2, 8 * nodes + 2 * variables) + variables, np.int64),
        np.empty((2 * variables + 2, 6), np.int64),
        np.empty((variables + 2, 7), np.int64),
        np.empty(variables + 2),
        np.zeros((2 * nodes, 3), np.int64),
        np.zeros((4, 64), np.int64),
    )
    search.listed[:variables] = np.arange(variables)
    search.parts[0] = 0, variables, 0, 0, -1, -1
    search.frames[0] = 0, 1, 0, 1, -1, variables, -1
    return search


@jit.kernel
def explore(reduced: Reduced, edges: Incidence, search: Search, most_steps: int) -> int:
    """Go on until the search has taken so many steps in all."""
    counts, parts, circuit = search.counts, search.parts, search.circuit
    variables = len(reduced.sizes)
    while counts[STEPS] < most_steps:
        if (
            counts[NODES] == len(circuit.last_branch)
            or counts[BRANCHES] == len(circuit.branches)
            or counts[ITEMS] + 2 * variables > len(circuit.items)
            or counts[LISTED] + variables > len(search.listed)
        ):
            return FULL
        frame = search.frames[counts[DEPTH]]
        if frame[_NEXT] < 0 and frame[_UNTRIED]:
            _open_branch(reduced, edges, search, frame)
        elif frame[_NEXT] < 0:
            part, node = parts[frame[_PART]], counts[NODES]
            circuit.last_branch[node], part[_NODE] = frame[_BRANCH], node
            counts[NODES] += 1
            if not counts[DEPTH]:
                return FINISHED
            slot = search.cache[_slot(search.cache, part)]
            slot[0], slot[1], slot[2] = part[_KEY], part[_CHECK], node + 1
            counts[DEPTH] -= 1
            counts[PARTS], counts[LISTED] = frame[_FIRST_PART], frame[_LISTED]
        elif frame[_NEXT] == counts[PARTS]:
            _record_branch(search, frame)
            _close_branch(search, frame)
        else:
            part = parts[frame[_NEXT]]
            if part[_NODE] < 0:
                part[_NODE] = search.cache[_slot(search.cache, part), 2] - 1
            if part[_NODE] < 0:
                counts[DEPTH] += 1
                deeper = search.frames[counts[DEPTH]]
                deeper[_PART], deeper[_UNTRIED] = frame[_NEXT], search.possible[part[_VARIABLE]]
                deeper[_TRAIL], deeper[_FIRST_PART], deeper[_LISTED] = (
                    counts[TRAIL],
                    counts[PARTS],
                    counts[LISTED],
                )
                deeper[_NEXT] = deeper[_BRANCH] = -1
            elif circuit.last_branch[part[_NODE]] < 0:
                _close_branch(search, frame)
            else:
                frame[_NEXT] += 1
    return RUNNING


@jit.inline
def _slot(cache: Ints, part: Ints) -> int:
    slot = part[_KEY] & (len(cache) - 1)
    while cache[slot, 2] and (cache[slot, 0] != part[_KEY] or cache[slot, 1] != part[_CHECK]):
        slot = (slot + 1) & (len(cache) - 1)
    return int(slot)


@jit.inner
def _open_branch(reduced: Reduced, edges: Incidence, search: Search, frame: Ints) -> None:
    counts, part = search.counts, search.parts[frame[_PART]]
    state = frame[_UNTRIED] & -frame[_UNTRIED]
    frame[_UNTRIED] ^= state
    counts[PARTS], counts[LISTED], waiting = frame[_FIRST_PART], frame[_LISTED], 0
    if part[_VARIABLE] >= 0:
        waiting = _restrict(edges, search, part[_VARIABLE], state, -1, 0)
    else:
        for leaf in range(len(search.queue)):
            search.queue[leaf], search.is_open[leaf], waiting = leaf, 2, waiting + 1
    weight = search.frame_weights[counts[DEPTH]] = _propagate(reduced, edges, search, waiting)
    if weight == -math.inf:
        _close_branch(search, frame)
        return
    counts[STAMP] += 1
    for i in range(part[_BEGIN], part[_END]):
        v = search.listed[i]
        if search.possible[v] & (search.possible[v] - 1) and search.stamps[v] != counts[STAMP]:
            _add_part(reduced, edges, search, v)
    frame[_NEXT] = frame[_FIRST_PART]


@jit.inner
def _close_branch(search: Search, frame: Ints) -> None:
    frame[_NEXT] = -1
    while search.counts[TRAIL] > frame[_TRAIL]:
        search.counts[TRAIL] -= 1
        changed, before = search.trail[search.counts[TRAIL], 0], search.trail[search.counts[TRAIL], 1]
        if changed < 0:
            search.is_open[~changed] = 1
        else:
            search.possible[changed] = before


@jit.inner
def _record_branch(search: Search, frame: Ints) -> None:
    counts, circuit = search.counts, search.circuit
    branch = circuit.branches[counts[BRANCHES]]
    branch[PREVIOUS], branch[FIRST_ITEM] = frame[_BRANCH], counts[ITEMS]
    counts[STAMP] += 1
    for change in range(frame[_TRAIL], counts[TRAIL]):
        v = search.trail[change, 0]
        if v >= 0 and not search.possible[v] & (search.possible[v] - 1) and search.stamps[v] != counts[STAMP]:
            search.stamps[v] = counts[STAMP]
            circuit.items[counts[ITEMS]] = search.first_state[v] + _lowest(search.possible[v])
            counts[ITEMS] += 1
    for part in range(frame[_FIRST_PART], counts[PARTS]):
        circuit.items[counts[ITEMS]] = ~search.parts[part, _NODE]
        counts[ITEMS] += 1
    branch[LAST_ITEM], circuit.weights[counts[BRANCHES]] = counts[ITEMS], search.frame_weights[counts[DEPTH]]
    frame[_BRANCH] = counts[BRANCHES]
    counts[BRANCHES] += 1


@jit.inline
def _lowest(bits: int) -> int:
    return int((np.float64(bits & -bits).view(np.int64) >> 52) - 1023)


@jit.inline
def _hash_in(part: Ints, what: int, state: int) -> None:
    """A sum of scrambled numbers, so that the order does not matter."""
    for column, odd in ((_KEY, 0x5851F42D4C957F2D), (_CHECK, 0x2545F4914F6CDD1D)):
        mixed = np.int64(what + 1) * odd
        mixed = ((mixed ^ (mixed >> 29)) + state) * odd
        mixed = (mixed ^ ((mixed >> 32) & 0xFFFFFFFF)) * odd
        part[column] += mixed ^ ((mixed >> 31) & 0x1FFFFFFFF)


@jit.inner
def _add_part(reduced: Reduced, edges: Incidence, search: Search, root: int) -> None:
    """The unfixed variables that open leaves join to `root`."""
    counts, stamps, listed, possible = search.counts, search.stamps, search.listed, search.possible
    part, stamp, variables = search.parts[counts[PARTS]], counts[STAMP], len(possible)
    done = part[_BEGIN] = counts[LISTED]
    part[_KEY], part[_CHECK], part[_NODE] = 0, 0, -1
    listed[done], stamps[root], end, best = root, stamp, done + 1, -math.inf
    while done < end:
        v, degree = listed[done], 0
        _hash_in(part, v, possible[v])
        for i in range(edges.touch_start[v], edges.touch_start[v + 1]):
            leaf = edges.touch[i]
            degree += search.is_open[leaf]
            if not search.is_open[leaf] or stamps[variables + leaf] == stamp:
                continue
            stamps[variables + leaf], offset = stamp, 0
            for axis in range(reduced.leaves[leaf, FIRST], reduced.leaves[leaf, LAST]):
                u = reduced.axes[axis, 0]
                if not possible[u] & (possible[u] - 1):
                    offset += reduced.axes[axis, 1] * _lowest(possible[u])
                elif stamps[u] != stamp:
                    listed[end], stamps[u], end = u, stamp, end + 1
            _hash_in(part, variables + leaf, offset)
        score = search.priority[v] + degree + search.conflicts[v] / search.conflicts[variables]
        if score > best:
            best, part[_VARIABLE] = score, v
        counts[STEPS] += 2 + edges.touch_start[v + 1] - edges.touch_start[v] + 2 * degree
        done += 1
    part[_END] = counts[LISTED] = end
    counts[PARTS] += 1
    counts[STEPS] += 40


@jit.inner
def _restrict(edges: Incidence, search: Search, v: int, states: int, cause: int, waiting: int) -> int:
    """Leave a variable these states, and queue its leaves. Gives how many then wait."""
    change = search.trail[search.counts[TRAIL]]
    change[0], change[1], search.possible[v] = v, search.possible[v], states
    search.counts[TRAIL] += 1
    for i in range(edges.touch_start[v], edges.touch_start[v + 1]):
        leaf = edges.touch[i]
        if search.is_open[leaf] == 1 and leaf != cause:
            search.is_open[leaf], search.queue[waiting], waiting = 2, leaf, waiting + 1
    return waiting


@jit.inner
def _propagate(reduced: Reduced, edges: Incidence, search: Search, waiting: int) -> float:
    """Remove the states that a leaf rules out, and close the leaves then constant. Gives their sum."""
    weight, supported = 0.0, search.scratch[0]
    while waiting:
        waiting -= 1
        leaf = search.queue[waiting]
        search.is_open[leaf] = 1
        if weight == -math.inf:
            continue
        first, last = reduced.leaves[leaf, FIRST], reduced.leaves[leaf, LAST]
        low, high, zeros = _scan(reduced, search, leaf)
        if high == -math.inf:
            weight = high
            _blame(reduced, search, leaf)
            continue
        is_narrowed = False
        for axis in range(first, last if zeros else first):
            v = reduced.axes[axis, 0]
            if supported[axis - first] != search.possible[v]:
                waiting, is_narrowed = (
                    _restrict(edges, search, v, supported[axis - first], leaf, waiting),
                    True,
                )
        if low == high and is_narrowed:
            zeros = _scan(reduced, search, leaf)[2]
        if low == high and not zeros:
            weight += high
            search.is_open[leaf], search.trail[search.counts[TRAIL], 0] = 0, ~leaf
            search.counts[TRAIL] += 1
    return weight


@jit.inline
def _blame(reduced: Reduced, search: Search, leaf: int) -> None:
    conflicts = search.conflicts
    for axis in range(reduced.leaves[leaf, FIRST], reduced.leaves[leaf, LAST]):
        conflicts[reduced.axes[axis, 0]] += conflicts[-1]
    conflicts[-1] *= 1.01
    if conflicts[-1] > 1e100:
        for v in range(len(conflicts)):
            conflicts[v] *= 1e-100


@jit.inner
def _scan(reduced: Reduced, search: Search, leaf: int) -> tuple[float, float, int]:
    """Over a leaf's possible entries: the least and the largest that are not zero, and how many are.

    The first row of the scratch gets, for each axis, the states that have such an entry.
    """
    supported, untried, free = search.scratch[0], search.scratch[1], search.scratch[2]
    first, address, count = reduced.leaves[leaf, FIRST], reduced.leaves[leaf, ADDRESS], 0
    for k in range(reduced.leaves[leaf, LAST] - first):
        states = untried[k] = supported[k] = search.possible[reduced.axes[first + k, 0]]
        address += reduced.axes[first + k, 1] * _lowest(states)
        if states & (states - 1):
            supported[k], free[count], count = 0, k, count + 1
    low, high, zeros, carry = math.inf, -math.inf, 0, False
    while not carry:
        value, carry = reduced.logs[address], True
        zeros += value == -math.inf
        if value > -math.inf:
            low, high = min(low, value), max(high, value)
            for k in free[:count]:
                supported[k] |= untried[k] & -untried[k]
        for k in free[:count]:
            before, rest = _lowest(untried[k]), untried[k] & (untried[k] - 1)
            carry = not rest
            untried[k] = search.possible[reduced.axes[first + k, 0]] if carry else rest
            address += reduced.axes[first + k, 1] * (_lowest(untried[k]) - before)
            if not carry:
                break
        search.counts[STEPS] += 2 + count
    return low, high, zeros
