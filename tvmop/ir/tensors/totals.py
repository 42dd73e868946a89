"""The arithmetic of a running total: how a term is added to it, and how it is kept in twice the precision."""

from collections.abc import Sequence

from tvmop.format import dtypes
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors.combiners import COMBINE, identity
from tvmop.vmath.bits import fma, is_finite
from tvmop.vmath.doubleword import two_sum


def with_term(combiner: str, total: Value, term: Value) -> Value:
    """A sum of products rounds once per term."""
    if combiner == "sum" and term.is_float and term.node.dtype == total.node.dtype:
        is_negated = term.node.op == "neg"
        bare = term.node.args[0] if is_negated else term.node
        if bare.op == "mul":
            left, right = map(Value, bare.args)
            return fma(-left if is_negated else left, right, total)
        if bare.op == "add" and bare.args[0] is bare.args[1]:  # as in the gradient of a square
            return fma(Value(bare.args[0]), -2.0 if is_negated else 2.0, total)
    return COMBINE[combiner](total, term)


class Carry:
    """The words of a total. A wide sum is one float64 for float32 terms, and a sum with its error for float64."""

    def __init__(self, combiner: str, dtype: str, *, is_wide: bool) -> None:
        self.combiner = combiner
        if is_wide and combiner == "sum" and dtype in dtypes.FLOATS:
            self.start = [lift(0.0)] * (2 if dtype == "float64" else 1)
        else:
            self.start = [identity(combiner, dtype)]

    def add(self, words: Sequence[Value], term: Value) -> list[Value]:
        if len(words) == 1:
            return [with_term(self.combiner, words[0], term)]
        exact = two_sum(words[0], term)
        return [exact.high, words[1] + exact.low]

    @staticmethod
    def total(words: Sequence[Value]) -> Value:
        return words[0] if len(words) == 1 else where(is_finite(words[0]), words[0] + words[1], words[0])
