"""Loop nests: what a schedule makes of a stage, and what a routine is written as.

A place is a `variable` node, or a node that reads memory. Its value is taken by a Read, so that it keeps its order
among the Writes; every other node is pure.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import index, nodes_of, serial
from tvmop.ir.scalars.refusals import refusing
from tvmop.ir.scalars.value import Value, lift

STEPPING = ("for", "parallel", "bound", "unrolled", "block_sum", "wide_block_sum")  # loops that go a step at a time
LOOPS = (*STEPPING, "lanes")
BYPASS_ALIGNMENT = 16  # bytes


class Statement(NamedTuple):
    """
    for      (counter, start, stop, step), or in a routine (axis), with a body
    if       (condition), with a body
    while    (condition): leaves the innermost loop unless it holds in some lane
    read     (result, place)
    write    (place, value)
    bypass   (place, value, condition): a write of a whole vector, which goes past the cache if the condition holds
    prefetch (address)
    return   (condition): leaves the kernel if it holds
    poll     (steps): counts so many steps of work, and returns if the call has been cancelled
    add      (place, value): a write that adds, and that other threads may make at the same time

    tvmop.codegen.lowering.nests has the further kinds that a schedule leaves.
    """

    kind: str
    nodes: tuple[Node, ...]
    body: tuple[Statement, ...] = ()


def flattened(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flattened(statement.body)


def nodes_in(statements: Sequence[Statement]) -> tuple[Node, ...]:
    return tuple(node for statement in flattened(statements) for node in statement.nodes)


def converted(
    statements: Sequence[Statement], convert: Callable[[Sequence[Node]], Sequence[Node]]
) -> tuple[Statement, ...]:
    """`convert` gets all the nodes at once, so that it can share its work."""
    new = iter(convert(nodes_in(statements)))

    def rebuild(block: Sequence[Statement]) -> tuple[Statement, ...]:
        return tuple(Statement(s.kind, tuple(next(new) for _ in s.nodes), rebuild(s.body)) for s in block)

    return rebuild(statements)


class Builder:
    """Collects statements. A Python `for` over `loop` runs its body once, to record it."""

    def __init__(self, numbering: Callable[[], int] = serial) -> None:
        self._number = numbering
        self.blocks: list[list[Statement]] = [[]]
        self.kinds: list[str] = []  # of the blocks that are open

    def add(self, kind: str, *nodes: Node) -> None:
        self.blocks[-1].append(Statement(kind, nodes))

    @contextmanager
    def block(self, kind: str, *nodes: Node) -> Iterator[None]:
        self.blocks.append([])
        self.kinds.append(kind)
        yield
        body = tuple(self.blocks.pop())
        self.blocks[-1].append(Statement(self.kinds.pop(), nodes, body))

    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        counter = graph.make("counter", "int64", attr=self._number())
        with self.block("for", counter, *nodes_of([start, stop, step])):
            yield index(counter)

    def when(self, condition: Value) -> Any:
        return self.block("if", condition.node)

    def variable(self, initial: Any, lanes: int = 1) -> Variable:
        variable = Variable(self, graph.make("variable", lift(initial).node.dtype, attr=(self._number(), lanes)))
        variable.value = initial
        return variable

    def read(self, place: Node, lanes: int = 1) -> Value:
        result = graph.make("result", place.dtype, attr=(self._number(), lanes))
        self.add("read", result, place)
        return Value(result)

    def write(self, place: Node, value: Any, kind: str = "write") -> None:
        self.add(kind, place, lift(value, place.dtype).node)


class Variable:
    """A scalar that a loop can change, through `value`."""

    __slots__ = ("_builder", "place")

    def __init__(self, builder: Builder, place: Node) -> None:
        self._builder, self.place = builder, place

    @property
    def value(self) -> Value:
        return self._builder.read(self.place, self.place.attr[1])

    @value.setter
    def value(self, new: Any) -> None:
        self._builder.write(self.place, new)

    __bool__ = __eq__ = __ne__ = __array__ = refusing("a routine's variable is read and assigned as `.value`")
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __bool__
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = __pow__ = __bool__
    __hash__ = object.__hash__
