"""HTML from plain text, which is escaped here and nowhere else."""

from collections.abc import Iterable, Sequence

from bpdsl.report.layout import count_of
from bpdsl.report.pictures.scene import Scene
from bpdsl.report.pictures.svg import markup, to_svg


def element(tag: str, text: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{markup(text)}</{tag}>"


def some_of(shown: int, total: int, noun: str) -> str:
    return f"{shown:,} of " * (shown < total) + count_of(total, noun)


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>\n"

    head = f"<thead>{row('th', header)}</thead>" if header else ""
    body = "".join(row("td", cells) for cells in rows)
    return f'<div style="overflow:auto"><table>{head}<tbody>{body}</tbody></table></div>\n'


def figure(scene: Scene, description: str = "", name: str = "") -> str:
    """`name` is what the report's filter looks in."""
    found_by = f' data-name="{markup(name)}"' if name else ""
    return f'<div class="figure" style="overflow:auto"{found_by}>{to_svg(scene, description)}</div>\n'
