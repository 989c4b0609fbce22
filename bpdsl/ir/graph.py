"""The factor graph: what every front end makes and every method runs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bpdsl.arrays import Floats, Ints
from bpdsl.errors import EvidenceError, did_you_mean
from bpdsl.ir.blocks import Block
from bpdsl.ir.domain import MISSING
from bpdsl.ir.reals import RealBlock
from bpdsl.ir.variables import JointQuery, Variables


class Queries(NamedTuple):
    """What to report."""

    marginals: Ints  # variable numbers, in the order asked, each once
    joints: tuple[JointQuery, ...] = ()


class FactorGraph:
    """Variables and blocks of factors; the joint is the product of the factors divided by Z.

    `observed` is the model's own evidence: a state's position per variable, or -1.
    An observed real variable has 0 there, and its value in `values`, which is NaN for all others.
    `blocks` join discrete variables only; every factor with a real one is in `real_blocks`.
    `queries` is None where the model asks for nothing in particular.
    A graph is not changed once it is made.
    """

    def __init__(
        self,
        variables: Variables,
        blocks: Iterable[Block] = (),
        observed: Any = None,
        queries: Queries | None = None,
        name: str = "model",
        real_blocks: Iterable[RealBlock] = (),
        values: Any = None,
    ) -> None:
        self.variables = variables
        self.blocks = tuple(block for block in blocks if len(block))
        self.observed: Ints = (
            np.full(variables.count, MISSING, np.int32)
            if observed is None
            else np.ascontiguousarray(observed, np.int32)
        )
        self.queries = queries
        self.name = name
        self.real_blocks = tuple(block for block in real_blocks if len(block))
        if values is None:
            values = np.full(variables.count if variables.has_reals else 0, np.nan)
        self.values: Floats = np.ascontiguousarray(values, np.float64)  # empty if no variable is real

    @property
    def factor_count(self) -> int:
        return sum(map(len, self.blocks + self.real_blocks))

    def families(self) -> list[Ints]:
        """The scopes of all conditional distributions, each as its parents and then one child."""
        own = [block.scope for block in self.blocks if block.conditional and block.arity]
        return own + [scope for block in self.real_blocks for scope in block.families()]

    def factors_named(self, name: str) -> list[tuple[int, Ints]]:
        """The factors called `down`, or the one called `down[3,4]`, as (block, positions in it)."""
        found = []
        for index, block in enumerate(self.blocks):
            if block.name == name:
                found.append((index, np.arange(len(block))))
            elif not isinstance(block.name, str) or name.startswith(block.name + "["):
                spellings = name, name.replace(" ", "")
                which = [i for i, label in enumerate(block.labels()) if label in spellings]
                found += [(index, np.array(which))] if which else []
        if not found:
            names = (each for b in self.blocks for each in ([b.name] if isinstance(b.name, str) else b.name))
            raise EvidenceError(f"the model has no factor {name}", hint=did_you_mean(name, names))
        return found

    def __repr__(self) -> str:
        return f"<FactorGraph {self.name}: {self.variables.visible} variables, {self.factor_count} factors>"
