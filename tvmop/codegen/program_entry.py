"""The entry of a program of stages: its tables, for tvmop.codegen.native.stages."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tvmop.codegen import batch_fusion, entries
from tvmop.codegen.native.language import Symbol, native
from tvmop.codegen.native.stages import tables
from tvmop.codegen.native.stages.entry import run_program
from tvmop.codegen.native.stages.tables import NONE, ProgramTable
from tvmop.codegen.sizes import Sizes, names_in
from tvmop.format import dtypes
from tvmop.format.abi import DTYPE_CODES, Array, Context
from tvmop.format.specialisation import Specialisation, points_of
from tvmop.format.structs import Pointer
from tvmop.format.tensor_abi import (
    ACROSS,
    ALONG,
    KEPT,
    NO_SIZE,
    STRIDED,
    Check,
    Program,
    Schedule,
    Step,
    combiner_key,
)
from tvmop.schedules.job import Job


class Band(NamedTuple):
    """See tables.BandTable. The pairs are for where it starts and where it stops."""

    row: int
    column: int
    slopes: tuple[int, int]
    offsets: tuple[Any, Any]


class Tile(NamedTuple):
    """See tables.TileTable."""

    axes: tuple[int, ...]
    grains: tuple[int, ...]
    point_bytes: Any
    band: Band | None


class CpuProgram(NamedTuple):
    """A program, with what only the CPU's entry needs to know of it. Steps and tensors are given by number."""

    program: Program
    jobs: Sequence[Job]
    names: Sequence[str]
    libraries: Mapping[int, tables.LibraryTable]
    row_tensors: Collection[int] = ()
    row_axes: Mapping[int, Sequence[int]] = {}
    # Only the fuser's groups have these.
    groups: Sequence[int] = ()
    tiles: Mapping[int, Tile] = {}
    tile_axes: Mapping[int, Sequence[int]] = {}
    hosts: Mapping[int, int] = {}
    guards: Sequence[int] = ()


class Entrance(NamedTuple):
    """What an entry has besides its own program."""

    argument_count: int
    broadcasts: bool
    default: CpuProgram | None = None  # for the calls that a user's schedule cannot take
    specialised: Sequence[tuple[Specialisation, CpuProgram]] = ()
    declines: bool = False  # large calls that have no specialised program; or all such calls, if there is one


@native
def _run(table: ProgramTable, context: Context, arrays: Pointer[Array], options: Pointer[int]) -> int:
    return run_program(table, context, arrays, options)


def entry(own: CpuProgram, entrance: Entrance) -> tuple[entries.Entry, tuple[str, ...]]:
    """The entry, and the names of its options."""
    arguments = _argument_positions(own.program, entrance.argument_count)
    names = set().union(*(_names(each.program) for each in (own, entrance.default) if each))
    options = sorted(names - _bound_names(own.program, arguments))
    return entries.entry(_run, _Tables(own, arguments, options).of_program(entrance)), tuple(options)


def _bound_names(program: Program, arguments: dict[int, int]) -> set[str]:
    shapes = (program.tensors[program.inputs[position]].shape for position in arguments.values())  # type: ignore[index]
    return {size for shape in shapes for size in shape if isinstance(size, str)}


def _argument_positions(program: Program, count: int) -> dict[int, int]:
    """Where each of the original op's arguments is among the inputs. A tangent of it comes later."""
    present = [
        (like, position) for position, like in enumerate(program.like[: len(program.inputs)]) if 0 <= like < count
    ]
    return {like: position for like, position in reversed(present) if program.inputs[position] is not None}


def _names(program: Program) -> set[str]:
    expressions = [size for tensor in program.tensors for size in tensor.shape]
    expressions += [size for size, _ in program.nonempty]
    expressions += [
        size for step in program.steps for size in (*step.scalars, *step.extents, step.cost, step.workspace)
    ]
    return set().union(*map(names_in, expressions))


class _Tables:
    def __init__(self, own: CpuProgram, arguments: dict[int, int], options: Sequence[str]) -> None:
        self.own, self.program, self.arguments, self.options = own, own.program, arguments, options
        bound = sorted(_bound_names(own.program, arguments))
        self.option_count, self.named_count = len(options), len(options) + len(bound)
        self.sizes = Sizes([*options, *bound])
        self.sets: dict[tuple[int, ...], int] = {}

    def of_program(self, entrance: Entrance) -> ProgramTable:
        """One that only passes calls on to its specialised programs has no stages."""
        program, is_hollow = self.program, entrance.declines and bool(entrance.specialised)
        steps, plain = () if is_hollow else program.steps, Entrance(*entrance[:2])
        orders = {} if is_hollow else batch_fusion.orders(program, self.own.groups)
        lists: dict[str, list[Any]] = {
            "array": self._arrays(),
            "tensor": [self._tensor(number) for number in range(len(program.tensors))],
            "stage": [self._stage(number, step) for number, step in enumerate(steps)],
            "fusion": [
                tables.Fusion(leader=self._set(leaders), stages=order.steps, groups=order.groups)
                for order, leaders in orders.items()
            ],
            "check": [tables.CheckTable(failures=check.count, message=_message(check)) for check in program.checks],
            "specialisation": [self._specialisation(*pair, plain) for pair in entrance.specialised],
            "argument": [self.arguments.get(number, NONE) for number in range(entrance.argument_count)],
            "guard": list(self.own.guards),
            "set": [tables.ArgumentSet(count=len(inputs), inputs=inputs) for inputs in self.sets],
        }
        nonempty = self.sizes.numbers([size for size, _ in program.nonempty])
        reduced = self.sizes.numbers(program.fallback[0] if program.fallback else ())
        points = self.sizes.number(points_of(program) if entrance.declines or entrance.specialised else 0)
        replaced = ((library, program.steps[number]) for number, library in self.own.libraries.items())
        return ProgramTable(
            **{f"{name}s": items for name, items in lists.items()},
            **{f"{name}_count": len(items) for name, items in lists.items()},
            evaluate=self.sizes.function(),
            size_count=len(self.sizes),
            option_count=self.option_count,
            named_count=self.named_count,
            broadcasts=entrance.broadcasts,
            most_axes=max(len(tensor.shape) for tensor in program.tensors),
            library_operands=sum(library.read_count + len(step.writes) for library, step in replaced),
            input_count=len(program.inputs),
            nonempty_count=len(nonempty),
            nonempty=nonempty,
            reduced_count=len(reduced),
            reduced=reduced,
            default=entrance.default and _Tables(entrance.default, self.arguments, self.options).of_program(plain),
            points=points,
            declines_large=entrance.declines and not is_hollow,
            declines_all=is_hollow,
        )

    def _specialisation(self, calls: Specialisation, own: CpuProgram, plain: Entrance) -> tables.SpecialisationTable:
        ranges = [
            tables.RangeTable(size=self.sizes.number(name), least=r.least, most=r.most) for name, r in calls.sizes
        ]
        first, count = len(self.program.inputs), len(self._arrays())
        is_read = [k in calls.saved and y is not None for k, y in enumerate(own.program.outputs)]
        return tables.SpecialisationTable(
            range_count=len(ranges),
            ranges=ranges,
            pattern_count=len(calls.patterns),
            patterns=[sum(1 << argument for argument in pattern) for pattern in calls.patterns],
            items=tables.RangeTable(size=NONE, least=calls.items.least, most=calls.items.most),
            lifts=calls.lifts,
            saved=[*[False] * first, *is_read, *[False] * (count - first - len(is_read))],
            program=_Tables(own, self.arguments, self.options).of_program(plain._replace(broadcasts=True)),
        )

    def _set(self, arguments: Iterable[int]) -> int:
        inputs = tuple(sorted(self.arguments[argument] for argument in arguments if argument in self.arguments))
        return self.sets.setdefault(inputs, len(self.sets))

    def _arrays(self) -> list[tables.ArrayTable]:
        program = self.program
        tensors = (*program.inputs, *program.outputs, *(check.found for check in program.checks))
        likes = (*program.like, *[NONE] * len(program.checks))
        return [
            tables.ArrayTable(tensor=NONE if tensor is None else tensor, model=self.arguments.get(like, NONE))
            for tensor, like in zip(tensors, likes, strict=True)
        ]

    def _tensor(self, number: int) -> tables.TensorTable:
        tensor = self.program.tensors[number]
        return tables.TensorTable(
            name=self.own.names[number],
            dtype=DTYPE_CODES[tensor.dtype],
            itemsize=dtypes.itemsize(tensor.dtype),
            rank=len(tensor.shape),
            shape=self.sizes.numbers(tensor.shape),
            batch=self._set(tensor.batch),
            is_rows=number in self.own.row_tensors,
            host=self.own.hosts.get(number, NONE),
            tile_axes=self.own.tile_axes.get(number),
        )

    def _stage(self, number: int, step: Step) -> tables.StageTable:
        operands, dtype = (*step.writes, *step.reads), self.program.tensors[step.writes[0]].dtype
        job, tile = self.own.jobs[number], self.own.tiles.get(number)
        ranks = [max(1, job.dense_rank(operand)) for operand in job.operands]
        return tables.StageTable(
            write_count=len(step.writes),
            summed_count=len(job.summed),
            operand_count=len(operands),
            operands=operands,
            in_place=[tensor in step.overwrites for tensor in operands],
            domain=self._set(step.domain),
            scalar_count=len(step.scalars),
            scalars=self.sizes.numbers(step.scalars),
            axis_count=len(step.extents),
            extents=self.sizes.numbers(step.extents),
            shared=[role != KEPT for role in step.roles],
            row_axes=self.own.row_axes.get(number, (NONE, NONE)),
            tile=tile and self._tile(tile),
            is_pointwise=step.combiner is None,
            scatters=step.scatters,
            cost=self.sizes.number(step.cost),
            workspace=self.sizes.number(step.workspace),
            along=_kernel(step.schedules.get(ALONG), ranks),
            strided=_kernel(step.schedules.get(STRIDED), ranks),
            across=_kernel(step.schedules.get(ACROSS), ranks),
            join_parts=self._join(step.combiner, dtype, dtype),
            join_sums=self._join("sum", "float64", dtype),
            library=self.own.libraries.get(number),
        )

    def _tile(self, tile: Tile) -> tables.TileTable:
        band, size = None, self.sizes.number
        if tile.band:
            row, column, (start_slope, stop_slope), (start, stop) = tile.band
            band = tables.BandTable(
                row=row,
                column=column,
                start_slope=start_slope,
                start=size(start),
                stop_slope=stop_slope,
                stop=size(stop),
            )
        return tables.TileTable(
            rank=len(tile.axes), axes=tile.axes, grains=tile.grains, point_bytes=size(tile.point_bytes), band=band
        )

    def _join(self, *key: Any) -> tables.JoinTable | None:
        step = self.program.combiners.get(combiner_key(*key))
        return step and tables.JoinTable(
            kernel=_kernel(step.schedules[ALONG], [1, 1]), cost=step.cost, parts_first=step.scalars[0] == "parts"
        )


def _kernel(schedule: Schedule | None, dense_ranks: Sequence[int]) -> tables.KernelTable | None:
    return schedule and tables.KernelTable(
        function=Symbol(schedule.symbol),
        vector=NONE if schedule.vector is None else schedule.vector,
        grains=schedule.grains,
        packed=[rank * (position in schedule.packed) for position, rank in enumerate(dense_ranks)],
    )


def _message(check: Check) -> str:
    return check.description if check.size == NO_SIZE else f"an index is out of range for {check.description}"
