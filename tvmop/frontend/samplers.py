"""Samplers: definitions that have a keyword-only parameter `seed`.

A sampler's programs take hidden operands after its own, which each call supplies: the two words of the seed, the
offset, and each element's flat position. The definition sees them as one `Seed`. If it also has a keyword-only
parameter `known`, that is a last hidden operand: the result of an earlier call with the same seed, or NaN.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from itertools import count
from types import FrameType
from typing import Any

import numpy as np

from tvmop.errors import DefinitionError
from tvmop.format import dtypes, shapes
from tvmop.format.interface import Parameters
from tvmop.format.promotion import Signature
from tvmop.ir.scalars import indices
from tvmop.ir.scalars.refusals import MissingAttribute, refusing
from tvmop.ir.scalars.scopes import stands_for_arrays
from tvmop.ir.scalars.value import Value, lift, native
from tvmop.ir.scalars.vocabulary import builtin
from tvmop.ir.tensors import tensor
from tvmop.ir.tensors.tensor import Shape
from tvmop.vmath.bits import shift_left, shift_right
from tvmop.vmath.sampling import derived_key

KNOWN = "_known"
_SOURCE = {"_seed_low": "uint32", "_seed_high": "uint32", "_offset": "uint64", "_position": "uint64"}
_MARKS = frozenset("?*@.[")  # with these, which axes are leading ones depends on the call
# The functions of TVM's and tvmop's that trace a user's code once, though it stands for many runs.
_REPEATING = ("while_loop", "find_root", "compute", "routine", "scatter_add")
_NO_NUMBER = (
    "a sampler's seed is not a number: pass it on as seed=seed, which gives each call a stream of its own, "
    "or take random bits with tvmop.philox(seed, counter)"
)


def keywords(python: Callable[..., Any]) -> tuple[str, ...]:
    """The parameters through which a function gets its hidden operands: none, unless it is a sampler."""
    declared = [name for name, p in inspect.signature(python).parameters.items() if p.kind == p.KEYWORD_ONLY]
    return tuple(name for name in ("seed", "known") if name in declared) if "seed" in declared else ()


def check_parameters(name: str, python: Callable[..., Any]) -> None:
    declared = inspect.signature(python).parameters
    if not keywords(python):
        return
    for key in {"size", "offset"}.intersection(declared):
        raise DefinitionError(f"{name}: every sampler's calls take {key}= themselves; remove or rename that parameter")
    if declared["seed"].default not in (None, inspect.Parameter.empty):
        raise DefinitionError(f"{name}: seed can have no default, since every call would then give the same draws")


def with_hidden_operands(
    python: Callable[..., Any], parameters: Parameters, signatures: Sequence[Signature], interface: dict[str, Any]
) -> tuple[Parameters, tuple[Signature, ...], dict[str, Any]]:
    """A sampler's parameters and dtypes as its programs have them, and the fields of its interface that change."""
    takes_known, forms = "known" in keywords(python), interface.get("forms", ())
    if len(alternatives := interface.get("alternatives", ())) > 1 or not _MARKS.isdisjoint("".join(alternatives)):
        raise DefinitionError(f"{parameters.name}: a sampler has one signature, with only names and numbers in it")
    if takes_known and (forms or any(set(row).isdisjoint(dtypes.FLOATS) for row in signatures)):
        raise DefinitionError(f"{parameters.name}: only a formula with float arguments can take `known`")

    def extended(row: Signature) -> Signature:
        known = [dtypes.common(*(dtype for dtype in row if dtype in dtypes.FLOATS))] if takes_known else []
        return (*row, *_SOURCE.values(), *known)

    hidden = [*_SOURCE, *[KNOWN] * takes_known]
    forms = tuple((name, re.sub("(?=->)|$", ",()" * len(hidden), signature, count=1)) for name, signature in forms)
    arguments = (*parameters.arguments, *hidden)
    own = Parameters(
        parameters.name, arguments, parameters.defaults, parameters.attrs, parameters.keyword_only, signatures
    )
    return own, tuple(map(extended, signatures)), {"draws": len(hidden), "forms": forms}


def as_keywords(hidden: Sequence[Any]) -> dict[str, Any]:
    """The hidden operands of a sampler that is being traced, as its function or its backward takes them."""
    low, high, offset, position = map(native, hidden[: len(_SOURCE)])
    seed = Seed(low | shift_left(high.astype("uint64"), 32), offset + position)
    return dict(zip(("seed", "known"), (seed, *hidden[len(_SOURCE) :]), strict=False))


class Seed:
    """The source of randomness of one element of a sampler's result, or with a signature of one item of its batch.

    `key` and `index` are uint64 values: the seed of the call, and the element's flat index plus the offset.
    """

    def __init__(self, key: Value, index: Value) -> None:
        self.key, self.index = key, index
        self._streams, self._scope = count(), _repeating_frame()

    __int__ = __index__ = __iter__ = __len__ = __array__ = refusing(
        "a seed has no value while the op is traced: pass it to ops.random_gamma, another sampler, or tvmop.philox"
    )

    def fold_in(self, number: Any) -> Seed:
        """A new seed for each value of an integer, such as the count of a loop's steps."""
        number = lift(number)
        if number.node.dtype not in dtypes.INTEGERS:
            raise DefinitionError(f"seed.fold_in takes an integer, not {number.dtype}")
        return Seed(derived_key(self._new_key(), number.astype("uint64")), self.index)

    def _new_key(self) -> Value:
        return derived_key(self.key, lift(next(self._streams), "uint64"))

    def source_for(self, name: str, shape: Shape) -> list[Any]:
        """The hidden operands for a call of the sampler `name`, which makes draws of this shape from a new stream."""
        if (scope := _repeating_frame()) is not self._scope and scope is not None:
            raise DefinitionError(
                f"{name} would make the same draw each time, as the body of a {scope.f_code.co_name} is traced once: "
                "draw outside it, or pass seed=seed.fold_in(i) with an integer that differs each time"
            )
        key, position = self._new_key(), self.index
        if shape:  # each item of the batch gets a key of its own, and counts its elements from 0
            key, positions = derived_key(key, self.index), tensor.compute(shape, _flat_index(shape), "position")
            position = tensor.wrapped([positions], False, [lift(0, "uint64")])
        return [key.astype("uint32"), shift_right(key, 32).astype("uint32"), np.uint64(0), position]

    def __tvmop_philox__(self, counter: Any) -> Any:
        return builtin("philox")(self.key, self.index, counter)

    __tvmop_apply__ = Value.__tvmop_apply__
    __add__ = __radd__ = __sub__ = __mul__ = __rmul__ = __xor__ = __rxor__ = __mod__ = refusing(_NO_NUMBER)
    __bool__ = __int__ = __index__ = __float__ = __array__ = __iter__ = __tvmop_value__ = refusing(_NO_NUMBER)

    def __getattr__(self, name: str) -> Any:
        raise MissingAttribute(f"seed has no `{name}`: {_NO_NUMBER}")

    def __repr__(self) -> str:
        return "<symbolic seed>"


def _flat_index(shape: Shape) -> Callable[..., Value]:
    def element(*at: Value) -> Value:
        flat = indices.index(0)
        for size, position in zip(shape, at, strict=True):
            flat = flat * indices.index(size) + position
        return flat.astype("uint64")

    return element


def _repeating_frame() -> FrameType | None:
    """The innermost running call of a function in _REPEATING."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name in _REPEATING and str(frame.f_globals.get("__name__")).startswith(("tvm.", "tvmop.")):
            break
        frame = frame.f_back
    return frame


def bind(
    parameters: Parameters, draws: int, forms: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Sequence[Any], tuple[Any, ...]]:
    """The operands, hidden ones too, and the attribute values of a call of a sampler inside a definition."""
    name, kwargs = parameters.name, dict(kwargs)
    seed, size = kwargs.pop("seed", None), kwargs.pop("size", None)
    if not isinstance(seed, Seed):
        raise DefinitionError(
            f"inside a definition, {name} must be given seed=seed, where `seed` is a keyword-only parameter of that "
            "definition, as in def f(x, *, seed)"
        )
    for keyword in {"axis", "axes", "keepdims"}.intersection(kwargs, parameters.added):
        raise DefinitionError(f"inside a definition, {name} takes no {keyword}: put its axes last with topi.transpose")
    if "offset" in kwargs:
        raise DefinitionError(f"inside a definition, {name} takes no offset: each call has a stream of its own")
    if size is not None and stands_for_arrays.get():
        raise DefinitionError(
            f"in a formula, {name} makes one draw for each element, and takes no size: give size to the op's own call, "
            "or give defop a signature"
        )
    visible = Parameters(
        name, parameters.arguments[:-draws], parameters.defaults, parameters.attrs, parameters.keyword_only
    )
    operands, attrs = visible.bind(args, kwargs)
    wanted = () if size is None else indices.nodes_of(size if isinstance(size, tuple | list) else [size])
    shape = tensor.broadcast(wanted, *_leading_shapes(operands, forms))
    return [*operands, *seed.source_for(name, shape), np.nan][: len(parameters.arguments)], attrs


def _leading_shapes(operands: Sequence[Any], forms: Sequence[Any]) -> list[Shape]:
    """Of the operands that are tensors, the axes before those of the callee's signature."""
    found = []
    for i, operand in enumerate(operands):
        if tensor.is_tensor(operand):
            rank = max((len(shapes.parse(signature)[0][i] or ()) for _, signature in forms), default=0)
            shape = tensor.as_tensor(operand).shape
            found.append(shape[: max(0, len(shape) - rank)])
    return found
