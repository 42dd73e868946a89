"""How the bridges to other frameworks start."""

import importlib
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from tvmop.frameworks import versions


@pytest.mark.parametrize(("package", "oldest"), versions.OLDEST.items())
def test_a_release_older_than_the_stated_one_is_refused(package, oldest, monkeypatch):
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"][package] == [f"{package}>={oldest}"]
    assert f"{package}=={oldest}" in project["optional-dependencies"]["oldest"]
    monkeypatch.setitem(sys.modules, package, SimpleNamespace(__version__="0.4.38"))
    monkeypatch.delitem(sys.modules, f"tvmop.frameworks.{package}", raising=False)
    with pytest.raises(ImportError, match=f"needs {package} {oldest} or later, and this is 0.4.38"):
        importlib.import_module(f"tvmop.frameworks.{package}")


def test_first_calls_may_come_from_several_threads(run_python):
    program = """
    import sys, threading
    from concurrent.futures import ThreadPoolExecutor
    import dask.array, jax.numpy, numpy as np, pandas, torch, xarray
    from tvmop import ops

    x = np.arange(1.0, 4.0)
    kinds = [torch.tensor, jax.numpy.asarray, dask.array.asarray, xarray.DataArray, pandas.DataFrame]
    arrays = [kind(x) for kind in kinds] * 4
    ops.square(x)  # so that tensors take the shortcut as soon as the bridge offers it
    barrier = threading.Barrier(len(arrays))
    sys.setswitchinterval(1e-5)

    def first(array):
        barrier.wait()
        return np.asarray(ops.square(array)).ravel().tolist()

    with ThreadPoolExecutor(len(arrays)) as pool:
        print(all(found == [1, 4, 9] for found in pool.map(first, arrays)))
    """
    assert run_python(program) == "True"
