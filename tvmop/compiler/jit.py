"""Ops that compile each kernel on its first use."""

import ctypes
from functools import cached_property

from tvmop import machine
from tvmop.compiler import store, toolchain
from tvmop.compiler.cuda import nvcc
from tvmop.compiler.units import unit_for
from tvmop.interface import Interface, Variant
from tvmop.language.formula import Formula
from tvmop.runtime.compiled import Compiled, locate
from tvmop.runtime.op import Op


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

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Compiled:
        unit, isa = unit_for(self.formula, variant, role), machine.runnable()[0] if target == "cpu" else target
        path = store.folder(isa) / f"{unit.symbol}.so"
        if not path.exists():
            if target == "cuda":
                objects = nvcc.objects([[unit]], nvcc.DEFAULT_ARCHITECTURES, progress=False)
            else:
                objects = toolchain.cpu_objects([unit], isa, progress=False)
            with store.writing(path) as draft:
                toolchain.link(objects, draft)
        return locate(unit.kernel, ctypes.CDLL(str(path)), target)
