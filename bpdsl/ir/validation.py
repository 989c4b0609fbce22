"""Checking a graph that was built by hand. The compiler and the readers check their own input."""

import math

import numpy as np

from bpdsl.arrays import Array, Bools, Floats
from bpdsl.errors import ModelError, listing
from bpdsl.ir.blocks import BaseBlock, Block, FoldBlock, TableBlock
from bpdsl.ir.cycles import find_cycle
from bpdsl.ir.expressions import CONSTANT, OPERATIONS, VARIABLE, operand_count
from bpdsl.ir.graph import FactorGraph
from bpdsl.ir.reals import BaseRealBlock, ExpressionBlock, GaussianBlock, IntervalBlock, RealBlock

_ROW_TOLERANCE = 1e-9


def validate(graph: FactorGraph) -> None:
    if not isinstance(graph, FactorGraph):
        raise ModelError(
            "a Model is made from a FactorGraph", hint="bpdsl.load reads a file, and bpdsl.compile text"
        )
    variables = graph.variables
    if graph.observed.shape != variables.sizes.shape or not _within(graph.observed + 1, variables.sizes + 1):
        raise ModelError("observed must hold, for each variable, the position of a state or -1")
    _check_values(graph)
    blocks: tuple[Block | RealBlock, ...] = (*graph.blocks, *graph.real_blocks)
    for number, block in enumerate(blocks):
        is_placed = isinstance(block, BaseRealBlock) == (number >= len(graph.blocks))
        _require(block, is_placed, "the wrong place: real blocks, and only they, go in real_blocks")
        _require(block, _within(block.scope, variables.count), "a variable that the graph lacks")
        _require(
            block, isinstance(block.name, str) or len(block.name) == len(block), "the wrong number of names"
        )
        sizes = variables.sizes[block.scope]
        if isinstance(block, BaseRealBlock):
            _check_real(block, variables.is_real[block.scope], sizes)
            continue
        has_reals = variables.has_reals and variables.is_real[block.scope].any()
        _require(block, not has_reals, "a real variable, which only a real block may have")
        if isinstance(block, TableBlock):
            _check_table(block, sizes)
        else:
            _check_fold(block, sizes)
    families = graph.families()
    parents_of = np.bincount(np.concatenate([[0], *(scope[:, -1] + 1 for scope in families)]))[1:]
    if parents_of.max(initial=0) > 1:
        raise ModelError(
            f"{variables.label(int(parents_of.argmax()))} is the child of two conditional factors"
        )
    if cycle := find_cycle(families, variables.count):
        raise ModelError(f"the conditional factors form a cycle: {listing(map(variables.label, cycle))}")


def _check_values(graph: FactorGraph) -> None:
    variables, values = graph.variables, graph.values
    if variables.has_reals or values.size:
        given = variables.is_real & (graph.observed >= 0)
        fits = values.shape == given.shape and np.where(given, np.isfinite(values), np.isnan(values)).all()
        if not fits or graph.observed[given].any():
            raise ModelError(
                "values must hold a number for each observed real variable, and NaN for every other",
                hint="an observed real variable has 0 in observed",
            )


def _check_real(block: RealBlock, is_real: Bools, sizes: Array) -> None:
    _require(block, 0 <= block.children <= block.arity, "more children than variables")
    if isinstance(block, ExpressionBlock):
        return _check_expression(block, is_real, sizes)
    _require(block, block.arity and is_real.all(), "a discrete variable, or no variable")
    if isinstance(block, GaussianBlock):
        rows = block.matrix.shape[1:2]
        arrays = (block.matrix, (*rows, block.arity)), (block.target, rows), (block.log_scale, ())
        is_valid = all(np.isfinite(array).all() for array, _ in arrays)
    else:
        arrays = (block.weights, (block.arity,)), (block.lower, ()), (block.upper, ())
        is_valid = bool(np.isfinite(block.weights).all())
    fits = all(array.shape in ((1, *shape), (len(block), *shape)) for array, shape in arrays)
    _require(block, fits, "arrays whose shapes do not fit its scope or each other")
    _require(block, is_valid, "an infinite or NaN entry")
    if isinstance(block, IntervalBlock):
        _require(block, (block.lower < block.upper).all(), "a lower end that is not below its upper end")
    return None


def _check_expression(block: ExpressionBlock, is_real: Bools, sizes: Array) -> None:
    fits = (is_real == is_real[0]).all() and sorted(block.reals) == np.flatnonzero(is_real[0]).tolist()
    _require(block, fits and block.reals, "`reals` that are not the positions of its real variables")
    _require(block, (sizes == sizes[0]).all(), "factors whose variables differ in their numbers of states")
    assignments = math.prod(sizes[0, ~is_real[0]].tolist())
    for constant in block.constants:
        fits = (
            constant.ndim == 2 and len(constant) in (1, len(block)) and constant.shape[1] in (1, assignments)
        )
        _require(block, fits, f"a constant of shape {constant.shape}, not (factors, assignments)")
    leaves = {VARIABLE: len(block.reals), CONSTANT: len(block.constants)}
    for number, (operation, operands) in enumerate(block.nodes):
        _require(block, operation in leaves or operation in OPERATIONS, f"the unknown operation {operation}")
        fits = len(operands) == operand_count(operation)
        _require(
            block,
            fits and all(0 <= each < leaves.get(operation, number) for each in operands),
            f"wrong operands in node {number}",
        )
    results = np.array([block.log_weight, *block.residuals])
    _require(block, _within(results, len(block.nodes)), "a log_weight or a residual that is no node")


def _check_table(block: TableBlock, sizes: Array) -> None:
    values = block.values
    fits = values.ndim == block.arity + 1 and (sizes == block.shape).all()
    _require(
        block, fits, f"values of shape {values.shape}, where its scope needs (tables, {listing(sizes[0])})"
    )
    if block.which is None:
        _require(block, len(values) in (1, len(block)), f"{len(values)} tables for {len(block)} factors")
    else:
        _require(
            block, block.which.shape == (len(block),) and _within(block.which, len(values)), "a bad `which`"
        )
    _check_numbers(block, values, block.is_log)
    if block.conditional:
        sums = (np.exp(np.minimum(values, 1.0)) if block.is_log else values).sum(axis=-1)
        _require(
            block,
            block.arity and (abs(sums - 1) <= _ROW_TOLERANCE).all(),
            "a conditional row that does not sum to 1",
        )


def _check_fold(block: FoldBlock, sizes: Array) -> None:
    symbols, final, transition = block.symbols, block.log_final, block.transition
    weights = np.ones(symbols.shape) if block.weights is None else block.weights
    fits = (
        symbols.ndim == 4
        and transition.ndim == 2
        and final.ndim in (2, 3)
        and symbols.shape[1] == block.inputs > 0
        and symbols.shape[2] >= sizes[:, : block.inputs].max()
        and weights.shape[1:] == symbols.shape[1:]
        and final.shape[1] == len(transition)
        and (sizes[:, block.inputs :] == final.shape[2:]).all()
        and all(len(array) in (1, len(block)) for array in (symbols, weights, final))
    )
    _require(block, fits, "arrays whose shapes do not fit its scope or each other")
    in_range = _within(symbols, transition.shape[1]) and _within(transition, len(transition))
    _require(block, in_range, "a symbol or a running state out of range")
    _check_numbers(block, weights, False)
    _check_numbers(block, final, True)
    _require(block, block.has_output or not block.conditional, "no output to be the child of its inputs")


def _check_numbers(block: Block, values: Floats, is_log: bool) -> None:
    _require(
        block, (values < np.inf).all() and (is_log or values.min() >= 0), "a negative, infinite or NaN entry"
    )


def _within(indices: Array, bound: "int | Array") -> bool:
    return bool(((indices >= 0) & (indices < bound)).all())


def _require(block: BaseBlock, holds: object, fault: str) -> None:
    if not holds:
        raise ModelError(f"the block {block.title} has {fault}")
