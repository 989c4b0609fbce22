import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from click.shell_completion import ShellComplete
from pygments.token import Error, Keyword, Name, Number

from bpdsl import compile, load
from bpdsl.cli import main
from bpdsl.cli.console import say
from bpdsl.syntax.highlighting import FactorGraphLexer
from tests.pictures.helpers import EXAMPLES, NAMES, ROOT, odd_network


def test_a_frame_holds_what_the_csv_does(bpdsl):
    model = load("ring.fg")
    for line, result in (
        ("run lawn.fg -q wet -q 'P(rain | wet)'", load("lawn.fg").infer(query=["wet", "P(rain | wet)"])),
        ("run ring.fg --method bp", model.infer(method="bp")),
        ("map ring.fg --top 2", model.map(top=2)),
        ("sample ring.fg -n 5 --seed 1", model.sample(5, seed=1)),
    ):
        written = pandas.read_csv(io.StringIO(bpdsl(f"{line} --format csv").stdout), dtype={"state": str})
        pandas.testing.assert_frame_equal(result.to_pandas(), written, check_dtype=False)


@pytest.mark.filterwarnings("ignore::bpdsl.BatchWarning")
def test_a_batch_frame_leaves_bad_rows_empty():
    rows = {"wet": [True, "damp", False]}
    frame = load("lawn.fg").infer_batch(rows, query="rain").to_pandas()
    assert frame["rain=true"][0] == pytest.approx(0.18 / 0.26)
    assert frame["rain=true"].isna().tolist() == frame["error"].notna().tolist() == [False, True, False]
    assert load("lawn.fg").map_batch(rows).to_pandas()["rain"].tolist() == [True, pandas.NA, False]


def test_samples_keep_their_types():
    frame = compile("var a : bool\nvar b : 1..3\nvar c : {x, y}").sample(4, seed=0).to_pandas()
    assert list(map(str, frame.dtypes)) == ["bool", "int64", "category"]
    assert compile("var r : real\nr ~ normal(0, 1)").sample(4, seed=0).to_pandas()["r"].dtype == float


def test_a_notebook_shows_names_as_text():
    model = load(odd_network())
    batch = model.infer_batch({NAMES[0]: [None]})
    for shown in model, model.infer(), model.map(), model.sample(3), batch:
        page = shown._repr_html_()
        assert "&lt;b&gt;bold" in page and "<script" not in page and "<img" not in page


def test_a_notebook_shows_little_of_what_is_huge():
    model = compile("var x[300, 300], y[5000] : bool")
    for shown in model, model.infer(), model.sample(12, seed=0):
        assert len(shown._repr_html_()) < 60_000


def test_only_a_png_needs_the_extra():
    script = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
sys.modules.update(matplotlib=None, PIL=None)
import bpdsl
model = bpdsl.compile("var x[3, 4] : bool")
assert "<svg" in model._repr_html_() and "<image" in model.infer()._repr_html_()
model.draw("a.svg")
assert "numba" not in sys.modules
model.draw("a.png")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "writing a PNG needs the plot extra" in done.stderr.splitlines()[-1]


def test_the_lexer_knows_every_example():
    for path in [*EXAMPLES.glob("*.fg"), *(ROOT / "tests/conformance/good").glob("*.fg")]:
        tokens = FactorGraphLexer().get_tokens(path.read_text("utf-8"))
        assert not [text for kind, text in tokens if kind in Error], path


def test_statement_words_are_keywords_only_where_they_start_a_statement():
    tokens = FactorGraphLexer().get_tokens("var data, मौसम : 1..6\ndata ~ uniform(); observe data")
    assert [(text, kind) for kind, text in tokens if text.strip(" \n,:.~();")] == [
        ("var", Keyword.Declaration),
        ("data", Name),
        ("मौसम", Name),
        ("1", Number),
        ("6", Number),
        ("data", Name),
        ("uniform", Name.Function),
        ("observe", Keyword.Declaration),
        ("data", Name),
    ]


def test_completion():
    def completions(line, start=""):
        found = ShellComplete(main, {}, "bpdsl", "_BPDSL_COMPLETE").get_completions(line.split(), start)
        return [each.value if each.type == "plain" else each.type for each in found]

    assert completions("", "dr") == ["draw"]
    assert completions("draw a.fg --view", "j") == ["junction-tree"]
    for line in "run", "run a.fg -o", "map a.fg --batch", "convert a.fg":
        assert completions(line) == ["file"]


@pytest.mark.parametrize(
    ("is_terminal", "no_colour", "is_coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour_only_on_a_terminal(monkeypatch, is_terminal, no_colour, is_coloured):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    say("a.fg:1:2: error: wrong\nhelp: mend it")
    assert stream.getvalue().count("\x1b[0m") == 2 * is_coloured


def test_the_manual_runs_as_written(bpdsl):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    manual = (ROOT / "docs" / "pictures.md").read_text("utf-8")
    for command in re.findall(r"(?m)^bpdsl (.*)", manual):
        bpdsl(command)
        assert Path(command.split()[-1]).stat().st_size > 1000
    exec(re.search(r"(?s)```python\n(.*?)```", manual)[1], {})


def test_a_notebook_says_what_it_leaves_out_and_only_that():
    model = load("lawn.fg")
    assert "10 of 20 rows and 2 variables" in model.sample(20, seed=0)._repr_html_()
    assert "The best of 3 solutions" in model.map(top=3)._repr_html_()
    assert "to_pandas" not in model.sample(3, seed=0)._repr_html_() + model.map()._repr_html_()
