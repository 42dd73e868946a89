"""The ahead-of-time build: definitions in, a library folder out."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock

import tvmop
from tvmop import machine
from tvmop.compiler import store, toolchain
from tvmop.compiler.units import Unit, unit_for
from tvmop.definition import TARGETS, Definition
from tvmop.errors import BuildError, DefinitionError, LibraryError
from tvmop.interface import Variant
from tvmop.language.formula import Formula
from tvmop.runtime import manifest

Source = str | os.PathLike[str] | ModuleType | Definition


def build(
    source: Source | Iterable[Source],
    output: str | os.PathLike[str],
    *,
    target: str | Sequence[str] = "cpu",
    isa: str | Sequence[str] | None = None,
    progress: bool = True,
) -> Path:
    """Compile the ops in `source` (Python files, modules or definitions) into the folder `output`.

    target: "cpu", "cuda" or both.
    isa: the CPU instruction sets to build for, or "all". The default is the best that this machine runs.
    Only kernels that changed are compiled. A build that fails leaves the folder as it was.
    """
    targets, isas = choose("target", target, TARGETS), instruction_sets(isa)
    toolchain.linker()
    folder = Path(output)
    _previous_files(folder)  # refuse a foreign folder before the work, not after
    records: dict[str, manifest.Record] = {}
    units: dict[str, dict[str, Unit]] = {name: {} for name in targets}
    for definition in _collect(source):
        definition.check_backward()
        own_targets = tuple(name for name in targets if name in definition.targets)
        for formula, found in _formulas(definition.formula, definition.order):
            kernels = {key: unit.kernel for key, unit in found.items()}
            records[formula.interface.name] = manifest.encode_op(formula.interface, kernels, own_targets)
            for name in own_targets:
                units[name] |= {unit.symbol: unit for unit in found.values()}
    objects = {}
    if units.get("cpu"):
        objects = {name: toolchain.cpu_objects(units["cpu"].values(), name, progress) for name in isas}
    _publish(folder, objects, {"format": manifest.FORMAT, "tvmop": tvmop.__version__, "ops": records})
    return folder


def choose(option: str, given: str | Sequence[str], allowed: Sequence[str]) -> tuple[str, ...]:
    chosen = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    if not chosen or not set(chosen) <= set(allowed):
        raise ValueError(f"{option} must be one or more of {', '.join(allowed)}, not {given!r}")
    return tuple(name for name in allowed if name in chosen)


def instruction_sets(isa: str | Sequence[str] | None) -> tuple[str, ...]:
    family = [name for name, found in machine.INSTRUCTION_SETS.items() if found.machine == os.uname().machine]
    return choose("isa", family if isa == "all" else isa or machine.runnable()[0], family)


def _formulas(formula: Formula, order: int) -> Iterator[tuple[Formula, dict[tuple[Variant, str], Unit]]]:
    """The op and its gradient ops, each with its kernels."""
    interface = formula.interface
    moving = [variant for variant in interface.variants if order and interface.gradient_variant(variant)]
    keys = [*((variant, "call") for variant in interface.variants), *((variant, "tangent") for variant in moving)]
    yield formula, {key: unit_for(formula, *key) for key in keys}
    if moving:
        yield from _formulas(formula.gradient, order - 1)


def _collect(source: Source | Iterable[Source]) -> list[Definition]:
    sources = [source] if isinstance(source, str | os.PathLike | ModuleType | Definition) else list(source)
    found = list(dict.fromkeys(definition for one in sources for definition in _definitions_in(one)))
    if not found:
        raise BuildError(f"{source} defines no ops: decorate a function with @tvmop.defop")
    names = [name for definition in found for name in definition.names]
    for name in names:
        if names.count(name) > 1:
            raise DefinitionError(f"{name}: two ops have this name; rename one, with defop(name=...)")
    return found


def _definitions_in(source: Source) -> list[Definition]:
    if isinstance(source, Definition):
        return [source]
    with Definition.recording() as made:
        namespace = vars(source) if isinstance(source, ModuleType) else _run_file(Path(source))
    # Ops that the file makes without binding them, as in a loop, count too. So does one that it shadows by mistake.
    own = [definition for definition in made if definition.__module__ == _SOURCE_MODULE]
    return own + [value for value in namespace.values() if isinstance(value, Definition)]


_SOURCE_MODULE = "__tvmop_source__"


def _run_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a Python file")
    module = ModuleType(_SOURCE_MODULE)
    module.__file__ = str(path)
    sys.modules[_SOURCE_MODULE] = module
    sys.path.insert(0, str(path.absolute().parent))  # as for a script, so that it can import its neighbours
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.absolute().parent))
    return vars(module)


def _previous_files(folder: Path) -> set[str]:
    try:
        return {Path(file["name"]).name for file in manifest.read(str(folder))["files"].values()}
    except FileNotFoundError:
        return set()
    except LibraryError:
        if any(folder.glob("kernels-*.so")):
            return set()
        raise BuildError(
            f"{folder / manifest.FILE_NAME} is not tvmop's, and is left alone: use another folder"
        ) from None


def _publish(folder: Path, objects: dict[str, list[Path]], description: manifest.Record) -> None:
    """Shared objects are named by their content and the manifest is replaced last, so readers see a whole library."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = store.folder("locks") / hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
    with FileLock(lock):
        previous, files = _previous_files(folder), {}
        for target, paths in objects.items():
            digest = hashlib.sha256(" ".join(path.name for path in paths).encode()).hexdigest()
            shared = folder / f"kernels-{target}-{digest[:16]}.so"
            with store.writing(shared) as draft:
                toolchain.link(paths, draft)
            files[target] = {"name": shared.name, "size": shared.stat().st_size}
        with store.writing(folder / manifest.FILE_NAME) as draft:
            draft.write_text(json.dumps(description | {"files": files}, separators=(",", ":")))
        for name in previous - {file["name"] for file in files.values()}:
            with suppress(FileNotFoundError):
                (folder / name).unlink()
