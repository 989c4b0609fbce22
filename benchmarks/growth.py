"""Every command, method, format and output on a tiny, a usual and a ten times larger input.

There is no peer here. The last column shows whether the time grows faster than the job.
"""

import math
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import bpdsl
from benchmarks.harness import SCRATCH, once, process, wanted

FOLDER = Path(SCRATCH.name)
GRID = """
data field
let (H, W) = shape(field)
var x[H, W] : {-1, 1}
for i in range(H), j in range(W) {
  factor own = exp(field[i, j] * x[i, j])
  if i + 1 < H { factor down = exp(0.25 * x[i, j] * x[i + 1, j]) }
  if j + 1 < W { factor right = exp(0.25 * x[i, j] * x[i, j + 1]) }
}
"""
RAGGED = """
data groups
data n
var x[n] : 0..2
for g in range(len(groups)), k in range(len(groups[g])) {
  if k > 0 and groups[g][k] % 3 != 0 { factor near = 1 + (x[groups[g][k]] == x[groups[g][0]]) }
  else { factor lean = 1 + x[groups[g][k]] }
}
"""
WALK = """
data y
var x[len(y)] : real
x[0] ~ normal(0, 1)
for t in 1..len(y) - 1 { x[t] ~ normal(STEP, 0.5) }
for t in range(len(y)) { READING }
"""


def _random():
    return np.random.default_rng(0)


def _field(count):
    return _random().normal(size=(math.isqrt(count),) * 2)


def _grid(count):
    return bpdsl.compile(GRID, {"field": _field(count)})


def _statements(count, states=lambda v: 2):
    """A chain of separate statements, two for each variable."""
    lines, rng = [f"var v0 : 1..{states(0)}"], _random()
    for v in range(1, count // 2):
        rows = rng.integers(1, 9, (states(v - 1), states(v))).tolist()
        lines += [f"var v{v} : 1..{states(v)}", f"factor f(v{v - 1}, v{v}) = {rows}"]
    return "\n".join(lines)


def _network(count):
    rng, lines = _random(), []
    for v in range(count):
        parents = [f"v{u}" for u in rng.permutation(range(max(v - 4, 0), v))[:2]]
        rows = rng.integers(1, 9, (3,) * (len(parents) + 1)).tolist()
        given = f" | {', '.join(parents)}" * bool(parents)
        lines += [f"var v{v} : {{low, mid, high}}", f"P(v{v}{given}) = normalize({rows})"]
    return bpdsl.compile("\n".join(lines))


def _ragged(count):
    rng = _random()
    return {
        "groups": [rng.integers(count, size=size).tolist() for size in rng.integers(1, 6, count)],
        "n": count,
    }


def _walk(count, step="0.9 * x[t - 1]", reading="y[t] ~ normal(x[t], 1)"):
    source = WALK.replace("STEP", step).replace("READING", reading)
    return bpdsl.compile(source, {"y": _random().normal(size=count)})


def _saved(model, extension):
    model.save(FOLDER / f"model{extension}")
    return FOLDER / f"model{extension}"


def _grid_words(count):
    np.save(FOLDER / "field.npy", _field(count))
    (FOLDER / "grid.fg").write_text(GRID)
    return [FOLDER / "grid.fg", "-d", f"field={FOLDER / 'field.npy'}"]


def _case_words(count):
    cells = _random().choice(["low", "mid", "high", "", ""], (count, 10))
    lines = [",".join(f"v{3 * v}" for v in range(10)), *map(",".join, cells.tolist())]
    (FOLDER / "cases.csv").write_text("\n".join(lines))
    return [_saved(_network(30), ".bif"), "--batch", FOLDER / "cases.csv"]


def _shell(command, *more):
    return lambda words: process(sys.executable, "-m", "bpdsl", command, *words, *more, accept=(0, 3))


def _fresh(task, *arguments, **options):
    """On a model that has kept no plan."""
    return lambda model: getattr(bpdsl.Model(model.graph), task)(*arguments, **options)


def _jobs():
    """A name, the usual size, how to make an input of a size, and the work on it."""
    yield "compile, statements", 10_000, _statements, bpdsl.compile
    yield "compile, ragged loops", 50_000, _ragged, lambda data: bpdsl.compile(RAGGED, data)
    yield "exact, statements", 10_000, lambda n: bpdsl.compile(_statements(n)), _fresh("infer")
    shapes = lambda n: bpdsl.compile(_statements(n, lambda v: 2 + v * v % 17))  # noqa: E731
    yield "exact, many shapes", 2000, shapes, _fresh("infer")
    yield "bp, many shapes", 2000, shapes, _fresh("infer", method="bp", schedule="parallel")
    yield "auto, ragged loops", 50_000, lambda n: bpdsl.compile(RAGGED, _ragged(n)), _fresh("infer")
    for method, size in (("junction-tree", 200), ("conditioning", 50), ("importance", 200)):
        yield f"{method}, network", size, _network, _fresh("infer", {"v2": "low"}, method=method)
    yield "map --top, network", 1000, _network, _fresh("map", top=10)
    yield "sample, network", 10_000, lambda n: (_network(100), n), lambda each: each[0].sample(each[1])
    for method in ("auto", "trw", "fractional", "double-loop", "mean-field", "gibbs", "join-graph"):
        yield f"{method}, grid", 10_000, _grid, _fresh("infer", method=method)
    for schedule in ("sequential", "random", "residual"):
        yield f"{schedule}, grid", 10_000, _grid, _fresh("infer", method="bp", schedule=schedule)
    for method in ("auto", "trw"):
        yield f"map {method}, grid", 10_000, _grid, _fresh("map", method=method)
    yield "sample, grid", 10_000, _grid, _fresh("sample", 10)
    for method in ("exact", "bp"):
        yield f"{method}, reals", 100_000, _walk, _fresh("infer", method=method)
    yield "sample, reals", 10_000, _walk, _fresh("sample", 100)
    yield "linearised", 20_000, lambda n: _walk(n, step="sin(x[t - 1])"), _fresh("infer")
    yield "ep, intervals", 20_000, lambda n: _walk(n, reading="observe x[t] > y[t]"), _fresh("infer")
    yield (
        "ep, quadrature",
        1000,
        lambda n: _walk(n, reading="factor f = exp(-abs(y[t] - x[t]))"),
        _fresh("infer"),
    )
    yield "particles", 20, lambda n: _walk(n, step="sin(x[t - 1])"), _fresh("infer", method="particles")
    for extension in (".fg", ".bif", ".net", ".xml", ".xdsl", ".uai"):
        yield f"save {extension}", 2000, _network, lambda model, to=extension: _saved(model, to)
        yield f"load {extension}", 2000, lambda n, to=extension: _saved(_network(n), to), bpdsl.load
    for extension in (".txt", ".json", ".csv", ".npz", ".parquet", ".MAR", ".png", ".svg", ".html"):
        yield f"shell, run {extension}", 100_000, _grid_words, _shell("run", "-o", FOLDER / f"out{extension}")
    for extension in (".csv", ".json", ".parquet"):
        yield (
            f"shell, batch {extension}",
            20_000,
            _case_words,
            _shell("run", "-o", FOLDER / f"out{extension}"),
        )
    yield "shell, map batch", 20_000, _case_words, _shell("map", "-o", FOLDER / "out.csv")
    yield "shell, map", 100_000, _grid_words, _shell("map", "-o", FOLDER / "out.csv")
    yield "shell, check", 100_000, _grid_words, _shell("check")
    yield "shell, convert", 100_000, _grid_words, _shell("convert", FOLDER / "out.uai")
    yield "shell, draw", 100_000, _grid_words, _shell("draw", "-o", FOLDER / "out.svg")
    network = lambda n: [_saved(_network(n), ".bif")]  # noqa: E731
    yield "shell, draw network", 40, network, _shell("draw", "-o", FOLDER / "out.png")
    yield "shell, sample", 100, network, _shell("sample", "-n", 10_000, "-o", FOLDER / "out.csv")
    yield "shell, compare", 30, network, _shell("compare")


def _least(work, given):
    """The first run may load kernels; a long one hardly notices."""
    seconds = once(partial(work, given))[0]
    return seconds if seconds > 20 else min(seconds, once(partial(work, given))[0])


def growth():
    warnings.simplefilter("ignore")
    print(f"\n{'Seconds':28}{'usual size':>11}{'tiny':>9}{'usual':>9}{'10 times':>9}{'growth':>8}")
    for name, usual, make, work in _jobs():
        if wanted(name):
            times = [_least(work, make(size)) for size in (9, usual, 10 * usual)]
            print(
                f"{name:28}{usual:11,}{''.join(f'{each:9.3f}' for each in times)}{times[2] / times[1]:8.1f}",
                flush=True,
            )
