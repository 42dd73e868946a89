"""Runs the tests and the benchmark on a real GPU, from the folder that gpu_bundle.py makes."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

BUNDLE = Path(__file__).absolute().parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-c", os.devnull, "--rootdir", ".", "-n", "auto"]
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--target-processes", "all"]
SANITISED = [f"tests/test_{name}.py" for name in ("layouts", "tensor_expressions", "schedules", "routines")]


def run(command: list[str], **variables: str) -> int:
    own = {"PYTHONPATH": str(BUNDLE), "TVMOP_TEST_GPU": str(BUNDLE / "libraries"), "PYTHONUNBUFFERED": "1"}
    return subprocess.run(command, cwd=BUNDLE, env=os.environ | own | variables, check=False).returncode


def tests() -> int:
    return run([*PYTEST, "tests"], OMP_NUM_THREADS="1")


def sanitizer() -> int:
    """With PyTorch's cache off, each array's bounds are an allocation's."""
    if not shutil.which(SANITIZER[0]):
        print("compute-sanitizer is not installed, so memory accesses were not checked")
        return 0
    return run([*SANITIZER, *PYTEST, *SANITISED, "-k", "torch-gpu"], PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def benchmark() -> int:
    return run([sys.executable, "-m", "benchmarks.gpu"])


def main() -> int:
    parts = {part.__name__: part for part in (tests, sanitizer, benchmark)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    if not shutil.which("nvidia-smi"):
        sys.exit("gpu-check needs an NVIDIA GPU")
    ZipFile(BUNDLE / "libraries.zip").extractall(BUNDLE)
    failed = [name for name in chosen if parts[name]()]
    print(f"failed: {', '.join(failed)}" if failed else "gpu-check passed")
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
