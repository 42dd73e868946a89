"""NumPy's functions at work. A case's parameters say by their names what it is called with: see ARGUMENTS."""

import copy
import inspect
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal, special, stats
from scipy.spatial import distance

import tvmop

SIZES = {"n": 7, "m": 4, "k": 3}
ARGUMENTS = {
    "x": "n", "y": "n", "v": "m", "a": "n,m", "b": "m,k", "s": "m,m", "t": "n,m,k", "p": "n,3", "c": "3", "z": "",
    "ids": "n",  # integers that index m, from either end
    "bins": "n",  # the same, but not negative
    "gaps": "n,m",  # with some NaN
}  # fmt: skip
NODES, WEIGHTS = np.polynomial.legendre.leggauss(5)
TABLE = np.array([[0.5, 2.0], [-1.0, 7.0], [3.0, 0.25], [9.0, -4.0]])


def arguments(function, random, **sizes):
    def one(name):
        own = SIZES | sizes
        shape = [own.get(size) if size in own else int(size) for size in ARGUMENTS[name].split(",") if size]
        if name in ("ids", "bins"):
            return random.integers(-own["m"] * (name == "ids"), max(own["m"], 1), shape)
        found = random.normal(size=shape)
        return np.where(random.random(shape) < 0.2, np.nan, found) if name == "gaps" else found

    return [one(name) for name in inspect.signature(function).parameters]


def as_op(function, name="op", dtype="float64"):
    names = list(inspect.signature(function).parameters)
    signature = ",".join(f"({ARGUMENTS[own]})" for own in names)
    dtypes = tuple("int64" if own in ("ids", "bins") else dtype for own in names)
    return tvmop.defop(name, signature=signature, dtype=[dtypes])(function)


def slices_assigned(x, a):
    out = np.zeros(len(x))
    out[1:] = x[:-1]
    out[::2] += x[::2] ** 2
    out[0], out[-1] = 3, x.sum()
    grid = copy.deepcopy(a)
    grid[1:-1, ::-1] *= a[2:]
    grid[:, 0] = x
    return out, grid


def written_through_views(a):
    grid = a * 2
    row, flat, flipped, before = grid[1], grid.reshape(-1), grid.T[::-1], grid + 0
    row += 1
    flat[::3] = 0
    flipped[0, 1:] -= a[1:, 0]
    return grid, row, flat, flipped, before


def written_by_indices(x, v, ids):
    last, once, every, hot = v.copy(), v.copy(), v.copy(), np.zeros((len(x), len(v)))
    last[ids] = x
    once[ids] += x
    np.add.at(every, ids, x)
    np.subtract.at(every, ids[:2], 1)
    hot[np.arange(len(x)), ids] = x
    hot[[0, 2], 1:] = 5
    return last, once, every, hot


def written_by_masks(x, a):
    out, grid = np.zeros_like(x), a.copy()
    positive = x > 0
    out[positive] = np.log(x[positive])
    out[~positive] -= x[~positive] * 2
    grid[positive] = a[0]
    grid[grid > 1] = 1
    grid[:, a[0] > 0] *= 3
    return out, grid


def written_by_functions(s, v):
    out = np.empty_like(s)
    out.fill(2)
    np.copyto(out, s, where=s > 0)
    np.putmask(out, s < -1, s * s)
    np.fill_diagonal(out, v)
    np.put_along_axis(out, s.argmax(1)[:, None], -1, 1)
    np.exp(s, out=out, where=s > 1)
    np.sum(s, axis=0, out=out[0])
    out[1].sort()
    out.flat[:: len(s) + 1] += 1
    np.einsum("ii->i", out)[1:] *= 2
    np.ascontiguousarray(out.T)[0] = 9
    out.view().conj()[np.where(s < 0)] -= 1
    return out


def filled_in(c):
    matrix = np.eye(3)
    column, total = matrix[:, 2], np.zeros(3)
    for k in np.arange(3):
        if k > 0 and matrix[0, 0] == 1:
            total[k] = k
    matrix[:2, 2] = c[:2]
    total += c
    matrix[2, 0] = 4
    return matrix, column, total


def unpacked(p):
    first, second, third = p.T
    return first * second + third, sum(column**k for k, column in enumerate(p.T))


CASES = {
    "slices": lambda x: (x[1:], x[:-2], x[::-1], x[5:1:-2], x[-3:], x[1::3], x[2:100], x[3:1], x[len(x) // 2 :]),
    "differences": lambda x, a: (x[2:] - 2 * x[1:-1] + x[:-2], a[1:, :-1] * a[:-1, 1:], a - a[:1], a * a[:, -1:]),
    "integers": lambda x, a, t: (
        x[0] * x[-1], a[0], a[-1, 1:], a[:, 2], t[..., 0], t[1][2], t[-2, :, -1], x[len(x) - 2],
    ),
    "new axes": lambda x, v, z: (x[:, None] * v, x[None, ::2, None], x[...], z[None], v[0][None]),
    "index arrays": lambda a, v, ids: (v[ids], a[:, ids], a[range(len(a)), ids], a[[0, -1, 0]], v[ids[:, None]]),
    "index arrays apart": lambda t, ids: (
        t[0, :, [1, 0]], t[[1, 2], :, [0, 2]], t[:, ids, 1], t[None, :2, ids[:2], [0]],
    ),
    "known masks": lambda p: (p[:, np.array([True, False, True])], p[:, [False, False, True]]),
    "masks": lambda x, y, a: (
        x[y > 0].sum(), (x[y > 0] * y[y > 0]).mean(), a[x > 0].max(0), (a[x > 0] ** 2).sum(1).std(),
    ),
    "indices from data": lambda a, v, bins: (a[bins[0]], v[: bins[1]].sum(), a[bins[2] : bins[2] + 2], v[v.argmax()]),
    "slices assigned": slices_assigned,
    "written through views": written_through_views,
    "written by indices": written_by_indices,
    "written by masks": written_by_masks,
    "written by functions": written_by_functions,
    "filled in": filled_in,
    "unpacked": unpacked,
    "transposes": lambda t: (
        t.T, t.mT, t.transpose(1, 0, 2), t.swapaxes(0, -1), np.moveaxis(t, 0, -1), np.linalg.matrix_transpose(t),
    ),
    "reshapes": lambda t, a: (
        t.reshape(-1, np.prod(t.shape[1:])), t.ravel(), a.reshape(-1, 2, 2), a.T.flatten(),
        a.reshape(a.shape[::-1], order="F"),
    ),
    "unit axes": lambda x, z: (
        np.expand_dims(x, (0, 2)), x[None, :, None].squeeze(), np.atleast_1d(z), np.atleast_2d(x), np.atleast_3d(x),
    ),
    "broadcasts": lambda x, v: (
        np.broadcast_to(v, np.broadcast_shapes((len(x), 1), v.shape)), *np.broadcast_arrays(x[:, None], v),
    ),
    "flips": lambda a: (
        np.flip(a), np.fliplr(a), np.flipud(a), np.rot90(a), np.roll(a, 2), np.roll(a, (1, -9), (0, 1)),
    ),
    "joins": lambda x, v, a: (
        np.concatenate([x, [1], v]), np.stack([x, 2 * x], -1), np.hstack([a, a]), np.vstack([a, v]), np.dstack([a, a]),
    ),
    "more joins": lambda x, a, s: (
        np.column_stack([x, a]), np.append(x, x[0]), np.block([[s, s], [s.T, np.eye(len(s))]]),
    ),
    "splits": lambda a, p: (
        *np.split(a, 2, 1), *np.array_split(a, 3), *np.hsplit(a, [1]), *np.vsplit(a, [2, 5]), *np.unstack(p, axis=1),
    ),
    "repeats": lambda v, a, c: (np.tile(v, (2, 3)), a.repeat(2, 0), np.repeat(v, len(a)), np.repeat(c, [2, 0, 1])),
    "pads": lambda a, v: (
        np.pad(a, 1), np.pad(a, ((1, 0), (2, 3)), constant_values=(v[0], 2)), np.pad(a, {1: 2}, "edge"),
    ),
    "wide pads": lambda v: (
        tuple(np.pad(v, width, mode) for mode in ("reflect", "symmetric", "wrap") for width in (2, (9, 1)))
    ),
    "triangles": lambda a, s, v: (
        np.tril(a), np.triu(a, -1), np.diag(v, -1), np.diag(s) * v, s[np.triu_indices(len(s), 1)],
        s[np.tril_indices(len(s))],
    ),
    "diagonals": lambda t, s: (t.diagonal(1), t.trace(), np.trace(t, -1, 1, 2), s[np.diag_indices(len(s))]),
    "windows": lambda x, a: (
        sliding_window_view(x, 3).mean(-1), sliding_window_view(a, (2, 3)), np.diff(a, 2, 0), np.diff(x, prepend=0),
    ),
    "takes": lambda a, v, ids: (
        np.take_along_axis(a, ids[:, None], 1), a.take(ids, 1), np.take(v, ids * 3, mode="wrap"), a[np.ix_(ids, ids)],
    ),
    "fills": lambda x, z: (
        np.zeros((2, len(x))), np.ones(x.shape, int), np.full(x.size, z), np.empty(len(x)) * 0 > 1, np.ones_like(x),
        np.full_like(x, z),
    ),
    "grids": lambda x, v: (
        np.eye(len(x), len(v), 1), np.identity(len(v)), np.tri(len(v)), *np.meshgrid(x, v), np.indices((2, len(v))),
        np.fromfunction(np.hypot, v.shape * 2),
    ),
    "ranges": lambda x, z: (
        np.arange(len(x)) * x, np.arange(len(x), 0, -2), np.linspace(0, 1, len(x)), np.linspace(z, x, 3, False),
        np.logspace(0, z, len(x)),
    ),
    "arrays": lambda x, z: (
        np.array([[z, 1], [x[0], -z]]), np.asarray([x, x * x]), np.asanyarray(x), np.ascontiguousarray(z), np.copy(x),
        np.astype(x * 9, "int8"),
    ),
    "constants": lambda x, ids, c: (
        np.exp(x[:, None] * NODES) @ WEIGHTS, TABLE[ids], TABLE[ids, 1] * x, c * [1, 2, 4], c[0] * TABLE,
    ),
    "measures": lambda a: (
        a * np.size(a) / np.shape(a)[1] + np.ndim(a) + np.isscalar(a) + np.iterable(a)
        + np.isrealobj(a) - np.iscomplexobj(a) + np.result_type(a, 1).itemsize
    ),
    "products": lambda a, b, v, x: (
        a.dot(b), np.dot(x, a), np.outer(x, v), np.inner(a, a), np.vdot(a, a), np.linalg.multi_dot([x, a, b]),
        np.kron(v, b),
    ),
    "stacked products": lambda t, b, v, s: (
        np.tensordot(t, b), np.dot(t.mT, b), np.vecdot(t, t), np.matvec(t.mT, v), np.vecmat(v, t),
        np.linalg.matrix_power(s, 3),
    ),
    "array API products": lambda s, v, c: (
        np.linalg.matmul(s, v), np.linalg.outer(v, v), np.linalg.vecdot(s, v), np.linalg.cross(c, c[::-1]),
        np.linalg.vector_norm(s),
    ),
    "einsum": lambda a, b, s, t, v: (
        np.einsum("ij,jk", a, b), np.einsum("ii->i", s), np.einsum("...jk,jk->...", t, b),
        np.einsum("ij,jk,kl,l->i", a, s, s, v), np.einsum(s, [0, 0]),
    ),
    "cross": lambda p, c: (np.cross(p, c), np.cross(p.T, p.T[::-1], axis=0)),
    "convolve": lambda x, v: (
        *(np.convolve(*pair, mode) for pair in ((x, v), (v, x)) for mode in ("full", "same", "valid")),
        np.convolve(x, [1, 2, 1]),
    ),
    "correlate": lambda x, v: (
        np.correlate(x, v), np.correlate(x, v, "same"), np.correlate(v, x, "same"), np.correlate(v, x, "full"),
    ),
    "signals": lambda a, x, v: (
        *(f(a, TABLE, mode, "symm") for f in (signal.convolve2d, signal.correlate2d) for mode in ("full", "same")),
        signal.convolve2d(a, a[:2, :3], "valid"), signal.convolve(x, v, "same"), signal.correlate(x, v, "same"),
    ),
    "image filters": lambda a, v: (
        ndimage.convolve(a, TABLE), ndimage.correlate(a, TABLE, mode="mirror"), ndimage.sobel(a, 0, mode="wrap"),
        ndimage.convolve1d(a, v, 0, mode="constant", cval=2), ndimage.correlate1d(a, v), ndimage.laplace(a),
    ),
    "blurs": lambda a, x: (
        ndimage.gaussian_filter(a, (1.5, 0.4)), ndimage.gaussian_filter1d(x, 1, order=1, mode="nearest"),
        ndimage.uniform_filter(a, 2), ndimage.uniform_filter1d(x, 3),
    ),
    "distances": lambda a, s: (
        *(distance.cdist(a, s, metric) for metric in ("euclidean", "sqeuclidean", "cosine", "chebyshev")),
        distance.squareform(distance.pdist(a)),
    ),
    "statistics": lambda a, x, y: (
        *np.histogram(x, 3), np.histogram(x, NODES, weights=y)[0], np.histogram(a, 4, (-1, 2), True)[0],
        stats.zscore(a), stats.entropy(a * a), stats.entropy(x * x, y * y, 2),
    ),
    "positions": lambda x, a: (
        a[np.where(x > 0)[0]].sum(0), a[np.nonzero(a < 0)].sum(), np.flatnonzero(a > 0).sum(), np.r_[0, x, 1],
        np.c_[x, a], x[: int(len(x) / 2)], x[math.ceil(len(x) / 4) :], np.vectorize(np.hypot)(x, 2),
    ),
    "norms": lambda a: (
        np.linalg.norm(a), *(np.linalg.norm(a, order, 1, True) for order in (None, 0, 1, 3, np.inf)),
        np.linalg.norm(a, 1),
    ),
    "singular values": lambda a: (np.linalg.norm(a, 2), np.linalg.svdvals(a), np.linalg.svd(a, compute_uv=False)),
    "polynomials": lambda x, v, c: (np.polyval(c, x), np.polyval(v, x), np.polyval([1, -2], x), np.vander(c, 3) @ c),
    "series": lambda x: (
        np.polynomial.polynomial.polyval(x, NODES), np.polynomial.chebyshev.chebval(x, NODES),
        np.polynomial.legendre.legval(x, NODES),
    ),
    "interp": lambda x, v: (np.interp(x, NODES, WEIGHTS), np.interp(x, np.sort(v), v, -1, x[0])),
    "totals": lambda a: (
        a.sum(0, keepdims=True), np.prod(a, 1), a.max(where=a < 0, initial=-9), np.amin(a, (0, 1)), np.amax(a),
        a.min(0), np.ptp(a, 0), a.sum(where=a > 0),
    ),
    "moments": lambda a, v: (
        a.mean(1), a.std(0, ddof=1), a.var(where=a > -1), np.average(a, 1, v * v), np.cov(a), np.corrcoef(a.T),
    ),
    "truths": lambda a: (
        (a > 1).any(0), np.all(a > -1, 1), np.count_nonzero(a > 0), np.allclose(a, a + 1e-9), np.isclose(a, a[0]),
    ),
    "extremes": lambda a: (
        a.argmax(), a.argmin(0), np.argmax(a > 0, 1, keepdims=True), *np.unravel_index(a.argmin(), a.shape),
    ),
    "nan totals": lambda gaps: (
        np.nansum(gaps, 0), np.nanprod(gaps), np.nanmean(gaps, 0), np.nanvar(gaps), np.nanstd(gaps, 0),
        np.nancumsum(gaps, 1),
    ),
    "nan extremes": lambda gaps: (
        np.nanmax(gaps, 1), np.nanmin(gaps), np.nanargmax(gaps, 0), np.nanargmin(gaps), gaps.argmax(1),
        np.nan_to_num(gaps, nan=2), np.fmax(gaps, 0), np.fmin(1, gaps),
    ),
    "running": lambda a, x: (
        a.cumsum(), np.cumsum(a > 0, 0, float), np.cumulative_sum(x, include_initial=True), np.maximum.accumulate(a),
    ),
    "ufunc methods": lambda a, x, v: (
        np.add.reduce(a), np.logaddexp.reduce(a, 1), np.subtract.outer(x, v), np.add.reduceat(a, [0, 2, 2, 5]),
        np.maximum.reduceat(x, [1, 3]),
    ),
    "calculus": lambda a, x, y: (np.trapezoid(y, x), np.trapezoid(a, dx=0.5, axis=0), *np.gradient(a, 0.1)),
    "bincount": lambda x, v, bins: (np.bincount(bins, minlength=len(v)), np.bincount(bins % 3, x, 4) * 1.0),
    "sorts": lambda a, x, ids: (
        np.sort(a), np.sort(a, None), a.argsort(0), np.argsort(ids, stable=True), np.partition(x, 2)[2],
        x.argpartition(-1)[-1],
    ),
    "sorts with nan": lambda gaps: (np.argsort(gaps, 0, stable=True), np.median(gaps, 1)),
    "quantiles": lambda a, x: (np.median(a, 0), np.quantile(x, [0.1, 0.75]), np.percentile(a, 30, keepdims=True)),
    "searches": lambda a, v, ids, bins: (
        np.sort(v).searchsorted(a), np.searchsorted(np.sort(ids), bins, "right"), np.digitize(a, NODES),
        np.isin(ids, bins[:3]),
    ),
    "choices": lambda x, y, bins: (
        np.where(x > 0, y, 1), np.select([x > 1, x < 0], [x, y], 2), x.clip(0, 1), np.choose(bins, [x, y, 1, 2]),
        np.piecewise(x, [x < 0], [np.sin, 3]),
    ),
    "elementwise": lambda x, y: (
        x.round(1), np.around(y), np.conj(np.real(x).conj()), np.fmod(x, y), np.float_power(abs(x), y),
        np.heaviside(x, 0), np.sinc(x), np.logaddexp2(x, y), np.logaddexp(0, x),
    ),
    "operators": lambda x, y: (
        np.power(x, 2), np.positive(x), *np.divmod(x, y), np.less(x, y), np.less_equal(x, y), np.equal(x, y),
        np.not_equal(x, y), np.greater(x, y), np.greater_equal(x, y),
    ),
    "signs": lambda x: (np.signbit(x), np.isposinf(x), np.isneginf(x)),
    "python": lambda x, a: (
        x * float(x[0]) / math.sqrt(len(x)) * math.log(len(x), 2), x[: int(min(len(x), 3))], max(x) + max(x[0], 0),
        sum(a), x * np.float32(len(x)),
    ),
    "softmax": lambda a, v: (
        special.softmax(a), special.log_softmax(a, 1), special.logsumexp(a, 0),
        *special.logsumexp(a, 1, v, return_sign=True), special.logsumexp(a[a > 0]),
    ),
    "densities": lambda x, y, z: (
        stats.norm.logpdf(x, y, 2), stats.t(z * z + 1, scale=2).cdf(x),
        stats.gamma.logpdf(x * x, a=3, scale=np.exp(y)).sum(),
    ),
}  # fmt: skip
if hasattr(np, "top_k"):  # NumPy 2.6
    CASES["top k"] = lambda a, x: (*np.top_k(a, 2), *np.top_k(x, 3, mode="smallest"), np.sort(x, descending=True))
