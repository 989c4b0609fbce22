"""Elimination with a bound on the size of a cluster: a bucket that would pass it is split into several.

Each cluster sums out its bucket's variable and sends the rest on as a message. Joined by those
messages, and within a bucket by its variable, the clusters are a join graph.
"""

from typing import NamedTuple

import numpy as np

from bpdsl import jit
from bpdsl.arrays import Ints
from bpdsl.plan.program import ENTRIES, with_room
from bpdsl.plan.reduced import Reduced
from bpdsl.plan.simplify import ADDRESS, FIRST, LAST

MOST_AXES = 64

_OPEN = 24  # the newest clusters of a bucket, among which a tensor's place is sought


class JoinGraph(NamedTuple):
    """Variables are numbered by rank in the order, and the axes of every tensor ascend in rank."""

    sizes: Ints  # (ranks,)
    axes: Ints  # (axes, 2) rank and stride
    tensors: Ints  # (leaves + clusters, 4) the leaves, then each cluster's message, with its own addresses
    leaves: int
    first_cluster: Ints  # (ranks + 1,)
    first_member: Ints  # (clusters,) a tensor, or -1
    next_member: Ints  # (tensors,)
    first_shift: Ints  # (clusters + 1,) in an array with an entry per cluster and state of its variable
    memory: int  # entries of all messages
    largest: int  # entries of a cluster
    cost: float  # entries that one pass reads


@jit.kernel
def split_buckets(reduced: Reduced, order: Ints, most: int, sends: bool) -> JoinGraph:
    """Unless the clusters `send`, each has one leaf, and a message with no axes."""
    n, leaves = len(order), len(reduced.leaves)
    most_clusters = len(reduced.axes) + 1
    sizes, rank_of = jit.ints(n, 0), jit.ints(n, 0)
    for rank in range(n):
        sizes[rank], rank_of[order[rank]] = reduced.sizes[order[rank]], rank
    tensors = np.empty((leaves + most_clusters, 4), np.int64)
    axes = np.empty((2 * len(reduced.axes) + 16 * MOST_AXES, 2), np.int64)
    waiting, following = jit.ints(n, -1), jit.ints(len(tensors), -1)
    used = 0
    for leaf in range(leaves):
        first, entries = used, 1
        for axis in range(reduced.leaves[leaf, FIRST], reduced.leaves[leaf, LAST]):
            rank, place = rank_of[reduced.axes[axis, 0]], used
            while place > first and axes[place - 1, 0] > rank:
                axes[place, 0], axes[place, 1] = axes[place - 1, 0], axes[place - 1, 1]
                place -= 1
            axes[place, 0], axes[place, 1] = rank, reduced.axes[axis, 1]
            used, entries = used + 1, entries * sizes[rank]
        tensors[leaf, FIRST], tensors[leaf, LAST] = first, used
        tensors[leaf, ADDRESS], tensors[leaf, ENTRIES] = reduced.leaves[leaf, ADDRESS], entries
        if used > first:
            following[leaf], waiting[axes[first, 0]] = waiting[axes[first, 0]], leaf

    first_cluster, first_member = jit.ints(n + 1, 0), jit.ints(most_clusters, -1)
    next_member, first_shift = jit.ints(len(tensors), -1), jit.ints(most_clusters + 1, 0)
    scopes = np.empty((leaves + 1, MOST_AXES), np.int64)  # of a bucket's clusters, with the length last
    merged, members = jit.ints(2 * MOST_AXES, 0), jit.ints(leaves + 1, 0)
    clusters, memory, largest, cost = 0, 0, 1, 0.0
    for rank in range(n):
        widest, opened, tensor = 0, 0, waiting[rank]
        while tensor >= 0:
            widest, tensor = max(widest, tensors[tensor, LAST] - tensors[tensor, FIRST]), following[tensor]
        for arity in range(widest, 0, -1):
            tensor = waiting[rank]
            while tensor >= 0:
                if tensors[tensor, LAST] - tensors[tensor, FIRST] == arity:
                    home = _best_home(sizes, axes, tensors[tensor], scopes, opened, most, merged)
                    home = home if sends else opened
                    if home == opened:
                        scopes[home, -1], members[home], opened = 0, 0, opened + 1
                    scopes[home, -1] = _union(axes, tensors[tensor], scopes[home], merged)
                    for i in range(scopes[home, -1]):
                        scopes[home, i] = merged[i]
                    next_member[tensor], first_member[clusters + home] = first_member[clusters + home], tensor
                    members[home] += 1
                tensor = following[tensor]
        for home in range(opened):
            axes, message = with_room(axes, used), leaves + clusters
            count, entries = scopes[home, -1] - 1 if sends else 0, 1
            for i in range(count, 0, -1):
                axes[used + i - 1, 0], axes[used + i - 1, 1] = scopes[home, i], entries
                entries *= sizes[scopes[home, i]]
            tensors[message, FIRST], tensors[message, LAST] = used, used + count
            tensors[message, ADDRESS], tensors[message, ENTRIES] = memory, entries
            if count:
                following[message], waiting[axes[used, 0]] = waiting[axes[used, 0]], message
            first_shift[clusters + 1] = first_shift[clusters] + sizes[rank]
            used, memory, clusters = used + count, memory + entries, clusters + 1
            largest = max(largest, entries * sizes[rank])
            cost += (entries * sizes[rank] + 40.0) * (members[home] + 3)
        first_cluster[rank + 1] = clusters
    return JoinGraph(
        sizes,
        axes[:used],
        tensors[: leaves + clusters],
        leaves,
        first_cluster,
        first_member[:clusters],
        next_member[: leaves + clusters],
        first_shift[: clusters + 1],
        memory,
        largest,
        cost,
    )


@jit.inner
def _best_home(
    sizes: Ints, axes: Ints, tensor: Ints, scopes: Ints, opened: int, most: int, merged: Ints
) -> int:
    """The cluster that the tensor fits and shares the most with, or else a new one."""
    best, best_growth = opened, np.inf
    for home in range(max(opened - _OPEN, 0), opened):
        before = after = 1.0
        for i in range(scopes[home, -1]):
            before *= sizes[scopes[home, i]]
        for i in range(_union(axes, tensor, scopes[home], merged)):
            after *= sizes[merged[i]]
        if (after <= most or after == before) and after / before < best_growth:
            best, best_growth = home, after / before
    return best


@jit.inner
def _union(axes: Ints, tensor: Ints, scope: Ints, merged: Ints) -> int:
    i, j, count = tensor[FIRST], 0, 0
    while i < tensor[LAST] or j < scope[-1]:
        left = axes[i, 0] if i < tensor[LAST] else 1 << 62
        right = scope[j] if j < scope[-1] else 1 << 62
        merged[count] = min(left, right)
        i, j, count = i + (left <= right), j + (right <= left), count + 1
    return count


@jit.kernel
def children_first(reduced: Reduced, own_leaf: Ints) -> Ints:
    """An order in which each variable comes before the others of its own leaf; -1 there is none."""
    n, leaves, axes = len(own_leaf), reduced.leaves, reduced.axes
    children = jit.ints(n, 0)
    order: Ints = jit.ints(n, 0)
    for v in range(n):
        if own_leaf[v] >= 0:
            for axis in range(leaves[own_leaf[v], FIRST], leaves[own_leaf[v], LAST]):
                children[axes[axis, 0]] += axes[axis, 0] != v
    count = 0
    for v in range(n):
        if not children[v]:
            order[count], count = v, count + 1
    for done in range(n):
        v = order[done]
        if own_leaf[v] >= 0:
            for axis in range(leaves[own_leaf[v], FIRST], leaves[own_leaf[v], LAST]):
                parent = axes[axis, 0]
                children[parent] -= parent != v
                if parent != v and not children[parent]:
                    order[count], count = parent, count + 1
    return order
