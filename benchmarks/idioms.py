"""Everyday NumPy, with the decorator and without it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse, special, stats

import tvmop
from examples.index_expressions import csr_matvec
from tvmop.tools.benchmark import race


def jacobi(u):
    new = u.copy()
    new[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
    new[0], new[:, -1] = 0, 1
    return new


def causal_attention(x, weights):
    length = len(x)
    queries, keys, values = (part.reshape(length, 4, -1).swapaxes(0, 1) for part in np.split(x @ weights / 16, 3, -1))
    scores = np.where(np.tri(length, dtype=bool), queries @ keys.mT / 8, -np.inf)
    return (special.softmax(scores, axis=-1) @ values).swapaxes(0, 1).reshape(length, -1)


def added_at(x, ids):
    np.add.at(totals := np.zeros(1000, x.dtype), ids, x)
    return totals


def assigned_at(x, ids):
    out = np.zeros_like(x)
    out[ids] = x
    return out


def pair_energy(x):
    return (1 / np.linalg.norm(x[:, None] - x, axis=-1)[np.triu_indices(len(x), 1)]).sum()


# Each has a function, its signature, and for each argument a shape of floats, or a length and a bound of integers.
MILLION, SQUARE = [(10**6,)], [(1000, 1000)]
IDIOMS = {
    "Jacobi step, by assignment": (jacobi, "(h,w)", SQUARE),
    "Laplacian, by `roll`": (lambda u: sum(np.roll(u, k, d) for k in (1, -1) for d in (0, 1)) - 4 * u, "(h,w)", SQUARE),
    "2 x 2 pooling, by `reshape`": (lambda u: u.reshape(len(u) // 2, 2, -1, 2).max((1, 3)), "(h,w)", SQUARE),
    "Causal attention, 4 heads": (causal_attention, "(t,d),(d,e)", [(512, 256), (256, 768)]),
    "Pair energy, by `triu_indices`": (pair_energy, "(n,3)", [(1000, 3)]),
    "`convolve`, 31 taps": (lambda x, v: np.convolve(x, v, "same"), "(n),(m)", [*MILLION, (31,)]),
    "`stats.gamma.logpdf`, summed": (lambda x: stats.gamma.logpdf(abs(x), 2.5, scale=2).sum(), "(n)", MILLION),
    "`nanstd`": (lambda u: np.nanstd(u, 0), "(h,w)", SQUARE),
    "`interp`, 1,000 knots": (lambda x, v: np.interp(x, np.sort(v), v), "(n),(m)", [*MILLION, (1000,)]),
    "`add.at`": (added_at, "(n),(n)", [*MILLION, [10**6, 1000]]),
    "`out[ids] = x`": (assigned_at, "(n),(n)", [*MILLION, [10**6, 10**6]]),
    "`argmax` of rows": (lambda u: u.argmax(1), "(h,w)", SQUARE),
    "`argsort`": (lambda x: x.argsort(stable=True), "(n)", MILLION),
    "`sort`": (lambda x: np.sort(x), "(n)", MILLION),
    "`sort`, rows of 1,000": (lambda u: np.sort(u), "(h,w)", SQUARE),
    "`sort`, rows of 16": (lambda u: np.sort(u), "(h,w)", [(50_000, 16)]),
}


def _line(label, op, plain, arrays):
    result = op(*arrays)
    if not np.allclose(result, plain(), 1e-3, 1e-3):
        raise SystemExit(f"{label}: tvmop disagrees with NumPy")
    calls = {"plain": plain, "op": partial(op, *arrays)}
    if result.dtype.kind == "f":
        calls["both"] = partial(op.value_and_vjp, np.ones_like(result), *arrays)
    times = {name: f"{seconds * 1e3:.3g}" for name, seconds in race(calls).items()}
    ratio = float(times["plain"]) / float(times["op"])
    return f"| {label} | {times['op']} | {times['plain']} | {ratio:.2f} | {times.get('both', '')} |"


def lines() -> Iterator[str]:
    random = np.random.default_rng(0)
    yield "| Function | tvmop, ms | NumPy or SciPy, ms | Ratio | With its backward, ms |\n|---|---|---|---|---|"
    for label, (function, signature, shapes) in IDIOMS.items():
        arrays = [
            random.integers(own[1], size=own[0]) if isinstance(own, list) else random.standard_normal(own, "float32")
            for own in shapes
        ]
        op = tvmop.defop("idiom", signature=signature, dtype=[tuple(x.dtype for x in arrays)])(function)
        yield _line(label, op, partial(function, *arrays), arrays)
    matrix = sparse.random_array((10**5, 10**5), density=2e-4, format="csr", dtype="float32", rng=random)
    x = random.standard_normal(10**5, "float32")
    yield _line("CSR product, in `te`", csr_matvec, lambda: matrix @ x, [matrix.data, matrix.indices, matrix.indptr, x])
