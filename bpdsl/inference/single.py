"""Answering one query with the engine that was chosen for it."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bpdsl import jit
from bpdsl.arrays import Ints
from bpdsl.errors import UsageError
from bpdsl.inference.case import Case
from bpdsl.inference.choice import CLUSTERS, PAIRS, best_task, choose, marginal_task, places
from bpdsl.inference.engine import Engine
from bpdsl.inference.exact import Solver
from bpdsl.inference.exact_details import ExactDetails
from bpdsl.inference.methods import by_name
from bpdsl.inference.options import Options
from bpdsl.inference.planning import Task, TooCostly
from bpdsl.inference.results import Assignment, Beliefs, Posterior, Run, Samples
from bpdsl.ir import Queries
from bpdsl.limits import require_memory

if TYPE_CHECKING:
    from bpdsl.inference.bp import Propagation
    from bpdsl.inference.trees import PairForest


def infer(
    engine: Engine, case: Case, asked: Queries | None, options: Options, log_z_can_wait: bool = True
) -> Posterior:
    if method := by_name(options.method, "infer"):
        return method(engine, case, asked, options)  # type: ignore[no-any-return]
    graph, task = engine.graph, marginal_task(engine, asked, log_z_can_wait)
    chosen, start = choose(engine, case, task, options), graph.variables.offsets
    if chosen.engine == CLUSTERS:
        solver = Solver(engine, case, task, options, chosen.plan)
        start = start if chosen.is_standing else places(engine, task.marginals)
        values, log_z = solver.marginals(start)
        log_z_or_later = partial(_whole_log_z, engine, case, options) if solver.plan.is_partial else log_z
        run, details = Run(chosen.method, solver.backend.name), ExactDetails(engine, case, options)
        return Posterior(graph, run, case.observed, asked, Beliefs(values, start), log_z_or_later, details)
    if chosen.engine == PAIRS:
        values, log_z = _pair_forest(engine, case, options).marginals()
        run = _with_trace(_on_loops(), engine, case, options, False)
        details = ExactDetails(engine, case, options._replace(method="exact", trace=False))
        return Posterior(graph, run, case.observed, asked, Beliefs(values, start, True), log_z, details)
    from bpdsl.inference.bp_details import PropagationDetails

    done = _propagate(engine, case, options, False)
    run, beliefs = _with_trace(done.run, engine, case, options, False), Beliefs(done.probabilities(), start)
    return Posterior(
        graph, run, case.observed, asked, beliefs, partial(_bethe, done), PropagationDetails(done)
    )


def best(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    over: "Ints | None" = None,
    top: int = 1,
) -> Assignment:
    if method := by_name(options.method, "best"):
        if over is not None or top > 1:
            raise UsageError(f"{'top' if top > 1 else 'over'} needs an exact method, not {options.method}")
        return method(engine, case, asked, options)  # type: ignore[no-any-return]
    task = best_task(engine, over)
    chosen = choose(engine, case, task, options, "top" if top > 1 else "" if over is None else "over")
    if chosen.engine == CLUSTERS:
        solver = Solver(engine, case, task, options, chosen.plan)
        found, run = solver.best(top), Run(chosen.method, solver.backend.name)
    elif chosen.engine == PAIRS:
        found, run = [_pair_forest(engine, case, options).best()], _on_loops()
    else:
        done = _propagate(engine, case, options, True)
        assert done.best is not None
        zeros, log_score, codes = done.best
        found, run = [(-math.inf if zeros else log_score, codes)], done.run
        if zeros:
            reason = "no possible assignment found" + (f"; {run.stop_reason}" if run.failed else "")
            run = run._replace(exact=False, failed=True, stop_reason=reason)
    if over is not None:
        has_state = task.maximised | (case.observed >= 0)
        found = [(log_score, np.where(has_state, codes, -1)) for log_score, codes in found]
    solution = partial(
        Assignment, engine.graph, _with_trace(run, engine, case, options, True), case.observed, asked
    )
    runners_up = [solution(codes, log_score, over) for log_score, codes in found[1:]]
    return solution(found[0][1], found[0][0], over, runners_up)


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    require_memory(f"drawing {count:,} samples", 4.0 * count * (len(engine.sizes) + 4), options.memory)
    if method := by_name(options.method, "sample"):
        return method(engine, case, asked, options, count)  # type: ignore[no-any-return]
    task, random = Task(sampled=True), np.random.default_rng(options.seed)
    chosen = choose(engine, case, task, options, "sampling")
    if chosen.engine == PAIRS:
        codes, run = _pair_forest(engine, case, options).sample(count, random), _on_loops()
    else:
        solver = Solver(engine, case, task, options, chosen.plan)
        codes, run = solver.sample(count, random), Run(chosen.method, solver.backend.name)
    return Samples(engine.graph, run, case.observed, asked, codes)


def _pair_forest(engine: Engine, case: Case, options: Options) -> "PairForest":
    from bpdsl.inference.trees import PairForest

    return PairForest(engine, case, options)


def _propagate(engine: Engine, case: Case, options: Options, is_max: bool) -> "Propagation":
    from bpdsl.inference.bp import propagate

    # Where a tree was the reason to pass messages, they take their two passes whatever the schedule.
    if options.method != "bp" and not options.trace and engine.forest is not None:
        options = options._replace(schedule="auto")
    return propagate(engine, case, options, is_max)


def _on_loops() -> Run:
    return Run("bp", "numba" if jit.compiled else "numpy")


def _with_trace(run: Run, engine: Engine, case: Case, options: Options, is_max: bool) -> Run:
    if not options.trace or run.trace is not None:
        return run
    from bpdsl.inference.trace import tree_trace

    return run._replace(trace=tree_trace(engine, case, options.root, is_max))


def _bethe(done: "Propagation") -> tuple[float, bool]:
    return done.log_z(), done.run.exact


def _whole_log_z(engine: Engine, case: Case, options: Options) -> tuple[float | None, bool]:
    """With the separated parts. It is an estimate, or unknown, where those are too large."""
    try:
        whole = infer(engine, case, Queries(np.empty(0, np.int64)), options)
    except TooCostly:
        return None, False
    return (None, False) if whole.failed else (whole.log_z, whole.exact)
