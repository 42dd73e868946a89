"""Floor division and its remainder, with NumPy's results to the bit."""

import numpy as np

from tvmop.language.value import Value, instruction, rare, where
from tvmop.vmath.bits import copysign, floor, fma, has, is_finite, precision


def _truncated_remainder(a: Value, b: Value) -> Value:
    """C's fmod. While the quotient is an exact whole number, one fused step gives it; otherwise libm does."""
    quotient = floor(abs(a) / abs(b))
    rest = fma(-quotient, abs(b), abs(a))
    quick = copysign(where(rest < 0, rest + abs(b), rest), a)
    exact = (quotient < 2.0 ** precision(a)) & is_finite(b) & has("fma")
    return rare(~exact, instruction("rem", a, b), quick)


def _float_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    rest = _truncated_remainder(a, b)
    wraps = (rest != 0) & ((b < 0) != (rest < 0))
    ratio = (a - rest) / b
    ratio = where(wraps, ratio - 1, ratio)
    whole = where(ratio - floor(ratio) > 0.5, floor(ratio) + 1, floor(ratio))
    quotient = where(b == 0, a / b, where(ratio != 0, whole, copysign(0.0, a / b)))
    return quotient, where(wraps, rest + b, where(rest == 0, copysign(0.0, b), rest))


def _integer_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    """Division by 0 gives 0, and the lowest integer over -1 wraps. The hardware, which would trap, sees neither."""
    divisor = where((b == 0) | (b == -1), 1, b)
    if a.dtype.itemsize <= 4:  # exact in floats, and no CPU divides vectors of integers
        wide = np.float32 if a.dtype.itemsize <= 2 else np.float64
        quotient = floor(a.astype(wide) / divisor.astype(wide)).astype(a.dtype)
    else:
        quotient = instruction("div", a, divisor)
        quotient = where((quotient * divisor != a) & ((a < 0) != (divisor < 0)), quotient - 1, quotient)
    return where(b == 0, 0, where(b == -1, -a, quotient)), a - quotient * divisor


def floor_divmod(a: Value, b: Value) -> tuple[Value, Value]:
    return _float_divmod(a, b) if a.is_float else _integer_divmod(a, b)
