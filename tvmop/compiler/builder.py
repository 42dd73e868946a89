"""The ahead-of-time build: definitions in, a library folder out."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from filelock import FileLock

import tvmop
from tvmop import machine
from tvmop.compiler import store, toolchain
from tvmop.compiler.cuda import nvcc
from tvmop.compiler.sources import Source, collect
from tvmop.compiler.units import Unit, unit_for
from tvmop.definition import TARGETS
from tvmop.errors import BuildError, LibraryError
from tvmop.interface import Variant
from tvmop.language.formula import Formula
from tvmop.runtime import manifest


def build(
    source: Source | Iterable[Source],
    output: str | os.PathLike[str],
    *,
    target: str | Sequence[str] = "cpu",
    isa: str | Sequence[str] | None = None,
    cuda_arch: str | Sequence[str] | None = None,
    progress: bool = True,
) -> Path:
    """Compile the ops in `source` (Python files, modules or definitions) into the folder `output`.

    target: "cpu", "cuda" or both.
    isa: the CPU instruction sets to build for, or "all". The default is the best that this machine runs.
    cuda_arch: the GPU architectures to make machine code for. The default is sm_80 and sm_90.
    Only kernels that changed are compiled. A build that fails leaves the folder as it was.
    """
    targets, isas = choose("target", target, TARGETS), instruction_sets(isa)
    archs = nvcc.architectures(cuda_arch) if "cuda" in targets else ()
    toolchain.linker()
    folder = Path(output)
    _previous_files(folder)  # refuse a foreign folder before the work, not after
    records: dict[str, manifest.Record] = {}
    units: dict[str, list[list[Unit]]] = {name: [] for name in TARGETS}  # a list for each definition
    for definition in collect(source):
        definition.check_backward()
        own_targets = tuple(name for name in targets if name in definition.targets)
        own_units: dict[str, Unit] = {}
        for formula, found in _formulas(definition.formula, definition.order):
            kernels = {key: unit.kernel for key, unit in found.items()}
            records[formula.interface.name] = manifest.encode_op(formula.interface, kernels, own_targets)
            own_units |= {unit.symbol: unit for unit in found.values()}
        for name in own_targets:
            units[name].append(list(own_units.values()))
    objects = {"cuda": nvcc.objects(units["cuda"], archs, progress)} if units["cuda"] else {}
    for name in isas if units["cpu"] else ():
        objects[name] = toolchain.cpu_objects(chain(*units["cpu"]), name, progress)
    header = {"format": manifest.FORMAT, "tvmop": tvmop.__version__, "cuda_architectures": archs}
    _publish(folder, objects, header | {"ops": records})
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
