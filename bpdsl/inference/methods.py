"""The methods besides the main engines. Each is a module, imported when it is used.

A method's module has `infer(engine, case, asked, options)`, and may have `best` and `sample` likewise.
"""

from importlib import import_module
from typing import Any

from bpdsl.errors import UsageError, listing

MODULES = {  # by task, then by method; "infer" has every method, in the order of the options
    "infer": {
        "conditioning": "wide.conditioning",
        "trw": "variational.weighted",
        "fractional": "variational.weighted",
        "double-loop": "variational.double_loop",
        "join-graph": "wide.join_graph",
        "mean-field": "variational.mean_field",
        "gibbs": "gibbs.answers",
        "importance": "wide.importance",
    },
    "best": {"conditioning": "wide.conditioning", "trw": "wide.optimum"},
    "sample": {
        "conditioning": "wide.conditioning",
        "gibbs": "gibbs.answers",
        "importance": "wide.importance",
    },
}
_COMMANDS = {"best": "map", "sample": "sample"}


def by_name(method: str, task: str) -> Any:
    """The method's function for `infer`, `best` or `sample`; None if it runs on the main engines."""
    if method not in MODULES["infer"]:
        return None
    if method not in MODULES[task]:
        hint = f"use auto, an exact method, {'bp, ' * (task == 'best')}{listing(MODULES[task])}"
        raise UsageError(f"the method {method} does not serve {_COMMANDS[task]}", hint=hint)
    return getattr(import_module(f"bpdsl.inference.{MODULES[task][method]}"), task)
