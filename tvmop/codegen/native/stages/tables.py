"""The constant tables that the compiler writes for a program. They pass between parts of one library only.

A `Size` is the number of one of the program's size expressions, which `ProgramTable.evaluate` works out for a call.
A set of arguments is a number too. Its leading axes are the broadcast of those of its members.
"""

from __future__ import annotations

from tvmop.format.structs import Byte, Pointer, Struct

Size = int
NONE = -1


class TensorTable(Struct):
    name: Pointer[Byte]
    dtype: int
    itemsize: int
    rank: int
    shape: Pointer[Size]
    batch: int  # the set of arguments whose leading axes it has
    is_rows: bool  # a matrix whose element (p, n) is touched only at point (p, n), so it can be made a tile at a time
    tile_axes: Pointer[int]  # if it stays within a group that has tile axes: for each dimension, one of those or NONE
    host: int  # an earlier such tensor whose scratch memory it takes over, or NONE


class KernelTable(Struct):
    """A kernel of tvmop.format.tensor_abi. Its axes are numbered with the batch as 0."""

    function: int
    vector: int  # the axis along which its lanes lie, or NONE
    grains: Pointer[int]  # for each axis, the least that is worth a task, or 0 if it may not be cut
    packed: Pointer[int]  # for each operand, how many of its last dimensions must be dense; or 1 for across the batch


class JoinTable(Struct):
    """A kernel that joins the rows of (parts, size) into (size)."""

    kernel: KernelTable
    cost: int
    parts_first: bool  # the order of its two scalars


class LibraryTable(Struct):
    """What BLAS or LAPACK can do in a stage's place. See tvmop.codegen.libraries."""

    should_run: int
    run: int
    details: int
    read_count: int
    reads: Pointer[int]


class BandTable(Struct):
    """Only the columns from `start_slope * row + start` to before `stop_slope * row + stop` add to any total."""

    row: int  # among the tile's axes
    column: int  # among the stage's
    start_slope: int
    start: Size
    stop_slope: int
    stop: Size


class TileTable(Struct):
    rank: int
    axes: Pointer[int]  # the stage's own, for each of the group's
    grains: Pointer[int]
    point_bytes: Size  # of all the group's tensors, for one step of each of those axes
    band: BandTable


class StageTable(Struct):
    write_count: int
    summed_count: int  # of the first of those, which several tasks may add to
    operand_count: int
    operands: Pointer[int]  # the tensors that it writes, then those that it reads
    in_place: Pointer[bool]  # for each operand, whether it is read only where the result is written
    domain: int  # the set of arguments over whose leading axes it runs
    scalar_count: int
    scalars: Pointer[Size]
    axis_count: int
    extents: Pointer[Size]
    shared: Pointer[bool]  # for each axis, whether points along it may go to one element
    row_axes: Pointer[int]  # the axes p and n of `TensorTable.is_rows`, each NONE if it has none
    tile: TileTable  # if the fuser has given its group axes to be cut along
    is_pointwise: bool
    scatters: bool
    cost: Size  # per point
    workspace: Size  # bytes per lane
    along: KernelTable  # with vectors along a last dimension
    strided: KernelTable  # the same for any strides, if it was compiled
    across: KernelTable  # with vectors across the batch, likewise
    join_parts: JoinTable  # of results in their own dtype
    join_sums: JoinTable  # of float64 sums over the batch
    library: LibraryTable


class Fusion(Struct):
    """An order of the stages, for calls in which the set `leader` has the most leading elements."""

    leader: int
    stages: Pointer[int]
    groups: Pointer[int]  # for each place in that order. Neighbours in one group may share a pass over the batch.


class ArrayTable(Struct):
    """One of the entry's arrays."""

    tensor: int  # or NONE
    model: int  # the input whose leading axes it has, or NONE for those of its tensor's set at the call's full rank


class ArgumentSet(Struct):
    count: int
    inputs: Pointer[int]  # the entry's inputs whose leading axes are within the set's


class CheckTable(Struct):
    failures: int  # a float64 tensor, which must be 0
    message: Pointer[Byte]


class RangeTable(Struct):
    size: Size
    least: int
    most: int


class SpecialisationTable(Struct):
    """A class of calls (see tvmop.format.specialisation), and its program. A pattern has a bit for each argument."""

    range_count: int
    ranges: Pointer[RangeTable]
    pattern_count: int
    patterns: Pointer[int]
    items: RangeTable
    lifts: bool
    saved: Pointer[bool]  # for each array, whether it is a result that the program reads
    program: ProgramTable


class ProgramTable(Struct):
    evaluate: int  # evaluate(sizes) fills in the rest from the first `named_count`
    size_count: int
    option_count: int  # the first sizes are the options
    named_count: int  # and after those come the signature's names
    broadcasts: bool
    most_axes: int  # of a tensor or a stage
    library_operands: int  # of all the stages that a library may run
    input_count: int
    array_count: int
    arrays: Pointer[ArrayTable]
    set_count: int
    sets: Pointer[ArgumentSet]
    tensor_count: int
    tensors: Pointer[TensorTable]
    stage_count: int
    stages: Pointer[StageTable]
    fusion_count: int
    fusions: Pointer[Fusion]
    check_count: int
    checks: Pointer[CheckTable]
    guard_count: int
    guards: Pointer[int]  # float32 tensors of one element, which must all be 0 for a band to hold
    nonempty_count: int
    nonempty: Pointer[Size]  # those that must be positive
    # TVM's loops skip a reduction over no terms. So a user's schedule gives way if one of these sizes is not positive.
    reduced_count: int
    reduced: Pointer[Size]
    default: ProgramTable
    # Large calls may have programs of their own.
    points: Size  # for one item of the batch
    argument_count: int
    arguments: Pointer[int]  # the input that each of the op's arguments is, or NONE
    specialisation_count: int
    specialisations: Pointer[SpecialisationTable]
    declines_large: bool  # a call that is DECLINING, if none suits it, so that one can be compiled
    declines_all: bool  # any call that none suits, since it has no stages
