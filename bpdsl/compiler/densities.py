"""Each distribution's probability of a value, as an elementwise kernel."""

import math

import numpy as np

from bpdsl.arrays import Array
from bpdsl.compiler.operators import Kernel, numeric, present, truth
from bpdsl.compiler.problems import Live, faults, refuse
from bpdsl.compiler.scaled import ONE, Numbers, Scaled
from bpdsl.errors import listing
from bpdsl.ir import state_label

TOLERANCE = 1e-6
_ROUNDING = 1e-12  # 0.1 + 0.2 + 0.7 is a probability


def normalised(rows: Array, live: Live, owner: str) -> Array:
    """Distributions along the first axis, each of which has to sum to 1 within the tolerance."""
    total = rows.sum(0)
    if problem := faults(~(np.abs(total - 1) <= TOLERANCE + _ROUNDING), live):
        row = listing(state_label(problem.pick(entries)) for entries in rows)
        problem.message = f"the row [{row}] of {owner} sums to {problem.pick(total):.9g}, not to 1"
        problem.hint = "mend the numbers, or write normalize(rows) if they are weights"
        if rows.ndim > 2 and (np.abs(rows.sum(1) - 1) <= TOLERANCE).all():
            problem.hint = "its columns sum to 1: transpose it, so that each innermost list is a distribution"
        elif (rows == rows[0]).all():
            problem.hint = f"a row has a number for each state (see also bernoulli); {problem.hint}"
        raise problem
    return np.asarray(rows / total)


def parameter(numbers: Numbers, live: Live, what: str) -> Array:
    array = numeric(numbers, live)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        refuse(np.isinf(present(array, live, f"as {what}")), live, f"{what} is infinite")
    return array


def _probability(numbers: Numbers, live: Live, what: str) -> Array:
    p = parameter(numbers, live, what)
    refuse((p < -_ROUNDING) | (p > 1 + _ROUNDING), live, f"{what} must be between 0 and 1, not {{}}", p)
    return np.asarray(np.clip(p, 0.0, 1.0))


def is_count(x: Array) -> Array:
    return np.asarray((x >= 0) & (x == np.floor(x)) & (x < 1e300))


def log_factorial(x: Array) -> Array:
    distinct, inverse = np.unique(np.where(is_count(x), x, 0), return_inverse=True)
    return np.array([math.lgamma(k + 1) for k in distinct.tolist()])[inverse].reshape(x.shape)


def _times_log(count: Array, log: Array) -> Array:
    return np.where(count == 0, 0.0, count * log)


def _two_states(x: Array, if_false: Array, if_true: Array) -> Array:
    return np.where(x == 1, if_true, np.where(x == 0, if_false, 0.0))


def _bernoulli(live: Live, value: Numbers, p: Numbers) -> Array:
    chance = _probability(p, live, "the probability of bernoulli")
    return _two_states(numeric(value, live), 1 - chance, chance)


def _noisy_or(live: Live, value: Numbers, none_fires: Numbers, leak: Numbers) -> Array:
    off = (1 - _probability(leak, live, "the leak of noisy_or")) * numeric(none_fires, live)
    return _two_states(numeric(value, live), off, 1 - off)


def _misfires(live: Live, cause: Numbers, strength: Numbers) -> Array:
    return np.where(truth(cause, live), 1 - _probability(strength, live, "a strength of noisy_or"), 1.0)


def checked_trials(trials: Numbers, live: Live) -> Array:
    n = parameter(trials, live, "the number of trials")
    refuse(~is_count(n), live, "the number of trials must be a whole number from 0, not {}", n)
    return n


def _binomial(live: Live, value: Numbers, trials: Numbers, p: Numbers) -> Scaled:
    k, n = numeric(value, live), checked_trials(trials, live)
    chance = _probability(p, live, "the probability of binomial")
    ways = log_factorial(n) - log_factorial(k) - log_factorial(n - k)
    log = ways + _times_log(k, np.log(chance)) + _times_log(n - k, np.log1p(-chance))
    return Scaled(ONE, np.where(is_count(k) & (k <= n), log, -np.inf))


def _poisson(live: Live, value: Numbers, rate: Numbers) -> Scaled:
    k, mean = numeric(value, live), parameter(rate, live, "the rate of poisson")
    refuse(mean < 0, live, "the rate of poisson must not be negative, but is {}", mean)
    log = _times_log(k, np.log(mean)) - mean - log_factorial(k)
    return Scaled(ONE, np.where(is_count(k), log, -np.inf))


def checked_sd(sd: Numbers, live: Live) -> Array:
    spread = parameter(sd, live, "the sd of normal")
    refuse(spread <= 0, live, "the sd of normal must be positive, not {}", spread)
    return spread


def _normal(live: Live, value: Numbers, mean: Numbers, sd: Numbers) -> Scaled:
    x, centre = numeric(value, live), parameter(mean, live, "the mean of normal")
    spread = checked_sd(sd, live)
    # One buffer serves every step: for a long series this is the largest array of the compilation.
    log = np.empty(np.broadcast_shapes(x.shape, centre.shape, spread.shape))
    np.subtract(x, centre, out=log, dtype=float)
    log /= spread * math.sqrt(2)
    log *= log
    return Scaled(ONE, np.subtract(-np.log(spread * math.sqrt(2 * math.pi)), log, out=log))


def categorical(live: Live, rows: Numbers, position: Array) -> Array:
    """`rows` has the states as its first axis."""
    chances = parameter(rows, live, "a probability of categorical")
    refuse(chances < 0, live, "the probability {} of categorical is negative", chances)
    chances = normalised(chances, live, "categorical")
    chances = chances.reshape(len(chances), *[1] * (position.ndim + 1 - chances.ndim), *chances.shape[1:])
    return np.asarray(np.take_along_axis(chances, np.array(position, ndmin=chances.ndim), 0)[0])


DENSITIES: dict[str, Kernel] = {
    "bernoulli": _bernoulli,
    "binomial": _binomial,
    "poisson": _poisson,
    "normal": _normal,
    "noisy_or": _noisy_or,
    "misfires": _misfires,
}
