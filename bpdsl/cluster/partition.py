"""Cutting a graph into parts for belief propagation.

The variables are put in a line, and each part owns a stretch of it. A factor belongs to the part of its
last variable, which keeps a copy of those variables that it does not own. The line is the order of
declaration, which cuts a grid into strips at no cost; if that cuts badly, it is breadth first.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Array, Ints, ranges, reduce_rows
from bpdsl.ir import FoldBlock, TableBlock
from bpdsl.plan.groups import FoldGroup, TableGroup
from bpdsl.plan.incidence import breadth_first
from bpdsl.plan.messages import Group, MessageLayout, factor_operations

_VARIABLE_COST = 4  # of a belief's update, in a sweep's operations
_COPY_COST = 400  # of exchanging a variable's messages, likewise
_GOOD_ENOUGH = 1.25  # times the cost of equal parts with no boundary


class Part:
    """What a worker keeps. It numbers its variables anew: first the copies, and then those that it owns."""

    def __init__(self, sizes: Ints, first: int, copies: Ints, blocks: list[TableBlock | FoldBlock]) -> None:
        self.sizes, self.first, self.copies, self.blocks = sizes, first, copies, blocks
        self.shared = np.empty(0, np.int64)  # places in the line, ascending
        self.links: dict[int, Ints] = {}  # for each other part, the positions in `shared` that it has too

    def renumbered(self, places: Ints) -> Ints:
        own = places - (self.first - len(self.copies))
        is_copy = places < self.first
        own[is_copy] = np.searchsorted(self.copies, places[is_copy])
        return own

    @cached_property
    def layout(self) -> MessageLayout:
        """A source's origin is the position of its block."""
        tables, folds = [], []
        for index, block in enumerate(self.blocks):
            own = copy(block)
            own.scope = self.renumbered(block.scope)
            if isinstance(own, TableBlock):
                tables.append(TableGroup(own, False, index, ()))
            else:
                folds.append(FoldGroup(own, index))
        return MessageLayout(self.sizes, tables, folds)


class Share(NamedTuple):
    """A part, and where it lies in the whole layout."""

    part: Part
    entries: "Ints | slice"  # of the beliefs that it owns
    members: "list[tuple[int, Ints | slice]]"  # for each of its blocks, the group and the factors of it


class _Stretch(NamedTuple):
    first: int
    last: int
    members: "list[tuple[int, Ints | slice]]"
    scopes: list[Ints]  # as places in the line
    copies: Ints
    cost: float


def partition(layout: MessageLayout, weights: Sequence[int]) -> list[Share]:
    """At most a part per weight, with work in proportion to it."""
    line, count = None, len(layout.sizes)
    stretches = _cut(layout, [group.scope for group in layout.groups], weights)
    ideal = (layout.operations + _VARIABLE_COST * count) * max(weights) / sum(weights)
    if (cost := max(each.cost for each in stretches)) > _GOOD_ENOUGH * ideal:
        edges, nothing = layout.edges, np.zeros(count, bool)
        far_ends_first = breadth_first(edges, np.arange(count), nothing, count)[::-1].copy()
        order, place = breadth_first(edges, far_ends_first, nothing, count), np.empty(count, np.int32)
        place[order] = np.arange(count)
        others = _cut(layout, [place[group.scope] for group in layout.groups], weights)
        if max(each.cost for each in others) < cost:
            line, stretches = order, others
    sizes, shares = layout.sizes if line is None else layout.sizes[line], []
    for first, last, members, scopes, copies, _ in stretches:
        blocks = [
            _block_of(layout.groups[g], chosen, scope)
            for (g, chosen), scope in zip(members, scopes, strict=True)
        ]
        part = Part(np.concatenate([sizes[copies], sizes[first:last]]), first, copies, blocks)
        entries: Ints | slice = slice(int(layout.state_start[first]), int(layout.state_start[last]))
        if line is not None:
            entries = ranges(layout.state_start[line[first:last]], sizes[first:last])
        shares.append(Share(part, entries, members))
    _link([share.part for share in shares], stretches)
    return shares


def bytes_per_sweep(shares: Sequence[Share]) -> int:
    """Of the messages that all the parts send."""
    parts = [share.part for share in shares]
    states = (
        part.sizes[part.renumbered(part.shared[link])] for part in parts for link in part.links.values()
    )
    return 8 * sum(int(each.sum()) for each in states)


def _cut(layout: MessageLayout, scopes: list[Ints], weights: Sequence[int]) -> list[_Stretch]:
    count = len(layout.sizes)
    lasts = [reduce_rows(np.maximum, scope) for scope in scopes]
    # Work is tallied in at most 2^16 bins along the line.
    shift = max(count.bit_length() - 16, 0)
    work = np.full(((count - 1) >> shift) + 1, float(_VARIABLE_COST << shift))
    for group, last in zip(layout.groups, lasts, strict=True):
        work += np.bincount(last >> shift, minlength=len(work)) * float(factor_operations(group))
    before = np.append(0.0, work.cumsum())
    bins = np.unique(
        [0, *np.searchsorted(before, before[-1] * np.cumsum(weights)[:-1] / sum(weights)), len(work)]
    )
    bounds = np.minimum(bins << shift, count)
    chosen = [_by_stretch(last, bounds) for last in lasts]
    stretches = []
    for index, (first, end) in enumerate(zip(bounds.tolist(), bounds[1:].tolist(), strict=False)):
        members = [(g, own[index]) for g, own in enumerate(chosen) if len(lasts[g][own[index]])]
        own_scopes = [scopes[g][factors] for g, factors in members]
        copies = np.unique(
            np.concatenate([np.empty(0, np.int64), *(each[each < first] for each in own_scopes)])
        )
        cost = before[bins[index + 1]] - before[bins[index]] + _COPY_COST * len(copies)
        stretches.append(_Stretch(first, end, members, own_scopes, copies, cost))
    return stretches


def _by_stretch(places: Ints, bounds: Ints) -> "list[Ints | slice]":
    if (places[:-1] <= places[1:]).all():
        cuts = np.searchsorted(places, bounds.astype(places.dtype)).tolist()
        return list(map(slice, cuts, cuts[1:]))
    stretch = np.searchsorted(bounds[1:], places, side="right").astype(np.uint16)
    counts = np.bincount(stretch, minlength=len(bounds) - 1)
    return list(np.split(np.argsort(stretch, kind="stable"), counts.cumsum()[:-1]))


def _link(parts: list[Part], stretches: list[_Stretch]) -> None:
    copied = np.unique(np.concatenate([part.copies for part in parts]))
    for part, stretch in zip(parts, stretches, strict=True):
        lent = copied[slice(*np.searchsorted(copied, [stretch.first, stretch.last]))]
        part.shared = np.concatenate([part.copies, lent])
    for (i, one), (j, other) in combinations(enumerate(parts), 2):
        if len(one.shared) and len(other.shared) and other.shared[0] <= one.shared[-1]:
            both, mine, theirs = np.intersect1d(one.shared, other.shared, True, True)
            if len(both):
                one.links[j], other.links[i] = mine, theirs


def _block_of(group: Group, chosen: "Ints | slice", scope: Ints) -> TableBlock | FoldBlock:
    if isinstance(group.source, FoldGroup):
        block = group.source.block
        chosen = np.arange(len(block))[group.members][chosen]
        weights = None if block.weights is None else _rows(block.weights, chosen)
        symbols, final = _rows(block.symbols, chosen), _rows(block.log_final, chosen)
        return FoldBlock("", scope, symbols, block.transition, final, weights=weights)
    logs = group.logs.reshape(-1, *group.shape)
    if group.which is None:
        return TableBlock("", scope, _rows(logs, chosen), is_log=True)
    used, which = np.unique(group.which[chosen], return_inverse=True)
    return TableBlock("", scope, logs[used], is_log=True, which=which)


def _rows(array: Array, chosen: "Ints | slice") -> Array:
    """Of an array with a row per factor, or one for all."""
    return array if len(array) == 1 else array[chosen]
