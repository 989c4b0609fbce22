"""CSV that a spreadsheet can open safely."""

import re
from collections.abc import Iterable

from bpdsl.arrays import Array
from bpdsl.inference.results import Result
from bpdsl.report.digits import number_rows
from bpdsl.report.listing import objects
from bpdsl.report.output import Output, Page, SpeltPage
from bpdsl.report.sheets import Sheet, Spelling, header, joined, page_sheet, result_sheets, spelt_rows

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")  # the last four are full-width signs
_NUMBER = re.compile(r" *[-+](?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?%? *")
# Where lists are written with semicolons or tabs, a spreadsheet starts a new cell after one.
_INNER_FORMULA = re.compile(r"(?<=[;\t])(?=[ \"]*(?:[=@]|[-+](?![0-9]+(?:\.[0-9]+)?(?:[;\t]|$))))")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def cell(text: str) -> str:
    """Text as one cell; an apostrophe goes before whatever a spreadsheet would take for a formula."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    if ";" in text or "\t" in text:
        text = _INNER_FORMULA.sub("'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def row_text(values: Iterable[object]) -> str:
    """One line of a small table, from text, numbers, truth values and None."""
    return ",".join(map(_value_cell, values)) + "\n"


def _value_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else cell(f"{value:.15g}" if isinstance(value, float) else str(value))


def _cells(texts: list[str]) -> Iterable[str]:
    """`cell` of each, with a short cut for the usual many names such as `x[3,4]`."""
    together = "\0" + "\0".join(texts)
    if any(map(together.__contains__, '";\t\r\n')) or re.search(r"\0[^\w\0]", together):
        return map(cell, texts)
    return [f'"{text}"' if "," in text else text for text in texts] if "," in together else texts


def _numbers(values: Array) -> Array:
    return objects(number_rows(values))[:, None]


def write_result(result: Result, output: Output) -> None:
    _write(map(_text, result_sheets(result, output.ranked)), output)


def write_batch(pages: Iterable[Page | SpeltPage], output: Output) -> None:
    _write(map(spell, pages), output)


def spell(page: Page | SpeltPage) -> tuple[str, Iterable[str]]:
    return (page.heading, page.pieces) if isinstance(page, SpeltPage) else _text(page_sheet(page))


def _text(sheet: Sheet) -> tuple[str, Iterable[str]]:
    """The header, and the rows in pieces."""
    pieces = spelt_rows(sheet, Spelling(_cells, _numbers))
    rows = (joined(cells, ["", *"," * (cells.shape[1] - 1)], "\n") for cells in pieces)
    return ",".join(_cells(header(sheet))) + "\n", rows


def _write(texts: Iterable[tuple[str, Iterable[str]]], output: Output) -> None:
    for index, (heading, pieces) in enumerate(texts):
        if not index:
            output.write(heading)
        for piece in pieces:
            output.write(piece)
