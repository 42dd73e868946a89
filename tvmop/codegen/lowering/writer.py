"""Writes a nest into a frame. It does for every schedule what s_tir has no good way to say.

A loop stops at the edge of its box, and takes whole vectors before a masked tail. The rows of a tile that lie past the
edge repeat its last. Totals and small caches stay in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from tvmop.codegen.lowering import bounds, caches, nests, prefetch
from tvmop.codegen.lowering.bounds import Edge, key
from tvmop.codegen.lowering.frame import Frame, box_start, lanes_from
from tvmop.codegen.lowering.memory import Memory
from tvmop.codegen.lowering.nests import FALSE, TRUE, Nest, axes_of, leaves, length
from tvmop.codegen.lowering.scopes import Scope
from tvmop.codegen.lowering.totals import Reduction, Totals, lanes_for, reductions
from tvmop.ir.scalars import graph, indices
from tvmop.ir.scalars.graph import Node
from tvmop.ir.scalars.indices import axes_in, from_linear, greatest, index, least
from tvmop.ir.scalars.value import Value, lift, where
from tvmop.ir.tensors.combiners import identity
from tvmop.ir.tensors.interior import Interior
from tvmop.ir.tensors.statements import LOOPS, STEPPING, Statement, flattened, nodes_in
from tvmop.ir.tensors.totals import with_term
from tvmop.schedules.job import BATCH

_BLOCKS = ("block_sum", "wide_block_sum")
_STEPS_PER_POLL = 1 << 14


class Writer:
    def __init__(self, frame: Frame, nest: Nest, *, polls: bool = False, interiors: Sequence[Interior] = ()) -> None:
        """If it `polls`, it now and then returns if the call has been cancelled. A user's loops may be long."""
        self._frame, self._memory, self._polls = frame, Memory(frame), polls
        self._layouts, self._interiors = caches.register_layouts(nest), interiors

    def write(self, nest: Sequence[Statement], scope: Scope) -> None:
        for is_output, group in groupby(nest, lambda s: s.kind == "write" and self._memory.is_result(s.nodes[0].attr)):
            if is_output:  # a block's outputs share one evaluation of its stage
                self._stores(list(group), scope)
                continue
            for statement in group:
                scope = self._statement(statement, scope)

    def _statement(self, statement: Statement, scope: Scope) -> Scope:
        """Returns the scope of the statements that follow it."""
        if statement.kind == "allocate":
            return self._allocate(statement.nodes[0], scope)
        if statement.kind in LOOPS:
            self._loop(statement, scope)
        elif statement.kind == "if":
            self._guard(statement, scope)
        elif statement.kind == "write":
            self._stores([statement], scope)
        elif statement.kind == "reduce":
            place, term, starts = statement.nodes
            if (
                scope.vector is not None
                and scope.tail is None
                and (scope.vector not in axes_in([place]) or self._frame.is_fused)
            ):
                self._memory.prefetch([term], scope)
            self._reduce(statement, self._memory.value(term.args[0], scope), scope.lanes, starts, scope)
        elif statement.kind == "prefetch":
            item, *rows = map(index, self._memory.values(statement.nodes, scope))
            prefetch.small_matrices(
                self._frame, item if BATCH in scope.at else item + self._frame.sized(box_start(0)), rows
            )
        else:
            assert scope.visit is not None
            scope.visit(scope)
        return scope

    def _stores(self, statements: Sequence[Statement], scope: Scope) -> None:
        nodes = [statement.nodes[1] for statement in statements]
        if scope.vector is not None:
            self._memory.prefetch(nodes, scope)
        for statement, value in zip(statements, self._memory.values(nodes, scope), strict=True):
            self._memory.store(statement.nodes[0], value, scope)

    def _allocate(self, element: Node, scope: Scope) -> Scope:
        frame, array = self._frame, element.attr
        if array in self._layouts:
            vector = self._layouts[array]
            registers = caches.Registers(frame, array, None if vector is None else scope.lanes_of(vector, frame.native))
            return scope._replace(caches={**scope.caches, array: registers})
        if caches.fits_the_stack(array) and not frame.is_cuda:
            return scope._replace(caches={**scope.caches, array: caches.Stack(frame, array)})
        return scope

    # Loops

    def _loop(self, loop: Statement, scope: Scope) -> None:
        with self._totalling(loop, scope, is_part=False) as inner:
            if loop.kind == "lanes":
                self._vector(loop, inner)
            elif loop.kind == "unrolled":
                self._unrolled(loop, inner)
            else:  # if the totals were made for this very loop, they are its block's
                self._serial(loop, inner, is_block=loop.kind in _BLOCKS and inner is scope)

    def _vector(self, loop: Statement, scope: Scope) -> None:
        (axis,), count = loop.nodes, scope.lanes_of(loop.nodes[0], self._frame.native)
        is_whole = scope.tail is not None or count == length(axis)
        lanes = lanes_from(
            0 if scope.tail is None else scope.tail, count, None if is_whole else index(indices.extent(axis))
        )
        inner = scope.moved(axis, lanes.positions)._replace(vector=axis, lanes=count, mask=lanes.mask)
        is_joined = any(own.reduction.joined is axis for own in scope.totals.values())
        inner = inner._replace(terms=lanes.mask) if is_joined else inner
        points = graph.find(nodes_in(loop.body), "point")
        if not self._interiors or scope.tail is not None or not points:
            self.write(loop.body, inner)
            return
        ends = [self._memory.point(points[0].args, scope.moved(axis, index(lane))) for lane in (0, count - 1)]
        is_left = lift(True)
        for interior in self._interiors:
            is_inside = indices.every(self._frame.lower(fact, at) for at in ends for fact in interior.facts)
            with self._frame.when(is_left & is_inside):
                self.write(loop.body, inner._replace(interior=interior))
            is_left = is_left & ~is_inside
        with self._frame.when(is_left):
            self.write(loop.body, inner)

    def _unrolled(self, loop: Statement, scope: Scope) -> None:
        (axis,) = loop.nodes
        for step in range(length(axis) or 0):
            self.write(loop.body, scope.moved(axis, index(step))._replace(steps={**scope.steps, axis: step}))

    def _serial(self, loop: Statement, scope: Scope, *, is_block: bool) -> None:
        frame, (axis,) = self._frame, loop.nodes
        edges = [e for e in bounds.edges(loop) if frame.width(self._index(from_linear(e.room), scope).node) == 1]
        count = self._index(bounds.step_count(loop, edges), scope)
        inner = scope._replace(
            positive=scope.positive | {key(edge.room | {axis: -edge.step}) for edge in edges},
            holding=scope.holding | {guard for edge in edges for guard, axes in edge.guards.items() if not axes},
        )
        edge = next((edge for edge in edges if self._has_tail(loop, edge)), None)
        if edge is None:
            self._steps(loop, index(0), count, inner, is_block=is_block)
            return
        room = self._index(from_linear(edge.room), scope)
        room = room if key(edge.room) in scope.positive else greatest(room, 0)
        whole = least(count, bounds.quotient(room, edge.step))
        self._steps(loop, index(0), whole, inner._replace(holding=inner.holding | set(edge.guards)), is_block=is_block)
        if not self._can_narrow(loop, edge, scope):
            self._steps(loop, whole, count, inner, is_block=is_block)
            return
        first, last = whole * edge.step, least(room, count * edge.step)
        for position in self._tail(first, last):
            self.write(loop.body, inner.moved(axis, whole)._replace(tail=position - first))

    def _tail(self, first: Value, last: Value) -> Iterator[Value]:
        """Where each register of a tail starts. Masks are slow, so the last goes back over others' work if it may."""
        frame, start, stop = self._frame, indices.literal(first.node), indices.literal(last.node)
        if start is None or stop is None:
            return frame.loop(first, last, frame.native)
        latest = stop - frame.native if frame.job.may_repeat and stop >= frame.native else stop
        return (index(min(position, latest)) for position in range(start, stop, frame.native))

    def _steps(self, loop: Statement, start: Value, stop: Value, scope: Scope, *, is_block: bool) -> None:
        if (start < stop).node is FALSE:
            return
        if not is_block:
            for position in self._polled(loop, start, stop):
                self.write(loop.body, scope.moved(loop.nodes[0], position))
            return
        with self._frame.when(start < stop), self._totalling(loop, scope, is_part=True) as inner:
            self._steps(loop, start, stop, inner, is_block=False)

    def _polled(self, loop: Statement, start: Value, stop: Value) -> Iterator[Value]:
        """The loop's steps. An innermost one polls between runs of them, which keeps a call out of its body."""
        frame, inner = self._frame, [own for own in flattened(loop.body) if own.kind in STEPPING]
        if not self._polls or any(own.kind != "unrolled" for own in inner):
            yield from frame.loop(start, stop)
            return
        for first in frame.loop(start, stop, _STEPS_PER_POLL):
            last = least(first + _STEPS_PER_POLL, stop)
            frame.add("poll", (last - first).node)
            yield from frame.loop(first, last)

    def _index(self, value: Value, scope: Scope) -> Value:
        return index(self._memory.value(value.node, scope))

    def _has_tail(self, loop: Statement, edge: Edge) -> bool:
        """Whether each step is some whole vectors, of more than a register. Outside a fused stage, one is masked."""
        statements = list(flattened(loop.body))
        vectors, unrolled = (set(axes_of(statements, [kind])) for kind in ("lanes", "unrolled"))
        return edge.step >= self._frame.native + (not self._frame.is_fused) and all(
            vectors.intersection(axes)
            and set(axes) <= vectors | unrolled
            and sum(factor * ((length(axis) or 1) - 1) for axis, factor in axes.items()) < edge.step
            for axes in edge.guards.values()
        )

    def _can_narrow(self, loop: Statement, edge: Edge, scope: Scope) -> bool:
        """Whether the last step can go a register at a time: no lane may use what another one writes."""
        vectors = axes_of(flattened(loop.body), ["lanes"])
        if any(list(axes.values()) != [1] for axes in edge.guards.values()) or edge.step != lanes_for(edge.step):
            return False
        if any(length(axis) != edge.step for axis in vectors) or scope.tail is not None:
            return False
        seen = {array: set[object]() for array in nests.written(loop.body)}
        for load in nests.accesses(loop.body):
            cache = scope.caches.get(load.attr)
            if isinstance(cache, caches.Registers) and cache.is_vector:
                return False
            if load.attr in seen:
                forms = [(d, indices.linear(p)) for d, p in enumerate(load.args) if set(vectors) & set(axes_in([p]))]
                slopes = [
                    (d, sum(form.get(v, 0) for v in vectors), key(bounds.without(form, vectors))) for d, form in forms
                ]
                seen[load.attr].add(tuple(slopes))
        return all(len(ways) == 1 for ways in seen.values())

    # Guards

    def _guard(self, statement: Statement, scope: Scope) -> None:
        frame, (guard,) = self._frame, statement.nodes
        inner, form = scope._replace(given=(*scope.given, guard)), bounds.slack(guard) or {}
        row = next((axis for axis in scope.steps if form.get(axis) == -1), None)
        has_first_row = row is not None and key(bounds.without(form, [row])) in scope.positive
        if guard in scope.holding or key(form) in scope.positive or (row and has_first_row and not scope.steps[row]):
            self.write(statement.body, inner)
            return
        totals = self._ignoring(statement, scope)
        if row is not None and has_first_row and totals and totals.reduction.in_registers:
            last = self._index(from_linear(bounds.without(form, [row])) - 1, scope)
            self.write(statement.body, inner.moved(row, least(scope.steps[row], last)))
            return
        condition, has_first_lane = self._memory.value(guard, scope), False
        if frame.width(condition.node) > 1:
            assert scope.vector is not None
            room = bounds.without(form, [scope.vector])
            if form.get(scope.vector) == -1 and scope.vector not in axes_in(filter(None, room)):
                first = 0 if scope.tail is None else scope.tail
                condition = lanes_from(first, scope.lanes, self._index(from_linear(room), scope)).mask
                has_first_lane = key(room) in scope.positive
            inner = inner._replace(
                mask=scope.mask & condition, terms=scope.terms & (lift(True) if totals else condition)
            )
            condition = inner.mask
        if has_first_lane or condition.node is TRUE:
            self.write(statement.body, inner)
        elif condition.node is not FALSE:
            with frame.when(condition):
                self.write(statement.body, inner)

    @staticmethod
    def _ignoring(statement: Statement, scope: Scope) -> Totals | None:
        """The totals under a guard, if all that it holds back is those that nothing will read."""
        found = [scope.totals.get(leaf.nodes[0].attr) for leaf, _ in leaves(statement.body)]
        return found[0] if found and all(totals and totals.ignores(statement.nodes[0]) for totals in found) else None

    # Reductions

    @contextmanager
    def _totalling(self, loop: Statement, scope: Scope, *, is_part: bool) -> Iterator[Scope]:
        """Keep totals apart for the reductions of a loop that have none yet; or, for a part, for those that do."""
        found = reductions(loop, has_stack=not self._frame.is_cuda and scope.vector is None)
        own = [r for r in found if (r.statement.nodes[0].attr in scope.totals) == is_part]
        made = {r.statement.nodes[0].attr: Totals(self._frame, r, self._lanes(r, scope, is_part=is_part)) for r in own}
        for totals in made.values():
            if not totals.reduction.in_registers:
                self._each_result(totals.reduction, scope, partial(self._clear, totals))
        yield scope._replace(totals={**scope.totals, **made}, terms=lift(True)) if made else scope
        for totals in made.values():
            self._each_result(totals.reduction, scope, partial(self._deliver, totals, is_part=is_part))

    @staticmethod
    def _clear(totals: Totals, scope: Scope) -> None:
        totals.clear(scope.at)

    def _deliver(self, totals: Totals, scope: Scope, *, is_part: bool) -> None:
        """A part goes to the totals around it, and those go to their place."""
        total, reduction = totals.total(scope.at, scope.steps, join=not is_part), totals.reduction
        self._reduce(reduction.statement, total, totals.lanes, reduction.starts, scope, is_total=True)

    def _lanes(self, reduction: Reduction, scope: Scope, *, is_part: bool) -> int:
        """Of each total. Lanes that will be joined are folded into one register as they join the whole sum."""
        native = self._frame.native
        if reduction.joined is not None:
            count = scope.lanes_of(reduction.joined, native)
            return count if is_part else min(count, native)
        vectors = axes_of(reduction.results, ["lanes"])
        return scope.lanes_of(vectors[0], native) if vectors else scope.lanes

    def _each_result(self, reduction: Reduction, scope: Scope, visit: Callable[[Scope], None]) -> None:
        """Write the loops over the results again, around a `visit` statement."""
        statement = Statement("visit", reduction.statement.nodes[:1])
        self.write(nests.nested(reduction.results, (statement,)), scope._replace(visit=visit))

    def _reduce(
        self, statement: Statement, term: Value, lanes: int, starts: Node, scope: Scope, *, is_total: bool = False
    ) -> None:
        place, combiner, memory = statement.nodes[0], statement.nodes[1].attr, self._memory
        if place.attr in scope.totals:
            scope.totals[place.attr].add(scope.at, scope.steps, term, lanes, scope.terms)
            return
        first, start = memory.value(starts, scope), identity(combiner, statement.nodes[1].dtype)
        if first.node is not TRUE:
            held = Value(graph.cast(memory.value(place, scope).node, start.node.dtype))
            term = with_term(combiner, where(first, start, held), term)
        elif not is_total:
            term = with_term(combiner, start, term)
        memory.store(place, term, scope)
