"""Splits a stage that reads more tensors than one kernel has parameters for.

Parts of its value become stages of their own. Where that cannot be done, as in a routine, or would store more than the
stage reads, some of its inputs are first copied end to end into one tensor.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tvmop.format import tensor_abi
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import extent, index
from tvmop.ir.scalars.value import Value
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.program import not_negative, remade, rewritten
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import Builder
from tvmop.ir.tensors.tensor import Stage, Tensor

MAX_NODES = 400  # a long chain is cut about this often: the time to inline and compile grows faster than its length


def count_nodes(source: Stage | Routine) -> int:
    return sum(1 for _ in graph.walk(source.nodes))


def excess(owner: Tensor, source: Stage | Routine) -> int:
    """By how many words the CPU kernel that computes `owner` is over the limit. A GPU has room for any that is not."""
    if isinstance(source, Routine):
        arrays, results = source.arrays, source.results
    else:
        arrays = source.outputs if isinstance(source, FusedStage) else (owner,) * len(source.values)
        results = len(arrays)
    sizes = [size for array in (*arrays, *source.inputs) for size in array.shape]
    scalars = graph.find([*source.nodes, *sizes], "size", "option")
    fixed = len(tensor_abi.Header._fields) + len(scalars) + len(tensor_abi.CpuAxis._fields) * (1 + len(source.axes))
    return fixed + _words([*arrays[:results], *source.inputs]) - tensor_abi.MAX_WORDS


def _words(operands: Iterable[Tensor]) -> int:
    """An address, a stride for the batch, and one for each dimension."""
    return sum(2 + operand.ndim for operand in operands)


def fitted(results: Sequence[Tensor]) -> Sequence[Tensor]:
    """The results of one source, from a source that fits a kernel, as do the new tensors that it reads."""
    first, source = results[0], results[0].source
    if source is None or excess(first, source) <= 0:
        return results
    source = with_inputs_joined(first, _with_parts_stored(first, source) if isinstance(source, Stage) else source)
    return [_computed_by(source, result) for result in results]


def all_fitted(result: Tensor, known: Sequence[Tensor]) -> Tensor:
    """`result`, with every stage between it and the `known` tensors fitted."""
    done = {own: own for own in known}
    for owner in tensor.walk([result], set(known)):
        (done[owner],) = fitted([remade(owner, owner.source, done)[owner]])
    return done[result]


def _computed_by(source: Stage | Routine, old: Tensor) -> Tensor:
    return tensor.result_of(source, old.name, old.shape, old.dtype, old.batch, old.position)


def with_inputs_joined(owner: Tensor, source: Stage | Routine) -> Stage | Routine:
    """The source, with as many of its inputs read from flat copies as it takes to fit a kernel."""
    while (over := excess(owner, source)) > 0:
        groups = [group for group in _groups(source.inputs) if len(group) > 1 or group[0].ndim > 1]
        if not groups:
            break
        source = _with_group_joined(source, max(groups, key=_words), over)
    return source


def _with_parts_stored(owner: Tensor, stage: Stage) -> Stage:
    """From the leaves up: where a node would read too much, store its operands that read the most."""
    room = _words(stage.inputs) - excess(owner, stage) - max(0, len(stage.axes) - owner.ndim)
    reads: dict[Node, frozenset[Tensor]] = {}
    stored: dict[Node, Node] = {}

    def read_by(nodes: Sequence[Node]) -> frozenset[Tensor]:
        for node in graph.walk(nodes, reads):
            reads[node] = frozenset([node.attr] if node.op == "load" else []).union(*map(reads.__getitem__, node.args))
        return frozenset().union(*map(reads.__getitem__, nodes))

    def within_room(nodes: Sequence[Node], room: int) -> list[Node]:
        nodes = [stored.get(node, node) for node in nodes]
        for node in sorted(nodes, key=lambda node: -_words(read_by([node]))):
            if _words(read_by(nodes)) > room and node.dtype != graph.TUPLE and len(reads[node]) > 1:
                axes = [axis for axis in stage.axes if axis in indices.axes_in([node])]
                if len(axes) <= max(other.ndim for other in (owner, *reads[node])):
                    part = tensor.stage(f"{owner.name}_part", tuple(map(extent, axes)), axes, axes, node, None)
                    stored[node] = _computed_by(with_inputs_joined(part, part.source), part)[axes].node
                    nodes = [stored.get(other, other) for other in nodes]
        return nodes

    def rule(node: Node, args: Sequence[Node]) -> Node:
        return graph.remake(node, within_room(args, room - _words([node.attr] if node.op == "load" else [])))

    roots = graph.rewrite([*stage.indices, stage.value], rule)
    *positions, value = within_room(roots, room) if stage.scatters else roots
    return replace(stage, indices=tuple(positions), values=(value,))


def _groups(inputs: Iterable[Tensor]) -> list[list[Tensor]]:
    """Those of one dtype. The ones with the fewest leading axes go first."""
    groups = defaultdict(list)
    for operand in sorted(inputs, key=lambda operand: len(operand.batch)):
        groups[operand.dtype].append(operand)
    return list(groups.values())


def _with_group_joined(source: Stage | Routine, group: Sequence[Tensor], over: int) -> Stage | Routine:
    """The source, reading as few of `group` from one flat tensor as save it `over` words, or as many as can be."""
    joined, starts = _joined(group[:1])
    for count in range(2, len(group) + 1):
        if _words(starts) - _words([joined]) >= over:
            break
        more = _joined(group[:count])
        if excess(more[0], more[0].source) > 0:
            break
        joined, starts = more

    def rule(node: Node, args: Sequence[Node]) -> Node:
        if node.op != "load" or node.attr not in starts:
            return graph.remake(node, args)
        offset = index(0)
        for size, position in zip(node.attr.sizes, args, strict=True):
            offset = offset * size + index(position)
        return joined[starts[node.attr] + offset].node

    return rewritten(source, rule)


def _joined(parts: Sequence[Tensor]) -> tuple[Tensor, dict[Tensor, Value]]:
    """One flat tensor with the elements of all `parts`, and where each starts in it."""
    lengths = [indices.product(map(not_negative, part.shape)) for part in parts]
    starts, total = {}, index(0)
    for part, length in zip(parts, lengths, strict=True):
        starts[part], total = total, indices.from_linear(indices.linear((total + length).node))
    array, builder = Tensor("joined", (total.node,), parts[0].dtype, frozenset()), Builder()
    axis = indices.new_axis(sum(map(index, dict.fromkeys(length.node for length in lengths))))  # at least the longest
    for part, length in zip(parts, lengths, strict=True):
        rest, at = index(axis), list[Value]()
        for size in part.sizes[:0:-1]:
            rest, at = rest // size, [rest % size, *at]
        with builder.when(index(axis) < length):
            builder.write(array[starts[part] + index(axis)].node, part[[rest, *at][: part.ndim]])
    routine = Routine("joined", (axis,), tuple(builder.blocks[0]), (array,), 1, tensor.batch_of(parts), as_written=True)
    return routine.outputs[0], starts
