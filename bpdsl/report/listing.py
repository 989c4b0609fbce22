"""The names, domains and probabilities of many variables at once, with no Python work per group."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bpdsl.arrays import Array, Floats, Ints, ranges, starts
from bpdsl.inference.results import Posterior, Result
from bpdsl.ir import Domain, VariableGroup, Variables
from bpdsl.report.digits import number_texts

QUANTILES = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)  # that are reported of particles
_ENTRIES_AT_A_TIME = 2**16


class Listing(NamedTuple):
    """Some variables, in the order of a report."""

    ids: Ints
    names: list[str]
    domains: list[Domain]
    sizes: Ints

    def states(self) -> list[str]:
        """The label of every state of every variable."""
        return list(chain.from_iterable(map(attrgetter("labels"), self.domains)))

    def coded_states(
        self, spell: Callable[[Domain], Sequence[str]] = attrgetter("labels")
    ) -> tuple[list[str], Ints]:
        """The same as a text for each state of each domain, and positions among those."""
        texts, first = state_table(self.domains, spell)
        return texts, ranges(first, self.sizes)

    def name_per_state(self) -> list[str]:
        return list(objects(self.names).repeat(self.sizes).tolist())

    def probs(self, post: Posterior) -> Floats:
        """The marginals laid end to end, after the row axis of a batch."""
        return post.laid_out(self.ids)

    def labels(self, codes: Ints, values: "Floats | None" = None) -> list[str | None]:
        """One state of each variable as text, given the codes and the real values of all variables."""
        texts, first = state_table(self.domains)
        own = codes[self.ids]
        labels = objects([*texts, None])[np.where(own < 0, -1, own + first)]
        if values is not None and len(values):
            reals = np.flatnonzero(np.fromiter(map(attrgetter("is_real"), self.domains), bool) & (own >= 0))
            labels[reals] = objects(number_texts(values[self.ids[reals]]))
        return list(labels.tolist())

    def subset(self, places: Ints) -> "Listing":
        chosen = places.tolist()
        names, domains = map(self.names.__getitem__, chosen), map(self.domains.__getitem__, chosen)
        return Listing(self.ids[places], list(names), list(domains), self.sizes[places])


def state_table(
    domains: Sequence[Domain], spell: Callable[[Domain], Sequence[str]] = attrgetter("labels")
) -> tuple[list[str], Ints]:
    """A text for each state of the different domains, and where each of `domains` starts among them."""
    identities = np.fromiter(map(id, domains), np.int64, len(domains))
    runs = np.flatnonzero(np.diff(identities, prepend=0))
    _, examples, which = np.unique(identities[runs], return_index=True, return_inverse=True)
    texts = [spell(domains[index]) for index in runs[examples].tolist()]
    first = starts(list(map(len, texts)))[which]
    return list(chain.from_iterable(texts)), first.repeat(np.diff(runs, append=len(domains)))


def objects(items: Iterable[object]) -> Array:
    """A vector of Python objects, whatever they are."""
    return np.fromiter(items, object)


def list_variables(variables: Variables, ids: Ints) -> Listing:
    return _listing(variables, np.asarray(variables.first), ids)


def listings(result: Result, ids: "Ints | None" = None) -> Iterator[Listing]:
    """What a report shows, in pieces of bounded size."""
    variables = result.graph.variables
    ids = result.queries.marginals if ids is None else ids
    first = np.asarray(variables.first)
    piece = starts(variables.sizes[ids])[:-1] // _ENTRIES_AT_A_TIME
    for part in np.split(ids, np.flatnonzero(np.diff(piece)) + 1) if len(ids) else ():
        yield _listing(variables, first, part)


def _listing(variables: Variables, first: Ints, ids: Ints) -> Listing:
    owner = np.searchsorted(first, ids, side="right") - 1
    if len(ids) and owner.min() == owner.max():
        group = variables.group_at(int(owner[0]))
        return Listing(ids, element_names(group, ids), [group.domain] * len(ids), variables.sizes[ids])
    owners = owner.tolist()
    names = objects(map(variables.all_names.__getitem__, owners))
    order = np.argsort(owner, kind="stable")
    bounds = [0, *(np.flatnonzero(np.diff(owner[order])) + 1).tolist(), len(ids)]
    for begin, end in pairwise(bounds) if variables.axes and len(ids) else ():
        if names[order[begin]] in variables.axes:
            members = order[begin:end]
            names[members] = element_names(variables.group_at(owners[members[0]]), ids[members])
    return Listing(
        ids, names.tolist(), list(map(variables.domains.__getitem__, owners)), variables.sizes[ids]
    )


def element_names(group: VariableGroup, ids: Ints) -> list[str]:
    """A name is a head that a row of the array shares, and a tail that a column does."""
    if not group.axes or not len(ids):
        return [group.name] * len(ids)

    def spelt(axis: int | Domain, index: Ints) -> Iterable[object]:
        return map(axis.labels.__getitem__, index.tolist()) if isinstance(axis, Domain) else index.tolist()

    *outer, last = group.axes
    if not outer:
        head = group.name + "["
        return [f"{head}{each}]" for each in spelt(last, ids - group.start)]
    rows, row_of = np.unique((ids - group.start) // group.shape[-1], return_inverse=True)
    columns, column_of = np.unique((ids - group.start) % group.shape[-1], return_inverse=True)
    parts = zip(*map(spelt, outer, np.unravel_index(rows, group.shape[:-1])), strict=True)
    heads = objects(f"{group.name}[{','.join(map(str, each))}," for each in parts)
    return list((heads[row_of] + objects(f"{each}]" for each in spelt(last, columns))[column_of]).tolist())


def distinct(names: list[str], taken: set[str], role: str) -> list[str]:
    """The names, told from each other and from those `taken`, which they join."""
    if taken.isdisjoint(names) and len(set(names)) == len(names):
        taken.update(names)
        return names
    result = []
    repeats: dict[str, int] = {}
    for name in names:
        free = name
        while free in taken:
            repeats[name] = repeats.get(name, 0) + 1
            free = f"{name} ({role})" if repeats[name] == 1 else f"{name} ({role} {repeats[name]})"
        taken.add(free)
        result.append(free)
    return result
