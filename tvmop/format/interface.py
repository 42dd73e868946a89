"""What callers see of an op. The language writes it, the manifest stores it, and the runtime reads it."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tvmop.format import dtypes, signatures
from tvmop.format.lazy import lazy
from tvmop.format.promotion import Signature

GRADIENT_SUFFIX = "_backward"

Requirement = tuple[str, str]  # the name of an exception, and its message
REQUIREMENT_ERRORS = {error.__name__: error for error in (ValueError, OverflowError, IndexError, ZeroDivisionError)}

# The keywords that every op with a signature takes, with their defaults, unless it has its own of that name.
# The default of `axis` is not None, which NumPy refuses: a caller would expect all the axes.
CALL_OPTIONS: dict[str, Any] = {"axes": None, "axis": (), "keepdims": None, "sparse_grad": False}


class Attrs(tuple[Any, ...]):
    """The values of static attributes. 2, 2.0 and True make different kernels, as do 0.0 and -0.0, so they differ."""

    @lazy
    def text(self) -> str:
        return tuple.__repr__(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and self.text == (other if isinstance(other, Attrs) else Attrs(other)).text

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.text)


class Variant(NamedTuple):
    """An op at one choice of static attributes and argument dtypes."""

    attrs: tuple[Any, ...]
    inputs: Signature
    outputs: Signature


class Kernel(NamedTuple):
    """One compiled function. Its dtypes may be wider than a variant's: its entry converts on the way."""

    symbol: str
    inputs: Signature
    outputs: Signature
    cost: int  # a rough count of operations per element, weighted by their width
    entry: str = ""  # the symbol of the entry that runs it on the CPU (see tvmop.format.abi)


class Parameters:
    """The arguments and attributes of an op, bound as Python binds them.

    An attribute with no declared values, such as `axis`, takes any, and is read when the op is called. If it has
    no default either, it is one of CALL_OPTIONS or else a required keyword, such as a size.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        defaults: dict[str, Any],
        attrs: Mapping[str, Sequence[Any]],
        keyword_only: Sequence[str] = (),
        signatures: Iterable[Signature] = (),
    ) -> None:
        # Beside floats alone 2 does what 2.0 does, so a call may give one where the other was declared.
        self._takes_only_floats = all(dtype in dtypes.FLOATS for signature in signatures for dtype in signature)
        self.name, self.arguments, self.defaults = name, tuple(arguments), defaults
        self.keyword_only = tuple(keyword_only)  # arguments and attributes
        self.positional = sum(name not in keyword_only for name in arguments)  # those that `vjp` has an entry for
        self.attrs = {attr: tuple(map(freeze, values)) for attr, values in attrs.items()}
        self.static = tuple(attr for attr, values in self.attrs.items() if values)
        self.added = tuple(a for a in self.attrs if a in CALL_OPTIONS and a not in self.static and a not in defaults)
        self._defaults = (
            {a: self.attrs[a][0] for a in self.static} | {a: CALL_OPTIONS[a] for a in self.added} | defaults
        )
        self.default_attrs = Attrs(freeze(self._defaults.get(attr)) for attr in self.attrs)
        self.required = tuple(attr for attr in self.attrs if attr not in self._defaults)

    def named(self, attrs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.attrs, attrs, strict=True))

    def static_of(self, attrs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(value for attr, value in zip(self.attrs, attrs, strict=True) if attr in self.static)

    @lazy
    def signature(self) -> inspect.Signature:
        """As the op's function has it."""
        own = [parameter for name, parameter in self.full_signature.parameters.items() if name not in self.added]
        return inspect.Signature(own, __validate_parameters__=False)

    @lazy
    def full_signature(self) -> inspect.Signature:
        defaults = {name: freeze(value) for name, value in self._defaults.items()}
        kinds, empty = (
            (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY),
            inspect.Parameter.empty,
        )
        declared = [
            inspect.Parameter(name, kinds[name in (*self.keyword_only, *self.added)], default=defaults.get(name, empty))
            for name in (*self.arguments, *self.attrs)
        ]
        return inspect.Signature(declared, __validate_parameters__=False)  # a keyword-only one may lack a default

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], tuple[Any, ...]]:
        """A call's operands, and its attribute values."""
        count = len(self.arguments)
        if not kwargs and len(args) == count and not self.required:
            return args, self.default_attrs
        if len(args) == count > self.positional:  # all the operands, as `bind` returns them
            args, kwargs = (
                args[: self.positional],
                dict(zip(self.arguments[self.positional :], args[self.positional :], strict=True)) | kwargs,
            )
        try:
            bound = self.full_signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}{self.signature}: {error}") from None
        bound.apply_defaults()
        given = tuple(bound.arguments.values())
        return given[:count], Attrs(map(self._declared, self.attrs, map(freeze, given[count:])))

    def _declared(self, attr: str, value: Any) -> Any:
        values = self.attrs[attr]
        if not values:
            return value
        for alike in (repr, _as_floats) if self._takes_only_floats else (repr,):
            for declared in values:
                if alike(declared) == alike(as_python(value)):
                    return declared
        raise ValueError(f"{self.name}: {attr}={value!r} is not among the declared values {list(values)}")


class Interface(NamedTuple):
    parameters: Parameters
    doc: str
    variants: tuple[Variant, ...]
    returns_tuple: bool
    differentiable: tuple[int, ...]  # the arguments that the gradient op has an output for
    ndim: tuple[int, ...]
    auto_broadcast: bool = True
    aliases: tuple[str, ...] = ()
    refuses_bool: bool = False  # as NumPy's subtract does, rather than promoting to int8
    natural: tuple[int, ...] = ()  # arguments that may not be negative integers
    requirements: tuple[Requirement, ...] = ()  # of a formula: what each output of its "check" kernels counts
    draws: int = 0  # for a sampler, how many of its last operands are hidden from callers

    # The rest is for an op with a signature. See tvmop.format.signatures, and `defop` for the last three.
    forms: tuple[tuple[str, str], ...] = ()  # (name, form) pairs. With several, Variant.attrs ends in the name.
    alternatives: tuple[str, ...] = ()  # the signatures as they were declared. Formats 1 and 2 have only the one form.
    together: tuple[tuple[str, ...], ...] = ()
    nonempty: tuple[tuple[str, str], ...] = ()  # (dimension, reason) pairs
    combine: str | None = None

    @property
    def is_elementwise(self) -> bool:
        return not self.forms

    @property
    def declared_signatures(self) -> list[signatures.Signature]:
        return list(map(signatures.parse, self.alternatives or [self.forms[0][1]]))

    @property
    def signatures(self) -> list[signatures.Signature]:
        """Those that a call may fit, in order. A sampler's hidden operands are scalars in each."""
        if self.is_elementwise:
            scalar = signatures.Pattern(())
            counts = len(self.parameters.arguments), len(self.variants[0].outputs)
            return [signatures.Signature(*((scalar,) * count for count in counts))]
        declared = self.declared_signatures
        hidden = signatures.parse(self.forms[0][1]).arguments[len(declared[0].arguments) :]
        return [own._replace(arguments=(*own.arguments, *hidden)) for own in declared]

    @property
    def takes_any_axes(self) -> bool:
        """Whether `axis=` chooses any set of axes, which programs get as two dimensions. The batch may be innermost."""
        return bool(self.alternatives) and signatures.CHOSEN in self.alternatives[0]

    def variant_attrs(self, attrs: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The `attrs` of the variants that a call with these keywords may run, one for each form."""
        static = self.parameters.static_of(attrs)
        return [Attrs((*static, name)) for name, _ in self.forms] if len(self.forms) > 1 else [Attrs(static)]

    def form_of(self, variant: Variant) -> str:
        return dict(self.forms)[variant.attrs[-1]] if len(self.forms) > 1 else self.forms[0][1]

    @property
    def name(self) -> str:
        return self.parameters.name

    def gradient_variant(self, variant: Variant) -> Variant | None:
        """The variant of the gradient op that differentiates `variant`, if anything in it can be."""
        moving = [variant.inputs[i] for i in self.differentiable]
        graded = [variant.outputs[i] for i in graded_outputs(self.variants)]
        if set(dtypes.FLOATS).isdisjoint(moving) or set(dtypes.FLOATS).isdisjoint(graded):
            return None
        grads, gradients = tuple(map(gradient_dtype, graded)), tuple(map(gradient_dtype, moving))
        return Variant(variant.attrs, grads + variant.inputs, gradients)


def gradient_dtype(dtype: str) -> str:
    """An operand that is a float only in other variants keeps its place in the gradient op, as zeros."""
    return dtype if dtype in dtypes.FLOATS else "float32"


def graded_outputs(variants: tuple[Variant, ...]) -> list[int]:
    """The outputs that take an upstream gradient: those that are floats in some variant."""
    return [i for i in range(len(variants[0].outputs)) if any(v.outputs[i] in dtypes.FLOATS for v in variants)]


def freeze(value: Any) -> Any:
    """Lists as tuples, so that attribute values hash, and survive JSON."""
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value


def as_python(value: Any) -> Any:
    """NumPy's scalars and enums as the plain values that they are declared as."""
    if isinstance(value, tuple):
        return tuple(map(as_python, value))
    return value.item() if isinstance(value, np.generic) else value.value if isinstance(value, Enum) else value


def _as_floats(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_floats, value))
    return repr(float(value) if isinstance(value, int) and abs(value) < 2**53 else value)


def needs_no_conversion(kernel: Any, variant: Variant) -> bool:
    """Whether a kernel reads and writes the variant's own dtypes."""
    return bool(kernel.inputs == variant.inputs and kernel.outputs[: len(variant.outputs)] == variant.outputs)
