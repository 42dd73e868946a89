"""Ops that compile each kernel on its first use."""

import ctypes
from functools import cached_property

from tvmop import machine
from tvmop.compiler import store, toolchain
from tvmop.compiler.units import unit_for
from tvmop.interface import Interface, Variant
from tvmop.language.formula import Formula
from tvmop.runtime.compiled import Compiled
from tvmop.runtime.cpu import native
from tvmop.runtime.op import Op


class JitOp(Op):
    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.formula = formula

    @cached_property
    def interface(self) -> Interface:  # type: ignore[override]
        return self.formula.interface

    @cached_property
    def gradient(self) -> Op:  # type: ignore[override]
        return JitOp(self.formula.gradient)

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Compiled:
        unit, isa = unit_for(self.formula, variant, role), machine.runnable()[0]
        path = store.folder(isa) / f"{unit.symbol}.so"
        if not path.exists():
            with store.writing(path) as draft:
                toolchain.link(toolchain.cpu_objects([unit], isa, progress=False), draft)
        return Compiled(native.address_in(ctypes.CDLL(str(path)), unit.symbol), *unit.kernel[1:])
