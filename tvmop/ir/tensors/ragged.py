"""Reductions whose ranges are read from data, as over ragged rows or the rows of a CSR matrix.

Such a range indexes some dimension. Its value comes from a loop of that length. Its gradient is that of stages which
give the same: one pass along the dimension if each range ends where the next begins, or else a masked one for each.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.format.shapes import OUT_OF_RANGE
from tvmop.ir.scalars import graph, indices, prover
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, extent, greatest, index, least, new_axis
from tvmop.ir.scalars.requirements import guards, required, unless
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors import bounds, scans, tensor
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.program import with_gradient_of
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import Builder
from tvmop.ir.tensors.totals import Carry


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
        total, is_ordered = _in_one_pass(name, own, rows[0]), own.start <= own.stop
    else:
        taken = where((index(place) >= own.start) & (index(place) < own.stop), Value(term), nothing)
        total, is_ordered = Value(graph.make("reduce", term.dtype, taken.node, place, attr=combiner)), lift(True)
    if not graph.find([term], "reduce", "holds"):
        total = _by_loops(name, own, total)
    ends = (indices.bounded(end, extent(place), f"axis {dimension} of {owner.name}") for end in (start, own.stop - 1))
    is_inside = where(own.start < own.stop, indices.every(end >= 0 for end in ends), True)
    return required(where(is_inside, total, nothing), is_ordered, ValueError, "offsets must not decrease")


def _by_loops(name: str, own: _Ranges, in_stages: Value) -> Value:
    """The same value, with the gradient of `in_stages`. The loops check their own indices."""
    rows = axes_in([own.start.node, own.stop.node])
    others = [axis for axis in axes_in([own.term]) if axis not in (*rows, own.place)]
    axes = [*rows, *others]
    builder, shape, step = Builder(), tuple(map(extent, axes)), new_axis(extent(own.place))
    carry, failures = Carry(own.combiner, own.term.dtype, is_wide=True), _failures(own, axes)
    words, flags = list(map(builder.variable, carry.start)), [builder.variable(lift(0, "int32")) for _ in failures]
    start, stop = (builder.variable(end).value for end in (own.start, own.stop))
    with builder.block("for", step):
        builder.add("while", (index(start) + index(step) < stop).node)
        nodes = [own.term, *(fails.node for fails in failures.values())]
        term, *fail = map(Value, graph.substitute(nodes, {own.place: (index(start) + index(step)).node}))
        for word, new in zip(words, carry.add([word.value for word in words], term), strict=True):
            word.value = new
        for flag, fails in zip(flags, fail, strict=True):
            flag.value = where(fails, 1, flag.value)
    results = [tensor.Tensor(name, shape, dtype, frozenset()) for dtype in (own.term.dtype, *["int32"] * len(flags))]
    for result, value in zip(results, [carry.total([w.value for w in words]), *(f.value for f in flags)], strict=True):
        builder.write(result[axes].node, value)
    twin = tensor.define(name, axes, in_stages.node)
    parts = tuple(axes), tuple(builder.blocks[0]), tuple(results), len(results), twin.batch
    total, *failed = Routine(name, *parts, has_lanes=bool(others)).outputs
    problems = {("IndexError", problem): flag[axes] != 0 for problem, flag in zip(failures, failed, strict=True)}
    return unless(with_gradient_of(total, twin)[axes], problems)


def _failures(own: _Ranges, axes: Sequence[Node]) -> dict[str, Value]:
    """Where each index of the term is out of range, by what to say of that."""
    found: dict[str, Value] = defaultdict(lambda: lift(False))
    for position, size, description, guard in bounds.indices_in([own.term]):
        if not prover.is_inside(position, size, [*axes, own.place], [guard.node]):
            found[f"{OUT_OF_RANGE} for {description}"] |= guard & ~indices.inside(position, size)
    return found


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
