"""Reverse-mode differentiation of stages. The scalar rules are those of tvmop.ir.scalars.rules.

A stage sends `value` to `indices`. Its gradient is a stage over the same axes for each load, which sends that load's
share to where the load was from. So a backward does the same order of work as its forward, whatever the indexing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

from tvmop.errors import DefinitionError
from tvmop.format import dtypes
from tvmop.ir.scalars import autodiff, graph, indices, prover
from tvmop.ir.scalars.graph import Function, Node, Primitive
from tvmop.ir.scalars.indices import extent, new_axis
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import products, scans, tensor
from tvmop.ir.tensors.program import Custom, instantiate
from tvmop.ir.tensors.tensor import Batch, Shape, Stage, Tensor


def pullback(outputs: Sequence[Tensor], grads: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of each source, summed to its batch."""
    ordered, active = list(tensor.walk(outputs, set(sources))), set(sources)
    for owner in ordered:
        inputs = owner.source.args if isinstance(owner.source, Custom) else owner.inputs
        if owner.dtype in dtypes.FLOATS and not active.isdisjoint(inputs):
            active.add(owner)
    terms: dict[Tensor, list[Tensor]] = defaultdict(list)
    gated: set[Tensor] = set()  # those whose gradient is zero where some branch was not taken
    for output, grad in zip(outputs, grads, strict=True):
        terms[output].append(grad)
    last = {owner.source: owner for owner in reversed(ordered)}
    for owner in reversed(ordered):
        if isinstance(owner.source, Custom):
            if last[owner.source] is owner and any(t in active and terms[t] for t in owner.source.outputs):
                for target, term in _through_rule(owner.source, [_total(t, terms[t]) for t in owner.source.outputs]):
                    terms[target].append(term)
        elif isinstance(owner.source, scans.Scan) and owner in active and terms[owner]:
            values = owner.source.operands[0]
            terms[values].append(_unbroadcast(values, scans.gradient(owner, _total(owner, terms[owner])), owner.batch))
            if owner in gated or owner.source.running != "sum":
                gated.add(values)
        elif owner in active and terms[owner]:
            if not isinstance(owner.source, Stage):
                raise DefinitionError(f"the routine {owner.name} has no derivative; give the op one with @op.backward")
            grad = terms[owner][0] if _can_sum_later(owner, terms[owner]) else _total(owner, terms[owner])
            for load, value in _shares(owner, grad, active, owner in gated):
                terms[load.attr].append(_send(owner.source, load, value, owner.source.domain | grad.batch))
                if owner in gated or value.op == "select":
                    gated.add(load.attr)
    return [_total(source, terms[source]) for source in sources]


def _can_sum_later(owner: Tensor, terms: list[Tensor]) -> bool:
    """Along a chain of elementwise stages, summing over the batch at the end lets them fuse."""
    stages = [t.source for t in (owner, *terms)]
    elementwise = all(isinstance(stage, Stage) and stage.combiner is None for stage in stages)
    return len(terms) == 1 and elementwise and owner.source.domain == owner.batch


def _total(owner: Tensor, terms: list[Tensor]) -> Tensor:
    terms = terms or [tensor.zeros(owner.shape, owner.dtype)]
    alike: dict[object, list[Tensor]] = defaultdict(list)  # those that can share one sum over the batch
    for number, term in enumerate(terms):
        is_pointwise = isinstance(term.source, Stage) and term.source.combiner is None
        alike[term.batch if is_pointwise and term.batch > owner.batch else number].append(term)
    parts = (_added(owner, own) for own in alike.values())
    return _added(owner, [tensor.rebatched(part, part.batch | owner.batch, owner.batch) for part in parts])


def _added(owner: Tensor, terms: list[Tensor]) -> Tensor:
    return tensor.compute(owner.shape, lambda *i: reduce(Value.__add__, (t[i] for t in terms)), f"d_{owner.name}")


def _through_rule(custom: Custom, grads: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    assert custom.rule is not None
    rule, outputs = custom.rule(), custom.outputs
    leading = outputs[0].shape[: outputs[0].ndim - rule.inputs[0].ndim]  # type: ignore[union-attr]
    found = instantiate(rule, [*grads, *custom.args, *outputs], dict(custom.sizes), leading)
    for arg, gradient in zip(custom.args, found, strict=True):
        if gradient is not None:
            yield arg, _unbroadcast(arg, gradient, outputs[0].batch)


def _unbroadcast(arg: Tensor, gradient: Tensor, domain: Batch) -> Tensor:
    axes = list(map(new_axis, gradient.shape))
    return _accumulate(f"d_{arg.name}", arg.shape, axes, arg.broadcast(axes).node.args, gradient[axes].node, domain)


def _shares(owner: Tensor, grad: Tensor, active: set[Tensor], gated: bool) -> Iterator[tuple[Node, Node]]:
    """Each active load of a stage, with its gradient at one point."""
    stage, upstream = owner.source.only(owner.position), grad[owner.source.indices]
    loads = [load for load in stage.loads if load.attr in active]
    try:
        found = autodiff.pullback([stage.value], [_seed(owner, upstream).node], loads)
    except DefinitionError as error:
        error.args = (f"stage {owner.name}: {error}",)
        raise
    stored = stage.combiner is None and stage.domain == owner.batch and stage.value.op != "load"
    for load, value in zip(loads, found, strict=True):
        if value is not None:
            (value,) = graph.substitute([value], {stage.value: owner[stage.indices].node} if stored else {})
            bare = value.args[0] if value.op == "neg" else value
            is_linear = bare.op == "load" or (bare.op == "mul" and all(arg.op == "load" for arg in bare.args))
            yield load, unless_zero(upstream, Value(value)).node if gated and not is_linear else value


def _seed(owner: Tensor, upstream: Value) -> Value:
    """The gradient of the stage's value at one point, given that of the element that it goes to."""
    stage, term = owner.source, Value(owner.source.values[owner.position])
    if stage.combiner in ("max", "min", "peak"):
        wins = (term == owner[stage.indices]) | (term != term)
        ties = tensor.stage(f"{owner.name}_sum", owner.shape, stage.axes, stage.indices, wins.astype(term.dtype).node)
        return where(wins, upstream / ties[stage.indices], 0)
    if stage.combiner == "prod":
        return upstream * products.others(owner, pullback)
    return upstream


def _hiding(dtype: str) -> Primitive:
    upstream, share = map(Value, graph.parameters([dtype, dtype]))
    body = Function((dtype, dtype), (where((upstream == 0) & (share != share), 0, share).node,))
    return Primitive("unless_zero", body, lambda grads, *_: [None, grads[0]])


_HIDING = {dtype: _hiding(dtype) for dtype in ("float32", "float64")}


def unless_zero(upstream: Value, share: Value) -> Value:
    """`share` of a gradient, but 0 for NaN where `upstream` is 0. So what nothing depends on spoils nothing."""
    dtype = share.node.dtype
    call = graph.make("call", graph.TUPLE, graph.cast(upstream.node, dtype), share.node, attr=_HIDING[dtype])
    return Value(graph.items(call, [dtype])[0])


def _send(stage: Stage, load: Node, value: Node, domain: Batch) -> Tensor:
    axes = [*stage.reduced, *(axis for axis in stage.axes if axis not in stage.reduced)]
    return _accumulate(f"d_{load.attr.name}", load.attr.shape, axes, load.args, value, domain)


def _accumulate(
    name: str, shape: Shape, axes: Sequence[Node], positions: Sequence[Node], value: Node, domain: Batch
) -> Tensor:
    """Add up `value` at `positions`: first over the axes that they lack, and then by a gather if there is one."""
    positions = [indices.from_linear(indices.linear(position)).node for position in positions]
    kept = [axis for axis in axes if axis in indices.axes_in(positions)]
    if len(kept) < len(axes) and (found := _common_divisor(value, kept)):
        total = tensor.stage(name, tuple(map(extent, kept)), axes, kept, found[0], "sum", domain)[kept]
        has_terms = indices.every(indices.index(extent(axis)) > 0 for axis in axes if axis not in kept)
        return _accumulate(name, shape, kept, positions, where(has_terms, total / Value(found[1]), 0).node, domain)
    if tensor.spans(shape, axes, positions):
        return tensor.stage(name, shape, axes, positions, value, "sum", domain)
    if len(kept) < len(axes):
        value = tensor.stage(name, tuple(map(extent, kept)), axes, kept, value, "sum", domain)[kept].node
    targets = list(map(new_axis, shape))
    solved = _solve(positions, targets)
    if solved is None:
        return tensor.stage(name, shape, kept, positions, value, "sum", domain)
    unsure = [a for a in kept if not prover.is_inside(solved[a], extent(a), targets)]
    reached = indices.every(indices.inside(solved[axis], extent(axis)) for axis in unsure)
    gathered = where(reached, Value(graph.substitute([value], solved)[0]), 0)
    return tensor.stage(name, shape, targets, targets, gathered.node, None, domain)


def _common_divisor(term: Node, kept: Sequence[Node]) -> tuple[Node, Node] | None:
    """The gradient of the b in a / b has the terms -(g / b) * y. If they share b, it is -g * y and that."""
    quotient = term.args[0].args[0] if term.op == "mul" and term.args[0].op == "neg" else None
    if quotient is None or quotient.op != "div" or not set(indices.axes_in(quotient.args[1:])) <= set(kept):
        return None
    return (-(Value(quotient.args[0]) * Value(term.args[1]))).node, quotient.args[1]


def _solve(positions: Sequence[Node], targets: Sequence[Node]) -> dict[Node, Node] | None:
    """The point that each element comes from, where every position is an axis of its own, shifted or reversed."""
    solved: dict[Node, Node] = {}
    for position, target in zip(positions, targets, strict=True):
        axes = indices.axes_in([position])
        if not indices.linear(position) and indices.is_one(extent(target)):
            continue
        sign = indices.slope(position, axes[0]) if len(axes) == 1 and axes[0] not in solved else None
        if sign not in (1, -1) or graph.find([position], "load"):
            return None
        solution = indices.combine((sign, {target: 1}), (-sign, indices.linear(position)), (1, {axes[0]: 1}))
        solved[axes[0]] = indices.from_linear(solution).node
    return solved
