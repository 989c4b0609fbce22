"""The approximate methods that can be asked for by name. Each is a module, imported when it is used.

A method's module has `infer(engine, case, asked, options)`, and may have `best` and `sample` likewise.
"""

from importlib import import_module
from typing import Any

from bpdsl.errors import UsageError, listing
from bpdsl.inference.options import REAL_METHODS

_MODULES = {
    "trw": "weighted",
    "fractional": "weighted",
    "double-loop": "double_loop",
    "join-graph": "join_graph",
    "mean-field": "mean_field",
    "gibbs": "gibbs",
    "importance": "importance",
}
_ABLE = {"infer": tuple(_MODULES), "best": ("trw",), "sample": ("gibbs", "importance")}
_COMMANDS = {"best": "map", "sample": "sample"}


def by_name(method: str, task: str) -> Any:
    """The method's function for `infer`, `best` or `sample`; None if it runs on the main engines."""
    if method in REAL_METHODS:
        raise UsageError(f"the method {method} is for real variables, and this model has none")
    if method not in _MODULES:
        return None
    if method not in _ABLE[task]:
        hint = f"use auto, an exact method, or {listing(_ABLE[task])}"
        raise UsageError(f"the method {method} does not serve {_COMMANDS[task]}", hint=hint)
    return getattr(import_module(f"bpdsl.inference.approximate.{_MODULES[method]}"), task)
