"""Products, convolutions and norms."""

from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import pairwise
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays.elements import (
    Array,
    agreed,
    aligned,
    array,
    at,
    cast,
    common_dtype,
    conformed,
    holding,
    sizes_of,
    summed,
    tabulated,
)
from tvmop.frontend.lowerings.joining import stack
from tvmop.frontend.lowerings.shapes import diagonal, expand_dims, moveaxis, ravel
from tvmop.frontend.lowerings.table import borrow, lowers
from tvmop.ir.scalars.indices import index, literal
from tvmop.ir.scalars.value import Value
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import conditions
from tvmop.ir.tensors.tensor import as_tensor, model_of

borrow(__name__, "np.linalg.matrix_power")
_NAMED_SIZE = 256  # what one counts as, in choosing the order of a product


class _Term(NamedTuple):
    values: Array
    labels: Sequence[Hashable]  # for each axis


def _lengths(terms: Sequence[_Term]) -> dict[Hashable, Value]:
    columns: dict[Hashable, list[Value]] = {}
    for term in terms:
        for label, size in zip(term.labels, sizes_of(term.values), strict=True):
            columns.setdefault(label, []).append(size)
    return {label: index(*conditions.broadcast(*((size.node,) for size in own))) for label, own in columns.items()}


def _contracted(terms: Sequence[_Term], kept: Sequence[Hashable], dtype: str, lengths: dict[Hashable, Value]) -> _Term:
    """One stage, which sums the terms' product over the labels that are not kept."""
    own = dict.fromkeys(label for term in terms for label in term.labels)
    inner = [label for label in own if label not in kept]

    def factor(term: _Term, place: dict[Hashable, Value]) -> Value:
        pairs = zip(term.labels, as_tensor(term.values).shape, strict=True)
        return cast(at(term.values, [0 if conditions.stretches(n) else place[label] for label, n in pairs]), dtype)

    def element(*outer: Value) -> Value:
        def product(*point: Value) -> Value:
            place = dict(zip([*kept, *inner], [*outer, *point], strict=True))
            return reduce(Value.__mul__, (factor(term, place) for term in terms))

        return summed([lengths[label] for label in inner], product)

    return _Term(tabulated("product", [lengths[label] for label in kept], element), kept)


def _product(terms: Sequence[_Term], kept: Sequence[Hashable]) -> Array:
    """Two at a time, in the order that NumPy finds cheapest."""
    terms, lengths, dtype = list(terms), _lengths(terms), common_dtype(term.values for term in terms)
    for chosen in _order(terms, kept, lengths):
        pair = [terms.pop(position) for position in sorted(chosen, reverse=True)][::-1]
        needed = [*kept, *(label for term in terms for label in term.labels)]
        own = dict.fromkeys(label for term in pair for label in term.labels if label in needed)
        terms.append(_contracted(pair, list(own) if terms else kept, dtype, lengths))
    return terms[0].values


def _order(terms: Sequence[_Term], kept: Sequence[Hashable], lengths: dict[Hashable, Value]) -> Sequence[Sequence[int]]:
    if len(terms) < 3:
        return [range(len(terms))]
    numbers, guesses = (
        {label: k for k, label in enumerate(lengths)},
        {label: literal(n.node) or _NAMED_SIZE for label, n in lengths.items()},
    )
    operands = [
        part
        for term in terms
        for part in (
            np.broadcast_to(False, [guesses[own] for own in term.labels]),
            [numbers[own] for own in term.labels],
        )
    ]
    search = "optimal" if len(terms) < 6 else "greedy"
    return np.einsum_path(*operands, [numbers[label] for label in kept], optimize=(search, 2**62))[0][1:]


@lowers("np.einsum")
def _einsum(*operands: Any, dtype: Any = None, optimize: Any = False) -> Array:
    subscripts, arrays = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_lists(operands)
    inputs, arrow, output = subscripts.replace(" ", "").replace("...", "*").partition("->")
    if len(texts := inputs.split(",")) != len(arrays) or not set(inputs + output) <= {*ascii_letters, *"*,"}:
        raise DefinitionError(f"{subscripts!r} must have letters for each of {len(arrays)} operands")
    values = [array(x) if dtype is None else array(x).astype(dtype) for x in arrays]
    terms = [_Term(x, _labels(text, x.ndim)) for x, text in zip(values, texts, strict=True)]
    leading = max(sum(isinstance(label, int) for label in term.labels) for term in terms)
    if not arrow:
        output = "*" + "".join(sorted(letter for letter in set(inputs) - {*"*,"} if inputs.count(letter) == 1))
    kept = _labels(output, len(output.replace("*", "")) + leading)
    if len(set(kept)) < len(kept) or not set(kept) <= {label for term in terms for label in term.labels}:
        raise DefinitionError(f"each letter after the arrow of {subscripts!r} must be there once, and before it too")
    is_a_view = len(terms) == 1 and set(terms[0].labels) == set(kept)
    found = _rearranged(terms[0], kept) if is_a_view else _product(terms, kept)
    return found if dtype is None else found.astype(dtype)


def _rearranged(term: _Term, kept: Sequence[Hashable]) -> Array:
    """With nothing to sum, NumPy's is a view."""
    x, labels = term.values, list(term.labels)
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        first, second = [d for d, label in enumerate(labels) if label == twice][:2]
        agreed([sizes_of(x)[first], sizes_of(x)[second]], "the axes of one letter must have one size")
        x = diagonal(x, 0, first, second, is_writable=True)
        labels = [*(label for d, label in enumerate(labels) if d not in (first, second)), twice]
    return np.transpose(x, [labels.index(label) for label in kept])


def _from_lists(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def text(labels: Sequence[Any]) -> str:
        return "".join("..." if label is ... else ascii_letters.swapcase()[label] for label in labels)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[: len(operands) // 2 * 2 : 2]


def _labels(text: str, rank: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from the end."""
    before, star, after = text.partition("*")
    spare = rank - len(before) - len(after)
    if spare < 0 or (spare and not star) or "*" in after:
        raise DefinitionError(f"{text.replace('*', '...')!r} does not fit an array of {rank} axes")
    return [*before, *range(-spare, 0), *after]


@lowers("np.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = array(a), array(b)
    first, second = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    pairs = dict(zip(normalize_axis_tuple(second, y.ndim), normalize_axis_tuple(first, x.ndim), strict=True))
    for d, e in pairs.items():
        agreed([sizes_of(x)[e], sizes_of(y)[d]], "the axes that a product sums over must have one size")
    labels = range(x.ndim), [pairs.get(d, x.ndim + d) for d in range(y.ndim)]
    kept = [label for own in labels for label in own if label not in pairs.values()]
    return _product([_Term(x, labels[0]), _Term(y, labels[1])], kept)


@lowers("np.matmul np.linalg.matmul")
def matmul(a: Any, b: Any, /) -> Array:
    x, y = array(a), array(b)
    if not (x.ndim and y.ndim):
        raise DefinitionError("a matrix product takes no scalars: use *")
    left, right = list(as_tensor(x).shape), list(as_tensor(y).shape)
    inner = agreed(map(index, (left[-1], right[-2:][0])), "the axes that a product sums over must have one size")
    left[-1] = right[-min(2, y.ndim)] = inner.node
    leading = conditions.broadcast(tuple(left[:-2]), tuple(right[:-2]))
    operands = (
        aligned(conformed(as_tensor(own), shape), leading, min(2, own.ndim)) for own, shape in ((x, left), (y, right))
    )
    return builtin("matmul")(*map(holding, operands, map(model_of, (x, y))))


@lowers("np.dot")
def dot(a: Any, b: Any) -> Array:
    if not (np.ndim(a) and np.ndim(b)):
        return array(a) * array(b)
    return tensordot(a, b, (-1, -min(2, np.ndim(b))))


@lowers("np.linalg.multi_dot")
def _multi_dot(arrays: Sequence[Any]) -> Array:
    terms = [_Term(x, [k, k + 1] if x.ndim == 2 else [max(k, 1)]) for k, x in enumerate(map(array, arrays))]
    for left, right in pairwise(terms):
        agreed([sizes_of(left.values)[-1], sizes_of(right.values)[0]], "neighbours must have a size in common")
    return _product(terms, [end for end in (0, len(terms)) if end in (*terms[0].labels, *terms[-1].labels)])


@lowers("np.inner")
def _inner(a: Any, b: Any, /) -> Array:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)


@lowers("np.vdot")
def _vdot(a: Any, b: Any, /) -> Array:
    return dot(ravel(a), ravel(b))


@lowers("np.outer np.linalg.outer")
def _outer(a: Any, b: Any) -> Array:
    return ravel(a)[:, None] * ravel(b)


@lowers("np.kron")
def _kron(a: Any, b: Any) -> Array:
    rank = max(np.ndim(a), np.ndim(b))
    x, y = (array(own)[(*[None] * (rank - np.ndim(own)), ...)] for own in (a, b))
    product = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return product.reshape([m * n for m, n in zip(sizes_of(x), sizes_of(y), strict=True)])


@lowers("np.vecdot np.linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    return matmul(moveaxis(x1, axis, -1)[..., None, :], moveaxis(x2, axis, -1)[..., None])[..., 0, 0]


@lowers("np.matvec")
def _matvec(x1: Any, x2: Any, /) -> Array:
    return matmul(x1, array(x2)[..., None])[..., 0]


@lowers("np.vecmat")
def _vecmat(x1: Any, x2: Any, /) -> Array:
    return matmul(array(x1)[..., None, :], x2)[..., 0, :]


@lowers("np.trace")
def _trace(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


@lowers("np.cross np.linalg.cross")
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    agreed([index(3), sizes_of(x)[-1], sizes_of(y)[-1]], "the vectors of a cross product must have 3 elements")
    parts = [x[..., (i + 1) % 3] * y[..., (i + 2) % 3] - x[..., (i + 2) % 3] * y[..., (i + 1) % 3] for i in range(3)]
    return stack(parts, axisc)


@lowers("np.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:  # noqa: A002
    """Where it is 0 its gradient is 0, as in PyTorch, so that a point's distance from itself spoils nothing."""
    values = x if hasattr(type(x), "__tvmop_selects__") else array(x)
    values = values if values.dtype.kind in "fV" else values.astype(float).copy()
    axes = normalize_axis_tuple(range(values.ndim) if axis is None else axis, values.ndim)
    options: dict[str, Any] = {"axis": axes, "keepdims": keepdims}
    if (ord is None and (axis is None or len(axes) < 3)) or (ord, len(axes)) in (("fro", 2), (2, 1)):
        total = np.sum(values * values, **options)
        return np.where(total == 0, 0, np.sqrt(total))
    if len(axes) == 2:
        found = _matrix_norm(moveaxis(values, axes, (-2, -1)), ord)
        return np.expand_dims(found, axes) if keepdims else found
    if len(axes) != 1 or isinstance(ord, str):
        raise DefinitionError(f"there is no norm with ord={ord!r} over {len(axes)} axes")
    if ord in (np.inf, -np.inf):
        return np.max(abs(values), **options, initial=0) if ord > 0 else np.min(abs(values), **options)
    if ord in (0, 1):
        return np.sum(abs(values) if ord else (values != 0).astype(values.dtype), **options)
    total = np.sum(abs(values) ** ord, **options)
    return np.where((total == 0) & (ord > 0), 0, total ** (1 / ord))


def _matrix_norm(x: Array, order: Any) -> Array:
    if order == "nuc":
        return builtin("svdvals")(x).sum(-1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise DefinitionError(f"there is no norm of a matrix with ord={order!r}")
    totals = builtin("svdvals")(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return totals.max(-1, initial=0) if order > 0 else totals.min(-1)


@lowers("np.linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: int | None = None, keepdims: bool = False, ord: Any = 2) -> Array:  # noqa: A002
    found = norm(ravel(x) if axis is None else x, ord, axis, keepdims)
    return found.reshape((1,) * np.ndim(x)) if axis is None and keepdims else found


@lowers("np.linalg.svdvals")
def _svdvals(x: Any, /) -> Array:
    return builtin("svdvals")(array(x))


@lowers("np.linalg.svd")
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv and full_matrices:
        agreed(sizes_of(array(a))[-2:], "without full_matrices=False, the sides of the matrix must be equal")
    return builtin("svd")(array(a)) if compute_uv else _svdvals(a)
