"""Sampling blocks of variables exactly, each given all the other variables.

Forward, each bucket multiplies its operands and sums its variable out, which leaves that variable's
conditional table. Backward, the buckets draw their variables and work out their marginals.
"""

import math
from typing import NamedTuple

from bpdsl import jit
from bpdsl.arrays import Floats, Ints
from bpdsl.jit import at
from bpdsl.plan.flat import Factors
from bpdsl.plan.gibbs_blocks import Blocks


class Target(NamedTuple):
    """The distribution to sample, on logs."""

    factors: Factors
    table_start: Ints
    tables: Floats
    priors: Floats


class _Room(NamedTuple):
    conditionals: Floats
    messages: Floats  # forward their logs, and backward the marginals of their variables
    place: Ints  # for each entry of a cluster, that of an operand
    stride: Ints  # per variable, in that operand


@jit.kernel
def run_chain(
    target: Target, blocks: Blocks, uniforms: Floats, state: Ints, sums: Floats, kept: Ints, draws: Ints
) -> float:
    """A sweep over all the blocks per row of `uniforms`, which has a number per bucket.

    Adds the marginals to `sums`, which may be empty. `kept` has, per sweep, a row of `draws` for its
    state or -1. Gives the log normaliser of the last block.
    """
    room = _Room(
        jit.floats(blocks.most_entries, 0.0),
        jit.floats(blocks.most_messages, 0.0),
        jit.ints(blocks.widest, 0),
        jit.ints(len(state), 0),
    )
    log_total, count = 0.0, len(blocks.first) - 1
    for sweep in range(len(uniforms)):
        for block in range(count):
            first, last = blocks.first[block], blocks.first[block + 1]
            # A lone block depends on nothing that changes.
            if count > 1 or not sweep:
                log_total = _forward(target, blocks, first, last, state, room)
                if len(sums):
                    _add_marginals(target, blocks, first, last, room, sums, 1 if count > 1 else len(uniforms))
            _draw(target.factors.sizes, blocks, first, last, room.conditionals, uniforms[sweep], state)
        if kept[sweep] >= 0:
            for v in range(draws.shape[1]):
                draws[kept[sweep], v] = state[v]
    return log_total


@jit.inner
def _align(sizes: Ints, cluster: Ints, scope: Ints, state: Ints, room: _Room) -> int:
    """Fill `room.place` for an operand. Gives the offset that its variables outside the cluster add."""
    stride, index, step, offset = room.stride, room.place, 1, 0
    for axis in range(len(scope) - 1, -1, -1):
        stride[at(scope[axis])] = step
        step *= sizes[at(scope[axis])]
    index[0], length = 0, 1
    for axis in range(len(cluster) - 1, -1, -1):
        v = at(cluster[axis])
        for k in range(1, sizes[v]):
            shift = k * stride[v]
            for i in range(length):
                index[at(k * length + i)] = index[at(i)] + shift
        length, stride[v] = length * sizes[v], 0
    for u in scope:
        offset += stride[at(u)] * state[at(u)] if len(state) else 0
        stride[at(u)] = 0
    return offset


@jit.inner
def _forward(target: Target, blocks: Blocks, first: int, last: int, state: Ints, room: _Room) -> float:
    factors, table, index = target.factors, room.conditionals, room.place
    sizes, edges, start, log_total = factors.sizes, factors.edges, blocks.cluster_start, 0.0
    for bucket in range(first, last):
        cluster = blocks.cluster[start[bucket] : start[bucket + 1]]
        v, begin, entries = cluster[len(cluster) - 1], blocks.address[bucket], blocks.entries[bucket]
        size, prior = sizes[v], factors.state_start[v]
        for row in range(begin, begin + entries, size):
            for k in range(size):
                table[at(row + k)] = target.priors[at(prior + k)]
        for operand in blocks.operands[blocks.operand_start[bucket] : blocks.operand_start[bucket + 1]]:
            if operand >= 0:
                scope = edges.scope[edges.scope_start[operand] : edges.scope_start[operand + 1]]
                source, base = target.tables, target.table_start[factors.table[operand]]
            else:
                scope = blocks.cluster[start[~operand] : start[~operand + 1] - 1]
                source, base = room.messages, blocks.message[~operand]
            base += _align(sizes, cluster, scope, state, room)
            for i in range(entries):
                table[at(begin + i)] += source[at(base + index[at(i)])]
        message = blocks.message[bucket]
        for row in range(begin, begin + entries, size):
            room.messages[at(message)] = to_probabilities(table, row, size)
            message += 1
        log_total += room.messages[message - 1] if len(cluster) == 1 else 0.0
    return float(log_total)


@jit.inline
def to_probabilities(values: Floats, first: int, size: int) -> float:
    """Turn some logs into probabilities, all 0 if they are impossible. Gives the log of their total."""
    top, whole = -math.inf, 0.0
    for k in range(size):
        top = max(top, values[at(first + k)])
    for k in range(size):
        value = values[at(first + k)]
        plain = 0.0 if value == -math.inf else 1.0 if value == top else math.exp(value - top)
        values[at(first + k)], whole = plain, whole + plain
    if whole <= 1.0:
        return top
    for k in range(size):
        values[at(first + k)] /= whole
    return top + math.log(whole)


@jit.inner
def _add_marginals(
    target: Target, blocks: Blocks, first: int, last: int, room: _Room, sums: Floats, times: int
) -> None:
    sizes, messages, table = target.factors.sizes, room.messages, room.conditionals
    start = blocks.cluster_start
    for bucket in range(last - 1, first - 1, -1):
        cluster = blocks.cluster[start[bucket] : start[bucket + 1]]
        v, begin, above = cluster[len(cluster) - 1], blocks.address[bucket], blocks.message[bucket]
        size, out = sizes[v], target.factors.state_start[v]
        rows, share = blocks.entries[bucket] // size, times / blocks.visits[v]
        if len(cluster) == 1:
            messages[above] = 1.0
        for row in range(rows if out < len(sums) else 0):
            for k in range(size):
                sums[at(out + k)] += share * messages[at(above + row)] * table[at(begin + row * size + k)]
        for operand in blocks.operands[blocks.operand_start[bucket] : blocks.operand_start[bucket + 1]]:
            if operand >= 0:
                continue
            child, below = ~operand, blocks.message[~operand]
            for i in range(blocks.entries[child] // sizes[blocks.cluster[start[child + 1] - 1]]):
                messages[at(below + i)] = 0.0
            _align(sizes, cluster, blocks.cluster[start[child] : start[child + 1] - 1], room.place[:0], room)
            for row in range(rows):
                for i in range(row * size, (row + 1) * size):
                    messages[at(below + room.place[at(i)])] += (
                        messages[at(above + row)] * table[at(begin + i)]
                    )


@jit.inner
def _draw(
    sizes: Ints, blocks: Blocks, first: int, last: int, table: Floats, uniforms: Floats, state: Ints
) -> None:
    start = blocks.cluster_start
    for bucket in range(last - 1, first - 1, -1):
        v, row, left = blocks.cluster[start[bucket + 1] - 1], 0, uniforms[bucket]
        for u in blocks.cluster[start[bucket] : start[bucket + 1] - 1]:
            row = row * sizes[at(u)] + state[at(u)]
        row = blocks.address[bucket] + row * sizes[v]
        for k in range(sizes[v]):
            # The last possible state also takes what rounding leaves.
            if table[at(row + k)] > 0.0:
                state[v], left = k, left - table[at(row + k)]
                if left < 0.0:
                    break


@jit.kernel
def mark_violated(target: Target, state: Ints, marked: Ints) -> int:
    """Count the factors and priors that are zero at a state, and mark their variables."""
    factors, edges, count = target.factors, target.factors.edges, 0
    for v in range(len(state)):
        marked[v] = target.priors[factors.state_start[v] + state[v]] == -math.inf
        count += marked[v]
    for f in range(len(factors.table)):
        entry, scope = 0, edges.scope[edges.scope_start[f] : edges.scope_start[f + 1]]
        for v in scope:
            entry = entry * factors.sizes[at(v)] + state[at(v)]
        if target.tables[target.table_start[factors.table[f]] + entry] == -math.inf:
            count += 1
            for v in scope:
                marked[v] = 1
    return count
