"""Write an array operator once; get its gradients, and fast CPU and CUDA kernels for both."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvmop import frameworks  # noqa: F401 (tells the runtime where its bridges are)
from tvmop.errors import BuildError, DefinitionError, GradientError, LibraryError
from tvmop.format import RELEASE as __version__  # noqa: F401

if TYPE_CHECKING:
    from tvmop import ops
    from tvmop.frontend.building import build
    from tvmop.frontend.declaration import defop
    from tvmop.frontend.gradcheck import check_grad
    from tvmop.frontend.intrinsics import checked_index, stop_gradient
    from tvmop.frontend.roots import find_root
    from tvmop.ir.scalars.loops import while_loop
    from tvmop.ir.scalars.value import rare
    from tvmop.ir.tensors.routine import Native, SizeLimit, routine, scatter_add
    from tvmop.random import philox
    from tvmop.runtime.cpu.native import get_num_threads, set_num_threads
    from tvmop.runtime.library import Library, load
    from tvmop.runtime.op import Op
    from tvmop.runtime.profiling import profile
    from tvmop.runtime.spec import Spec
    from tvmop.runtime.tensor.sparse import RowSparse

__all__ = [
    "BuildError", "DefinitionError", "GradientError", "Library", "LibraryError", "Native", "Op", "RowSparse",
    "SizeLimit", "Spec", "build", "check_grad", "checked_index", "defop", "find_root", "get_num_threads", "load", "ops",
    "philox", "profile", "rare", "routine", "scatter_add", "set_num_threads", "stop_gradient", "while_loop",
]  # fmt: skip

# Imported on first use: a program that only calls ops should not wait for the compiler.
_HOMES = {
    "build": "frontend.building", "defop": "frontend.declaration", "check_grad": "frontend.gradcheck",
    "while_loop": "ir.scalars.loops", "rare": "ir.scalars.value", "get_num_threads": "runtime.cpu.native",
    "set_num_threads": "runtime.cpu.native", "Library": "runtime.library", "load": "runtime.library",
    "Op": "runtime.op", "Spec": "runtime.spec", "philox": "random", "RowSparse": "runtime.tensor.sparse",
    "routine": "ir.tensors.routine", "scatter_add": "ir.tensors.routine", "find_root": "frontend.roots",
    "stop_gradient": "frontend.intrinsics", "checked_index": "frontend.intrinsics",
    "Native": "ir.tensors.routine", "SizeLimit": "ir.tensors.routine", "profile": "runtime.profiling",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("tvmop.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'tvmop' has no attribute {name!r}")
    if not _HOMES[name].startswith(("runtime.", "random")):
        import_module("tvmop.registry")  # tracing uses the built-in ops' definitions
    return globals().setdefault(name, getattr(import_module(f"tvmop.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
