"""What a definition needs of its sizes. Each condition is proved, refused, or left for every call to check."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tvmop.errors import DefinitionError
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.scalars.scopes import setting
from tvmop.ir.scalars.value import Value, where

Shape = tuple[Node, ...]
_positive: ContextVar[dict[Node, str]] = ContextVar("positive")


@contextmanager
def gathering() -> Iterator[dict[Node, str]]:
    """Yields the expressions that a call must make positive for what is traced inside the block, with the reasons."""
    with setting(_positive, found := dict[Node, str]()):
        yield found


def require_positive(size: Node, reason: str) -> None:
    if not prover.holds((index(size) > 0).node):
        _positive.get().setdefault(size, reason)


def require(condition: Value, reason: str) -> None:
    if prover.holds((~condition).node):
        raise DefinitionError(reason)
    require_positive(where(condition, index(1), index(0)).node, reason)


def is_equal(a: Node, b: Node) -> bool:
    """Whether they are, for all sizes."""
    return indices.same(a, b) or Algebra().is_same(a, b) or prover.holds((index(a) == index(b)).node)


def agreed(sizes: Sequence[Node], reason: str) -> Node:
    """The simplest of some sizes that must be equal."""
    simplest = min(sizes, key=lambda size: (size.op != "constant", len(list(graph.walk([size])))))
    for size in sizes:
        if not is_equal(size, simplest):
            require(index(size) == index(simplest), reason)
    return simplest


def stretches(size: Node) -> bool:
    """Whether it broadcasts. That of x[:1] does, though it is 0 if x is empty."""
    return indices.is_one(size) or (size.op not in ("constant", "size") and prover.holds((index(size) <= 1).node))


def broadcast(*shapes: Shape) -> Shape:
    """A named size that happens to be 1 in a call does not stretch."""
    result, listed = [], " and ".join(map(indices.show_shape, shapes))
    for offset in range(-max(map(len, shapes), default=0), 0):
        column = list(dict.fromkeys(shape[offset] for shape in shapes if len(shape) >= -offset))
        column = [size for size in column if not indices.is_one(size)] or column
        long = [size for size in column if not stretches(size)] or column
        reason = f"the shapes {listed} must broadcast"
        result.append(agreed(long, reason + ", and a named size does not stretch" * (len(long) > 1)))
        for size in column:
            if size not in long:
                require((index(size) == 1) | (index(size) == index(result[-1])), reason)
    return tuple(result)
