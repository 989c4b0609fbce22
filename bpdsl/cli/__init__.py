"""The commands. This module imports only click; each command then imports what it uses."""

from typing import Any

import click

from bpdsl import __version__
from bpdsl.cli import options
from bpdsl.cli.program import Program


@click.group(
    cls=Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done; 1 bad model, data or evidence; 2 bad usage; 3 did not converge; "
    "4 the evidence is impossible.",
)
@click.version_option(__version__, prog_name="bpdsl", message="%(prog)s %(version)s")
def main() -> None:
    """Answer questions about a probabilistic model.

    MODEL is a .fg file, or a .bif, .net, .xdsl, .xml, .uai or libDAI file, plain or gzipped.

    \b
    Example:
      bpdsl run alarm.fg -e john=true -q burglary
    """


@main.command()
@options.declare(
    options.QUESTION,
    options.BATCH,
    options.METHOD,
    options.APPROXIMATION,
    options.PROPAGATION,
    options.OUTPUT,
)
def run(**given: Any) -> int:
    """Marginals, the model's queries and log Z.

    \b
    Examples:
      bpdsl run alarm.fg -e john=true -q burglary -q "P(alarm | earthquake)"
      bpdsl run alarm.bif --batch cases.csv -q HYPOVOLEMIA -o answers.csv
    """
    from bpdsl.cli.answer import answer

    return answer("run", given)


@main.command("map")
@options.declare(
    options.QUESTION, options.MAXIMISING, options.BATCH, options.METHOD, options.PROPAGATION, options.OUTPUT
)
def most_probable(**given: Any) -> int:
    """The most probable assignment.

    \b
    Examples:
      bpdsl map alarm.fg -e john=true --over burglary,earthquake --top 3
      bpdsl map denoise.fg -d noisy=photo.png -q x -o clean.png
    """
    from bpdsl.cli.answer import answer

    return answer("map", given)


@main.command()
@options.declare(options.SAMPLING, options.QUESTION, options.METHOD, options.APPROXIMATION, options.OUTPUT)
def sample(**given: Any) -> int:
    """Samples from the posterior, one row each.

    \b
    Example:
      bpdsl sample alarm.fg -n 1000 -e john=true --seed 1 -o samples.csv
    """
    from bpdsl.cli.answer import answer

    return answer("sample", given)


@main.command()
@options.declare(options.CHECKING, options.QUESTION, options.METHOD, options.OUTPUT)
def check(**given: Any) -> int:
    """Sizes, width, memory, and the method that run would pick.

    \b
    Example:
      bpdsl check alarm.fg --plan --order min-fill
    """
    from bpdsl.cli.answer import explain

    return explain(given)


@main.command()
@options.declare(
    options.QUESTION,
    options.COMPARING,
    options.METHOD[1:],
    options.APPROXIMATION,
    options.ITERATION,
    options.OUTPUT,
)
def compare(**given: Any) -> int:
    """Methods side by side: time, convergence, log Z and accuracy.

    \b
    Example:
      bpdsl compare glass.fg --method bp,trw,gibbs --time-limit 10
    """
    from bpdsl.cli.comparing import compare

    return compare(given)


@main.command()
@options.declare(options.QUESTION, options.DRAWING)
def draw(**given: Any) -> int:
    """A picture of the model, as .svg or .png.

    \b
    Example:
      bpdsl draw alarm.fg --view network -o alarm.svg
    """
    from bpdsl.cli.drawing import draw

    return draw(given)


@main.command()
@click.argument("model", metavar="IN")
@click.argument("output", metavar="OUT")
@options.declare([options.DATA, options.MEMORY])
def convert(**given: Any) -> int:
    """Write a model in another format, told by the extension.

    \b
    Example:
      bpdsl convert alarm.bif alarm.fg
    """
    from bpdsl.cli.answer import save

    return save(given)
