"""Dask's arrays, on one machine and on a cluster of processes, and xarray's."""

import os
import shutil
import sys

import dask.array as da
import numpy as np
import pandas as pd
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


def with_empty_chunks(x):
    return da.from_array(x, [(0, 1, 0, size - 1, 0) for size in x.shape])


def filtered(x):
    """The same values, in chunks of unknown sizes along axis 0. Some are empty."""
    kept = np.array([False] * 3 + [True, False] * len(x))
    padded = np.zeros((len(kept), *x.shape[1:]), x.dtype)
    padded[kept] = x
    return da.from_array(padded, 3)[da.from_array(kept, 3)]


@pytest.mark.parametrize("name", CASES)
def test_empty_chunks(name):
    function, args = CASES[name][0], arguments(name)
    assert_close(function(*map(with_empty_chunks, args)).compute(scheduler="sync"), function(*args), 10)


@pytest.mark.parametrize("chunked", [with_empty_chunks, filtered])
@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "logsumexp"])
def test_reductions_of_empty_and_unknown_chunks(name, chunked, random):
    op = getattr(ops, name)
    for dtype, axis, keepdims in (
        ("float64", None, False),
        ("int8", 0, True),
        ("float16", -1, False),
        ("bool", (), False),
    ):
        x = random.uniform(-3, -1, (7, 4)).astype(dtype)
        found, expected = (
            op(chunked(x), axis, keepdims=keepdims).compute(scheduler="sync"),
            op(x, axis, keepdims=keepdims),
        )
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, 1e-3 if dtype == "float16" else 1e-6)


def test_reductions_of_nothing():
    nothing = filtered(np.zeros((0, 2)))
    for op in ops.sum, ops.mean, ops.prod, ops.logsumexp:
        np.testing.assert_array_equal(op(nothing, axis=0).compute(), op(np.zeros((0, 2)), axis=0))
    with pytest.raises(ValueError, match="an empty axis has no largest"):
        ops.max(nothing).compute()


def test_unknown_chunks_are_right_or_refused(random):
    x, row = random.uniform(1, 2, (5, 3)), random.uniform(1, 2, 3)
    lazy = filtered(x)
    for function in (
        lambda x: ops.power(x, row) + ops.add(x, x),
        lambda x: ops.softmax(x, axis=1),
        lambda x: ops.power.vjp(x, x, row)[0],
        lambda x: ops.power.vjp(x, x, row[None])[1],
    ):
        assert_close(function(lazy).compute(), function(x), 10)
    for function in ops.var, ops.random_gamma, lambda own: ops.add(own, x), lambda own: ops.matmul(own.T, x):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            function(lazy)
    counts = da.arange(6, chunks=3)
    with pytest.raises(ValueError, match="chunks differ in size"):
        ops.add(counts[counts > 1], counts[counts < 4]).compute()


def test_draws_and_gradients_with_empty_chunks(random):
    x = random.uniform(1, 2, (3, 2))
    assert_same_bits(ops.random_gamma(with_empty_chunks(x), seed=1).compute(), ops.random_gamma(x, seed=1))
    lazy = ops.power.vjp(*map(with_empty_chunks, (x, x, x[:1])))
    for got, right in zip(lazy, ops.power.vjp(x, x, x[:1]), strict=True):
        assert_close(got.compute(), right, 10)


def test_dask_knows_an_op_by_its_content():
    x = da.ones(4, chunks=2)
    first, same, other = (tvmop.defop("scaled", dtype="float64", order=0)(lambda x, k=k: x * k) for k in (2, 2, 3))
    assert first(x).name == same(x).name and (first(x) - other(x)).sum().compute() == -4
    assert first.vjp(x, x)[0].sum().compute() == 8


@pytest.mark.parametrize("name", ["power", "add", "maximum"])
def test_a_name_does_not_make_pandas_run_its_own_operator(name):
    op = tvmop.defop(name, dtype="float64")(lambda voltage, current: voltage * current)
    x, y = np.array([2.0, 3.0]), np.array([0.0, 4.0])
    for kind in pd.Series, pd.DataFrame, pd.Index, pd.array, xarray.DataArray, np.ma.array, da.from_array:
        for function in op, op.ufunc:
            found = function(kind(x), kind(y))
            assert type(found) is type(kind(x)) and np.ravel(np.asarray(found)).tolist() == [0, 12]
    assert op.ufunc.reduce(pd.Series(x)) == 6


def test_frames_align_and_keep_their_columns_dtypes():
    frame = pd.DataFrame({"a": [2**60 + 1, 2], "b": [0.5, 1.5], "c": pd.array([1, None])}, ["x", "y"])
    for other in (
        1,
        [1, 2, 3],
        frame,
        frame.iloc[::-1, 1:],
        pd.Series({"b": 1.0, "d": 2.0}),
        frame.loc["x"].astype(float),
    ):
        pd.testing.assert_frame_equal(ops.add(frame, other), frame + other, check_exact=True)
    plain = frame[["b"]]
    pd.testing.assert_frame_equal(ops.subtract(plain.mean(), plain), plain.mean() - plain)
    with pytest.raises(TypeError, match="labels"):
        ops.sum(frame)
