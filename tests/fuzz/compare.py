"""Runs one seed's program through tvmop and through PyTorch, on several shapes and layouts."""

from collections import Counter
from contextlib import nullcontext
from random import Random

import numpy as np
import torch

import tvmop
from tests.fuzz import vocabulary
from tests.fuzz.classes import taken_for_large
from tests.fuzz.programs import Writer
from tests.fuzz.schedules import RandomSchedule
from tests.fuzz.vocabulary import Reference, Unsuitable

_SMALL, _LARGE = (0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 33), (65, 97, 257, 1025, 4099)
_MIDDLING = 31, 32, 33, 49, 70
_SANE = 1e25
_TOLERANCE = {"float32": 1e-2, "float64": 1e-8}  # of the largest element
_CALLS, _LARGE_CALLS = 8, 2


class Case:
    """`mode` is what it compares besides values: "vjp", "jvp", "second" or, under a "schedule", nothing.

    "fused" and "backward" compare the vjp under schedules: of the fuser's kernels, and of the backward's stages.
    "large" is one of the first three, with each call taken for a large one of any class.
    """

    def __init__(self, seed, mode=None):
        self.random, self.numbers, self.tally = Random(seed), np.random.default_rng(seed), Counter()
        drawn = self.random.choice(["schedule", "schedule", "vjp", "vjp", "jvp", "second"])
        self.mode, self.dtype = mode or drawn, self.random.choice(["float64", "float64", "float64", "float32"])
        self.is_large = mode == "large"
        if self.is_large:
            self.mode = self.random.choice(["vjp", "vjp", "vjp", "jvp", "second"])
        self.program = Writer(self.random, schedulable=self.mode == "schedule").program()
        self.schedule, self.shapes = RandomSchedule(seed, fused=self.mode == "fused"), None

    def __str__(self):
        heading = f"{self.mode} of {self.dtype} {self.program.signature}, last called on {self.shapes}"
        return "\n".join([heading, self.program.source, self.schedule.steps])

    def run(self):
        """Raises AssertionError where the two differ, and DefinitionError if tvmop refuses the program."""
        program = self.program
        dtypes = (self.dtype,) * len(program.arguments) + ("int64",) * bool(program.lookup)
        op = tvmop.defop(signature=program.signature, dtype=[dtypes])(self._function(vocabulary.TVMOP))
        if self.mode in ("schedule", "fused"):
            op.schedule("cpu", fused=self.schedule.fused)(self.schedule)
        if self.mode in ("backward", "fused"):
            op.gradient.schedule("cpu", fused=self.schedule.fused)(self.schedule)
        for _ in range(_LARGE_CALLS if self.is_large else _CALLS):
            try:
                with taken_for_large(self.random) if self.is_large else nullcontext():
                    self._call(op)
            except Unsuitable:
                self.tally["skipped calls"] += 1

    def _function(self, words):
        namespace = dict(words)
        exec(self.program.source, namespace)
        return namespace["fuzzed"]

    def _call(self, op):
        sizes = {name: self.random.choice(_SMALL) for name in "mnp"}
        if self.random.random() < 0.3:
            sizes[self.random.choice("mnp")] = self.random.choice(_LARGE)
        if self.is_large:
            sizes = {name: size or 6 for name, size in sizes.items()}
            sizes |= {
                name: self.random.choice(_MIDDLING)
                for name in "mnp"
                if self.random.random() < 0.15 and sizes[name] < 65
            }
        arrays, ranks = self._arguments(sizes)
        tensors = [
            torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays[: len(self.program.arguments)]
        ]
        expected = self._reference([*tensors, *map(torch.tensor, arrays[len(tensors) :])], ranks)
        arrays = list(map(self._laid_out, arrays))
        self.shapes = [(x.shape, x.strides) for x in arrays]
        try:
            results = op(*arrays)
        except IndexError:
            if min(sizes.values()) > 1:
                raise
            raise Unsuitable from None  # nothing can be read from an empty tensor, even with a clipped index
        try:
            self._compare("value", results, expected)
        except AssertionError:
            self._require_well_conditioned(arrays, ranks, expected)
            raise
        self._compare("repeated value", op(*arrays), expected)
        if self.mode != "schedule":
            self._derivatives(op, arrays, results, tensors, expected)

    def _require_well_conditioned(self, arrays, ranks, expected):
        """A program such as sin(sum(x) ** 2) magnifies the rounding of a sum beyond any tolerance."""
        if any((abs(y) > _SANE).any() for y in expected):  # its small elements may be differences of such
            raise Unsuitable
        nudge = 1 + 16 * float(np.finfo(self.dtype).eps)
        nudged = [torch.tensor(x.astype(float) * nudge if x.dtype.kind == "f" else x.copy()) for x in arrays]
        try:
            self._compare("nudged value", [y.numpy() for y in self._reference(nudged, ranks)], expected)
        except AssertionError:
            raise Unsuitable from None

    def _arguments(self, sizes):
        """The arrays, whose leading axes broadcast, and the ranks of their cores."""
        program, batch = self.program, self.random.choice([(), (), (), (2,), (3, 2), (11,)])

        def shape_of(argument):
            if np.prod(core := [sizes[name] for name in argument.shape]) > 300_000:
                raise Unsuitable
            leading = [self.random.choice([n, n, 1]) for n in batch[self.random.choice([0, 0, 1]) :]]
            return (*leading, *core)

        arrays = [self._draw(shape_of(argument)) for argument in program.arguments]
        if program.lookup:
            arrays.append(self.numbers.integers(0, max(1, sizes[program.bound]), shape_of(program.lookup)))
        return arrays, [len(x.shape) for x in (*program.arguments, program.lookup) if x]

    def _draw(self, shape):
        return np.asarray(self.numbers.uniform(-1, 1, shape), self.dtype)

    def _laid_out(self, array):
        """The same values, perhaps transposed, reversed or spread out in memory."""
        if not array.ndim or self.random.random() < 0.4:
            return array
        order = self.random.sample(range(array.ndim), array.ndim)
        steps = [self.random.choice([1, 1, 1, -1, 2]) for _ in order]
        room = np.full(
            [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], 99, array.dtype
        )
        view = room[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
        view[...] = array
        return view

    def _reference(self, tensors, ranks):
        cores = [x.shape[x.ndim - rank :] for x, rank in zip(tensors, ranks, strict=True)]
        batch = np.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(tensors, ranks, strict=True)))
        whole = [x.expand(*batch, *core) if batch else x for x, core in zip(tensors, cores, strict=True)]
        try:
            items = [self._function(Reference().words())(*(x[at] for x in whole)) for at in np.ndindex(batch)]
        except (ZeroDivisionError, RuntimeError) as error:
            if "ZeroDivision" not in repr(error):  # an index modulo an empty size
                raise
            raise Unsuitable from None
        return [torch.stack(parts).reshape((*batch, *parts[0].shape)) for parts in zip(*items, strict=True)]

    def _derivatives(self, op, arrays, results, tensors, expected):
        count = len(tensors)
        grads = tuple(self._laid_out(self._draw(y.shape)) for y in expected)
        weights = [torch.tensor(grad.copy(), dtype=torch.float64, requires_grad=True) for grad in grads]
        gradients = _pull_back(expected, weights, tensors)
        self._compare("vjp", op.vjp(grads, *arrays)[:count], gradients)
        one = self.random.randrange(count)
        self._compare("vjp for one", [op.vjp(grads, *arrays, wrt=[one], output=results)[one]], [gradients[one]])
        values, found = op.value_and_vjp(grads, *arrays)
        self._compare("value_and_vjp", [*values, *found[:count]], [*expected, *gradients])
        if self.mode in ("vjp", "fused", "backward"):
            return
        tangents = tuple(self._laid_out(self._draw(x.shape)) for x in tensors)
        second = _pull_back(gradients, [torch.tensor(t.copy()) for t in tangents], [*weights, *tensors])
        if self.mode == "jvp":  # a gradient is linear in the weights, and its slope there is the tangent
            padding = (None,) * (len(arrays) - count)
            self._compare("jvp", op.jvp(tuple(arrays), tangents + padding)[1], second[: len(weights)])
        else:
            self._compare("second derivative", op.gradient.vjp(tangents, *grads, *arrays)[: len(second)], second)

    def _compare(self, what, found, expected):
        for number, (got, wanted) in enumerate(zip(found, expected, strict=True)):
            wanted, label = wanted.detach().numpy(), f"{what} {number}"
            assert got.shape == wanted.shape, f"{label} has shape {got.shape}, not {wanted.shape}"
            sane = abs(wanted) < _SANE  # PyTorch lets an untaken branch spoil a gradient
            tolerance = _TOLERANCE[self.dtype] * (1 + abs(wanted[sane]).max(initial=0))
            np.testing.assert_allclose(got[sane], wanted[sane], rtol=0, atol=tolerance, err_msg=label)
            self.tally["arrays"] += 1


def _pull_back(results, weights, sources):
    total = sum((y * weight).sum() for y, weight in zip(results, weights, strict=True))
    total = total + sum(0 * (x * x).sum() for x in sources)  # so that each has a gradient, and that has one too
    return torch.autograd.grad(total, sources, create_graph=True)
