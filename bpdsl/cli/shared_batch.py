"""`--batch` with `--cluster`: this process cuts the file, and the workers read, answer and spell its rows."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from bpdsl.cli.question import Question
from bpdsl.cluster import Session
from bpdsl.formats.data.batch import Chunk
from bpdsl.formats.data.batch_sources import Lines
from bpdsl.inference.options import parse_options
from bpdsl.report import spelt
from bpdsl.report.output import Page, SpeltPage

_PIECES_PER_SLOT = 4  # of the whole file, at least


def shared_pages(
    answer: Callable[[Question, Chunk], Page],
    question: Question,
    chunks: Iterable[tuple[Chunk | Lines, Question]],
    read: Callable[[str], Chunk | None] | None,
    format: str,
) -> Generator[tuple[Page | SpeltPage, int, float | None]]:
    """Each page, its rows, and the share of the file that has been read. Closing it stops a local cluster."""
    with Session(parse_options(question.options)) as session:
        settings = session.worker_settings()

        def calls() -> Iterator[tuple[Chunk | str, float | None, dict[str, Any]]]:
            before = 0.0
            for chunk, own in chunks:
                share, before = (chunk.done or 1.0) - before, chunk.done or 0.0
                rows = len(chunk.lines) if isinstance(chunk, Lines) else chunk.rows
                count = max(min(math.ceil(share * _PIECES_PER_SLOT * session.slots), rows), 1)
                options = own.options | settings
                if "time_limit" in options:
                    options["time_limit"] *= min(session.slots / count, 1)
                for first, last in pairwise(rows * index // count for index in range(count + 1)):
                    yield _piece(chunk, first, last), chunk.done, options

        yield from filter(None, session.in_order(partial(_on_worker, answer, question, read, format), calls()))


def _piece(chunk: Chunk | Lines, first: int, last: int) -> Chunk | str:
    if isinstance(chunk, Lines):
        return "".join(chunk.lines[first:last])
    evidence, likelihood, data = (
        {name: column[first:last] for name, column in columns.items()}
        for columns in (chunk.evidence, chunk.likelihood, chunk.data)
    )
    copied = [
        each._replace(text=each.text[first:last], original=each.original[first:last]) for each in chunk.copied
    ]
    errors = {row - first: reason for row, reason in chunk.errors.items() if first <= row < last}
    return Chunk(last - first, evidence, likelihood, data, copied, errors, chunk.done)


def _on_worker(
    answer: Callable[[Question, Chunk], Page],
    question: Question,
    read: Any,
    format: str,
    piece: Chunk | str,
    done: float | None,
    options: dict[str, Any],
) -> tuple[Page | SpeltPage, int, float | None] | None:
    chunk = read(piece) if isinstance(piece, str) else piece
    return chunk and (spelt(answer(question._replace(options=options), chunk), format), chunk.rows, done)
