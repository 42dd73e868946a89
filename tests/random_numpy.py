"""Random programs of NumPy's array functions. `python -m tests.random_numpy FIRST COUNT` checks many on the CPU."""

import re
import sys
import warnings
from collections import Counter

import numpy as np

import tvmop

USUAL = {"n": 5, "m": 4, "k": 3}
SIZES = [USUAL, {"n": 9, "m": 18, "k": 2}, *({**USUAL, name: size} for name in USUAL for size in (0, 1))]
LARGE = {"n": 230, "m": 140, "k": 3}  # such a call is compiled for its sizes
SHAPES = {"a": "nm", "b": "mk", "x": "n", "w": "m", "ids": "n"}
DTYPES = {"a": "float64", "b": "float64", "x": "float64", "w": "float32", "ids": "int32"}

# U and V are arrays, A and B axes of U, K a key for U, S a small integer, P a positive one and F a flag.
STEPS = """
U[K]; U[K]; U[K]; U[K]; U.T; np.moveaxis(U, A, B); U.swapaxes(A, B); np.flip(U, A); np.expand_dims(U, A)
U.reshape(-1); U.reshape(U.shape[::-1]); U.reshape(len(U), -1); U.ravel().reshape(U.shape); U[None].squeeze(0)
np.broadcast_to(U, (P, *U.shape)); np.broadcast_arrays(U[..., None], V.ravel())[0]
np.concatenate([U, U[K]], A); np.concatenate([U, V], None); np.stack([U, -U], A); np.array_split(U, P, A)[-1]
np.split(U, [S], A)[1]; np.tile(U, P); np.repeat(U, P, A); np.roll(U, S, A); np.roll(U, S); np.tril(U, S); np.triu(U, S)
np.pad(U, (P, 0)); np.pad(U, P, "edge"); np.pad(U, (1, P), "reflect"); np.pad(U, P, "wrap"); np.diff(U, axis=A)
np.lib.stride_tricks.sliding_window_view(U, P, A); np.take_along_axis(U, np.argsort(-U, A, stable=True), A)
np.take(U, ids, A, mode="wrap"); np.diagonal(U, S); np.diag(U, S); np.array([U, U * 2]); np.full_like(U, S) + U
U + V; U * V; U[K] - U[K]; np.sin(U * 1.0); U * np.arange(U.shape[-1]); U * np.linspace(0, 1, U.shape[-1]); U > 0.1
np.where(U > 0.2, U, V); U.astype("float32"); (U * 4).astype("int16"); U @ np.eye(U.shape[-1], P, S)
U @ V; np.dot(U, V); np.outer(U, V); np.inner(U, V); np.tensordot(U, U, (A, A)); np.einsum("...i,...i", U, U)
np.convolve(U, V, "same"); np.convolve(U, V, "valid"); np.linalg.norm(U, axis=A); np.polyval([1, S, 2], U)
U.sum(A, keepdims=F); U.mean(A); U.max(A, keepdims=F); U.var(A); U.cumsum(A); (U > 0).any(A); (U > 0).all()
U[U > 0].sum()
U.argmax(A); U.argmin(); np.count_nonzero(U > 0, A); np.nansum(U, A); np.sort(U, A); np.median(U, A)
np.searchsorted(np.sort(V, None), U + 0.01); np.interp(U, [-1, 0.3, 2], [1, 3, 0]); np.bincount(ids % 4, x, 4) * 1.0
"""
WRITES = """
W[K] = S; W[K] += U[K]; W[K] *= 2; W[W > 0.3] = S; W[ids % len(W)] = U[ids * 0]; W.T[::2] -= 1
np.add.at(W, ids % len(W), U[0])
"""


def _split(text):
    return [step.strip() for step in text.replace("\n", ";").split(";") if step.strip()]


def arguments(random, sizes):
    shapes = {name: [sizes[size] for size in shape] for name, shape in SHAPES.items()}
    return [(random.normal(size=shapes[name]) * (1 + 5 * (name == "ids"))).astype(DTYPES[name]) for name in SHAPES]


class Program:
    """Each step is tried on arrays first, and kept if NumPy takes it."""

    def __init__(self, seed):
        self.random, self.lines = np.random.default_rng(seed), []
        self.names = list(SHAPES)
        while len(self.lines) < 6:
            self._try_step()
        results = self.names[len(SHAPES) :][-3:]
        self.source = self._source(self.lines, f"tuple(np.asarray(v).astype(v.dtype) for v in [{', '.join(results)}])")
        self.function = self._compiled(self.source)
        signature = ",".join(f"({','.join(shape)})" for shape in SHAPES.values())
        self.op = tvmop.defop(f"program{seed}", signature=signature, dtype=[tuple(DTYPES.values())])(self.function)

    @staticmethod
    def _source(lines, returned):
        return "\n    ".join([f"def program({', '.join(SHAPES)}):", *lines, f"return {returned}"])

    @staticmethod
    def _compiled(source):
        exec(source, namespace := {"np": np})
        return namespace["program"]

    def _values(self, lines, sizes):
        with warnings.catch_warnings(action="ignore"):
            return self._compiled(self._source(lines, "locals()"))(*arguments(np.random.default_rng(0), sizes))

    def _pick(self, options):
        return options[self.random.integers(len(options))]

    def _key(self, rank):
        def bound():
            return self._pick(["", "", *map(str, range(-4, 5))])

        def part():
            step = self._pick(["", "", "", ":2", ":-1", ":-2", ":3"])
            return self._pick([f"{bound()}:{bound()}{step}"] * 5 + [":", "0", "-1", "1", "[0, -1]", "None", "ids % 2"])

        parts = [part() for _ in range(self.random.integers(1, rank + 1) if rank else 0)]
        return ", ".join(["...", *parts] if not parts or self.random.random() < 0.25 else parts)

    def _try_step(self):
        name, first = f"v{len(self.lines)}", self._pick(self.names[-2:] + self.names[-1:] * 2 + self.names)
        rank = np.ndim(self._values(self.lines, USUAL)[first])
        is_write = self.random.random() < 0.2 and rank
        template = (
            "W = U.copy(); seen = W[K]; " + self._pick(_split(WRITES))
            if is_write
            else "W = " + self._pick(_split(STEPS))
        )
        key, axis = self._key(rank), self.random.integers(-rank, max(rank, 1))
        fillers = {
            "U": lambda: first, "V": lambda: self._pick(self.names), "W": lambda: name,
            "K": lambda: key if self.random.random() < 0.6 else self._key(rank),
            "A": lambda: str(axis), "B": lambda: self._pick(["0", "-1"]),
            "S": lambda: str(self.random.integers(-3, 4)), "P": lambda: str(self.random.integers(1, 4)),
            "F": lambda: self._pick(["True", "False"]),
        }  # fmt: skip
        line = re.sub(r"(?<![\w.])[UVWKABSPF]\b", lambda found: fillers[found[0]](), template)
        line += f"; {name} = seen" * bool(is_write and self.random.random() < 0.3)
        try:
            found = [self._values([*self.lines, line], sizes)[name] for sizes in SIZES[:2]]
        except (ValueError, IndexError, TypeError):
            return
        if all(np.ndim(own) < 5 and np.size(own) < 20_000 for own in found):
            self.lines.append(line)
            self.names.append(name)

    def is_modest(self):
        """Whether its arrays stay small enough for a call at LARGE sizes."""
        return all(np.size(own) < 1500 for own in self._values(self.lines, SIZES[1]).values())

    def check(self, run, sizes=SIZES):
        """`run` calls a method of the op. Returns how many calls agreed, and how many were refused."""
        tally = Counter()
        for own in sizes:
            args = arguments(np.random.default_rng(1), own)
            try:
                with warnings.catch_warnings(action="ignore"):
                    expected = self.function(*args)
            except (ValueError, IndexError, ZeroDivisionError):
                continue
            try:
                found = run("__call__", *args)
            except ValueError as error:
                assert "must broadcast" in str(error) or "must be equal" in str(error), (own, error)
                tally["refused"] += 1
                continue
            for got, wanted in zip(found, expected, strict=True):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), own
                scale = np.max(abs(wanted * 1.0), initial=1, where=np.isfinite(wanted))
                np.testing.assert_allclose(got, wanted, 0, 3e-5 * scale, err_msg=str(own))
            tally["values"] += 1
            tally["gradients"] += self._check_gradient(run, args, expected)
        return tally

    def _check_gradient(self, run, args, results):
        """Along one direction, against differences of NumPy's own results where two steps agree on them."""
        random, floats = np.random.default_rng(2), [k for k, y in enumerate(results) if y.dtype.kind == "f"]
        if not floats or not all(np.isfinite(results[k]).all() for k in floats):
            return False
        grads = [random.normal(size=y.shape).astype(y.dtype) if y.dtype.kind == "f" else None for y in results]
        moves = [random.normal(size=x.shape) if x.dtype == "float64" else 0 for x in args]

        def slope(step):
            with warnings.catch_warnings(action="ignore"):
                ends = [
                    self.function(
                        *(x + sign * step * move if np.ndim(move) else x for x, move in zip(args, moves, strict=True))
                    )
                    for sign in (1, -1)
                ]
            return sum(np.sum((ends[0][k] * 1.0 - ends[1][k]) * grads[k]) for k in floats) / (2 * step)

        expected, rougher = slope(1e-6), slope(1e-3)
        if not abs(expected - rougher) <= 1e-3 * (1 + abs(expected)):
            return False
        found = zip(run("vjp", tuple(grads), *args), moves, strict=True)
        got = sum(np.sum(gradient * move) for gradient, move in found if np.ndim(move))
        assert abs(got - expected) <= 3e-3 * (1 + abs(expected)), ([x.shape for x in args], got, expected)
        return True


if __name__ == "__main__":
    total = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        program = Program(seed)
        try:
            total += program.check(
                lambda method, *args, op=program.op: getattr(op, method)(*args),
                SIZES + [LARGE] * (seed % 4 == 0 and program.is_modest()),
            )
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:400]}\n{program.source}", flush=True)
    print(dict(total))
