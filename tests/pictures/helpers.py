from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SVG = "{http://www.w3.org/2000/svg}"

NAMES = [
    "天気予報",
    "الطقس اليوم",
    "मौसम क्षेत्र",
    "😀 mood",
    "<b>bold</b>",
    "$x$ & $y_1^2$",
    r"a\b\\n_c",
    "</script><script>window.ran = 1</script>",
    "\"q\" 'r' <!-- %s",
]
STATES = ["<img src=x onerror=window.ran=1>", "晴れ &amp;"]


def odd_network(path="odd.xml"):
    """A chain of variables with awkward names."""
    states = "".join(f"<OUTCOME>{escape(state)}</OUTCOME>" for state in STATES)
    parts = [f"<VARIABLE><NAME>{escape(name)}</NAME>{states}</VARIABLE>" for name in NAMES]
    for parent, name in zip([None, *NAMES], NAMES, strict=False):
        given = f"<GIVEN>{escape(parent)}</GIVEN><TABLE>0.8 0.2 " if parent else "<TABLE>"
        parts.append(f"<DEFINITION><FOR>{escape(name)}</FOR>{given}0.3 0.7</TABLE></DEFINITION>")
    Path(path).write_text(
        f'<BIF VERSION="0.3"><NETWORK><NAME>odd</NAME>{"".join(parts)}</NETWORK></BIF>', "utf-8"
    )
    return path


def texts(svg):
    """Of a picture, a path or markup."""
    markup = svg.read_text("utf-8") if isinstance(svg, Path) else getattr(svg, "svg", svg)
    return [each.text or "" for each in ElementTree.fromstring(markup).iter(f"{SVG}text")]
