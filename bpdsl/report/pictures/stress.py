"""A layout for a connected graph with no direction: distances on paper follow those in the graph.

It lowers the stress, the sum over pairs of (|p_i - p_j| - d_ij)^2 / d_ij^2. Points are complex numbers.
"""

from typing import Any

import numpy as np

from bpdsl.arrays import Array, Floats
from bpdsl.report.pictures.diagram import Diagram, Layout, distances, neighbours_of

_GAP = 20.0
_BENDS = np.array([0, 1, -1, 2, -2, 3, -3, 4, -4]) * 16.0
_ALONG = np.linspace(0, 1, 41)


def spread_out(diagram: Diagram, sizes: Floats) -> Layout:
    ends = np.array([link[:2] for link in diagram.links], int).reshape(-1, 2)
    points = _least_stress(neighbours_of(len(sizes), diagram.links))
    squareness = ((points[ends[:, 0]] - points[ends[:, 1]]) ** 4).sum()
    points *= np.exp(-0.25j * np.angle(squareness))  # so that a grid stands upright
    crowding = np.clip(len(ends) / len(sizes), 1, 4) ** 0.5
    step = crowding * (sizes.mean(axis=0) + np.array([30, 42]))
    centres = _apart(np.column_stack([points.real, points.imag]) * step, sizes)
    return Layout(centres, [_route(centres, sizes, source, target) for source, target in ends.tolist()])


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
        points = solver @ (pulls.sum(axis=1) * points - pulls @ points)
    return points


def _apart(centres: Floats, sizes: Floats) -> Floats:
    """Push overlapping boxes apart the shorter way, and widen everything while that is not enough."""
    needed = (sizes[:, None] + sizes) / 2 + _GAP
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


def _route(centres: Floats, sizes: Floats, source: int, target: int) -> Floats:
    """Straight, or else the least bent curve that passes the fewest other nodes; cut at the two boxes."""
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
    return np.array([first, (first + 2 * control) / 3, (last + 2 * control) / 3, last])
