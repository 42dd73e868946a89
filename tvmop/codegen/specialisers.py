"""Compiles kernels for each class of large calls of an op, when it meets the first of them."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from tvmop.codegen.programs import Classes
from tvmop.codegen.session import exclusive
from tvmop.format import specialisation
from tvmop.format.specialisation import Specialisation
from tvmop.format.tile_abi import LEAST_REUSE
from tvmop.runtime.compiled import LoadedKernel, LoadedProgram
from tvmop.runtime.invocation import Invocation

_MOST_BROADCASTS = 8


class ForSizes:
    """For a program of stages. A call keeps the first class that suits it, and so gives the same bits each time."""

    def __init__(self, load: Callable[[Classes], Any], general: LoadedProgram) -> None:
        self._load, self._general, self._points = load, general, specialisation.points_of(general.program)
        self._classes: dict[Specialisation, LoadedProgram] = {}

    def __call__(self, invocation: Invocation) -> LoadedProgram | None:
        call = self._described(invocation)
        if not call.is_large:
            return None
        if (found := self._known(call)) is None:
            with exclusive():
                found = self._known(call) or self._compiled(specialisation.class_of(call, list(self._classes)))
        return found

    def _known(self, call: specialisation.Call) -> LoadedProgram | None:
        return next((found for calls, found in self._classes.items() if calls.suits(call)), None)

    def _compiled(self, calls: Specialisation) -> LoadedProgram:
        found = self._load(Classes((calls,), declines=True))
        found.general, self._classes = self._general, self._classes | {calls: found}
        return found

    def _described(self, invocation: Invocation) -> specialisation.Call:
        binding, first = invocation.binding, self._general.input_count
        sizes = binding.sizes | {name: binding[name] for name in self._general.options if name in binding.size_keywords}
        wanted, saved = (
            tuple(p - first for p in sorted(own) if p >= first) for own in (invocation.outputs, invocation.inputs)
        )
        return specialisation.Call(sizes, binding.batches, binding.evaluate(self._points), wanted, saved)


class ForBroadcasts:
    """For a formula, some of whose `inputs` have work of their own."""

    def __init__(self, load: Callable[[Classes], Any], inputs: Sequence[int]) -> None:
        self._load, self._inputs, self._kernels = load, inputs, dict[tuple[int, ...], LoadedKernel]()

    def __call__(self, invocation: Invocation) -> LoadedKernel | None:
        whole, chosen = prod(invocation.binding.batch), list[int]()
        if whole < specialisation.LARGE_CALL:
            return None
        shapes = {
            i: given.array.shape
            for i, given in invocation.inputs.items()
            if self._inputs[0] <= i < invocation.executable.input_count
        }
        for i in sorted(shapes, key=lambda i: prod(shapes[i])):
            chosen += [i] * (prod(np.broadcast_shapes(*(shapes[own] for own in (*chosen, i)))) * LEAST_REUSE <= whole)
        key = tuple(sorted(chosen))
        if key not in self._kernels and not set(key).isdisjoint(self._inputs) and len(self._kernels) < _MOST_BROADCASTS:
            with exclusive():
                self._kernels[key] = self._load(Classes(declines=True, broadcast=(key,)))
        return self._kernels.get(key)
