"""Random models against Python's own evaluation."""

import numpy as np
import pytest

from bpdsl.compiler import lowering
from bpdsl.ir import FoldBlock
from tests.compiler.helpers import graph_of
from tests.compiler.random_models import random_model


def summed_out(graph):
    """The joint of the visible variables. Hidden ones are functions of them, so each is just worked out."""
    sizes, visible = graph.variables.sizes, graph.variables.visible
    states = dict(enumerate(np.indices(sizes[:visible]).reshape(visible, -1)))
    states |= dict.fromkeys(np.flatnonzero(sizes == 1).tolist(), 0)
    total = np.ones(len(states[0]))
    for block in graph.blocks:
        for factor, scope in enumerate(block.scope.tolist()):
            defines = bool(scope) and scope[-1] not in states
            known = [states[each] for each in scope[: len(scope) - defines]]
            values = np.exp(_entries(block, factor, known, len(total)))
            if block.conditional and defines:
                states[scope[-1]] = values.argmax(-1)
                values = values.sum(-1)
            total = total * values
    for variable in np.flatnonzero(graph.observed >= 0):
        total = total * (states[variable] == graph.observed[variable])
    return total.reshape(sizes[:visible])


def _entries(block, factor, states, count):
    if not isinstance(block, FoldBlock):
        return block.log_values()[block.table_index()[factor]][tuple(states)]
    running = np.zeros(count, int)
    for symbols, state in zip(block.symbols[factor % len(block.symbols)], states, strict=False):
        running = block.transition[running, symbols[state, 0]]
    return block.log_final[factor % len(block.log_final)][(running, *states[block.inputs :])]


def check(seed):
    source, weights = random_model(seed)
    np.testing.assert_allclose(summed_out(graph_of(source)), weights, rtol=1e-9, err_msg=source)


@pytest.mark.parametrize("seed", range(60))
def test_matches_python(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(60, 120))
def test_matches_python_with_hidden_variables_preferred(seed, monkeypatch):
    monkeypatch.setattr(lowering, "MODEST_TABLE", 64)
    monkeypatch.setattr(lowering, "_TANGLED_TABLE", 64)
    check(seed)
