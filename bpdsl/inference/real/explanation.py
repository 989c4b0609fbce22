"""What a query on real variables would cost and which method would answer it."""

from collections.abc import Iterator

from bpdsl.inference import explain as discrete
from bpdsl.inference.case import Case
from bpdsl.inference.engine import Engine
from bpdsl.inference.options import Options
from bpdsl.inference.real.gaussian import discrete_options
from bpdsl.inference.real.routing import choose
from bpdsl.inference.results import Explanation, PlanStep
from bpdsl.ir import Queries, Variables
from bpdsl.plan.sparse import SparsePlan, is_tree, shape_of


def explain(
    engine: Engine, case: Case, asked: Queries | None, options: Options, with_steps: bool
) -> Explanation:
    graph, route = engine.graph, choose(engine, case, options)
    given, plan = route.given, route.plan
    scopes = [block.scope for block in (*graph.blocks, *graph.real_blocks)]
    own = Explanation(
        graph.variables.visible,
        graph.factor_count,
        int((case.observed >= 0).sum()),
        0,
        is_tree(scopes, case.observed < 0),
        max(plan.widest - 1, 0) if plan else None,
        float(plan.operations.sum()) if plan else None,
        plan.bytes if plan else None,
        route.method,
        route.is_exact,
        route.reason,
        list(_steps(graph.variables, plan)) if with_steps and plan else (),
    )
    if not (route.is_gaussian and given.has_discrete_part):
        return own
    part = discrete.explain(given.engine, given.case, None, discrete_options(options), with_steps)
    leading = part if own.exact and not (part.exact and given.free.any()) else own
    width, operations, size = (
        None if a is None or b is None else join((a, b))
        for join, a, b in (
            (max, own.width, part.width),
            (sum, own.operations, part.operations),
            (sum, own.exact_bytes, part.exact_bytes),
        )
    )
    return own._replace(
        table_entries=part.table_entries,
        width=None if width is None else int(width),
        operations=operations,
        exact_bytes=size,
        method=leading.method,
        exact=leading.exact,
        reason=leading.reason,
        steps=[*own.steps, *part.steps],
    )


def _steps(variables: Variables, plan: SparsePlan) -> Iterator[PlanStep]:
    """What a step leaves is a symmetric matrix and a vector."""
    for panel in range(len(plan.operations)):
        height, width, _, start = shape_of(plan.pattern, panel)
        names = tuple(map(variables.label, plan.order[plan.pattern.columns[start : start + width]].tolist()))
        yield PlanStep(names[:height], names[height:], float((width - height) * (width - height + 3) / 2))
