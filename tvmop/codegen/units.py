"""A unit is one function to compile, named by its content: equal names mean equal code."""

import hashlib
import re
from functools import lru_cache
from typing import Any, NamedTuple

from tvmop.codegen.cache_keys import generator_digest
from tvmop.codegen.lowering import nests
from tvmop.codegen.lowering.nests import Nest
from tvmop.codegen.lowering.outlines import Loops
from tvmop.codegen.lowering.traits import traits_of
from tvmop.errors import DefinitionError
from tvmop.format import dtypes, tile_abi
from tvmop.format.interface import Kernel, Variant
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.cost import cost
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.ir.tensors.elementwise import elementwise_function
from tvmop.ir.tensors.fused import FusedStage
from tvmop.ir.tensors.statements import flattened
from tvmop.schedules.job import Job, Traits

MAX_OPERATIONS = 100_000
_TRIVIAL = 8  # the cost of about one division
_NAMED = ("size", "axis", "variable", "result", "bounded", "option")


class Unit(NamedTuple):
    symbol: str
    function: Function
    sums: bool = False  # whether its outputs may be summed over axes, or added to
    nest: Nest | None = None  # a user's loops, in place of the default

    @property
    def is_parallel(self) -> bool:
        return self.nest is None or bool(nests.axes_of(flattened(self.nest), ["parallel"]))

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.symbol, self.function.inputs, self.function.output_types, cost(self.function.outputs))


class NestUnit(NamedTuple):
    symbol: str
    job: Job
    flavour: str
    loops: Loops | None = None  # a user's, in place of the default


def traits(unit: NestUnit) -> Traits:
    return traits_of(unit.job, unit.flavour, unit.loops)


def unit_for(algorithm: Algorithm, variant: Variant, role: str) -> Unit:
    """The kernel of a formula, in its default schedule."""
    name, function = algorithm.interface.name, elementwise_function(algorithm.program(variant, role))
    assert function is not None
    function = _convert_outside(function)
    operands = len(function.inputs) + len(function.outputs)
    if operands > tile_abi.MAX_OPERANDS:
        raise DefinitionError(
            f"{name}: its kernel would have {operands} operands, and the limit is {tile_abi.MAX_OPERANDS}"
        )
    _require_modest(name, function.outputs)
    sums = role == "check" or (role == "call" and algorithm.order > 0)
    if role == "call" and not sums:
        function = _convert_inside(function, variant)
    return formula_unit(name, function, sums=sums)


def formula_unit(name: str, function: Function, *, sums: bool) -> Unit:
    digest = hashlib.sha256(f"{generator_digest()} {function.digest} {sums}".encode()).hexdigest()
    return Unit(f"tvmop_{re.sub('[^A-Za-z0-9]', '_', name)[:60]}_{digest[:20]}", function, sums)


def with_nest(unit: Unit, nest: Nest) -> Unit:
    digest = hashlib.sha256(repr((unit.symbol, nests.described(nest))).encode()).hexdigest()
    return unit._replace(symbol=f"{unit.symbol[:-20]}{digest[:20]}", nest=nest)


def nest_unit(job: Job, flavour: str, loops: Loops | None = None) -> NestUnit:
    """Names and batches are left out of its own name, so that ops share the kernels that they have in common."""
    _require_modest(job.outputs[0].name, job.nodes)
    source, numbers = job.source, {node: number for number, node in enumerate(graph.walk(job.nodes))}
    arrays = list(dict.fromkeys((*job.operands, *getattr(source, "arrays", ()))))

    def detail(node: Node) -> Any:
        if node.op == "load":
            return arrays.index(node.attr)
        return None if node.op in _NAMED else getattr(node.attr, "digest", node.attr)

    described = (
        generator_digest(), flavour, job.may_sum_batch, job.may_be_long,
        loops and nests.described(loops.nest),
        [(array.dtype, array.ndim) for array in arrays],
        [(node.op, node.dtype, [numbers[arg] for arg in node.args], detail(node)) for node in numbers],
        [numbers[node] for node in job.nodes], len(source.axes), len(job.outputs),
        [getattr(source, field, None) for field in ("combiner", "scatters", "as_written", "running", "dimension")],
        _fusion_of(job, numbers) if isinstance(source, FusedStage) else None,
        [(statement.kind, len(statement.body)) for statement in flattened(getattr(source, "statements", ()))],
    )  # fmt: skip
    return NestUnit(f"tvmop_stage_{hashlib.sha256(repr(described).encode()).hexdigest()[:20]}", job, flavour, loops)


def _fusion_of(job: Job, numbers: dict[Node, int]) -> Any:
    stage = job.source
    axes = [numbers.get(axis) for axis in (stage.vector, stage.rows, *stage.tile)]
    stores = [(job.outputs.index(store.tensor), store.is_total, store.tensor in stage.final) for store in stage.stores]
    return len(stage.indices), axes, stage.grains, stage.streams, stores, len(job.summed)


def _require_modest(name: str, nodes: tuple[Node, ...]) -> None:
    if (size := _size(nodes)) > MAX_OPERATIONS:
        raise DefinitionError(
            f"{name}: its kernel would have {size} operations, and the limit is {MAX_OPERATIONS}; "
            "write repetition as tvmop.while_loop, or split the op"
        )


@lru_cache(maxsize=1024)
def _size(roots: tuple[Node, ...]) -> int:
    inner = (node.attr.body if node.op == "call" else node.attr.step for node in graph.find(roots, "call", "loop"))
    return sum(1 for _ in graph.walk(roots)) + sum(_size(function.outputs) for function in inner)


def _convert_outside(function: Function) -> Function:
    """Take an integer input as the float that it only becomes. The entry converts it, and variants share code."""
    inputs, types = graph.parameters(function.inputs), list(function.inputs)
    nodes, replacements = list(graph.walk(function.outputs)), {}
    for index, source in enumerate(inputs):
        if source.dtype in dtypes.FLOATS or source in function.outputs:
            continue
        users = [node for node in nodes if source in node.args]
        if len(users) == 1 and users[0].op == "cast" and users[0].dtype in ("float32", "float64"):
            types[index] = users[0].dtype
            replacements[users[0]] = graph.make("input", types[index], attr=index)
    return Function(tuple(types), graph.substitute(function.outputs, replacements)) if replacements else function


def _convert_inside(function: Function, variant: Variant) -> Function:
    """Read and write 16-bit floats directly, where converting them in a step of their own would be most of the work."""
    stored = {*variant.inputs, *variant.outputs}
    if len(stored) > 1 or stored.isdisjoint(dtypes.HALVES) or cost(function.outputs) > _TRIVIAL:
        return function
    results = function(*(graph.cast(operand, "float32") for operand in graph.parameters(variant.inputs)))
    return Function(variant.inputs, tuple(map(graph.cast, results, variant.outputs)))
