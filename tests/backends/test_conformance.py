"""Our own backends under the suite, and the suite against backends that are wrong."""

import io
from unittest import SkipTest

import numpy as np
import pytest

from bpdsl import conformance
from bpdsl.backends.arrays.adapter import Arrays
from bpdsl.backends.builtin import NumpyBackend
from bpdsl.backends.protocol import Abilities
from bpdsl.backends.registry import register
from bpdsl.backends.semirings import MAX_SUM


class FarArrays(Arrays):
    """As on an accelerator, nothing is shared with the host. Memory starts as NaN, and chunks are tiny."""

    is_on_host = False

    def __init__(self):
        super().__init__()
        self.einsum, self.chunk = None, 60

    def put(self, values):
        return np.array(values, np.float64, order="C")

    def get(self, values, out=None):
        return values.copy() if out is None else np.copyto(out, values)

    def empty(self, *shape):
        return np.full(shape, np.nan)


class Far(NumpyBackend):
    abilities = NumpyBackend.abilities._replace(schedules=("parallel", "sequential", "random"))

    def _arrays(self):
        return FarArrays()


@pytest.mark.parametrize("check", conformance.CHECKS, ids=str)
@pytest.mark.parametrize("backend", ["numpy", "numba", "torch", "far"])
def test_conformance(backend, check):
    if backend == "torch":
        pytest.importorskip("torch")
    register("far", Far)
    try:
        check(backend)
    except SkipTest as lack:
        pytest.fail(f"it has everything, and yet: {lack}")


class MaximisesSums(Far):
    abilities = Abilities(contraction=("log-sum",))

    def contract(self, program, ring, *rest):
        return super().contract(program, MAX_SUM, *rest)


class NeverDamps(Far):
    abilities = Abilities(bp=("log-sum",))

    def sweeper(self, *arguments):
        sweeper = super().sweeper(*arguments)
        sweep = sweeper.sweep
        sweeper.sweep = lambda waves, damping, count, until: sweep(waves, 0.0, count, until)
        return sweeper


@pytest.mark.parametrize(
    ("wrong", "line"),
    [(MaximisesSums, "failed  contraction: marginals\n"), (NeverDamps, "failed  bp: damped sweeps\n")],
)
def test_a_wrong_backend_fails(wrong, line):
    register("wrong", wrong)
    out = io.StringIO()
    assert not conformance.run("wrong", out=out)
    assert line in out.getvalue()
    assert "skipped bp: best assignment: it has no max-sum" in out.getvalue()
