"""Ops that compile each kernel on its first use."""

import ctypes
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tvmop.codegen import compilation, linking, programs, toolchain
from tvmop.codegen.compilation import Compilation
from tvmop.codegen.cuda import nvcc
from tvmop.codegen.programs import Classes
from tvmop.codegen.session import exclusive
from tvmop.format import machine, specialisation, store
from tvmop.format.interface import Interface, Kernel, Variant
from tvmop.format.lazy import lazy
from tvmop.format.specialisation import Specialisation
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.runtime.compiled import LoadedKernel, LoadedProgram, locate
from tvmop.runtime.cpu import native
from tvmop.runtime.invocation import Invocation
from tvmop.runtime.op import Op


class JitOp(Op):
    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    @lazy
    def interface(self) -> Interface:
        with exclusive():
            return self.algorithm.interface

    @lazy
    def gradient(self) -> Op:
        with exclusive():
            return JitOp(self.algorithm.gradient)

    @exclusive()
    def _find_kernel(self, variant: Variant, role: str, target: str) -> LoadedKernel | LoadedProgram:
        declines = programs.can_specialise(self.algorithm, role, target)
        found = compilation.of(self.algorithm, variant, role, target, Classes(declines=declines))
        if isinstance(found.description, Kernel):
            return locate(found.description, _shared_object(found, target), target)
        if declines:
            return _Specialising(found, partial(compilation.of, self.algorithm, variant, role, target))
        return LoadedProgram(found.description, partial(_shared_object, found, target), target)


class _Specialising(LoadedProgram):
    """A program that compiles kernels for each class of large calls, when it meets the first of them."""

    def __init__(self, general: Compilation, compile_for: Callable[[Classes], Compilation]) -> None:
        super().__init__(general.description, partial(_shared_object, general, "cpu"), "cpu")  # type: ignore[arg-type]
        self._compile_for, self._points = compile_for, specialisation.points_of(self.program)
        self._classes: dict[Specialisation, LoadedProgram] = {}

    def suited_to(self, invocation: Invocation) -> LoadedProgram:
        call = described(invocation, self._points)
        if not call.is_large:
            return self
        with exclusive():
            calls = next((own for own in self._classes if own.suits(call)), None)
            calls = calls or specialisation.class_of(call, list(self._classes))
            if calls not in self._classes:
                found = self._compile_for(Classes((calls,), declines=True))
                self._classes[calls] = LoadedProgram(found.description, partial(_shared_object, found, "cpu"), "cpu")  # type: ignore[arg-type]
                self._classes[calls].general = self
            return self._classes[calls]


def described(invocation: Invocation, points: Any) -> specialisation.Call:
    binding, first = invocation.binding, invocation.executable.input_count
    keywords = {name: binding[name] for name in invocation.executable.options if name in binding.size_keywords}
    wanted, saved = ([p - first for p in sorted(own) if p >= first] for own in (invocation.outputs, invocation.inputs))
    return specialisation.Call(binding.sizes | keywords, binding.batches, binding.evaluate(points), tuple(wanted), tuple(saved))


@exclusive()
def _shared_object(found: Compilation, target: str) -> ctypes.CDLL:
    """On the CPU it takes the support from the process's runtime, and so is much smaller than a library."""
    isa = machine.runnable()[0] if target == "cpu" else target
    units, entries = list({unit.symbol: unit for unit in found.units}.values()), [found.entry] if found.entry else []
    symbols = [own.symbol for own in (*units, *entries)]
    digest = hashlib.sha256(" ".join([nvcc.version() if target == "cuda" else "", *symbols]).encode()).hexdigest()
    path, runtime = store.folder(isa) / f"{digest[:24]}.so", native.library()._name
    if not store.holds(path):
        if target == "cuda":
            objects = nvcc.objects([units], nvcc.DEFAULT_ARCHITECTURES, progress=False)
        else:
            objects = [*linking.objects(units, [entries], isa, progress=False), Path(runtime)]
        with store.caching(path) as draft:
            toolchain.link(objects, draft)
    return native.open_kernels(str(path))
