"""Answering one query: by the method that it names, by the engine that suits it, or else by the portfolio."""

import math
from importlib import import_module
from typing import Any

from bpdsl.arrays import Ints
from bpdsl.errors import UsageError
from bpdsl.inference import chosen
from bpdsl.inference.case import Case
from bpdsl.inference.choice import best_task, choose, marginal_task, suits_portfolio
from bpdsl.inference.engine import Engine
from bpdsl.inference.methods import by_name
from bpdsl.inference.options import REAL_METHODS, Options
from bpdsl.inference.planning import Task, TooCostly
from bpdsl.inference.results import Assignment, Posterior, Samples
from bpdsl.ir import Queries
from bpdsl.limits import require_memory


def infer(
    engine: Engine, case: Case, asked: Queries | None, options: Options, *, is_alone: bool = True
) -> Posterior:
    """A query that is not alone is a row of a batch, or the discrete part of a model with reals. It needs
    its log Z at once, and gets the portfolio only under a time limit."""
    answer: Posterior
    if method := _named(options.method, "infer"):
        answer = method(engine, case, asked, options)
    elif options.deadline < math.inf and suits_portfolio(engine, options):
        answer = _portfolio().infer(engine, case, asked, options)
    else:
        task = marginal_task(engine, asked, is_alone)
        choice = choose(engine, case, task, options)
        if choice.is_fallback and is_alone and suits_portfolio(engine, options):
            answer = _portfolio().infer(engine, case, asked, options)
        else:
            answer = chosen.infer(engine, case, asked, options, task, choice)
    return answer


def best(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    over: "Ints | None" = None,
    top: int = 1,
    *,
    is_alone: bool = True,
) -> Assignment:
    answer: Assignment
    needs_clusters = "top" if top > 1 else "" if over is None else "over"
    if method := _named(options.method, "best"):
        if needs_clusters:
            raise UsageError(f"{needs_clusters} needs elimination, not {options.method}")
        answer = method(engine, case, asked, options)
    elif options.deadline < math.inf and not needs_clusters and suits_portfolio(engine, options, is_max=True):
        answer = _portfolio().best(engine, case, asked, options)
    else:
        task = best_task(engine, over)
        choice = choose(engine, case, task, options, needs_clusters)
        if choice.is_fallback and is_alone and suits_portfolio(engine, options, is_max=True):
            answer = _portfolio().best(engine, case, asked, options)
        else:
            answer = chosen.best(engine, case, asked, options, task, choice, over, top)
    return answer


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    require_memory(f"drawing {count:,} samples", 4.0 * count * (len(engine.sizes) + 4), options.memory)
    answer: Samples
    if method := _named(options.method, "sample"):
        answer = method(engine, case, asked, options, count)
    else:
        task = Task(sampled=True)
        try:
            choice = choose(engine, case, task, options, "sampling")
            answer = chosen.sample(engine, case, asked, options, task, choice, count)
        except TooCostly:
            if options.method != "auto" or options.order != "auto":
                raise
            answer = _portfolio().sample(engine, case, asked, options, count)
    return answer


def _named(method: str, task: str) -> Any:
    if method in REAL_METHODS:
        raise UsageError(f"the method {method} is for real variables, and this model has none")
    return by_name(method, task)


def _portfolio() -> Any:
    """Imported when used, to keep a small run's start short."""
    return import_module("bpdsl.inference.portfolio.policy")
