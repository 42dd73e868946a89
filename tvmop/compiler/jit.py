"""Ops that compile each kernel on its first use."""

import ctypes
import hashlib
from collections.abc import Sequence
from functools import cached_property

from tvmop import machine, store
from tvmop.compiler import programs, toolchain
from tvmop.compiler.cuda import nvcc
from tvmop.compiler.units import NestUnit, Unit, compiler_digest, unit_for
from tvmop.interface import Interface, Variant
from tvmop.language.formula import Formula
from tvmop.runtime.compiled import Compiled, Loaded, locate
from tvmop.runtime.op import Op
from tvmop.tensors.formula import TensorFormula


class JitOp(Op):
    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.formula = formula

    @cached_property
    def interface(self) -> Interface:  # type: ignore[override]
        return self.formula.interface

    @cached_property
    def gradient(self) -> Op:
        return JitOp(self.formula.gradient)

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Compiled | Loaded:
        if isinstance(self.formula, TensorFormula):
            program, units = programs.lower(self.formula, variant, role, target)
            distinct = list({unit.symbol: unit for unit in units}.values())
            return Loaded(program, lambda: _shared_object(distinct, target), target)
        unit = unit_for(self.formula, variant, role)
        return locate(unit.kernel, _shared_object([unit], target), target)


def _shared_object(units: Sequence[Unit | NestUnit], target: str) -> ctypes.CDLL:
    isa = machine.runnable()[0] if target == "cpu" else target
    digest = hashlib.sha256(" ".join([compiler_digest(), *(unit.symbol for unit in units)]).encode()).hexdigest()
    path = store.folder(isa) / f"{digest[:24]}.so"
    if not store.holds(path):
        if target == "cuda":
            objects = nvcc.objects([units], nvcc.DEFAULT_ARCHITECTURES, progress=False)
        else:
            objects = toolchain.cpu_objects(units, isa, progress=False)
        with store.caching(path) as draft:
            toolchain.link(objects, draft)
    return ctypes.CDLL(str(path))
