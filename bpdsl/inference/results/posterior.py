"""Marginals, joints and factor beliefs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from bpdsl.arrays import Floats, Ints, ranges
from bpdsl.errors import EvidenceError, listing
from bpdsl.inference.results.base import NO_ERRORS, Result, Run, plain
from bpdsl.ir import Domain, FactorGraph, JointQuery, Queries, State


class Marginal:
    """The posterior of a variable, or of each of an array: `probs` has the axes shape + (states,)."""

    __slots__ = ("domain", "name", "probs")

    def __init__(self, name: str, domain: Domain, probs: Floats) -> None:
        self.name = name
        self.domain = domain
        self.probs = probs

    @property
    def states(self) -> tuple[State, ...]:
        return self.domain.states

    def p(self, state: object) -> Any:
        """The probability of one state."""
        code = self.domain.code(state)
        if code < 0:
            hint = f"its states are {listing(self.domain.labels)}"
            raise EvidenceError(f"{self.name} has no state {state}", hint=hint)
        return plain(self.probs[..., code])

    @property
    def mean(self) -> Any:
        return plain(self.probs @ self._numbers())

    @property
    def sd(self) -> Any:
        deviations = self._numbers() - np.asarray(self.mean)[..., None]
        return plain(np.sqrt((self.probs * deviations**2).sum(axis=-1)))

    def _numbers(self) -> Floats:
        if not self.domain.is_numeric:
            raise EvidenceError(f"the states of {self.name} are labels, so it has no mean or sd")
        return self.domain.values.astype(np.float64)

    def __repr__(self) -> str:
        if self.probs.ndim > 1:
            return f"<Marginal {self.name}: probs of shape {self.probs.shape}>"
        pairs = (f"{label}: {p:.4g}" for label, p in zip(self.domain.labels, self.probs, strict=True))
        return f"<Marginal {self.name}: {listing(pairs)}>"


class Joint(NamedTuple):
    """P(variables | given). The axes of `probs` are `given`, then `variables`.

    It is NaN where the condition has probability 0.
    """

    variables: tuple[str, ...]
    given: tuple[str, ...]
    domains: tuple[Domain, ...]  # one per axis
    probs: Floats

    @property
    def states(self) -> tuple[tuple[State, ...], ...]:
        return tuple(domain.states for domain in self.domains)


class FactorBeliefs(NamedTuple):
    """`probs` has an axis per scope variable, after one over the factors if there are several."""

    name: str
    scope: Ints  # (factors, arity)
    probs: Floats


class Details(Protocol):
    """Works out, when asked, what a query did not compute at once."""

    def joint(self, variables: tuple[int, ...]) -> Floats:
        """Its logs, not normalised."""

    def factor_beliefs(self, block: int) -> Floats: ...


@runtime_checkable
class RowDetails(Protocol):
    """The same for a batch, whose rows may each have blocks of their own."""

    def joint(self, variables: tuple[int, ...]) -> Floats: ...

    def factor(self, name: str) -> FactorBeliefs: ...


class Beliefs(NamedTuple):
    """Marginals laid end to end."""

    values: Floats  # (entries,), or (rows, entries)
    start: Ints  # where each variable's marginal starts; -1 if it was not computed
    lacks_observed: bool = False  # observed variables are filled in only if they are read


class Posterior(Result):
    """Marginals, joints and log Z."""

    __slots__ = ("_beliefs", "_blocks", "_joints", "_log_z", "_scalars", "_values", "details")

    def __init__(
        self,
        graph: FactorGraph,
        run: Run,
        observed: Ints,
        asked: Queries | None,
        beliefs: Beliefs,
        log_z: Any,
        details: Details | RowDetails,
        rows: int | None = None,
        errors: Mapping[int, str] = NO_ERRORS,
    ) -> None:
        Result.__init__(self, graph, run, observed, asked, rows, errors)
        self._log_z = log_z
        self._beliefs = beliefs
        self._values = beliefs.values
        self.details = details
        self._blocks: dict[int, Floats] = {}
        self._joints: dict[JointQuery, Joint] = {}
        # Reading a thousand marginals should not cost more than computing them.
        whole = rows is None and beliefs.start is graph.variables.offsets and not beliefs.lacks_observed
        self._scalars = graph.variables.scalar_spans if whole else {}

    @property
    def log_z(self) -> Any:
        """Where it costs another run it waits until it is read, and is None if that run gives none."""
        return self._normaliser()[0]

    @property
    def log_z_kind(self) -> str:
        return "exact" if np.all(self.exact) and self._normaliser()[1] else self.run.log_z_kind

    def _normaliser(self) -> tuple[Any, bool]:
        known = self._log_z
        if callable(known):
            known = self._log_z = known()
        return known if isinstance(known, tuple) else (known, True)

    def __getitem__(self, name: str) -> Marginal:
        known = self._scalars.get(name)
        if known is not None:
            return Marginal(name, known[0], self._values[known[1]])
        variables = self.graph.variables
        if name in variables.position:
            group = variables[name]
            return Marginal(name, group.domain, self._run_of(group.start, group.shape, group.domain.size))
        group, ids = variables.select(name)
        return Marginal(name, group.domain, self.probs(ids, group.domain.size))

    def probs(self, ids: Ints, states: int) -> Floats:
        """The marginals of variables that all have so many states, with the axes ids.shape + (states,)."""
        start = self._starts(ids)
        return self._values[..., start[..., None] + np.arange(states)]

    def laid_out(self, ids: Ints) -> Floats:
        """The marginals of any variables, end to end."""
        start = self._starts(ids)
        return self._values[..., ranges(start, self.graph.variables.sizes[ids])]

    def _starts(self, ids: Ints) -> Ints:
        start = self._beliefs.start[ids]
        if (start < 0).any():
            name = self.graph.variables.label(int(ids.flat[np.argmin(start)]))
            raise EvidenceError(f"{name} was not in the query", hint="add it to query=, or leave that out")
        if self._beliefs.lacks_observed and (self.observed[ids] >= 0).any():
            variables, seen = self.graph.variables, np.flatnonzero(self.observed >= 0)
            values = np.empty(variables.offsets[-1])
            values[: len(self._values)] = self._values
            values[ranges(variables.offsets[seen], variables.sizes[seen])] = 0.0
            values[variables.offsets[seen] + self.observed[seen]] = 1.0
            self._values, self._beliefs = values, Beliefs(values, variables.offsets)
        return np.asarray(start)

    def _run_of(self, first: int, shape: tuple[int, ...], states: int) -> Floats:
        """`probs` of consecutive variables, as a view where they lie side by side."""
        count = 1
        for length in shape:
            count *= length
        start = self._beliefs.start
        in_place = count and start[first] >= 0 if count <= 1 else start is self.graph.variables.offsets
        if not in_place or (self._beliefs.lacks_observed and self.observed[first : first + count].max() >= 0):
            return self.probs(np.arange(first, first + count).reshape(shape), states)
        begin = int(start[first])
        values = self._values[..., begin : begin + count * states]
        return values.reshape(*values.shape[:-1], *shape, states) if shape else values

    @property
    def joints(self) -> list[Joint]:
        """The joints and conditionals that a report shows."""
        asked = self.asked or self.graph.queries
        return [self._joint(query) for query in asked.joints] if asked else []

    def joint(self, *names: str, given: str | Sequence[str] = ()) -> Joint:
        """The joint posterior of any variables, or with `given` a conditional table."""
        variables = self.graph.variables
        return self._joint(variables.joint_query(names, [given] if isinstance(given, str) else given))

    def _joint(self, query: JointQuery) -> Joint:
        if query not in self._joints:
            variables = self.graph.variables
            axes = query.given + query.variables
            log_probs = self.details.joint(axes)
            summed = tuple(range(-len(query.variables), 0))
            with np.errstate(invalid="ignore"):
                probs = np.exp(log_probs - log_probs.max(axis=summed, keepdims=True))
                probs /= probs.sum(axis=summed, keepdims=True)
            self._joints[query] = Joint(
                tuple(map(variables.label, query.variables)),
                tuple(map(variables.label, query.given)),
                tuple(map(variables.domain, axes)),
                probs,
            )
        return self._joints[query]

    def factor(self, name: str) -> FactorBeliefs:
        """The beliefs of the factors with this name, or of one such as `down[3,4]`."""
        if isinstance(self.details, RowDetails):
            return self.details.factor(name)
        found = self.graph.factors_named(name)
        scopes = [self.graph.blocks[block].scope[which] for block, which in found]
        if len({tuple(self.graph.variables.sizes[scope[0]]) for scope in scopes}) > 1:
            first = self.graph.blocks[found[0][0]].labels()[found[0][1][0]]
            raise EvidenceError(
                f"the factors named {name} differ in shape", hint=f"name one, such as {first}"
            )
        for block, _ in found:
            if block not in self._blocks:
                self._blocks[block] = self.details.factor_beliefs(block)
        probs = np.concatenate([self._blocks[block][which] for block, which in found])
        scope = np.concatenate(scopes)
        looped = self.graph.blocks[found[0][0]].loop is not None and not name.endswith("]")
        return FactorBeliefs(name, scope, probs if len(scope) > 1 or looped else probs[0, ...])

    def __repr__(self) -> str:
        log_z = f", log Z {self.log_z:.6g}" if self.rows is None and self.log_z is not None else ""
        return f"<Posterior: {self._summary()}{log_z}>"
