"""Choosing the method and the engine for a query.

`auto` is exact whenever that fits time and memory, and otherwise the portfolio or belief propagation.
"""

import math
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Bools, Ints, starts
from bpdsl.backends.loops.priors import Unary
from bpdsl.backends.semirings import LOG_SUM
from bpdsl.errors import UsageError
from bpdsl.inference.budget import DEFAULT_SECONDS
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine, is_random
from bpdsl.inference.options import DEFAULTS, Options
from bpdsl.inference.planning import Plan, Task, TooCostly, most_cost, plan_exact
from bpdsl.ir import Queries
from bpdsl.plan.messages import MessageLayout

CLUSTERS, PAIRS, MESSAGES = range(3)  # the engine that answers

_FEW_VARIABLES = 130  # up to which a tree is just another small graph
_MANY_VARIABLES = 20_000  # from which planning clusters costs more than passing messages on a tree
_PORTFOLIO_SIZE = 1.3e6  # per second of work; about a 40 x 40 grid
_STANDING_ENTRIES = 8000
_STANDING_COST = 40_000  # multiplications; up to this, one plan for all evidence beats shrinking it


class Choice(NamedTuple):
    engine: int
    method: str
    reason: str
    plan: Plan | None = None
    is_standing: bool = False  # the plan gives every marginal, whatever was asked
    is_fallback: bool = False  # an exact answer was too costly


def choose(engine: Engine, case: Case, task: Task, options: Options, needs_clusters: str = "") -> Choice:
    """`needs_clusters` names a task that only elimination can do."""
    method = options.method
    name = "elimination" if method == "elimination" else "junction-tree"
    if method == "bp" or options.trace:
        if needs_clusters and not (task.sampled and _is_pair_forest(engine, options)):
            raise UsageError(
                f"{needs_clusters} needs an exact method, not bp" + " or a trace" * options.trace,
                hint="gibbs and importance draw approximate samples" if task.sampled else None,
            )
        if method == "exact" and engine.forest is None:
            raise UsageError("a trace shows belief propagation, which is not exact on this loopy graph")
        is_plain = options.schedule == "auto" and not options.history
        if (
            is_plain
            and _is_pair_forest(engine, options)
            and (task.sampled or len(engine.sizes) > _FEW_VARIABLES)
        ):
            return Choice(PAIRS, "bp", "it was asked for")
        return Choice(MESSAGES, "bp", "it was asked for")

    is_free = method in ("auto", "exact") and options.order == "auto"
    may_pass_twice = (
        is_free and not needs_clusters and not (len(task.maximised) and any(map(is_random, engine.folds)))
    )
    if is_free and len(engine.sizes) > _FEW_VARIABLES:
        if (task.sampled or not needs_clusters) and _is_pair_forest(engine, options):
            return Choice(PAIRS, "bp", "the graph is a tree of pairs")
        if may_pass_twice and _suits_two_passes(engine) and engine.forest is not None:
            return Choice(MESSAGES, "bp", "the graph is a tree")
    if len(task.marginals) and options.order == "auto" and options.memory is None:
        standing = engine.keep("standing plan", lambda: _standing_plan(engine))
        if standing:
            return Choice(CLUSTERS, name, "an exact answer fits", standing, True)

    def refusal_key() -> tuple[bytes, int | None, bool, float]:
        return (
            engine.fingerprint(case, task.marginals, task.maximised, by_pattern=True),
            options.memory,
            task.may_separate,
            most_cost(options),
        )

    may_approximate = method == "auto" and not needs_clusters and options.order == "auto"
    if may_approximate and engine.has_refused and (reason := engine.recall(refusal_key())):
        return Choice(MESSAGES, "bp", reason, is_fallback=True)
    try:
        return Choice(CLUSTERS, name, "an exact answer fits", plan_exact(engine, case, task, options))
    except TooCostly as refusal:
        if may_pass_twice and engine.forest is not None:
            return Choice(MESSAGES, "bp", "the graph is a tree")
        if not may_approximate:
            raise
        key, engine.has_refused = refusal_key(), True
        engine.remember(key, refusal.message, len(key[0]))
        return Choice(MESSAGES, "bp", refusal.message, is_fallback=True)


def suits_portfolio(engine: Engine, options: Options, is_max: bool = False) -> bool:
    """Not a tree, a code or a large graph, and not a query that steers belief propagation."""
    steering = ["schedule", "damping", "stop", "history", "trace", "order"]
    steering += ["tol", "max_iter"] if options.deadline == math.inf else []
    if options.method != "auto" or options.backend not in ("auto", "numba") or options.init != DEFAULTS.init:
        return False
    if any(getattr(options, name) != getattr(DEFAULTS, name) for name in steering):
        return False
    if engine.forest is not None:  # before the layout is built, which a tree may never need
        return False
    seconds = DEFAULT_SECONDS if options.deadline == math.inf else max(options.time_left(), 1.0)
    layout = engine.layout
    size = 200 * layout.edge_count + layout.operations + _chain_entries(engine)
    if size > _PORTFOLIO_SIZE * min(seconds, 100) or (is_max and any(map(is_random, engine.max_groups[1]))):
        return False
    return not engine.keep("is code", lambda: _is_code(layout))


def _is_code(layout: MessageLayout) -> bool:
    """Most of its edges are of parity checks."""
    from bpdsl.backends.loops.structure import PARITY, find_shortcut

    checks = [group for group in layout.groups if find_shortcut(group, LOG_SUM).kind == PARITY]
    return sum(group.scope.size for group in checks) > 0.9 * layout.edge_count


def _chain_entries(engine: Engine) -> int:
    return sum(block.scope.size * len(block.transition) ** 2 for block, _ in engine.folds)


def _is_pair_forest(engine: Engine, options: Options) -> bool:
    return options.backend in ("auto", "numba") and engine.is_pairwise and engine.forest is not None


def _suits_two_passes(engine: Engine) -> bool:
    """A fold's chain costs the square of its running states per input, and its own messages do not."""
    return len(engine.sizes) > _MANY_VARIABLES or _chain_entries(engine) > 10**6


def _standing_plan(engine: Engine) -> Plan | None:
    """For a small model: all the marginals, with the evidence as a vector of weights on each variable."""
    count = len(engine.sizes)
    if count > _FEW_VARIABLES or engine.folds or engine.flat.entries + engine.sizes.sum() > _STANDING_ENTRIES:
        return None
    anything = Case(np.full(count, -1, np.int32), (Unary(np.arange(count), np.empty(0)),))
    try:
        plan = plan_exact(engine, anything, Task(everything(engine)), DEFAULTS, runs=4)
    except TooCostly:
        return None
    return plan if plan.cost <= _STANDING_COST and plan.problem.log_constant > -math.inf else None


def everything(engine: Engine) -> Bools:
    return engine.keep("everything", lambda: np.ones(len(engine.sizes), bool))


def marginal_task(engine: Engine, asked: Queries | None, may_separate: bool = False) -> Task:
    if asked is None:
        return Task(everything(engine))
    wanted = np.zeros(len(engine.sizes), bool)
    wanted[asked.marginals] = True
    for joint in asked.joints:
        wanted[list(joint.variables + joint.given)] = True
    return Task(wanted, may_separate=may_separate and not asked.joints and len(asked.marginals) > 0)


def places(engine: Engine, wanted: Bools) -> Ints:
    """Where each wanted marginal goes in a result, -1 for the others, and then the result's length."""
    if wanted is everything(engine):
        return engine.graph.variables.offsets
    start = starts(engine.sizes * wanted)
    start[:-1][~wanted] = -1
    return start


def best_task(engine: Engine, over: "Ints | None") -> Task:
    if over is None:
        return Task(maximised=everything(engine))
    maximised = np.zeros(len(engine.sizes), bool)
    maximised[over] = True
    return Task(maximised=maximised)
