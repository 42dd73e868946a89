"""Orders a loop nest's statements, and the scalar graphs inside them. Subclasses print them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tvmop.codegen.emitter import Emitter, Names
from tvmop.codegen.specialise import specialise
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Function, Node
from tvmop.ir.tensors.statements import Statement, converted

Leave = Callable[[str], None]
_UNROLLABLE = 64


class NestEmitter(Emitter):
    @abstractmethod
    def for_each(
        self, start: str, stop: str, step: str, before: Callable[[], object]
    ) -> AbstractContextManager[tuple[str, Leave]]:
        """Yields the counter, and what `repeat` yields. `before` prints what runs first, unless the loop is empty."""

    @abstractmethod
    def declare(self, variable: Node) -> str: ...

    @abstractmethod
    def fetch(self, place: Node, args: Sequence[str]) -> str: ...

    @abstractmethod
    def put(self, place: Node, args: Sequence[str], value: str, *, adding: bool) -> None: ...

    def prefetch(self, address: str) -> None:
        raise NotImplementedError

    def bypass(self, place: Node, args: Sequence[str], value: str, condition: str) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def nest(self, statements: Sequence[Statement], features: frozenset[str], *, may_be_long: bool = False) -> None:
        """An entry cuts most work into short pieces. What it cannot cut `may_be_long`, and checks for Ctrl-C."""
        self._may_be_long = may_be_long
        self._variables: dict[Node, str] = {}
        self._statements(
            converted(statements, lambda nodes: specialise(Function((), tuple(nodes)), features).outputs), {}, None
        )

    def compute(self, node: Node, names: Names) -> str:
        return (
            self.fetch(node, [names[arg] for arg in node.args]) if node.op == "fetch" else super().compute(node, names)
        )

    def _statements(self, statements: Sequence[Statement], names: Names, leave: Leave | None) -> None:
        for kind, (first, *rest), body in statements:
            if kind == "for":
                is_short = rest[1].op == "constant" and rest[1].value <= _UNROLLABLE
                self._for(first, self.evaluate(rest, names), body, dict(names), self._may_be_long and not is_short)
            elif kind == "if":
                with self.if_any_lane(*self.evaluate([first], names)):
                    self._statements(body, dict(names), leave)
            elif kind == "prefetch":
                self.prefetch(*self.evaluate([first], names))
            elif kind == "bypass":
                self.bypass(first, self.evaluate(first.args, names), *self.evaluate(rest, names))
            elif kind == "return":
                with self.if_any_lane(*self.evaluate([first], names)):
                    self.finish()
            elif kind == "poll":
                self.allow_interrupt(*self.evaluate([first], names))
            elif kind == "while":
                assert leave is not None
                leave(*self.evaluate([first], names))
            elif kind == "read" and rest[0].op == "variable":
                names[first] = self.read(self._variables[rest[0]], first.dtype)
            elif kind == "read":
                names[first] = self.fetch(rest[0], self.evaluate(rest[0].args, names))
            elif first.op == "variable":
                if first not in self._variables:
                    self._variables[first] = self.declare(first)
                self.assign(self._variables[first], first.dtype, *self.evaluate(rest, names))
            else:
                self.put(first, self.evaluate(first.args, names), *self.evaluate(rest, names), adding=kind == "add")

    def _for(
        self, counter: Node, bounds: Sequence[str], body: Sequence[Statement], names: Names, is_long: bool
    ) -> None:
        start, stop, step = bounds
        with self.for_each(start, stop, step, lambda: self.evaluate(_invariants(body, names), names)) as (
            position,
            leave,
        ):
            if is_long:
                self.allow_interrupt(1)
            self._statements(body, names | {counter: position}, leave)


def _invariants(body: Sequence[Statement], names: Names) -> list[Node]:
    """What the body's own statements compute that is the same at each step. Back ends cannot move loads or branches."""
    roots: list[Node] = []
    for kind, nodes, _ in body:
        place = nodes[kind == "read"] if kind in ("read", "write", "add", "bypass") else None
        roots += [part for node in nodes for part in (node.args if node is place else [node])]
    varying = graph.dependents(roots, (n for n in graph.walk(roots, names) if n.op in ("counter", "result")))
    return [node for node in graph.walk(roots, names, graph.eager_args) if node not in varying and node.args]
