"""Running the engine that was chosen for a query."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bpdsl import jit
from bpdsl.arrays import Ints
from bpdsl.inference.case import Case
from bpdsl.inference.choice import CLUSTERS, PAIRS, Choice, choose, marginal_task, places
from bpdsl.inference.engine import Engine
from bpdsl.inference.exact import Solver
from bpdsl.inference.exact_details import ExactDetails
from bpdsl.inference.options import Options
from bpdsl.inference.planning import Plan, Task, TooCostly
from bpdsl.inference.results import NONE_FOUND, Assignment, Beliefs, Posterior, Run, Samples
from bpdsl.ir import Queries

if TYPE_CHECKING:
    from bpdsl.inference.bp import Propagation
    from bpdsl.inference.trees import PairForest


def infer(
    engine: Engine, case: Case, asked: Queries | None, options: Options, task: Task, chosen: Choice
) -> Posterior:
    graph, start = engine.graph, engine.graph.variables.offsets
    if chosen.engine == CLUSTERS:
        solver = solver_for(engine, case, task, options, chosen.plan)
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
    run = _with_trace(done.run.because(chosen.reason * chosen.is_fallback), engine, case, options, False)
    beliefs = Beliefs(done.probabilities(), start)
    return Posterior(
        graph, run, case.observed, asked, beliefs, partial(_bethe, done), PropagationDetails(done)
    )


def best(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    task: Task,
    chosen: Choice,
    over: "Ints | None" = None,
    top: int = 1,
) -> Assignment:
    if chosen.engine == CLUSTERS:
        solver = solver_for(engine, case, task, options, chosen.plan)
        found, run = solver.best(top), Run(chosen.method, solver.backend.name)
    elif chosen.engine == PAIRS:
        found, run = [_pair_forest(engine, case, options).best()], _on_loops()
    else:
        done = _propagate(engine, case, options, True)
        assert done.best is not None
        zeros, log_score, codes = done.best
        found, run = (
            [(-math.inf if zeros else log_score, codes)],
            done.run.because(chosen.reason * chosen.is_fallback),
        )
        if zeros:
            reason = NONE_FOUND + (f"; {run.stop_reason}" if run.failed else "")
            run = run._replace(exact=False, failed=True, stop_reason=reason)
    if over is not None:
        has_state = task.maximised | (case.observed >= 0)
        found = [(log_score, np.where(has_state, codes, -1)) for log_score, codes in found]
    solution = partial(
        Assignment, engine.graph, _with_trace(run, engine, case, options, True), case.observed, asked
    )
    runners_up = [solution(codes, log_score, over) for log_score, codes in found[1:]]
    return solution(found[0][1], found[0][0], over, runners_up)


def sample(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    task: Task,
    chosen: Choice,
    count: int,
) -> Samples:
    random = np.random.default_rng(options.seed)
    if chosen.engine == PAIRS:
        codes, run = _pair_forest(engine, case, options).sample(count, random), _on_loops()
    else:
        solver = solver_for(engine, case, task, options, chosen.plan)
        codes, run = solver.sample(count, random), Run(chosen.method, solver.backend.name)
    return Samples(engine.graph, run, case.observed, asked, codes)


def solver_for(engine: Engine, case: Case, task: Task, options: Options, plan: Plan | None) -> Solver:
    kind: type[Solver] = Solver if options.cluster is None else options.cluster.solver
    return kind(engine, case, task, options, plan)


def _pair_forest(engine: Engine, case: Case, options: Options) -> "PairForest":
    from bpdsl.inference.trees import PairForest

    return PairForest(engine, case, options)


def _propagate(engine: Engine, case: Case, options: Options, is_max: bool) -> "Propagation":
    from bpdsl.inference.bp import propagate

    # Where a tree was the reason to pass messages, they take their two passes whatever the schedule.
    if options.method != "bp" and not options.trace and engine.forest is not None:
        options = options._replace(schedule="auto")
    run = propagate if options.cluster is None else options.cluster.propagate
    return run(engine, case, options, is_max)


def _on_loops() -> Run:
    return Run("bp", jit.backend_name())


def _with_trace(run: Run, engine: Engine, case: Case, options: Options, is_max: bool) -> Run:
    if not options.trace or run.trace is not None:
        return run
    from bpdsl.inference.trace import tree_trace

    return run._replace(trace=tree_trace(engine, case, options.root, is_max))


def _bethe(done: "Propagation") -> tuple[float, bool]:
    return done.log_z(), done.run.exact


def _whole_log_z(engine: Engine, case: Case, options: Options) -> tuple[float | None, bool]:
    """With the separated parts. It is an estimate, or unknown, where those are too large."""
    nothing, options = Queries(np.empty(0, np.int64)), options.renewed()
    task = marginal_task(engine, nothing)
    try:
        whole = infer(engine, case, nothing, options, task, choose(engine, case, task, options))
    except TooCostly:
        return None, False
    return (None, False) if whole.failed else (whole.log_z, whole.exact)
