"""The fitted polynomials, constants and tables in coefficients.json, which scripts/fit_coefficients.py writes."""

import json
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from tvmop.language.value import Value, lift
from tvmop.vmath.bits import fma
from tvmop.vmath.doubleword import DoubleWord

_DATA = json.loads(Path(__file__).with_name("coefficients.json").read_text())
TABLES: dict[str, list[float]] = _DATA["tables"]
PI, LN2, LN10, DIGAMMA_ROOT, HALF_LOG_2PI = (
    Fraction(_DATA["constants"][name]) for name in ("pi", "ln2", "ln10", "digamma_root", "half_log_2pi")
)


def coefficients(name: str, like: Value) -> list[float]:
    """Lowest power first."""
    return _DATA["polynomials"][name][like.node.dtype]["coefficients"]


def polynomial(name: str, x: Value) -> Value:
    return evaluate(coefficients(name, x), _centred(name, x))


def precise_polynomial(name: str, x: Value) -> DoubleWord:
    """The constant term, and the rest: their sum is left for the caller to round."""
    first, *rest = coefficients(name, x)
    t, residue = _centred(name, x), _DATA["polynomials"][name][x.node.dtype]["residue"]
    return DoubleWord(lift(first, x.node.dtype), fma(t, evaluate(rest, t), residue))


def _centred(name: str, x: Value) -> Value:
    centre = _DATA["polynomials"][name]["centre"]
    return x - centre if centre else x


def evaluate(terms: Sequence[Any], t: Value) -> Value:
    """Horner's rule. The high terms of a long polynomial, whose rounding matters little, form two shorter chains."""
    if len(terms) > 9:
        square = t * t
        terms = [*terms[:3], fma(_horner(terms[4::2], square), t, _horner(terms[3::2], square))]
    return _horner(terms, t)


def _horner(terms: Sequence[Any], t: Value) -> Value:
    total = lift(terms[-1], t.node.dtype)
    for term in reversed(terms[:-1]):
        total = fma(total, t, term)
    return total
