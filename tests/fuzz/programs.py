"""Random definitions, as Python source. Sizes, indices and values are all text."""

from itertools import count
from typing import NamedTuple


class Tensor(NamedTuple):
    name: str
    shape: tuple[str, ...]


class Loop(NamedTuple):
    index: str
    length: str


class Program(NamedTuple):
    source: str
    signature: str
    arguments: list[Tensor]  # of floats
    lookup: Tensor | None  # a last argument, of integers
    bound: str  # the size that those lie below


def _tuple(parts):
    return f"({''.join(f'{part}, ' for part in parts).rstrip()})"


class Writer:
    def __init__(self, random, *, schedulable):
        """A program that is `schedulable` has no scatter."""
        self.random, self.schedulable, self.serial = random, schedulable, count()
        ranks = [random.randint(1, 3), *(random.randint(0, 3) for _ in range(random.randint(0, 2)))]
        self.arguments = [
            Tensor(name, tuple(random.choices("mnp", k=r))) for name, r in zip("abc", ranks, strict=False)
        ]
        self.sizes = sorted({size for argument in self.arguments for size in argument.shape})
        self.lookup = Tensor("ids", (random.choice(self.sizes),)) if self.chance(0.3) else None
        self.bound = random.choice(self.sizes)
        self.tensors = list(self.arguments)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def program(self):
        places = {size: f"{x.name}.shape[{d}]" for x in self.arguments for d, size in enumerate(x.shape)}
        lines = [f"{size} = {places[size]}" for size in self.sizes]
        for number in range(self.random.randint(1, 4)):
            text, shape = self.stage(f"t{number}")
            lines.append(f"t{number} = {text}")
            self.tensors.append(Tensor(f"t{number}", tuple(shape)))
        *earlier, last = self.tensors[len(self.arguments) :]
        results = [last, *(tensor for tensor in earlier if self.chance(0.3))]
        inputs = [*self.arguments, *filter(None, [self.lookup])]
        lines.append(f"return {_tuple(result.name for result in results)}")
        source = f"def fuzzed({', '.join(x.name for x in inputs)}):\n" + "".join(f"    {line}\n" for line in lines)
        cores = [x.shape for x in inputs], [[f"{y.name}_{d}" for d in range(len(y.shape))] for y in results]
        signature = "->".join(",".join(f"({','.join(core)})" for core in side) for side in cores)
        return Program(source, signature, self.arguments, self.lookup, self.bound)

    def stage(self, name):
        """The text of a tensor, and its shape."""
        shape = [self.length() for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3))]
        if self.chance(0.2):
            return self.whole_tensors()
        if shape and not self.schedulable and self.chance(0.15):
            values = self.pick(*(tensor for tensor in self.tensors if tensor.shape))
            loops = list(map(Loop, "ijl", values.shape))
            place = _tuple(self.position(length, loops, None) for length in shape)
            return f"scatter_add({_tuple(shape)}, {values.name}, {self.function(loops, place)})", shape
        loops = list(map(Loop, "ijl", shape))
        element = self.reduction(loops) if self.chance(0.5) else self.value(loops, 2)
        return f"compute({_tuple(shape)}, {self.function(loops, element)}, name={name!r})", shape

    def whole_tensors(self):
        name, shape = self.pick(*[tensor for tensor in self.tensors if tensor.shape][-2:])
        axis = self.random.randrange(len(shape))
        factors = [other for other in self.tensors if len(other.shape) == 2 and other.shape[0] == shape[-1]]
        if factors and self.chance(0.5):
            other = self.pick(*factors)
            return f"matmul({name}, {other.name})", (*shape[:-1], other.shape[1])
        if self.chance(0.2):  # enough steps that no one kernel can read them all
            return f"[y := {name}, *[y := y + 0.1 * sin(y) for _ in range({self.pick(3, 50)})]][-1]", shape
        function = self.pick("total", "logsumexp", "softmax")
        return f"{function}({name}, axis={axis})", shape if function == "softmax" else shape[:axis] + shape[axis + 1 :]

    @staticmethod
    def function(loops, body):
        return f"lambda {', '.join(loop.index for loop in loops)}: {body}"

    def length(self):
        n, other = self.pick(*self.sizes), self.pick(*self.sizes)
        if self.chance(0.7):
            return n
        return self.pick(
            f"({n} + 1)", f"(2 * {n})", f"({n} // 2)", f"({n} + {other})", f"({n} * {other})", "1", "3", "9"
        )

    def reduction(self, loops, *, nested=False):
        combiner = self.pick("sum", "sum", "sum", "max", "min", "prod")
        own = [Loop(f"k{next(self.serial)}", self.length()) for _ in range(self.pick(1, 1, 1, 2))]
        ranges = [f"(0, {loop.length}{self.pick(' - 2', *[''] * 9)})" for loop in own]
        if loops and self.chance(0.3):
            i, n = self.pick(*loops)
            own[0] = own[0]._replace(length=n)
            ranges[0] = self.pick(f"(0, {i} + 1)", f"({i} + 1, {n})", f"(0, {n} - {i})", f"(1, {i} - 1)")
        inner = [*loops, *own]
        term = f"{self.element(inner)} * {self.element(inner)}" if self.chance(0.4) else self.value(inner, 1)
        if not nested and self.chance(0.15):
            term = f"{term} * tanh({self.reduction(inner, nested=True)})"
        term = f"1 + 0.1 * sin({term})" if combiner == "prod" else term
        text = f"reduce({combiner!r}, {_tuple(ranges)}, {self.function(own, term)})"
        return f"tanh({text})" if combiner in ("max", "min") else text  # an empty one is infinite

    def value(self, loops, depth):
        if not depth or self.chance(0.15):
            return self.element(loops)
        a = self.reduction(loops) if depth > 1 and self.chance(0.3) else self.value(loops, depth - 1)
        b = self.value(loops, depth - 1)
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"sin({a})", f"tanh({a})", f"maximum({a}, {b})",
            f"where({self.element(loops)} > 0.1234, {a}, {b})",
            f"where({self.offset(loops)} < {self.offset(loops)}, {a}, {b})",
            f"({a} / (1 + number({self.pick(*self.sizes, *(loop.index for loop in loops))})))",
        )  # fmt: skip

    def element(self, loops):
        name, shape = self.tensors[-1] if self.chance(0.5) else self.pick(*self.tensors)
        guards = []
        text = f"at({name}, {_tuple(self.position(length, loops, guards) for length in shape)})"
        return f"where(every({', '.join(guards)}), {text}, {self.pick(0.0, 0.25)})" if guards else text

    def position(self, length, loops, guards):
        """An index below `length`, or one that is so where the tests that it adds to `guards` hold."""
        fitting = [loop.index for loop in loops if loop.length == length]
        if fitting and self.chance(0.8):
            i = self.pick(*fitting)
            return self.pick(i, i, i, i, i, f"{length} - 1 - {i}", f"{i} // 2", f"({i} + 2) % {length}")
        lookups = [f"at(ids, ({loop.index},))" for loop in loops if self.lookup and (loop.length,) == self.lookup.shape]
        if lookups and length == self.bound:
            return self.pick(*lookups)
        index = self.pick(self.offset(loops), *(f"({lookup} - 1)" for lookup in lookups))
        if guards is not None and self.chance(0.7):
            guards += [f"{index} >= 0", f"{index} < {length}"]
            return index
        return self.pick(f"{index} % {length}", f"clip({index}, 0, {length} - 1)")

    def offset(self, loops):
        """An integer of any size or sign."""
        if not loops:
            return f"({self.pick(*self.sizes)} // 2)"
        (i, n), (j, m), c = self.pick(*loops), self.pick(*loops), self.random.randint(1, 3)
        return self.pick(
            f"({i} + {c})", f"({i} - {c})", f"({c} * {i})", f"({i} + {j})", f"({i} - {j})", f"(2 * {i} + {j} - {c})",
            f"({n} - 1 - {i})", f"(({i} - {c}) // 2)", f"({i} % {c + 1})", f"({i} * {m} + {j})", f"({i} * {j})",
        )  # fmt: skip
