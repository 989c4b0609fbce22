"""Small seeded graphs, and their answers by means that share no arithmetic with any backend."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bpdsl.arrays import Floats
from bpdsl.ir import Block, Domain, FactorGraph, FoldBlock, TableBlock, Variables

SIZES = 2, 3, 2, 4, 1, 2, 3, 2
TREE = (1, 0), (1, 2, 3), (4, 3), (5, 6, 2)  # the last variable is in none
LOOPS = *TREE, (0, 2), (5, 3), (0, 6, 5, 1), (2, 5)


def graph_of(sizes: Sequence[int], blocks: Sequence[Block]) -> FactorGraph:
    names = [f"v{index}" for index in range(len(sizes))]
    return FactorGraph(Variables(names, [Domain(range(size)) for size in sizes]), blocks)


def random_graph(
    seed: int,
    scopes: Sequence[Sequence[int]],
    zeros: float = 0.0,
    spread: float = 1.0,
    branches: int = 0,
    sizes: Sequence[int] = SIZES,
) -> FactorGraph:
    """All states 0 is always possible. With `branches`, the factors of over two variables are folds."""
    random, blocks = np.random.default_rng(seed), list[Block]()
    for index, scope in enumerate([*scopes, *([v] for v in range(len(sizes)))]):
        shape, name = [sizes[v] for v in scope], f"f{index}"
        if branches and len(scope) > 2:
            has_output = bool(index % 2)
            emissions = 1, len(scope) - has_output, max(shape), branches
            symbols, transition = random.integers(3, size=emissions), random.integers(4, size=(4, 3))
            final = random.normal(0, spread, (1, 4, shape[-1]) if has_output else (1, 4))
            weights = random.random(emissions) if branches > 1 else None
            blocks.append(FoldBlock(name, [scope], symbols, transition, final, weights=weights))
        else:
            logs = random.normal(0, spread, (1, *shape))
            logs.flat[1:] = np.where(random.random(logs.size - 1) < zeros, -np.inf, logs.flat[1:])
            blocks.append(TableBlock(name, [scope], logs, is_log=True))
    return graph_of(sizes, blocks)


def _factors(graph: FactorGraph, evidence: dict[str, Any]) -> Iterator[Floats]:
    """The logs of each factor and observation, with an axis per variable of the graph."""
    sizes = graph.variables.sizes
    grid = np.indices(sizes.tolist(), sparse=True)
    for block in graph.blocks:
        table = block.tabulate(sizes) if isinstance(block, FoldBlock) else block
        for scope, which in zip(table.scope, table.table_index(), strict=True):
            yield table.log_values()[which][tuple(grid[v] for v in scope)]
    for name, state in evidence.items():
        yield np.where(grid[int(name[1:])] == state, 0.0, -np.inf)


def log_joint(graph: FactorGraph, evidence: dict[str, Any]) -> Floats:
    return sum(_factors(graph, evidence), np.zeros(graph.variables.sizes))


def onto(logs: Floats, kept: Sequence[int], is_max: bool = False) -> Floats:
    """Summed or maximised over all the other axes, and still of as many axes."""
    others = tuple(axis for axis in range(logs.ndim) if axis not in kept)
    return np.asarray((np.maximum if is_max else np.logaddexp).reduce(logs, others, keepdims=True))


def probabilities(logs: Floats, *kept: int) -> Floats:
    """With the axes in ascending order."""
    return np.exp(onto(logs, kept) - onto(logs, ())).reshape([logs.shape[v] for v in kept])


def parallel_sweeps(
    graph: FactorGraph, evidence: dict[str, Any], count: int, damping: float, is_max: bool = False
) -> tuple[list[Floats], dict[tuple[int, int], Floats], float]:
    """Textbook belief propagation: log beliefs, log messages by factor and variable, and Bethe's log Z.

    Every array has an axis per variable. No factor may hold a variable with one state.
    """
    sizes = graph.variables.sizes.tolist()
    priors, tables = [0.0 * axis for axis in np.indices(sizes, sparse=True)], []
    for logs in _factors(graph, evidence):
        scope = [v for v, length in enumerate(logs.shape) if length > 1]
        if len(scope) == 1:
            priors[scope[0]] = priors[scope[0]] + logs
        else:
            tables.append((scope, logs))

    def normalised(logs: Floats) -> Floats:
        return logs - onto(logs, (), is_max)

    def without(f: int, v: int) -> Floats:
        return sum((logs for (g, u), logs in sent.items() if u == v and g != f), priors[v])

    def around(f: int, v: int) -> Floats:
        return sum((without(f, u) for u in tables[f][0] if u != v), tables[f][1])

    sent = {
        (f, v): normalised(np.zeros(priors[v].shape)) for f, (scope, _) in enumerate(tables) for v in scope
    }
    for _ in range(count):
        new = {(f, v): normalised(onto(around(f, v), [v], is_max)) for f, v in sent}
        for key, old in sent.items() if damping else ():
            if is_max:
                new[key] = damping * old + (1 - damping) * new[key]
            else:
                new[key] = np.logaddexp(old + np.log(damping), new[key] + np.log1p(-damping))
        sent = new
    beliefs = [without(-1, v) for v in range(len(sizes))]
    log_z = sum(onto(around(f, -1), ()).item() for f in range(len(tables)))
    log_z += sum((1 - sum(u == v for _, u in sent)) * onto(logs, ()).item() for v, logs in enumerate(beliefs))
    return beliefs, sent, log_z
