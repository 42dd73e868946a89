"""Dask's arrays, on one machine and on a cluster of processes, and xarray's."""

import os
import shutil
import sys

import dask.array as da
import numpy as np
import pytest
import xarray
from dask.callbacks import Callback
from distributed import Client, LocalCluster, wait

import tvmop
from tests.checks import assert_close, assert_same_bits
from tests.framework_cases import CASES, arguments
from tvmop import ops


@pytest.mark.parametrize("name", CASES)
def test_ops_stay_lazy(name):
    function, args, started = CASES[name][0], arguments(name), []
    with Callback(start=started.append):
        lazy = function(*(da.from_array(x, 2) for x in args))
    assert isinstance(lazy, da.Array) and not started and lazy.shape == function(*args).shape
    assert_close(lazy.compute(), function(*args), 10)


def test_leading_axes_keep_their_chunks(random):
    x = random.normal(size=(6, 4, 3))
    lazy = da.from_array(x, 2)
    assert ops.svdvals(lazy).chunks == ((2, 2, 2), (3,))
    for op in ops.mean, ops.var, ops.max:
        assert_close(op(lazy, axis=1).compute(), op(x, axis=1), scale=1)
    for got, right in zip(ops.power.vjp(lazy, abs(lazy), x[0]), ops.power.vjp(x, abs(x), x[0]), strict=True):
        assert_close(got.compute(), right, 10)


@pytest.mark.parametrize("chunks", [(7, 5), (2, 3), (3, 1)])
def test_draws_do_not_depend_on_the_chunks(chunks, random):
    alpha, options = random.uniform(0.5, 3, (7, 5)), {"size": (4, 7, 5), "seed": 3, "offset": 10}
    assert_same_bits(
        ops.random_gamma(da.from_array(alpha, chunks), **options).compute(), ops.random_gamma(alpha, **options)
    )


def test_xarray_keeps_its_labels():
    x = xarray.DataArray(np.arange(6.0).reshape(2, 3), {"row": ["a", "b"]}, ("row", "column"), "x", {"unit": "m"})
    xarray.testing.assert_identical(ops.add(x, x.T), (2 * x).assign_attrs(x.attrs))
    lazy = ops.lgamma(x.chunk(1))
    assert lazy.chunks and ops.random_gamma(x, seed=1).dims == x.dims
    assert_same_bits(lazy.values, ops.lgamma(x.values))
    with pytest.raises(TypeError, match="labels"):
        ops.sum(x)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cluster_with_no_shared_files_little_memory_and_a_lost_worker(tmp_path):
    twice = tvmop.defop("twice", dtype="float64")(lambda x: 2 * x)
    op = tvmop.load(tvmop.build(twice, tmp_path / "library", progress=False)).twice
    shutil.rmtree(tmp_path / "library")
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "500MB", "dashboard_address": None}
    environment = {"TVMOP_CACHE_DIR": str(tmp_path / "worker"), "TVMOP_NUM_THREADS": "1"}
    with LocalCluster(**settings, host="127.0.0.1", env=environment) as cluster, Client(cluster) as client:
        x = da.ones(200_000_000, chunks=1_000_000)  # 1.6 GB
        parts = client.compute(list(ops.sum(op(x).reshape(200, -1), axis=1).to_delayed()))
        wait(parts[:5], return_when="FIRST_COMPLETED")
        client.run(os._exit, 1, workers=list(client.scheduler_info()["workers"])[:1], on_error="ignore")
        assert np.concatenate(client.gather(parts)).sum() == 4e8
        assert twice(x[:5]).sum().compute() == 10
        assert not any(client.run(lambda: "tvm" in sys.modules).values())
