"""The language of the native runtime: Python functions on words, which tvmop.codegen.native.compiler turns into LLVM.

A `@native` function may use `if`, `while`, `for` over a `range`, `break`, `continue`, `return`, assignment (to several
names too), arithmetic, comparisons, `and`, `or`, `not`, conditional expressions, and `min`, `max`, `abs`, `int`,
`float` and `typing.cast`. Integers are 64-bit and divide as Python's do, but a division by 0 gives 0. Structures and
pointers (tvmop.format.structs) are addresses, and false if they are 0.

A name from outside the function is read when it is compiled: a number, a text, a tuple of integers, a `Struct`
constant, a `static`, or another function.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, cast

from tvmop.format.structs import Pointer


@dataclass(frozen=True, eq=False)
class Function:
    python: Callable[..., Any]
    symbol: str
    is_external: bool = False
    instructions: str = ""
    source: str = ""  # if it is in no file


@dataclass(frozen=True, eq=False)
class Static:
    kind: Any
    count: int | None
    symbol: str | None
    per_thread: bool


@dataclass(frozen=True)
class Symbol:
    """The address of something that another object file defines."""

    name: str


def native[F: Callable[..., Any]](python: F) -> F:
    """A function to compile. Its symbol is `tvmop_MODULE_NAME`."""
    module = python.__module__.removeprefix(f"{__package__}.").replace(".", "_")
    return cast(F, Function(python, f"tvmop_{module}_{python.__name__}"))


def generated(source: str, names: dict[str, Any]) -> Any:
    """The native function that `source` defines, with these names from outside."""
    defined: dict[str, Any] = {}
    exec(source, dict(names), defined)
    (python,) = defined.values()
    return Function(python, f"tvmop_{python.__name__}_{sha256(source.encode()).hexdigest()[:20]}", source=source)


def external[F: Callable[..., Any]](python: F) -> F:
    """A C function of the same name. Only its annotations count."""
    return cast(F, Function(python, python.__name__, is_external=True))


def intrinsic[F: Callable[..., Any]](instructions: str) -> Callable[[F], F]:
    """A function whose body is this LLVM text, in which its parameters are `%NAME`."""

    def declare(python: F) -> F:
        return cast(F, Function(python, f"tvmop_intrinsic_{python.__name__}", instructions=instructions))

    return declare


def static[T](kind: type[T], symbol: str | None = None, *, per_thread: bool = False) -> T:
    """A structure that starts as zeros and lasts as long as the process. With a symbol, Python can reach it."""
    return cast(T, Static(kind, None, symbol, per_thread))


def static_array[T](kind: type[T], count: int, symbol: str | None = None) -> Pointer[T]:
    return cast("Pointer[T]", Static(kind, count, symbol, per_thread=False))


def local[T](kind: type[T]) -> T:
    """A structure of zeros on the stack. Each place in the source has one, however often it is reached."""
    raise TypeError("only native code has a stack")


def local_array[T](kind: type[T], count: int) -> Pointer[T]:
    """Items on the stack, which hold anything at first. A count that is not constant takes new room each time."""
    raise TypeError("only native code has a stack")


def address(of: Any) -> int:
    """A structure, a pointer, a text or a function as a number."""
    raise TypeError("only native code has addresses")


def invoke(function: int, *words: Any) -> int:
    """Call the function at an address. Its arguments and result are 64-bit integers or addresses."""
    raise TypeError("only native code can call an address")


@intrinsic("%p = inttoptr i64 %word to ptr  %old = atomicrmw add ptr %p, i64 %amount acq_rel  ret i64 %old")
def fetch_add(word: Pointer[int], amount: int) -> int:
    raise NotImplementedError


@intrinsic("%p = inttoptr i64 %word to ptr  %old = atomicrmw xchg ptr %p, i64 %value acq_rel  ret i64 %old")
def exchange(word: Pointer[int], value: int) -> int:
    raise NotImplementedError


@intrinsic("fence seq_cst  ret void")
def fence() -> None:
    raise NotImplementedError


@intrinsic("%root = call double @llvm.sqrt.f64(double %x)  ret double %root")
def sqrt(x: float) -> float:
    raise NotImplementedError


@native
def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
