"""The words that random programs use, as tvmop means them and as plain PyTorch does."""

import functools
import math
import operator

import numpy as np
import torch
from tvm import te

import tvmop
from tvmop import ops

_MAX_POINTS = 2_000_000
_REDUCERS = {
    "sum": te.sum, "max": te.max, "min": te.min,
    "prod": te.comm_reducer(lambda a, b: a * b, lambda dtype: te.const(1, dtype)),
}  # fmt: skip
_IDENTITIES = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


class Unsuitable(Exception):
    """The reference cannot run at these sizes."""


def _reduce_in_te(combiner, ranges, term):
    axes = [te.reduce_axis(bounds) for bounds in ranges]
    return _REDUCERS[combiner](term(*axes), axis=axes)


TVMOP = {
    "compute": te.compute, "reduce": _reduce_in_te, "scatter_add": tvmop.scatter_add, "at": operator.getitem,
    "where": np.where, "every": te.all, "clip": np.clip, "number": lambda index: index,
    "sin": np.sin, "tanh": np.tanh, "maximum": np.maximum,
    "total": ops.sum, "logsumexp": ops.logsumexp, "softmax": ops.softmax, "matmul": ops.matmul,
}  # fmt: skip


def _floats(value):
    return torch.as_tensor(value, dtype=torch.float64)


class Reference:
    """Computes all the elements of a stage at once. Each loop's index is an array with a new leading axis."""

    def __init__(self):
        self._lengths = []  # of the loops that are open, outermost first

    def words(self):
        return {
            "compute": self.compute, "reduce": self.reduce, "scatter_add": self.scatter_add, "at": self.at,
            "where": lambda test, a, b: torch.where(torch.as_tensor(test), _floats(a), _floats(b)),
            "every": lambda *tests: functools.reduce(operator.and_, map(torch.as_tensor, tests)),
            "clip": lambda index, low, high: torch.as_tensor(index).clamp(low, high), "number": _floats,
            "sin": lambda x: _floats(x).sin(), "tanh": lambda x: _floats(x).tanh(),
            "maximum": lambda a, b: torch.maximum(_floats(a), _floats(b)),
            "total": torch.sum, "matmul": torch.matmul, "logsumexp": self.logsumexp,
            "softmax": lambda x, axis: (x - self.logsumexp(x, axis).unsqueeze(axis)).exp(),
        }  # fmt: skip

    def _in_loops(self, ranges, body):
        """`body` at every point, with the innermost loop as the first axis."""
        outer, positions = list(self._lengths), []
        for start, stop in ranges:
            positions.append(torch.arange(start, max(start, stop)).reshape([-1] + [1] * len(self._lengths)))
            self._lengths.append(len(positions[-1]))
        shape = self._lengths[::-1]
        if math.prod(max(1, length) for length in shape) > _MAX_POINTS:
            raise Unsuitable
        found = body(*positions)
        self._lengths = outer
        return [part.expand(shape) for part in found]

    def compute(self, shape, element, name=None):
        (values,) = self._in_loops([(0, n) for n in shape], lambda *at: [_floats(element(*at))])
        return values.permute(tuple(reversed(range(len(shape)))))

    def reduce(self, combiner, ranges, term):
        """Bounds that depend on outer loops become a mask on the rectangle around them."""
        bounds = [torch.broadcast_tensors(*map(torch.as_tensor, pair)) for pair in ranges]

        def masked(*at):
            values = _floats(term(*at))
            for position, (start, stop) in zip(at, bounds, strict=True):
                values = torch.where((start <= position) & (position < stop), values, _IDENTITIES[combiner])
            return [values]

        around = [(int(start.min()), int(stop.max())) if start.numel() else (0, 0) for start, stop in bounds]
        terms = self._in_loops(around, masked)[0].flatten(0, len(ranges) - 1)
        if not len(terms):
            return terms.sum(0) + _IDENTITIES[combiner]
        return {"sum": terms.sum, "prod": terms.prod, "max": terms.amax, "min": terms.amin}[combiner](0)

    def scatter_add(self, shape, values, position):
        if not math.prod(shape) or min(shape) < 0 or math.prod(shape) > _MAX_POINTS:
            raise Unsuitable
        *places, terms = self._in_loops(
            [(0, n) for n in values.shape], lambda *at: [*map(torch.as_tensor, position(*at)), self.at(values, at)]
        )
        return torch.zeros(shape, dtype=torch.float64).index_put(places, terms, accumulate=True)

    @staticmethod
    def at(tensor, positions):
        """Outside the tensor it is some element, which a guard then discards."""
        positions = list(map(torch.as_tensor, positions))
        if not tensor.numel():
            return tensor.sum().expand(torch.broadcast_shapes(*(position.shape for position in positions)))
        return tensor[tuple(position.clamp(0, n - 1) for position, n in zip(positions, tensor.shape, strict=True))]

    @staticmethod
    def logsumexp(x, axis):
        if not x.numel():
            raise Unsuitable
        return x.logsumexp(axis)
