"""What is asked of a backend, through the public interface, and what each question needs of it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import SkipTest

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from bpdsl.backends.registry import choose_backend
from bpdsl.conformance import reference
from bpdsl.conformance.reference import LOOPS, TREE, log_joint, onto, probabilities, random_graph
from bpdsl.errors import BatchWarning, ConvergenceWarning, ImpossibleEvidence
from bpdsl.ir import FactorGraph, TableBlock
from bpdsl.model import Model

_SEEDS = range(3)
_EVIDENCE = {"v2": 0}
_ROWS = {"v1": [0, 1, 2, 2, 1, 0, 0, 1, 2], "v5": [0, 0, 0, 1, 1, 1, 0, 1, 0]}
_MANY_STATES = 2, 3, 2, 4, 2, 2, 3, 2
_close = partial(assert_allclose, rtol=1e-8, atol=1e-11, equal_nan=False)


class Asker(NamedTuple):
    """Asks with a check's options, and sees that the backend itself answered."""

    options: dict[str, Any]

    def __call__(self, question: str, graph: FactorGraph, *arguments: Any, **more: Any) -> Any:
        result = getattr(Model(graph), question)(*arguments, **(self.options | more))
        assert_array_equal(result.backend, self.options["backend"], "another backend answered")
        return result


class Check(NamedTuple):
    name: str
    body: Callable[[Asker], None]
    task: str  # "bp" or "contraction"
    semirings: tuple[str, ...] = ("log-sum",)
    folds: bool = False
    schedule: str = "auto"
    satisfied: bool = False

    def __str__(self) -> str:
        return f"{self.task}: {self.name}"

    def __call__(self, backend: str, device: str | None = None) -> None:
        able = choose_backend(backend, 0.0, device).abilities
        lacks = [semiring for semiring in self.semirings if semiring not in getattr(able, self.task)]
        lacks += ["folds"] * (self.folds and not able.folds)
        lacks += ["test for satisfaction"] * (self.satisfied and not able.satisfied)
        lacks += [f"{self.schedule} schedule"] * (self.schedule not in ("auto", *able.schedules))
        if lacks:
            raise SkipTest(f"it has no {' and no '.join(lacks)}")
        how = (
            {"method": "bp", "schedule": self.schedule} if self.task == "bp" else {"method": "junction-tree"}
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", BatchWarning)
            self.body(Asker({"backend": backend, "device": device, **how}))


def _each_row() -> list[dict[str, int]]:
    return [dict(zip(_ROWS, states, strict=True)) for states in zip(*_ROWS.values(), strict=True)]


def _marginals(ask: Asker, scopes: Any, **kind: Any) -> None:
    for seed in _SEEDS:
        graph = random_graph(seed, scopes, **kind)
        logs, found = log_joint(graph, _EVIDENCE), ask("infer", graph, _EVIDENCE, tol=1e-13)
        for v in range(logs.ndim):
            _close(found[f"v{v}"].probs, probabilities(logs, v))
        _close(found.log_z, onto(logs, ()).item())
        _close(found.joint("v0", "v1").probs, probabilities(logs, 0, 1))
        _close(found.factor("f0").probs.T, probabilities(logs, 0, 1))


def _best(ask: Asker, scopes: Any, **kind: Any) -> None:
    for seed in _SEEDS:
        graph = random_graph(seed, scopes, **kind)
        logs, found = log_joint(graph, _EVIDENCE), ask("map", graph, _EVIDENCE)
        _close([found.log_score, logs[tuple(found.codes)]], logs.max())


def _impossible(ask: Asker) -> None:
    differ = TableBlock("differ", [[0, 1], [1, 2], [0, 2]], [1 - np.eye(2)])
    try:
        ask("infer", reference.graph_of([2, 2, 2], [differ]), {"v0": 0})
    except ImpossibleEvidence:
        return
    raise AssertionError("impossible evidence got an answer")


def _large_cliques(ask: Asker) -> None:
    scopes = (1, 0), (1, 2), (2, 3), (3, 0), (0, 2), (1, 3)
    graph = random_graph(0, scopes, sizes=[24, 20, 22, 26])
    logs, found = log_joint(graph, {}), ask("infer", graph)
    for v in range(4):
        _close(found[f"v{v}"].probs, probabilities(logs, v))


def _best_of_some(ask: Asker) -> None:
    graph = random_graph(0, LOOPS, zeros=0.1)
    scores = np.sort(onto(log_joint(graph, {}), [1, 3]), axis=None)
    _close(ask("map", graph, over=["v1", "v3"]).log_score, scores[-1])


def _samples(ask: Asker) -> None:
    graph = random_graph(0, LOOPS)
    codes = ask("sample", graph, 1000, seed=0).codes
    assert_allclose(
        np.bincount(codes[:, 3], minlength=4) / 1000, probabilities(log_joint(graph, {}), 3), 0, 0.06
    )


def _exact_batch(ask: Asker, question: str) -> None:
    graph = random_graph(1, LOOPS)
    found = ask(question, graph, _ROWS)
    for row, evidence in enumerate(_each_row()):
        logs = log_joint(graph, evidence)
        if question == "map_batch":
            _close([found.log_score[row], logs[tuple(found.codes[row])]], logs.max())
        else:
            _close(found["v3"].probs[row], probabilities(logs, 3))
            _close(found.log_z[row], onto(logs, ()).item())


def _sweeps(ask: Asker, damping: float, **kind: Any) -> None:
    for seed in _SEEDS:
        graph = random_graph(seed, LOOPS, sizes=_MANY_STATES, **kind)
        beliefs, _, log_z = reference.parallel_sweeps(graph, _EVIDENCE, 3, damping)
        found = ask("infer", graph, _EVIDENCE, tol=0, max_iter=3, damping=damping)
        for v, logs in enumerate(beliefs):
            _close(found[f"v{v}"].probs, probabilities(logs, v))
        _close(found.log_z, log_z)


def _max_sweeps(ask: Asker) -> None:
    """Of one block, so that its factors keep their order."""
    scope, random = [[0, 1], [1, 2], [2, 0], [2, 3], [3, 0]], np.random.default_rng(0)
    graph = reference.graph_of([3] * 4, [TableBlock("f", scope, random.random((5, 3, 3)))])
    sent = reference.parallel_sweeps(graph, _EVIDENCE, 3, 0.3, is_max=True)[1]
    found = ask("map", graph, _EVIDENCE, tol=0, max_iter=3, damping=0.3).messages
    for variables, messages in found.layout.each_position(found.logs()):
        _close(messages.T, [sent[f, v].ravel() for f, v in enumerate(variables)])


def _fixed_point(ask: Asker) -> None:
    graph = random_graph(0, LOOPS, spread=0.5, sizes=_MANY_STATES)
    beliefs, _, log_z = reference.parallel_sweeps(graph, {}, 40, 0.0)
    found, again = (ask("infer", graph, tol=1e-12, history=True) for _ in range(2))
    assert_array_equal([found.converged, found.exact], [True, False])
    _close(found["v3"].probs, probabilities(beliefs[3], 3))
    _close([found.log_z, -found.history[-1].free_energy, found.history[-1].inconsistency], [log_z, log_z, 0])
    assert_array_equal(found.history[0].inconsistency > 1e-6, True, "one sweep left no inconsistency")
    assert_array_equal(found.history, again.history, "the same run gave other numbers")
    assert_array_equal(ask("infer", graph, init=found).iterations, 1, "a warm start went on")


def _loopy_batch(ask: Asker, zeros: float) -> None:
    graph = random_graph(1, LOOPS, zeros, 0.5, sizes=_MANY_STATES)
    found = ask("infer_batch", graph, _ROWS)
    for row, evidence in enumerate(_each_row()):
        if log_joint(graph, evidence).max() == -np.inf:
            assert_array_equal(row in found.errors, True, "an impossible row got an answer")
            continue
        beliefs, _, log_z = reference.parallel_sweeps(graph, evidence, found.iterations[row], 0.0)
        _close(found["v3"].probs[row], probabilities(beliefs[3], 3))
        _close(found.log_z[row], log_z)
        assert_array_equal(found.iterations[row], ask("infer", graph, evidence).iterations)


def _satisfied(ask: Asker) -> None:
    """Only the first variable of a ring of equalities leans either way, and the others tie until told."""
    same = TableBlock("same", [[v, (v + 1) % 7] for v in range(7)], [np.eye(2)])
    graph = reference.graph_of([2] * 7, [same, TableBlock("lean", [[0]], [[1.0, 2.0]])])
    found = ask("infer", graph, stop="satisfied")
    assert_array_equal([found.stop_reason, found.iterations], ["satisfied", 3])


_MAX = ("max-sum",)
_KINDS: dict[str, dict[str, Any]] = {
    "": {},
    " with zeros": {"zeros": 0.2},
    " far past 1e308": {"spread": 900.0},
}
_SCHEDULES = "parallel", "sequential", "random"


def _checks() -> list[Check]:
    found = []
    for task, scopes in ("contraction", LOOPS), ("bp", TREE):
        marginals, best = partial(_marginals, scopes=scopes), partial(_best, scopes=scopes)
        for title, kind in _KINDS.items():
            found.append(Check(f"marginals{title}", partial(marginals, **kind), task))
            found.append(Check(f"best assignment{title}", partial(best, **kind), task, _MAX))
        found.append(Check("marginals of folds", partial(marginals, branches=2), task, folds=task == "bp"))
        found.append(Check("best assignment of folds", partial(best, branches=1), task, _MAX, task == "bp"))
        found.append(Check("impossible evidence", _impossible, task))
    found += [
        Check("large cliques", _large_cliques, "contraction"),
        Check("best assignment of some variables", _best_of_some, "contraction", ("log-sum", "max-sum")),
        Check("samples", _samples, "contraction"),
        Check("a batch", partial(_exact_batch, question="infer_batch"), "contraction"),
        Check(
            "a batch of best assignments", partial(_exact_batch, question="map_batch"), "contraction", _MAX
        ),
    ]
    loopy = partial(Check, task="bp", schedule="parallel")
    found += [
        loopy("sweeps", partial(_sweeps, damping=0.0)),
        loopy("sweeps with zeros", partial(_sweeps, damping=0.0, zeros=0.2)),
        loopy("damped sweeps", partial(_sweeps, damping=0.3)),
        loopy("damped sweeps far past 1e308", partial(_sweeps, damping=0.3, spread=900.0)),
        loopy("damped sweeps of folds", partial(_sweeps, damping=0.3, branches=2), folds=True),
        loopy("damped max-product sweeps", _max_sweeps, semirings=_MAX),
        loopy("a batch", partial(_loopy_batch, zeros=0.0)),
        loopy("a batch with zeros", partial(_loopy_batch, zeros=0.1)),
        loopy("stopping when satisfied", _satisfied, satisfied=True),
    ]
    for schedule in _SCHEDULES:
        tree = partial(_marginals, scopes=TREE, zeros=0.2)
        found.append(Check(f"a tree under the {schedule} schedule", tree, "bp", schedule=schedule))
        found.append(Check(f"the {schedule} schedule's fixed point", _fixed_point, "bp", schedule=schedule))
    return found


CHECKS = _checks()
