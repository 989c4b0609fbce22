"""Blocked Gibbs sampling: several chains, each redrawing large blocks of variables exactly in turn.

A marginal is the average of the exact marginals within the blocks, given the variables outside them.
"""

import math
import time
from functools import cached_property

import numpy as np

from bpdsl import jit
from bpdsl import threads as pool
from bpdsl.arrays import Floats, Ints, log
from bpdsl.errors import LimitError
from bpdsl.inference.approximate.batch_means import BatchMeans, Estimate
from bpdsl.inference.approximate.blocks import NO_DRAWS, BlockSampler
from bpdsl.inference.approximate.variant import loops_name, use_loops
from bpdsl.inference.case import Case
from bpdsl.inference.convergence import TIME_LIMIT
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.results import Beliefs, Posterior, Run, Samples
from bpdsl.ir import Queries
from bpdsl.limits import require_memory

MOST_R_HAT = 1.1

# Work is in the units of `Blocks.work`, about a nanosecond each.
_BUDGET = 2e9
_CALL_WORK = 2e7
_PLAN_WORK, _PLAN_EDGE_WORK = 4e6, 1000  # sampling that repays a new choice of blocks, and more per edge
_MOST_SAMPLES = 20_000  # of the default budget
_WHOLE_SAMPLES = 1000
_MANY_STATES = 200_000  # from which there are fewer chains and batches
_JOINT_CELLS = 2e7


def infer(engine: Engine, case: Case, asked: Queries | None, options: Options) -> Posterior:
    chains = _Chains(engine, case, options)
    run, estimate = chains.verdict(chains.average())
    beliefs = Beliefs(estimate.probabilities, engine.graph.variables.offsets)
    return Posterior(engine.graph, run, case.observed, asked, beliefs, None, _Counts(engine, case, options))


def sample(engine: Engine, case: Case, asked: Queries | None, options: Options, count: int) -> Samples:
    """The draws take turns among the chains."""
    chains = _Chains(engine, case, options)
    means, codes = chains.draw(count)
    return Samples(engine.graph, chains.verdict(means)[0], case.observed, asked, codes)


class _Chains:
    def __init__(self, engine: Engine, case: Case, options: Options) -> None:
        use_loops(options)
        self._engine, self._options = engine, options
        self._states = int(engine.graph.variables.offsets[-1])
        is_large = self._states > _MANY_STATES
        self._count, self._slots = options.chains or (4 if is_large else 8), 6 if is_large else 10
        self._sampler = sampler = BlockSampler(engine, case, options)
        per_chain = 8.0 * (self._slots * self._states + len(sampler.is_fixed)) + 2000
        require_memory(f"running {self._count:,} chains", self._count * per_chain, options.memory)
        self._planner, *self._randoms = np.random.default_rng(options.seed or 0).spawn(self._count + 1)
        self._new_blocks()
        self._start()

    def _new_blocks(self) -> None:
        self._blocks, self._work_on_blocks = (
            self._sampler.whole or self._sampler.new_sweep(self._planner),
            0.0,
        )
        self._sampler.require_room(self._blocks, min(self._count, self._options.threads or pool.CORES))

    def _start(self) -> None:
        """Two chains start at opposite corners, and the others anywhere. One that finds no possible
        assignment from there shares another's."""
        sampler, found = self._sampler, []
        for chain, random in enumerate(self._randoms):
            state = sampler.extreme(bool(chain)) if chain < 2 else sampler.anywhere(random)
            if sampler.make_possible(state, random):
                found.append(state)
            elif chain >= 2 * len(found) + 2:
                break
        self._is_dispersed = len(found) >= max(self._count, 2) or not sampler.is_hard
        if not found:
            found.append(sampler.decoded(self._planner))
            if not sampler.make_possible(found[0], self._planner):
                raise LimitError(
                    "gibbs found no possible assignment to start from, though there may be one",
                    hint="try an exact method, or a larger max_cluster",
                )
        self._chains = [found[chain % len(found)].copy() for chain in range(self._count)]

    def _budget(self) -> int:
        """Sweeps of each chain, after its burn-in."""
        samples = self._options.samples
        if samples is None:
            samples = (
                _WHOLE_SAMPLES
                if self._sampler.whole
                else min(int(_BUDGET / self._blocks.work), _MOST_SAMPLES)
            )
            samples = max(samples, 0 if self._sampler.whole else 20 * self._count)
        return -(-samples // self._count)

    def usual_draws(self) -> int:
        """As many as cost about what the marginals did."""
        return _MOST_SAMPLES if self._sampler.whole else self._budget() * self._count

    def _new_means(self, length: int) -> BatchMeans:
        return BatchMeans(self._count, self._slots, self._states, length)

    def average(self) -> BatchMeans:
        """Under a time limit, batches start short and double until the time is used."""
        options, wanted = self._options, self._budget()
        is_timed = options.deadline < math.inf
        goal = math.inf if is_timed and not options.samples and not self._sampler.whole else wanted
        means = self._new_means(
            1 if is_timed and not self._sampler.whole else -(-wanted // (self._slots - 1))
        )
        began = time.monotonic()
        while means.full < 3 or (means.full - 1) * means.length < goal:
            if means.full == self._slots:
                means.merge()
            if not self._fill(means, np.full(means.length, -1), None):
                break
            if options.progress:
                done = max(
                    (time.monotonic() - began) / (options.deadline - began),
                    (means.full - 1) * means.length / goal,
                )
                options.progress(min(int(100 * done), 100), 100)
        return means

    def draw(self, count: int) -> tuple[BatchMeans, Ints]:
        batches, variables, sweeps = self._slots - 1, len(self._engine.sizes), self._budget()
        each = max(-(-count // (self._count * batches)), 1)
        if self._options.deadline < math.inf and not self._sampler.whole:
            self._fill(self._new_means(1), np.full(1, -1), None)  # kernels may load or compile here
            began = time.monotonic()
            self._fill(self._new_means(2), np.full(2, -1), None)
            sweeps = min(sweeps, int(self._options.time_left() / (time.monotonic() - began + 1e-9)))
        thin = 1 if self._sampler.whole else max(sweeps // (batches * each), 1)
        means, sweep = self._new_means(each * thin), np.arange(each * thin)
        require_memory(
            f"drawing {count:,} samples", 4.0 * batches * each * self._count * variables, self._options.memory
        )
        draws = np.empty((batches * each, self._count, variables), np.int32)
        for batch in range(-1, batches):
            kept = np.where((sweep % thin == thin - 1) & (batch >= 0), batch * each + sweep // thin, -1)
            if not self._fill(means, kept, draws):
                raise LimitError(f"the time limit came before {count:,} samples were drawn")
        return means, draws.reshape(batches * each * self._count, variables)[:count]

    def _fill(self, means: BatchMeans, kept: Ints, draws: "Ints | None") -> bool:
        """One more batch of every chain. False if time ran out, which the first sweep ignores."""
        sampler, done = self._sampler, 0
        flat = NO_DRAWS if draws is None else draws.reshape(len(draws) * self._count, draws.shape[2])
        while done < len(kept):
            if (
                (done or means.full)
                and self._options.time_left() <= 0
                and (draws is not None or not sampler.whole)
            ):
                return False
            due = _PLAN_WORK + _PLAN_EDGE_WORK * len(sampler.target.factors.edges.scope) * (
                1 if sampler.is_hard else 4
            )
            if self._work_on_blocks > due and not sampler.whole:
                self._new_blocks()
            work = 30 * len(self._blocks.entries) + 1 if sampler.whole else self._blocks.work
            part = kept[done : done + int(min(_CALL_WORK, due / self._count) / work) + 1]

            def advance(chain: int, part: Ints = part) -> None:
                rows = np.where(part < 0, -1, part * self._count + chain)
                sums = means.sums[chain, means.full]
                sampler.run(self._blocks, self._chains[chain], self._randoms[chain], sums, rows, flat)

            pool.share(advance, self._count, self._options.threads if jit.compiled else 1)
            done, self._work_on_blocks = (
                done + len(part),
                self._work_on_blocks + work * len(part) * self._count,
            )
        means.full += 1
        return True

    def verdict(self, means: BatchMeans) -> tuple[Run, Estimate]:
        estimate, variables = means.estimate(), self._engine.graph.variables
        probabilities, sampling = estimate
        is_fixed = self._sampler.is_fixed[: variables.count]
        probabilities[(variables.offsets[:-1] + self._chains[0][: variables.count])[is_fixed]] = 1.0
        is_frozen = ((probabilities > 1 - 1e-12) & ~np.repeat(is_fixed, variables.sizes)).any()
        problem = ""
        if sampling.r_hat is None:
            problem = TIME_LIMIT
        elif sampling.r_hat > MOST_R_HAT:
            problem = f"the chains disagree: R-hat is {sampling.r_hat:.3g}"
        elif is_frozen and not self._is_dispersed and not self._sampler.whole:
            problem = "the chains may be trapped: they share a start, and some variables never left it"
        sweeps = means.full * means.length
        run = Run(
            "gibbs", loops_name(), False, None, sweeps, problem or "done", bool(problem), sampling=sampling
        )
        return run, estimate


class _Counts:
    """Joints and factor beliefs, as frequencies among the draws of a further run."""

    def __init__(self, engine: Engine, case: Case, options: Options) -> None:
        self._engine, self._case = engine, case
        self._options = options._replace(deadline=math.inf, progress=None)

    @cached_property
    def _draws(self) -> Ints:
        chains = _Chains(self._engine, self._case, self._options)
        return chains.draw(min(int(_JOINT_CELLS / (len(self._engine.sizes) + 1)) + 1, chains.usual_draws()))[
            1
        ]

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
