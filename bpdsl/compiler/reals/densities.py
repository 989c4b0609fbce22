"""Log densities whose arguments depend on real variables: log(0) where an argument leaves its range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpdsl.compiler.densities import TOLERANCE, checked_sd, checked_trials, is_count, log_factorial, parameter
from bpdsl.compiler.grid import inside
from bpdsl.compiler.operators import numeric, whole
from bpdsl.compiler.problems import Problem, refuse
from bpdsl.compiler.reals.tape import NEVER, ONE, ZERO, Tape, Weight
from bpdsl.compiler.reals.translation import Element, Translator
from bpdsl.compiler.values import Term, Var
from bpdsl.ir.expressions import evaluate

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
DISTRIBUTIONS = ("normal", "poisson", "bernoulli", "binomial", "categorical")


class Density(NamedTuple):
    """The nodes of an expression block."""

    log_weight: int
    residuals: Sequence[int] = ()


def density_of(translator: Translator, term: Term, child: Var | None, text: str) -> Density:
    """`child` is the discrete variable that the term is a distribution of, if any; `text` is its name."""
    tape, element = translator.tape, Element(term)
    if term.op == "categorical":
        return Density(_categorical(translator, element))
    target, *arguments = element.operands()
    if term.op in ("bernoulli", "binomial"):
        return Density(_binomial(translator, term.op, target, arguments, child, text))
    density = _normal if term.op == "normal" else _poisson
    result = density(translator, translator.plain(target), *arguments)
    if child is None:
        return result
    states = child.states.astype(float)
    if term.op == "poisson" and not is_count(states).any():
        raise Problem(f"poisson gives no state of {text} any probability")
    logs = [whole_log(tape, density(translator, tape.constant(state), *arguments)) for state in states]
    total = tape.reduce("logaddexp", logs)
    return Density(tape("where", tape("<", NEVER, total), tape("-", whole_log(tape, result), total), NEVER))


def whole_log(tape: Tape, density: Density) -> int:
    squares = tape.reduce("+", [ZERO, *(tape("*", each, each) for each in density.residuals)])
    return tape("-", density.log_weight, tape("*", squares, tape.constant(0.5)))


def _normal(translator: Translator, value: int, mean: Element, sd: Element) -> Density:
    tape = translator.tape
    if not translator.has_reals(mean.value):
        parameter(translator.numbers(mean), None, "the mean of normal")
    if not translator.has_reals(sd.value):
        checked_sd(translator.numbers(sd), None)
    scale, log = tape.in_logs(translator.weight(sd))
    valid = tape("<", ZERO, scale)
    spread = Weight(tape("where", valid, scale, ONE), log)
    divisor = translator.plain(sd) if valid == ONE else tape.plain(spread)
    residual = tape("/", tape("-", value, translator.plain(mean)), divisor)
    log_weight = tape("-", tape.constant(-LOG_ROOT_TWO_PI), tape.log(spread))
    return Density(tape("where", valid, log_weight, NEVER), [residual])


def _times_log(tape: Tape, count: int, log: int) -> int:
    return tape("where", tape("==", count, ZERO), ZERO, tape("*", count, log))


def _poisson(translator: Translator, value: int, rate: Element) -> Density:
    tape = translator.tape
    k, mean = tape.known[value], tape.in_logs(translator.weight(rate))
    log = tape("-", _times_log(tape, value, tape.log(mean)), tape.plain(mean))
    log = tape("+", log, tape.constant(np.where(is_count(k), -log_factorial(k), -np.inf)))
    log = tape("where", tape.constant(is_count(k)), log, NEVER)
    return Density(tape("where", tape("<=", ZERO, mean.scale), log, NEVER))


def _binomial(
    translator: Translator, kind: str, target: Element, arguments: list[Element], child: Var | None, text: str
) -> int:
    tape, chance, n = translator.tape, arguments[-1], np.ones(1)
    if kind == "binomial":
        if translator.has_reals(arguments[0].value):
            raise Problem("the number of trials cannot depend on a real variable")
        n = checked_trials(translator.numbers(arguments[0]), None)
    if child is not None:
        counts = np.sort(child.states[is_count(child.states.astype(float))].astype(float))
        covered = np.count_nonzero(counts == np.arange(len(counts)))
        message = f"{kind} can give {covered}, which is not a state of {text}"
        refuse(n >= covered, None, message, hint="widen the domain")
    weight = translator.weight(chance)
    if rest := tape.complement(weight):
        hit, miss, valid = weight.log, rest.log, ONE
    else:
        p = translator.plain(chance)
        hit, miss = tape.log(weight), tape("log", tape("-", ONE, p))
        valid = tape("*", tape("<=", ZERO, p), tape("<=", p, ONE))
    k = numeric(translator.numbers(target), None)
    possible = tape.constant(is_count(k) & (k <= n))
    if kind == "bernoulli":
        log = tape("where", tape.constant(k), hit, miss)
    else:
        ways = tape.constant(log_factorial(n) - log_factorial(k) - log_factorial(n - k))
        parts = [_times_log(tape, tape.constant(count), each) for count, each in ((k, hit), (n - k, miss))]
        log = tape.reduce("+", [ways, *parts])
    if not tape.known[possible].all():
        valid = tape("*", valid, possible)
    return tape("where", valid, log, NEVER)


def _categorical(translator: Translator, element: Element) -> int:
    assert isinstance(element.value, Term)
    tape, items = translator.tape, element.items()
    position = whole(translator.numbers(element.of(element.value.operands[1])), None, "a position")
    position = inside(position, len(items), None, "the probabilities")
    chances = [tape.in_logs(translator.weight(item)) for item in items]
    _require_unit_sum(tape, tape.reduce("+", [tape.plain(chance) for chance in chances]))
    log = NEVER
    for state, chance in enumerate(chances):
        log = tape("where", tape.constant(position == state), tape.log(chance), log)
    valid = tape.reduce("*", [tape("<=", ZERO, chance.scale) for chance in chances])
    return tape("where", valid, log, NEVER)


def _require_unit_sum(tape: Tape, total: int) -> None:
    """A sum that is not 1 by construction differs from it almost everywhere, so a few points tell."""
    nodes, variables, constants, _ = tape.program([total])
    for scale in (0.1, 1.0, -3.0):
        point = scale * (1 + np.sin(np.arange(len(variables))[:, None] + 1.0))
        found = evaluate(nodes, list(point), constants)[-1]
        message = "the probabilities of categorical do not sum to 1 for all values of the real variables"
        refuse(np.abs(found - 1) > TOLERANCE, None, message, hint="write normalize(weights)")
