"""Units to object files, in parallel and through the cache, and object files to shared objects."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

from tvmop import store
from tvmop.compiler.units import NestUnit, Unit
from tvmop.errors import BuildError
from tvmop.runtime.cpu.native import usable_cores


def run(command: Sequence[str | Path], cwd: Path | None = None) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise BuildError(f"{command[0]} failed:\n{(done.stderr or done.stdout)[-4000:]}")


def linker() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if shutil.which(command[0]) is None:
        raise BuildError(
            f"building needs a system linker, and `{command[0]}` was not found: "
            "install gcc or clang (on Debian, `apt install gcc`), or set CC"
        )
    return command


def link(objects: Iterable[Path], output: Path, *libraries: str) -> None:
    listing = output.with_suffix(".objects")  # too many for a command line
    listing.write_text("\n".join(shlex.quote(str(path)) for path in objects))
    run([*linker(), "-shared", "-s", "-Wl,-Bsymbolic", "-o", output, f"@{listing}", "-lm", *libraries])
    listing.unlink()


def in_parallel(jobs: Iterable[Callable[[], None]], count: int, label: str, progress: bool) -> None:
    """TVM and nvcc work outside the GIL, so threads are enough."""
    from tqdm import tqdm

    pool = ThreadPoolExecutor(usable_cores())
    try:
        finished = as_completed([pool.submit(job) for job in jobs])
        for future in tqdm(finished, label, count, disable=not progress, mininterval=0.5):
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def write_object(module: Any, path: Path) -> None:
    """Through memory, since LLVM ends the process if a disk is full."""
    with open(os.memfd_create("object"), "rb") as memory, store.caching(path) as draft:
        module.write_to_file(f"/proc/self/fd/{memory.fileno()}", "o")
        draft.write_bytes(memory.read())


def cpu_objects(units: Iterable[Unit | NestUnit], isa: str, progress: bool, version: str = "") -> list[Path]:
    folder = store.folder(isa)
    paths = {folder / f"{unit.symbol}{version}.o": unit for unit in units}
    missing = [path for path in paths if not store.holds(path)]
    if missing:
        from tvmop.compiler import cpu

        def compile_one(path: Path) -> None:
            write_object(cpu.compile_kernel(paths[path], isa), path)

        in_parallel([partial(compile_one, path) for path in missing], len(missing), f"{isa} kernels", progress)
    return list(paths)
