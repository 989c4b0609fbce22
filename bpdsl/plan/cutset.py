"""Choosing variables to condition on: to fit the memory, or to share a program among workers.

Fixing a variable with k states gives k slices, and each repeats the steps that do not involve it.
"""

import math
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Bools, Floats, Ints, ranges
from bpdsl.plan.program import COST, ENTRIES, SIZE, VARIABLE, A, B, Program
from bpdsl.plan.simplify import ADDRESS, FIRST, LAST

_MOST_SLICES = 4096
_TASK_COST, _TASK_COST_PER_STEP = 2e7, 2e3  # a slice's overhead on a worker, in multiplications
_SLICES_PER_SLOT = 8
_MOST_REPEATED, _LEAST_GAIN = 2.0, 1.25  # times the work, and times the speed, of a plan that is shared


class Cut(NamedTuple):
    variables: tuple[int, ...]
    slices: int
    program: Program  # of one slice

    @property
    def cost(self) -> float:
        return self.slices * self.program.cost


def bytes_of(program: Program) -> float:
    """The workspace and the program, with room for the operands of one matrix product."""
    return 8.0 * (program.memory + min(program.memory, program.dearest) // 2 + 12 * len(program.tensors))


def deeper_cuts(
    cut: Cut, eligible: Bools, build: Callable[[Ints], Program], gain: Callable[[Program], Floats]
) -> Iterator[Cut]:
    """Fix one more variable each time, that of most gain. `build` takes the sizes; all is by rank."""
    while (gains := gain(cut.program) * eligible * (cut.program.ranks[:, SIZE] > 1)).any():
        sizes, rank = cut.program.ranks[:, SIZE].copy(), int(gains.argmax())
        slices, sizes[rank] = cut.slices * int(sizes[rank]), 1
        if slices > _MOST_SLICES:
            return
        cut = Cut((*cut.variables, int(cut.program.ranks[rank, VARIABLE])), slices, build(sizes))
        yield cut


def memory_saved(program: Program) -> Floats:
    tensors = program.tensors
    weight = np.repeat(tensors[:, ENTRIES] * (tensors[:, ADDRESS] >= 0), tensors[:, LAST] - tensors[:, FIRST])
    saved = np.bincount(program.axes[:, 0], weight, len(program.ranks)) * (1 - 1 / program.ranks[:, SIZE])
    return np.asarray(saved)


def work_divided(program: Program) -> Floats:
    """The log of how much cheaper a slice gets, over the log of how many there are: 1 if nothing repeats."""
    count, sizes = len(program.ranks), np.maximum(program.ranks[:, SIZE], 2)
    operands = program.tensors[program.steps[:, [A, B]].ravel()]
    lengths = operands[:, LAST] - operands[:, FIRST]
    steps = np.repeat(np.arange(len(operands)) // 2, lengths)
    pairs = np.unique(steps * count + program.axes[ranges(operands[:, FIRST], lengths), 0])
    share = np.bincount(pairs % count, program.steps[pairs // count, COST], count) / program.cost
    return np.asarray(-np.log1p(share * (1 / sizes - 1)) / np.log(sizes))


def is_worth_sharing(cost: float) -> bool:
    return cost > _TASK_COST


def shared_cut(first: Cut, finer: Iterator[Cut], slots: int, cost_alone: float) -> Cut | None:
    """The quickest on a cluster, if that beats one process.

    Of cuts that take about as long, the finest: it needs the least memory, and evens out the load.
    """
    most_slices, most_cost = _SLICES_PER_SLOT * slots, _MOST_REPEATED * first.cost
    cuts = [first, *takewhile(lambda cut: cut.slices <= most_slices and cut.cost <= most_cost, finer)]
    least = min(_duration(cut, slots) for cut in cuts)
    finest = [cut for cut in cuts if _duration(cut, slots) <= 1.03 * least][-1]
    return finest if _LEAST_GAIN * _duration(finest, slots) < cost_alone else None


def _duration(cut: Cut, slots: int) -> float:
    """On a cluster, in multiplications."""
    each = cut.program.cost + _TASK_COST + _TASK_COST_PER_STEP * len(cut.program.steps)
    return math.ceil(cut.slices / slots) * each
