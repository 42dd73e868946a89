"""The ahead-of-time build: definitions in, a library folder out."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from filelock import FileLock

from tvmop.codegen import compilation, foresight, header, linking, recipe, toolchain
from tvmop.codegen.compilation import Compilation
from tvmop.codegen.cuda import nvcc
from tvmop.codegen.entries import Entry
from tvmop.codegen.session import exclusive
from tvmop.errors import BuildError, LibraryError
from tvmop.format import RELEASE, machine, manifest, store
from tvmop.format.interface import Variant
from tvmop.format.machine import TARGETS
from tvmop.ir.tensors import sparse
from tvmop.ir.tensors.algorithm import Algorithm

MAX_KERNELS = 100_000
_SMALL = 4096  # elements of an example that the manifest keeps, for `tvmop check`


class Buildable(Protocol):
    """What a build needs of a definition."""

    __name__: str
    algorithm: Any
    targets: tuple[str, ...]
    order: int
    examples: Sequence[Sequence[Any]]
    variant_count: int

    def check_derivatives(self, order: int) -> None: ...


class Part(NamedTuple):
    """What one definition adds to a library. A kernel or entry that several need is in the objects of the first."""

    records: dict[str, manifest.Record]
    own: list[str]  # each is a target and a symbol
    borrowed: list[str]
    objects: dict[str, list[str]]  # by instruction set, and for CUDA


class _Code(NamedTuple):
    """What a new part has to compile for a target."""

    units: list[Any]
    entries: list[Entry]


class Build:
    """The options are those of `tvmop.build`."""

    def __init__(
        self,
        folder: Path,
        target: str | Sequence[str] = "cpu",
        isa: str | Sequence[str] | None = None,
        cuda_arch: str | Sequence[str] | None = None,
    ) -> None:
        self.folder, self.targets, self.isas = folder, choose("target", target, TARGETS), instruction_sets(isa)
        self.archs = nvcc.architectures(cuda_arch) if "cuda" in self.targets else ()
        toolchain.linker()
        _previous_files(folder)  # refuse a foreign folder before the work, not after
        self.parts: dict[str, Part] = {}
        self._taken: set[str] = set()

    @exclusive()
    def run(self, definitions: Sequence[Buildable], *, progress: bool, known: Mapping[str, Part] = {}) -> Path:
        """`known` are parts from an earlier build with the same options, whose definitions have not changed."""
        _require_few_kernels(definitions)
        new: dict[str, dict[str, _Code]] = {}
        for definition in definitions:
            name = definition.__name__
            if name in known and self._fits(known[name]):
                self.parts[name] = known[name]
            else:
                self.parts[name], new[name] = self._traced(definition)
            self._taken.update(self.parts[name].own)
        self._compile(list(new.values()), progress)  # all at once, so that every core has work
        for name, code in new.items():
            self.parts[name].objects.update(self._compile([code], progress))
        objects: dict[str, dict[Path, None]] = {}
        for part in self.parts.values():
            for target, paths in part.objects.items():
                objects.setdefault(target, {}).update(dict.fromkeys(map(Path, paths)))
        for isa in objects.keys() - {"cuda"}:
            objects[isa][linking.support(isa, progress)] = None
        records = {name: record for part in self.parts.values() for name, record in part.records.items()}
        versions = {"format": manifest.FORMAT, "tvmop": RELEASE, "cuda_architectures": self.archs}
        _publish(self.folder, objects, versions | {"ops": records})
        return self.folder

    def _fits(self, part: Part) -> bool:
        is_cached = all(store.holds(Path(path)) for path in chain(*part.objects.values()))
        return is_cached and self._taken.isdisjoint(part.own) and self._taken.issuperset(part.borrowed)

    def _traced(self, definition: Buildable) -> tuple[Part, dict[str, _Code]]:
        """The part has no objects yet."""
        definition.check_derivatives(definition.order)
        targets = tuple(name for name in self.targets if name in definition.targets)
        compiled: dict[str, list[Compilation]] = {target: [] for target in targets}
        part = Part({}, [], [], {})
        for algorithm, keys in _algorithms(definition.algorithm, definition.order):
            described: dict[tuple[Variant, str], dict[str, Any]] = {key: {} for key in keys}
            for (variant, role), target in product(keys, targets):
                classes = foresight.classes(algorithm, variant, role, target, definition.examples)
                compiled[target].append(compilation.of(algorithm, variant, role, target, classes))
                described[variant, role][target] = compiled[target][-1].description
            part.records[algorithm.interface.name] = manifest.encode_op(algorithm.interface, described, targets)
        examples = [
            [np.asarray(x).tolist() for x in own] for own in definition.examples if sum(map(np.size, own)) <= _SMALL
        ]
        part.records[definition.__name__] |= {"recipe": recipe.of(definition.algorithm), "examples": examples}
        return part, {
            target: _Code(
                self._claim(part, target, (unit for own in found for unit in own.units)),
                self._claim(part, target, (own.entry for own in found if own.entry)),
            )
            for target, found in compiled.items()
        }

    def _claim(self, part: Part, target: str, named: Iterable[Any]) -> list[Any]:
        """Those that no earlier part has."""
        needed = {f"{target} {own.symbol}": own for own in named}
        new = {key: own for key, own in needed.items() if key not in self._taken}
        part.own.extend(new)
        part.borrowed.extend(key for key in needed if key not in new)
        return list(new.values())

    def _compile(self, parts: Sequence[dict[str, _Code]], progress: bool) -> dict[str, list[str]]:
        cuda, cpu = ([code[target] for code in parts if target in code] for target in ("cuda", "cpu"))
        found = {"cuda": nvcc.objects([own.units for own in cuda], self.archs, progress)} if cuda else {}
        for isa in self.isas if cpu else ():
            units = (unit for own in cpu for unit in own.units)
            found[isa] = linking.objects(units, [own.entries for own in cpu], isa, progress)
        return {target: list(map(str, paths)) for target, paths in found.items()}


def choose(option: str, given: str | Sequence[str], allowed: Sequence[str]) -> tuple[str, ...]:
    chosen = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    if not chosen or not set(chosen) <= set(allowed):
        raise ValueError(f"{option} must be one or more of {', '.join(allowed)}, not {given!r}")
    return tuple(name for name in allowed if name in chosen)


def instruction_sets(isa: str | Sequence[str] | None) -> tuple[str, ...]:
    family = [name for name, found in machine.INSTRUCTION_SETS.items() if found.machine == os.uname().machine]
    return choose("isa", family if isa == "all" else isa or machine.runnable()[0], family)


def _require_few_kernels(definitions: Sequence[Buildable]) -> None:
    count = sum(definition.variant_count * (1 + 2 * definition.order) for definition in definitions)
    if count > MAX_KERNELS:
        raise BuildError(f"these ops would need up to {count} kernels, and a library may have {MAX_KERNELS}: split it")


def _algorithms(algorithm: Algorithm, order: int) -> Iterator[tuple[Algorithm, list[tuple[Variant, str]]]]:
    """The op and its gradient ops, each with the variants and roles to compile."""
    interface = algorithm.interface
    moving = [variant for variant in interface.variants if order and interface.gradient_variant(variant)]
    roles = ("call", "check") if interface.requirements else ("call",)
    for_tables = [(variant, role) for variant in interface.variants for role in sparse.roles(algorithm, variant)]
    yield algorithm, [*product(interface.variants, roles), *product(moving, ["tangent"]), *for_tables]
    if moving:
        yield from _algorithms(algorithm.gradient, order - 1)


def _previous_files(folder: Path) -> set[str]:
    if (folder / header.FILE_NAME).exists() and not (folder / header.FILE_NAME).read_bytes().startswith(
        header.MARK.encode()
    ):
        raise BuildError(f"{folder / header.FILE_NAME} is not tvmop's, and is left alone: use another folder")
    try:
        return {
            Path(file["name"]).name
            for file in manifest.read(str(folder))["files"].values()
            if file["name"].startswith("kernels-")
        }
    except FileNotFoundError:
        return set()
    except LibraryError:
        if any(folder.glob("kernels-*.so")):
            return set()
        raise BuildError(
            f"{folder / manifest.FILE_NAME} is not tvmop's, and is left alone: use another folder"
        ) from None


def _publish(folder: Path, objects: Mapping[str, Iterable[Path]], description: manifest.Record) -> None:
    """Shared objects are named by their content and the manifest is replaced last, so readers see a whole library."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = store.folder("locks") / hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
    with FileLock(lock):
        previous, files = _previous_files(folder), {}
        for draft in folder.glob(f"{store.DRAFT}*"):  # what a killed build has left
            shutil.rmtree(draft, ignore_errors=True)
        for target, paths in objects.items():
            digest = hashlib.sha256(" ".join(path.name for path in paths).encode()).hexdigest()
            shared = folder / f"kernels-{target}-{digest[:16]}.so"
            with store.writing(shared) as draft:
                toolchain.link(paths, draft)
            files[target] = {
                "name": shared.name,
                "size": shared.stat().st_size,
                "crc32": zlib.crc32(shared.read_bytes()),
            }
        description = description | {"files": files}
        with store.writing(folder / header.FILE_NAME) as draft:
            draft.write_text(header.text(description), "ascii")
        with store.writing(folder / manifest.FILE_NAME) as draft:
            draft.write_text(json.dumps(description | {"crc32": manifest.checksum(description)}, separators=(",", ":")))
        for name in previous - {file["name"] for file in files.values()}:
            with suppress(FileNotFoundError):
                (folder / name).unlink()
