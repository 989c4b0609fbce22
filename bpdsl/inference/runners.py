"""Which module answers a model's queries in one process. Each is imported only when it is needed."""

from importlib import import_module
from typing import Any

from bpdsl.inference import single
from bpdsl.ir import FactorGraph


def runner_for(graph: FactorGraph, is_batch: bool) -> Any:
    if graph.variables.has_reals:
        return import_module("bpdsl.inference.real")
    return import_module("bpdsl.inference.batch.answers") if is_batch else single
