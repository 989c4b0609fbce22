"""The torch backend beside Numba on two threads: on a GPU, or without one on the CPU at a smaller size."""

import time

import torch

import bpdsl
from benchmarks import harness
from benchmarks.harness import timed
from benchmarks.scale import GRID, least_bytes, noise

SWEEPS = 20


def _copy_rate(name):
    """Bytes read and written per second, by a copy far larger than any cache."""
    source = torch.ones(2**28 if name == "cuda" else 2**25, dtype=torch.float64, device=name)
    out, copies = torch.empty_like(source), 10

    def copy():
        for _ in range(copies):
            out.copy_(source)
        return out[0].item()  # which waits for the device

    return 2 * copies * source.nbytes / timed(copy)[0]


def _sweep_seconds(model, **options):
    """A sweep, at its best between two reports of progress; a whole query; and that query's beliefs."""
    paces, last = [], (0, 0.0)

    def note(done, _):
        nonlocal last
        now = time.perf_counter()
        if 0 < last[0] < done:
            paces.append((now - last[1]) / (done - last[0]))
        last = done, now

    ask = {"method": "bp", "schedule": "parallel", "tol": 0, "max_iter": SWEEPS, "progress": note}
    whole, probs = timed(lambda: model.infer(**ask, **options)["x"].probs, 2)
    return min(paces), whole, probs


def device():
    name, side = ("cuda", 3163) if torch.cuda.is_available() else ("cpu", 500)
    rate, model = _copy_rate(name), bpdsl.compile(GRID, {"noisy": noise(side)})
    sweep, whole, probs = _sweep_seconds(model, backend="torch", device=name)
    numba_sweep, numba_whole, expected = _sweep_seconds(model, backend="numba", threads=2)
    harness.agree(probs, expected, 1e-9)
    title = torch.cuda.get_device_name() if name == "cuda" else f"the CPU, {torch.get_num_threads()} threads"
    table = harness.Table(f"A binary grid of {side * side:,} variables, with torch on {title}", "numba")
    table.row("a sweep", sweep, numba_sweep)
    table.row(f"a query of {SWEEPS} sweeps", whole, numba_whole)
    least = least_bytes(side) / sweep
    print(f"The least that a sweep must move goes at {least / 1e9:.1f} GB/s,")
    print(f"{least / rate:.0%} of the {rate / 1e9:.1f} GB/s of a copy on this device")
