import os
import subprocess
import sys
import textwrap
from unittest.mock import MagicMock

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np
import pytest

from tests.devices import BUNDLED_IN, BUNDLING_INTO, everywhere

_ON_GPU_ONLY = "test_on_gpu.py"
if BUNDLED_IN:  # the GPU machine has no TVM. Modules import it for their definitions, which are never traced there.
    sys.modules["tvm"] = MagicMock()


def pytest_ignore_collect(collection_path):
    if collection_path.name == _ON_GPU_ONLY:
        return not BUNDLED_IN
    if (BUNDLED_IN or BUNDLING_INTO) and collection_path.suffix == ".py":
        return "(device" not in collection_path.read_text()
    return None


def pytest_collection_modifyitems(items):
    if BUNDLED_IN or BUNDLING_INTO:
        items[:] = [item for item in items if "device" in item.fixturenames or item.path.name == _ON_GPU_ONLY]


@pytest.fixture(params=everywhere(), ids=lambda device: device.name)
def device(request):
    request.param.prepare()
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a new process, and returns what it printed."""

    def run(program, **environment):
        script = tmp_path / "program.py"
        script.write_text(textwrap.dedent(program))
        done = subprocess.run(
            [sys.executable, script],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def pytest_addoption(parser):
    parser.addoption("--cold-starts", type=int, help="how many new processes each test of first calls starts")
    parser.addoption("--thorough", action="store_true", help="run the slow cases too, and many more random ones")
