"""A built library: its ops by name, and its kernels by name, dtype, ndim and target."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from tvmop import dtypes, machine, promotion
from tvmop.errors import LibraryError
from tvmop.interface import GRADIENT_SUFFIX, Variant
from tvmop.runtime import manifest
from tvmop.runtime.compiled import Compiled, Loaded, locate
from tvmop.runtime.cpu import native
from tvmop.runtime.op import Op

BUILTIN = os.path.join(native.BUILT, "ops")


class Registered(NamedTuple):
    """What `lookup` finds. Kernels take strides, so all ranks share one symbol."""

    name: str
    dtype: str | tuple[str, ...]
    ndim: int
    target: str
    symbol: str
    op: Op
    variant: Variant
    attrs: dict[str, Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run this kernel, on arguments of its dtypes."""
        for name, arg, dtype in zip(self.op.interface.parameters.arguments, args, self.variant.inputs, strict=False):
            if hasattr(arg, "dtype") and dtypes.name_of(arg.dtype) != dtype:
                raise TypeError(f"{self.name}: this kernel takes {name} as {dtype}, not {arg.dtype}")
        given = list(self.attrs)[: max(0, len(args) - len(self.variant.inputs))]
        return self.op(*args, **({name: v for name, v in self.attrs.items() if name not in given} | kwargs))


class Library:
    """The ops in a folder that `tvmop.build` wrote, as attributes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.path.abspath(folder)
        self._manifest = manifest.read(self._folder)
        files, records = self._manifest["files"], self._manifest["ops"]
        self._names = {alias: name for name, record in records.items() for alias in (name, *record["aliases"])}
        # Opened now, so that a later build in the same folder cannot take them away.
        self._shared: dict[str, ctypes.CDLL] = {}
        isas = [target for target in files if target != "cuda"]
        if isas:
            best = next((isa for isa in machine.runnable() if isa in isas), None)
            if best is None:
                raise LibraryError(
                    f"{self._folder} is built for {', '.join(isas)}, but this CPU runs "
                    f"{', '.join(machine.runnable())}: build it on this machine, or with --isa"
                )
            self._shared["cpu"] = self._open(files[best])
        if "cuda" in files:
            self._shared["cuda"] = self._open(files["cuda"])

    def _open(self, file: manifest.Record) -> ctypes.CDLL:
        path = os.path.join(self._folder, file["name"])
        try:
            if os.path.getsize(path) != file["size"]:  # the dynamic loader would crash on a truncated file
                raise OSError(f"it should have {file['size']} bytes")
            return ctypes.CDLL(path)
        except OSError as error:
            raise LibraryError(f"{path} cannot be loaded ({error}): copy or build the library again") from None

    def __getattr__(self, name: str) -> Op:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._names:
            raise AttributeError(self._no_such_op(name))
        own = self._names[name]
        op = LibraryOp(self, own) if own == name else getattr(self, own)
        if own == name and op.interface.arrangement == "sampler":
            op = import_module("tvmop.runtime.sampler").Sampler(op)
        return self.__dict__.setdefault(name, op)

    def _no_such_op(self, name: str) -> str:
        return f"there is no op {name!r} in {self._folder}; it has {', '.join(self)}"

    def __iter__(self) -> Iterator[str]:
        """The names of the ops, without aliases and gradient ops."""
        return (name for name in sorted(self._manifest["ops"]) if not name.endswith(GRADIENT_SUFFIX))

    def __dir__(self) -> list[str]:
        return sorted([*self._names, "lookup"])

    def __reduce__(self) -> tuple[Any, ...]:
        return (_builtin, ()) if self._folder == BUILTIN else (Library, (self._folder,))

    def __repr__(self) -> str:
        return f"<tvmop library {self._folder}>"

    def lookup(self, name: str, dtype: Any, ndim: int, target: str = "cpu", **attrs: Any) -> Registered:
        """The kernel for an op, a dtype (or a tuple with one per argument), a rank and a target."""
        if name not in self._names:
            raise LookupError(self._no_such_op(name))
        op = getattr(self, name)
        parameters = op.interface.parameters
        static = parameters.bind(parameters.arguments, attrs)[1]
        variants = op.overloads(op.interface.variants[0].attrs if op.interface.arrangement else static).variants
        try:
            key: Any = tuple(map(dtypes.name_of, dtype)) if isinstance(dtype, tuple | list) else dtypes.name_of(dtype)
        except TypeError:
            key = dtype
        # One name stands for the arguments whose dtype varies: "float32" finds where's (bool, float32, float32).
        varying = [i for i in range(len(parameters.arguments)) if len({v.inputs[i] for v in variants}) > 1]
        matches = [v for v in variants if key == v.inputs or {v.inputs[i] for i in varying or [-1]} == {str(key)}]
        if not matches or ndim not in op.interface.ndim or target not in op.targets:
            raise LookupError(
                f"{name} has no kernel for dtype {dtype}, ndim {ndim} and target {target}; it has dtypes "
                f"{promotion.describe([v.inputs for v in variants])}; ndim {list(op.interface.ndim)}; "
                f"targets {list(op.targets)}"
            )
        core = getattr(op, "core", op)
        found = core.symbols[core.interface.variants[op.interface.variants.index(matches[0])], "call"]
        if isinstance(found, str):  # of an op over tensors, the last kernel
            steps = manifest.decode_program(found, target).steps
            symbol = next((schedule.symbol for step in steps[::-1] for schedule in step.schedules.values()), "")
        else:
            symbol = found.symbol
        return Registered(
            name, key, ndim, target, symbol, op, matches[0], dict(zip(parameters.attrs, static, strict=True))
        )


class LibraryOp(Op):
    def __init__(self, library: Library, name: str) -> None:
        super().__init__()
        record = library._manifest["ops"][name]
        self._library, self.targets = library, tuple(record["targets"])
        self.interface, self.symbols = manifest.decode_op(name, record)
        self.__name__, self.__doc__ = name, self.interface.doc

    @cached_property
    def gradient(self) -> Op:
        if self.__name__ + GRADIENT_SUFFIX not in self._library._names:
            raise self._not_built()
        return getattr(self._library, self.__name__ + GRADIENT_SUFFIX)

    def _not_built(self) -> NotImplementedError:
        order = self.__name__.count(GRADIENT_SUFFIX) + 1
        name = self.__name__.replace(GRADIENT_SUFFIX, "")
        return NotImplementedError(f"{name}: derivatives of order {order} were not built; define it with order={order}")

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Compiled | Loaded:
        if target not in self.targets:
            fix = "`make cuda`" if self._library._folder == BUILTIN else "`tvmop build --target cpu,cuda`"
            raise LibraryError(
                f"{self.__name__} has no {target} kernels in {self._library._folder}: build them with {fix}"
            )
        if (variant, role) not in self.symbols:
            raise self._not_built()
        found, shared = self.symbols[variant, role], self._library._shared[target]
        if isinstance(found, str):
            return Loaded(manifest.decode_program(found, target), lambda: shared, target)
        return locate(found, shared, target)

    def _compose(self, symbol: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._library._folder != BUILTIN:
            raise TypeError(f"{self.__name__}: a built library holds no formulas; import the op's definition instead")
        return symbol.__tvmop_apply__(self.__name__, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.interface.arrangement == "sampler":
            return getattr, (getattr(self._library, self.__name__), "core")
        return getattr, (self._library, self.__name__)


def _builtin() -> Library:
    from tvmop import ops

    return ops  # type: ignore[return-value]


def load(folder: str | os.PathLike[str]) -> Library:
    """Open a built library. This never imports tvm, and never compiles."""
    return Library(folder)
