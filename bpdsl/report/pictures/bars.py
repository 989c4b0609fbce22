"""Charts with a row per state or per variable: bars, intervals and histograms."""

from collections.abc import Sequence

import numpy as np

from bpdsl.arrays import Floats
from bpdsl.inference.results import Particles
from bpdsl.report.layout import probabilities
from bpdsl.report.pictures import axes
from bpdsl.report.pictures import scene as ink
from bpdsl.report.pictures.axes import Scale, segment
from bpdsl.report.pictures.readings import Spread
from bpdsl.report.pictures.scene import Box, Path, Placed, Scene, Shape, Text, shortened, text_width

_ROW, _BAR, _PLOT = 18, 120, 300


def _labelled(labels: Sequence[str], body: Scene, least: float = 0, top: float = 0) -> Scene:
    texts = list(map(shortened, labels))
    left = max(least, *(text_width(text, 11) for text in texts)) + 8
    column = [Text(left - 8, top + (row + 0.5) * _ROW, text, 11, "end") for row, text in enumerate(texts)]
    return Scene(left + body.width, body.height, [*column, Placed(left, 0, body)])


def bars(labels: Sequence[str], probs: Floats, errors: "Floats | None" = None) -> Scene:
    """`errors` are a sampler's standard errors, drawn two to each side."""
    shapes: list[Shape] = []
    for row, (share, text) in enumerate(zip(probs.tolist(), probabilities(probs), strict=True)):
        top, middle = row * _ROW + 3, (row + 0.5) * _ROW
        shapes += [Box(0, top, _BAR, _ROW - 6, ink.SHADE), Text(_BAR + 6, middle, text, 11)]
        if share > 0:
            shapes.append(Box(0, top, _BAR * share, _ROW - 6, ink.BLUE))
        if errors is not None and np.isfinite(errors[row]):
            low, high = _BAR * np.clip([share - 2 * errors[row], share + 2 * errors[row]], 0, 1)
            shapes.append(segment(low, middle, high, middle, axes.STATE_COLOURS[1], 2.5))
    return _labelled(labels, Scene(_BAR + 64, _ROW * len(probs), shapes), least=80)


def stacked_bars(names: Sequence[str], probs: Floats) -> Scene:
    """A row per variable, shared among its states."""
    lefts = _PLOT * (probs.cumsum(axis=1) - probs)
    shapes = [
        Box(lefts[row, state], row * _ROW + 2, _PLOT * probs[row, state], _ROW - 4, axes.STATE_COLOURS[state])
        for row, state in np.argwhere(probs > 1e-4).tolist()
    ]
    return _labelled(names, Scene(_PLOT, _ROW * len(probs), shapes))


def table(rows: Sequence[Sequence[str]], has_header: bool = False) -> Scene:
    """Text in columns, the first of which holds names."""
    shapes: list[Shape] = []
    left = 0.0
    for column in list(zip(*rows, strict=True))[1:]:
        texts = list(map(shortened, column))
        shapes += [
            Text(left, (row + 0.5) * _ROW, text, 11, colour=ink.INK if row < has_header else ink.BLUE)
            for row, text in enumerate(texts)
        ]
        left += max(text_width(text, 11) for text in texts) + 12
    return _labelled([row[0] for row in rows], Scene(left, _ROW * len(rows), shapes))


def mean_and_sd(mean: float, sd: float) -> str:
    """With the digits that the sd leaves meaningful."""
    digits = int(np.clip(np.log10(abs(mean) / sd) + 3, 4, 12)) if mean and 0 < sd < np.inf else 6
    return f"{mean:.{digits}g}, sd {sd:.3g}" if sd else f"{mean:.6g}"


def intervals(names: Sequence[str], spread: Spread) -> Scene:
    """A row per variable, on one axis."""
    height = _ROW * len(names)
    x = Scale(*axes.span(spread.low, spread.high, spread.mean), 0, _PLOT)
    ticks = axes.round_ticks(x.low, x.high)
    shapes: list[Shape] = [segment(float(x(at)), 0, float(x(at)), height, ink.SHADE) for at, _ in ticks]
    texts = list(map(mean_and_sd, spread.mean.tolist(), spread.sd.tolist()))
    for row, text in enumerate(texts):
        middle = (row + 0.5) * _ROW
        low, mean, high = x(np.array([spread.low[row], spread.mean[row], spread.high[row]])).clip(0, _PLOT)
        shapes += [
            segment(low, middle, high, middle, ink.BLUE, 2),
            Box(mean - 3.5, middle - 3.5, 7, 7, ink.INK, radius=3.5),
            Text(_PLOT + 8, middle, text, 11),
        ]
    plot = axes.with_axes(shapes, x, Scale(0, 1, 0, height), ticks, [])
    plot = plot._replace(width=plot.width + 8 + max(text_width(text, 11) for text in texts))
    return _labelled(names, plot, top=5) if any(names) else plot


def histogram(particles: Particles, spread: Spread) -> Scene:
    """Of one variable, over its mean and interval."""
    x = Scale(*axes.span(particles.quantiles(np.array([0.001, 0.999])), spread.mean), 0, _PLOT)
    effective = 1 / (particles.weights**2).sum()
    bins = int(np.clip(2 * effective**0.4, 8, 60))
    weights, edges = np.histogram(particles.samples, bins, (x.low, x.high), weights=particles.weights)
    y = Scale(0, 1.08 * weights.max(), 100, 0)
    outline = np.column_stack([x(edges).repeat(2), y(np.pad(weights.repeat(2), 1))])
    low, mean, high = (float(x(each[0])) for each in (spread.low, spread.mean, spread.high))
    shapes: list[Shape] = [
        Path(outline, ink.BLUE, ink.PALE_BLUE),
        segment(low, 92, high, 92, ink.BLUE, 2),
        Box(mean - 3.5, 88.5, 7, 7, ink.INK, radius=3.5),
    ]
    return axes.with_axes(shapes, x, y, axes.round_ticks(x.low, x.high), [])


def profile(states: Floats, probs: Floats) -> Scene:
    """A stem per number; where several share a pixel, the tallest."""
    x, y = Scale(*axes.span(states), 0, _PLOT), Scale(0, 1.08 * probs.max(), 100, 0)
    tallest = np.zeros(_PLOT + 1)
    np.maximum.at(tallest, np.rint(x(states)).astype(int), probs)
    width = max(0.7 * _PLOT / len(states), 1)
    stems = [
        Box(at - width / 2, float(y(tallest[at])), width, 100 - float(y(tallest[at])), ink.BLUE)
        for at in np.flatnonzero(tallest > 1e-3 * probs.max()).tolist()
    ]
    return axes.with_axes(stems, x, y, axes.round_ticks(x.low, x.high), axes.round_ticks(0, y.high, 4))
