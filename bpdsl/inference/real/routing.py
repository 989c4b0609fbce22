"""Choosing the method for a model with real variables."""

from collections.abc import Mapping
from typing import NamedTuple

from bpdsl.errors import UsageError, listing
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import (
    APPROXIMATE_METHODS,
    COMMON_BACKENDS,
    EXACT_METHODS,
    ORDERS,
    REAL_METHODS,
    Options,
)
from bpdsl.inference.planning import TooCostly
from bpdsl.inference.real.cholesky import plan_for
from bpdsl.inference.real.given import Conditioned, condition, has_steps
from bpdsl.ir.reals import ExpressionBlock
from bpdsl.plan.sparse import SparsePlan, is_tree

_LINEARISED = "it linearised about one mode, and there may be others; the method particles can show several"
MATCHED = "it fitted one Gaussian, which may cover just one mode; the method particles can show several"
_ASKED = "it was asked for"


class Route(NamedTuple):
    method: str
    reason: str
    given: Conditioned
    plan: SparsePlan | None = None  # for all methods but loopy bp, ep and particles

    @property
    def is_gaussian(self) -> bool:
        return self.method not in ("ep", "particles")

    @property
    def is_exact(self) -> bool:
        return self.plan is not None and self.method != "linearised"


def choose(engine: Engine, case: Case, options: Options, may_be_loopy: bool = True) -> Route:
    given, method = condition(engine, case), options.method
    _check(given, options)
    if method in ("ep", "particles"):
        return Route(method, _ASKED, given)
    scopes = [block.scope for block in (*given.gaussians, *given.others)]
    if given.others or method == "linearised":
        is_smooth = method == "auto" and not any(
            isinstance(block, ExpressionBlock) and has_steps(block, given.free) for block in given.others
        )
        if (is_smooth or method == "linearised") and given.is_least_squares:
            reason = _LINEARISED if given.others else _ASKED
            return Route("linearised", reason, given, plan_for(engine, scopes, given.free, options))
        if method != "auto":
            raise _unsuited(given, method)
        from bpdsl.inference.real.ep.suitability import is_second_choice, is_unimodal, obstacle

        if why := obstacle(engine, case):
            return Route("particles", why, given)
        if is_second_choice(given, options):
            return Route("particles", "the model is small, and may be far from Gaussian", given)
        return Route(
            "ep", "the model is Gaussian but for some intervals" if is_unimodal(given) else MATCHED, given
        )
    if method == "bp":
        is_plain = options.schedule == "auto" and not options.history
        if (is_plain or not may_be_loopy) and is_tree(scopes, given.free):
            try:
                return Route(
                    "bp", "the graph is a tree", given, plan_for(engine, scopes, given.free, options)
                )
            except TooCostly:  # a factor over thousands of variables is dense, but its messages are not
                if not may_be_loopy:
                    raise
        if not may_be_loopy:
            raise UsageError("on a loopy graph this needs an exact method, not bp")
        return Route("bp", _ASKED, given)
    try:
        plan = plan_for(engine, scopes, given.free, options)
    except TooCostly as refusal:
        if method != "auto" or not may_be_loopy:
            raise
        return Route("bp", refusal.message, given)
    name = method if method == "junction-tree" else "elimination"
    return Route(name, "the model is linear-Gaussian, and an exact answer fits", given, plan)


def _check(given: Conditioned, options: Options) -> None:
    if isinstance(options.init, Mapping):  # a mistake in it is one also where no start is needed
        from bpdsl.inference.real.starts import given_start

        given_start(given.engine.graph, options.init)
    if not given.free.any():
        return
    if options.method in APPROXIMATE_METHODS:
        hint = f"use {listing(('auto', EXACT_METHODS[0], 'bp', *REAL_METHODS))}"
        raise UsageError(
            f"the method {options.method} is for discrete variables, and this model has real ones", hint=hint
        )
    if options.trace or options.order not in ORDERS:
        raise UsageError(
            f"{'trace' if options.trace else 'order'} is for discrete variables, and this model has real ones"
        )
    if options.backend not in COMMON_BACKENDS:
        raise UsageError(f"real variables run on the backends numpy and numba, not on {options.backend}")


def _unsuited(given: Conditioned, method: str) -> UsageError:
    if method == "linearised":
        block = next(each for each in given.others if not given._replace(others=[each]).is_least_squares)
        need = "normal factors of real variables, with a known sd"
    else:
        block, need = given.others[0], "a linear-Gaussian model"
    hint = f"use {'linearised, ' * given.is_least_squares}ep or particles, which are approximate"
    return UsageError(
        f"the method {method} needs {need}, and the factor {block.title} is not such", block.location, hint
    )
