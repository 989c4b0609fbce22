"""Belief propagation between Gaussian factors and scalar variables.

A message is (precision, precision * mean). A factor's residuals have the precision W = I. Integrating out
a variable with the column a and the incoming precision p leaves W - W a a' W / (p + a' W a); what remains
when all but one are gone is the message to that one. p = 0 needs no special case.
"""

import math

from bpdsl import jit
from bpdsl.arrays import Floats, Ints

_NOTHING = 1e-13  # of a column's own precision: what projections leave of it by rounding
_FINEST = 1e-6  # of a mean: the unit of its change, where its sd is smaller still


@jit.kernel
def update(
    scope: Ints,
    matrix: Floats,
    target: Floats,
    messages: Floats,
    beliefs: Floats,
    new_beliefs: Floats,
    damping: float,
    backwards: bool,
) -> tuple[float, float, float]:
    """Send a block's messages (factors, arity, 2). The two sums by variable are one array if in sequence.

    A variable of -1 is left out. Gives the largest and the total change, and the sum of the log
    determinants of the factors' beliefs' precisions.
    """
    rows, arity = matrix.shape[1], scope.shape[1]
    weights, pulled = jit.floats(rows * rows, 0.0), jit.floats(rows, 0.0)
    residual, precision, mean = jit.floats(rows, 0.0), jit.floats(arity, 0.0), jit.floats(arity, 0.0)
    largest = total = log_determinant = 0.0
    for turn in range(len(scope)):
        f = len(scope) - 1 - turn if backwards else turn
        own, last = f if len(matrix) > 1 else 0, -1
        for r in range(rows):
            residual[r] = target[f, r]
        for k in range(arity):
            if scope[f, k] >= 0:
                precision[k], last = max(beliefs[scope[f, k], 0] - messages[f, k, 0], 0.0), k
                shift = beliefs[scope[f, k], 1] - messages[f, k, 1]
                mean[k] = shift / precision[k] if precision[k] > 0 else 0.0
                for r in range(rows):
                    residual[r] -= matrix[own, r, k] * mean[k]
        for k in range(arity):
            v = scope[f, k]
            if v < 0:
                continue
            for i in range(rows * rows):
                weights[i] = 0.0
            for r in range(rows):
                weights[r * rows + r] = 1.0
            for j in range(arity):
                if j != k and scope[f, j] >= 0:
                    pivot = precision[j] + _pull(weights, matrix, own, j, pulled)
                    if k == last:
                        log_determinant += _log(pivot)
                    if pivot > 0 and rows == 1:
                        weights[0] *= precision[j] / pivot
                    elif pivot > 0:
                        for r in range(rows):
                            for s in range(rows):
                                weights[r * rows + s] -= pulled[r] * pulled[s] / pivot
            sent = _pull(weights, matrix, own, k, pulled)
            shift = sent * mean[k]
            for r in range(rows if sent else 0):
                shift += pulled[r] * residual[r]
            whole = precision[k] + sent
            if k == last:
                log_determinant += _log(whole)
            sent, shift = sent - messages[f, k, 0], shift - messages[f, k, 1]
            if whole > 0:
                centre = (beliefs[v, 1] + shift) / whole
                unit = math.sqrt(whole) + _FINEST * abs(centre) * whole
                change = max(abs(sent) / whole, abs(shift - sent * centre) / unit)
                largest, total = max(largest, change), total + change
            messages[f, k, 0] += (1 - damping) * sent
            messages[f, k, 1] += (1 - damping) * shift
            new_beliefs[v, 0] += (1 - damping) * sent
            new_beliefs[v, 1] += (1 - damping) * shift
    return largest, total, log_determinant


@jit.inline
def _pull(weights: Floats, matrix: Floats, own: int, column: int, pulled: Floats) -> float:
    """Sets W a, and gives a' W a."""
    rows, quadratic, alone = len(pulled), 0.0, 0.0
    for r in range(rows):
        pulled[r] = 0.0
        for s in range(rows):
            pulled[r] += weights[r * rows + s] * matrix[own, s, column]
        quadratic += pulled[r] * matrix[own, r, column]
        alone += matrix[own, r, column] ** 2
    if rows > 1 and quadratic <= _NOTHING * alone:
        for r in range(rows):
            pulled[r] = 0.0
        return 0.0
    return quadratic


@jit.inline
def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf
