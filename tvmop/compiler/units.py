"""A unit is one function to compile, named by its content: equal names mean equal code."""

import hashlib
import re
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tvmop import abi, dtypes
from tvmop.errors import DefinitionError
from tvmop.interface import Kernel, Variant
from tvmop.language import graph
from tvmop.language.formula import Formula, Gradient
from tvmop.language.graph import Function, Node

_PACKAGE = Path(abi.__file__).parent
# The code between a graph and its machine code. What comes before it shows in the graph.
_BACK_END = (
    "*abi.py", "machine.py", "native/*.py", "schedules/*.py", "compiler/cuda/*.py", "compiler/cpu.py",
    "compiler/llvm.py", "compiler/emitter.py", "compiler/specialise.py", "compiler/toolchain.py",
    "language/graph.py", "language/value.py", "vmath/half.py", "vmath/bits.py", "vmath/doubleword.py",
)  # fmt: skip
_SLOW = {"div": 6, "sqrt": 8, "rem": 16, "lookup": 8}
_TYPICAL_STEPS = 8


class Unit(NamedTuple):
    symbol: str
    function: Function
    sums: bool = False  # whether its outputs may be summed over axes, or added to

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.symbol, self.function.inputs, self.function.output_types, _cost(self.function))


@cache
def compiler_digest() -> str:
    sources = [path.read_bytes() for pattern in _BACK_END for path in sorted(_PACKAGE.glob(pattern))]
    return hashlib.sha256(b"".join([metadata.version("apache-tvm").encode(), *sources])).hexdigest()


def unit_for(formula: Formula, variant: Variant, role: str) -> Unit:
    name = formula.interface.name
    function = _convert_outside(formula.function(variant) if role == "call" else formula.tangent(variant))
    operands = len(function.inputs) + len(function.outputs)
    if operands > abi.MAX_OPERANDS:
        raise DefinitionError(f"{name}: its kernel would have {operands} operands, and the limit is {abi.MAX_OPERANDS}")
    sums = role == "call" and isinstance(formula, Gradient)
    digest = hashlib.sha256(f"{compiler_digest()} {function.digest} {sums}".encode()).hexdigest()
    return Unit(f"tvmop_{re.sub('[^A-Za-z0-9]', '_', name)[:60]}_{digest[:20]}", function, sums)


def _convert_outside(function: Function) -> Function:
    """Take an integer input as the float that it only becomes. The runtime converts it, and variants share code."""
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


def _usual_args(node: Node) -> tuple[Node, ...]:
    if node.op == "select" and node.args[0].op == "feature":
        return (node.args[2 if node.args[0].attr == "cuda" else 1],)
    return tuple(graph.eager_args(node))


@lru_cache(maxsize=1024)
def _cost(function: Function) -> int:
    total = 0
    for node in graph.walk(function.outputs, children=_usual_args):
        if node.op == "call":
            total += _cost(node.attr.body)
        elif node.op == "loop":
            total += min(node.attr.max_steps, _TYPICAL_STEPS) * _cost(node.attr.step)
        elif node.args:
            total += _SLOW.get(node.op, 1) * max(1, dtypes.itemsize(node.dtype) // 4)
            total += 16 * (node.op == "rare")  # taken now and then
    return total
