"""`--batch` with `--cluster`: this process reads the rows, and the workers answer and spell them."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from bpdsl.cli.question import Question
from bpdsl.cluster import Session
from bpdsl.formats.data.batch import Chunk
from bpdsl.inference.options import parse_options
from bpdsl.report import spelt
from bpdsl.report.output import Page, SpeltPage

_PIECES_PER_SLOT = 4  # of the whole file, at least


def shared_pages(
    answer: Callable[[Question, Chunk], Page],
    question: Question,
    chunks: Iterable[tuple[Chunk, Question]],
    format: str,
) -> Generator[tuple[Page | SpeltPage, int, float | None]]:
    """Each page, its rows, and the share of the file that has been read. Closing it stops a local cluster."""
    with Session(parse_options(question.options)) as session:
        settings = session.worker_settings()

        def calls() -> Iterator[tuple[Chunk, dict[str, Any]]]:
            before = 0.0
            for chunk, own in chunks:
                share, before = (chunk.done or 1.0) - before, chunk.done or 0.0
                count = max(min(math.ceil(share * _PIECES_PER_SLOT * session.slots), chunk.rows), 1)
                options = own.options | settings
                if "time_limit" in options:
                    options["time_limit"] *= min(session.slots / count, 1)
                for first, last in pairwise(chunk.rows * index // count for index in range(count + 1)):
                    yield _piece(chunk, first, last), options

        yield from session.in_order(partial(_on_worker, answer, question, format), calls())


def _piece(chunk: Chunk, first: int, last: int) -> Chunk:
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
    format: str,
    chunk: Chunk,
    options: dict[str, Any],
) -> tuple[Page | SpeltPage, int, float | None]:
    return spelt(answer(question._replace(options=options), chunk), format), chunk.rows, chunk.done
