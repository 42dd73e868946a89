"""Running sums, maxima and minima, which take one pass along their dimension, and their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvmop.ir.scalars.indices import index, new_axis
from tvmop.ir.scalars.value import Value, where
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.routine import Routine
from tvmop.ir.tensors.statements import Builder
from tvmop.ir.tensors.tensor import Tensor
from tvmop.ir.tensors.totals import Carry

COMBINERS = ("sum", "max", "min", "peak")


@dataclass(frozen=True)
class Scan(Routine):
    """Each element combines the first operand's up to it. With a second operand, only those since that last changed."""

    running: str = "sum"
    dimension: int = -1  # counted from the end
    is_reversed: bool = False


def scan(
    name: str, combiner: str, values: Tensor, dimension: int, *, is_reversed: bool = False, runs: Tensor | None = None
) -> Tensor:
    """A sum is carried in twice the precision, so its error does not grow with its length."""
    operands, axes = (values, runs) if runs else (values,), list(map(new_axis, values.shape))
    result, step = Tensor(name, values.shape, values.dtype, frozenset()), axes.pop(dimension)

    def at(owner: Tensor, steps: Value) -> Value:
        position = values.sizes[dimension] - 1 - steps if is_reversed else steps
        return owner[[*axes[: dimension % values.ndim], position, *axes[dimension % values.ndim :]]]

    builder, carry = Builder(), Carry(combiner, values.dtype, is_wide=True)
    words = list(map(builder.variable, carry.start))
    with builder.block("for", step):
        held = [word.value for word in words]
        if runs:
            now, before = at(runs, index(step)), at(runs, index(step) - 1)
            goes_on = (index(step) > 0) & ((now == before) | ((now != now) & (before != before)))
            held = [where(goes_on, old, start) for old, start in zip(held, carry.start, strict=True)]
        following = carry.add(held, at(values, index(step)))
        for word, new in zip(words, following, strict=True):
            word.value = new
        builder.write(at(result, index(step)).node, carry.total(following))
    source = Scan(
        name, tuple(axes), tuple(builder.blocks[0]), (result,), 1, tensor.batch_of(operands), operands=operands,
        running=combiner, dimension=dimension % values.ndim - values.ndim, is_reversed=is_reversed,
    )  # fmt: skip
    return source.outputs[0]


def _changes(owner: Tensor, point: Sequence[Value], dimension: int) -> Value:
    """Whether an element differs from the one before it. NaNs are alike."""
    dimension %= owner.ndim
    now, before = owner[point], owner[(*point[:dimension], point[dimension] - 1, *point[dimension + 1 :])]
    return where(point[dimension] > 0, (now != before) & ((now == now) | (before == before)), True)


def _shared_runs(name: str, a: Tensor, b: Tensor, dimension: int) -> Tensor:
    """It changes wherever either of two tensors does."""
    starts = tensor.compute(a.shape, lambda *i: (_changes(a, i, dimension) | _changes(b, i, dimension)).astype("int64"))
    return scan(name, "sum", starts, dimension)


def gradient(owner: Tensor, grad: Tensor) -> Tensor:
    """Of a scan's first operand. The elements that tie for a running maximum share each of its gradients evenly."""
    own, name = owner.source, f"d_{owner.name}"
    values, *runs = own.operands

    within = next(iter(runs), None)
    if own.running != "sum":
        within = _shared_runs(name, owner, runs[0], own.dimension) if runs else owner

    def summed(terms: Tensor, *, is_reversed: bool) -> Tensor:
        return scan(name, "sum", terms, own.dimension, is_reversed=is_reversed, runs=within)

    if own.running == "sum":
        return summed(grad, is_reversed=not own.is_reversed)
    wins = tensor.compute(owner.shape, lambda *i: (values[i] == owner[i]) | (values[i] != values[i]), name)
    ties = summed(
        tensor.compute(owner.shape, lambda *i: wins[i].astype(owner.dtype), name), is_reversed=own.is_reversed
    )
    shares = summed(tensor.compute(owner.shape, lambda *i: grad[i] / ties[i], name), is_reversed=not own.is_reversed)
    return tensor.compute(owner.shape, lambda *i: where(wins[i], shares[i], 0), name)
