"""The result files of the UAI inference competition. Variables and states go by position."""

import math

import numpy as np

from bpdsl.arrays import starts
from bpdsl.errors import UsageError
from bpdsl.inference.results import Assignment, Posterior, Result
from bpdsl.report.digits import number_texts
from bpdsl.report.layout import woven
from bpdsl.report.listing import listings, objects
from bpdsl.report.output import Output
from bpdsl.report.summary import closing_line


def write_result(result: Result, output: Output) -> None:
    """`MAR` and then `PR` for a posterior, or the one that the extension names; `MAP` or `MMAP`."""
    if isinstance(result, Assignment):
        _write_assignment(result, output)
    else:
        assert isinstance(result, Posterior)
        if output.extension == ".pr" and result.log_z is None:
            raise UsageError(f"the method {result.method} gives no log Z for a .PR file")
        if output.extension != ".pr":
            _write_marginals(result, output)
        if output.extension != ".mar" and result.log_z is not None:
            output.write(f"PR\n{float(result.log_z) / math.log(10) + 0.0!r}\n")
    if not result.exact or result.failed:
        # The counts tell a reader where the numbers end, so a last line disturbs none.
        output.write(f"# {closing_line(result)}\n")


def _write_marginals(post: Posterior, output: Output) -> None:
    count = post.graph.variables.visible
    output.write(f"MAR\n{count}")
    for listing in listings(post, np.arange(count)):
        before = objects([" "]).repeat(listing.sizes.sum())
        spelt = {size: f" {size} " for size in set(listing.sizes.tolist())}
        before[starts(listing.sizes)[:-1]] = objects(map(spelt.__getitem__, listing.sizes.tolist()))
        output.write(woven(before.tolist(), number_texts(listing.probs(post))))
    output.write("\n")


def _write_assignment(best: Assignment, output: Output) -> None:
    if best.over is None:
        count = best.graph.variables.visible
        task, numbers = "MAP", best.codes[:count]
    else:
        count = len(best.over)
        task, numbers = "MMAP", np.stack([best.over, best.codes[best.over]], axis=1).ravel()
    output.write(f"{task}\n{' '.join(map(str, [count, *numbers.tolist()]))}\n")
