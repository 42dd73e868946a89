"""A kernel that is in memory."""

import ctypes
from typing import NamedTuple

from tvmop.cuda_abi import copy_symbol
from tvmop.interface import Kernel
from tvmop.promotion import Signature
from tvmop.runtime.cpu.native import address_in


class Compiled(NamedTuple):
    symbol: str
    inputs: Signature
    outputs: Signature
    cost: int
    address: int  # of a CPU function, or of the CUDA image that holds the kernel
    copies: int  # for CUDA, the address of the image that holds the copy kernels


def locate(kernel: Kernel, shared: ctypes.CDLL, target: str) -> Compiled:
    copies = address_in(shared, copy_symbol("float32")) if target == "cuda" else 0
    return Compiled(*kernel, address_in(shared, kernel.symbol), copies)
