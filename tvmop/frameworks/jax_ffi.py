"""Runs an op in XLA: the call is planned as a script, which a native handler runs on XLA's buffers."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from tvmop.frameworks import jax_sharding
from tvmop.frameworks.application import Application
from tvmop.runtime.cpu import callbacks, native
from tvmop.runtime.cpu.recording import Recording

_TARGET = "tvmop"
_primitive = Primitive("tvmop_script")
_primitive.multiple_results = True


class _Script(NamedTuple):
    """All that XLA compiles. Scalars are passed to it as bytes, so that one executable serves all their values."""

    words: bytes
    natural: tuple[int, ...]  # the arguments that may have no negative element
    buffers: tuple[jax.ShapeDtypeStruct, ...]  # all memory is XLA's, and what JAX may have no dtype for is bytes
    places: tuple[int, ...]  # of the results, among the buffers
    results: tuple[Any, ...]  # their types


def run(*arrays: Any, application: Application) -> Sequence[Any]:
    script, scalars = _planned(application, tuple(map(jax.typeof, arrays)), jax.config.jax_enable_x64)
    return _primitive.bind(*arrays, *scalars, script=script)


@lru_cache(maxsize=1024)
def _planned(application: Application, avals: tuple[Any, ...], _x64: bool) -> tuple[_Script, list[np.ndarray]]:
    recording, types = Recording(), tuple(jax_sharding.result_types(*avals, application=application))
    found = application.run([recording.argument(x.shape, x.dtype) for x in avals])
    results = [recording.as_result(y, aval.dtype) for y, aval in zip(found, types, strict=True)]
    buffers = tuple(
        jax.ShapeDtypeStruct(*((b.shape, b.dtype) if b in results else ((b.nbytes,), np.uint8)))
        for b in recording.allocations
    )
    places = tuple(map(recording.allocations.index, results))
    scalars = [np.frombuffer(constant, np.uint8) for constant in recording.constants]
    return _Script(recording.script().tobytes(), tuple(recording.natural), buffers, places, types), scalars


@partial(jax.jit, static_argnames="script")
def _compiled(*arrays: Any, script: _Script) -> Sequence[Any]:
    return _primitive.bind(*arrays, script=script)


def _evaluate(*arrays: Any, script: _Script) -> Sequence[Any]:
    with jax.disable_jit(False):
        return _compiled(*arrays, script=script)


def _call_handler(*arrays: Any, script: _Script) -> list[Any]:
    signs = [jnp.full(8, (arrays[i] < 0).any(), np.uint8) for i in script.natural]
    filled = jax.ffi.ffi_call(_TARGET, script.buffers)(*arrays, *signs, script=np.frombuffer(script.words, np.int64))
    return [filled[place] for place in script.places]


def _lower(context: Any, *operands: Any, script: _Script) -> Any:
    """A script sees whole arrays, or under `shard_map` one device's, so it is lowered without their shardings."""
    plain = [jax.core.ShapedArray(x.shape, x.dtype) for x in context.avals_in]
    return mlir.lower_fun(partial(_call_handler, script=script))(context.replace(avals_in=plain), *operands)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *_, script: script.results)
mlir.register_lowering(_primitive, _lower, platform="cpu")
callbacks.close_at_exit()
jax.ffi.register_ffi_target(
    _TARGET, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(native.address("xla_handler"))), platform="cpu"
)
