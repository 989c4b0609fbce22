"""What the methods for wide graphs share: an estimate over a shrunk query, and the posterior it makes."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from bpdsl.arrays import Floats, Ints
from bpdsl.inference.budget import DEFAULT_SECONDS, Budget
from bpdsl.inference.case import Case, impossible
from bpdsl.inference.choice import marginal_task
from bpdsl.inference.clamping import Clamping, runs_for
from bpdsl.inference.engine import Engine
from bpdsl.inference.exact_details import ExactDetails
from bpdsl.inference.options import Options
from bpdsl.inference.results import Beliefs, Posterior, Run
from bpdsl.inference.results.posterior import Details
from bpdsl.inference.wide.shrunk import Shrunk
from bpdsl.ir import Queries

Infer: TypeAlias = Callable[[Engine, Case, Queries | None, Options, float], Posterior]


class Estimate(NamedTuple):
    """Over the live states. So are the standard errors in `run.sampling`."""

    probs: Floats
    log_z: float | None  # without the problem's constant
    run: Run

    def because(self, why: str) -> "Estimate":
        return self._replace(run=self.run.because(why))


class WithFactorBeliefs(NamedTuple):
    """Joints from one run, and the beliefs of factors from another."""

    joint: Callable[[tuple[int, ...]], Floats]
    factor_beliefs: Callable[[int], Floats]


def prepare(
    engine: Engine, case: Case, asked: Queries | None, options: Options, share: float
) -> tuple[Shrunk, Budget]:
    """Under a time limit, the runs for the joints that were asked for need time too."""
    shrunk = Shrunk.of(engine, case, marginal_task(engine, asked).marginals, options.memory)
    return shrunk, Budget.of(leaving_time_for_joints(asked, options), share * DEFAULT_SECONDS)


def leaving_time_for_joints(asked: Queries | None, options: Options) -> Options:
    return options.within(0.5) if asked and asked.joints else options


def posterior(
    shrunk: Shrunk, estimate: Estimate, asked: Queries | None, options: Options, infer: Infer
) -> Posterior:
    engine, case, run = shrunk.engine, shrunk.case, estimate.run
    if estimate.log_z == -math.inf:
        raise impossible(engine.graph, case)
    if run.sampling is not None and run.sampling.standard_errors is not None:
        errors = shrunk.spread(run.sampling.standard_errors, 0.0)
        run = run._replace(sampling=run.sampling._replace(standard_errors=errors))
    beliefs = Beliefs(shrunk.spread(estimate.probs), shrunk.starts())
    log_z = None if estimate.log_z is None else estimate.log_z + shrunk.log_constant
    details: Details
    if not run.exact:
        details = clamping(engine, case, beliefs, asked, options, infer)
    elif run.method == "conditioning":
        details = Clamping(engine, case, beliefs, partial(_in_full, engine, options, infer))
    else:  # a join graph with a share of the budget might be split
        details = ExactDetails(engine, case, options._replace(method="exact"))
    return Posterior(engine.graph, run, case.observed, asked, beliefs, log_z, details)


def clamping(
    engine: Engine, case: Case, beliefs: Beliefs, asked: Queries | None, options: Options, infer: Infer
) -> Clamping:
    joints = asked.joints if asked else ()
    runs = sum(runs_for(engine, joint.given + joint.variables) for joint in joints)
    return Clamping(engine, case, beliefs, partial(_in_part, engine, options, infer, runs))


def _in_part(
    engine: Engine, options: Options, infer: Infer, runs: float, given: Case, query: Queries, share: float
) -> Posterior:
    own = options._replace(history=False, progress=None)
    if options.time_limit is not None:
        seconds = options.time_limit * (0.4 / runs if runs else share)
        own = own._replace(deadline=time.monotonic() + seconds)
    return infer(engine, given, query, own, share)


def _in_full(
    engine: Engine, options: Options, infer: Infer, given: Case, query: Queries, _: float
) -> Posterior:
    return infer(engine, given, query, options.renewed(), 1.0)


def hellinger(first: Floats, second: Floats, state_start: Ints) -> Floats:
    """The distance between two sets of marginals, per variable."""
    if len(state_start) < 2:
        return np.zeros(0)
    return np.asarray(np.sqrt(np.add.reduceat((np.sqrt(first) - np.sqrt(second)) ** 2, state_start[:-1]) / 2))
