"""Executables: the variants of ops that are in memory, and can be run.

Their arrays are numbered as an entry's are (see tvmop.format.abi): the inputs, the outputs, and one for each check.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from tvmop.format import dtypes
from tvmop.format.cuda_abi import copy_symbol
from tvmop.format.interface import Kernel
from tvmop.format.lazy import lazy
from tvmop.format.promotion import Signature
from tvmop.format.tensor_abi import Check, Program
from tvmop.runtime.cpu.native import address_in
from tvmop.runtime.tensor.arrangements import singly
from tvmop.runtime.tensor.binding import Binding, Placed

# In place of an entry: interpret(arrays, flags, sizes, is_checked, space) gives the number of a failed check, or None.
Interpreter = Callable[..., int | None]
# Gives the executable that has kernels for just such an invocation, if that is worth compiling.
Specialiser = Callable[[Any], Any]


class LoadedKernel(NamedTuple):
    """An elementwise kernel."""

    symbol: str
    inputs: Signature
    outputs: Signature
    cost: int
    address: int  # of a CPU function, or of the CUDA image that holds the kernel
    copies: int  # for CUDA, the address of the image that holds the copy kernels
    entry: int = 0
    interpret: Interpreter | None = None
    specialiser: Specialiser | None = None

    @property
    def content(self) -> Any:
        """Stands for what it computes, in any process."""
        return self.symbol

    @property
    def input_count(self) -> int:
        return len(self.inputs)

    @property
    def array_count(self) -> int:
        return len(self.inputs) + len(self.outputs)

    @property
    def options(self) -> tuple[str, ...]:
        return ()

    @property
    def checks(self) -> tuple[Check, ...]:
        """Those that may fail after outputs have been written."""
        return ()

    @property
    def reads_saved(self) -> bool:
        """Whether results that the caller has saved spare it any work. It computes them again in the same pass."""
        return False

    def uses(self, position: int) -> bool:
        return True

    def like(self, position: int, argument: int | None) -> int | None:
        """The argument or (counting on) the result whose shape an array has. The caller may know that `argument`."""
        return argument

    def placed(self, binding: Binding, position: int) -> Placed:
        """The shape of an array that is not like an argument."""
        return Placed(binding.batch, singly(len(binding.batch)))

    def arguments_like(self, position: int, count: int) -> list[int]:
        """Which of the `count` bound arguments have an array's core shape."""
        return list(range(count))

    def copy_kernel(self, dtype: str) -> LoadedKernel:
        """For CUDA, the elementwise identity on values of `dtype`."""
        return _copy_kernel(self.copies, dtype)


class LoadedProgram:
    """A program of stages, with the shared object that holds its kernels. Its methods are LoadedKernel's."""

    reads_saved = True

    def __init__(
        self,
        program: Program,
        open_shared: Callable[[], ctypes.CDLL],
        target: str,
        interpret: Interpreter | None = None,
    ) -> None:
        self.program, self._open_shared, self.target, self.interpret = program, open_shared, target, interpret
        self.content, self.options, self.checks = program, program.options, program.checks
        self.tensors = (*program.inputs, *program.outputs, *(check.found for check in program.checks))
        self.input_count, self.array_count = len(program.inputs), len(self.tensors)
        self.plans: dict[Any, Any] = {}  # for CUDA
        self.specialiser: Specialiser | None = None
        self.general: LoadedProgram | None = None  # that takes any call, if this takes only some

    @lazy
    def shared(self) -> ctypes.CDLL:
        return self._open_shared()

    @lazy
    def entry(self) -> int:
        return self.address(self.program.entry) if self.program.entry and self.target == "cpu" else 0

    def address(self, symbol: str) -> int:
        return address_in(self.shared, symbol)

    def uses(self, position: int) -> bool:
        return self.tensors[position] is not None

    def like(self, position: int, argument: int | None) -> int | None:
        return self.program.like[position] if self.program.like[position] >= 0 else None

    def placed(self, binding: Binding, position: int) -> Placed:
        if position < len(self.program.like):
            return binding.placed(self.program, position)
        return binding.plainly(self.program.tensors[self.tensors[position]])  # type: ignore[index]

    def arguments_like(self, position: int, count: int) -> list[int]:
        cores = [None if number is None else self.program.tensors[number].shape for number in self.tensors]
        likes = self.program.like[: self.input_count]
        return [like for like, core in zip(likes, cores, strict=False) if 0 <= like < count and core == cores[position]]

    def copy_kernel(self, dtype: str) -> LoadedKernel:
        return _copy_kernel(self.address(copy_symbol("float32")), dtype)


Executable = LoadedKernel | LoadedProgram


def locate(kernel: Kernel, shared: ctypes.CDLL, target: str) -> LoadedKernel:
    copies = address_in(shared, copy_symbol("float32")) if target == "cuda" else 0
    entry = address_in(shared, kernel.entry) if kernel.entry and target == "cpu" else 0
    return LoadedKernel(*kernel[:4], address_in(shared, kernel.symbol), copies, entry)


def _copy_kernel(image: int, dtype: str) -> LoadedKernel:
    dtype = dtypes.compute_type(dtype) if dtype in dtypes.FLOATS else "int64"
    return LoadedKernel(copy_symbol(dtype), (dtype,), (dtype,), 0, image, image)
