"""One mode by Levenberg-Marquardt, and the Gaussian of the model made linear there."""

import math
from typing import Any

import numpy as np

from bpdsl.arrays import Floats
from bpdsl.errors import ModelError
from bpdsl.inference.convergence import MAX_ITER, TIME_LIMIT
from bpdsl.inference.options import Options
from bpdsl.inference.real.cholesky import log_scale_of
from bpdsl.inference.real.conditioning import Conditioned
from bpdsl.inference.real.least_squares import Linearisation, Squares
from bpdsl.inference.real.solver import ROUGH_INFLATION, Improper, Solution, solve, unanchored
from bpdsl.inference.real.starts import starting_point
from bpdsl.inference.results import Run, Sweep
from bpdsl.ir import FactorGraph
from bpdsl.plan.sparse import SparsePlan

_LEAST_DAMPING, _MOST_DAMPING = 1e-13, 1e16  # as shares of the precision's diagonal
_NUDGE = 1e-3  # standard deviations


def linearise(
    graph: FactorGraph, given: Conditioned, plan: SparsePlan, options: Options
) -> tuple[Solution, Run]:
    curved: Any = given.others
    squares = Squares(plan, given.free, given.gaussians, curved)
    with np.errstate(all="ignore"):
        start = _nudged(squares, starting_point(graph, squares, given.point, options))
        here, reason, history = _descend(squares, start, options)
    log_peak = log_scale_of(here.blocks) - here.cost
    try:
        solution = solve(plan, here.blocks, here.point, inflation=ROUGH_INFLATION, log_peak=log_peak)
    except Improper as improper:
        raise unanchored(graph, improper.variable, " about the point that was found") from None
    converged = reason == "converged"
    failed = not converged and options.tol > 0
    return solution, Run(
        "linearised", "", False, converged, len(history), reason, failed, history if options.history else None
    )


def _nudged(squares: Squares, point: Floats) -> Linearisation:
    """A start is often special: a saddle by symmetry, or the tip of a distance."""
    scales = squares.scales(squares.precision(squares.at(point, True)))
    nudge = _NUDGE * np.sin(1.0 + np.arange(len(scales)) ** 2.0) / np.sqrt(scales)
    for step in (nudge, np.abs(nudge), 0 * nudge):
        here = squares.at(squares.moved(point, step))
        if here.cost < math.inf:
            return here
    hint = "give starting values with init"
    for block in here.blocks[len(squares.linear) :]:
        if not np.isfinite(block.matrix.sum() + block.target.sum()):
            raise ModelError(
                f"the factor {block.title} is not defined at the starting values", block.location, hint
            )
    raise ModelError("the model's numbers are too large at the starting values", hint=hint)


def _descend(
    squares: Squares, here: Linearisation, options: Options
) -> tuple[Linearisation, str, list[Sweep]]:
    """An iteration is a step that lowers the cost. It has converged when an undamped one would gain only `tol`."""
    history: list[Sweep] = []
    damping, reason = _LEAST_DAMPING, ""
    while not reason:
        precision = squares.precision(here)
        scales, enough, growth = (
            squares.scales(precision),
            options.tol * max(here.cost, 1.0) + here.rounding,
            4.0,
        )
        while True:
            step = squares.step(here, precision, damping * scales)
            if step is not None:
                promised = float(step @ (here.gradient + damping * scales * step)) / 2
                there = squares.at(squares.moved(here.point, step))
                if there.cost < here.cost or promised <= enough:
                    break
            if damping > _MOST_DAMPING:
                return here, "no step lowers the cost", history
            damping, growth = damping * growth, growth * 2
        gain = max(here.cost - there.cost, 0.0)
        if promised <= enough and options.tol and (damping == _LEAST_DAMPING or not gain or growth > 4):
            reason = "converged"
        damping = max(
            damping * (0.1 if gain > 0.75 * promised else 1 / 3 if gain > 0.25 * promised else 2.0),
            _LEAST_DAMPING,
        )
        here = there if gain else here
        change = promised / max(here.cost, 1.0)
        history.append(Sweep(len(history) + 1, change, change, here.cost - log_scale_of(here.blocks), 0.0))
        if options.progress:
            options.progress(len(history), options.max_iter)
        reason = reason or (
            MAX_ITER if len(history) == options.max_iter else TIME_LIMIT * (options.time_left() <= 0)
        )
    return here, reason, history
