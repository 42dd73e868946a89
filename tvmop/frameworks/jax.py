"""JAX's arrays and transformations. An op is one primitive, which XLA runs through its FFI on the CPU."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tvmop.frameworks.application import ARRAY, Application, is_float, wanted_floats
from tvmop.runtime.cpu import native
from tvmop.runtime.cpu.recording import Recording
from tvmop.runtime.op import Op
from tvmop.runtime.spaces import Space

_TARGET = "tvmop"
_ARRAYS = jax.Array, np.ndarray  # JAX hands constants to its rules as the second
_primitive = Primitive(_TARGET)
_primitive.multiple_results = True


def space_of(operands: Sequence[Any]) -> Space:
    return _JaxSpace()


class _JaxSpace(Space):
    def adopt(self, operand: Any) -> Any:
        raise TypeError("JAX arrays cannot be written to, so a call with them takes no out=")

    adopt_output = adopt

    def random_key(self, seed: Any, from_integer: Callable[[Any], Any]) -> Any:
        if not isinstance(seed, jax.Array):
            return from_integer(seed)
        words = (
            seed.astype("uint32")[None]
            if jnp.issubdtype(seed.dtype, jnp.integer) and not seed.ndim
            else jax.random.key_data(seed)
        )
        if words.ndim != 1:
            raise ValueError(f"seed must be one key, not keys of shape {words.shape[:-1]}; map over them with jax.vmap")
        words = jnp.pad(words[::-1], (0, len(words) % 2)).reshape(-1, 2)  # so that key(n) is the integer seed n
        return tuple(jax.lax.reduce(words, np.uint32(0), jax.lax.bitwise_xor, [0]))

    def track(self, op: Op, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        operands = _as_arrays(operands)
        application, arrays = Application.of(op, "call", operands, attrs, jax.Array)
        return application.packed(_apply(application, *arrays), operands)

    def track_backward(
        self, op: Op, grads: Sequence[Any], operands: Sequence[Any], attrs: dict[str, Any], wrt: Any
    ) -> Any:
        operands = _as_arrays([jnp.asarray(x) if type(x) is float else x for x in operands])
        moving = [i for i in wanted_floats(op, wrt, operands) if isinstance(operands[i], jax.Array)]
        upstream = [None if grad is None else jnp.asarray(grad) for grad in grads]
        application, arrays = Application.of(
            op, "vjp", [*upstream, *operands], attrs | _dense(attrs), jax.Array, moving
        )
        return dict(zip(moving, _apply(application, *arrays) if moving else (), strict=True))

    def track_tangent(self, op: Op, operands: Sequence[Any], tangents: Sequence[Any], attrs: dict[str, Any]) -> Any:
        moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
        primals = [jnp.asarray(operands[i]) for i in moving]

        def function(*args: Any) -> Any:
            given = dict(zip(moving, args, strict=True))
            return self.track(op, [given.get(i, x) for i, x in enumerate(operands)], attrs)

        return jax.jvp(
            function, primals, [jnp.asarray(tangents[i], x.dtype) for i, x in zip(moving, primals, strict=True)]
        )


def _dense(attrs: Any) -> dict[str, Any]:
    """JAX needs every shape before the call, and the number of rows of a sparse gradient is not known."""
    return {"sparse_grad": False} if "sparse_grad" in attrs else {}


def _as_arrays(operands: Sequence[Any]) -> list[Any]:
    """Weakly typed floats take the dtype of the floats beside them, as Python's do."""
    arrays = [jnp.asarray(x) if isinstance(x, np.ndarray | list | tuple) else x for x in operands]
    floats = [x for x in arrays if isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jnp.floating)]
    return [
        x.astype(jnp.result_type(*floats)) if any(x is f for f in floats) and jax.typeof(x).weak_type else x
        for x in arrays
    ]


def _apply(application: Application, *arrays: Any) -> list[Any]:
    return _primitive.bind(*arrays, application=application)


@partial(jax.jit, static_argnames="application")
def _eagerly(*arrays: Any, application: Application) -> list[Any]:
    return _apply(application, *arrays)


def _evaluate(*arrays: Any, application: Application) -> list[Any]:
    with jax.disable_jit(False):
        return _eagerly(*arrays, application=application)


def _shapes(*arrays: Any, application: Application) -> list[Any]:
    return [jax.core.ShapedArray(s.shape, jax.dtypes.canonicalize_dtype(s.dtype)) for s in application.specs(arrays)]


def _lower(*arrays: Any, application: Application) -> list[Any]:
    """Plan the call for these shapes. All memory is XLA's, and what JAX has no dtype for is passed as bytes."""
    recording = Recording()
    found = application.run([recording.argument(x.shape, x.dtype) for x in arrays])
    results = [recording.as_result(y, jax.dtypes.canonicalize_dtype(y.dtype)) for y in found]
    buffers = [
        jax.ShapeDtypeStruct(*((b.shape, b.dtype) if b in results else ((b.nbytes,), np.uint8)))
        for b in recording.allocations
    ]
    constants = [np.frombuffer(constant, np.uint8) for constant in recording.constants]
    filled = jax.ffi.ffi_call(_TARGET, buffers)(*arrays, *constants, script=recording.script())
    return [filled[recording.allocations.index(result)] for result in results]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, application: Application) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero and is_float(primals[i])]
    if application.role != "call":

        def function(*args: Any) -> list[Any]:
            given = dict(zip(moving, args, strict=True))
            found = application.through_gradient_op([given.get(i, x) for i, x in enumerate(primals)])
            return [
                y.astype(own.dtype) for y, own in zip(found, _shapes(*primals, application=application), strict=True)
            ]

        return jax.jvp(function, [primals[i] for i in moving], [tangents[i] for i in moving])
    op, results = application.op, _apply(application, *primals)
    given = application.filled([tangents[i] if i in moving else None for i in range(len(primals))])
    given = [
        t if slot is ARRAY and i in op.interface.differentiable else None
        for i, (slot, t) in enumerate(zip(application.template, given, strict=True))
    ]
    attrs = dict(application.attrs)
    derived, arrays = Application.of(op, "jvp", [*application.filled(primals), *given], attrs | _dense(attrs), _ARRAYS)
    is_moving = any(t is not None for t in given)
    found = iter(_apply(derived, *arrays) if is_moving else ())
    return results, [
        next(found) if is_moving and is_float(y) else ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results
    ]


def _transpose(cotangents: Sequence[Any], *arrays: Any, application: Application) -> list[Any]:
    operands, tangents = application.split(arrays)
    wrt = [i for i, tangent in enumerate(tangents) if ad.is_undefined_primal(tangent)]
    if application.role != "jvp" or any(map(ad.is_undefined_primal, operands)):
        raise NotImplementedError(f"{application.op.interface.name} is not known to be linear, so it has no transpose")
    specs, remaining = application.op.infer(*operands, **dict(application.attrs)), map(ad.instantiate_zeros, cotangents)
    grads = [next(remaining) if s and is_float(s) else None for s in (specs if isinstance(specs, tuple) else [specs])]
    derived, own = Application.of(application.op, "vjp", [*grads, *operands], application.attrs, _ARRAYS, wrt)
    found = iter(_apply(derived, *own))
    return [next(found) if ad.is_undefined_primal(x) else None for x in arrays]


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, application: Application) -> Any:
    results = application.mapped(arrays, axes, jnp, _apply)
    return results, [0] * len(results)


jax.ffi.register_ffi_target(
    _TARGET, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(native.address("xla_handler"))), platform="cpu"
)
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_shapes)
mlir.register_lowering(_primitive, mlir.lower_fun(_lower, multiple_results=True), platform="cpu")
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
