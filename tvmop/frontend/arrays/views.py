"""Arrays that share memory. Tensors never change, so a write gives each array that sees it a new tensor."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays.elements import Array, defined, holding, looked_through, sizes_of
from tvmop.ir.scalars.indices import nodes_of
from tvmop.ir.scalars.scopes import setting
from tvmop.ir.scalars.simplifying import simplified
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.tensor import Tensor, as_tensor, model_of

Source = Callable[..., Sequence[Any]]  # from a position in a view, to that in its parent
Inverse = Callable[
    ..., tuple[Any, Sequence[Any]]
]  # from a position in the parent, to whether the view has it and where
_UNSURE = (
    "NumPy's reshape copies or not as the array lies in memory, so a write here may or may not reach another array: "
    "write x.reshape(...).copy()"
)


class Link(NamedTuple):
    """How a view's elements lie in its parent."""

    parent: Array
    name: str
    shape: Sequence[Value]
    source: Source
    inverse: Inverse | None  # None if the view is read-only
    is_bounded: bool = True
    keeps_order: bool = True  # whether elements that are adjacent in memory stay so, in the same order
    is_shared: bool = True  # false if NumPy may have copied instead

    def read(self, own: Tensor) -> Tensor:
        def element(*positions: Value) -> Value:
            return self._element(own, self.source(*positions))

        return defined(self.name, self.shape, element, is_bounded=self.is_bounded)[0]

    def written(self, new: Tensor) -> Tensor:
        """The parent's tensor, once the view's is `new`."""
        if (inverse := self.inverse) is None:
            raise DefinitionError(f"the result of {self.name} is read-only: write to a .copy() of it")
        old = as_tensor(self.parent)

        def element(*positions: Value) -> Value:
            is_covered, inner = inverse(*positions)
            arms = (self._element(own, at) for own, at in ((new, inner), (old, positions)))
            return Value(simplified([where(is_covered, *arms).node])[0])

        return defined("assigned", old.shape, element, is_bounded=self.is_bounded)[0]

    def _element(self, own: Tensor, positions: Sequence[Any]) -> Value:
        load = own[simplified(nodes_of(positions))].node
        return Value(looked_through(load) if self.is_bounded else load)


@dataclass
class Memory:
    """What one run of a definition's function knows of its arrays. They cannot be hashed, so ids stand for them."""

    arguments: Sequence[Any]
    views: dict[int, list[weakref.ref[Array]]] = field(default_factory=lambda: defaultdict(list))
    watchers: dict[int, tuple[Array, Callable[[], None]]] = field(default_factory=dict)
    orders: dict[int, tuple[Array, bool]] = field(default_factory=dict)  # see is_row_major: a write changes none
    reordered: set[Tensor] = field(default_factory=set)  # NumPy would not hold these in row-major order


_memory: ContextVar[Memory] = ContextVar("memory")


@contextmanager
def running_on(arguments: Sequence[Any]) -> Iterator[None]:
    with setting(_memory, Memory(arguments)):
        yield


def view(link: Link) -> Array:
    found = holding(link.read(as_tensor(link.parent)), model_of(link.parent))
    found._link = link
    _memory.get().views[id(link.parent)].append(weakref.ref(found))
    return found


def transposed(x: Array, order: Sequence[int]) -> Array:
    def source(*positions: Value) -> list[Value]:
        return [positions[order.index(axis)] for axis in range(x.ndim)]

    def inverse(*positions: Value) -> tuple[bool, list[Value]]:
        return True, [positions[axis] for axis in order]

    shape = [sizes_of(x)[axis] for axis in order]
    found = view(link := Link(x, "transpose", shape, source, inverse, keeps_order=list(order) == sorted(order)))
    if not link.keeps_order:
        mark_reordered(found)
    return found


def mark_reordered(x: Array) -> None:
    _memory.get().reordered.add(as_tensor(x))


def watch(x: Array, on_write: Callable[[], None]) -> None:
    """`on_write` is called before each write to `x` or to a view of it."""
    _memory.get().watchers[id(x)] = x, on_write


def refuse_argument(x: Any) -> None:
    if any(x is argument for argument in _memory.get().arguments):
        raise DefinitionError("an op cannot write to its arguments: write to a copy, as in y = x.copy()")


def write(x: Array, new: Tensor, *, may_be_argument: bool = False) -> None:
    """Give `x` these elements, which have its shape and dtype."""
    root = x
    while link := getattr(root, "_link", None):
        _require_sharing(link)
        root, new = link.parent, link.written(new)
    if root is not x or not may_be_argument:
        refuse_argument(root)
    if watcher := _memory.get().watchers.get(id(root)):
        watcher[1]()
    _memory.get().orders[id(root)] = root, is_row_major(root)
    refresh(root, new)


def refresh(x: Array, new: Tensor) -> None:
    """Stages that have read the array hold TVM's object, not Python's, so they keep what it was."""
    x.__move_handle_from__(holding(new, model_of(x).copy()))
    for reference in list(_memory.get().views[id(x)]):
        if (other := reference()) is not None:
            _require_sharing(other._link)
            refresh(other, other._link.read(new))


def is_row_major(x: Array) -> bool:
    """Whether NumPy would surely hold it so. What it computes keeps the order of its operands."""
    if link := getattr(x, "_link", None):
        return link.is_shared and link.keeps_order and is_row_major(link.parent)
    memory = _memory.get()
    if id(x) in memory.orders:
        return memory.orders[id(x)][1]
    return not memory.reordered or memory.reordered.isdisjoint(tensor.walk([as_tensor(x)]))


def _require_sharing(link: Link) -> None:
    if not link.is_shared:
        raise DefinitionError(_UNSURE)
