"""Matches a call's shapes with the op's signature."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from copy import copy
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tvmop.format import shapes
from tvmop.format.interface import Interface
from tvmop.format.signatures import AT_AXIS, CHOSEN, Pattern, Signature
from tvmop.format.tensor_abi import Program, Tensor
from tvmop.runtime.layout import Layout, Shape, broadcast
from tvmop.runtime.tensor import gufunc
from tvmop.runtime.tensor.arrangements import Groups, arrange, singly

_SIZE_BITS, _INTEGER_BITS = 31, 62  # so that products of two sizes, and sums of two keywords, fit in 64 bits


def integer_keywords(interface: Interface) -> dict[str, bool]:
    """The integers that each call gives to the op's programs, and whether each is a size."""
    parameters = interface.parameters
    names = [name for name in parameters.attrs if name not in parameters.static and name not in parameters.added]
    if not names:
        return {}
    signatures = interface.signatures
    names = [name for name in names if name not in axis_keywords(signatures[0])]
    return {name: any(name in p.core for own in signatures for p in own.patterns()) for name in names}


def axis_keywords(signature: Signature) -> tuple[str, ...]:
    """The op's own keywords that a signature refers to."""
    return ("axis", "keepdims") if signature.has(CHOSEN) else ("axis",) if signature.has(AT_AXIS) else ()


def checked_integer(name: str, value: Any, *, is_size: bool) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if is_size and not 0 <= number < 1 << _SIZE_BITS:
        raise ValueError(f"{name} is a size, so it must be from 0 to 2**{_SIZE_BITS} - 1, not {number}")
    if abs(number) >= 1 << _INTEGER_BITS:
        raise TypeError(f"{name} must be an integer below 2**{_INTEGER_BITS}, not {number}")
    return number


class Placed(NamedTuple):
    """An array's own shape, and which of its axes make up each leading and core dimension."""

    shape: Shape
    groups: Groups

    @property
    def grouped(self) -> Shape:
        return tuple(prod(self.shape[axis] for axis in group) for group in self.groups)


class Binding:
    """`layouts` are those of the arguments in the signature, which are a gradient op's last operands.

    A formula's signature has a scalar for each operand. A Python number has a layout with no dtype.
    """

    def __init__(
        self, interface: Interface, attrs: tuple[Any, ...], layouts: Sequence[Layout | None], leading: int
    ) -> None:
        self.name, self.options = interface.name, interface.parameters.named(attrs)
        self.sizes: dict[str, int] = {}
        self._values: dict[Any, int] = {}
        self._arrays = dict(zip(interface.parameters.arguments[-len(layouts) :], layouts, strict=True))
        visible = list(self._arrays.items())[: len(layouts) - interface.draws]
        self.listed = ", ".join(f"{name} {x.shape}" for name, x in visible if x)
        try:
            self.arranged = arranged = arrange(interface, self._arrays, self.options, leading)
            self.arguments = [x and Placed(x.shape, g or ()) for x, g in zip(layouts, arranged.groups, strict=True)]
            self._read_keywords(interface)
            self._check_named_leading_axes()
            self.batches = self._match_cores(interface)
            self.batch = self._broadcast(interface)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.name}: {error}") from None
        forms = [shapes.parse(form) for _, form in interface.forms]
        self.static = interface.variant_attrs(attrs)[forms.index(shapes.parse(arranged.form)) if forms else 0]

    def _given(self) -> Iterator[tuple[str, Placed, Pattern]]:
        for name, placed, pattern in zip(self._arrays, self.arguments, self.arranged.signature.arguments, strict=True):
            if placed and pattern:
                yield name, placed, pattern

    def _read_keywords(self, interface: Interface) -> None:
        keywords = integer_keywords(interface)
        self.size_keywords = [name for name, is_size in keywords.items() if is_size]
        for name, is_size in keywords.items():
            checked_integer(name, self.options[name], is_size=is_size)

    def _check_named_leading_axes(self) -> None:
        """Those in brackets must be equal, where others would broadcast."""
        first: dict[str, tuple[str, int, int]] = {}
        for name, placed, pattern in self._given():
            if not pattern.leading:
                continue
            batch = placed.groups[: len(placed.groups) - len(pattern.core)]
            for label, (axis,) in zip(pattern.leading, batch[-len(pattern.leading) :], strict=True):
                other, its_axis, size = first.setdefault(label, (name, axis, placed.shape[axis]))
                if placed.shape[axis] != size:
                    raise ValueError(
                        f"{name} has shape {placed.shape}, but axis {its_axis} of {other} has size {size}: "
                        f"it must be {pattern}, where {label} is {size}"
                    )

    def _match_cores(self, interface: Interface) -> list[Shape]:
        """Learn the sizes that the arguments have, and return their leading shapes."""
        batches, reasons = dict.fromkeys(self._arrays, Shape()), dict(interface.nonempty)
        for name, placed, pattern in self._given():
            shape, core = placed.grouped, pattern.core
            batches[name] = shape[: len(shape) - len(core)]
            for dimension, size in zip(core, shape[len(shape) - len(core) :], strict=True):
                expected = dimension if isinstance(dimension, int) else self.sizes.setdefault(dimension, size)
                if size != expected:
                    raise ValueError(self._mismatch(interface, name, pattern, dimension, expected))
                if size == 0 and dimension in reasons:
                    raise ValueError(f"{name} has shape {placed.shape}, and {reasons[str(dimension)]}")
        return list(batches.values())

    def _mismatch(self, interface: Interface, name: str, pattern: Pattern, dimension: str | int, size: int) -> str:
        keywords = gufunc.keywords_of(interface.parameters, self.options)
        verb = "end in" if keywords.axes is None and keywords.axis is None else "have the core axes"
        known = "" if isinstance(dimension, int) else f", where {dimension} is {size}"
        problem = f"{name} must {verb} {shapes.describe(pattern.core)}{known}"
        if len(interface.alternatives) < 2:
            return f"{problem}; the shapes are {self.listed}"
        given = " and ".join(f"{name} has shape {x.shape}" for name, x in self._arrays.items() if x)
        return f"{given}, so {problem}"

    def _broadcast(self, interface: Interface) -> Shape:
        batch = broadcast(*self.batches)
        visible = list(zip(self.batches, self._arrays.values(), strict=True))[: len(self.batches) - interface.draws]
        of_arrays = {own for own, x in visible if x and x.dtype is not None}
        if batch is not None and (interface.auto_broadcast or len(of_arrays) < 2):
            return batch
        problem = "do not broadcast" if batch is None else "must be equal, as the op has auto_broadcast=False"
        if interface.is_elementwise:
            raise ValueError(f"the shapes of {self.listed} {problem}")
        raise ValueError(f"the leading axes of {self.listed} {problem}; the signature is {self.arranged.form}")

    def with_options(self, **more: int) -> Binding:
        """A copy that has further integer keywords."""
        twin = copy(self)
        twin.options, twin._values = self.options | more, {}
        return twin

    def __getitem__(self, name: str) -> int:
        """A size, or an integer keyword."""
        return self.sizes[name] if name in self.sizes else operator.index(self.options[name])

    def evaluate(self, expression: Any) -> int:
        if expression not in self._values:
            with np.errstate(divide="ignore"):
                self._values[expression] = int(shapes.evaluate(expression, self))  # type: ignore[arg-type]
        return self._values[expression]

    def core_shape(self, tensor: Tensor) -> Shape:
        """A size below 0 is empty, as a range is. Only a result may not have one: see `placed`."""
        return tuple(max(0, self.evaluate(size)) for size in tensor.shape)

    def batch_shape(self, arguments: Sequence[int]) -> Shape:
        return broadcast((1,) * len(self.batch), *(self.batches[i] for i in arguments))  # type: ignore[return-value]

    def plainly(self, tensor: Tensor) -> Placed:
        shape = (*self.batch_shape(tensor.batch), *self.core_shape(tensor))
        return Placed(shape, singly(len(shape)))

    def result_groups(self, rank: int, k: int) -> Groups:
        return self.arranged.results[k].groups if self.arranged.results else singly(rank)

    def placed(self, program: Program, position: int) -> Placed:
        """Input or (counting on) output number `position`."""
        for size, reason in program.nonempty:
            if self.evaluate(size) <= 0:
                error = IndexError if reason.startswith(shapes.OUT_OF_RANGE) else ValueError
                raise error(f"{self.name}: with the shapes {self.listed}, {reason}")
        like, count = program.like[position], len(self.arguments)
        if 0 <= like < count:
            return self.arguments[like]  # type: ignore[return-value]
        tensor = program.tensors[(*program.inputs, *program.outputs)[position]]  # type: ignore[index]
        if min(shape := tuple(map(self.evaluate, tensor.shape)), default=0) < 0:
            raise ValueError(f"{self.name}: with the shapes {self.listed}, it would make a tensor of shape {shape}")
        plain = self.plainly(tensor)
        return self.result(like - count, plain.shape) if self.arranged.results and like >= 0 else plain

    def result(self, k: int, plain: Shape) -> Placed:
        """Result `k` as the caller gets it, from the leading and core dimensions that the program gives it."""
        sources, groups = self.arranged.results[k]
        sizes = {group[0]: size for group, size in zip(groups, plain, strict=True) if len(group) == 1}
        sizes |= {axis: self.arguments[s[0]].shape[s[1]] for axis, s in enumerate(sources) if s}  # type: ignore[union-attr]
        return Placed(tuple(sizes.get(axis, 1) for axis in range(len(sources))), groups)
