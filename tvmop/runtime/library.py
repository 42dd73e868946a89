"""A built library: its ops by name, and its kernels by name, dtype, ndim and target."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any, NamedTuple

from tvmop.errors import BuildError, DefinitionError, GradientError, LibraryError
from tvmop.format import dtypes, machine, manifest, promotion
from tvmop.format.interface import GRADIENT_SUFFIX, Interface, Kernel, Variant
from tvmop.format.lazy import lazy, once
from tvmop.runtime.compiled import LoadedKernel, LoadedProgram, locate
from tvmop.runtime.cpu import native
from tvmop.runtime.op import Op

BUILTIN = os.path.join(native.BUILT, "ops")
_ATTEMPTS = 5
_LAST_LEGACY_FORMAT = 2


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
        given = list(self.attrs)[: max(0, len(args) - len(self.op.parameters.arguments))]
        return self.op(*args, **({name: v for name, v in self.attrs.items() if name not in given} | kwargs))


class Library:
    """The ops in a folder that `tvmop.build` wrote, as attributes."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.path.abspath(folder)
        self._manifest = manifest.read(self._folder, verify=self._folder != BUILTIN)  # the installer has checked that
        files, records = self._manifest["files"], self._manifest["ops"]
        self._names = {alias: name for name, record in records.items() for alias in (name, *record["aliases"])}
        # Opened now, so that a later build in the same folder cannot take them away.
        self._contents = {file["name"]: self._mapped(file) for file in files.values()}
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
        kind = LibraryOp if self._manifest["format"] > _LAST_LEGACY_FORMAT else _LegacyOp
        for name, record in records.items():  # plain attributes, which tools and torch.compile can see
            # Format 2 marks the built-in ops whose keywords only its own runtime knew. Today's take their place.
            op = getattr(builtin(), name) if record.get("arrangement") else kind(self, name)
            vars(self).update(dict.fromkeys((name, *record["aliases"]), op))

    def _mapped(self, file: manifest.Record) -> mmap.mmap:
        path = os.path.join(self._folder, file["name"])
        with _loading(path), open(path, "rb") as handle:
            if os.fstat(handle.fileno()).st_size != file["size"]:  # the dynamic loader would crash on a truncated file
                raise OSError(f"it should have {file['size']} bytes")
            return mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)

    def _open(self, file: manifest.Record) -> ctypes.CDLL:
        path = os.path.join(self._folder, file["name"])
        with _loading(path):
            if self._folder != BUILTIN and file.get("crc32") not in (None, zlib.crc32(self._contents[file["name"]])):
                raise OSError("its checksum is not the manifest's")
            return native.open_kernels(path)

    def __getattr__(self, name: str) -> Op:
        raise AttributeError(name if name.startswith("_") else self._no_such_op(name))

    def _no_such_op(self, name: str) -> str:
        return f"there is no op {name!r} in {self._folder}; it has {', '.join(self)}"

    def __iter__(self) -> Iterator[str]:
        """The names of the ops, without aliases and gradient ops."""
        return (name for name in sorted(self._manifest["ops"]) if not name.endswith(GRADIENT_SUFFIX))

    def __dir__(self) -> list[str]:
        return sorted([*self._names, "lookup"])

    def __reduce__(self) -> tuple[Any, ...]:
        """A user's library takes its files along, so it unpickles on a machine that has none of them."""
        if self._folder == BUILTIN:
            return builtin, ()
        return _unpacked, self._packed()

    def _packed(self) -> tuple[str, dict[str, bytes]]:
        return json.dumps(self._manifest), {name: bytes(content) for name, content in self._contents.items()}

    @lazy
    def _digest(self) -> str:
        """The manifest names each kernel and file by its content."""
        from hashlib import sha256

        return sha256(json.dumps(self._manifest).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"<tvmop library {self._folder}>"

    def lookup(self, name: str, dtype: Any, ndim: int, target: str = "cpu", **attrs: Any) -> Registered:
        """The kernel for an op, a dtype (or a tuple with one per argument), a rank and a target."""
        if name not in self._names:
            raise LookupError(self._no_such_op(name))
        op = getattr(self, name)
        parameters, count = op.interface.parameters, len(op.parameters.arguments)
        static = op.parameters.bind(op.parameters.arguments, attrs)[1][: len(parameters.attrs)]
        variants = op.overloads(op.interface.variant_attrs(static)[0]).variants
        try:
            key: Any = tuple(map(dtypes.name_of, dtype)) if isinstance(dtype, tuple | list) else dtypes.name_of(dtype)
        except TypeError:
            key = dtype
        # One name stands for the arguments whose dtype varies: "float32" finds where's (bool, float32, float32).
        varying = [i for i in range(count) if len({v.inputs[i] for v in variants}) > 1]
        matches = [
            v
            for v in variants
            if key == v.inputs[:count] or {v.inputs[i] for i in varying or [count - 1]} == {str(key)}
        ]
        if not matches or ndim not in op.interface.ndim or target not in op.targets:
            raise LookupError(
                f"{name} has no kernel for dtype {dtype}, ndim {ndim} and target {target}; it has dtypes "
                f"{promotion.describe([v.inputs[:count] for v in variants])}; ndim {list(op.interface.ndim)}; "
                f"targets {list(op.targets)}"
            )
        found = op.symbols[matches[0], "call"]
        symbol = op._program_symbol(found, target) if isinstance(found, str) else found.symbol
        return Registered(name, key, ndim, target, symbol, op, matches[0], parameters.named(static))


class LibraryOp(Op):
    def __init__(self, library: Library, name: str) -> None:
        super().__init__()
        self._library, self._record = library, library._manifest["ops"][name]
        self.__name__, self.__doc__, self.targets = name, self._record["doc"], tuple(self._record["targets"])

    @lazy
    def _decoded(self) -> tuple[Interface, dict[tuple[Variant, str], Any]]:
        with manifest.reading(self._library._folder):
            return manifest.decode_op(self.__name__, self._record)

    @lazy
    def interface(self) -> Interface:
        return self._decoded[0]

    @property
    def recipe(self) -> list[Any] | None:
        return self._record.get("recipe")

    @property
    def examples(self) -> list[Any]:
        return self._record.get("examples", [])

    @property
    def symbols(self) -> dict[tuple[Variant, str], Any]:
        return self._decoded[1]

    @lazy
    def gradient(self) -> Op:
        if self.__name__ + GRADIENT_SUFFIX not in self._library._names:
            raise self._not_built()
        return getattr(self._library, self.__name__ + GRADIENT_SUFFIX)

    def _not_built(self) -> NotImplementedError:
        order = self.__name__.count(GRADIENT_SUFFIX) + 1
        name = self.__name__.replace(GRADIENT_SUFFIX, "")
        return NotImplementedError(f"{name}: derivatives of order {order} were not built; define it with order={order}")

    def _find_kernel(self, variant: Variant, role: str, target: str) -> LoadedKernel | LoadedProgram:
        if target not in self.targets:
            fix = "`make cuda`" if self._library._folder == BUILTIN else "`tvmop build --target cpu,cuda`"
            raise LibraryError(
                f"{self.__name__} has no {target} kernels in {self._library._folder}: build them with {fix}"
            )
        if (variant, role) not in self.symbols:
            raise self._not_built()
        found, shared = self.symbols[variant, role], self._library._shared[target]
        with manifest.reading(self._library._folder):
            return self._executable(found, shared, target)

    def _executable(self, found: Kernel | str, shared: ctypes.CDLL, target: str) -> LoadedKernel | LoadedProgram:
        if isinstance(found, str):
            return LoadedProgram(manifest.decode_program(found, target), lambda: shared, target)
        return locate(found, shared, target)

    def _program_symbol(self, text: str, target: str) -> str:
        """Its entry, or on a GPU its last kernel."""
        program = manifest.decode_program(text, target)
        kernels = (schedule.symbol for step in program.steps[::-1] for schedule in step.schedules.values())
        return program.entry or next(kernels, "")

    def _compose(self, symbol: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._library._folder != BUILTIN:
            raise TypeError(f"{self.__name__}: a built library holds no formulas; import the op's definition instead")
        return symbol.__tvmop_apply__(self.__name__, args, kwargs)

    def __dask_tokenize__(self) -> tuple[str, str]:
        return self.__name__, self._library._digest

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._library, self.__name__)


class _LegacyOp(LibraryOp):
    """An op in a library of format 1 or 2. Their reader is imported only for them."""

    @lazy
    def _decoded(self) -> tuple[Interface, dict[tuple[Variant, str], Any]]:
        from tvmop.format.legacy import records

        with manifest.reading(self._library._folder):
            return records.decode_op(self.__name__, self._record)

    def _executable(self, found: Kernel | str, shared: ctypes.CDLL, target: str) -> LoadedKernel | LoadedProgram:
        from tvmop.runtime import legacy

        return legacy.executable(found, shared, target)

    def _program_symbol(self, text: str, target: str) -> str:
        from tvmop.format.legacy import records

        return records.Steps(text, target).last_symbol


@contextmanager
def _loading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LibraryError(f"{path} cannot be loaded ({error}): copy or build the library again") from None


_received: dict[str, Library] = {}  # by manifest, which names each file by its content


def _unpacked(description: str, contents: dict[str, bytes]) -> Library:
    if description not in _received:
        from pathlib import Path
        from tempfile import TemporaryDirectory

        from tvmop.format import store

        with TemporaryDirectory(dir=store.folder("portable")) as folder:  # /tmp may not allow code to run
            for name, content in (contents | {manifest.FILE_NAME: description.encode()}).items():
                Path(folder, Path(name).name).write_bytes(content)
            _received.setdefault(description, Library(folder))
    return _received[description]


def found_or_unpacked(module: str, qualname: str, name: str, description: str, contents: dict[str, bytes]) -> Op:
    """A pickled definition. If this process has the same one, it is that, which can do more than its library."""
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), qualname.split("."), sys.modules.get(module))
    if isinstance(found, Op) and hasattr(found, "algorithm"):
        with suppress(BuildError, DefinitionError, GradientError):  # then it is another op of that name
            if found.portable._library._manifest["ops"] == json.loads(description)["ops"]:  # type: ignore[attr-defined]
                return found
    return getattr(_unpacked(description, contents), name)


@once
def builtin() -> Library:
    return load(BUILTIN)


_builtin = builtin  # the name in pickles that tvmop 0.2 made


def load(folder: str | os.PathLike[str]) -> Library:
    """Open a built library. This never imports tvm, and never compiles."""
    for _ in range(_ATTEMPTS):
        before = manifest.version_of(folder)
        try:
            return Library(folder)
        except LibraryError:
            if manifest.version_of(folder) == before:  # otherwise a build has replaced it meanwhile
                raise
    return Library(folder)
