"""What a query returns. In a batch, every array gains a leading axis over the rows."""

from bpdsl.inference.results.assignments import Assignment, Samples
from bpdsl.inference.results.base import (
    NONE_FOUND,
    Explanation,
    Message,
    PlanStep,
    Result,
    Run,
    Sampling,
    Sweep,
)
from bpdsl.inference.results.comparison import Comparison, Trial
from bpdsl.inference.results.marginals import Joint, Marginal, Particles, RealJoint, RealMarginal
from bpdsl.inference.results.posterior import Beliefs, FactorBeliefs, Posterior

__all__ = [
    "NONE_FOUND",
    "Assignment",
    "Beliefs",
    "Comparison",
    "Explanation",
    "FactorBeliefs",
    "Joint",
    "Marginal",
    "Message",
    "Particles",
    "PlanStep",
    "Posterior",
    "RealJoint",
    "RealMarginal",
    "Result",
    "Run",
    "Samples",
    "Sampling",
    "Sweep",
    "Trial",
]
