"""Gives an op's stages to a user's `s_tir.Schedule`, and reads back the loops that it leaves.

TVM sees every index, so that it can move and split stages. Each stage's arithmetic is one opaque call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import s_tir, te, tirx

from tvmop import dtypes
from tvmop.errors import DefinitionError
from tvmop.language import graph
from tvmop.language.formula import blaming
from tvmop.language.graph import Node
from tvmop.language.value import Value
from tvmop.schedules.job import Job
from tvmop.tensors import indices, tensor
from tvmop.tensors.combiners import identity
from tvmop.tensors.dialect import INDEX_OPERATIONS
from tvmop.tensors.program import Program, without_rules
from tvmop.tensors.reader import Reader
from tvmop.tensors.routine import Routine
from tvmop.tensors.statements import Builder, flattened, nodes_in
from tvmop.tensors.tensor import Stage, Tensor

_REDUCERS = {
    "sum": te.sum, "max": te.max, "peak": te.max, "min": te.min,
    "prod": te.comm_reducer(lambda a, b: a * b, lambda dtype: tirx.const(1, dtype)),
}  # fmt: skip
_LOWERING = (
    "LowerInitBlock", "PlanAndUpdateBufferAllocationLocation", "ConvertBlocksToOpaque", "CompactBufferAllocation",
    "LowerOpaqueBlock",
)  # fmt: skip
_MAX_LANES = 256


def scheduled(program: Program, function: Callable[[Any], Any], name: str) -> tuple[list[Job], dict[Tensor, Tensor]]:
    """A job for each outermost loop, and the tensor that each output has become."""
    outputs, inputs = list(filter(None, program.outputs)), list(filter(None, program.inputs))
    with blaming(f"the schedule of {name}"):
        nests = _Nests(tensor.batch_of(inputs))
        plain = without_rules(outputs, {})
        results = [owner for owner in dict.fromkeys(plain) if owner not in inputs]
        schedule = s_tir.Schedule(nests.prim_func(inputs, results))
        function(schedule)
        lowered = tvm.transform.Sequential([getattr(s_tir.transform, step)() for step in _LOWERING])(schedule.mod)[
            "main"
        ]
        stored = {own: Tensor(own.name, own.shape, own.dtype, nests.batch) for own in results}
        jobs = nests.read_function(lowered, [*inputs, *stored.values()])
    return jobs, {output: stored.get(own, own) for output, own in zip(outputs, plain, strict=True)}


class _Nests(Reader):
    def __init__(self, batch: frozenset[int]) -> None:
        super().__init__()
        self.batch = batch
        self.sizes: dict[Node, Any] = {}
        self.foreign: dict[Tensor, Any] = {}
        self.bodies: list[tuple[Node, list[Node]]] = []
        self.buffers: dict[int, Tensor] = {}
        self.constant: set[Tensor] = set()
        self.builder, self.own = Builder(), list[Tensor]()

    def prim_func(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tirx.PrimFunc:
        for owner in tensor.walk([*inputs, *outputs]):
            shape = [self._write(size, {}) for size in owner.shape]
            if owner.source is None:
                self.foreign[owner] = te.placeholder(shape, owner.dtype, owner.name)
            elif isinstance(owner.source, Stage) and not owner.source.scatters:
                self.foreign[owner] = te.compute(shape, self._element(owner.source), owner.name)
            else:
                raise DefinitionError(f"{owner.name} is a routine or a scatter, which TVM cannot schedule")
        self.constant = set(inputs)
        return te.create_prim_func([*self.sizes.values(), *(self.foreign[owner] for owner in (*inputs, *outputs))])

    def _element(self, stage: Stage) -> Callable[..., Any]:
        def element(*at: Any) -> Any:
            reduced = [te.reduce_axis((0, self._write(indices.extent(axis), {})), "k") for axis in stage.reduced]
            value = self._hide(stage.value, dict(zip(stage.axes, (*at, *(k.var for k in reduced)), strict=True)))
            return _REDUCERS[str(stage.combiner)](value, axis=reduced) if reduced else value

        return element

    def _write(self, node: Node, axes: dict[Node, Any]) -> Any:
        if node.op == "axis":
            return tirx.Cast("int64", axes[node]) if str(axes[node].ty) != "int64" else axes[node]
        if node.op == "size":
            return self.sizes.setdefault(node, te.var(node.attr, "int64"))
        if node.op == "constant" and node.dtype == "int64":
            return tirx.const(int(node.value), "int64")
        if node.op == "load":
            return self.foreign[node.attr](*(self._write(position, axes) for position in node.args))
        if node.op in INDEX_OPERATIONS and node.args[-1].dtype == "int64":
            return INDEX_OPERATIONS[node.op](*(self._write(arg, axes) for arg in node.args))
        return self._hide(node, axes)

    def _hide(self, node: Node, axes: dict[Node, Any]) -> Any:
        below = graph.walk([node], children=lambda inner: () if inner.op in ("load", "axis") else inner.args)
        leaves = [inner for inner in below if inner.op in ("load", "axis")]
        self.bodies.append((node, leaves))
        number = len(self.bodies) - 1
        return tirx.call_pure_extern(node.dtype, "body", number, *(self._write(leaf, axes) for leaf in leaves))

    def opaque(self, args: list[Any]) -> Value:
        node, leaves = self.bodies[args[1].value]
        return Value(
            graph.substitute([node], {leaf: self.read(arg).node for leaf, arg in zip(leaves, args[2:], strict=True)})[0]
        )

    def load(self, source: Any, positions: list[Value]) -> Value:
        owner = self.buffers[source.__chandle__()]
        return owner[positions] if owner in self.constant else self.builder.read(owner[positions].node)

    def read_function(self, function: tirx.PrimFunc, tensors: Sequence[Tensor]) -> list[Job]:
        for size, variable in zip(self.sizes, function.params, strict=False):
            self.bind(variable, indices.index(size))
        self.buffers = {
            buffer.__chandle__(): t for buffer, t in zip(function.params[len(self.sizes) :], tensors, strict=True)
        }
        jobs = []
        for statement in tirx.stmt_list(function.body):
            if isinstance(statement, tirx.AllocBuffer):
                self._allocate(statement.buffer)
            else:
                jobs.append(self._job(statement))
        return jobs

    def _allocate(self, buffer: Any) -> Tensor:
        shape = indices.nodes_of(map(self.read, buffer.shape))
        if indices.axes_in(shape):
            raise DefinitionError(f"the size of {buffer.name} changes from step to step, which is not supported")
        self.buffers[buffer.__chandle__()] = Tensor(buffer.name, shape, str(buffer.dtype), self.batch)
        return self.buffers[buffer.__chandle__()]

    def _axis(self, variable: Any, extent: Any, start: Any = None) -> Node:
        axis = indices.new_axis(self.read(extent))
        self.bind(variable, indices.index(axis) + (0 if start is None else self.read(start)))
        return axis

    def _job(self, statement: Any) -> Job:
        """The outermost loops that are parallel or bound become its axes."""
        axes = []
        while _is_bound(statement) or getattr(statement, "kind", None) == tirx.ForKind.PARALLEL:
            if _is_bound(statement):
                axes.append(self._axis(statement.node.var, statement.value))
            else:
                axes.append(self._axis(statement.loop_var, statement.extent, statement.min))
            statement = statement.body
        self.builder, self.own = Builder(), []
        self._statement(statement)
        statements = tuple(self.builder.blocks[0])
        places = [s.nodes[0] for s in flattened(statements) if s.kind == "write" and s.nodes[0].attr not in self.own]
        used = indices.axes_in(nodes_in(statements))
        if any(
            axis in used and not indices.is_one(*axis.args) and axis not in indices.axes_in([place])
            for axis in axes
            for place in places
        ):
            raise DefinitionError("threads cannot share a reduction: split it with rfactor, and spread the parts")
        written = tuple(dict.fromkeys(place.attr for place in places))
        routine = Routine(
            written[0].name, tuple(axes), statements, (*written, *self.own), len(written), self.batch, as_written=True
        )
        return Job(written, routine)

    def _statement(self, statement: Any) -> None:
        builder = self.builder
        match type(statement).__name__:
            case "SeqStmt":
                for part in statement.seq:
                    self._statement(part)
            case "AllocBuffer" if "shared" not in statement.buffer.scope():
                self.own.append(self._allocate(statement.buffer))
            case "Bind":
                self.bind(statement.var, self.read(statement.value))
            case "AttrStmt" if not _is_bound(statement):
                self._statement(statement.body)
            case "For":
                axis = self._axis(statement.loop_var, statement.extent, statement.min)
                count = getattr(statement.extent, "value", 0)
                is_vector = statement.kind == tirx.ForKind.VECTORIZED and 1 < count <= _MAX_LANES
                with builder.block("lanes" if is_vector else "for", axis):
                    self._statement(statement.body)
            case "IfThenElse":
                condition = self.read(statement.condition)
                for test, branch in (condition, statement.then_case), (~condition, statement.else_case):
                    with builder.when(test):
                        self._statement(tirx.Evaluate(0) if branch is None else branch)
            case "BufferStore":
                self.known = {key: value for key, value in self.known.items() if not _is_stale(value)}
                owner, value = self.buffers[statement.buffer.__chandle__()], self.read(statement.value)
                if (
                    isinstance(statement.value, tirx.FloatImm) and abs(statement.value.value) > 1
                ):  # TVM's finite identity
                    value = identity("min" if statement.value.value > 0 else "max", dtypes.compute_type(owner.dtype))
                builder.write(owner[list(map(self.read, statement.indices))].node, value)
            case "Evaluate":
                pass
            case _:
                raise DefinitionError(
                    "only the outermost loops of a stage can be bound to threads, and threads cannot share memory"
                )


def _is_bound(statement: Any) -> bool:
    return isinstance(statement, tirx.AttrStmt) and statement.attr_key in ("thread_extent", "virtual_thread")


def _is_stale(value: Any) -> bool:
    """Whether it was read from memory that may have changed since."""
    return isinstance(value, Value) and bool(graph.find([value.node], "result"))
