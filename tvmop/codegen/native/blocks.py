"""The allocator of results and of scratch memory. It keeps the last few large blocks that were freed, for reuse.

malloc gives such blocks back to the kernel, and the next call then spends longer on page faults than on arithmetic.
Any thread may call it, with or without the GIL. One that finds another at the kept blocks goes to malloc instead.
"""

from mmap import MADV_HUGEPAGE

from tvmop.codegen.native import libc
from tvmop.codegen.native.language import exchange, native, static, static_array
from tvmop.format.structs import Int32, Struct
from tvmop.format.tile_abi import LEAST_POOLED_BYTES, MAX_POOLED_BYTES

_MAX_BLOCKS = 32
_LINE = 64  # bytes of the cache
_LEAST_HUGE_BYTES = 1 << 22  # from which NumPy asks for huge pages too
_ANY_PAGE = 1 << 16  # a multiple of every machine's page size


class _Block(Struct):
    start: int
    length: int  # bytes


class _Kept(Struct):
    count: int
    total: int  # bytes
    wants_huge_pages: bool


_KEPT, _IS_LOCKED = static(_Kept), static_array(int, 1)
_BLOCKS = static_array(_Block, _MAX_BLOCKS)  # oldest first


@native
def _is_worth_keeping(size: int) -> bool:
    return LEAST_POOLED_BYTES <= size <= MAX_POOLED_BYTES // 2


@native
def _remove(position: int) -> int:
    start = _BLOCKS[position].start
    _KEPT.count, _KEPT.total = _KEPT.count - 1, _KEPT.total - _BLOCKS[position].length
    for later in range(position, _KEPT.count):
        _BLOCKS[later] = _BLOCKS[later + 1]
    return start


@native
def _take(size: int) -> int:
    """The newest block of this size, which is the likeliest to be in a cache, or 0."""
    if not _is_worth_keeping(size) or exchange(_IS_LOCKED, 1):
        return 0
    position = _KEPT.count - 1
    while position >= 0 and _BLOCKS[position].length != size:
        position -= 1
    start = _remove(position) if position >= 0 else 0
    exchange(_IS_LOCKED, 0)
    return start


@native
def advise_huge_pages(start: int, size: int) -> None:
    """For memory that is about to be written for the first time."""
    if size >= _LEAST_HUGE_BYTES and _KEPT.wants_huge_pages:
        first_page = (start + _ANY_PAGE - 1) & -_ANY_PAGE
        libc.madvise(first_page, start + size - first_page, Int32(MADV_HUGEPAGE))


@native
def _aligned(size: int) -> int:
    """Stores that bypass the cache are much slower if they share a line with the next row's."""
    return libc.aligned_alloc(_LINE, (size + _LINE - 1) & -_LINE) if size >= LEAST_POOLED_BYTES else libc.malloc(size)


@native
def allocate(size: int, zeroed: bool) -> int:
    start = _take(size)
    if start:
        return libc.memset(start, Int32(0), size) if zeroed else start
    start = libc.calloc(size, 1) if zeroed else _aligned(size)
    if start:
        advise_huge_pages(start, size)
    return start


@native
def release(start: int, size: int) -> None:
    if not start or not _is_worth_keeping(size) or exchange(_IS_LOCKED, 1):
        libc.free(start)
        return
    while _KEPT.count == _MAX_BLOCKS or _KEPT.total + size > MAX_POOLED_BYTES:
        libc.free(_remove(0))
    _BLOCKS[_KEPT.count].start, _BLOCKS[_KEPT.count].length = start, size
    _KEPT.count, _KEPT.total = _KEPT.count + 1, _KEPT.total + size
    exchange(_IS_LOCKED, 0)


@native
def set_huge_pages(is_wanted: bool) -> None:
    _KEPT.wants_huge_pages = is_wanted


@native
def recover_from_fork() -> None:
    """The thread that had the lock is gone, and may have left the list half written. Its blocks are lost."""
    if exchange(_IS_LOCKED, 0):
        _KEPT.count, _KEPT.total = 0, 0


# The functions of NumPy's PyDataMemAllocator.


@native
def numpy_malloc(_: int, size: int) -> int:
    return allocate(size, False)


@native
def numpy_calloc(_: int, count: int, size: int) -> int:
    return allocate(count * size, True)


@native
def numpy_realloc(_: int, start: int, size: int) -> int:
    return libc.realloc(start, size)


@native
def numpy_free(_: int, start: int, size: int) -> None:
    release(start, size)


EXPORTS = [set_huge_pages, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free]
