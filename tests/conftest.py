import os
import subprocess
import sys
import textwrap

import ml_dtypes  # noqa: F401 (teaches NumPy the name bfloat16)
import numpy as np
import pytest

from tests.devices import everywhere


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
