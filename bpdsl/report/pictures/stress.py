"""A layout for a connected graph with no direction: distances on paper follow those in the graph.

It lowers the stress, the sum over pairs of (|p_i - p_j| - d_ij)^2 / d_ij^2. Points are complex numbers.
"""

from typing import Any

import numpy as np

from bpdsl.arrays import Array, Floats, einsum
from bpdsl.report.pictures.diagram import Diagram, Layout, distances, neighbours_of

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


def _least_stress(neighbours: list[list[int]]) -> Array:
    count = len(neighbours)
    wanted = np.zeros((count, count))
    for node in range(count):
        found = distances(neighbours, [node])
        wanted[node, list(found)] = list(found.values())
    squares = wanted**2
    values, vectors = np.linalg.eigh(squares.mean(0) + squares.mean(1)[:, None] - squares.mean() - squares)
    start = vectors[:, -2:] * np.sqrt(np.abs(values[-2:]) / 2)
    jitter = np.random.default_rng(0).normal(0, 0.05, (2, count))  # parts nodes with the same neighbours
    points: Array = start[:, -1] + jitter[0] + 1j * (start[:, 0] + jitter[1])
    weights = 1 / np.where(wanted > 0, squares, np.inf)
    solver = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / count)
    for _ in range(int(np.clip(1e7 / count**2, 30, 200))):
        pulls = weights * wanted / np.maximum(np.abs(points[:, None] - points), 1e-9)
        # Not by @, whose threads cost far more than so small a product.
        points = einsum("ij,j", solver, pulls.sum(axis=1) * points - einsum("ij,j", pulls, points))
    return points


def _apart(centres: Floats, sizes: Floats, gap: float) -> Floats:
    """Push overlapping boxes apart the shorter way, and widen everything while that is not enough."""
    needed = (sizes[:, None] + sizes) / 2 + gap
    attempt = 0
    while True:
        offsets = centres[:, None] - centres
        first, second = np.nonzero(np.triu((np.abs(offsets) < needed).all(axis=2), 1))
        if not len(first):
            return centres
        depth = needed[first, second] - np.abs(offsets[first, second])
        axis = depth.argmin(axis=1)
        push = np.copysign(depth.min(axis=1) / 2 + 1, offsets[first, second, axis])
        np.add.at(centres, (first, axis), push)
        np.add.at(centres, (second, axis), -push)
        attempt += 1
        centres *= 1.03 if attempt > 12 else 1.0


def _route(centres: Floats, sizes: Floats, source: int, target: int) -> tuple[Floats, int]:
    """Straight, or else the least bent curve that passes under the fewest nodes; and how many those are."""
    start, end = centres[source], centres[target]
    normal = (end - start)[::-1] * np.array([1, -1]) / np.linalg.norm(end - start)
    reach = np.abs(end - start) / 2 + sizes / 2 + _BENDS.max()
    near = np.flatnonzero((np.abs(centres - (start + end) / 2) < reach).all(axis=1))
    others = near[(near != source) & (near != target)]

    def curve(bend: float, along: Any) -> Floats:
        share = np.asarray(along)[:, None]
        return np.asarray(start + share * (end - start) + 4 * share * (1 - share) * bend * normal)

    def is_within(points: Floats, nodes: Any, margin: float) -> Array:
        return np.asarray((np.abs(points[:, None] - centres[nodes]) < sizes[nodes] / 2 + margin).all(axis=2))

    passed = []
    for bend in _BENDS:
        passed.append(is_within(curve(bend, _ALONG), others, 4).any(axis=0).sum())
        if not passed[-1]:
            break
    bend = _BENDS[np.argmin(passed)]
    along = np.linspace(0, 1, 201)
    # A rounded corner lies inside its box, so a line goes on under the node; an arrow's tip stays in sight.
    outside = along[~is_within(curve(bend, along), [source, target], -4).any(axis=1)]
    first, middle, last = curve(bend, [outside[0], (outside[0] + outside[-1]) / 2, outside[-1]])
    control = 2 * middle - (first + last) / 2
    return np.array([first, (first + 2 * control) / 3, (last + 2 * control) / 3, last]), int(min(passed))
