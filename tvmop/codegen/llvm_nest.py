"""Prints a loop nest as an LLVM function. Each value is a scalar until it meets a vector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tvmop.codegen.emitter import Names
from tvmop.codegen.llvm import VectorEmitter, element_type
from tvmop.codegen.nest import Leave, NestEmitter
from tvmop.format import dtypes
from tvmop.ir.scalars import graph
from tvmop.ir.scalars.graph import Node
from tvmop.ir.tensors.statements import BYPASS_ALIGNMENT, Statement

_OWN_OPS = ("word", "local", "lane", "below", "half", "fetch")
_STEPPING = 3  # among spacings: any equal distance between lanes, none of which is masked
# The schedule has vectorised and unrolled what it wants.
_AS_WRITTEN = '!0 = distinct !{!0, !{!"llvm.loop.unroll.runtime.disable"}, !{!"llvm.loop.isvectorized", i32 1}}'
# A kernel's only loop may be a few instructions, and a quarter slower if those straddle two cache lines.
_ALIGNED = _AS_WRITTEN.replace("!0", "!1").removesuffix("}") + ', !{!"llvm.loop.align", i32 64}}'


def nest_body(statements: Sequence[Statement], features: frozenset[str], *, may_be_long: bool) -> str:
    """A module that defines tvmop.codegen.llvm.BODY(the address of the words)."""
    emitter = _Emitter()
    emitter.nest(statements, features, may_be_long=may_be_long)
    return emitter._function("i64 %words")


class _Emitter(NestEmitter, VectorEmitter):
    def __init__(self) -> None:
        super().__init__(1, 0)
        self.globals += [_AS_WRITTEN, _ALIGNED]
        self.variables += ["%parameters = inttoptr i64 %words to ptr", "%nowhere = alloca i64"]
        self._widths: dict[str, int] = {}
        self._least = 1  # inside a rare branch or a while_loop, everything is as wide as its widest input
        self._loops, self._depth = 0, 0  # how many have been opened, and how many still are
        self._at_entry: dict[Node, str] = {}

    def _let(self, expression: str) -> str:
        name = super()._let(expression)
        self._widths[name] = self.lanes
        return name

    def _width(self, *names: str) -> int:
        return max(self._widths.get(name, 1) for name in names)

    def _widened(self, name: str, dtype: str) -> str:
        return self._splat(dtype, name) if self._width(name) < self.lanes else name

    def compute(self, node: Node, names: Names) -> Any:
        if node.op in ("rare", "loop"):
            self.evaluate([inner for inner in graph.walk([node], names) if inner.op in _OWN_OPS], names)
            known = [names[arg] for inner in graph.walk([node], names) for arg in inner.args if arg in names]
            widths = (self._width(*name) if isinstance(name, list) else self._width(name) for name in known)
            outer, self._least = self._least, max(self._least, *widths)
            result = super().compute(node, names)
            self._least = outer
            return result
        self.lanes = node.attr if node.op in ("lane", "below") else 1
        match node.op:
            case "word" | "local":
                return self._at_entry.get(node) or self._at_entry.setdefault(node, self._entry(node))
            case "lane":
                return self._let(f"call {self._type('int64')} @llvm.stepvector()")
            case "below":
                left = super()._let(f"call i64 @llvm.smin.i64(i64 {names[node.args[0]]}, i64 {self.lanes})")
                counts, narrow = self._splat("int32", super()._let(f"trunc i64 {left} to i32")), self._type("int32")
                return self._let(f"icmp slt {narrow} {self._let(f'call {narrow} @llvm.stepvector()')}, {counts}")
            case "half":
                which, count = node.attr
                self.lanes = 2 * count
                return self._shuffled(names[node.args[0]], node.dtype, range(which * count, (which + 1) * count))
        return super().compute(node, names)

    def _entry(self, node: Node) -> str:
        name = self.fresh("%entry")
        if node.op == "word":
            self.variables.append(f"{name}.at = getelementptr i64, ptr %parameters, i64 {node.attr}")
            self.variables.append(f"{name} = load i64, ptr {name}.at")
        else:
            self.variables.append(f"{name}.at = alloca [{node.attr[1]} x i8], align 64")
            self.variables.append(f"{name} = ptrtoint ptr {name}.at to i64")
        return name

    def _shuffled(self, name: str, dtype: str, order: Sequence[int]) -> str:
        """Lane number `self.lanes` is zero."""
        vector = f"{self._type(dtype)} {self._widened(name, dtype)}"
        zeros, self.lanes = f"{self._type(dtype)} zeroinitializer", len(order)
        if len(order) == 1:
            return self._let(f"extractelement {vector}, i32 {order[0]}")
        return self._let(
            f"shufflevector {vector}, {zeros}, {self._type('int32')} <{', '.join(f'i32 {i}' for i in order)}>"
        )

    def instruction(self, op: str, dtype: str, operand_type: str, args: Sequence[str], attr: Any = None) -> str:
        self.lanes = self._width(*args)
        types = ["bool" if op == "select" and i == 0 else operand_type for i in range(len(args))]
        return super().instruction(op, dtype, operand_type, list(map(self._widened, args, types)), attr)

    def variable(self, dtype: str, lanes: int | None = None) -> str:
        self.lanes = lanes or self._least
        name = super().variable(dtype)
        self._widths[name] = self.lanes
        return name

    def declare(self, variable: Node) -> str:
        return self.variable(variable.dtype, variable.attr[1])

    def assign(self, variable: str, dtype: str, value: str) -> None:
        self.lanes = self._width(variable)
        super().assign(variable, dtype, self._widened(value, dtype))

    def read(self, variable: str, dtype: str) -> str:
        self.lanes = self._width(variable)
        return super().read(variable, dtype)

    def _any(self, condition: str) -> str:
        self.lanes = self._width(condition)
        return super()._any(condition) if self.lanes > 1 else condition

    @contextmanager
    def if_any_lane(self, condition: str) -> Iterator[None]:
        with self._branch(self._any(condition), likely=not self._lanes_in_use and self._least == 1):
            yield

    @contextmanager
    def for_each(self, start: str, stop: str, step: str, before: Callable[[], object]) -> Iterator[tuple[str, Leave]]:
        counter, top, end = self.variable("int64", 1), self.fresh("loop"), self.fresh("end")

        def leave_unless(condition: str) -> None:
            following = self.fresh("step")
            self.lines.extend([f"br i1 {self._any(condition)}, label %{following}, label %{end}", f"{following}:"])

        with self._branch(self._let(f"icmp slt i64 {start}, {stop}")):
            before()
            self.assign(counter, "int64", start)
            self.lines += [f"br label %{top}", f"{top}:"]
            position = self.read(counter, "int64")
            self._loops, self._depth = self._loops + 1, self._depth + 1
            number = self._loops
            yield position, leave_unless
            self._depth -= 1
            hints = "!1" if self._depth == 0 and self._loops == number else "!0"
            self.lanes = 1
            following = self._let(f"add nsw i64 {position}, {step}")
            self.assign(counter, "int64", following)
            again = self._let(f"icmp slt i64 {following}, {stop}")
            self.lines += [f"br i1 {again}, label %{top}, label %{end}, !llvm.loop {hints}", f"{end}:"]

    def finish(self) -> None:
        self.lines += ["ret void", f"{self.fresh('finished')}:"]

    def prefetch(self, address: str) -> None:
        self.lines.append(
            f"call void @llvm.prefetch.p0(ptr {self._let(f'inttoptr i64 {address} to ptr')}, i32 0, i32 2, i32 1)"
        )

    def fetch(self, place: Node, args: Sequence[str]) -> str:
        stored = "uint8" if place.dtype == "bool" else place.dtype
        result = self.variable(stored, place.attr)
        for address, mask, spacing in self._accesses(place, args, (1, 2, -1, _STEPPING)):
            # Lanes that are left out hold 1, which sends no function down a slow path.
            vector, one = (
                self._type(stored),
                f"splat ({element_type(stored)} {'1.0' if stored in ('float32', 'float64') else 1})",
            )
            if spacing == _STEPPING:
                value = self._one_by_one(stored, address, args[2])
            elif mask is None:
                value = self._let(f"load {vector}, ptr {address}, align 1")
            else:
                pointer, how = ("ptr", "load") if spacing else (self._of("ptr"), "gather")
                value = self._let(
                    f"call {vector} @llvm.masked.{how}({pointer} align 1 {address}, "
                    f"{self._type('bool')} {mask}, {vector} {one})"
                )
            self.assign(
                result,
                stored,
                self._shuffled(value, stored, range(self.lanes)[::spacing]) if spacing in (2, -1) else value,
            )
        value = self.read(result, stored)
        return self._cast(value, stored, "bool") if place.dtype == "bool" else value

    def _one_by_one(self, dtype: str, address: str, stride: str) -> str:
        """Plain loads are quicker than the instruction that gathers."""
        value, element = "poison", element_type(dtype)
        for lane, own in enumerate(self._stepping(address, stride)):
            item = self._let(f"load {element}, ptr {own}, align 1")
            value = self._let(f"insertelement {self._type(dtype)} {value}, {element} {item}, i32 {lane}")
        return value

    def _stepping(self, address: str, stride: str) -> Iterator[str]:
        """The address of each lane."""
        # Hidden from LLVM, which would keep a running address for every lane in every loop around, on the stack.
        address = self._let(f'call ptr asm "", "=r,0"(ptr {address}) memory(none)')
        for _ in range(self.lanes):
            yield address
            address = self._let(f"getelementptr i8, ptr {address}, i64 {stride}")

    def put(self, place: Node, args: Sequence[str], value: str, *, adding: bool) -> None:
        self.lanes, dtype = place.attr, place.dtype
        value = self._widened(value, dtype)
        if dtype == "bool":
            value, dtype = self._cast(value, dtype, "uint8"), "uint8"
        for address, mask, spacing in self._accesses(place, args, (1, _STEPPING)):
            vector = f"{self._type(dtype)} {value}"
            if spacing == _STEPPING:
                for lane, own in enumerate(self._stepping(address, args[2])):
                    item = self._let(f"extractelement {vector}, i32 {lane}")
                    self.lines.append(f"store {element_type(dtype)} {item}, ptr {own}, align 1")
            elif mask is None:
                self.lines.append(f"store {vector}, ptr {address}, align 1")
            else:
                pointer, how = ("ptr", "store") if spacing else (self._of("ptr"), "scatter")
                self.lines.append(
                    f"call void @llvm.masked.{how}({vector}, {pointer} align 1 {address}, {self._type('bool')} {mask})"
                )

    def bypass(self, place: Node, args: Sequence[str], value: str, condition: str) -> None:
        self.lanes = place.attr
        vector = f"{self._type(place.dtype)} {self._widened(value, place.dtype)}"
        for address, _, _ in self._accesses(place, args, (1,)):
            with self._branch(condition) as otherwise:
                # Hidden from LLVM, which would make one plain store of the two.
                hidden = self._let(
                    f'call ptr asm sideeffect "", "=r,0"(ptr {address}) memory(inaccessiblemem: readwrite)'
                )
                self.lines.append(f"store {vector}, ptr {hidden}, align {BYPASS_ALIGNMENT}, !nontemporal !{{i32 1}}")
                otherwise()
                self.lines.append(f"store {vector}, ptr {address}, align 1")

    def _accesses(
        self, place: Node, args: Sequence[str], spacings: Sequence[int]
    ) -> Iterator[tuple[str, str | None, int]]:
        """The ways to reach a place, each in its branch: (address, mask, items between lanes or 0 for a gather)."""
        (base, offset, stride, mask), count, size = args, place.attr, dtypes.itemsize(place.dtype)
        known, is_masked = place.args[2], place.args[3].op != "constant" or not place.args[3].value
        self.lanes = 1
        start = self._let(f"inttoptr i64 {base} to ptr")
        if self._width(offset) == 1:
            start = self._let(f"getelementptr i8, ptr {start}, i64 {offset}")
        if count == 1:
            yield self._let(f"select i1 {mask}, ptr {start}, ptr %nowhere") if is_masked else start, None, 1
            return
        self.lanes = count
        mask = self._widened(mask, "bool")

        def apart() -> Iterator[tuple[str, str | None, int]]:
            with ExitStack() as branches:
                self.lanes, offsets = count, offset
                if self._width(offset) == 1 and _STEPPING in spacings:
                    is_whole = self._let(f"call i1 @llvm.vector.reduce.and({self._type('bool')} {mask})")
                    otherwise = branches.enter_context(self._branch(is_whole))
                    yield start, None, _STEPPING
                    otherwise()
                if self._width(offset) == 1:
                    lanes = self._let(f"call {self._type('int64')} @llvm.stepvector()")
                    offsets = self.instruction("mul", "int64", "int64", [lanes, stride])
                yield self._let(f"getelementptr i8, ptr {start}, {self._type('int64')} {offsets}"), mask, 0

        if known.op != "constant":
            with self._branch(self._let(f"icmp eq i64 {stride}, {size}")) as otherwise:
                yield start, mask if is_masked else None, 1
                otherwise()
                yield from apart()
        elif known.value == size:
            yield start, mask if is_masked else None, 1
        elif known.value == 2 * size and 2 in spacings:
            yield start, self._shuffled(mask, "bool", [count if i % 2 else i // 2 for i in range(2 * count)]), 2
        elif known.value == -size and -1 in spacings:
            last = self._let(f"getelementptr i8, ptr {start}, i64 {-size * (count - 1)}")
            yield last, self._shuffled(mask, "bool", range(count)[::-1]), -1
        else:
            yield from apart()
