"""Reductions whose ranges are read from data, as over ragged rows or the rows of a CSR matrix.

Such a range indexes some dimension. If each range ends where the next begins, one pass along that dimension serves
them all. Otherwise each goes over all of it, under a mask.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, greatest, index, least, new_axis
from tvmop.ir.scalars.requirements import guards, required
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors import scans, tensor
from tvmop.ir.tensors.combiners import identity


class _Ranges(NamedTuple):
    """`term` is combined for `place` from `start` to `stop`."""

    combiner: str
    term: Node
    place: Node
    start: Value
    stop: Value


def lowered(name: str, roots: Sequence[Node]) -> tuple[Node, ...]:
    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op != "reduce" or not graph.find(map(extent, args[1:]), "load"):
            return graph.remake(node, args)
        if len(args) == 2:
            return _reduced(name, node.attr, *args).node
        return rule(node, [rule(node, [args[0], args[-1]]), *args[1:-1]])

    return graph.rewrite(roots, rule)


def _reduced(name: str, combiner: str, term: Node, axis: Node) -> Value:
    owner, dimension, start = _indexed(term, axis)
    place, nothing = new_axis(owner.shape[dimension]), identity(combiner, term.dtype)
    (stop,) = _cancelled([(start + index(extent(axis))).node])
    (term,) = _cancelled(graph.substitute([term], {axis: (index(place) - start).node}))
    own, rows = _Ranges(combiner, term, place, start, index(stop)), axes_in([start.node, stop])
    if len(rows) == 1 and combiner in scans.COMBINERS and _are_adjacent(own, rows[0]):
        total = required(
            _in_one_pass(name, own, rows[0]), own.start <= own.stop, ValueError, "offsets must not decrease"
        )
    else:
        taken = where((index(place) >= own.start) & (index(place) < own.stop), Value(term), nothing)
        total = Value(graph.make("reduce", term.dtype, taken.node, place, attr=combiner))
    ends = (indices.bounded(end, extent(place), f"axis {dimension} of {owner.name}") for end in (start, own.stop - 1))
    is_inside = where(own.start < own.stop, indices.every(end >= 0 for end in ends), True)
    return where(is_inside, total, nothing)


def _indexed(term: Node, axis: Node) -> tuple[tensor.Tensor, int, Value]:
    """A tensor and a dimension that the axis steps along, and where it starts there."""
    counts = guards([term])
    for load in graph.find([term], "load"):
        for dimension, position in enumerate(_cancelled(load.args) if counts[load].node is lift(True).node else ()):
            if indices.slope(position, axis) == 1:
                return load.attr, dimension, index(_cancelled([(index(position) - index(axis)).node])[0])
    raise DefinitionError("a reduce_axis with bounds from data must index a tensor, as in x[k] or x[start + k]")


def _cancelled(roots: Sequence[Node]) -> tuple[Node, ...]:
    """With sums of integers in their simplest form. Narrow ones are taken not to overflow."""

    def rule(node: Node, args: Sequence[Node]) -> Node:
        new = node if node.op == "axis" else graph.remake(node, args)
        if (
            new.op == "cast"
            and new.dtype == "int64"
            and args[0].op in ("add", "sub")
            and args[0].dtype in dtypes.INTEGERS
        ):
            new = graph.make(args[0].op, "int64", *_cancelled([graph.cast(arg, "int64") for arg in args[0].args]))
        is_sum = new.op in ("add", "sub") and new.dtype == "int64"
        return indices.from_linear(indices.linear(new)).node if is_sum else new

    return simplified(graph.rewrite(roots, rule))


def _are_adjacent(own: _Ranges, row: Node) -> bool:
    return indices.same(simplified([own.start.node], {row: (index(row) + 1).node})[0], own.stop.node)


def _in_one_pass(name: str, own: _Ranges, row: Node) -> Value:
    """Each place gets the number of its row, or the number of rows if it is in none."""
    length, count, place = index(extent(own.place)), index(extent(row)), index(own.place)
    first = least(greatest(own.start, 0), length).node
    starts = tensor.stage(f"{name}_starts", ((length + 1).node,), [row], [first], index(1).node)
    passed = index(scans.scan(f"{name}_starts", "sum", starts, -1)[place])
    end = where(count > 0, index(graph.substitute([own.stop.node], {row: (count - 1).node})[0]), 0)
    rows = tensor.define(f"{name}_rows", [own.place], where((passed > 0) & (place < end), passed - 1, count).node)
    number, others = index(rows[place]), [axis for axis in axes_in([own.term]) if axis not in (row, own.place)]
    others = [axis for axis in others if not any(axis in node.args[1:] for node in graph.find([own.term], "reduce"))]
    nothing = identity(own.combiner, own.term.dtype)
    term = where(indices.inside(number, count), Value(graph.substitute([own.term], {row: number.node})[0]), nothing)
    axes, (value,) = [own.place, *others], tensor.separate_reductions(name, [term.node])
    if own.combiner == "sum":
        shape, positions = ((count + 1).node, *map(extent, others)), [least(greatest(number, 0), count).node, *others]
        return tensor.stage(name, shape, axes, positions, value)[(row, *others)]
    terms, runs = tensor.define(name, axes, value), tensor.define(name, axes, number.node)
    return where(
        own.start < own.stop, scans.scan(name, own.combiner, terms, 0, runs=runs)[(own.stop - 1, *others)], nothing
    )
