"""A layout for a connected graph with no direction: distances on paper follow those in the graph.

It lowers the stress, the sum over pairs of (|p_i - p_j| - d_ij)^2 / d_ij^2. Points are complex numbers.
"""

from typing import Any

import numpy as np

from bpdsl.arrays import Array, Floats, einsum, ranges, starts
from bpdsl.report.pictures.diagram import Diagram, Layout, neighbours_of

_GAP = 22.0
_BENDS = np.array([0, *(side * bend for bend in (10, 20, 30, 42, 56, 72, 90) for side in (1, -1))])
_ALONG = np.linspace(0, 1, 61)
_ZOOMS = (1.0, 1.2, 1.45, 1.75)
_MOST_TO_RETRY = 300  # links


def spread_out(diagram: Diagram, sizes: Floats) -> Layout:
    """Chords do not count, so that a triangulated graph keeps the shape of the moral one."""
    shaping = [link for link in diagram.links if link.kind != "chord"]
    points = _least_stress(neighbours_of(len(sizes), shaping))
    steps = np.array([points[source] - points[target] for source, target, _ in shaping])
    squareness = (steps**4).sum() / (np.abs(steps) ** 4).sum()
    if abs(squareness) > 0.6:  # a grid, which should stand upright
        points *= np.exp(-0.25j * np.angle(squareness))
    crowding = np.clip(len(diagram.links) / len(sizes), 1, 4) ** 0.5
    places = (
        np.column_stack([points.real, points.imag]) * crowding * (sizes.mean(axis=0) + np.array([26, 44]))
    )
    tries = []
    for zoom in _ZOOMS if len(diagram.links) <= _MOST_TO_RETRY else _ZOOMS[1:2]:
        centres = _apart(zoom * places, sizes, _GAP * zoom**2)
        routes, passed = zip(*(_route(centres, sizes, *link[:2]) for link in diagram.links), strict=True)
        tries.append((sum(passed) * zoom**2, Layout(centres, list(routes))))
        if not any(passed):
            break
    return min(tries, key=lambda each: each[0])[1]


def hops(neighbours: list[list[int]]) -> Floats:
    """How many links lie between each two nodes: a breadth-first search from all of them at once."""
    count = len(neighbours)
    degrees, ends = np.array(list(map(len, neighbours))), np.concatenate(neighbours)
    first, found = starts(degrees), np.full(count * count, -1.0)
    pairs, steps = np.arange(count) * (count + 1), 0
    while len(pairs):
        found[pairs] = steps
        nodes = pairs % count
        pairs = (pairs - nodes).repeat(degrees[nodes]) + ends[ranges(first[nodes], degrees[nodes])]
        pairs, steps = np.unique(pairs[found[pairs] < 0]), steps + 1
    return found.reshape(count, count)


def _least_stress(neighbours: list[list[int]]) -> Array:
    count, wanted = len(neighbours), hops(neighbours)
    squares = wanted**2
    values, vectors = np.linalg.eigh(squares.mean(0) + squares.mean(1)[:, None] - squares.mean() - squares)
    start = vectors[:, -2:] * np.sqrt(np.abs(values[-2:]) / 2)
    jitter = np.random.default_rng(0).normal(0, 0.05, (2, count))  # parts nodes with the same neighbours
    points: Array = start[:, -1] + jitter[0] + 1j * (start[:, 0] + jitter[1])
    weights = 1 / np.where(wanted > 0, squares, np.inf)
    solver = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / count)
    strengths = weights * wanted
    for _ in range(int(np.clip(1e7 / count**2, 30, 200))):
        pulls = strengths / np.maximum(np.abs(points[:, None] - points), 1e-9)
        # Not by @, whose threads cost far more than so small a product.
        points = einsum("ij,j", solver, pulls.sum(axis=1) * points - einsum("ij,j", pulls, points))
    return points


def _apart(centres: Floats, sizes: Floats, gap: float) -> Floats:
    """Push overlapping boxes apart the shorter way, and widen everything while that is not enough."""
    across = np.triu((sizes[:, 0, None] + sizes[:, 0]) / 2 + gap, 1)
    attempt = 0
    while True:
        first, second = np.nonzero(np.abs(centres[:, 0, None] - centres[:, 0]) < across)
        offsets = centres[first] - centres[second]
        depth = (sizes[first] + sizes[second]) / 2 + gap - np.abs(offsets)
        overlapping = np.flatnonzero(depth[:, 1] > 0)
        if not len(overlapping):
            return centres
        first, second = first[overlapping], second[overlapping]
        offsets, depth = offsets[overlapping], depth[overlapping]
        axis = depth.argmin(axis=1)
        push = np.copysign(depth.min(axis=1) / 2 + 1, offsets[np.arange(len(axis)), axis])
        np.add.at(centres, (first, axis), push)
        np.add.at(centres, (second, axis), -push)
        attempt += 1
        centres *= 1.03 if attempt > 12 else 1.0


def _route(centres: Floats, sizes: Floats, source: int, target: int) -> tuple[Floats, int]:
    """Straight, or else the least bent curve that passes under the fewest nodes; and how many those are."""
    places = centres[:, 0] + 1j * centres[:, 1]
    start, end = places[source], places[target]
    normal = -1j * (end - start) / abs(end - start)
    aside = (places - (start + end) / 2) / normal  # across the link, and along it
    radii = np.hypot(*sizes.T) / 2 + 6
    near = np.flatnonzero(
        (np.abs(aside.real) < _BENDS.max() + radii) & (np.abs(aside.imag) < abs(end - start) / 2 + radii)
    )
    others = near[(near != source) & (near != target)]

    def curve(bend: Any, along: Any) -> Array:
        share = np.asarray(along)
        return np.asarray(start + share * (end - start) + 4 * share * (1 - share) * bend * normal)

    def is_within(points: Array, nodes: Any, margin: float) -> Array:
        offsets, (across, down) = points[..., None] - places[nodes], sizes[nodes].T / 2 + margin
        return np.asarray((np.abs(offsets.real) < across) & (np.abs(offsets.imag) < down))

    for bends in _BENDS[:1], _BENDS[:5], _BENDS:
        passed = is_within(curve(bends[:, None], _ALONG), others, 4).any(axis=1).sum(axis=1)
        if not passed.min():
            break
    bend = _BENDS[passed.argmin()]
    along = np.linspace(0, 1, 201)
    # A rounded corner lies inside its box, so a line goes on under the node; an arrow's tip stays in sight.
    outside = along[~is_within(curve(bend, along), [source, target], -4).any(axis=1)]
    first, middle, last = curve(bend, [outside[0], (outside[0] + outside[-1]) / 2, outside[-1]])
    control = 2 * middle - (first + last) / 2
    route = np.array([first, (first + 2 * control) / 3, (last + 2 * control) / 3, last])
    return np.column_stack([route.real, route.imag]), int(passed.min())
