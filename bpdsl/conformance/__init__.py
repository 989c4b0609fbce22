"""The checks that every backend has to pass, ours included. They need no test framework.

    python -m bpdsl.conformance NAME [--device DEVICE]

    @pytest.mark.parametrize("check", CHECKS, ids=str)
    def test_conformance(check):
        check("NAME")

A check raises `unittest.SkipTest` if the backend states that it lacks what is checked, and never otherwise.
"""

import traceback
from typing import TextIO
from unittest import SkipTest

from bpdsl.backends.registry import choose_backend
from bpdsl.conformance.checks import CHECKS, Check

__all__ = ["CHECKS", "Check", "run"]


def run(backend: str, device: str | None = None, out: TextIO | None = None) -> bool:
    """Print a line per check. True if some passed and none failed."""
    choose_backend(backend, 0.0, device)
    counts = {"passed": 0, "skipped": 0, "failed": 0}
    for check in CHECKS:
        try:
            check(backend, device)
            verdict, detail = "passed", ""
        except SkipTest as lack:
            verdict, detail = "skipped", f": {lack}"
        except Exception:
            verdict, detail = "failed", "\n" + traceback.format_exc()
        counts[verdict] += 1
        print(f"{verdict:8}{check}{detail}", file=out, flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()), file=out)
    return counts["passed"] > 0 and not counts["failed"]
