"""Runs a copy of a user's function, which sees stand-ins for modules, functions and arrays from outside it.

NumPy calls no hook for np.zeros(n) or table[k], SciPy calls none at all, and `len` must give an int. So the copy has
globals and a closure of its own, as has each helper that it reaches. The originals and other threads see no change.
"""

from __future__ import annotations

import builtins
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.frontend.arrays import known
from tvmop.frontend.bytecode import Use, stored, uses
from tvmop.frontend.lowerings import distributions, table
from tvmop.ir.scalars.scopes import COPY_MARK, setting
from tvmop.ir.scalars.value import elementwise

_LIBRARIES = ("numpy", "scipy", "math")
_LEFT_ALONE = frozenset({*sys.stdlib_module_names, "tvm", "tvm_ffi", "tvmop", "ml_dtypes"} - {*_LIBRARIES})
_PLAIN = (int, float, complex, str, bytes, type(None), type, np.generic, np.ndarray, np.dtype, range, known.Known)
_TAKING_FUNCTIONS = ("scipy.apply_where", "scipy._lazyselect")  # which may hold symbolic values
_GENERATORS = ("numpy.RandomState", "numpy.Generator")
_NO_DRAWS = (
    "NumPy's random numbers would be drawn once, and be the same in every call: pass them as an argument, or write a "
    "sampler, with a keyword-only `seed`. For constants, use np.random.default_rng(0) or draw them outside"
)


def _package(item: Any) -> str:
    name = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None)
    return str(name).partition(".")[0]


def _seeded_generator(seed: Any = None) -> np.random.Generator:
    if seed is None:
        raise DefinitionError(_NO_DRAWS)
    return np.random.default_rng(seed)


class Substitution:
    """Each thing has one stand-in, so that `is` and `==` between them still work."""

    def __init__(self, home: str) -> None:
        self._home = home  # the package of the definition
        self._stand_ins: dict[int, tuple[Any, Any]] = {}  # by id, each after its original, which keeps that in use
        self._handed_out: set[int] = set()  # the originals whose stand-ins have been taken as values
        self._is_seeded = False
        self._writers: list[_Globals] = []
        self._copies: dict[FunctionType, FunctionType] = {}
        self.builtins = vars(builtins) | {"__import__": lambda *args: self(__import__(*args))}

    def __call__(self, item: Any) -> Any:
        self._handed_out.add(id(item))
        return self._of(item)

    def loaded(self, item: Any, reader: FrameType) -> Any:
        """What a name stands for at the instruction that reads it. `float` is a function only where it is called."""
        use, is_builtin = uses(reader.f_code).get(reader.f_lasti), inspect.isclass(item) or inspect.isbuiltin(item)
        self._refuse_fresh_draws(item)
        if use == Use.COMPARED and id(item) not in self._handed_out:
            return item
        if use == Use.CALLED and item is np.random.default_rng:
            return _seeded_generator
        if use == Use.CALLED and item is np.vectorize:
            return lambda *args, **kwargs: self(item(*args, **kwargs))
        if use == Use.CALLED and is_builtin and table.name_of(item) in table.TABLE:
            return partial(self._call, item)
        if use in (Use.CALLED, Use.LOOKED_INTO) and _package(type(item)) == self._home and not inspect.isclass(item):
            return _Attributes(item, self)
        return self._of(item) if use == Use.CALLED else self(item)

    def _refuse_fresh_draws(self, item: Any) -> None:
        """They would be made once, and be the same in every call. A generator that is seeded inside is a constant."""
        source = getattr(item, "__self__", item) if inspect.isroutine(item) else item
        if f"{_package(type(source))}.{type(source).__name__}" in _GENERATORS:
            self._is_seeded |= getattr(item, "__name__", "") == "seed"
            if not self._is_seeded:
                raise DefinitionError(_NO_DRAWS)

    def _of(self, item: Any) -> Any:
        if id(item) not in self._stand_ins:
            self._stand_ins[id(item)] = item, self._made(item)
        return self._stand_ins[id(item)][1]

    def _made(self, item: Any) -> Any:
        kind = type(item)
        if kind is np.ndarray:
            return known.Known(item, is_outside=True) if item.dtype.kind in "biufV" else item
        if kind is tuple:
            parts = tuple(map(self, item))
            return item if all(new is old for new, old in zip(parts, item, strict=True)) else parts
        if kind is MethodType:
            owner = self(item.__self__)
            return MethodType(self(item.__func__), owner) if owner is item.__self__ else getattr(owner, item.__name__)
        if kind is partial:
            return partial(self(item.func), *map(self, item.args), **{k: self(v) for k, v in item.keywords.items()})
        if kind is np.vectorize and item.signature is None:
            return partial(self._vectorized, item)
        if item is np.r_ or item is np.c_:
            return _Joiner(item)
        if distributions.is_distribution(item):
            return distributions.stand_in(item, self)
        if kind is ModuleType:
            return item if _package(item) in _LEFT_ALONE else _Module(item, self)
        is_numpys = kind is type(np.sum)
        if not (is_numpys or kind is FunctionType or inspect.isbuiltin(item)) or _package(item) in _LEFT_ALONE:
            return item
        if kind is FunctionType and _package(item) == self._home:
            return self.copy(item)
        return item if _package(item) == "None" and kind is not FunctionType else self._wrapped(item)

    def _vectorized(self, function: np.vectorize, /, *args: Any, **kwargs: Any) -> Any:
        return known.called(function, elementwise(self(function.pyfunc)), args, kwargs)

    def _wrapped(self, function: Any) -> Any:
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return self._call(function, *args, **kwargs)

        if type(function) is FunctionType:  # te.compute asks for the number of its parameters
            stand_in.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        setattr(update_wrapper(stand_in, function), COPY_MARK, function)
        return stand_in

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """On plain arguments, a function from elsewhere runs as it is."""
        is_users = type(function) is FunctionType and _package(function) not in _LIBRARIES
        if is_users and not all(issubclass(type(leaf), _PLAIN) for leaf in known.leaves((args, kwargs))):
            return self.copy(function)(*args, **kwargs)
        if table.name_of(function) in _TAKING_FUNCTIONS:
            return table.call(function, args, kwargs)
        found = known.called(function, partial(self._on_symbolic, function), args, kwargs)
        return self(found) if callable(found) else found

    def _on_symbolic(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, source = table.name_of(function), inspect.unwrap(function)
        is_private = function.__name__.startswith("_")
        if name in table.TABLE or (_package(function) == "numpy" and not is_private):
            return table.call(function, args, kwargs)
        if type(source) is not FunctionType:
            return function(*args, **kwargs)
        if is_private or _package(function) != "scipy":
            return self.copy(function if type(function) is FunctionType else source)(*args, **kwargs)
        try:
            return self.copy(source)(*args, **kwargs)
        except Exception as error:
            raise table.missing(name) from error

    def copy(self, function: FunctionType) -> FunctionType:
        if function in self._copies:
            return self._copies[function]
        code, namespace = function.__code__, _Globals(function, self)
        closure = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        own = {name: CellType() for name, cell in closure.items() if _needs_stand_in(cell, name, code)}
        twin = FunctionType(code, namespace, closure=tuple((closure | own).values()))
        self._copies[function] = twin  # first, since its closure may hold it
        for name, cell in own.items():
            cell.cell_contents = self(closure[name].cell_contents)
        twin.__defaults__, twin.__dict__ = self(function.__defaults__), function.__dict__
        twin.__kwdefaults__ = {name: self(default) for name, default in (function.__kwdefaults__ or {}).items()}
        twin.__name__, twin.__qualname__ = function.__name__, function.__qualname__
        if stored(code, "STORE_GLOBAL"):
            self._writers.append(namespace)
        return twin

    def write_back(self) -> None:
        """What the copies have assigned under `global`."""
        for namespace in self._writers:
            for name in namespace.keys() - namespace.fixed:
                namespace.real[name] = known.resolved(namespace.pop(name))


class _Globals(dict[str, Any]):
    """Python looks up a subclass of dict by its methods."""

    def __init__(self, function: FunctionType, substitution: Substitution) -> None:
        real = function.__globals__
        own = {name: real[name] for name in ("__name__", "__package__", "__spec__", "__file__") if name in real}
        super().__init__(own | {"__builtins__": substitution.builtins, COPY_MARK: function})
        self.real, self.substitution, self.fixed = real, substitution, set(self)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.real

    def __missing__(self, name: str) -> Any:
        self.substitution.write_back()
        found = self.real[name] if name in self.real else self.substitution.builtins[name]
        return self.substitution.loaded(found, sys._getframe(1))


class _Module(ModuleType):
    def __init__(self, real: ModuleType, substitution: Substitution) -> None:
        super().__init__(real.__name__)
        vars(self).update(_real=real, _substitution=substitution)

    def __getattr__(self, name: str) -> Any:
        return self._substitution.loaded(getattr(self._real, name), sys._getframe(1))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)


class _Attributes:
    """A user's object, only while an attribute of it is read or it is called."""

    def __init__(self, real: Any, substitution: Substitution) -> None:
        self.__parts = real, substitution

    def __getattribute__(self, name: str) -> Any:
        real, substitution = object.__getattribute__(self, "_Attributes__parts")
        return substitution.loaded(getattr(real, name), sys._getframe(1))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__call__(*args, **kwargs)


class _Joiner:
    """np.r_ or np.c_."""

    def __init__(self, real: Any) -> None:
        self._real, self._name = real, "np.r_" if real is np.r_ else "np.c_"

    def __getitem__(self, key: Any) -> Any:
        def lowered(*parts: Any) -> Any:
            return table.call(self._name, parts, {})

        return known.called(lambda *parts: self._real[parts], lowered, key if type(key) is tuple else (key,), {})


def _needs_stand_in(cell: CellType, name: str, code: CodeType) -> bool:
    """Any other variable keeps its cell, and so sees and makes assignments under `nonlocal`."""
    try:
        item = cell.cell_contents
    except ValueError:  # it has no value yet
        return False
    is_replaced = callable(item) or type(item) in (np.ndarray, tuple, ModuleType) or distributions.is_distribution(item)
    return is_replaced and name not in stored(code, "STORE_DEREF")


@contextmanager
def substituting(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Yields what to call in its place."""
    own = Substitution(_package(function))
    with setting(table.copying, own.copy):
        try:
            yield own(function)
        finally:
            own.write_back()
