"""Calls on NumPy's arrays that skip Python's checks.

The first call of a kind is made in full, and prepares a native function for the next ones. Their kind is the mode, the
keywords, and the arrays' layout key, which has no sizes. Arrays, numbers and seeds are passed to that function.
An op that compiles kernels for large calls has a function for each class of those, which declines the others.

A label says how the caller passed something: ("argument", i), ("tangent", i), ("grad", k), ("out", k) or ("output", k).
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from tvmop.format import abi, dtypes, tile_abi
from tvmop.format.bridge_abi import INFERRED, MAX_KEYED_RANK, ONE, Origin, Result, Size, Slot
from tvmop.format.lazy import lazy
from tvmop.runtime import draws
from tvmop.runtime.call import Call
from tvmop.runtime.cpu import bridge
from tvmop.runtime.invocation import Input, Invocation, Output
from tvmop.runtime.kernels import DRAW_OPTIONS, OpKernels, keep
from tvmop.runtime.positions import Positions, stand_in

_SCALARS = (np.dtype(name).type for name in dtypes.ALL if name != "bfloat16")
_PASSABLE = {ndarray, float, int, bool, type(None), *_SCALARS}
_PLAIN = {int, bool, str, type(None)}
_SEQUENCES = tuple, list
_NONE: dict[int, Callable[..., Any]] = {}
_LOW_WORD = (1 << 32) - 1


class PreparedCalls:
    """Those of one op."""

    def __init__(self, op: OpKernels) -> None:
        self.op, self.functions = op, dict[Any, dict[int, Callable[..., Any]]]()  # by kind, and by entry
        self._arity, self._draws = len(op.parameters.arguments), bool(op.interface.draws)
        self._passed = dict.fromkeys((*op.parameters.arguments, "out", "output"))
        self._skipped = DRAW_OPTIONS if self._draws else {}

    @lazy
    def _layout_key(self) -> Callable[..., bytes]:
        return bridge.builtin("ndarrays_layout_key")

    def call(self, mode: Hashable, passed: tuple[Any, ...], count: int, kwargs: dict[str, Any]) -> Any:
        """The result; or else a Preparation for the full call to complete, or None if this kind has none.

        The last `count` of `passed` are the op's own positional parameters.
        """
        key: tuple[Any, ...] = (mode,)
        if count > self._arity:  # attributes, such as the axis in sum(x, 0)
            passed, attributes = passed[: self._arity - count], passed[self._arity - count :]
            if (text := _text_of(attributes)) is None:
                return None
            key += (text,)
        for name in kwargs:
            kind = type(value := kwargs[name])
            if name in self._passed:
                passed += tuple(value) if kind in _SEQUENCES else (value,)
                key += name, kind, len(passed)
            elif name not in self._skipped:
                if kind not in _PLAIN and (value := _text_of(value)) is None:
                    return None
                key += name, kind, value
        for x in passed:
            if type(x) not in _PASSABLE:
                return None
        if self._draws:
            seed, offset, size = kwargs.get("seed"), kwargs.get("offset", 0), kwargs.get("size")
            if type(seed) is not int or type(offset) is not int:
                return None
            try:
                passed += seed & _LOW_WORD, seed >> 32, offset, None if size is None else stand_in(size)
            except (TypeError, ValueError):
                return None
        key += (self._layout_key(*passed),)
        for function in self.functions.get(key, _NONE).values():
            if type(result := function(*passed)) is not list:
                return result
        return Preparation(self, key, passed, kwargs)


def _text_of(value: Any) -> str | None:
    """Its repr, if that says all about it."""
    for item in value if type(value) in _SEQUENCES else (value,):
        if type(item) not in _PLAIN and type(item) is not float and not (type(item) in _SEQUENCES and _text_of(item)):
            return None
    return repr(value)


class _UnfitError(Exception):
    """The call depends on more than its key."""


class Preparation:
    """What is known of a call before it is made in full."""

    def __init__(self, calls: PreparedCalls, key: Any, passed: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._calls, self._key, self._passed, self._kwargs = calls, key, passed, dict(kwargs)
        self._sources: dict[Hashable, int] = {}

    def with_labels(self, *counts: tuple[str, int]) -> Preparation:
        """Say how many of what were passed by position."""
        op = self._calls.op
        names = op.parameters.arguments
        labels: list[Hashable] = [
            (role, i) for role, count in counts for i in range(min(count, len(names)) if role == "argument" else count)
        ]
        for name, value in self._kwargs.items():
            count = len(value) if type(value) in _SEQUENCES else 1
            if name in names:
                labels += [("argument", names.index(name))] * count
            elif name in ("out", "output"):
                labels += [(name, k) for k in range(count)]
        if op.interface.draws:
            labels += [*(("argument", len(names) + i) for i in range(draws.SOURCE - 1)), "size"]
        self._sources = {label: source for source, label in enumerate(labels)}
        if op.interface.draws and self._kwargs.get("output") is not None:
            self._sources["argument", len(names) + draws.SOURCE] = self._sources["output", 0]
        return self

    def complete(self, call: Call, invocation: Invocation, results: Any) -> None:
        """Prepare the function, from the call that has been made. `results` has positions, in nested tuples."""
        executable, arrays = invocation.executable, [x for x in self._passed if type(x) is ndarray]
        known = self._calls.functions.get(self._key, _NONE)
        if executable.entry in known:  # which has declined this call
            return
        if executable.interpret or not executable.entry or any(x.ndim > MAX_KEYED_RANK or not x.size for x in arrays):
            return
        try:
            slots = [self._slot(call, invocation, position) for position in range(executable.array_count)]
        except _UnfitError:
            return
        function = bridge.prepare(
            call.name, executable.entry, invocation.options, slots, _result(results), abi.DECLINING
        )
        keep(self._calls.functions, self._key, known | {executable.entry: function})

    def _slot(self, call: Call, invocation: Invocation, position: int) -> Slot:
        flags = invocation.flags(position)
        if not flags:
            is_saved = position in invocation.inputs and position >= invocation.executable.input_count
            return self._unread(invocation.inputs[position]) if is_saved else Slot()
        if position in invocation.inputs:
            return self._input(
                invocation.inputs[position], flags, is_output=position >= invocation.executable.input_count
            )
        output = invocation.outputs[position]
        if output.target is None:
            fields = {"is_output": True, "sizes": self._sizes(output), "order": output.order or 0}
            flags |= tile_abi.PER_ELEMENT  # a gradient that is summed has its sizes from its argument
            return bridge.new_slot(Origin.FRESH, output.dtype, flags, len(output.shape), output.groups, **fields)
        if not (output.target.flags.c_contiguous or output.target.flags.f_contiguous):
            raise _UnfitError  # another with this key might overlap itself
        given = Input(output.target, output.groups, output.sources, output.label)
        return self._input(
            given, flags, is_output=True, must_stand_apart=True, may_be_in_place=call.may_be_in_place(output)
        )

    def _input(self, given: Input, flags: int, **fields: Any) -> Slot:
        array, source = given.array, self._sources.get(given.label)
        if type(array) is Positions:
            sizes = tuple(self._broadcast_size(array.shape, axis) for axis in range(-array.ndim, 0))
            return bridge.new_slot(Origin.COUNTED, np.dtype("uint64"), flags, array.ndim, given.groups, sizes=sizes)
        is_array = source is not None and type(self._passed[source]) is ndarray
        if array.shape != (self._passed[source].shape if is_array else ()):  # type: ignore[index]
            raise _UnfitError
        fields |= {"constant": array} if source is None else {"source": source}
        fields |= {"sizes": self._sizes(given)} if given.sources else {}
        origin = Origin.ARRAY if is_array or source is None else Origin.NUMBER
        return bridge.new_slot(origin, array.dtype, flags, array.ndim, given.groups, **fields)

    def _unread(self, saved: Input) -> Slot:
        """A saved result that the entry does not need. It must still have its gradient's shape."""
        grad = self._sources.get(("grad", saved.label[1]))  # type: ignore[index]
        if grad is None or np.shape(self._passed[grad]) != saved.array.shape:
            raise _UnfitError
        sizes = tuple(Size(source=grad, axis=axis) for axis in range(saved.array.ndim))
        return self._input(saved._replace(sources=None), 0, sizes=sizes)

    def _sizes(self, array: Input | Output) -> tuple[Size, ...]:
        dimensions = {axis: len(array.groups) - place for place, group in enumerate(array.groups) for axis in group}
        sizes = []
        for axis, source in enumerate(array.sources or ()):
            if source is None:
                sizes.append(Size(source=INFERRED, axis=dimensions[axis]) if axis in dimensions else Size(source=ONE))
                continue
            passed = self._sources.get(("argument", source[0]))
            if passed is None or type(self._passed[passed]) is not ndarray:
                raise _UnfitError
            sizes.append(Size(source=passed, axis=source[1]))
        return tuple(sizes)

    def _broadcast_size(self, shape: Sequence[int], axis: int) -> Size:
        """Of a sampler's positions, along an axis that is counted from the end. The entry checks the others' sizes."""
        if shape[axis] == 1:
            return Size(source=ONE)
        others = self._sources.values() if self._calls.op.interface.is_elementwise else ()
        for source in (self._sources["size"], *others):
            array = self._passed[source]
            if type(array) is ndarray and array.ndim >= -axis and array.shape[axis] > 1:
                return Size(source=source, axis=array.ndim + axis)
        raise _UnfitError


def _result(results: Any) -> Result:
    if type(results) is tuple:
        return Result(is_tuple=True, count=len(results), parts=tuple(map(_result, results)))
    return Result(slot=-1 if results is None else results)
