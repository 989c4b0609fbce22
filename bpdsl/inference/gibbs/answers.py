"""Blocked Gibbs sampling: several chains, each redrawing large blocks of variables exactly in turn.

A marginal is the average of the exact marginals within the blocks, given the variables outside them.
"""

import math
from functools import cached_property

import numpy as np

from bpdsl import jit
from bpdsl.arrays import Floats, Ints, log
from bpdsl.backends.registry import use_loops
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.gibbs.batch_means import ChainEstimate
from bpdsl.inference.gibbs.chains import MOST_SAMPLES, Chains
from bpdsl.inference.gibbs.sampler import BlockSampler
from bpdsl.inference.options import Options
from bpdsl.inference.results import Beliefs, Posterior, Run, Samples, Sampling
from bpdsl.ir import Queries
from bpdsl.limits import require_memory
from bpdsl.plan.gibbs_blocks import Blocks

_INDEPENDENT_SAMPLES = 1000
_CALL_CELLS = 2**22  # variables drawn in one call
_JOINT_CELLS = 2e7


def infer(engine: Engine, case: Case, asked: Queries | None, options: Options) -> Posterior:
    run, probabilities, _ = _Sampler(engine, case, options).run(None)
    beliefs = Beliefs(probabilities, engine.graph.variables.offsets)
    return Posterior(engine.graph, run, case.observed, asked, beliefs, None, _Counts(engine, case, options))


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    run, _, codes = _Sampler(engine, case, options).run(count)
    return Samples(engine.graph, run, case.observed, asked, codes)


class _Sampler:
    def __init__(self, engine: Engine, case: Case, options: Options) -> None:
        use_loops(options.backend, options.device)
        self._blocks = BlockSampler(engine, case, options)
        self._variables, self._options = engine.graph.variables, options

    @cached_property
    def _chains(self) -> Chains:
        return Chains(self._blocks, self._variables, self._options)

    def usual_draws(self) -> int:
        return MOST_SAMPLES if self._blocks.whole else self._chains.samples

    def run(self, count: int | None) -> tuple[Run, Floats, Ints]:
        """How it went, the marginals, and `count` draws."""
        if self._blocks.whole:
            estimate, codes = self._at_once(self._blocks.whole, count)
            sweeps, problem = estimate.sampling.samples, ""
        else:
            chains = self._chains
            means, codes = (chains.average(), np.empty(0, np.int32)) if count is None else chains.draw(count)
            (estimate, problem), sweeps = chains.verdict(means), means.full * means.length
        run = Run("gibbs", jit.backend_name(), False, None, sweeps, problem or "done", bool(problem))
        return run._replace(sampling=estimate.sampling), estimate.probabilities, codes

    def _at_once(self, whole: Blocks, count: int | None) -> tuple[ChainEstimate, Ints]:
        """Where one block holds everything, its draws are independent and its marginals have no error."""
        sampler, variables, options = self._blocks, self._variables, self._options
        state, random = sampler.extreme(False), np.random.default_rng(options.seed or 0)
        step, sums = _CALL_CELLS // (len(state) + 1) + 1, np.zeros(variables.offsets[-1])
        codes = np.empty((count or 0, variables.count), np.int32)
        kept = np.arange(count) if count else np.full(min(options.samples or _INDEPENDENT_SAMPLES, step), -1)
        for first in range(0, len(kept), step):
            sampler.run(whole, state, random, sums, kept[first : first + step], codes)
        sums /= len(kept)
        sampler.fill_fixed(sums, variables.count)
        return ChainEstimate(
            sums, Sampling(len(kept), float(len(kept)), 1.0, None, np.zeros(len(sums)))
        ), codes


class _Counts:
    """Joints and factor beliefs, as frequencies among the draws of a further run."""

    def __init__(self, engine: Engine, case: Case, options: Options) -> None:
        self._engine, self._case = engine, case
        self._options = options._replace(deadline=math.inf, progress=None)

    @cached_property
    def _draws(self) -> Ints:
        sampler = _Sampler(self._engine, self._case, self._options)
        affordable = int(_JOINT_CELLS / (len(self._engine.sizes) + 1)) + 1
        return sampler.run(min(affordable, sampler.usual_draws()))[2]

    def joint(self, variables: tuple[int, ...]) -> Floats:
        return log(self._frequencies(np.array([variables]))[0])

    def factor_beliefs(self, block: int) -> Floats:
        scope = self._engine.graph.blocks[block].scope
        self._engine.graph.variables.check_joint(scope[0].tolist())
        return self._frequencies(scope)

    def _frequencies(self, scopes: Ints) -> Floats:
        shape = self._engine.sizes[scopes[0]].tolist()
        require_memory("these frequencies", 16.0 * len(scopes) * math.prod(shape), self._options.memory)
        cells = np.broadcast_to(np.arange(len(scopes)), (len(self._draws), len(scopes)))
        for variables, size in zip(scopes.T, shape, strict=True):
            cells = cells * size + self._draws[:, variables]
        counts = np.bincount(cells.ravel(), minlength=len(scopes) * math.prod(shape))
        return counts.reshape(len(scopes), *shape) / len(self._draws)
