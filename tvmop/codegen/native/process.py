"""What a Python process lends to every entry that it calls: its pool, its allocator, Ctrl-C and BLAS."""

from tvmop.codegen.native import blocks, interrupts, libc, pool
from tvmop.codegen.native.language import address, fetch_add, native, static, static_array
from tvmop.codegen.native.pool import POOL
from tvmop.format.abi import Context
from tvmop.format.structs import Struct

_ROUTINES = static_array(int, 1, "tvmop_routines")  # Python puts the address of the table of BLAS and LAPACK here
_SCRATCH = static_array(int, 2, "tvmop_scratch")  # the bytes that calls hold, and the most since Python reset that


class _Observer(Struct):
    function: int


_OBSERVER = static(_Observer, per_thread=True)


@native
def observe(function: int) -> None:
    """Give this thread's calls a Context.observe, or 0."""
    _OBSERVER.function = function


@native
def _allocate(size: int, zeroed: bool) -> int:
    block = blocks.allocate(size, zeroed)
    if block:
        _SCRATCH[1] = max(_SCRATCH[1], fetch_add(_SCRATCH, size) + size)
    return block


@native
def _release(block: int, size: int) -> None:
    fetch_add(_SCRATCH, -size)
    blocks.release(block, size)


@native
def process_context(context: Context) -> None:
    """Fill those fields in. Ctrl-C reaches a call that stands between interrupts.begin_call and end_call."""
    context.parallel, context.threads = address(pool.parallel), POOL.threads
    context.allocate, context.release = address(_allocate), address(_release)
    context.should_stop, context.routines = address(interrupts.should_stop), _ROUTINES[0]
    context.observe = _OBSERVER.function


@native
def after_fork() -> None:
    """In the child, whose only thread is now its main one."""
    pool.forget_threads()
    blocks.recover_from_fork()
    interrupts.set_main_thread(libc.pthread_self())


EXPORTS = [process_context, after_fork, observe]
