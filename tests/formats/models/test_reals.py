"""Real variables in model files, and in graphs that are built by hand."""

import numpy as np
import pytest

import bpdsl
from bpdsl.errors import ModelError, OutputError
from bpdsl.ir import (
    BOOL,
    REAL,
    ExpressionBlock,
    FactorGraph,
    GaussianBlock,
    IntervalBlock,
    TableBlock,
    Variables,
)
from bpdsl.ir.expressions import Node
from tests.compiler.real_models import DATA, GAUSSIAN, HEADER, MODELS, log_density, random_point

IN_A_LOOP = "for n in range(4) {{ factor f = exp(-(x[n, 0] - [1, 2, n][k] * sign) ** 2 * {}) }}"


def _reloaded(model, folder):
    notes = model.save(folder / "model.fg")
    return bpdsl.load(folder / "model.fg").graph, notes


@pytest.mark.parametrize("source", [*MODELS, IN_A_LOOP.format("sigmoid(a * n)"), IN_A_LOOP.format("z")])
def test_the_same_density_comes_back(source, tmp_path):
    model, rng = bpdsl.compile(HEADER + source, DATA), np.random.default_rng(3)
    graph, notes = _reloaded(model, tmp_path)
    for point, _ in (random_point(graph, rng) for _ in range(8)):
        assert log_density(graph, point) == pytest.approx(log_density(model.graph, point), 1e-9, 1e-9)
    children = [
        sum(block.children * len(block) for block in each.real_blocks) for each in (graph, model.graph)
    ]
    assert bool(notes) == (children[0] != children[1])
    assert not notes or source not in GAUSSIAN


def test_evidence_and_queries_come_back(tmp_path):
    source = "observe x[:, 0] = Y[:, 2]; observe a = -1.5; observe skill[green] = 1e-20; observe k = 1"
    model = bpdsl.compile(f"{HEADER}{source}\nquery b, P(w)", DATA)
    graph, _ = _reloaded(model, tmp_path)
    np.testing.assert_array_equal(graph.values, model.graph.values)
    np.testing.assert_array_equal(graph.observed, model.graph.observed)
    assert graph.queries.joints == model.graph.queries.joints


@pytest.mark.parametrize("ending", ["uai", "bif", "net", "xdsl", "xml", "libdai.fg"])
def test_other_formats_refuse(ending, tmp_path):
    with pytest.raises(OutputError, match=r"x\[0\] is a real variable"):
        bpdsl.compile("var z : bool; var x[2] : real").save(tmp_path / f"model.{ending}")
    assert not list(tmp_path.iterdir())


def _gaussian(scope=((0,),), matrix=(((1,),),), **about):
    return GaussianBlock("g", scope, matrix, [[0]], [0], **about)


def _expression(nodes=(("variable", (0,)),), constants=(), reals=(0,), log_weight=0):
    return ExpressionBlock("e", [[0, 2]], reals, [Node(*node) for node in nodes], constants, log_weight)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"real_blocks": [_gaussian([[2]])]}, "a discrete variable"),
        ({"real_blocks": [_gaussian([[3]])]}, "a variable that the graph lacks"),
        ({"real_blocks": [_gaussian([[0, 1]])]}, "shapes do not fit"),
        ({"real_blocks": [_gaussian(matrix=[[[np.nan]]])]}, "NaN"),
        ({"real_blocks": [_gaussian(children=2)]}, "more children"),
        ({"real_blocks": [_gaussian(children=1)] * 2}, "a is the child of two"),
        ({"real_blocks": [_gaussian([[0, 1], [1, 0]], [[[1, 1]]], children=1)]}, "cycle"),
        ({"real_blocks": [IntervalBlock("i", [[0]], [[1]], [1], [1])]}, "lower end"),
        ({"real_blocks": [_expression(reals=(1,))]}, "`reals`"),
        ({"real_blocks": [_expression(constants=[np.zeros((1, 3))])]}, "constant of shape"),
        ({"real_blocks": [_expression([("variable", (1,))])]}, "wrong operands in node 0"),
        ({"real_blocks": [_expression([("variable", (0,)), ("+", (0,))])]}, "wrong operands in node 1"),
        ({"real_blocks": [_expression([("cosh", (0,))])]}, "unknown operation cosh"),
        ({"real_blocks": [_expression(log_weight=1)]}, "no node"),
        ({"blocks": [_gaussian()]}, "wrong place"),
        ({"blocks": [TableBlock("t", [[0]], [[1, 1]])]}, "a real variable"),
        ({"observed": [0, -1, -1]}, "values must hold"),
        ({"values": [1, np.nan, np.nan]}, "values must hold"),
    ],
)
def test_bad_graphs(parts, words):
    with pytest.raises(ModelError, match=words):
        bpdsl.Model(FactorGraph(Variables(["a", "b", "z"], [REAL, REAL, BOOL]), **parts))
