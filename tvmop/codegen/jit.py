"""Ops that compile each kernel on its first use."""

import ctypes
import hashlib
from functools import partial
from pathlib import Path
from typing import Any

from tvmop.codegen import compilation, linking, programs, toolchain
from tvmop.codegen.compilation import Compilation
from tvmop.codegen.cuda import nvcc
from tvmop.codegen.elementwise_entry import hoistable
from tvmop.codegen.programs import Classes
from tvmop.codegen.session import exclusive
from tvmop.codegen.specialisers import ForBroadcasts, ForSizes
from tvmop.format import machine, store
from tvmop.format.interface import Interface, Kernel, Variant
from tvmop.format.lazy import lazy
from tvmop.ir.tensors.algorithm import Algorithm
from tvmop.runtime.compiled import LoadedKernel, LoadedProgram, locate
from tvmop.runtime.cpu import native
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
        compile_for = partial(compilation.of, self.algorithm, variant, role, target)
        inputs = hoistable(self.algorithm, variant, role) if target == "cpu" else []
        declines = bool(inputs) or programs.can_specialise(self.algorithm, role, target)
        general = _loaded(compile_for(Classes(declines=declines)), target)
        if not declines:
            return general

        def load(classes: Classes) -> Any:
            return _loaded(compile_for(classes), target)

        if isinstance(general, LoadedKernel):
            return general._replace(specialiser=ForBroadcasts(load, inputs))
        general.specialiser = ForSizes(load, general)
        return general


def _loaded(found: Compilation, target: str) -> LoadedKernel | LoadedProgram:
    if isinstance(found.description, Kernel):
        return locate(found.description, _shared_object(found, target), target)
    return LoadedProgram(found.description, partial(_shared_object, found, target), target)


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
