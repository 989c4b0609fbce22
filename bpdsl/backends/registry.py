"""The backends by name. Their kernels are imported when first used, to keep a small run's start short."""

import math

from bpdsl import jit
from bpdsl.backends.protocol import Backend, Sweeper
from bpdsl.backends.semirings import Ring
from bpdsl.plan.messages import MessageLayout


class NumpyBackend:
    name = "numpy"
    scales_messages = False

    def __init__(self) -> None:
        from bpdsl.backends.arrays.contraction import run_steps

        self.contract = run_steps

    def sweeper(self, layout: MessageLayout, ring: Ring, threads: int | None) -> Sweeper:
        from bpdsl.backends.arrays.sweeper import ArraySweeper

        return ArraySweeper(layout, ring)


class NumbaBackend:
    name = "numba"
    scales_messages = True

    def __init__(self) -> None:
        from bpdsl.backends.loops.dispatch import run_program

        self.contract = run_program

    def sweeper(self, layout: MessageLayout, ring: Ring, threads: int | None) -> Sweeper:
        from bpdsl.backends.loops.sweeper import LoopSweeper

        return LoopSweeper(layout, ring, threads)


_loaded: dict[str, Backend] = {}


def choose_backend(name: str, numpy_seconds: float, device: str | None = None) -> Backend:
    """`auto` is NumPy until the work, of this call or of all so far, would outlast loading Numba."""
    if name != "numpy":
        name = "numba" if jit.expect(math.inf if name == "numba" else numpy_seconds) else "numpy"
    if name not in _loaded:
        _loaded[name] = NumbaBackend() if name == "numba" else NumpyBackend()
    return _loaded[name]
