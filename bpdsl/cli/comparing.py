"""The command `compare`."""

from typing import Any

from bpdsl.cli.destination import Destination
from bpdsl.cli.question import read_question
from bpdsl.report.comparison import write_comparison


def compare(given: dict[str, Any]) -> int:
    destination = Destination("compare", given["format"], given["output"])
    question = read_question(given, destination, follows_model_queries=True)
    methods = [name.strip() for names in given["methods"] for name in names.split(",")]
    found = question.model.compare(
        question.evidence, query=question.query, methods=methods, **question.options
    )
    with destination.open() as output:
        write_comparison(found, destination.format, output)
    return 0
