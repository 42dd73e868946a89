"""What is timed. Every built-in op has a row; the rest are layouts, hard inputs and gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from examples.negbin_ops import negbin
from tvmop import ops

SIZE, SQUARE = (1 << 20) + 5, (1021, 1027)
_OF_DISTRIBUTIONS = (
    "gammainc",
    "gammaincc",
    "betainc",
    "philox",
    "random_gamma",
    "random_loggamma",
    "random_gamma_grad",
)
_DOMAINS = {
    (0, 1000): ["lgamma", "digamma", "log", "log2", "log10", "log1p", "sqrt", "rsqrt"],
    (0.01, 20): ["power", "betaln", "xlogy", "xlog1py"],
    (-0.999, 0.999): ["arcsin", "arccos", "arctanh"],
    (0.001, 0.999): ["logit", "ndtri"],
    (1, 100): ["arccosh"],
    (-3, 20): ["erfcx"],
}


class Row(NamedTuple):
    label: str
    op: Any
    arrays: Callable[[str], Sequence[Any]]  # from a dtype
    formula: Callable[..., Any] | None = None  # for the peers, if the op is not built in
    wrt: Sequence[int] = ()
    with_value: bool = True
    dtypes: Sequence[str] = ("float32", "float64")
    keywords: Mapping[str, Any] = {}
    comparable: Callable[[Any], Any] = np.asarray  # what must agree of each result
    peers: Callable[..., dict[str, Any]] | None = None  # more set-ups, from the arrays and, if any, the gradient


def uniform(low: float, high: float, *shapes: Any) -> Callable[[str], list[np.ndarray]]:
    def draw(dtype: str) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        return [random.uniform(low, high, shape).astype(dtype) for shape in shapes]

    return draw


def no_formula(*_: Any) -> Any:
    raise NotImplementedError("this row has peers of its own")


def _op_row(name: str) -> Row:
    op = getattr(ops, name)
    signatures = [variant.inputs for variant in op.interface.variants]
    low, high = next((domain for domain, names in _DOMAINS.items() if name in names), (-8, 8))
    draw = uniform(low, high, *[SIZE] * len(signatures[0]))
    if name == "where":
        return Row(name, op, lambda dtype: [draw(dtype)[0] > 0, *draw(dtype)[1:]])
    if name == "polygamma":
        return Row("polygamma(1, x)", op, lambda dtype: [1, *uniform(0, 1000, SIZE)(dtype)])
    if any("float32" in signature for signature in signatures):
        return Row(name, op, draw)
    if len(signatures) == 1:
        return Row(name, op, lambda _: [x > 0 for x in draw("float32")], dtypes=["bool"])
    return Row(name, op, uniform(0, 30, *[SIZE] * len(signatures[0])), dtypes=["int32"])


def negbin_formula(xp: Any, k: Any, r: Any, p: Any) -> Any:
    return xp.lgamma(k + r) - xp.lgamma(r) - xp.lgamma(k + 1) + r * xp.log(p) + k * xp.log1p(-p)


def negbin_arrays(dtype: str, shape: tuple[int, int] = SQUARE) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    r, p = random.uniform(0.5, 20, shape[1]), random.uniform(0.1, 0.9, shape)
    return [array.astype(dtype) for array in (random.negative_binomial(r, p), r, p)]


def _wide(dtype: str) -> list[np.ndarray]:
    return [10 ** uniform(-30, 30, SIZE)(dtype)[0]]


def _transposed(dtype: str) -> list[np.ndarray]:
    a, b = uniform(-8, 8, SQUARE, SQUARE[::-1])(dtype)
    return [a, b.T]


def rows() -> Iterator[Row]:
    yield from (
        _op_row(name) for name in ops if not getattr(ops, name).interface.forms and name not in _OF_DISTRIBUTIONS
    )
    row, column = SQUARE[1], (SQUARE[0], 1)
    yield Row("negbin, forward + backward", negbin, negbin_arrays, negbin_formula, wrt=[1, 2])
    yield Row("power, forward + backward", ops.power, uniform(0.1, 4, SQUARE, row), wrt=[0, 1])
    yield Row("lgamma.vjp", ops.lgamma, uniform(0, 1000, SIZE), wrt=[0], with_value=False)
    for label, shapes in {
        "row": (SQUARE, row),
        "column": (SQUARE, column),
        "(n, 3) + (3,)": ((SIZE // 3, 3), 3),
    }.items():
        yield Row(f"add, {label}", ops.add, uniform(-8, 8, *shapes))
        yield Row(f"multiply.vjp, {label}", ops.multiply, uniform(-8, 8, *shapes), wrt=[0, 1], with_value=False)
    yield Row("add, transposed", ops.add, _transposed)
    yield Row("add, every other", ops.add, lambda dtype: [x[::2] for x in uniform(-8, 8, 2 * SIZE, 2 * SIZE)(dtype)])
    yield Row("add, other dtypes", ops.add, uniform(0, 50, SIZE, SIZE), dtypes=["float16", "int8", "int64"])
    for size in 10_001, 100_003, 100_000_001:
        yield Row(f"add, {size} elements", ops.add, uniform(-8, 8, size, size))
        yield Row(f"lgamma, {size} elements", ops.lgamma, uniform(0, 1000, size))
    yield Row(
        "lgamma, some NaN",
        ops.lgamma,
        lambda dtype: [np.where(x < 50, np.nan, x) for x in uniform(0, 1000, SIZE)(dtype)],
    )
    yield Row("lgamma, -20 to 20", ops.lgamma, uniform(-20, 20, SIZE))
    yield Row("digamma, 0 to 5", ops.digamma, uniform(0, 5, SIZE))
    yield Row("lgamma, 1e-30 to 1e30", ops.lgamma, _wide)
    yield Row("sin, 1e-30 to 1e30", ops.sin, _wide)
