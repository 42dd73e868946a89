"""@tvmop.defop: a Python function becomes an op."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, ClassVar

from tvmop import dtypes, gradcheck, loopcheck, shapes
from tvmop.compiler import portable
from tvmop.compiler.jit import JitOp
from tvmop.compiler.session import exclusive
from tvmop.errors import DefinitionError
from tvmop.interface import GRADIENT_SUFFIX, Parameters, Variant, as_python, freeze
from tvmop.language.tracing import Traced
from tvmop.lazy import forget, lazy
from tvmop.promotion import Signature
from tvmop.runtime.op import Op
from tvmop.tensors.formula import TensorTraced

TARGETS = ("cpu", "cuda")
MAX_VARIANTS = 4096
_CALL_KEYWORDS = ("out", "wrt", "accumulate", "output")


class Definition(JitOp):
    """An op with its formula. Calling it compiles it on first use; `tvmop.build` compiles it ahead of time."""

    formula: Traced
    _recordings: ClassVar[list[list[Definition]]] = []

    def __init__(
        self,
        formula: Traced,
        targets: tuple[str, ...],
        order: int,
        examples: Sequence[Sequence[Any]],
        aliases: Sequence[str],
    ) -> None:
        super().__init__(formula)
        functools.update_wrapper(self, formula.python, updated=())
        self.__name__ = formula.parameters.name
        self.names = (self.__name__, *aliases)
        self.targets, self.order, self.examples = targets, order, examples
        self._unchecked = self.trusts_rule = False
        self.checked_order = 0  # the highest order of derivative whose loops have been checked
        self.variant_count = len(formula.signatures) * prod(len(v) or 1 for v in formula.parameters.attrs.values())
        if self.variant_count > MAX_VARIANTS:
            raise DefinitionError(
                f"{self.__name__}: its dtypes and attrs make {self.variant_count} variants, "
                f"and the limit is {MAX_VARIANTS}"
            )
        for recording in self._recordings:
            recording.append(self)

    @classmethod
    @contextmanager
    def recording(cls) -> Iterator[list[Definition]]:
        """Yields a list that gathers the definitions made inside the block."""
        made: list[Definition] = []
        cls._recordings.append(made)
        try:
            yield made
        finally:
            cls._recordings[:] = [other for other in cls._recordings if other is not made]

    def backward(self, rule: Callable[..., Any] | None = None, *, check: bool = True) -> Any:
        """Give the op a hand-written gradient: `rule(grad, *args)` returns one per argument.

        The rule may also take the op's attrs, and `output`, the forward result, as keywords.
        It is compared with finite differences before it is used, unless `check` is false.
        """
        if rule is None:
            return functools.partial(self.backward, check=check)
        callers = [op for op in list(self.by_token.values()) if isinstance(op, Definition) and op.formula.calls(self)]
        self._start_again(self.formula.rewritten(backward=rule))
        self._unchecked, self.trusts_rule = check, not check
        for caller in callers:  # their graphs hold the old gradient
            caller._start_again(caller.formula.rewritten(caller.formula.backward))
        return rule

    def _start_again(self, formula: Traced) -> None:
        forget(self)
        JitOp.__init__(self, formula)
        self.checked_order = 0

    def schedule(self, target: str) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
        """Replace the default schedule of the forward on a target. The function gets a `tvm.s_tir.Schedule`."""
        if target not in TARGETS or not isinstance(self.formula, TensorTraced):
            raise DefinitionError(
                f"{self.__name__}: a schedule needs an op with a signature, and a target in {TARGETS}"
            )

        def register(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
            self.formula.schedules[target] = function  # type: ignore[attr-defined]
            self._start_again(self.formula)
            return function

        return register

    @exclusive()
    def check_backward(self) -> None:
        """Raise GradientError if a hand-written gradient, this op's or that of one it calls, is wrong."""
        for definition in (self, *self.formula.uses()):
            if definition._unchecked:
                gradcheck.check_rule(JitOp(definition.formula.in_float64), definition.examples)
                definition._unchecked = False

    @exclusive()
    def check_derivatives(self, order: int) -> None:
        """`check_backward`, and the same for derivatives up to `order` that are derived through a while_loop."""
        self.check_backward()
        while self.checked_order < order:
            loopcheck.check_loops(self, self.checked_order + 1)
            self.checked_order += 1

    @lazy
    def gradient(self) -> Op:
        return _Gradient(self, self, 1)

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Any:
        if role == "tangent":
            self.check_derivatives(1)
        return super()._find_kernel(variant, role, target)

    def _compose(self, symbol: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.formula.apply(*self.formula.parameters.bind(args, kwargs), self)

    @lazy
    def portable(self) -> Op:
        return portable.built(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return portable.reduced(self)


class _Gradient(JitOp):
    """A definition's gradient op, or at a higher order that of its gradient op."""

    @exclusive()
    def __init__(self, definition: Definition, forward: JitOp, order: int) -> None:
        definition.check_derivatives(order)
        super().__init__(forward.formula.gradient)
        self._definition, self._order = definition, order

    @lazy
    def gradient(self) -> Op:
        return _Gradient(self._definition, self, self._order + 1)

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Any:
        if role == "tangent":
            self._definition.check_derivatives(self._order + 1)
        return super()._find_kernel(variant, role, target)

    @lazy
    def portable(self) -> Op:
        return portable.built(self._definition, self._order)

    def __reduce__(self) -> Any:
        return self.portable.__reduce__()


def defop(
    name: str | Callable[..., Any] | None = None,
    *,
    signature: str | None = None,
    dtype: Any = ("float32", "float64"),
    ndim: int | Iterable[int] = range(6),
    auto_broadcast: bool = True,
    target: str | Sequence[str] | None = None,
    attrs: Mapping[str, Iterable[Any]] | None = None,
    nondiff: str | Sequence[str] = (),
    order: int = 1,
    examples: Sequence[Any] | None = None,
) -> Any:
    """Define an op from a formula over scalars. It broadcasts as NumPy does, and its gradients are derived.

    name: the op's name, if not the function's.
    signature: core shapes, such as "(m,d),(n,d)->(m,n)". The arguments are then tensors, and leading axes broadcast.
    dtype: the dtypes to compile for. An entry is one dtype for all arguments, or a tuple with one per argument.
    ndim: the ranks that `lookup` finds it under. Calls may have any rank.
    auto_broadcast: if false, the arguments' shapes must be equal.
    target: the only targets to build it for.
    attrs: static parameters of the function, each with the values to compile for.
    nondiff: the arguments that have no gradient.
    order: the highest order of derivative that a build compiles.
    examples: tuples of valid arguments, at which a hand-written gradient is checked.
    """
    options = {"dtype": dtype, "ndim": ndim, "auto_broadcast": auto_broadcast, "target": target, "attrs": attrs}
    decorate: Callable[..., Definition] = functools.partial(
        define, **options, is_users=True, signature=signature, nondiff=nondiff, order=order, examples=examples
    )
    return decorate(name) if callable(name) else functools.partial(decorate, name=name)


def define(
    python: Callable[..., Any],
    *,
    dtype: Any,
    order: int,
    name: str | None = None,
    ndim: int | Iterable[int] = range(6),
    target: str | Sequence[str] | None = None,
    attrs: Mapping[str, Iterable[Any]] | None = None,
    nondiff: str | Sequence[str] = (),
    examples: Sequence[Any] | None = None,
    aliases: Sequence[str] = (),
    signature: str | Mapping[str, str] | None = None,
    **interface: Any,
) -> Definition:
    """`defop`, with the further fields of tvmop.interface.Interface that built-in ops use."""
    name = getattr(python, "__name__", "") if name is None else name
    _check_name(name)
    parameters, signatures = _parameters(name, python, attrs or {}, interface.pop("options", ()), dtype)
    nondiff = [nondiff] if isinstance(nondiff, str) else list(nondiff)
    targets = TARGETS if target is None else tuple(target.split(",") if isinstance(target, str) else target)
    ranks = tuple(ndim) if isinstance(ndim, Iterable) else (ndim,)
    for valid, problem in (
        (set(nondiff) <= set(parameters.arguments), f"nondiff={nondiff} must name arguments: {parameters.arguments}"),
        (targets and set(targets) <= set(TARGETS), f"target={target!r} must be among {TARGETS}"),
        (ranks and all(type(rank) is int and rank >= 0 for rank in ranks), f"ndim={ndim!r} must list ranks"),
        (order in (0, 1, 2, 3), f"order={order!r} must be from 0 to 3"),
    ):
        if not valid:
            raise DefinitionError(f"{name}: {problem}")
    if signature is not None:
        forms = dict(signature) if isinstance(signature, Mapping) else {"": signature}
        _check_core_shapes(name, forms.values(), len(parameters.arguments), "keywords" in interface)
        interface["forms"] = tuple(forms.items())
    kind = Traced if signature is None else TensorTraced
    formula = kind(python, parameters, signatures, nondiff, None, ndim=ranks, aliases=tuple(aliases), **interface)
    return Definition(formula, targets, order, _examples(parameters, examples), aliases)


def _check_name(name: Any) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise DefinitionError(f"{name!r} cannot name an op: use a Python identifier with no leading underscore")
    if name == "lookup" or name.endswith(GRADIENT_SUFFIX):
        raise DefinitionError(f"{name}: a library needs `lookup`, and names ending in {GRADIENT_SUFFIX}, for itself")


def _check_core_shapes(name: str, signatures: Iterable[str], count: int, is_builtin: bool) -> None:
    for signature in signatures:
        try:
            cores, results = shapes.parse(signature)
        except (ValueError, TypeError) as error:
            raise DefinitionError(f"{name}: signature: {error}") from None
        if len(cores) != count or None in (results if is_builtin else cores + results):
            raise DefinitionError(
                f"{name}: the signature {signature!r} must have a shape for each of {count} arguments"
            )


def _parameters(
    name: str, python: Callable[..., Any], attrs: Mapping[str, Iterable[Any]], options: Sequence[str], dtype: Any
) -> tuple[Parameters, tuple[Signature, ...]]:
    """`options` are attributes that a built-in op reads when it is called."""
    declared = inspect.signature(python).parameters
    values = {attr: [_plain(name, attr, value) for value in choices] for attr, choices in attrs.items()}
    defaults = {key: _plain(name, key, p.default) for key, p in declared.items() if p.default is not p.empty}
    arguments = [key for key in declared if key not in attrs and key not in options]
    for key, parameter in declared.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DefinitionError(f"{name}: {parameter} is not allowed; name each argument")
        if key in _CALL_KEYWORDS:
            raise DefinitionError(f"{name}: calls use the keyword {key!r} themselves; rename that argument")
        if key in defaults and key in arguments and not options and not isinstance(defaults[key], int | float):
            raise DefinitionError(f"{name}: {key} is not a number; list its values in attrs={{{key!r}: [...]}}")
    for attr, choices in values.items():
        if attr not in declared or not choices:
            raise DefinitionError(f"{name}: attrs must map parameters of the function to lists of values; see {attr!r}")
        if attr in defaults and repr(defaults[attr]) not in map(repr, choices):
            choices.append(defaults[attr])
    if not arguments:
        raise DefinitionError(f"{name}: an op needs at least one array argument")
    keyword_only = [key for key, p in declared.items() if options and p.kind == p.KEYWORD_ONLY]
    signatures = _signatures(name, dtype, len(arguments))
    static = {key: values.get(key, []) for key in declared if key not in arguments}
    return Parameters(name, arguments, defaults, static, keyword_only, signatures), signatures


def _plain(name: str, key: str, value: Any) -> Any:
    """A value that the manifest can hold."""
    if isinstance(value, list | tuple):
        return freeze([_plain(name, key, entry) for entry in value])
    value = as_python(value)
    if value is not None and not isinstance(value, int | float | str):
        raise DefinitionError(f"{name}: {key}={value!r} must be a number, a string, None or a tuple of those")
    return value


def _signatures(name: str, dtype: Any, count: int) -> tuple[Signature, ...]:
    entries = dtype if isinstance(dtype, list | tuple) else [dtype]
    if len(entries) == count and len(set(map(str, entries))) < count and not isinstance(entries[0], list | tuple):
        entries = [entries]  # no list of alternatives repeats itself, so this is one dtype per argument
    rows = [entry if isinstance(entry, list | tuple) else [entry] * count for entry in entries]
    if not rows or any(len(row) != count for row in rows):
        raise DefinitionError(f"{name}: each entry of dtype must be one dtype, or a tuple of {count}; got {dtype!r}")
    try:
        return tuple(dict.fromkeys(tuple(map(dtypes.name_of, row)) for row in rows))
    except TypeError as error:
        raise DefinitionError(f"{name}: dtype: {error}") from None


def _examples(parameters: Parameters, examples: Sequence[Any] | None) -> list[Sequence[Any]]:
    count = len(parameters.arguments)
    if examples is None:
        return []
    if isinstance(examples, tuple) and len(examples) == count and not isinstance(examples[0], tuple):
        return [examples]
    found = [entry if isinstance(entry, tuple) or count > 1 else (entry,) for entry in examples]
    if any(not isinstance(entry, list | tuple) or len(entry) != count for entry in found):
        raise DefinitionError(f"{parameters.name}: examples must be a list of tuples, each with {count} arguments")
    return found
