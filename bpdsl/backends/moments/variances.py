"""The variances of Gaussian belief propagation, for factors exp(-precision (weights @ x)^2 / 2).

    message to x[i] = w[i]^2 / (1 / precision + sum over j != i of w[j]^2 cavity[j])

A message is a precision, and cavity[j] is the variance of x[j] without this factor.
"""

from bpdsl import jit
from bpdsl.arrays import Floats, Ints

_LEAST_SHARE = 1e-14  # of a variable's precision, that is left without one factor


@jit.kernel
def sweep_variances(
    start: Ints,
    variable: Ints,
    weight: Floats,
    precision: Floats,
    messages: Floats,
    totals: Floats,
    cavities: Floats,
    is_backward: bool,
) -> None:
    """One pass over the factors. `totals` is each variable's sum of messages, and is kept so."""
    later = jit.floats(len(weight), 0.0)
    for turn in range(len(precision)):
        row = len(precision) - 1 - turn if is_backward else turn
        spread = 0.0
        for e in range(start[row + 1] - 1, start[row] - 1, -1):
            total = totals[variable[e]]
            cavities[e] = 1 / max(total - messages[e], _LEAST_SHARE * total, 1e-200)
            later[e] = spread
            spread += weight[e] ** 2 * cavities[e]
        spread = 0.0
        for e in range(start[row], start[row + 1]):
            messages[e] = weight[e] ** 2 * precision[row] / (1 + precision[row] * (spread + later[e]))
            totals[variable[e]] = 1 / cavities[e] + messages[e]
            spread += weight[e] ** 2 * cavities[e]
