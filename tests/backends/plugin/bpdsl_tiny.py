"""A whole plug-in, with arithmetic of its own: exact inference, and parallel sum-product on tables."""

import numpy as np

from bpdsl.backends.protocol import CONVERGED, LOST, RUNNING, Abilities, Backend
from bpdsl.plan.program import SIZE

log_sum = np.logaddexp.reduce
quiet = np.errstate(invalid="ignore", over="ignore")


class TinyBackend(Backend):
    abilities = Abilities(bp=("log-sum",), contraction=("log-sum", "max-sum"))

    def contract(self, program, ring, space, first, last, threads):
        for step in program.steps[first:last]:
            ranks = sorted({rank for tensor in step[:3] for rank in _strides(program, tensor)})
            out, a, b = (_view(program, space, tensor, ranks) for tensor in step[:3])
            summed = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
            out[...] = (np.maximum if ring.is_max() else np.logaddexp).reduce(a + b, summed, keepdims=True)
        return 0.0

    def sweeper(self, layout, ring, threads):
        return TinySweeper(layout)


def _strides(program, tensor):
    first, last, _, _ = program.tensors[tensor]
    return dict(program.axes[first:last].tolist())


def _view(program, space, tensor, ranks):
    """With an axis for each of `ranks`."""
    own, address = _strides(program, tensor), program.tensors[tensor, 2]
    flat = space.tables[~address:] if address < 0 else space.work[address:]
    shape = [program.ranks[rank, SIZE] if rank in own else 1 for rank in ranks]
    return np.lib.stride_tricks.as_strided(flat, shape, [8 * own.get(rank, 0) for rank in ranks])


def _over(a, b):
    return np.where(b > -np.inf, a - b, -np.inf)


class TinySweeper:
    def __init__(self, layout):
        self.layout = layout

    @quiet
    def start(self, priors, messages):
        self.priors, self.messages = priors, np.zeros(self.layout.entries) if messages is None else messages
        for _, message in self.layout.each_position(self.messages):
            message -= log_sum(message)
        return self._believe()

    @quiet
    def sweep(self, waves, damping, count, until):
        """One sweep per call is enough."""
        changes = [np.zeros(0)]
        for g, _, cavities, outputs in list(self._groups()):
            old = self.layout.of_group(self.messages, g)
            new = np.concatenate([_over(output, log_sum(output)) for output in outputs])
            weight = np.concatenate(cavities).clip(0)
            changes.append(abs(np.exp(new + weight) - np.exp(old + weight)).max(axis=0).clip(max=1))
            mixed = np.logaddexp(old + np.log(damping), new + np.log1p(-damping)) if damping else new
            old[...] = np.where(np.minimum(old, new) > -np.inf, mixed, new)
        changes, status = np.concatenate(changes), self._believe()
        largest = changes.max(initial=0)
        return np.array([[largest, changes.sum()]]), status or (CONVERGED if largest < until.tol else RUNNING)

    @quiet
    def measure(self, with_inconsistency):
        log_z, gap = self.log_totals, 0.0
        for _, entries, cavities, outputs in self._groups():
            totals = log_sum(cavities[0] + outputs[0])
            log_z += totals.sum()
            for at, cavity, output in zip(entries, cavities, outputs, strict=True):
                gap = max(gap, abs(np.exp(cavity + output - totals) - np.exp(self.beliefs[at])).max())
        return log_z, gap

    def _entries(self, variables, size):
        return self.layout.state_start[variables] + np.arange(size)[:, None]

    def _believe(self):
        logs = self.priors.copy()
        for variables, message in self.layout.each_position(self.messages):
            np.add.at(logs, self._entries(variables, len(message)), message)
        totals = np.logaddexp.reduceat(logs, self.layout.state_start[:-1])
        self.beliefs, self.log_totals = _over(logs, np.repeat(totals, self.layout.sizes)), totals.sum()
        return RUNNING if self.log_totals > -np.inf else LOST

    def _groups(self):
        """Per group and scope position: entries of the beliefs, cavities and new messages."""
        positions = self.layout.each_position(self.messages)
        for g, group in enumerate(self.layout.groups):
            own, axes = [next(positions) for _ in group.shape], range(len(group.shape))
            entries = [self._entries(variables, len(message)) for variables, message in own]
            cavities = [_over(self.beliefs[at], old) for at, (_, old) in zip(entries, own, strict=True)]
            others = [tuple(k for k in axes if k != j) for j in axes]
            spread = [np.expand_dims(cavities[j], others[j]) for j in axes]
            table = group.by_factor(group.logs).reshape(*group.shape, -1)
            yield (
                g,
                entries,
                cavities,
                [log_sum(sum((spread[k] for k in rest), table), rest) for rest in others],
            )
