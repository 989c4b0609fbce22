"""Data left of `normal` or `mvnormal` as real variables, so that the rows of a batch over it are evidence."""

from collections.abc import Mapping
from typing import Any

from bpdsl.syntax import nodes

_OF_THE_PATTERN = ("len", "shape", "missing")


def with_readings(block: nodes.Block, shapes: Mapping[str, tuple[int, ...]]) -> nodes.Block | None:
    """The statements with a variable `y'` in place of each named data `y`; None if more reads its values."""
    rewritten: list[nodes.Statement] = []
    for node in block:
        if isinstance(node, nodes.Data) and node.name.text in shapes:
            axes = tuple(nodes.Literal(node.span, length) for length in shapes[node.name.text])
            declared = nodes.Declared(node.span, _renamed(node.name), axes)
            rewritten += [node, nodes.Var(node.span, (declared,), nodes.Name(node.span, "real"))]
            continue
        rewritten.append(_redrawn(node, shapes))
        if _reads_values(rewritten[-1], shapes):
            return None
    return tuple(rewritten)


def _redrawn(node: Any, names: Mapping[str, object]) -> Any:
    if isinstance(node, nodes.For):
        return node._replace(body=tuple(_redrawn(each, names) for each in node.body))
    if isinstance(node, nodes.If):
        return node._replace(
            blocks=tuple(tuple(_redrawn(each, names) for each in own) for own in node.blocks)
        )
    is_normal = isinstance(node, nodes.Draw) and node.distribution.function.text in ("normal", "mvnormal")
    if is_normal and _base(node.target)[0] in names:
        return node._replace(target=_renamed(node.target))
    return node


def _renamed(node: Any) -> Any:
    if isinstance(node, nodes.Index):
        return node._replace(array=_renamed(node.array))
    return node._replace(text=node.text + "'")


def _base(node: Any) -> tuple[str | None, list[Any]]:
    """The name that is indexed, if it is one, and the subscripts."""
    subscripts = []
    while isinstance(node, nodes.Index):
        subscripts.append(node.subscripts)
        node = node.array
    return node.text if isinstance(node, nodes.Name) else None, subscripts


def _reads_values(root: Any, names: Mapping[str, object]) -> bool:
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, nodes.Name) and node.text in names:
            return True
        if isinstance(node, nodes.Function) and node.name.text in _OF_THE_PATTERN:
            return True
        if (
            isinstance(node, nodes.Call)
            and node.function.text in _OF_THE_PATTERN
            and len(node.arguments) == 1
        ):
            name, subscripts = _base(node.arguments[0])
            if name in names:
                pending += subscripts
                continue
        pending += nodes.children(node)
    return False
