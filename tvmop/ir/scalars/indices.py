"""Index arithmetic. These nodes join the scalar graph, and are all int64.

size       the dimension named `attr`, known when the op is called. It may have a least and a typical value.
option     an integer keyword, likewise; it may be negative
axis       runs from 0 to its argument
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from itertools import count
from typing import Any

from tvmop.errors import DefinitionError
from tvmop.format import dtypes, shapes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.printing import Printer
from tvmop.ir.scalars.value import Value, lift, native, where

Linear = dict[Node | None, int]  # a coefficient for each term that is not a sum; None keys the constant
serial = count().__next__
_ANY_SIZE = 8


def index(operand: Any) -> Value:
    """An integer or a node as a value that adapts to floats."""
    value = Value(operand) if isinstance(operand, Node) else native(operand)
    value = value if isinstance(value, Value) else lift(value)
    if value.node.dtype not in dtypes.INTEGERS:
        raise DefinitionError(f"an index or a size must be an integer, not {value.dtype}")
    return Value(graph.cast(value.node, "int64"), weak=True)


def nodes_of(operands: Iterable[Any]) -> tuple[Node, ...]:
    return tuple(index(operand).node for operand in operands)


def size(name: str | int) -> Node:
    return graph.constant(name, "int64") if isinstance(name, int) else graph.make("size", "int64", attr=name)


def expected_size(name: str, least: int, typical: int) -> Node:
    return graph.make("size", "int64", size(least), size(typical), attr=name)


@lru_cache(maxsize=1 << 12)
def typical(node: Node) -> int:
    """A guess at an expression of sizes, which may decide speed but never a result."""
    guesses = {own: own.args[1] if own.args else size(_ANY_SIZE) for own in graph.find([node], "size", "option")}
    (found,) = graph.substitute([node], guesses)
    return max(1, int(found.value)) if found.op == "constant" else _ANY_SIZE


def literal(node: Node) -> int | None:
    return int(node.value) if node.op == "constant" else None


def new_axis(extent: Any) -> Node:
    return graph.make("axis", "int64", index(extent).node, attr=serial())


def extent(axis: Node) -> Node:
    return axis.args[0]


def axes_in(roots: Iterable[Node]) -> list[Node]:
    return graph.find(roots, "axis")


def least(a: Any, b: Any) -> Value:
    return where(index(a) < b, index(a), b)


def greatest(a: Any, b: Any) -> Value:
    return where(index(a) < b, b, index(a))


def product(factors: Iterable[Any]) -> Value:
    return reduce(lambda a, b: a * index(b), factors, index(1))


def factors(node: Node) -> list[Node]:
    return [factor for arg in node.args for factor in factors(arg)] if node.op == "mul" else [node]


def flat_position(positions: Sequence[Value], sizes: Sequence[Value]) -> Value:
    total = index(0)
    for position, length in zip(positions, sizes, strict=True):
        total = total * length + position
    return total


def digits(flat: Value, sizes: Sequence[Value]) -> list[Value]:
    """The reverse of `flat_position`."""
    found = []
    for axis, length in enumerate(sizes):
        above = flat // product(sizes[axis + 1 :]) if axis + 1 < len(sizes) else flat
        found.append(above % length if axis else above)
    return found


def every(conditions: Iterable[Any]) -> Value:
    return reduce(lambda a, b: a & b, conditions, lift(True))


def inside(position: Any, bound: Any) -> Value:
    return (index(position) >= 0) & (index(position) < index(bound))


def bounded(position: Any, bound: Any, description: str) -> Value:
    """`position`, which the call checks against `bound` as it checks an index."""
    return index(graph.make("bounded", "int64", *nodes_of([position, bound]), attr=description))


@lru_cache(maxsize=1 << 14)
def linear(node: Node) -> Linear:
    if node.op == "constant":
        return {None: int(node.value)} if node.value else {}
    if node.dtype == "int64" and node.op in ("add", "sub", "neg"):
        signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[node.op]
        return combine(*zip(signs, map(linear, node.args), strict=True))
    if node.dtype == "int64" and node.op == "mul":
        for factor, other in node.args, node.args[::-1]:
            if factor.op == "constant":
                return combine((int(factor.value), linear(other)))
    return {node: 1}


def combine(*scaled: tuple[int, Linear]) -> Linear:
    total: Linear = {}
    for factor, form in scaled:
        for term, coefficient in form.items():
            total[term] = total.get(term, 0) + factor * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


def from_linear(form: Linear) -> Value:
    total = index(0)
    for term, factor in form.items():
        part = index(1 if term is None else term) * abs(factor)
        total = total + part if factor > 0 else total - part
    return total


def same(a: Node, b: Node) -> bool:
    return a is b or linear(a) == linear(b)


def same_shape(a: Sequence[Node], b: Sequence[Node]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_one(node: Node) -> bool:
    return linear(node) == {None: 1}


def slope(position: Node, axis: Node) -> int | None:
    """How far `position` moves with each step of `axis`, or None if that varies."""
    form = linear(position)
    others = [term for term in form if term is not None and term is not axis]
    return None if axis in graph.walk(others) else form.get(axis, 0)


def expression(node: Node, names: dict[Node, str] | None = None) -> Any:
    """The node as tvmop.format.shapes writes it. Raises LookupError if it needs more than sizes and `names`."""
    if node.op in ("size", "option"):
        return node.attr
    if node.op == "holds":
        return True
    if node.op == "constant" and node.dtype not in dtypes.FLOATS:
        return node.value.item()
    if node.op in shapes.OPERATIONS and node.dtype not in dtypes.FLOATS:
        return (node.op, *(expression(arg, names) for arg in node.args))
    return (names or {})[node]


def show(node: Node) -> str:
    """With the choices that are a maximum or a minimum written as those."""

    def rule(old: Node, args: Sequence[Node]) -> Node:
        if (
            old.op == "select"
            and old.dtype == "int64"
            and old.args[0].op == "lt"
            and old.args[0].args[0].dtype == "int64"
        ):
            low, high, chosen, other = map(linear, (*old.args[0].args, *old.args[1:]))
            for name, sign in ("max", 1), ("min", -1):
                if not combine((sign, chosen), (-sign, other), (-1, high), (1, low)):
                    return graph.make(name, "int64", *sorted(args[1:], key=lambda arg: arg.op == "constant"))
        return old if old.op == "axis" else graph.remake(old, args)

    return Printer().text(graph.rewrite([node], rule)[0])


def show_shape(shape: Sequence[Node]) -> str:
    return f"({', '.join(map(show, shape))})"
