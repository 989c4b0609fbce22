"""Mutations of valid models give a model, or an error with its place."""

import random
import re

import pytest

from bpdsl.compiler import compile_source
from bpdsl.errors import BpdslError
from bpdsl.formats.data import read_data
from bpdsl.ir.validation import validate
from tests.compiler.real_models import DATA, HEADER, MODELS
from tests.compiler.test_conformance import FOLDER

SOURCES = [re.sub(r"(?m)^#.*\n", "", path.read_text("utf-8")) for path in sorted(FOLDER.glob("good/*.fg"))]
TOKEN = re.compile(r'"[^"\n]*"|\d+\.\d+|\w+|\.\.|[=!<>]=|\*\*|\s+|.')
ODD = [
    *("0", "-1", "0.5", "1e308", "9223372036854775807", "99999", "true", '"a"', '""', "pi", "real", "bool"),
    *(
        "[]",
        "[[]]",
        "[[1], [2, 3]]",
        "[1, [2]]",
        '["a", 1]',
        "range(0)",
        "exp(900)",
        "log(0)",
        "(0..1)",
        "\0",
        "\xa0",
    ),
]
WRAPPERS = [
    "[{}]",
    "[{0}, {0}]",
    "{}[0]",
    "{}[:]",
    "{}[[]]",
    "{0}[{0}]",
    "-{}",
    "[v for v in {}]",
    "({0} in {0})",
]
WRAPPERS += ["({0} if {0} else 1)", "({0} or {0})", "zip({0}, {0})", "round({0}, {0})", "max({0}, {0})"]
WRAPPERS += [
    name + "({})"
    for name in (
        *(
            "sum",
            "prod",
            "max",
            "xor",
            "len",
            "shape",
            "range",
            "exp",
            "log",
            "floor",
            "transpose",
            "nonzero",
        ),
        *("unique", "missing", "normalize", "zip"),
    )
]


REAL_SOURCES = [f"{HEADER}{source}" for source in MODELS]


def mutated(rng, sources=SOURCES, kept=""):
    """`kept` is how the sources start, and stays as it is."""
    tokens = TOKEN.findall(rng.choice(sources).removeprefix(kept))
    for _ in range(rng.choice((1, 1, 2, 3))):
        words = [k for k, token in enumerate(tokens) if token[:1].isalnum()]
        word, anywhere = rng.choice(words), rng.randrange(len(tokens))
        match rng.randrange(8):
            case 0:
                tokens[anywhere] = ""
            case 1:
                tokens[anywhere] = rng.choice(TOKEN.findall(rng.choice(sources)))
            case 2 | 3:
                tokens[word] = tokens[rng.choice(words)]
            case 4:
                tokens[word] = rng.choice(ODD)
            case 5:
                tokens[word] = rng.choice(WRAPPERS).format(rng.choice(ODD))
            case _:
                tokens[word] = rng.choice(WRAPPERS).format(tokens[word])
    return kept + "".join(tokens)


def compiles(source, data=None):
    try:
        graph = compile_source(source, "model.fg", data, str(FOLDER / "good"), read_data, 2**26).graph
    except BpdslError as error:
        assert error.location.file == "model.fg" and error.location.line > 0, source
        assert len(str(error)) < 2000, source
        return False
    if graph.variables.has_reals:
        validate(graph)
    return True


@pytest.mark.parametrize("seed", range(4))
def test_only_models_and_placed_errors(seed):
    rng = random.Random(seed)
    outcomes = {compiles(mutated(rng)) for _ in range(600)}
    assert outcomes == {True, False}


def test_models_with_reals():
    rng = random.Random(0)
    assert {compiles(mutated(rng, REAL_SOURCES, HEADER), DATA) for _ in range(1200)} == {True, False}
