"""What a query returns. In a batch, every array gains a leading axis over the rows."""

from bpdsl.inference.results.assignments import Assignment, Samples
from bpdsl.inference.results.base import Explanation, Message, PlanStep, Result, Run, Sampling, Sweep
from bpdsl.inference.results.posterior import Beliefs, FactorBeliefs, Joint, Marginal, Posterior

__all__ = [
    "Assignment",
    "Beliefs",
    "Explanation",
    "FactorBeliefs",
    "Joint",
    "Marginal",
    "Message",
    "PlanStep",
    "Posterior",
    "Result",
    "Run",
    "Samples",
    "Sampling",
    "Sweep",
]
