"""Comparisons that several test files share."""

import numpy as np

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-6, "float64": 1e-13}


def is_float(dtype):
    return np.dtype(dtype).name in TOLERANCE


def assert_same_bits(got, expected):
    """Equal dtypes, shapes, values and signs of zero. All NaNs are alike."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if is_float(got.dtype):
        got, expected = got.astype(float), expected.astype(float)
        np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))
    np.testing.assert_array_equal(got, expected)


def assert_close(got, expected, factor=1, scale=0):
    """Within the rounding of `got`'s dtype, relative to the expected value or to `scale`."""
    assert got.shape == np.shape(expected)
    tolerance = factor * TOLERANCE[got.dtype.name]
    with np.errstate(over="ignore"):
        rounded = np.asarray(expected).astype(got.dtype).astype(float)
    least = {"float16": 1e-7, "float64": 1e-307}.get(got.dtype.name, 1e-37)
    np.testing.assert_allclose(got.astype(float), rounded, rtol=tolerance, atol=tolerance * scale + least)


def sum_to(array, shape):
    """Undo a broadcast."""
    array = array.sum(axis=tuple(range(array.ndim - len(shape))))
    return array.sum(axis=tuple(i for i, extent in enumerate(shape) if extent == 1), keepdims=True)


def central_difference(function, args, index, step=1e-5):
    """Each element's slope in one argument, to fourth order."""

    def at(move):
        return function(*args[:index], args[index] + move * step, *args[index + 1 :])

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)
