"""A batch over a model's data: as evidence beside one shared graph, or else as a graph per row."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from bpdsl.arrays import Array
from bpdsl.backends.loops.priors import Unary
from bpdsl.errors import DataError
from bpdsl.inference.batch.outcome import Batch
from bpdsl.inference.case import Case, Rows, read_rows, row_count
from bpdsl.inference.engine import Engine
from bpdsl.ir import FactorGraph, Variables

_UNSAID = -3  # in place of the evidence that a row's own graph will bring


class Compiled(Protocol):
    """What this needs of a compiled model."""

    graph: FactorGraph

    def with_data(self, data: Mapping[str, Any]) -> "Compiled": ...

    def lower_rows(self, rows: Mapping[str, Array]) -> Any: ...


def rows_over_data(
    engine: Engine,
    program: Compiled,
    evidence: Mapping[str, Any] | None,
    likelihood: Mapping[str, Any] | None,
    data: Mapping[str, Any],
) -> Batch:
    columns = {name: _by_row(values) for name, values in data.items()}
    count = row_count(columns)
    unsaid = np.full((1, len(engine.sizes)), _UNSAID, np.int32)
    said = read_rows(engine.graph, evidence, likelihood, count, unsaid)
    lowered = None if engine.graph.variables.has_reals else program.lower_rows(columns)
    whole_row = partial(_whole_row, program, columns, said)
    if lowered is None:
        return Batch(engine, said, whole_row, False)
    shared = engine.keep(("shared", frozenset(data)), lambda: Engine(lowered.graph))
    observed = read_rows(shared.graph, evidence, None, count, lowered.observed).observed
    soft = (
        Unary(ids.astype(np.int32), np.ascontiguousarray(logs), True) for ids, logs in lowered.log_likelihood
    )
    return Batch(
        shared, Rows(count, observed, (*said.soft, *soft), lowered.log_constant, said.errors), whole_row
    )


def _whole_row(program: Compiled, columns: Mapping[str, Array], said: Rows, row: int) -> tuple[Engine, Case]:
    graph = program.with_data({name: column[row] for name, column in columns.items()}).graph
    if _signature(graph.variables) != _signature(program.graph.variables):
        raise DataError("this row's data gives the model other variables or states than its own data does")
    case, observed, values = said.case(row), graph.observed.copy(), graph.values.copy()
    given = np.flatnonzero(case.observed != _UNSAID)
    observed[given] = case.observed[given]
    if case.values is not None:
        values[given] = case.values[given]
    return Engine(graph), Case(observed, case.soft, None if case.values is None else values)


def _by_row(values: Any) -> Array:
    try:
        array = np.array(values, subok=True)  # keeps a mask
        return np.array(values, object) if array.dtype.kind in "US" else array
    except ValueError:  # ragged
        return np.fromiter(values, object)


def _signature(variables: Variables) -> Sequence[object]:
    return [(group.name, group.domain, group.axes) for group in variables]
