import csv
import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bpdsl import __version__
from bpdsl.cli import main
from tests.oracle import SHARED_DATA, needs_shared_data

RAIN_IF_WET = pytest.approx(0.18 / 0.26)


@pytest.fixture
def report(bpdsl):
    return lambda line, status=0: json.loads(bpdsl(line + " --format json", status).stdout)


def test_version_and_help(bpdsl):
    assert bpdsl("--version").stdout == f"bpdsl {__version__}\n"
    for command in main.commands:
        assert f"  bpdsl {command} " in bpdsl(f"{command} --help").stdout.partition("Example")[2]


def test_run_as_text(bpdsl):
    result = bpdsl("run lawn.fg -e wet=yes")
    lines = result.stdout.splitlines()
    assert [line.split()[:-1] for line in lines[:2]] == [["rain", "false", "0.3077"], ["true", "0.6923"]]
    assert lines[-1].endswith("exact, log Z = -1.347074")
    assert result.stderr == ""


def test_queries_and_data(report):
    answer = report('run lawn.fg -d prior=0.5 -q wet -q "P(rain | wet)"')
    assert answer["marginals"] == {"wet": pytest.approx({"false": 0.5, "true": 0.5})}
    assert np.allclose(answer["joints"][0]["probs"], [[0.9, 0.1], [0.1, 0.9]])
    assert report("run grid.fg -d y=y.csv -q x[1,2]")["marginals"]["x[1,2]"]["1"] == pytest.approx(0.75)


def test_the_model_own_evidence_and_queries(report):
    Path("seen.fg").write_text(Path("lawn.fg").read_text() + "observe wet\nquery rain\n")
    assert report("run seen.fg")["marginals"]["rain"]["true"] == RAIN_IF_WET
    assert report("run seen.fg -e wet=?")["marginals"] == {"rain": pytest.approx({"false": 0.8, "true": 0.2})}


def test_e_overrides_the_evidence_file(report):
    Path("seen.json").write_text('{"Wet": true, "rain": false}')
    answer = report("run lawn.fg --evidence-file seen.json -e rain=?")
    assert answer["marginals"]["rain"]["true"] == RAIN_IF_WET


def test_names_with_punctuation(report):
    answer = report('run odd.xml -e "age >= 65==yes, very" -q "rate, at rest"')
    assert answer["marginals"] == {"rate, at rest": pytest.approx({"<5": 0.4, "12+": 0.6})}
    joint = report('run odd.xml -q "P(age >= 65 | rate, at rest)" --order "rate, at rest,age >= 65"')[
        "joints"
    ][0]
    assert joint["probs"][1] == pytest.approx([1 / 3, 2 / 3])
    assert report('map odd.xml --over "rate, at rest"')["assignment"] == {"rate, at rest": "<5"}


def test_map(report):
    answer = report("map lawn.fg --top 2")
    assert answer["assignment"] == {"rain": "false", "wet": "false"}
    assert [each["log_score"] for each in answer["solutions"]] == pytest.approx(np.log([0.72, 0.18]))


def test_the_csv_of_map_is_evidence(bpdsl, report):
    bpdsl("map lawn.fg -o best.csv")
    assert report("run lawn.fg --evidence-file best.csv")["log_z"] == pytest.approx(math.log(0.72))


def test_sample(bpdsl):
    text = bpdsl("sample lawn.fg -n 2000 -e wet=true --seed 1").stdout
    rows = list(csv.DictReader(text.splitlines()))
    assert (len(rows), {row["wet"] for row in rows}) == (2000, {"true"})
    assert np.mean([row["rain"] == "true" for row in rows]) == pytest.approx(0.69, abs=0.04)
    assert bpdsl("sample lawn.fg -n 2000 -e wet=true --seed 1").stdout == text


def test_check(bpdsl, report):
    text = bpdsl("check ring.fg --ir --plan").stdout
    assert "factor bond[3](s[3], s[0])" in text
    assert "sums out" in text
    about = report("check ring.fg")
    assert (about["variables"], about["factors"], about["is_forest"], about["width"]) == (4, 5, False, 2)


def test_convert(bpdsl, report):
    bpdsl("convert lawn.fg lawn.bif -d prior=0.5")
    assert report("run lawn.bif -e wet=true")["marginals"]["rain"]["true"] == pytest.approx(0.9)


def test_files(bpdsl):
    assert bpdsl("run lawn.fg -e wet=true -o out.json.gz").stdout == ""
    assert (
        json.loads(gzip.decompress(Path("out.json.gz").read_bytes()))["marginals"]["rain"]["true"]
        == RAIN_IF_WET
    )
    bpdsl("run lawn.fg -e wet=true -o out.npz")
    assert np.load("out.npz")["rain"][1] == RAIN_IF_WET
    bpdsl("run lawn.fg -e wet=true -o out.PR")
    assert float(Path("out.PR").read_text().split()[1]) == pytest.approx(math.log10(0.26))
    numbers = bpdsl("run lawn.fg -e wet=true --format uai").stdout.split()[1:8]
    assert list(map(float, numbers)) == pytest.approx([2, 2, 0.08 / 0.26, 0.18 / 0.26, 2, 0, 1])


@pytest.mark.parametrize(
    ("line", "pixels"),
    [
        ("run -q x", [[191, 64, 64], [64, 191, 191]]),
        ("map -e x[0,1]=1", [[255, 255, 0], [0, 255, 255]]),
        ("map -q x[:,1:3]", [[0, 0], [255, 255]]),
    ],
)
def test_pictures(bpdsl, line, pixels):
    bpdsl(f"{line} grid.fg -d y=y.csv -o x.png")
    assert np.asarray(Image.open("x.png")).tolist() == pixels


def test_trace_and_history(bpdsl, report):
    assert "-> rain  [" in bpdsl("run lawn.fg --trace --root rain").stdout
    result = bpdsl("run ring.fg --method bp --history --format csv")
    assert result.stdout.startswith("variable,state,probability,exact,converged\n")
    assert "free energy" in result.stderr
    assert len(report("run ring.fg --method bp --history --tol 0 --max-iter 7")["history"]) == 7


def test_an_approximate_answer_says_so_on_standard_error(bpdsl):
    assert (
        "approximate" in bpdsl("run ring.fg --method bp --schedule parallel --damping 0.1 -o out.json").stderr
    )


def test_an_answer_that_did_not_converge_is_still_written(bpdsl):
    result = bpdsl("run ring.fg --method bp --max-iter 1 -o out.json", 3)
    assert json.loads(Path("out.json").read_text())["converged"] is False
    assert result.stderr.startswith("warning: ")
    assert "Warning" not in result.stderr


def test_a_map_that_finds_nothing_possible_is_marked(bpdsl):
    Path("odd.fg").write_text("var c[3] : bool\nfor i in range(3) { factor f = c[i] != c[(i + 1) % 3] }\n")
    assert "no assignment of positive probability" in bpdsl("map odd.fg --method bp", 3).stdout


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run absent.fg", 1, "absent.fg: error:"),
        ("run lawn.fg -e rian=true", 1, "did you mean rain?"),
        ("run lawn.fg -e rain=maybe", 1, "maybe"),
        ("run lawn.fg -e \x1b[2J=1", 1, "\\x1b[2J"),
        ("run lawn.fg -q snow", 1, "snow"),
        ("run grid.fg -d y=absent.csv", 1, "absent.csv"),
        ("run grid.fg", 1, "grid.fg:2"),
        ("run absent.fg -o nowhere/out.json", 1, "there is no folder"),
        ("run grid.fg -d y=y.csv -o y.csv", 1, "also an input"),
        ("run lawn.fg --batch y.csv -o y.csv", 1, "also an input"),
        ("convert lawn.fg lawn.fg", 1, "also an input"),
        ("run", 2, "MODEL"),
        ("run lawn.fg --method magic", 2, "junction-tree"),
        ("run lawn.fg --damping 1", 2, "below 1"),
        ("run lawn.fg --memory lots", 2, "8G"),
        ("run lawn.fg -e rain", 2, "NAME=STATE"),
        ("run lawn.fg --keep id", 2, "--batch"),
        ("run lawn.fg --root rain", 2, "--trace"),
        ("run lawn.fg -o out.xlsx", 2, ".parquet"),
        ("run lawn.fg -o out.npz.gz", 2, "gzipped"),
        ("run lawn.fg --format json -o out.csv", 2, "does not go with"),
        ("run lawn.fg --format uai -q rain", 2, "every variable"),
        ("run lawn.fg -o out.MAP", 2, "map writes .MAP"),
        ("sample lawn.fg -n 3 -o out.png", 2, "cannot be written as png"),
        ("run lawn.fg --batch y.csv --format uai", 2, "a batch cannot"),
        ("map lawn.fg --batch y.csv --top 2", 2, "single query"),
        ("map lawn.fg --top 2 --format uai", 2, "one assignment"),
        ("map lawn.fg -q P(rain,wet)", 2, "gives states"),
        ("map lawn.fg --over rain -q wet", 2, "wet is summed out"),
        ("sample lawn.fg -n 0", 2, "-n"),
        ("check lawn.fg --format csv", 2, "text, json"),
        ("run same.fg -e a=true -e b=false", 4, "error:"),
        ("sample same.fg -n 1 -e a=true -e b=false", 4, "error:"),
    ],
)
def test_errors(bpdsl, line, status, words):
    before = set(Path().iterdir())
    result = bpdsl(line, status)
    assert words in result.stderr
    assert (result.stdout, set(Path().iterdir())) == ("", before)


def test_a_file_that_the_model_reads_is_not_overwritten(bpdsl):
    Path("own.fg").write_text(Path("grid.fg").read_text().replace("data y", 'data y from "y.csv"'))
    assert "also an input" in bpdsl("run own.fg -o y.csv", 1).stderr


@needs_shared_data
def test_a_competition_instance(bpdsl):
    model = SHARED_DATA / "uai" / "mar" / "Promedus_24.uai"
    bpdsl(["run", str(model), "--evidence-file", f"{model}.evid", "--backend", "numpy", "-o", "out.MAR"])
    ours, theirs = (Path(name).read_text().split() for name in ("out.MAR", f"{model}.MAR"))
    assert ours[0] == theirs[0]
    assert np.allclose(np.array(ours[1:], float), np.array(theirs[1:], float), atol=1e-5)
