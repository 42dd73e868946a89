"""Runs the value and gradient tests and the benchmark on a real GPU, from the folder that gpu_bundle.py makes."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

BUNDLE = Path(__file__).absolute().parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-c", os.devnull, "--rootdir", "."]
TESTS = "ops", "layouts", "accuracy", "tensor_ops", "svd", "hsigmoid", "incomplete", "sampling"
NO_COMPILER = "not (example or composes or in_a_formula)"
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--target-processes", "all"]


def main(packages: str) -> int:
    for wheel in (BUNDLE / "wheels").glob("*.whl"):
        if find_spec(wheel.name.split("-")[0]) is None:
            ZipFile(wheel).extractall(packages)

    def run(command: list[str], **variables: str) -> int:
        environment = os.environ | {"PYTHONPATH": f"{BUNDLE}{os.pathsep}{packages}", "TVMOP_TEST_GPU": "1"} | variables
        return subprocess.run(command, cwd=BUNDLE, env=environment, check=False).returncode

    if run([sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]):
        sys.exit("gpu-check needs a GPU, with CuPy and a CUDA build of PyTorch")
    ZipFile(BUNDLE / "built.zip").extractall(BUNDLE / "tvmop" / "built")
    tests = [*(f"tests/test_{name}.py" for name in TESTS), "tests/on_gpu.py"]
    failures = [run([*PYTEST, *tests, "-k", NO_COMPILER])]
    if shutil.which(SANITIZER[0]):  # with PyTorch's cache off, each array's bounds are an allocation's
        sanitised = [*SANITIZER, *PYTEST, "tests/test_layouts.py", "-k", "torch"]
        failures.append(run(sanitised, PYTORCH_NO_CUDA_MEMORY_CACHING="1"))
    failures.append(run([sys.executable, "-m", "benchmarks.gpu"]))
    return int(any(failures))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sys.exit(main(folder))
