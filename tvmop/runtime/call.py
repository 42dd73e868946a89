"""One call of an op: its operands promoted and bound, the arrays of an invocation checked, and that run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from copy import copy
from itertools import combinations
from typing import Any

import numpy as np

from tvmop.format import dtypes, shapes
from tvmop.format.interface import REQUIREMENT_ERRORS, Variant
from tvmop.format.tensor_abi import NO_SIZE, Check
from tvmop.runtime import layout
from tvmop.runtime.arguments import Arguments, is_number, is_optional, kinds_of
from tvmop.runtime.compiled import Executable
from tvmop.runtime.invocation import Array, FailedCheckError, Input, Invocation, Output
from tvmop.runtime.kernels import OpKernels
from tvmop.runtime.layout import Layout
from tvmop.runtime.spaces import Space

_ZERO = np.zeros((), "float32")


def problem_of(check: Check) -> str:
    return check.description if check.size == NO_SIZE else f"an index is out of range for {check.description}"


class Call(Arguments):
    """None of the caller's arrays is written until `run`, and every check comes before that."""

    def __init__(self, op: OpKernels, space: Space, operands: Sequence[Any], attrs: tuple[Any, ...]) -> None:
        super().__init__(op.interface, space)
        self.op, self.names = op, op.interface.parameters.arguments
        self.is_repeatable = True  # whether the layout key alone has decided what it does
        self.operands = [self._operand(x, name) for x, name in zip(operands, self.names, strict=True)]
        self.kinds = list(kinds_of(self.interface, self.operands))
        layouts = [None if x is None else _layout_of(x) for x in self.operands]
        self._convert_numbers(attrs)
        self.binding = op.bind(attrs, layouts)
        self.variant = op.overloads(self.binding.static).select(tuple(self.kinds))
        # A gradient op over tensors binds the original's arguments, which come after its upstream gradients.
        self._unbound = len(self.operands) - len(self.binding.arguments)
        for i in self.interface.natural:
            if self.variant.inputs[i] in dtypes.SIGNED and not space.is_natural(self.operands[i]):
                raise ValueError(f"{self.name}: with integers, {self.names[i]} may not be negative; use a float")

    def _operand(self, given: Any, name: str) -> Any:
        is_absent = given is None and is_optional(self.interface, name)
        return given if is_absent or is_number(given) else self.adopt(given, name)

    def _convert_numbers(self, attrs: tuple[Any, ...]) -> None:
        variant = self.op.promoted(attrs, self.kinds)
        for i, number in enumerate(self.operands):
            if type(number) is int and variant.inputs[i] in dtypes.INTEGERS and not _fits(number, variant.inputs[i]):
                if not set(variant.outputs).isdisjoint(dtypes.INTEGERS):
                    raise OverflowError(
                        f"{self.name}: {self.names[i]}={number} is out of bounds for {variant.inputs[i]}"
                    )
                # Comparisons and division take any Python integer, as NumPy's do.
                self.kinds[i] = next((wide for wide in ("int64", "uint64") if _fits(number, wide)), "float64")
                if self.kinds[i] == "float64" and variant.outputs == ("bool",):
                    self.operands[i] = np.inf if number > 0 else -np.inf
                variant, self.is_repeatable = self.op.promoted(attrs, self.kinds), False
        for i, (x, dtype) in enumerate(zip(self.operands, variant.inputs, strict=True)):
            if is_number(x):
                self.operands[i] = np.array(x, dtypes.to_numpy(dtype))

    def _check_requirements(self) -> None:
        """What an elementwise entry does by itself, for an executable that has none."""
        if (requirements := self.interface.requirements) and 0 not in self.binding.batch:
            check, count = self.invocation(self.op, self.variant, "check"), Output((), (), (), np.dtype("float64"))
            check.outputs.update({len(self.operands) + k: count for k in range(len(requirements))})
            for failures, (error, problem) in zip(self.space.run(check).values(), requirements, strict=True):
                if self.space.to_host(failures):
                    raise REQUIREMENT_ERRORS[error](f"{self.name}: {problem}")

    def broadcast_to(self, outs: Sequence[Array]) -> None:
        """An elementwise op's operands broadcast to the shape of `out`, as in NumPy."""
        if self.interface.is_elementwise and self.interface.auto_broadcast and not self.interface.draws:
            shape = layout.broadcast(self.binding.batch, *(out.shape for out in outs))
            if shape != self.binding.batch and any(out.shape == shape for out in outs):
                self.binding, self.is_repeatable = copy(self.binding), False
                self.binding.batch = shape  # type: ignore[assignment]

    def invocation(self, op: OpKernels, variant: Variant, role: str, first: int = 0) -> Invocation:
        """Of one of the executables of the op or its gradient op, with the operands from position `first` on."""
        invocation = Invocation(op.kernel(variant, role, self.space.target), self.binding, {}, {})
        for i, array in enumerate(self.operands):
            if array is None:
                if invocation.executable.uses(first + i):
                    raise TypeError(f"{self.name}: {self.names[i]} must be an array, not None")
            elif i < self._unbound:
                self.give(invocation, first + i, array, self.names[i], ("argument", i))
            else:
                groups = self.binding.arguments[i - self._unbound].groups  # type: ignore[union-attr]
                invocation.inputs[first + i] = Input(array, groups, label=("argument", i))
        return invocation

    def give(
        self, invocation: Invocation, position: int, array: Array, role: str, label: Hashable, like: int | None = None
    ) -> None:
        """Add an input that has the shape of a result, or of the argument `like`. None stands for zeros."""
        if invocation.executable.uses(position):
            own = self.output_at(invocation.executable, position, "float32", like)
            if array is None:
                array, label = _ZERO if self.interface.is_elementwise else np.broadcast_to(_ZERO, own.shape), None
                own = own._replace(groups=own.groups if array.ndim else (), sources=())
            else:
                self.require_shape(array, role, own.shape, "the result" if like is None else self.names[like])
            invocation.inputs[position] = Input(array, own.groups, own.sources, label)

    def want(self, invocation: Invocation, position: int, dtype: str, like: int | None = None) -> int | None:
        """Ask for a result, or the gradient of the argument `like`. Returns the position, if the op has it."""
        if not invocation.executable.uses(position):
            return None
        invocation.outputs[position] = self.output_at(invocation.executable, position, dtype, like)
        return position

    def direct(
        self, invocation: Invocation, position: int, target: Array, role: str, label: Hashable, of: str = "the result"
    ) -> None:
        """Send an output to the caller's array."""
        if position in invocation.outputs:
            self.require_shape(target, role, invocation.outputs[position].shape, of)
            invocation.outputs[position] = invocation.outputs[position]._replace(target=target, label=label)

    def output_at(self, executable: Executable, position: int, dtype: str, like: int | None = None) -> Output:
        """As in NumPy, its order in memory is that of the arguments with its core shape, unless that splits a group."""
        binding, count = self.binding, len(self.binding.arguments)
        like = executable.like(position, like)
        if like is not None and like < count:
            shape, groups = binding.arguments[like]  # type: ignore[misc]
            sources: Any = [(like, axis) for axis in range(len(shape))]
            models = [self.operands[self._unbound + like]]
        else:
            shape, groups = executable.placed(binding, position)
            is_arranged = like is not None and binding.arranged.results
            sources = binding.arranged.results[like - count].sources if is_arranged else [None] * len(shape)  # type: ignore[operator]
            models = [self.operands[self._unbound + i] for i in executable.arguments_like(position, count)]
        layouts = [(x.shape, x.strides, x.dtype) for x in models if x is not None and len(x.shape) <= len(shape)]
        order = layout.result_order(len(shape), *layouts) if layouts and len(shape) > 1 else None
        if not layout.regrouped(Layout(shape, layout.dense_strides(shape, 1, order), _ZERO.dtype), groups):
            order = layout.grouped_order(groups, len(shape))
        sources = tuple(source and (self._unbound + source[0], source[1]) for source in sources)
        return Output(shape, groups, sources, dtypes.to_numpy(dtype), order)

    def run(self, invocation: Invocation) -> dict[int, Array]:
        """The outputs by position. The caller's arrays among them may overlap anything."""
        if invocation.executable.interpret or not invocation.executable.entry:
            self._check_requirements()
        targets = {p: output.target for p, output in invocation.outputs.items() if output.target is not None}
        indirect = self._indirect(invocation, targets) if targets else {}
        outputs = invocation.outputs | {p: invocation.outputs[p]._replace(target=None) for p in indirect}
        safe = invocation._replace(inputs=self._out_of_reach(invocation.inputs, outputs), outputs=outputs)
        try:
            found = self.space.run(safe) if outputs else {}
        except FailedCheckError as failure:
            raise self._failure(safe, failure.number, failure.message) from None
        for position, target in indirect.items():
            self.space.deliver(invocation.executable, found[position], target, invocation.accumulates)
            self.is_repeatable = False
        return found | targets

    def _indirect(self, invocation: Invocation, targets: dict[int, Array]) -> dict[int, Array]:
        """The caller's arrays that get their results by way of temporaries."""
        may_fail = invocation.executable.checks and not invocation.accumulates  # sums are added after the checks
        if may_fail or any(_meet(*pair) for pair in combinations(map(self.space.span, targets.values()), 2)):
            return targets
        return {p: x for p, x in targets.items() if not self.space.can_write(invocation, invocation.outputs[p])}

    def _out_of_reach(self, inputs: dict[int, Input], outputs: dict[int, Output]) -> dict[int, Input]:
        """The inputs, or copies where writing to a target could change an element before that is read."""
        for output in (output for output in outputs.values() if output.target is not None):
            target, span, inputs = output.target, self.space.span(output.target), dict(inputs)
            for position, given in inputs.items():
                own = self.space.span(given.array)
                is_same = own == span and _layout_of(given.array)[:2] == _layout_of(target)[:2]
                if _meet(own, span) and not (is_same and self.may_be_in_place(output)):
                    inputs[position] = given._replace(array=self.space.copy(given.array))
        return inputs

    def may_be_in_place(self, output: Output) -> bool:
        return self.interface.is_elementwise and output.shape == self.binding.batch

    def _failure(self, invocation: Invocation, number: int, message: str) -> Exception:
        executable, binding = invocation.executable, self.binding
        if not executable.checks:
            errors = [REQUIREMENT_ERRORS[error] for error, _ in self.interface.requirements]
            return (errors[number] if number < len(errors) else ValueError)(message)
        check = executable.checks[number]
        if check.size == NO_SIZE:
            return REQUIREMENT_ERRORS[check.origin](
                f"{self.name}: {check.description}; the shapes are {binding.listed}"
            )
        position = executable.array_count - len(executable.checks) + number
        indices = Output(*executable.placed(binding, position), (), np.dtype("int64"))
        general = executable.general or executable  # type: ignore[union-attr]
        again = invocation._replace(executable=general, outputs={position: indices}, is_checked=False)
        found = self.space.to_host(self.space.run(again)[position])
        place = np.unravel_index(np.argmax(found != shapes.IN_RANGE), found.shape)
        shown = [int(i) for axis, i in enumerate(place) if axis >= len(binding.batch) or found.shape[axis] > 1]
        where = (f" at position {shown}" if shown else "") + (check.origin and f" of {check.origin}")
        return IndexError(
            f"{self.name}: index {found[place]}{where} is out of range for {check.description}, "
            f"whose size is {binding.evaluate(check.size)}"
        )


def _layout_of(operand: Any) -> Layout:
    """A Python number has no dtype yet."""
    return Layout((), (), None) if is_number(operand) else layout.layout_of(operand)  # type: ignore[arg-type]


def _meet(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def _fits(number: int, dtype: str) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
