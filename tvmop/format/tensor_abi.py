"""How a library describes a program of stages, and how their kernels are called. It changes only with the format.

A Program has tensors, and a step for each stage. The manifest lists the steps only for CUDA, where Python launches
them. A step's kernel takes 64-bit words, as an array on the CPU (`void kernel(int64 *words)`) and as parameters
on a GPU:

    Header
    the value of each of the step's `scalars`
    for each batch axis, then each of the step's axes: a CpuAxis or a CudaAxis
    for each tensor written, then each read: its address, and its stride in bytes along each batch axis and dimension

The CPU has one batch axis and a GPU has CUDA_BATCH_AXES. Sizes and shapes are expressions of tvmop.format.shapes.
"""

from typing import Any, NamedTuple

CUDA_BATCH_AXES = 3
MAX_WORDS = 192
MAX_LANES = 32  # for which a routine may use its workspace on the CPU
KEPT, REDUCED, CONFLICTING = "krc"  # along a conflicting axis, a scatter may add to one element twice
# CPU vectors lie along a last dimension, across the batch, or along a last dimension that has any stride.
ALONG, ACROSS, STRIDED, CUDA = "along", "across", "strided", "cuda"
NO_SIZE = -1
ROWS, SPARSE = "rows", "sparse"  # the roles that make a sparse gradient: see tvmop.ir.tensors.sparse


class Header(NamedTuple):
    adding: Any  # whether the result is added to float64 partial sums, instead of stored
    workspace: Any
    threads: Any  # on a GPU

    @property
    def is_bypassing(self) -> Any:
        """On the CPU the last word says whether results should go past the cache, as it cannot hold the call."""
        return self.threads


class CpuAxis(NamedTuple):
    """The kernel covers start to min(stop, end)."""

    start: Any
    stop: Any
    end: Any


class CudaAxis(NamedTuple):
    """Thread t starts at c = t // pitch % threads, steps by `threads`, and writes c * spread bytes further on."""

    extent: Any
    threads: Any
    pitch: Any
    spread: Any


class Schedule(NamedTuple):
    """One kernel for a step. Its axes are numbered with the batch as 0."""

    symbol: str
    vector: int | None  # the axis along which neighbouring lanes or threads lie
    grains: tuple[int, ...]  # CPU: the least that is worth a task, per axis. GPU: what one thread takes at a time.
    packed: tuple[int, ...]  # operands that must have unit stride along their last dimension, or across the batch


class Step(NamedTuple):
    writes: tuple[int, ...]
    reads: tuple[int, ...]
    domain: tuple[int, ...]  # the arguments whose leading axes it runs over; it sums over those that a result lacks
    scalars: tuple[str, ...]
    extents: tuple[Any, ...]
    roles: str
    combiner: str | None
    scatters: bool  # it adds to a tensor of zeros
    cost: Any  # per point
    workspace: Any  # bytes per lane or thread
    schedules: dict[str, Schedule]
    overwrites: tuple[int, ...] = ()  # tensors that it reads only where it writes, and so could share memory with
    limit: tuple[Any, int, str] | None = None  # on a GPU: a size, the most that it may be, and what it stands for


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[Any, ...]
    batch: tuple[int, ...]


class Check(NamedTuple):
    """The call fails if the tensor `count` is not 0. `found` has the indices that are out of range.

    With NO_SIZE it is not about an index: `origin` names an exception, and `description` is the message.
    """

    count: int  # type: ignore[assignment]
    found: int
    origin: str  # the arguments that the index is read from, if any
    description: str
    size: Any


class Program(NamedTuple):
    """Inputs and outputs are numbers of tensors, or None. For `like`, see tvmop.ir.tensors.program."""

    tensors: tuple[Tensor, ...]
    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]
    like: tuple[int, ...]
    checks: tuple[Check, ...]
    steps: tuple[Step, ...]
    combiners: dict[str, Step]  # by `combiner_key`: each takes (parts, n) to (n)
    nonempty: tuple[tuple[Any, str], ...] = ()  # sizes that a call must make positive, each with the reason
    # TVM's loops skip a reduction over no terms. So a user's schedule comes with (their extents, the default program).
    fallback: tuple[tuple[Any, ...], "Program"] | None = None
    entry: str = ""  # on the CPU, the symbol that runs all of it (see tvmop.format.abi)
    options: tuple[str, ...] = ()  # the integer keywords that the entry takes, in order


def combiner_key(combiner: str | None, source: str, target: str) -> str:
    return f"{combiner or 'sum'} {source} {target}"


def rows_option(position: int) -> str:
    """The option that says how many rows a sparse gradient has, by its position among the outputs."""
    return f"_rows{position}"
