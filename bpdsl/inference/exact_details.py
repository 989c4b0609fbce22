"""Exact joints and factor beliefs, worked out when they are asked for."""

from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Floats
from bpdsl.inference.case import Case
from bpdsl.inference.clamping import of_scope
from bpdsl.inference.engine import Engine
from bpdsl.inference.exact import Solver
from bpdsl.inference.options import Options
from bpdsl.inference.planning import Task
from bpdsl.plan.groups import on_diagonal


class ExactDetails(NamedTuple):
    """Joints and factor beliefs, each by another run with the same evidence."""

    engine: Engine
    case: Case
    options: Options

    def joint(self, variables: tuple[int, ...]) -> Floats:
        return Solver(self.engine, self.case, Task(kept=variables), self.options.renewed()).log_joint()

    def factor_beliefs(self, block: int) -> Floats:
        engine, flat = self.engine, self.engine.flat
        written = engine.graph.blocks[block]
        located = engine.locate(block, [group.origins() for group in engine.tables])
        if not located:  # a fold
            return np.array([self._of_scope(scope) for scope in written.scope.tolist()])
        believed, place, entries = (
            np.zeros(len(flat.factors.table), bool),
            np.zeros(len(flat.factors.table), np.int64),
            0,
        )
        for g, members, _ in located:
            size = engine.tables[g].block.values[0].size
            believed[flat.first_factor[g] + members] = True
            place[flat.first_factor[g] + members] = entries + size * np.arange(len(members))
            entries += size * len(members)
        tables = Solver(engine, self.case, Task(believed=believed), self.options.renewed()).factor_beliefs(
            place, entries
        )
        result = np.empty((len(written), *engine.sizes[written.scope[0]]))
        for g, members, positions in located:
            group = engine.tables[g]
            own = tables[place[flat.first_factor[g] + members[0]] :][
                : len(members) * group.block.values[0].size
            ]
            result[positions] = on_diagonal(own.reshape(len(members), *group.block.shape), group.axes)
        return result

    def _of_scope(self, scope: list[int]) -> Floats:
        """A joint with an axis per position of a scope, which may repeat a variable."""
        self.engine.graph.variables.check_joint(scope)
        return of_scope(self.joint, scope)
