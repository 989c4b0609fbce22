"""Inference on models with real variables. Its functions are like those of `single` and `explain`."""

from importlib import import_module
from typing import Any

from bpdsl.arrays import Ints
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.real import gaussian
from bpdsl.inference.real.routing import Route, choose
from bpdsl.inference.results import Assignment, Posterior, Samples
from bpdsl.ir import Queries

_ON_USE = {"infer_batch": "batches", "map_batch": "batches", "explain": "explanation"}


def __getattr__(name: str) -> Any:
    if name not in _ON_USE:
        raise AttributeError(f"module {__name__} has no attribute {name}")
    return getattr(import_module(f"{__name__}.{_ON_USE[name]}"), name)


def infer(engine: Engine, case: Case, asked: Queries | None, options: Options) -> Posterior:
    route = choose(engine, case, options)
    return _answer("infer", route, engine, case, asked, options)  # type: ignore[no-any-return]


def best(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    over: "Ints | None" = None,
    top: int = 1,
) -> Assignment:
    route = choose(engine, case, options, may_be_loopy=over is None)
    return _answer("best", route, engine, case, asked, options, over, top)  # type: ignore[no-any-return]


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    route = choose(engine, case, options, may_be_loopy=False)
    return _answer("sample", route, engine, case, asked, options, count)  # type: ignore[no-any-return]


def _answer(
    task: str, route: Route, engine: Engine, case: Case, asked: Queries | None, options: Options, *more: Any
) -> Any:
    if route.is_gaussian:
        return getattr(gaussian, task)(engine, case, asked, options, *more, route)
    from bpdsl.inference.real.fallback import answer

    return answer(task, route, engine, case, asked, options, *more)
