"""Joints from a method that gives only marginals: by the chain rule, with a run for each condition."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Floats, log
from bpdsl.errors import ConvergenceWarning, ImpossibleEvidence, LimitError
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.results import Beliefs, Posterior
from bpdsl.ir import Queries
from bpdsl.plan.groups import on_diagonal

_MOST_RUNS = 4096


def runs_for(engine: Engine, variables: tuple[int, ...]) -> float:
    sizes = engine.sizes[list(variables)].tolist()
    return float(sum(math.prod(sizes[:depth]) for depth in range(1, len(sizes))))


class Clamping(NamedTuple):
    engine: Engine
    case: Case
    beliefs: Beliefs
    again: Callable[[Case, Queries, float], Posterior]  # also given its share of the usual work

    def joint(self, variables: tuple[int, ...]) -> Floats:
        return self._joint(self.case, self.beliefs, variables, _share(runs_for(self.engine, variables)))

    def factor_beliefs(self, block: int) -> Floats:
        scopes = self.engine.graph.blocks[block].scope.tolist()
        self.engine.graph.variables.check_joint(scopes[0])
        share = _share(len(scopes) * runs_for(self.engine, tuple(scopes[0])))
        return np.array(
            [
                of_scope(lambda ids: self._joint(self.case, self.beliefs, ids, share), scope)
                for scope in scopes
            ]
        )

    def _joint(self, case: Case, beliefs: Beliefs | None, variables: tuple[int, ...], share: float) -> Floats:
        first, rest, sizes = variables[0], variables[1:], self.engine.sizes
        if case.observed[first] >= 0 and (rest or beliefs is not None):
            own = log(np.arange(sizes[first]) == case.observed[first])
        elif beliefs is not None and beliefs.start[first] >= 0:
            own = log(beliefs.values[beliefs.start[first] :][: sizes[first]])
        else:
            own = self._marginal(case, first, share)
        if not rest:
            return own
        logs = np.full(sizes[list(variables)], -np.inf)
        for state in np.flatnonzero(own > -np.inf):
            observed = case.observed.copy()
            observed[first] = state
            logs[state] = own[state] + self._joint(case._replace(observed=observed), None, rest, share)
        return logs

    def _marginal(self, case: Case, variable: int, share: float) -> Floats:
        ids = np.array([variable])
        try:
            given = self.again(case, Queries(ids), share)
        except ImpossibleEvidence:
            return np.full(self.engine.sizes[variable], -np.inf)
        if given.failed:
            warnings.warn(f"{given.method} did not converge for a joint", ConvergenceWarning, stacklevel=2)
        return log(given.laid_out(ids))


def of_scope(log_joint: Callable[[tuple[int, ...]], Floats], scope: list[int]) -> Floats:
    """Probabilities with an axis per position of a scope, which may repeat a variable."""
    distinct = tuple(dict.fromkeys(scope))
    logs = log_joint(distinct)
    probs = np.exp(logs - logs.max())
    return np.asarray(on_diagonal(probs[None] / probs.sum(), tuple(map(distinct.index, scope)))[0])


def _share(runs: float) -> float:
    if runs > _MOST_RUNS:
        raise LimitError(
            f"this would take over {_MOST_RUNS} runs of the method", hint="the method bp needs fewer"
        )
    return 1 / max(runs, 1)
