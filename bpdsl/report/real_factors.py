"""Factors over real variables as formulas, for `check --ir`."""

from collections.abc import Iterator

import numpy as np

from bpdsl.arrays import Array, Floats
from bpdsl.errors import listing
from bpdsl.ir import Variables
from bpdsl.ir.expressions import CONSTANT, VARIABLE
from bpdsl.ir.reals import ExpressionBlock, GaussianBlock, IntervalBlock, RealBlock
from bpdsl.report.listing import list_variables

_LONGEST_TERM = 400  # characters; a term that is used twice at each level would double at each


def factor_lines(variables: Variables, block: RealBlock, count: int) -> Iterator[str]:
    names, labels = list_variables(variables, block.scope[:count].ravel()).names, block.labels()
    for factor in range(count):
        scope = names[factor * block.arity : (factor + 1) * block.arity]
        if isinstance(block, GaussianBlock):
            rows = zip(_own(block.matrix, factor), _own(block.target, factor).tolist(), strict=True)
            residuals = [f"({_linear(row, scope, -target)})" for row, target in rows]
            body = _density(f"{_own(block.log_scale, factor):.6g}", residuals)
        elif isinstance(block, IntervalBlock):
            low, high = _own(block.lower, factor), _own(block.upper, factor)
            body = _linear(_own(block.weights, factor), scope, 0.0)
            body = f"{low:.6g} < " * bool(low > -np.inf) + body + f" < {high:.6g}" * bool(high < np.inf)
        else:
            terms = _terms(block, factor, scope)
            body = _density(terms[block.log_weight], [terms[each] for each in block.residuals])
        yield f"factor {labels[factor]}({listing(scope, len(scope))}) = {body}"


def _own(array: Array, factor: int) -> Array:
    return np.asarray(array[factor if len(array) > 1 else 0])


def _density(log_weight: str, residuals: list[str]) -> str:
    return f"exp({log_weight}{''.join(f' - {each}**2 / 2' for each in residuals)})"


def _linear(weights: Floats, names: list[str], constant: float) -> str:
    terms = [
        (weight, name if abs(weight) == 1 else f"{abs(weight):.6g} * {name}")
        for weight, name in zip(weights.tolist(), names, strict=True)
    ]
    terms.append((constant, f"{abs(constant):.6g}"))
    text = "".join(f" {'-' if weight < 0 else '+'} {term}" for weight, term in terms if weight)
    return "-" * text.startswith(" -") + text[3:] or "0"


def _terms(block: ExpressionBlock, factor: int, scope: list[str]) -> list[str]:
    """Every node as text. A constant that depends on the discrete variables is a list over their states."""
    discrete = ", ".join(name for position, name in enumerate(scope) if position not in block.reals)
    terms: list[str] = []
    for operation, operands in block.nodes:
        if operation == VARIABLE:
            term = scope[block.reals[operands[0]]]
        elif operation == CONSTANT:
            values = [f"{value:.6g}" for value in _own(block.constants[operands[0]], factor).tolist()]
            term = values[0] if len(values) == 1 else f"[{listing(values)}][{discrete}]"
        elif operation.isalnum():
            term = f"{operation}({', '.join(terms[each] for each in operands)})"
        else:
            term = f"({terms[operands[0]]} {operation} {terms[operands[1]]})"
        terms.append(term if len(term) <= _LONGEST_TERM else term[:_LONGEST_TERM] + " ...")
    return terms
