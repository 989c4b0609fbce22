"""Assignments from beliefs: whether the likeliest states are feasible, a consistent decoding, its score."""

import math

from bpdsl import jit
from bpdsl.arrays import Floats, Ints
from bpdsl.backends.semirings import LOG_SUM, MAX_SUM, over, plus
from bpdsl.jit import at
from bpdsl.plan.incidence import Incidence
from bpdsl.plan.messages import (
    ARITY,
    BRANCHES,
    COUNT,
    ENTRIES,
    FIRST,
    FOLD,
    HEADER,
    INPUTS,
    IS_HARD,
    MESSAGES,
    OUTPUTS,
    PITCH,
    RUNNING,
    SCOPE,
    SIZES,
    SYMBOLS,
    VALUES,
    WHICH,
    WIDEST,
    Network,
    group_of,
)


@jit.allocating
def assignment_scratch(network: Network) -> tuple[Ints, Floats]:
    """Room for the states of the widest scope, and for two vectors over any fold's running state."""
    arity = running = 1
    for g in range(len(network.groups)):
        arity = max(arity, network.groups[g, ARITY])
        if network.groups[g, FOLD] >= 0:
            running = max(running, network.integers[network.groups[g, FOLD] + RUNNING])
    return jit.ints(arity, 0), jit.floats(2 * running, 0.0)


@jit.inline
def first_value(network: Network, g: int, index: int) -> int:
    groups = network.groups
    table = network.which[groups[g, WHICH] + index] if groups[g, WHICH] >= 0 else 0
    return int(groups[g, VALUES] + table * groups[g, ENTRIES])


@jit.inline
def state_after(spec: Ints, running: int, emission: int) -> int:
    transition = HEADER + spec[INPUTS] * spec[WIDEST] * spec[BRANCHES]
    return int(spec[at(transition + running * spec[SYMBOLS] + spec[at(HEADER + emission)])])


@jit.inline
def _log_value(network: Network, g: int, index: int, states: Ints, vectors: Floats) -> float:
    first, arity = first_value(network, g, index), network.groups[g, ARITY]
    if network.groups[g, FOLD] >= 0:
        return _fold_value(
            network.integers[network.groups[g, FOLD] :], network.values[first:], arity, states, vectors
        )
    entry = 0
    for position in range(arity):
        entry = entry * network.integers[at(network.groups[g, SIZES] + position)] + states[position]
    return float(network.values[at(first + entry)])


@jit.inner
def _fold_value(spec: Ints, logs: Floats, arity: int, states: Ints, vectors: Floats) -> float:
    inputs, branches, count = spec[INPUTS], spec[BRANCHES], spec[RUNNING]
    final = inputs * spec[WIDEST] * branches + (states[inputs] if arity > inputs else 0)
    if branches == 1:
        running, total = 0, 0.0
        for j in range(inputs):
            emission = j * spec[WIDEST] + states[j]
            running, total = state_after(spec, running, emission), total + logs[at(emission)]
        return float(total + logs[final + running * spec[OUTPUTS]])
    for s in range(count):
        vectors[s] = -math.inf if s else 0.0
    for j in range(inputs):
        for s in range(count):
            vectors[count + s], vectors[s] = vectors[s], -math.inf
        first = (j * spec[WIDEST] + states[j]) * branches
        for s in range(count):
            for emission in range(first, first + branches):
                target = state_after(spec, s, emission)
                vectors[target] = plus(LOG_SUM, vectors[target], vectors[count + s] + logs[emission])
    total = -math.inf
    for s in range(count):
        total = plus(LOG_SUM, total, vectors[s] + logs[final + s * spec[OUTPUTS]])
    return total


@jit.inner
def all_satisfied(network: Network, beliefs: Floats, states: Ints, vectors: Floats) -> bool:
    """Whether each variable of a factor with zeros has one likeliest state, and no factor rules those out."""
    groups = network.groups
    for g in range(len(groups)):
        for index in range(groups[g, COUNT] if groups[g, IS_HARD] else 0):
            tied = False
            for position in range(groups[g, ARITY]):
                first = network.scope[at(groups[g, SCOPE] + position * groups[g, COUNT] + index)]
                best, top, is_tie = 0, beliefs[at(first)], False
                for k in range(1, network.integers[at(groups[g, SIZES] + position)]):
                    belief = beliefs[at(first + k)]
                    is_tie = (belief == top) | (is_tie & (belief < top))
                    best, top = best + (k - best) * (belief > top), max(top, belief)
                states[position], tied = best, tied | is_tie
            if tied or _log_value(network, g, index, states, vectors) == -math.inf:
                return False
    return True


@jit.kernel
def is_satisfied(network: Network, beliefs: Floats) -> bool:
    states, vectors = assignment_scratch(network)
    return all_satisfied(network, beliefs, states, vectors)


@jit.kernel
def score(network: Network, edges: Incidence, log_priors: Floats, codes: Ints) -> tuple[int, float]:
    """How many factors are zero at an assignment, and the log of the product of the others."""
    states, vectors = assignment_scratch(network)
    zeros, total = 0, 0.0
    for v in range(len(codes)):
        value = log_priors[network.state_start[v] + codes[v]]
        zeros, total = (zeros, total + value) if value > -math.inf else (zeros + 1, total)
    for g in range(len(network.groups)):
        for index in range(network.groups[g, COUNT]):
            first = edges.scope_start[network.groups[g, FIRST] + index]
            for position in range(network.groups[g, ARITY]):
                states[position] = codes[at(edges.scope[at(first + position)])]
            value = _log_value(network, g, index, states, vectors)
            zeros, total = (zeros, total + value) if value > -math.inf else (zeros + 1, total)
    return zeros, total


@jit.kernel
def mend(network: Network, edges: Incidence, families: Ints, observed: Ints, codes: Ints) -> None:
    """Give each child that its parents rule out its likeliest state under them."""
    states, vectors = assignment_scratch(network)
    for f in families:
        g, first = group_of(network.groups, f), edges.scope_start[f]
        last = network.groups[g, ARITY] - 1
        for position in range(last + 1):
            states[position] = codes[edges.scope[first + position]]
        child, best = edges.scope[first + last], -math.inf
        size = network.state_start[child + 1] - network.state_start[child]
        for attempt in range(-1, size if observed[child] < 0 else -1):
            states[last] = codes[child] if attempt < 0 else attempt
            value = _log_value(network, g, f - network.groups[g, FIRST], states, vectors)
            if value > best:
                best, codes[child] = value, states[last]
                if attempt < 0:
                    break


@jit.kernel
def decode(
    network: Network, edges: Incidence, messages: Floats, beliefs: Floats, order: Ints, codes: Ints
) -> None:
    """Choose each variable in turn, given those chosen before it, so that ties are broken consistently.

    Under max-product on a forest, in breadth-first order, this is an exact traceback.
    """
    widest = 1
    for v in range(len(codes)):
        widest = max(widest, network.state_start[v + 1] - network.state_start[v])
    scores, given, counters = jit.floats(widest, 0.0), jit.floats(widest, 0.0), jit.ints(64, 0)
    begun = jit.ints(len(edges.scope_start), 0)
    for v in order:
        first, size = network.state_start[v], network.state_start[v + 1] - network.state_start[v]
        if codes[v] < 0:
            for k in range(size):
                scores[k] = beliefs[at(first + k)]
            for f in edges.touch[edges.touch_start[v] : edges.touch_start[v + 1]]:
                if begun[f] == 1:
                    _condition(network, edges, messages, beliefs, codes, f, v, scores, given, counters)
            best = 0
            for k in range(1, size):
                if scores[k] > scores[best] or (
                    scores[k] == scores[best] and beliefs[first + k] > beliefs[first + best]
                ):
                    best = k
            codes[v] = best
        for f in edges.touch[edges.touch_start[v] : edges.touch_start[v + 1]]:
            if not begun[f]:
                g = group_of(network.groups, f)
                begun[f] = 1 + (network.groups[g, FOLD] >= 0)
                if begun[f] == 2:
                    _decode_fold(network, edges, messages, beliefs, codes, g, f)


@jit.inner
def _condition(
    network: Network,
    edges: Incidence,
    messages: Floats,
    beliefs: Floats,
    codes: Ints,
    f: int,
    v: int,
    scores: Floats,
    given: Floats,
    states: Ints,
) -> None:
    """In v's `scores`, replace a table's message by what it is given the variables chosen so far."""
    g = group_of(network.groups, f)
    index, pitch, arity = f - network.groups[g, FIRST], network.groups[g, PITCH], network.groups[g, ARITY]
    scope, sizes = edges.scope[edges.scope_start[f] :], network.integers[network.groups[g, SIZES] :]
    base, values = network.groups[g, MESSAGES] + index, first_value(network, g, index)
    row = own_row = own = 0
    for position in range(arity):
        states[position] = max(codes[scope[position]], 0)
        if scope[position] == v:
            own, own_row = position, row
        row += sizes[position]
    stride = 1
    for position in range(own + 1, arity):
        stride *= sizes[position]
    for k in range(sizes[own]):
        given[k] = -math.inf
    position = 0
    while position >= 0:
        entry, row, others = 0, 0, 0.0
        for j in range(arity):
            entry = entry * sizes[j] + states[j]
            if j != own and codes[scope[j]] < 0:
                belief = beliefs[network.state_start[scope[j]] + states[j]]
                others += over(MAX_SUM, belief, messages[base + (row + states[j]) * pitch])
            row += sizes[j]
        for k in range(sizes[own]):
            given[k] = max(given[k], others + network.values[at(values + entry + k * stride)])
        position = arity - 1
        while position >= 0:
            if position != own and codes[scope[position]] < 0:
                states[position] = (states[position] + 1) % sizes[position]
                if states[position]:
                    break
            position -= 1
    for k in range(sizes[own]):
        scores[k] = over(MAX_SUM, scores[k], messages[at(base + (own_row + k) * pitch)]) + given[k]


@jit.allocating
def _decode_fold(
    network: Network, edges: Incidence, messages: Floats, beliefs: Floats, codes: Ints, g: int, f: int
) -> None:
    """Choose all of a fold's open variables at once, by Viterbi over its running state."""
    group = network.groups[g]
    spec, sizes = network.integers[group[FOLD] :], network.integers[group[SIZES] :]
    scope, logs = (
        edges.scope[edges.scope_start[f] :],
        network.values[first_value(network, g, f - group[FIRST]) :],
    )
    inputs, running, branches = spec[INPUTS], spec[RUNNING], spec[BRANCHES]
    best, choice = jit.floats((inputs + 1) * running, -math.inf), jit.ints((inputs + 1) * running, 0)
    row = 0
    for position in range(group[ARITY]):
        row += sizes[position]
    for j in range(inputs, -1, -1):
        size = sizes[j] if j < group[ARITY] else 1
        row -= size if j < group[ARITY] else 0
        for k in range(size):
            cavity = 0.0
            if j < group[ARITY] and codes[scope[j]] >= 0:
                cavity = 0.0 if codes[scope[j]] == k else -math.inf
            elif j < group[ARITY]:
                message = messages[group[MESSAGES] + (row + k) * group[PITCH] + f - group[FIRST]]
                cavity = over(MAX_SUM, beliefs[network.state_start[scope[j]] + k], message)
            for s in range(running):
                for branch in range(branches if j < inputs else 1):
                    emission = (j * spec[WIDEST] + k) * branches + branch
                    if j < inputs:
                        value = logs[emission] + best[(j + 1) * running + state_after(spec, s, emission)]
                    else:
                        value = logs[j * spec[WIDEST] * branches + s * spec[OUTPUTS] + k]
                    if cavity + value > best[j * running + s]:
                        best[j * running + s], choice[j * running + s] = cavity + value, k * branches + branch
    s = 0
    for j in range(group[ARITY] if best[0] > -math.inf else 0):
        chosen = choice[j * running + s]
        if codes[scope[j]] < 0:
            codes[scope[j]] = chosen // branches
        if j < inputs:
            s = state_after(spec, s, j * spec[WIDEST] * branches + chosen)
