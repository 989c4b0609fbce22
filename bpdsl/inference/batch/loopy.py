"""A batch of loopy runs with no Python between the rows. Each row stops when it has converged."""

import numpy as np

from bpdsl.arrays import Floats, Ints
from bpdsl.backends.loops.beliefs import INEXACT
from bpdsl.backends.loops.rows import RowResults, sweep_rows
from bpdsl.backends.loops.sweeper import NO_WAVES, shortcuts_of
from bpdsl.backends.protocol import CONVERGED, LOST, RUNNING
from bpdsl.backends.semirings import SCALED
from bpdsl.inference import bp, convergence
from bpdsl.inference.batch.outcome import Outcome
from bpdsl.inference.case import Rows
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.results import Run
from bpdsl.limits import require_memory
from bpdsl.threads import CORES, share

_CALL_OPERATIONS = 2e6  # per sweep, over the rows of one call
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
    if not is_plain or bp.backend_for(layout, options, rows.length).name != "numba":
        return
    require_memory("belief propagation", layout.bytes * min(options.threads or CORES, CORES), options.memory)
    network, shortcuts = layout.network, shortcuts_of(layout, SCALED)[0]
    until = convergence.until(options, layout)
    step = int(
        max(
            min(_CALL_OPERATIONS // (layout.operations + len(layout.sizes) + 1), rows.length // (4 * CORES)),
            1,
        )
    )
    status, finished = np.empty(rows.length, np.int64), []

    def run(chunk: int) -> None:
        first, last = chunk * step, min(chunk * step + step, rows.length)
        observed, soft = rows.part(first, last)
        weights = engine.priors(SCALED, soft)
        own = (
            beliefs[first:last]
            if isinstance(entries, slice)
            else np.empty((last - first, weights.values.shape[1]))
        )
        results = RowResults(
            own, outcome.log_value[first:last], outcome.iterations[first:last], status[first:last]
        )
        sweep_rows(
            SCALED,
            network,
            shortcuts,
            NO_WAVES,
            layout.entries,
            weights.values,
            observed,
            stage.damping,
            sweeps,
            until,
            results,
        )
        results.log_z[...] += weights.log_scale + layout.log_scale
        if own.min(initial=1.0) <= INEXACT:
            own[own <= INEXACT] = 0.0
        if not isinstance(entries, slice):
            beliefs[first:last] = own[:, entries]
        finished.append(last - first)
        if options.progress:
            options.progress(sum(finished), rows.length)

    share(run, -(-rows.length // step), options.threads)
    status[~np.isfinite(outcome.log_value)] = LOST
    reasons = dict(convergence.FINISHED)
    if sweeps == options.max_iter:
        reasons[RUNNING] = convergence.MAX_ITER
    for code, reason in reasons.items():
        done = outcome.pending & (status == code)
        if done.any():
            outcome.note(Run("bp", "numba", stop_reason=reason, failed=code == RUNNING and options.tol > 0))
            outcome.log_z_kinds.add("estimate")
            outcome.exact[done] = outcome.pending[done] = False
            outcome.converged[done] = code == CONVERGED
