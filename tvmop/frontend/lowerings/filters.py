"""Convolutions and filters, of NumPy, scipy.signal and scipy.ndimage. All are direct sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import sizes
from tvmop.frontend.arrays.elements import Array, array, at, cast, common_dtype, sizes_of, summed, tabulated
from tvmop.frontend.lowerings.joining import pad
from tvmop.frontend.lowerings.shapes import flip, moveaxis
from tvmop.frontend.lowerings.table import lowers
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.indices import greatest, index, least
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors import conditions

# As np.pad calls them.
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_MODES = {"constant": "constant", "reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


@lowers("np.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    return _convolution(np.atleast_1d(array(a)), np.atleast_1d(array(v)), mode, is_correlation=False)


@lowers("np.correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    return _convolution(array(a), array(v)[::-1], mode, is_correlation=True)


def _convolution(x: Array, y: Array, mode: str, *, is_correlation: bool) -> Array:
    """The sum goes over the shorter of the two."""
    if x.ndim != 1 or y.ndim != 1 or mode not in ("full", "same", "valid"):
        raise DefinitionError("it takes two vectors, and the mode 'full', 'same' or 'valid'")
    (n,), (m,), dtype = sizes_of(x), sizes_of(y), common_dtype([x, y])
    conditions.require((n > 0) & (m > 0), "a convolution takes no empty vector")
    short, long = sizes.settled(least(n, m)), sizes.settled(greatest(n, m))
    centre = (short - where(n < m, index(0), index(1)) if is_correlation else short - 1) // 2
    length, offset = {"full": (n + m - 1, index(0)), "same": (long, centre), "valid": (long - short + 1, short - 1)}[
        mode
    ]

    def term(signal: Array, taps: Array, place: Value, step: Value) -> Value:
        k = sizes_of(taps)[0] - 1 - step  # so that the signal is read forwards
        product = cast(at(signal, [place - k]), dtype) * cast(at(taps, [k]), dtype)
        return (
            product
            if mode == "valid"
            else where(indices.inside(place - k, *sizes_of(signal)), product, cast(lift(0), dtype))
        )

    def element(i: Value) -> Value:
        return summed([short], lambda k: where(m <= n, term(x, y, i + offset, k), term(y, x, i + offset, k)))

    return tabulated("convolve", [sizes.settled(length)], element)


def _slid(x: Array, taps: Array, margins: Sequence[tuple[Any, Any]], mode: str, fill: Any, dtype: Any) -> Array:
    """The correlation of `taps` with each window of `x`, once that is padded."""
    if x.ndim != taps.ndim:
        raise DefinitionError("the filter must have as many axes as the array")
    padded = pad(x, margins, mode, constant_values=fill)
    shape = [sizes.settled(n - k + 1) for n, k in zip(sizes_of(padded), sizes_of(taps), strict=True)]

    def element(*point: Value) -> Value:
        def term(*step: Value) -> Value:
            return cast(at(padded, map(Value.__add__, point, step)), dtype) * cast(at(taps, step), dtype)

        return summed(sizes_of(taps), term)

    return tabulated("filter", shape, element)


def _in_signal(x: Array, taps: Array, mode: str, boundary: str, fill: Any, lead: int) -> Array:
    """`lead` is 1 if the longer half of an even filter lies after the centre."""
    if mode not in ("full", "same", "valid") or boundary not in _BOUNDARIES:
        raise DefinitionError(f"the mode must be full, same or valid, and the boundary among {', '.join(_BOUNDARIES)}")
    if mode == "valid":
        fits = indices.every(n >= k for n, k in zip(sizes_of(x), sizes_of(taps), strict=False))
        conditions.require(fits, "in the mode 'valid', the larger array must come first")
    margins = [
        {"full": (k - 1, k - 1), "same": ((k - lead) // 2, (k - 1 + lead) // 2), "valid": (0, 0)}[mode]
        for k in sizes_of(taps)
    ]
    return _slid(x, taps, margins, _BOUNDARIES[boundary], fill, common_dtype([x, taps]))


@lowers("scipy.signal.convolve2d")
def _convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _in_signal(array(in1), flip(in2), mode, boundary, fillvalue, 0)


@lowers("scipy.signal.correlate2d")
def _correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _in_signal(array(in1), array(in2), mode, boundary, fillvalue, 1)


@lowers("scipy.signal.convolve")
def _convolve_signal(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return _convolve2d(in1, in2, mode)


@lowers("scipy.signal.correlate")
def _correlate_signal(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return _convolve2d(in1, flip(in2), mode)


def _in_image(image: Any, taps: Array, mode: str, fill: Any, lead: int) -> Array:
    """The result has the image's dtype, as SciPy's has."""
    x = array(image)
    if mode not in _MODES or x.dtype.kind not in "fV":
        raise DefinitionError(f"it takes an array of floats here, and a mode among {', '.join(_MODES)}")
    margins = [((k - lead) // 2, (k - 1 + lead) // 2) for k in sizes_of(taps)]
    return _slid(x, taps, margins, _MODES[mode], fill, x.dtype)


def _along(weights: Any, axis: int, rank: int) -> Array:
    return moveaxis(array(weights)[(..., *[None] * (rank - 1))], 0, axis)


@lowers("scipy.ndimage.correlate")
def _correlate_image(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0) -> Array:  # noqa: A002
    return _in_image(input, array(weights), mode, cval, 0)


@lowers("scipy.ndimage.convolve")
def _convolve_image(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0) -> Array:  # noqa: A002
    return _in_image(input, flip(weights), mode, cval, 1)


@lowers("scipy.ndimage.correlate1d")
def _correlate1d(image: Any, /, weights: Any, axis: int = -1, **boundary: Any) -> Array:
    return _correlate_image(image, _along(weights, axis, np.ndim(image)), **boundary)


@lowers("scipy.ndimage.convolve1d")
def _convolve1d(image: Any, /, weights: Any, axis: int = -1, **boundary: Any) -> Array:
    return _convolve_image(image, _along(weights, axis, np.ndim(image)), **boundary)


@lowers("scipy.ndimage.gaussian_filter1d")
def _gaussian1d(
    image: Any, /, sigma: float, axis: int = -1, order: int = 0, *, truncate: float = 4, **boundary: Any
) -> Array:
    """The weights are SciPy's own: its response to an impulse."""
    from scipy.ndimage import gaussian_filter1d

    radius = int(truncate * sigma + 0.5)
    weights = gaussian_filter1d(
        np.eye(1, 2 * radius + 1, radius)[0], sigma, order=order, mode="constant", radius=radius
    )
    return _convolve1d(image, weights, axis, **boundary)


def _for_each_axis(image: Any, axes: Any, *options: Any) -> list[Any]:
    chosen = normalize_axis_tuple(range(np.ndim(image)) if axes is None else axes, np.ndim(image))
    return list(zip(chosen, *(np.broadcast_to(own, len(chosen)).tolist() for own in options), strict=True))


@lowers("scipy.ndimage.gaussian_filter")
def _gaussian(image: Any, /, sigma: Any, order: Any = 0, *, axes: Any = None, **options: Any) -> Array:
    for axis, width, derivative in _for_each_axis(image, axes, sigma, order):
        image = _gaussian1d(image, width, axis, derivative, **options) if width else image
    return image.copy()


@lowers("scipy.ndimage.uniform_filter1d")
def _uniform1d(image: Any, /, size: int, axis: int = -1, **boundary: Any) -> Array:
    return _correlate1d(image, np.ones(size), axis, **boundary) / size


@lowers("scipy.ndimage.uniform_filter")
def _uniform(image: Any, /, size: Any = 3, *, axes: Any = None, **boundary: Any) -> Array:
    for axis, width in _for_each_axis(image, axes, size):
        image = _uniform1d(image, width, axis, **boundary)
    return image


@lowers("scipy.ndimage.sobel")
def _sobel(image: Any, /, axis: int = -1, **boundary: Any) -> Array:
    found = _correlate1d(image, [-1, 0, 1], axis, **boundary)
    for other in sorted(set(range(found.ndim)) - {axis % found.ndim}):
        found = _correlate1d(found, [1, 2, 1], other, **boundary)
    return found


@lowers("scipy.ndimage.laplace")
def _laplace(image: Any, /, **boundary: Any) -> Array:
    first, *others = (_correlate1d(image, [1, -2, 1], axis, **boundary) for axis in range(np.ndim(image)))
    return sum(others, first)
