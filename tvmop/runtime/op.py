"""The object that users call."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from tvmop import dtypes, promotion
from tvmop.interface import Interface, Variant, graded_outputs
from tvmop.promotion import Given
from tvmop.runtime import layout, spaces
from tvmop.runtime.call import Call, broadcast_shape
from tvmop.runtime.compiled import Compiled
from tvmop.runtime.cpu import ufunc
from tvmop.runtime.spec import Spec

# While the product of the operands' sizes is below this, NumPy's dispatch is quicker than a plan of our own.
_SMALL = 1 << 18


class Overloads:
    """The variants of an op that share one choice of static attributes."""

    def __init__(self, op: Op, attrs: tuple[Any, ...]) -> None:
        self.op = op
        self.variants = [variant for variant in op.interface.variants if variant.attrs == attrs]
        self._selected: dict[tuple[Given, ...], Variant] = {}

    def select(self, given: tuple[Given, ...]) -> Variant:
        if given not in self._selected:
            interface, signatures = self.op.interface, tuple(variant.inputs for variant in self.variants)
            if interface.refuses_bool:
                promotion.refuse_bool(interface.name, given)
            self._selected[given] = self.variants[promotion.select_signature(interface.name, signatures, given)]
        return self._selected[given]

    @cached_property
    def ufunc(self) -> np.ufunc:
        interface = self.op.interface
        return ufunc.create(interface.name, interface.doc, self.variants, self.op.kernel, self.select)


class Op:
    """An operator with NumPy's broadcasting and promotion, and its derivatives."""

    interface: Interface

    # What `__call__` needs to hand a small call to NumPy. They are set by the first call that could be one.
    _arity = -1
    _ufunc: Any = None
    _doubtful: frozenset[np.dtype] = frozenset()

    def __init__(self) -> None:
        self._overloads: dict[tuple[Any, ...], Overloads] = {}
        self._kernels: dict[tuple[Variant, str, str], Compiled] = {}

    @property
    def gradient(self) -> Op:
        """The op (grads..., args...) -> each element's gradients. Its own `vjp` gives second derivatives."""
        raise NotImplementedError

    def _find_kernel(self, variant: Variant, role: str, target: str) -> Compiled:
        raise NotImplementedError

    def _compose(self, symbol: Any, operands: Sequence[Any], attrs: tuple[Any, ...]) -> Any:
        """This op as part of the formula that `symbol` belongs to."""
        raise NotImplementedError

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], tuple[Any, ...]]:
        return self.interface.parameters.bind(args, kwargs)

    def kernel(self, variant: Variant, role: str = "call", target: str = "cpu") -> Compiled:
        key = (variant, role, target)
        return self._kernels.get(key) or self._kernels.setdefault(key, self._find_kernel(*key))

    def overloads(self, attrs: tuple[Any, ...] | None = None) -> Overloads:
        attrs = self.interface.parameters.default_attrs if attrs is None else attrs
        return self._overloads.get(attrs) or self._overloads.setdefault(attrs, Overloads(self, attrs))

    @property
    def ufunc(self) -> np.ufunc:
        """The op as a numpy.ufunc, with the same results."""
        return self.overloads().ufunc

    @property
    def __signature__(self) -> inspect.Signature:
        signature = self.interface.parameters.signature
        out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
        return signature.replace(parameters=[*signature.parameters.values(), out])

    def __repr__(self) -> str:
        return f"<tvmop op {self.interface.name}{self.interface.parameters.signature}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self._arity and not kwargs:
            size = 1
            for arg in args:
                if type(arg) is ndarray:
                    size *= arg.size
                elif type(arg) is not float and type(arg) is not int:
                    break
            else:
                if size < _SMALL or _are_alike(args):
                    try:
                        result = self._ufunc(*args)
                        if not self._doubtful or result.dtype not in self._doubtful:
                            return result
                    except (TypeError, ValueError, OverflowError):
                        pass  # the general path knows more cases, and words its errors better
        return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out = kwargs.pop("out", None)
        operands, attrs = self._bind(args, kwargs)
        for operand in operands:
            if hasattr(type(operand), "__tvmop_apply__"):
                if out is not None:
                    raise TypeError(f"{self.interface.name}: out= cannot be used in a formula")
                return self._compose(operand, operands, attrs)
        interface, overloads = self.interface, self.overloads(attrs)
        count = len(overloads.variants[0].outputs)
        outs = self._one_each(out, count, "out", "result")
        space = spaces.space_of(interface.name, (*operands, *outs))
        if space is spaces.NUMPY and any(map(spaces.is_labelled, (*operands, *outs))):
            found = overloads.ufunc(*operands, **({} if out is None else {"out": tuple(outs)}))
            return (found,) if interface.returns_tuple and count == 1 else found
        call = Call(interface, space, operands, overloads.select)
        theirs = [k for k in range(count) if outs[k] is not None]
        outputs = [None if o is None else call.output(o, "out", d) for o, d in zip(outs, call.variant.outputs, strict=True)]
        if theirs:
            call.shape = self._shape_with_out(call.shape, [outputs[k].shape for k in theirs])  # type: ignore[union-attr]
        outputs = [call.allocate(d) if o is None else o for o, d in zip(outputs, call.variant.outputs, strict=True)]
        call.run(self.kernel(call.variant, "call", space.target), call.inputs, outputs, theirs)
        if self._ufunc is None and space is spaces.NUMPY:
            self._enable_small_calls()
        return self._pack([space.export(new) if given is None else given for new, given in zip(outputs, outs, strict=True)])

    def _enable_small_calls(self) -> None:
        interface = self.interface
        self._ufunc = self.ufunc
        # The ufunc cannot refuse what these ops refuse, so results of these dtypes are computed again, with checks.
        doubtful = dtypes.SIGNED if interface.natural else ("int8",) if interface.refuses_bool else ()
        self._doubtful = frozenset(map(dtypes.to_numpy, doubtful))
        if interface.auto_broadcast and interface.returns_tuple == (self._ufunc.nout > 1):
            self._arity = self._ufunc.nin

    def _shape_with_out(self, shape: layout.Shape, outs: list[layout.Shape]) -> layout.Shape:
        widened = layout.broadcast(shape, *outs) if self.interface.auto_broadcast else shape
        for out in outs:
            if out != widened:
                raise ValueError(f"{self.interface.name}: out has shape {out}, but the result has shape {shape}")
        return outs[0]

    def _one_each(self, given: Any, count: int, role: str, per: str) -> list[Any]:
        if given is None:
            return [None] * count
        entries = list(given) if isinstance(given, tuple) or (isinstance(given, list) and count > 1) else [given]
        if len(entries) != count:
            raise ValueError(f"{self.interface.name}: {role} must be a tuple with one entry per {per}: {count} in all")
        return entries

    def _pack(self, results: Sequence[Any]) -> Any:
        return tuple(results) if self.interface.returns_tuple else results[0]

    def _per_output(self, given: Any, count: int, role: str) -> list[Any]:
        if not self.interface.returns_tuple:
            return [given]
        return self._one_each(tuple(given) if isinstance(given, list) else given, count, role, "result")

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The `Spec` of the result, for arguments that are specs, arrays or scalars. Nothing is computed."""
        operands, attrs = self._bind(args, kwargs)
        scalars = [type(x) in (int, float) for x in operands]
        arrays = [x if hasattr(x, "dtype") and hasattr(x, "shape") else np.asarray(x) for x in operands]
        try:
            given = [type(x) if weak else dtypes.name_of(a.dtype) for x, a, weak in zip(operands, arrays, scalars, strict=True)]
        except TypeError as error:
            raise TypeError(f"{self.interface.name}: {error}") from None
        shape = broadcast_shape(self.interface, [tuple(array.shape) for array in arrays], scalars)
        return self._pack([Spec(shape, dtype) for dtype in self.overloads(attrs).select(tuple(given)).outputs])

    def vjp(self, grad: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The gradient of each argument, given `grad` for the result; None where there is none.

        wrt: the positions or names of the arguments to differentiate. The rest are not computed.
        out: a tuple with an array or None for each argument.
        accumulate: add to `out`, instead of overwriting it.
        output: the forward result, if it was kept. A formula recomputes it in the same pass, which is quicker.
        """
        if not kwargs and len(args) == self._arity and type(grad) is ndarray and grad.size < _SMALL:
            shortcut = self._gradient_ufuncs.get(grad.dtype)
            if shortcut is not None and grad.ndim:
                for arg in args:
                    if type(arg) is not ndarray or arg.shape != grad.shape or arg.dtype != grad.dtype:
                        break
                else:
                    return shortcut(grad, *args) if len(args) > 1 else (shortcut(grad, *args),)
        return self._differentiate(False, grad, args, **kwargs)[1]

    def value_and_vjp(self, grad: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
        """The result and `vjp`, in one pass."""
        return self._differentiate(True, grad, args, **kwargs)

    @cached_property
    def _gradient_ufuncs(self) -> dict[np.dtype, np.ufunc]:
        """The dtypes in which a small call with nothing to sum is the gradient op's ufunc and no more."""
        return {}

    def _differentiate(
        self,
        with_value: bool,
        grad: Any,
        args: Sequence[Any],
        /,
        *,
        wrt: Any = None,
        out: Any = None,
        accumulate: bool = False,
        output: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, tuple[Any, ...]]:
        interface = self.interface
        operands, attrs = self._bind(args, kwargs)
        names, count = interface.parameters.arguments, len(interface.variants[0].outputs)
        grads, outs = self._per_output(grad, count, "grad"), self._one_each(out, len(names), "out", "argument")
        if accumulate and out is None:
            raise ValueError(f"{interface.name}: accumulate=True needs the arrays to add to, as out=")
        space = spaces.space_of(interface.name, (*operands, *grads, *outs))
        call = Call(interface, space, operands, self.overloads(attrs).select)
        upstream = [self._upstream(call, grads, k) for k in graded_outputs(interface.variants)]
        if output is not None:
            for saved in self._per_output(output, count, "output"):
                call.expect(saved, "output", call.shape, "the result")
        variant = interface.gradient_variant(call.variant)
        positions = interface.differentiable if variant else ()
        movable = [i for i in positions if call.given[i] is float or call.given[i] in dtypes.FLOATS]
        wanted = [i for i in self._positions(wrt) if i in movable]
        for i, given in enumerate(outs):
            if given is not None and i not in movable:
                raise ValueError(f"{interface.name}: {names[i]} has no gradient, so out[{i}] must be None")
        gradients = {i: self._gradient_array(call, i, outs[i]) for i in wanted}
        values = [call.allocate(dtype) for dtype in call.variant.outputs] if with_value else []
        if variant is not None:
            theirs = [positions.index(i) for i in wanted if outs[i] is not None]
            kernel = self.gradient.kernel(variant, "call", space.target)
            call.run(kernel, upstream + call.inputs, [*map(gradients.get, positions), *values], theirs, accumulate)
            if space is spaces.NUMPY:
                self._enable_small_gradients(variant)
        elif with_value:
            call.run(self.kernel(call.variant, "call", space.target), call.inputs, values)
        exported = {i: space.export(array) if outs[i] is None else outs[i] for i, array in gradients.items()}
        value = self._pack([space.export(array) for array in values]) if with_value else None
        return value, tuple(map(exported.get, range(len(names))))

    def _enable_small_gradients(self, variant: Variant) -> None:
        dtype, interface = dtypes.to_numpy(variant.inputs[0]), self.interface
        if dtype in self._gradient_ufuncs or interface.returns_tuple or variant.attrs != interface.parameters.default_attrs:
            return
        if len(set(variant.inputs)) == 1 and len(variant.outputs) == len(interface.parameters.arguments):
            self._enable_small_calls()
            self._gradient_ufuncs[dtype] = self.gradient.ufunc

    def _upstream(self, call: Call, grads: Sequence[Any], k: int) -> spaces.Array:
        if grads[k] is None and self.interface.returns_tuple:
            return np.zeros((), "float32")
        return call.expect(grads[k], "grad", call.shape, "the result")

    def _positions(self, wrt: Any) -> list[int]:
        names = self.interface.parameters.arguments
        if wrt is None:
            return list(range(len(names)))
        entries = [wrt] if isinstance(wrt, str) or np.ndim(wrt) == 0 else wrt
        try:
            return sorted({names.index(names[operator.index(e)] if not isinstance(e, str) else e) for e in entries})
        except (TypeError, ValueError, IndexError):
            raise ValueError(f"{self.interface.name}: wrt={wrt!r} must list positions or names among {names}") from None

    def _gradient_array(self, call: Call, i: int, given: Any) -> spaces.Array:
        source = call.inputs[i]
        if given is None:
            return call.allocate(dtypes.name_of(source.dtype), like=source)
        array = call.output(given, f"out[{i}]", "float32")
        if array.shape != source.shape:
            name = self.interface.parameters.arguments[i]
            raise ValueError(f"{call.name}: out[{i}] has shape {array.shape}, but {name} has shape {source.shape}")
        return array

    def jvp(self, primals: Sequence[Any], tangents: Sequence[Any], /, **kwargs: Any) -> tuple[Any, Any]:
        """The result, and its derivative along `tangents`: one per argument, None for zero."""
        interface = self.interface
        if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list) or len(primals) != len(tangents):
            raise TypeError(f"{interface.name}: jvp takes a tuple of arguments, and a tuple with a tangent for each")
        operands, attrs = self._bind(primals, kwargs)
        space = spaces.space_of(interface.name, (*operands, *tangents))
        call = Call(interface, space, operands, self.overloads(attrs).select)
        variant, names, given = call.variant, interface.parameters.arguments, dict(enumerate(tangents))
        values = [call.allocate(dtype) for dtype in variant.outputs]
        slopes: dict[int, spaces.Array] = {}
        if interface.gradient_variant(variant) is None:
            call.run(self.kernel(variant, "call", space.target), call.inputs, values)
        else:
            directions = [
                np.zeros((), "float32") if given.get(i) is None
                else call.expect(given[i], f"the tangent of {names[i]}", call.inputs[i].shape, names[i])
                for i in interface.differentiable
            ]  # fmt: skip
            graded = graded_outputs(interface.variants)
            slopes = {k: call.allocate(variant.outputs[k]) for k in graded if variant.outputs[k] in dtypes.FLOATS}
            kernel = self.kernel(variant, "tangent", space.target)
            call.run(kernel, call.inputs + directions, [*values, *map(slopes.get, graded)])
        exported = [space.export(slopes[k]) if k in slopes else None for k in range(len(values))]
        return self._pack(list(map(space.export, values))), self._pack(exported)


def _are_alike(args: Sequence[Any]) -> bool:
    """Whether NumPy would pass these operands to the ufunc's loop whole, in one call."""
    first = args[0]
    for arg in args:
        if type(arg) is not ndarray or arg.shape != first.shape or arg.dtype != first.dtype or not arg.flags.carray:
            return False
    return first.dtype.kind == "f" and first.dtype.isnative
