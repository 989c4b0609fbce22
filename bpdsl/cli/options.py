"""The options, in the sets that commands share. One that is not given is None or empty."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import click
from click import Choice, IntRange, option

from bpdsl.inference import options as engine

Decorator: TypeAlias = Callable[[Any], Any]

FORMATS = ("text", "json", "csv", "uai")
VIEWS = ("factor-graph", "network", "moral", "triangulated", "junction-tree")


def declare(*sets: Sequence[Decorator]) -> Decorator:
    def decorate(command: Any) -> Any:
        for each in reversed([each for options in sets for each in options]):
            command = each(command)
        return command

    return decorate


def _flag(name: str, help: str) -> Decorator:
    return option(name, is_flag=True, default=None, help=help)


DATA = option(
    "-d", "--data", multiple=True, metavar="NAME=VALUE", help="Data: a literal or a file. Repeatable."
)
MEMORY = option(
    "--memory", metavar="SIZE", help="The memory limit, such as 8G. Default: most of what is free."
)

QUESTION = (
    click.argument("model"),
    option(
        "-e",
        "--evidence",
        multiple=True,
        metavar="NAME=STATE",
        help="Observe a variable; NAME=? withdraws the model's observation. Repeatable.",
    ),
    option(
        "--evidence-file",
        multiple=True,
        metavar="FILE",
        help="Evidence as JSON, a UAI .evid file or a table.",
    ),
    DATA,
    option(
        "-q",
        "--query",
        multiple=True,
        metavar="NAME",
        help='Report this, in place of the model\'s queries: x, x[3] or "P(a | b)". Repeatable.',
    ),
)

BATCH = (
    option("--batch", metavar="FILE", help="One query per row of a CSV, Parquet or .npz file."),
    option("--keep", multiple=True, metavar="COLUMNS", help="Copy these batch columns, and do not use them."),
)

MAXIMISING = (
    option("--over", multiple=True, metavar="NAMES", help="Maximise over these, and sum out the rest."),
    option("--top", type=IntRange(1), metavar="K", help="The K best assignments."),
)

SAMPLING = (option("-n", "count", type=IntRange(1), required=True, metavar="N", help="How many samples."),)

DRAWING = (
    option("--view", type=Choice(VIEWS), default=VIEWS[0], help=f"Default: {VIEWS[0]}."),
    option("-o", "--output", required=True, metavar="FILE", help="Write a .svg or .png file."),
    MEMORY,
)

COMPARING = (
    option(
        "--method",
        "--methods",
        "methods",
        multiple=True,
        metavar="NAMES",
        help="Only these. Default: all that apply.",
    ),
)

CHECKING = (
    _flag("--ir", "Print the factor graph."),
    _flag("--plan", "Print the elimination steps."),
)

METHOD = (
    option(
        "--method",
        type=Choice(engine.METHODS),
        help="Default: exact where that fits, or else the best found.",
    ),
    option("--order", metavar="ORDER", help=f"For elimination: {', '.join(engine.ORDERS)}, or variables."),
    option("--backend", metavar="NAME", help=f"The arithmetic: {', '.join(engine.BACKENDS)}, or a plug-in."),
    option("--device", metavar="NAME", help="For torch: cpu, cuda, cuda:1, and so on."),
    option("--cluster", metavar="ADDRESS", help="Share the work: local, or a Dask scheduler's address."),
    option("--time-limit", type=float, metavar="SECONDS", help="Give the best answer found by then."),
    option("--seed", type=int, metavar="N", help="The seed of everything random."),
    MEMORY,
    option("--threads", type=int, metavar="N", help="How many threads. Default: one per core."),
)

APPROXIMATION = (
    option("--weight", type=float, metavar="X", help="For fractional: each factor's weight; 1 is plain BP."),
    option("--max-cluster", type=int, metavar="N", help="For join-graph and importance: the most entries."),
    option("--proposal", type=Choice(engine.PROPOSALS), help="For importance: what draws the samples."),
    option("--samples", type=int, metavar="N", help="How many draws or particles a sampler makes."),
    option("--chains", type=int, metavar="N", help="For gibbs: how many chains."),
)

ITERATION = (
    option("--schedule", type=Choice(engine.SCHEDULES), help="The order of updates on a loopy graph."),
    option("--damping", type=float, metavar="X", help="The weight of the old message: 0 is none."),
    option(
        "--tol",
        type=float,
        metavar="X",
        help=f"The change that counts as converged; 0 runs every iteration. Default: {engine.DEFAULTS.tol}.",
    ),
    option(
        "--max-iter", type=int, metavar="N", help=f"The most iterations. Default: {engine.DEFAULTS.max_iter}."
    ),
    option(
        "--init",
        metavar="START",
        help=f"First messages ({', '.join(engine.STARTS)}), or starting values of reals as JSON.",
    ),
)

PROPAGATION = (
    *ITERATION,
    option(
        "--stop", type=Choice(engine.STOPS), help="satisfied: also stop once every hard constraint holds."
    ),
    _flag("--trace", "Show every message."),
    option("--root", metavar="NAME", help="On a tree, the variable to which the trace runs."),
    _flag("--history", "Show the residuals and the free energy of each iteration."),
)

OUTPUT = (
    option("--format", type=Choice(FORMATS), help="Default: text, or csv for a batch and for samples."),
    option(
        "-o",
        "--output",
        metavar="FILE",
        help="Write a .json, .csv, .txt, .npz, .parquet, .png, .svg or .html file.",
    ),
)
