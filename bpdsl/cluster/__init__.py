"""Queries on a Dask cluster: batches by rows, exact inference by slices, belief propagation by parts."""

from typing import Any

from bpdsl.arrays import Ints
from bpdsl.cluster.local import local_cluster
from bpdsl.cluster.propagation import propagate
from bpdsl.cluster.rows import answer_in_chunks, runner_for
from bpdsl.cluster.session import Session
from bpdsl.cluster.slices import SharedSolver
from bpdsl.inference.batch.outcome import Batch
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import EXACT_METHODS, Options
from bpdsl.inference.results import Assignment, Posterior, Samples
from bpdsl.ir import Queries

__all__ = ["Session", "best", "infer", "infer_batch", "local_cluster", "map_batch", "sample"]


class Cluster(Session):
    """`options.cluster` while a single query runs: the engine asks it for the methods that can be split."""

    solver = SharedSolver
    propagate = staticmethod(propagate)


def infer(engine: Engine, case: Case, asked: Queries | None, options: Options) -> Posterior:
    return _single("infer", engine, case, asked, options)  # type: ignore[no-any-return]


def best(
    engine: Engine,
    case: Case,
    asked: Queries | None,
    options: Options,
    over: "Ints | None" = None,
    top: int = 1,
) -> Assignment:
    return _single("best", engine, case, asked, options, over, top)  # type: ignore[no-any-return]


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    return _single("sample", engine, case, asked, options, count)  # type: ignore[no-any-return]


def infer_batch(batch: Batch, asked: Queries | None, options: Options) -> Posterior:
    return answer_in_chunks("infer_batch", batch, asked, options)  # type: ignore[no-any-return]


def map_batch(batch: Batch, asked: Queries | None, options: Options, over: "Ints | None") -> Assignment:
    return answer_in_chunks("map_batch", batch, asked, options, over)  # type: ignore[no-any-return]


def _single(
    task: str, engine: Engine, case: Case, asked: Queries | None, options: Options, *rest: Any
) -> Any:
    may_split = options.method in ("auto", "bp", *EXACT_METHODS) and not engine.graph.variables.has_reals
    with Cluster(options) as cluster:
        answer = getattr(runner_for(engine, False), task)
        return answer(engine, case, asked, options._replace(cluster=cluster if may_split else None), *rest)
