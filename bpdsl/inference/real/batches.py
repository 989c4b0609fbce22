"""Batches of a model with real variables: each row is a query of its own."""

from bpdsl.arrays import Ints
from bpdsl.inference import real
from bpdsl.inference.batch import answers
from bpdsl.inference.batch.outcome import Batch
from bpdsl.inference.options import Options
from bpdsl.inference.results import Assignment, Posterior
from bpdsl.ir import Queries


def infer_batch(batch: Batch, asked: Queries | None, options: Options) -> Posterior:
    return answers.infer_batch(batch, asked, options, real.infer)


def map_batch(batch: Batch, asked: Queries | None, options: Options, over: "Ints | None") -> Assignment:
    return answers.map_batch(batch, asked, options, over, real.best)
