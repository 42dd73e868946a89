"""Machine operations that have no Python operator, and the layout of floats."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tvmop.ir.scalars import graph
from tvmop.ir.scalars.value import Value, instruction, lift, where


def has(feature: str) -> Value:
    """Whether the target has a feature. It is settled at compile time, and a `where` on it costs nothing."""
    return Value(graph.make("feature", "bool", attr=feature))


def on_cuda(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """On a GPU, call NVIDIA's device function instead of the decorated expression."""

    def decorate(expression: Callable[..., Value]) -> Callable[..., Value]:
        return wraps(expression)(
            lambda *args: where(has("cuda"), instruction("device", *args, attr=name), expression(*args))
        )

    return decorate


def like(x: Value, number: float) -> Value:
    return lift(number, x.node.dtype)


def fma(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, rounded once if the machine can, or else twice."""
    return instruction("fma", a, b, c)


def sqrt(x: Value) -> Value:
    return instruction("sqrt", x)


def floor(x: Value) -> Value:
    return instruction("floor", x)


def rint(x: Value) -> Value:
    return instruction("rint", x)


def copysign(magnitude: Any, sign: Any) -> Value:
    return instruction("copysign", magnitude, sign)


def shift_left(x: Value, count: Any) -> Value:
    """`count` must be less than the width, here and in `shift_right`."""
    return instruction("shl", x, count)


def shift_right(x: Value, count: Any) -> Value:
    return instruction("shr", x, count)


def at_most(x: Value, limit: Any) -> Value:
    """One instruction, which keeps a NaN in `x`."""
    return where(limit < x, limit, x)


def at_least(x: Value, limit: Any) -> Value:
    return where(x < limit, limit, x)


def is_finite(x: Value) -> Value:
    return abs(x) < np.inf


def is_odd(x: Value) -> Value:
    """Whether a float that is a whole number is odd."""
    return floor(x * 0.5) != x * 0.5


def precision(x: Value) -> int:
    """The number of stored mantissa bits."""
    return np.finfo(x.dtype).nmant


def by_precision(x: Value, single: Any, double: Any) -> Any:
    return single if x.dtype == np.float32 else double


def bits_of(x: Value) -> Value:
    return x.view(f"int{8 * x.dtype.itemsize}")


def sign_bit(x: Value) -> Value:
    return bits_of(x) < 0


def flip_sign(x: Value, by: Value) -> Value:
    """x, negated if the sign bit of `by` is set."""
    return (bits_of(x) ^ bits_of(copysign(0.0, by))).view(x.dtype)


def lookup(table: np.ndarray, index: Value) -> Value:
    """table[index]. The index must be in range in every lane."""
    return Value(graph.make("lookup", table.dtype.name, index.node, attr=table.tobytes()))


def is_between(x: Value, least: float, beyond: float) -> Value:
    """least <= x < beyond, for positive bounds, in one comparison."""
    unsigned = f"uint{8 * x.dtype.itemsize}"
    start, stop = (int(x.dtype.type(bound).view(unsigned)) for bound in (least, beyond))
    return x.view(unsigned) - start < stop - start


def is_finite_from(x: Value, least: float) -> Value:
    return is_between(x, least, np.inf)


def is_positive_finite(x: Value) -> Value:
    return is_finite_from(x, float(np.finfo(x.dtype).smallest_subnormal))


def shifter(model: Value) -> float:
    """Adding this rounds a small float to a whole number n, and leaves n plus the exponent bias in the last bits."""
    return 1.5 * 2.0 ** precision(model) + np.finfo(model.dtype).maxexp - 1


def power_of_two(n: Value) -> Value:
    """2**n, for a float that is a whole number within the normal range."""
    return from_shifted(n + shifter(n))


def power_of_two_below(x: Value) -> Value:
    """The largest that is at most |x|, for a normal x."""
    return (bits_of(x) & bits_of(like(x, np.inf))).view(x.dtype)


def from_shifted(shifted: Value) -> Value:
    return shift_left(bits_of(shifted), precision(shifted)).view(shifted.dtype)


def small_integer_to_float(n: Value, model: Value, minus: int) -> Value:
    """n - minus, in two instructions on any machine; converting 64-bit integers takes many before AVX-512."""
    base = like(model, 2.0 ** precision(model))
    return (n | base.view(n.dtype)).view(model.dtype) - (base + minus)
