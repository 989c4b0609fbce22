"""The options of a query, checked once."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

from bpdsl.errors import UsageError, did_you_mean, listing
from bpdsl.inference.methods import MODULES
from bpdsl.limits import parse_size

EXACT_METHODS = ("exact", "junction-tree", "elimination")
OTHER_METHODS = tuple(MODULES["infer"])
APPROXIMATE_METHODS = tuple(method for method in OTHER_METHODS if method != "conditioning")
REAL_METHODS = ("linearised", "ep", "particles")
METHODS = ("auto", *EXACT_METHODS, "bp", *OTHER_METHODS, *REAL_METHODS)
COMMON_BACKENDS = ("auto", "numpy", "numba")  # which run every method
BACKENDS = (*COMMON_BACKENDS, "torch")  # and any installed plug-in
SCHEDULES = ("auto", "parallel", "sequential", "random", "residual")
ORDERS = ("auto", "min-fill", "min-degree")
STARTS = ("uniform", "unary", "random")
STOPS = ("converged", "satisfied")
PROPOSALS = ("auto", "likelihood", "mini-bucket")


class Options(NamedTuple):
    method: str = "auto"
    backend: str = "auto"
    order: str | Sequence[str] = "auto"  # one of ORDERS, or variables to eliminate first
    schedule: str = "auto"
    damping: float | None = None  # None leaves it to the schedule
    tol: float = 1e-9
    max_iter: int = 1000
    init: Any = "uniform"  # one of STARTS, an earlier result, or starting values of real variables by name
    stop: str = "converged"
    seed: int | None = None
    memory: int | None = None
    threads: int | None = None
    history: bool = False
    trace: bool = False
    root: str | None = None
    progress: Callable[[int, int], None] | None = None  # called with (done, total)
    device: str | None = None
    cluster: Any = None  # "local", a scheduler's address, or a Dask client
    weight: float | None = None  # of every factor, for fractional BP
    max_cluster: int | None = None  # entries of a join graph's or a mini-bucket's largest cluster
    proposal: str = "auto"
    samples: int | None = None  # draws of a sampler in all, or particles
    chains: int | None = None
    time_limit: float | None = None
    deadline: float = math.inf  # on the clock of time.monotonic; it follows from the time limit

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def within(self, share: float) -> "Options":
        """With only a share of the time that is left."""
        if self.deadline == math.inf:
            return self
        return self._replace(deadline=self.deadline - (1 - share) * self.time_left())

    def lasting(self, seconds: float) -> "Options":
        """With a time limit of so many seconds from now."""
        return self._replace(time_limit=max(seconds, 1e-9), deadline=time.monotonic() + seconds)

    def renewed(self) -> "Options":
        """For work that a result put off: if the time is up by then, it has the whole limit again."""
        if self.time_limit is None or self.time_left() > 0:
            return self
        return self._replace(deadline=time.monotonic() + self.time_limit)


NAMES = tuple(name for name in Options._fields if name != "deadline")
DEFAULTS = Options()
_ONLY_FOR = {
    "weight": ("fractional",),
    "max_cluster": ("join-graph", "importance", "gibbs", "trw"),
    "proposal": ("importance",),
    "samples": ("gibbs", "importance", "particles"),
    "chains": ("gibbs",),
}
_PLAIN = frozenset((str, int, float, bool))
_CHOICES = {"method": METHODS, "schedule": SCHEDULES, "stop": STOPS, "proposal": PROPOSALS}


def parse_options(given: Mapping[str, Any]) -> Options:
    """Keyword arguments as options; None stands for the default."""
    if not given:
        return DEFAULTS
    kinds = tuple(map(type, given.values()))
    options = _parse_plain(tuple(given.items()), kinds) if _PLAIN.issuperset(kinds) else _parse(given)
    if options.time_limit is None:
        return options
    return options._replace(deadline=time.monotonic() + options.time_limit)


@lru_cache(64)
def _parse_plain(items: tuple[tuple[str, Any], ...], kinds: tuple[type, ...]) -> Options:
    return _parse(dict(items))


def _parse(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name not in NAMES:
            hint = did_you_mean(name, NAMES) or f"the options are {', '.join(NAMES)}"
            raise UsageError(f"unknown option {name}", hint=hint)
    options = Options(**{name: _checked(name, value) for name, value in given.items() if value is not None})
    if options.trace and options.method not in ("auto", "exact", "bp"):
        raise UsageError(f"trace shows the messages of the method bp, not of {options.method}")
    if options.order != "auto" and (options.method == "bp" or options.trace):
        raise UsageError("order is for elimination and the junction tree, not for belief propagation")
    if options.backend not in COMMON_BACKENDS or options.device is not None:
        _check_backend(options)
    return options


def _check_backend(options: Options) -> None:
    from bpdsl.backends.registry import choose_backend

    choose_backend(options.backend, 0.0, options.device)
    if options.method in OTHER_METHODS + REAL_METHODS:
        hint = "it runs auto, exact, junction-tree, elimination and bp; leave the backend out for the others"
        raise UsageError(f"the backend {options.backend} does not run the method {options.method}", hint=hint)


def refuse_unused(given: Mapping[str, Any], options: Options, has_reals: bool) -> None:
    """An option that the method would ignore is a mistake."""
    for name in filter(_ONLY_FOR.__contains__, given):
        methods = _ONLY_FOR[name]
        is_used = options.method in methods or (has_reals and name == "samples" and options.method == "auto")
        if getattr(options, name) != getattr(DEFAULTS, name) and not is_used:
            raise UsageError(
                f"{name} is not used by the method {options.method}", hint=f"it is for {listing(methods)}"
            )
    if "init" in given and isinstance(options.init, Mapping) and not has_reals:
        raise UsageError("init gives starting values of real variables, and this model has none")


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) < 2**63:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value}")
    return int(value)


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES or (
        name == "init" and not hasattr(value, "messages") and not isinstance(value, Mapping)
    ):
        choices = _CHOICES.get(name, STARTS)
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{name} must be one of {listing(choices)}, not {value}")
    elif name in ("max_iter", "threads", "seed", "max_cluster", "samples", "chains"):
        return whole_number(name, value, 0 if name == "seed" else 1)
    elif name in ("damping", "tol"):
        if not isinstance(value, Real) or not 0 <= float(value) < 1:
            raise UsageError(f"{name} must be at least 0 and below 1, not {value}")
        return float(value)
    elif name in ("time_limit", "weight"):
        if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
            raise UsageError(f"{name} must be a number above 0, not {value}")
        return float(value)
    elif name in ("backend", "device") and not isinstance(value, str):
        raise UsageError(f"{name} must be a name, not {value}")
    elif name == "memory":
        return parse_size(value)
    elif name == "order" and not (isinstance(value, str) and value in ORDERS):
        names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
        if not all(isinstance(each, str) for each in names):
            raise UsageError(f"order must be one of {listing(ORDERS)}, or names of variables")
        return names
    elif name in ("history", "trace"):
        return bool(value)
    elif name == "progress" and not callable(value):
        raise UsageError("progress must be a function of (done, total)")
    return value
