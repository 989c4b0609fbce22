"""The command `check`."""

from typing import Any

from bpdsl.cli.destination import Destination
from bpdsl.cli.question import read_question
from bpdsl.report.explanation import write_json, write_text


def check(given: dict[str, Any]) -> int:
    destination = Destination("check", given["format"], given["output"])
    model, evidence, query, options, _ = read_question(given, destination, follows_model_queries=True)
    plan = bool(given["plan"])
    about = model.explain(evidence, query=query, plan=plan, **options)
    write = write_json if destination.format == "json" else write_text
    with destination.open() as output:
        write(about, model.graph if given["ir"] else None, plan, output)
    return 0
