"""Gathers what `make gpu-check` needs on an offline machine with no compiler: python scripts/gpu_bundle.py FOLDER"""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import tvmop
from tvmop import machine

ROOT = Path(__file__).parent.parent
LIMIT = 64 << 20
WHEELS = ["scipy", "mpmath", "ml_dtypes", "platformdirs"]  # beyond Python 3.12, PyTorch, CuPy and pytest


def _trim(wheel: Path) -> None:
    """Drop SciPy's own tests, but not the tables that ours read."""
    with zipfile.ZipFile(wheel) as whole:
        kept = {
            name: whole.read(name) for name in whole.namelist() if "/tests/" not in name or name.endswith("/boost.npz")
        }
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_LZMA) as trimmed:
        for name, content in kept.items():
            trimmed.writestr(name, content)


def main(bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    for folder in "tvmop", "tests", "benchmarks", "examples":
        shutil.copytree(ROOT / folder, bundle / folder, ignore=shutil.ignore_patterns("built", "__pycache__"))
    shutil.copy(ROOT / "scripts" / "gpu_check.py", bundle)
    baseline = machine.runnable()[-1]
    options = ["--target", "cpu,cuda", "--isa", baseline]
    with TemporaryDirectory() as built:
        subprocess.run([sys.executable, "-m", "tvmop.compiler.builtin", built, *options], check=True)
        shutil.make_archive(str(bundle / "built"), "zip", built)
    tvmop.build(ROOT / "examples" / "negbin_ops.py", bundle / "examples" / "negbin", target="cuda")
    platforms = [f"--platform=manylinux_2_{minor}_{machine.INSTRUCTION_SETS[baseline].machine}" for minor in (27, 28)]
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.12", *platforms]
    subprocess.run([sys.executable, "-m", "pip", *download, "--dest", bundle / "wheels", *WHEELS], check=True)
    for wheel in (bundle / "wheels").glob("scipy-*.whl"):
        _trim(wheel)
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    print(f"{bundle}: {size / 2**20:.0f} MiB")
    if size > LIMIT:
        sys.exit(f"that is over the limit of {LIMIT >> 20} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
