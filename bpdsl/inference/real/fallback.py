"""`auto` between ep and particles: where the first gives no good answer, the other is tried."""

from importlib import import_module
from typing import Any

from bpdsl.errors import BpdslError, ImpossibleEvidence, ModelError
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.real.ep.propagation import SITES_HELD
from bpdsl.inference.real.ep.suitability import count_edges
from bpdsl.inference.real.particles.population import NoPosterior
from bpdsl.inference.real.routing import MATCHED, Route
from bpdsl.ir import Queries

_MOST_EDGES = 20_000  # past these, particles would take minutes to improve on an answer of ep


def answer(
    task: str, route: Route, engine: Engine, case: Case, asked: Queries | None, options: Options, *more: Any
) -> Any:
    """If both fail, the first outcome stands, unless particles suggest that there is no posterior."""

    def by(method: str, *reasons: str) -> Any:
        result = getattr(import_module(f"{__package__}.{method}"), task)(engine, case, asked, options, *more)
        for reason in reversed(reasons):
            result.run = result.run.because(reason, first=True)
        return result

    if options.method != "auto":
        return by(route.method)
    other, caveat = ("particles", "") if route.method == "ep" else ("ep", MATCHED)
    first = refusal = None
    try:
        first = by(route.method, route.reason)
    except ImpossibleEvidence:
        raise
    except BpdslError as error:
        if isinstance(error, ModelError) and route.method == "particles":
            raise
        refusal, why = error, f"{route.method} gave no answer: {error.message}"
    else:
        is_doubtful = first.failed or SITES_HELD in first.reason
        if not is_doubtful or options.time_left() <= 0 or count_edges(route.given) > _MOST_EDGES:
            return first
        why = f"{route.method} did not converge: {first.stop_reason}" if first.failed else SITES_HELD
    try:
        second = by(other, why, caveat)
    except BpdslError as error:
        if first is None:
            is_better = isinstance(error, ModelError | ImpossibleEvidence) or (
                isinstance(error, NoPosterior) and not isinstance(refusal, ModelError)
            )
            raise (error if is_better or refusal is None else refusal) from None
        if first.failed and isinstance(error, NoPosterior | ImpossibleEvidence):
            raise
        return first
    if second.failed and isinstance(refusal, NoPosterior | ModelError):
        raise refusal
    return first if second.failed and first is not None else second
