"""A reduction whose length depends on another axis, as in a running sum, runs over the rectangle around it."""

from collections.abc import Sequence

from tvmop.errors import DefinitionError
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import Linear, axes_in, extent, index, new_axis
from tvmop.ir.scalars.polynomials import Algebra
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors.combiners import identity


def as_rectangle(name: str, combiner: str, term: Node, axes: Sequence[Node]) -> tuple[Node, Sequence[Node]]:
    """The same reduction over axes of fixed extents. At the points that are added, its term changes nothing."""
    for i in range(len(axes)):
        axis = axes[i]
        if axes_in(axis.args):
            whole = new_axis(_largest(name, extent(axis)))
            taken = where(index(axis) < index(extent(axis)), Value(term), identity(combiner, term.dtype))
            term, *axes = graph.substitute([taken.node, *axes], {axis: whole})
    return term, axes


def _largest(name: str, size: Node) -> Value:
    units = {axis: index(0).node for axis in axes_in([size]) if indices.is_one(extent(axis))}
    form = indices.linear(*graph.substitute([size], units))
    curved = [term for term in form if term and term.op != "axis" and axes_in([term])]
    if choice := next((term for term in curved if term.op == "select"), None):
        whole = indices.from_linear(form).node
        return indices.greatest(*(_largest(name, *graph.substitute([whole], {choice: arm})) for arm in choice.args[1:]))
    if curved:
        return _largest(name, _without_quotients(name, form, curved))
    ends = {a: (index(extent(a)) - 1 if form[a] > 0 else index(0)).node for a in form if a and a.op == "axis"}
    (largest,) = graph.substitute([indices.from_linear(form).node], ends)
    return _largest(name, largest) if axes_in([largest]) else index(largest)


def _without_quotients(name: str, form: Linear, quotients: Sequence[Node]) -> Node:
    """At least the form, if that has a // c - b // c, as the length of a window of adaptive pooling has."""
    if [(own.op, form[own]) for own in sorted(quotients, key=form.__getitem__)] == [("floordiv", -1), ("floordiv", 1)]:
        (b, c), (a, divisor) = (own.args for own in sorted(quotients, key=form.__getitem__))
        gap = Algebra().exact_quotient((index(a) - index(b)).node, index(1).node)
        if c is divisor and gap and not axes_in([gap, c]):
            rest = indices.from_linear({term: factor for term, factor in form.items() if term not in quotients})
            return (rest + (index(gap) + index(c) - 1) // index(c)).node
    raise DefinitionError(f"{name}: a reduce_axis may depend on other axes only linearly; mask a fixed one instead")
