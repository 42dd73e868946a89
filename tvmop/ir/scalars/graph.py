"""The scalar graph. Nodes are immutable and interned, so equal subexpressions are one node.

Every operation means what IEEE 754 or two's complement says. Nothing here reorders or drops arithmetic.

    input, constant        leaves
    add sub mul div rem neg abs sqrt floor ceil trunc rint copysign     `div` and `rem` truncate on integers
    fma                    a * b + c, fused where the machine can
    floordiv floormod bit_length     on indices
    lt le eq ne and or xor shl shr select cast bitcast
    lookup                 attr[index], from a constant table
    rare                   a `select` whose first arm is computed only if some lane takes it
    loop                   iterates `attr`, a Loop; its arguments are the initial state, then invariants
    call                   applies `attr`, a Primitive
    item                   result number `attr` of a loop or a call
    feature                whether the target has the feature `attr`
    device                 NVIDIA's device function `attr`

tvmop.ir.tensors adds nodes for indices, loads and reductions.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tvmop.format import dtypes
from tvmop.format.lazy import lazy

TUPLE = "tuple"  # the dtype of a loop or a call


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True, repr=False)
class Node:
    op: str
    dtype: str
    args: tuple[Node, ...]
    attr: Any

    @property
    def value(self) -> Any:
        """A constant's value, as a NumPy scalar."""
        return np.frombuffer(self.attr, dtypes.to_numpy(self.dtype))[0]


@dataclass(frozen=True)
class Function:
    """A closed graph: `outputs` in terms of the nodes `parameters(inputs)`."""

    inputs: tuple[str, ...]
    outputs: tuple[Node, ...]

    def __call__(self, *args: Node) -> tuple[Node, ...]:
        return substitute(self.outputs, dict(zip(parameters(self.inputs), args, strict=True)))

    @property
    def output_types(self) -> tuple[str, ...]:
        return tuple(node.dtype for node in self.outputs)

    @lazy
    def digest(self) -> str:
        """Changes whenever the code that this function compiles to could."""
        numbers = {node: number for number, node in enumerate(walk(self.outputs))}
        lines = [
            (node.op, node.dtype, [numbers[arg] for arg in node.args], getattr(node.attr, "digest", node.attr))
            for node in numbers
        ]
        return hashlib.sha256(repr((self.inputs, lines, [numbers[o] for o in self.outputs])).encode()).hexdigest()


@dataclass(frozen=True)
class Loop:
    """`step` maps (state..., invariants...) to (whether to take this step, next state...)."""

    step: Function
    max_steps: int

    @property
    def state_size(self) -> int:
        return len(self.step.outputs) - 1

    @property
    def digest(self) -> str:
        return f"{self.step.digest}/{self.max_steps}"


@dataclass(frozen=True, eq=False)
class Primitive:
    """A function with a derivative of its own, so that its body is never differentiated.

    `pullback` maps (a gradient per output, arguments, outputs) to a gradient per argument; None stands for zero.
    """

    name: str
    body: Function
    pullback: Callable[[Sequence[Node | None], Sequence[Node], Sequence[Node]], Sequence[Node | None]]

    @property
    def digest(self) -> str:
        return self.body.digest


_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()

_interning = threading.RLock()
_EXACT = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "floor": np.floor,
    "floordiv": np.floor_divide, "floormod": np.remainder, "lt": np.less, "le": np.less_equal,
    "eq": np.equal, "ne": np.not_equal, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip


def make(op: str, dtype: str, *args: Node, attr: Any = None) -> Node:
    folded = _fold(op, dtype, args, attr)
    if folded is not None:
        return folded
    return interned(_interned, (op, dtype, args, attr), Node)


def interned(table: WeakValueDictionary[Any, Any], key: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """The one object for `key`. Kernels are scheduled on several threads, and this setdefault is not atomic."""
    if (found := table.get(key)) is None:
        with _interning:
            found = table.setdefault(key, build(*key))
    return found


def constant(value: Any, dtype: str) -> Node:
    with np.errstate(over="ignore"):
        return make("constant", dtype, attr=np.array(value, dtypes.to_numpy(dtype)).tobytes())


def parameters(types: Iterable[str]) -> tuple[Node, ...]:
    return tuple(make("input", dtype, attr=index) for index, dtype in enumerate(types))


def items(node: Node, types: Iterable[str]) -> tuple[Node, ...]:
    return tuple(make("item", dtype, node, attr=index) for index, dtype in enumerate(types))


def cast(node: Node, dtype: str) -> Node:
    return make("cast", dtype, node)


def _fold(op: str, dtype: str, args: tuple[Node, ...], attr: Any) -> Node | None:
    """Only rewrites that are exact for every value, NaN and signed zero included."""
    if op in ("cast", "bitcast") and args[0].dtype == dtype:
        return args[0]
    if op in ("select", "rare") and args[1] is args[2]:
        return args[1]
    if op in ("eq", "ne") and args[0] is args[1] and args[0].dtype not in dtypes.FLOATS:
        return constant(op == "eq", "bool")
    constants = [arg for arg in args if arg.op == "constant"]
    if not constants:
        return None
    if op in ("select", "rare") and args[0].op == "constant":
        return args[1] if args[0].value else args[2]
    if op == "bitcast":
        return make("constant", dtype, attr=args[0].attr)
    if op == "lookup" and 0 <= args[0].value < len(table := np.frombuffer(attr, dtype)):
        return constant(table[args[0].value], dtype)
    if len(constants) == len(args) and (op in _EXACT or op == "cast"):
        with np.errstate(all="ignore"):
            values = [arg.value for arg in args]
            return constant(values[0].astype(dtypes.to_numpy(dtype)) if op == "cast" else _EXACT[op](*values), dtype)
    if op in ("add", "sub", "mul") and dtype in dtypes.INTEGERS and constants[0].value == 0:
        other = args[args[0] is constants[0]]
        return constants[0] if op == "mul" else other if op == "add" or other is args[0] else None
    if op == "mul" or (op in ("and", "or") and dtype == "bool"):
        known, other = args if args[0].op == "constant" else args[::-1]
        if known.value == (op != "or"):
            return other
        return None if op == "mul" else known
    return None


def walk(
    roots: Iterable[Node],
    known: Container[Node] = (),
    children: Callable[[Node], Sequence[Node]] = lambda node: node.args,
) -> Iterator[Node]:
    """Each node under `roots` that is not `known`, after its arguments. Iterative, as formulas can be deep."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(children(node)))


def eager_args(node: Node) -> Sequence[Node]:
    """The arguments that are computed whatever the data."""
    return node.args[::2] if node.op == "rare" else node.args


def dependents(roots: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes under `roots` that are computed from them."""
    found = set(sources)
    for node in walk(roots, found):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def remake(node: Node, args: Sequence[Node]) -> Node:
    return make(node.op, node.dtype, *args, attr=node.attr) if args else node


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node, Sequence[Node]], Node] = remake,
    replacements: dict[Node, Node] | None = None,
) -> tuple[Node, ...]:
    """Rebuild from the leaves up. `rule` gets each node that is not replaced, and its rebuilt arguments."""
    done = dict(replacements or {})
    for node in walk(roots, replacements or ()):
        done[node] = rule(node, [done[arg] for arg in node.args])
    return tuple(done[root] for root in roots)


def substitute(roots: Sequence[Node], replacements: dict[Node, Node]) -> tuple[Node, ...]:
    return rewrite(roots, remake, replacements)


def find(roots: Iterable[Node], *ops: str) -> list[Node]:
    return [node for node in walk(roots) if node.op in ops]
