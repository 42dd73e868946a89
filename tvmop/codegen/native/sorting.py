"""A stable argsort of one row of integers, for rows that are too long or too few for a network in vector lanes.

It is a radix sort on the leading bits in which the keys differ. Those that agree in all of them are sorted again.
"""

from typing import cast

from tvmop.codegen.native import contexts, libc
from tvmop.codegen.native.arithmetic import bit_length
from tvmop.codegen.native.language import address, local, native
from tvmop.format.abi import DTYPE_CODES, Array, Context, Status
from tvmop.format.structs import WORD, Int32, Pointer, Struct

_INT32 = DTYPE_CODES["int32"]
_NETWORK_LENGTH, _NETWORK_ROWS = 32, 8  # up to and from which the network is quicker
_INSERTION_LENGTH = 24
_MOST_SELECTED = 64  # positions that are quicker to pick than to sort for
_PASSES, _SHORT_DIGIT, _LONG_DIGIT, _LONG_ROW = 3, 8, 11, 8192  # bits, and the length from which digits are long


class _Row(Struct):
    keys: Pointer[int]  # by position
    position_bits: int
    counts: Pointer[int]


@native
def should_run(context: Context, arrays: Pointer[Array], items: int) -> bool:
    return arrays[0].shape[0] > _NETWORK_LENGTH or items < _NETWORK_ROWS


@native
def run(context: Context, arrays: Pointer[Array]) -> Status:
    """The result has the first so many positions."""
    given, result = arrays[0], arrays[1]
    length, wanted = given.shape[0], result.shape[0]
    size = 3 * length * WORD + (_PASSES << _LONG_DIGIT) * WORD
    memory = contexts.allocate(context, size, False)
    if not memory:
        return Status.NO_MEMORY
    row, order = local(_Row), cast(Pointer[int], memory) + length
    row.keys, row.position_bits = cast(Pointer[int], memory), bit_length(length)
    row.counts = order + 2 * length
    for i in range(length):
        place = given.data + i * given.strides[0]
        row.keys[i] = cast(Pointer[Int32], place)[0] if given.dtype == _INT32 else cast(Pointer[int], place)[0]
        order[i] = i
    if wanted <= _MOST_SELECTED and (4 * wanted <= length or length <= _INSERTION_LENGTH):
        _insert(row.keys, order, length, wanted)
    else:
        _sort(row, order, order + length, length)
    for i in range(wanted):
        cast(Pointer[int], result.data + i * result.strides[0])[0] = order[i]
    contexts.release(context, memory, size)
    return Status.DONE


@native
def _insert(keys: Pointer[int], order: Pointer[int], length: int, wanted: int) -> None:
    """Only the first `wanted` end up right."""
    for i in range(1, length if wanted else 0):
        position, place = order[i], min(i, wanted)
        while place and keys[order[place - 1]] > keys[position]:
            order[place], place = order[place - 1], place - 1
        order[place] = position


@native
def _sort(row: _Row, order: Pointer[int], spare: Pointer[int], length: int) -> None:
    """A word holds the leading bits of a key above its position."""
    if length <= _INSERTION_LENGTH:
        _insert(row.keys, order, length, length)
        return
    keys, low_bits, digit = row.keys, row.position_bits, _LONG_DIGIT if length >= _LONG_ROW else _SHORT_DIGIT
    least, most = keys[order[0]], keys[order[0]]
    for i in range(length):
        key = keys[order[i]]
        least, most = min(least, key), max(most, key)
    spread = bit_length((most >> 1) - (least >> 1) + 1) + 1  # bits, without overflow
    dropped = max(0, spread - min(_PASSES * digit, 63 - low_bits))
    for i in range(length):
        order[i] |= ((keys[order[i]] >> dropped) - (least >> dropped)) << low_bits
    words = _by_digits(row, order, spare, length, digit)
    start, shared = 0, words[0] >> low_bits
    for i in range(length):
        word = words[i]
        order[i] = word & ((1 << low_bits) - 1)
        if dropped and word >> low_bits != shared:
            if i - start > 1:
                _sort(row, order + start, spare + start, i - start)
            start, shared = i, word >> low_bits
    if dropped and length - start > 1:
        _sort(row, order + start, spare + start, length - start)


@native
def _by_digits(row: _Row, words: Pointer[int], spare: Pointer[int], length: int, digit: int) -> Pointer[int]:
    """Sorts by the bits above the positions, and returns whichever of the two arrays has the result."""
    counts, mask, low_bits = row.counts, (1 << digit) - 1, row.position_bits
    middle, high = counts + (1 << digit), counts + (2 << digit)
    libc.memset(address(counts), Int32(0), (_PASSES << digit) * WORD)
    for i in range(length):
        bits = words[i] >> low_bits
        counts[bits & mask] += 1
        middle[bits >> digit & mask] += 1
        high[bits >> 2 * digit] += 1
    for number in range(_PASSES):
        starts, shift, total = counts + (number << digit), low_bits + number * digit, 0
        if starts[words[0] >> shift & mask] == length:
            continue
        for value in range(mask + 1):
            starts[value], total = total, total + starts[value]
        for i in range(length):
            word = words[i]
            place = starts[word >> shift & mask]
            spare[place], starts[word >> shift & mask] = word, place + 1
        words, spare = spare, words
    return words
