"""Histograms, covariances, distances and the like, written with the other lowerings."""

import math
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import sizes
from tvmop.frontend.arrays.elements import Array, agreed, array, at, holding, shape_of, sizes_of
from tvmop.frontend.lowerings.creation import arange, linspace, triu_indices
from tvmop.frontend.lowerings.joining import concatenate
from tvmop.frontend.lowerings.products import norm
from tvmop.frontend.lowerings.reductions import mean
from tvmop.frontend.lowerings.special import rel_entr
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.indices import new_axis
from tvmop.ir.scalars.value import lift
from tvmop.ir.tensors import conditions, tensor

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


@lowers("np.cov")
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Array:
    parts = [
        array(own)[None] if np.ndim(own) == 1 else array(own) if rowvar else array(own).T
        for own in (m, y)
        if own is not None
    ]
    x = concatenate(parts).astype(float).copy()
    centred, left = x - mean(x, 1, keepdims=True), shape_of(x)[1] - (int(not bias) if ddof is None else ddof)
    return np.squeeze(centred @ centred.T / (left * (left > 0)))


@lowers("np.corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = np.sqrt(np.diag(covariance))
    return np.clip(covariance / spread[:, None] / spread, -1, 1)


@lowers("np.bincount")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = None) -> Array:
    """Its length is `minlength`, and a value that would make it longer is an IndexError."""
    if minlength is None:
        raise DefinitionError("its length would depend on the data: give minlength, and keep the values below that")
    bins, length = array(x), sizes.size(minlength)
    if bins.ndim != 1 or bins.dtype.kind not in "biu":
        raise DefinitionError("it takes a vector of integers")
    if weights is not None:
        agreed([*sizes_of(bins), *sizes_of(array(weights))], "the values and the weights must have one size")
    axis = new_axis(sizes_of(bins)[0])
    term = lift(1) if weights is None else lift(at(array(weights), [axis]), "float64")
    position = lift(at(bins, [axis]), "int64").node
    return holding(tensor.stage("bincount", (length.node,), [axis], [position], term.node), term)


@lowers("np.histogram")
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:  # noqa: A002
    x = np.ravel(array(a))
    if isinstance(bins, str):
        raise DefinitionError("the number of bins cannot depend on the data: give it, or the edges")
    if np.ndim(bins):
        edges = array(bins)
    else:
        low, high = (x.min(), x.max()) if range is None else map(array, range)
        edges = linspace(np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high), bins + 1)
        edges = edges.astype(x.dtype if x.dtype.kind == "f" else float).copy()
    count = shape_of(edges)[0] - 1
    places = np.where(x == edges[-1], count, np.searchsorted(edges, x, "right"))
    found = _bincount(places, weights if weights is None else np.ravel(array(weights)), count + 2)[1:-1]
    found = found if weights is None else found.astype(array(weights).dtype).copy()
    return (found / np.diff(edges) / found.sum() if density else found), edges


@lowers("scipy.stats.zscore")
def _zscore(a: Any, axis: int | None = 0, ddof: int = 0) -> Array:
    return (a - np.mean(a, axis, keepdims=True)) / np.std(a, axis, ddof=ddof, keepdims=True)


@lowers("scipy.stats.entropy")
def _entropy(pk: Any, qk: Any = None, base: float | None = None, axis: int = 0) -> Array:
    def normalised(weights: Array) -> Array:
        return weights / weights.sum(axis, keepdims=True)

    if qk is None:
        found = -rel_entr(normalised(array(pk)), 1).sum(axis)
    else:
        found = rel_entr(*map(normalised, np.broadcast_arrays(array(pk), array(qk)))).sum(axis)
    return found if base is None else found / math.log(base)


@lowers("scipy.spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: str = "euclidean", *, p: float = 2) -> Array:
    a, b, orders = array(XA)[:, None], array(XB), _ORDERS | {"minkowski": p}
    if metric == "sqeuclidean":
        return np.sum((a * 1.0 - b) ** 2, -1)
    if metric == "cosine":
        return 1 - array(XA) @ b.T / norm(a, axis=-1) / norm(b, axis=-1)
    if metric not in orders:
        raise DefinitionError(f"the metric must be sqeuclidean, cosine, {', '.join(orders)}")
    return norm(a * 1.0 - b, orders[metric], -1)


@lowers("scipy.spatial.distance.pdist")
def _pdist(X: Any, metric: str = "euclidean", *, p: float = 2) -> Array:
    return _cdist(X, X, metric, p=p)[triu_indices(shape_of(array(X))[0], 1)]


@lowers("scipy.spatial.distance.squareform")
def _squareform(X: Any) -> Array:
    """The side n of the matrix must show in the vector's size, n * (n - 1) // 2, as it does in that of pdist's."""
    x = array(X)
    if x.ndim == 2:
        return x[triu_indices(shape_of(x)[0], 1)]
    (count,) = sizes_of(x)
    known = indices.literal(count.node)
    candidates = graph.find([count.node], "size") if known is None else [indices.size(math.isqrt(2 * known) + 1)]
    if len(candidates) != 1:
        raise DefinitionError("it takes a matrix, or the result of pdist")
    side = indices.index(candidates[0])
    conditions.require(side > 0, "squareform needs at least one point")
    agreed([count, sizes_of(triu_indices(side, 1)[0])[0]], "the vector must have an element for each pair")
    low, high = np.minimum.outer(*[arange(side)] * 2), np.maximum.outer(*[arange(side)] * 2)
    return np.where(low == high, 0, x[low * side - low * (low + 1) // 2 + high - low - 1])
