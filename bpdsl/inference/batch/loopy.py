"""A batch of loopy runs with no Python between the rows. Each row stops when it has converged."""

import numpy as np

from bpdsl.arrays import Floats, Ints
from bpdsl.backends.loops.beliefs import INEXACT
from bpdsl.backends.protocol import CONVERGED, LOST, RUNNING, RowResults, RowRuns
from bpdsl.backends.registry import require
from bpdsl.backends.semirings import LOG_SUM, SCALED
from bpdsl.inference import bp, convergence
from bpdsl.inference.batch.outcome import Outcome
from bpdsl.inference.case import Rows
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.results import Run
from bpdsl.limits import require_memory
from bpdsl.threads import CORES, share

_LONGEST_ROW = 2e10  # operations; a longer run goes by itself, where Ctrl-C can reach it


def propagate_rows(
    engine: Engine, rows: Rows, options: Options, outcome: Outcome, entries: "Ints | slice", beliefs: Floats
) -> None:
    """Leaves pending the rows that need more: another schedule, logs, a clock, or a choice of method."""
    layout, stage = engine.layout, convergence.first_stage(options, False)
    sweeps = convergence.first_judgement(options)
    if options.method != "bp" and len(rows.observed) > 1:
        patterns = engine.evidence_pattern(rows.observed)
        if (patterns != patterns[0]).any():
            return
    is_plain = (
        stage.schedule == "parallel"
        and options.init == "uniform"
        and options.time_limit is None
        and layout.operations * sweeps < _LONGEST_ROW
    )
    if not is_plain:
        return
    backend = bp.backend_for(layout, options, rows.length)
    require(backend, "bp", LOG_SUM, bool(engine.folds))
    step, threads = backend.rows_at_once(layout, options.memory), min(options.threads or CORES, CORES)
    if not step:
        return
    if backend.name == "numba":
        step = max(min(step, rows.length // (4 * CORES)), 1)
    else:
        threads = 1
    require_memory("belief propagation", backend.host_bytes(layout) * threads, options.memory)
    ring, until = SCALED if backend.scales(layout) else LOG_SUM, convergence.until(options, layout)
    status, finished = np.empty(rows.length, np.int64), []

    def run(chunk: int) -> None:
        first, last = chunk * step, min(chunk * step + step, rows.length)
        observed, soft = rows.part(first, last)
        weights = engine.priors(ring, soft)
        own = (
            beliefs[first:last]
            if isinstance(entries, slice)
            else np.empty((last - first, weights.values.shape[1]))
        )
        results = RowResults(
            own, outcome.log_value[first:last], outcome.iterations[first:last], status[first:last]
        )
        runs = RowRuns(weights.values, observed, stage.damping, sweeps, until)
        backend.sweep_rows(layout, ring, runs, results, options.threads)
        results.log_z[...] += weights.log_scale + layout.log_scale
        if ring is SCALED and own.min(initial=1.0) <= INEXACT:
            own[own <= INEXACT] = 0.0
        if not isinstance(entries, slice):
            beliefs[first:last] = own[:, entries]
        finished.append(last - first)
        if options.progress:
            options.progress(sum(finished), rows.length)

    share(run, -(-rows.length // step), threads)
    status[~np.isfinite(outcome.log_value)] = LOST
    reasons = dict(convergence.FINISHED)
    if sweeps == options.max_iter:
        reasons[RUNNING] = convergence.MAX_ITER
    for code, reason in reasons.items():
        done = outcome.pending & (status == code)
        if done.any():
            outcome.note(
                Run("bp", backend.name, stop_reason=reason, failed=code == RUNNING and options.tol > 0)
            )
            outcome.log_z_kinds.add("estimate")
            outcome.exact[done] = outcome.pending[done] = False
            outcome.converged[done] = code == CONVERGED
