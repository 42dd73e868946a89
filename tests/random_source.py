"""Random Python functions, as source text, for comparing what they give on arrays with what `defop` makes of them.

They use exact arithmetic alone, so the results must have the same bits.
"""

import random

import numpy as np

_DTYPES = ["float32", "float64", "float32", "float64", "int8", "int32", "int64", "uint16", "bool"]
_VALUES = [-7.5, -2, -0.0, 0, 0.3, 1, 2, 3, 100]
_NUMBERS = ["0", "1", "2", "-3", "7", "True", "0.1", "-0.0", "2.5", "1e30", "np.float32(0.1)", "np.int16(3)"]
_ARITHMETIC = ["+", "-", "*", "/", "//", "%"]
_COMPARISONS = ["<", "<=", "==", "!=", ">", ">="]
_FORMS = [
    "-{}", "+{}", "abs({})", "{} ** 2", "np.floor({} * 0.5)", "np.minimum({}, {}) + 1", "np.where({}, {}, {})",
    "np.clip({}, -2, 5)", "divmod({}, {})[1]", "({} > 0) & ({} < 3)", "~np.greater({}, 1)", "np.sign({})",
    "sum([{}, {}, {}])", "np.select([{} > 0], [{}], 4)", "np.square({})",
]  # fmt: skip
# Python answers these for each element by itself, so a tracer must be right or refuse.
_BRANCHES = ["{} if {} == {} else {}", "{} and {}", "{} or {}", "not {}", "{} in (0, 2)", "max({}, {})"]
_OF_INDICES = [
    "i", "n", "(n - 1 - i)", "(i // 2)", "(i % 3)", "(2.0 ** -i)", "(2 ** i)", "((i + 1) ** -1)", "(i > 1)",
    "(i == n - 1)", "(i / n)", "(i << 1)", "(n >> 1)", "((-1) ** i)", "(i * i)", "(n ** 0.5)",
]  # fmt: skip
_ELEMENTS = ["x[i]", "y[i]", "x[n - 1 - i]", "y[(i + 1) % n]"]


def compute_in_python(shape, element):
    return np.array([element(i) for i in range(shape[0])])


class Source:
    """A function of two arrays. A line that Python itself fails on is left out."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.dtypes = self._random.choices(_DTYPES, k=2)
        draws = (np.array(self._random.choices(_VALUES, k=12)) for _ in "xy")
        self.args = [(abs(x) if own[0] == "u" else x).astype(own) for x, own in zip(draws, self.dtypes, strict=True)]
        self._lines, self._results = ["n, x, y = x.shape[0] if by_element else None, x.copy(), y.copy()"], ["x", "y"]
        self._is_by_element = False

    @property
    def text(self):
        body = "".join(f"    {line}\n" for line in [*self._lines, f"return {', '.join(self._results)}"])
        return f"by_element = {self._is_by_element}\ndef update(a, b):\n    a -= b\ndef function(x, y):\n{body}"

    def function(self, compute):
        namespace = {"np": np, "compute": compute}
        exec(self.text, namespace)
        return namespace["function"]

    @np.errstate(all="ignore")
    def in_python(self):
        return self.function(compute_in_python)(*self.args)

    def _try(self, line, *results):
        self._lines.append(line)
        self._results += results
        try:
            is_real = all(result.dtype.kind in "biuf" and result.ndim for result in self.in_python())
        except (TypeError, ValueError, ArithmeticError, AttributeError):
            is_real = False
        if not is_real:
            del self._lines[-1], self._results[len(self._results) - len(results) :]

    def _expression(self, leaves, depth, forms=_FORMS):
        if depth == 0:
            return self._random.choice(leaves)
        infix = f"{{}} {self._random.choice(_ARITHMETIC * 2 + _COMPARISONS)} {{}}"
        form = self._random.choice([self._random.choice(forms), infix])
        operands = [self._expression(leaves, depth - 1, forms)]
        while len(operands) < form.count("{}"):
            other = self._expression(leaves, self._random.choice([0, depth - 1]), forms)
            operands.append(self._random.choice(_NUMBERS) if self._random.random() < 0.25 else other)
        if form is infix:
            self._random.shuffle(operands)
        return f"({form.format(*(f'({operand})' for operand in operands))})"

    def on_arrays(self):
        """Assignments, aliases, casts and updates in place."""
        for number in range(8):
            other, value = self._random.choice(self._results), self._expression(self._results, 2)
            if self._random.random() < 0.3:
                in_place = f"{other} {self._random.choice(_ARITHMETIC)}= {value}"
                self._try(self._random.choice([in_place, f"update({other}, {value})"]))
            else:
                cast = f"np.where({value} > 2, 2.5, 1).astype({other}.dtype)"
                self._try(f"v{number} = {self._random.choice([other, cast, value, value])}", f"v{number}")
        return self

    def by_element(self):
        """Elements, indices and sizes together, with Python's own branches in some."""
        self._is_by_element, forms = True, _FORMS + _BRANCHES * (self._random.random() < 0.15)
        for number in range(4):
            value = self._expression(_ELEMENTS * 3 + _OF_INDICES, 3, forms)
            self._try(f"v{number} = compute(x.shape, lambda i: x[i] * {value})", f"v{number}")
        return self
