"""Trying harder to be exact, where the first plan was too costly: in the whole graph, or its cheap parts."""

import math

import numpy as np

from bpdsl.inference.budget import Budget
from bpdsl.inference.choice import CLUSTERS, Choice
from bpdsl.inference.chosen import solver_for
from bpdsl.inference.options import Options
from bpdsl.inference.planning import Plan, Task, TooCostly, most_cost, plan_in_order
from bpdsl.inference.wide.shrunk import Shrunk
from bpdsl.plan import order as orders
from bpdsl.plan.reduced import components
from bpdsl.plan.separation import restricted_to
from bpdsl.plan.simplify import FIRST, LAST

_WITHIN_REACH = 300  # a longer search may bring an order's cost down by about this factor
_STEP_SECONDS, _BYTE_SECONDS = 5e-10, 2e-10  # per multiplication, and per byte of new memory
_PRICED = 16  # components that are priced one by one; the smaller ones are priced together


def exact_plan(shrunk: Shrunk, task: Task, budget: Budget, options: Options) -> tuple[Choice, Options]:
    """Also gives the options to run it with, which leave time for an approximation if it is too slow."""
    most = budget.left() / _STEP_SECONDS if budget.is_timed else most_cost(options)
    shrunk.improve_order(budget.share(0.02))
    if shrunk.order.cost < most * _WITHIN_REACH:
        shrunk.improve_order(budget.share(0.2))
    plan = plan_in_order(shrunk.engine, shrunk.problem, shrunk.order, task, options, most)
    if budget.is_timed and _seconds(plan) > 0.8 * budget.left():
        raise TooCostly("an exact answer does not fit the time limit")
    return Choice(
        CLUSTERS, "junction-tree", "a longer search found an order that fits", plan
    ), options.within(0.9)


def _seconds(plan: Plan) -> float:
    slices = math.prod(plan.problem.left[list(plan.cutset)].tolist())
    return plan.cost * _STEP_SECONDS + plan.bytes * slices * _BYTE_SECONDS


def without_cheap_parts(whole: Shrunk, task: Task, options: Options) -> Shrunk:
    """The components that are too costly, with the exact marginals and log Z of the others settled."""
    part = components(whole.edges)
    if not part.any():
        return whole
    part = np.minimum(np.argsort(np.argsort(-np.bincount(part), kind="stable"))[part], _PRICED)
    problems = [restricted_to(whole.problem, part == each) for each in range(part.max() + 1)]
    most = most_cost(options) / 4
    costs = np.array([orders.best_order(problem, most).cost for problem in problems])
    by_cost = np.argsort(costs, kind="stable")
    is_cheap = np.isin(part, by_cost[np.cumsum(costs[by_cost]) <= most])
    if is_cheap.all() or not is_cheap.any():
        return whole
    engine, cheap = whole.engine, restricted_to(whole.problem, is_cheap)
    task = task._replace(marginals=whole.starts()[:-1] >= 0)  # a result lets all of these be read
    try:
        plan = plan_in_order(
            engine, cheap, orders.best_order(cheap, most), task, options, 4 * most, is_partial=True
        )
        values, log_z = solver_for(engine, whole.case, task, options.within(0.4), plan).marginals(
            whole.starts()
        )
    except TooCostly:
        return whole
    rest = restricted_to(whole.problem, ~is_cheap)
    rest = rest._replace(leaves=rest.leaves[rest.leaves[:, LAST] > rest.leaves[:, FIRST]])
    shrunk = Shrunk(engine, whole.case, rest)
    shrunk.settled, shrunk.log_constant = values, log_z
    return shrunk
