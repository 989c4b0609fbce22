"""Exact answers for many rows at once, with the rows as the innermost axis of one program."""

import math
import threading
from collections.abc import Callable

import numpy as np

from bpdsl.arrays import Floats
from bpdsl.backends.loops.priors import Unary
from bpdsl.backends.registry import choose_backend
from bpdsl.backends.semirings import Ring
from bpdsl.inference import choice, passes
from bpdsl.inference.batch.outcome import Outcome
from bpdsl.inference.case import Case, Rows, impossible
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.planning import Plan, Task, TooCostly, plan_exact
from bpdsl.inference.results import Run
from bpdsl.threads import share

_FEWEST_ROWS = 6  # that repay a plan of their own
_MOST_TILE_ENTRIES = 2**25


def shared_plan(
    engine: Engine, rows: Rows, task: Task, options: Options, first: choice.Choice | None
) -> tuple[Plan | None, int]:
    """A plan with an axis over rows, and that axis's length, where it beats shrinking each row's query."""
    if not first or first.engine == choice.MESSAGES or rows.length < _FEWEST_ROWS or options.method == "bp":
        return None, 0
    if first.engine == choice.PAIRS and len(engine.sizes) > 1000:
        return None, 0
    varies = (rows.observed != rows.observed[0]).any(axis=0)
    case = Case(
        np.where(varies, -1, rows.observed[0]), (*rows.soft, Unary(np.flatnonzero(varies), np.empty(0)))
    )
    own = first.plan.cost if first.plan else 0.0
    tile = choose_backend(options.backend, 0.0, options.device).tile_entries
    runs, options = min(1 << rows.length.bit_length(), tile // 32), options._replace(method="auto")
    try:
        entries = plan_exact(engine, case, task, options, rows=2).program.memory // 2 + 1
        room = min(tile, options.memory // 64) if options.memory else tile
        lanes = min(max(room // entries, 32), tile // 256, runs) // 8 * 8
        if entries * lanes > max(_MOST_TILE_ENTRIES, tile):
            return None, 0
        plan = plan_exact(engine, case, task, options, rows=lanes, runs=runs // lanes // 4 + 1)
    except TooCostly:
        return None, 0
    # In multiplications along the rows, which vectorise: a query's overhead, its planning and its arithmetic.
    alone = 4e5 + 8e3 * len(engine.sizes) + 3 * own
    if plan.problem.log_constant == -math.inf or plan.cost / lanes > alone:
        return None, 0
    return plan, lanes


def in_tiles(
    engine: Engine,
    rows: Rows,
    options: Options,
    plan: Plan,
    lanes: int,
    outcome: Outcome,
    ring: Ring | None,
    read: Callable[[passes.Pass, int, int], None],
) -> None:
    tiles = -(-rows.length // lanes)
    backend = passes.backend_for(plan, options, tiles)
    workspaces: dict[int, Floats] = {}  # one per thread, since memory is costly to touch for the first time

    def run(tile: int) -> None:
        first, last = tile * lanes, min(tile * lanes + lanes, rows.length)
        observed, soft = rows.part(first, last)
        work = workspaces.setdefault(threading.get_ident(), np.empty(plan.program.memory))

        def compute(ring: Ring) -> None:
            read(
                passes.run_program(engine, plan, ring, backend, observed, soft, options.threads, lanes, work),
                first,
                last,
            )

        compute(ring) if ring else passes.safely(compute)
        if options.progress:
            options.progress(last, rows.length)

    is_serial = backend.has_own_threads or (options.memory and 2 * plan.bytes > options.memory)
    share(run, tiles, 1 if is_serial else options.threads)
    outcome.note(Run("elimination" if options.method == "elimination" else "junction-tree", backend.name))
    outcome.log_z_kinds.add("exact")
    for row in np.flatnonzero(outcome.pending & np.isneginf(outcome.log_value)).tolist():
        outcome.errors[row] = impossible(engine.graph, rows.case(row)).message
    outcome.pending[:] = False
