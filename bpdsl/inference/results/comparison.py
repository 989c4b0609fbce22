"""What `compare` returns."""

from typing import Any, NamedTuple

from bpdsl.inference.results.base import report_module


class Trial(NamedTuple):
    """One method's run. The distances are Hellinger's, from 0 to 1, over the variables."""

    method: str
    seconds: float | None = None
    exact: bool = False
    converged: bool | None = None
    failed: bool = False
    iterations: int | None = None
    stop_reason: str | None = None
    log_z: float | None = None
    log_z_kind: str | None = None
    mean_distance: float | None = None
    max_distance: float | None = None
    error: str | None = None  # why the method gave no answer


class Comparison(NamedTuple):
    reference: str | None  # what the distances are from; None if no sampler could be trusted
    trials: tuple[Trial, ...]

    def to_pandas(self) -> Any:
        return report_module("comparison").to_pandas(self)

    def __repr__(self) -> str:
        return "\n".join(report_module("comparison").lines(self))
