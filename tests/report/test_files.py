import cProfile
import io
import json
import math
import pstats

import numpy as np
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from bpdsl.inference.results import Message, Sweep
from bpdsl.ir import BOOL, Domain, FactorGraph, JointQuery, Queries, Variables
from bpdsl.report.csv_format import cell
from tests.report.results_by_hand import (
    EXACT,
    STALLED,
    assignment,
    csv_rows,
    pages,
    posterior,
    samples,
    strict_json,
    text,
    written,
)

WITH_JOINT = Queries(np.array([3, 0]), (JointQuery((0,), (2,)),))
RANKED = {"runners_up": [assignment(codes=np.zeros(4, int), log_score=-3.0)]}


def npz(result, **how):
    return dict(np.load(io.BytesIO(written(result, "npz", **how))))


def parquet(result):
    return pyarrow.parquet.read_table(io.BytesIO(written(result, "parquet")))


def png(result):
    return Image.open(io.BytesIO(written(result, "png")))


def test_json_posterior():
    assert strict_json(posterior(asked=WITH_JOINT)) == {
        "method": "junction-tree",
        "backend": "numpy",
        "exact": True,
        "converged": True,
        "iterations": None,
        "stop_reason": "done",
        "log_z": -2.5,
        "log_z_kind": "exact",
        "marginals": {"x[0,1]": {"-1": 1, "1": 0}, "rain": {"false": 0.75, "true": 0.25}},
        "joints": [
            {
                "variables": ["rain"],
                "given": ["x[0,0]"],
                "states": [["-1", "1"], ["false", "true"]],
                "probs": [pytest.approx([0.25, 0.75]), None],
            }
        ],
    }
    assert strict_json(posterior())["marginals"]["sky"] == {"sun": 0.5, "50% fog": 0.5 - 3.1e-9, "=1": 3.1e-9}


def test_json_assignments():
    best = {"rain": "true", "sky": "=1", "x[0,0]": "1", "x[0,1]": "-1"}
    report = strict_json(assignment(**RANKED), ranked=True)
    assert (report["assignment"], report["log_score"]) == (best, -1.5)
    assert report["solutions"][0] == {"assignment": best, "log_score": -1.5, "exact": True}
    assert report["solutions"][1]["assignment"]["sky"] == "sun"
    assert strict_json(assignment(STALLED, log_score=-np.inf))["log_score"] is None
    assert strict_json(samples())["samples"][0] == best


def test_json_diagnostics():
    run = EXACT._replace(
        trace=[Message(1, "f", "a", np.array([1.0, 0]))], history=[Sweep(1, 1, 1, math.nan, 0)]
    )
    report = strict_json(posterior(run))
    assert report["trace"] == [{"step": 1, "source": "f", "target": "a", "probs": [1, 0], "pointers": None}]
    assert report["history"][0]["free_energy"] is None


def test_csv():
    rows = csv_rows(posterior(asked=WITH_JOINT))
    assert rows[:2] == [["variable", "state", "probability"], ["x[0,1]", "-1", "1.0"]]
    assert rows[-1] == ["P(rain | x[0,0])", "true | 1", ""]
    assert csv_rows(assignment())[:3] == [["variable", "state"], ["rain", "true"], ["sky", "'=1"]]
    assert csv_rows(assignment(**RANKED), ranked=True)[5] == ["rain", "false", "2", "-3.0"]
    assert csv_rows(samples())[::2] == [["rain", "sky", "x[0,0]", "x[0,1]"], ["false", "sun", "-1", "1"]]


@pytest.mark.parametrize("value", ["007", "-1", "+2.5e-3", "-.5", "a=b", "a;-1", "", "<5"])
def test_harmless_cells_are_untouched(value):
    assert cell(value) == value


@pytest.mark.parametrize("value", ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t1", "-", "-inf", "\uff1d1"])
def test_formulas_are_disarmed(value):
    assert cell(value) == "'" + value


def test_cells_that_a_spreadsheet_would_cut():
    assert [cell("a;=1"), cell('="a",1'), cell("a\r=1")] == ["a;'=1", '"\'=""a"",1"', '"a\r=1"']


def test_batch_csv_and_json():
    rows = csv_rows(pages("run"))
    assert rows[0][:3] + rows[0][-4:] == [
        "id",
        "rain=false",
        "rain=true",
        "log_z",
        "exact",
        "converged",
        "error",
    ]
    assert [row[:2] + row[-4:] for row in rows[1:]] == [
        ["007", "0.75", "-1.0", "true", "true", ""],
        ["-1", "0.75", "-2.0", "true", "true", ""],
        ["'=A1", "0.75", "-1.0", "false", "true", ""],
        ["x", "", "", "", "", "no such state"],
    ]
    records = strict_json(pages("map"))
    assert list(records[2].values()) == ["=A1", "true", "=1", "1", "-1", -1, False, True, None]
    assert list(records[3].values()) == ["x", *[None] * 7, "no such state"]


@pytest.mark.parametrize("name", ["rain", "error"])
def test_no_two_columns_share_a_name(name):
    header = csv_rows(pages("map", name))[0]
    assert (header[0], header.count(name)) == (f"{name} (input)", 1)
    assert npz(pages("map", name))[f"{name} (input)"][0] == "007"


def test_parquet():
    table = parquet(pages("map")).to_pydict()
    assert table["id"] == ["007", "-1", "=A1", "x"]
    assert (table["rain"], table["x[0,1]"]) == ([True, True, True, None], [-1, -1, -1, None])
    assert (table["exact"], table["error"][2:]) == ([True, True, False, None], [None, "no such state"])
    assert parquet(posterior()).to_pylist()[4] == {"variable": "sky", "state": "=1", "probability": 3.1e-9}
    assert json.loads(parquet(posterior()).schema.metadata[b"bpdsl"])["log_z"] == -2.5


def test_npz():
    arrays = npz(posterior())
    assert arrays["x"].tolist() == [[[0.125, 0.875], [1, 0]]]
    assert (arrays["sky.states"].tolist(), arrays["log_z"]) == (["sun", "50% fog", "=1"], -2.5)
    part = npz(posterior(asked=WITH_JOINT))
    assert (part["x"].tolist(), part["x.elements"].tolist()) == ([[1, 0]], ["x[0,1]"])
    assert part["P(rain | x[0,0])"][0] == pytest.approx([0.25, 0.75])
    assert (npz(assignment())["sky"], npz(assignment())["x"].tolist()) == ("=1", [[1, -1]])
    ranked = npz(assignment(**RANKED), ranked=True)
    assert (ranked["rain"].tolist(), ranked["log_score"].tolist()) == ([True, False], [-1.5, -3])
    assert npz(samples())["x"].tolist() == [[[1, -1]], [[-1, 1]]]


def test_npz_batch():
    arrays = npz(pages("run"))
    assert_array_equal(arrays["rain"], [[0.75, 0.25]] * 3 + [[np.nan] * 2])
    assert arrays["error"].tolist() == ["", "", "", "no such state"]
    assert arrays["exact"].tolist() == [True, True, False, False]
    best = npz(pages("map"))
    assert_array_equal(best["x"][:, 0, 1], [-1, -1, -1, np.nan])
    assert best["sky"].tolist() == ["=1", "=1", "=1", ""]


def test_uai():
    marginals = "MAR\n4 2 0.75 0.25 3 0.5 0.4999999969 3.1e-09 2 0.125 0.875 2 1.0 0.0\n"
    post = posterior(log_z=math.log(100))
    assert text(post, "uai") == marginals + "PR\n2.0\n"
    assert (text(post, "uai", extension=".mar"), text(post, "uai", extension=".pr")) == (
        marginals,
        "PR\n2.0\n",
    )
    assert text(assignment(), "uai") == "MAP\n4 1 2 1 0\n"
    assert text(assignment(over=np.array([1, 3])), "uai") == "MMAP\n2 1 2 3 0\n"


def test_pictures():
    grid = Queries(np.array([2, 3]))
    assert np.asarray(png(posterior(asked=grid))).tolist() == [[223, 0]]
    assert np.asarray(png(assignment(asked=grid))).tolist() == [[255, 0]]
    labels = FactorGraph(Variables(["v"], [Domain("abc")], {"v": [2, 1]}))
    likeliest = posterior(graph=labels, probs=np.array([0.3, 0.4, 0.3, 0.1, 0.2, 0.7]))
    assert np.asarray(png(likeliest)).tolist() == [[128], [255]]
    assert png(posterior()).width > 100  # charts, as this is not one grid


@pytest.mark.parametrize("make", [posterior, assignment])
def test_every_format_marks_an_approximate_answer(make):
    result = make(STALLED, asked=Queries(np.array([2, 3])))
    assert strict_json(result)["exact"] is False
    assert [row[-2:] for row in csv_rows(result)[:2]] == [["exact", "converged"], ["false", "false"]]
    assert text(result, "uai").splitlines()[-1].startswith("# bp, approximate")
    assert not npz(result)["exact"]
    assert not any(parquet(result)["exact"].to_pylist())
    assert "approximate" in png(result).text["Description"]


@pytest.mark.parametrize("format", ["json", "csv", "uai", "npz", "png"])
def test_no_python_call_per_marginal(format):
    graph = FactorGraph(Variables(["x"], [BOOL], {"x": [200, 200]}))
    post = posterior(graph=graph, probs=np.tile([0.25, 0.75], 40_000))
    written(post, format)  # imports, and builds the tables of digits
    with cProfile.Profile() as profile:
        written(post, format)
    assert pstats.Stats(profile).total_calls < 4000


def test_many_pieces_join_up():
    count = 40_000
    graph = FactorGraph(Variables([f"x{i}" for i in range(count)], [BOOL] * count))
    probs = np.linspace(0, 1, 2 * count)
    post = posterior(graph=graph, probs=probs)
    read = [p for each in strict_json(post)["marginals"].values() for p in each.values()]
    np.testing.assert_allclose(read, probs, rtol=1e-14)
    rows = csv_rows(post)
    assert (len(rows), rows[-1]) == (2 * count + 1, ["x39999", "true", "1.0"])
