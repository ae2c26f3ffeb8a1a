"""From a call's arrays to the launch that serves it."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symtile import _runtime
from symtile.arithmetic import cdiv, next_power_of_2
from symtile.array import empty
from symtile.calls.arrays import usable
from symtile.calls.operation import Spec
from symtile.collectives import engine, flagged, staged
from symtile.collectives.group import Workspace
from symtile.collectives.plan import (
    FLAG_BYTES,
    MAX_CHANNELS,
    NORM,
    REPLICATING,
    UNEVEN,
    Plan,
    choose_algorithm,
    tiles,
)
from symtile.collectives.shapes import Request
from symtile.errors import UsageError
from symtile.kernel import Kernel
from symtile.resources import wave_size

Launch = Callable[..., None]
"""Takes `x` and `out`, then what else the function has."""

_SPLITS_A_LAUNCH = 32
# An asynchronous call leaves the rest of the GPU to the work that it runs beside.
_ASYNC_SHARE = 4


class Operand(NamedTuple):
    array: Any
    address: int
    spec: Spec
    size: int
    itemsize: int

    @classmethod
    def of(cls, name: str, array: Any, written: bool = False) -> "Operand":
        address, shape, dtype, contiguous = usable(name, array, written)
        if not contiguous:
            raise UsageError(f"{name} must be contiguous")
        return cls(array, address, Spec(shape, dtype), math.prod(shape), np.dtype(dtype).itemsize)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def overlaps(self, other: "Operand") -> bool:
        end = min(self.address + self.nbytes, other.address + other.nbytes)
        return max(self.address, other.address) < end


@dataclass(frozen=True)
class Bound:
    """A launch of one kernel, whose last parameters are the call's arrays."""

    kernel: Kernel
    blocks: int
    fixed: Sequence[Any]
    options: dict[str, int]

    def __call__(self, *arrays: Any) -> None:
        self.kernel[self.blocks](*self.fixed, *arrays, **self.options)

    def record(self, x: Any, out: Any) -> object:
        """None if it cannot be repeated."""
        return self.kernel._launcher.record(self.blocks, *self.fixed, x, out, **self.options)


def _piece(function: str, x: Operand, ranks: int) -> int:
    """The most elements that go from one member to another in one shot."""
    if function in ("reduce_scatter", "all_to_all"):
        return cdiv(x.spec.shape[0], ranks) * math.prod(x.spec.shape[1:])
    return x.size


def _plan(space: Workspace, request: Request, x: Operand, piece: int, direct: bool) -> Plan:
    function, op, _, algorithm = request
    ranks, tuning, nbytes = len(space.members), space.tuning, piece * x.itemsize
    if algorithm == "flag_in_data" and not (space.near and nbytes <= FLAG_BYTES):
        raise UsageError(
            f"the algorithm 'flag_in_data' sends up to {FLAG_BYTES} bytes to each of up to 16 "
            f"mapped ranks, but this call has {nbytes} for each of {ranks}"
            f"{'' if space.near else ', or ranks that are not mapped'}"
        )
    if algorithm is None:
        algorithm = choose_algorithm(tuning, function, ranks, space.near, nbytes)
        direct = direct and algorithm != "flag_in_data" and nbytes >= tuning.direct_from
    else:
        direct = direct and algorithm == ("two_shot" if function in REPLICATING else "one_shot")
    if algorithm == "copy_engine" and space.checked:
        # The race checker follows only kernels.
        algorithm = "one_shot"
    loads = 1 if function in ("all_gather", "broadcast") else ranks
    return Plan(
        *(function, op, x.spec.dtype, algorithm, direct and space.near),
        *(ranks, next_power_of_2(ranks), space.whole, space.near, space.layout),
        *(space.staging.nbytes // x.itemsize, tuning.slot // x.itemsize),
        *tiles(tuning, ranks, x.itemsize, loads),
    )


def _bind(
    space: Workspace,
    kernel: Kernel,
    threads: int,
    blocks: int,
    aside: bool,
    fixed: Sequence[Any],
    arrays: Sequence[Any],
) -> Launch:
    """On up to that many blocks. Even with nothing to move, peers expect one."""
    wave = wave_size(space.target)
    options = {} if space.target == "cpu" else {"num_warps": threads // wave}
    budget = kernel.prepare(*fixed, *arrays, **options)
    budget = min(budget, space.native.unit_share or budget) // (_ASYNC_SHARE if aside else 1)
    return Bound(kernel, max(min(blocks, budget), 1), fixed, options)


def _exchange(
    space: Workspace,
    plan: Plan,
    call: tuple[int, ...],
    piece: int,
    aside: bool,
    arrays: Sequence[Any],
    unit: int = 64,
) -> Launch:
    """`unit` is the fewest elements that a channel can take in a step."""
    itemsize, tuning = np.dtype(plan.dtype).itemsize, space.tuning
    most = plan.staging // (2 * plan.ranks * unit)
    if most == 0:
        raise UsageError(
            f"a row may have {plan.staging // (2 * plan.ranks)} elements with this heap and "
            f"{plan.ranks} ranks, but x has rows of {unit}"
        )
    shared = plan.algorithm == "two_shot" or (plan.direct and plan.function in REPLICATING)
    length = cdiv(piece, plan.ranks) if shared else piece
    blocks = cdiv(length, max(tuning.least_slot // itemsize, unit))
    if plan.function == UNEVEN:
        # The grid of the rank with the least to send would limit all.
        blocks = MAX_CHANNELS
    if not plan.direct or most < MAX_CHANNELS:
        blocks = min(blocks, most, MAX_CHANNELS)
    piece = 0 if plan.function == UNEVEN else piece
    fixed = space.staging, space.collective_number, space.control, call, piece, plan
    return _bind(space, staged.exchange, tuning.threads, blocks, aside, fixed, arrays)


def _from_a_copy(x: Operand, make: Callable[[Operand], Launch]) -> Launch:
    """For an `x` that the results would overwrite before it has been read."""
    (shape, dtype), nbytes = x.spec, x.nbytes
    launch = make(Operand.of("x", empty(shape, dtype)))

    def copy_first(given: Any, *rest: Any) -> None:
        copy = empty(shape, dtype)
        _runtime.copy(copy.data_ptr(), _runtime.describe(given)[0], nbytes)
        launch(copy, *rest)

    return copy_first


def _places(function: str, x: Operand, out: Operand) -> tuple[int, int]:
    """Those of the arrays that peers would touch; or zeros, unless all of them are symmetric."""
    of_x, of_out = (_runtime.heap_place(each.address) for each in (x, out))
    if function == "reduce_scatter":
        return of_x, 0
    if function == "all_gather" or (function == "all_to_all" and not x.overlaps(out)):
        return 0, of_out
    return (of_x, of_out) if function in REPLICATING and of_x and of_out else (0, 0)


def prepare(space: Workspace, request: Request, x: Operand, out: Operand, aside: bool) -> Launch:
    """For the five functions whose ranks all have as many elements."""
    function, root = request.function, int(request.root)
    piece = _piece(function, x, len(space.members))
    own = space.index * piece * x.itemsize
    in_place = {"all_gather": -own, "reduce_scatter": own}.get(function, 0)
    if x.overlaps(out) and out.address - x.address != in_place:
        return _from_a_copy(x, lambda copy: prepare(space, request, copy, out, aside))

    places = _places(function, x, out)
    plan = _plan(space, request, x, piece, direct=any(places))
    row = math.prod(x.spec.shape[1:]) % 2**31 if function == "reduce_scatter" else 0
    call = plan.kind(root), x.size, *(places if plan.direct else (0, 0)), row
    arrays = x.array, out.array
    if plan.algorithm == "copy_engine":
        engine.find_outboxes(space)
        copy = functools.partial(engine.copy_pieces, space, plan, call, root, piece * x.itemsize)
        return lambda *both: copy(*(_runtime.describe(each)[0] for each in both))
    if plan.algorithm != "flag_in_data":
        return _exchange(space, plan, call, piece, aside, arrays)
    fixed = space.flags, space.collective_number, space.control, call, x.size, piece, plan
    blocks = cdiv(piece * x.itemsize, 8 * plan.flag_tile)
    threads = space.tuning.flag_threads
    return _bind(space, flagged.flag_in_data, threads, blocks, aside, fixed, arrays)


def prepare_uneven(
    space: Workspace,
    request: Request,
    x: Operand,
    out: Operand,
    aside: bool,
    lengths: tuple[list[int], list[int]],
) -> Launch:
    """`lengths` are the elements sent to, and received from, each member."""
    if x.overlaps(out):
        return _from_a_copy(
            x, lambda copy: prepare_uneven(space, request, copy, out, aside, lengths)
        )
    sent, received = (
        zip(itertools.accumulate(each, initial=0), each, strict=False) for each in lengths
    )
    splits = [value for pair in zip(sent, received, strict=True) for value in (*pair[0], *pair[1])]
    # As arguments they need no copy from the host, which a graph could not hold.
    step = min(len(splits), _SPLITS_A_LAUNCH)
    starts = [min(start, len(splits) - step) for start in range(0, len(splits), step)]
    longest = max(*lengths[0], *lengths[1])
    plan = _plan(space, request, x, longest, direct=False)
    call = plan.kind(0), 0, 0, 0, cdiv(longest, staged.LONGEST_UNIT)
    launch = _exchange(space, plan, call, longest, aside, (x.array, out.array))

    def with_splits(*arrays: Any) -> None:
        for start in starts:
            values = tuple(splits[start : start + step])
            staged.note_splits[1](space.control, space.layout.splits + start, values, num_warps=1)
        launch(*arrays)

    return with_splits


def prepare_norm(
    space: Workspace, request: Request, x: Operand, out: Operand, aside: bool, norm: tuple[Any, ...]
) -> Launch:
    assert request.function == NORM
    row, plan = norm[3], _plan(space, request, x, x.size, direct=False)
    call = plan.kind(0), x.size, 0, 0, row % 2**31
    return _exchange(space, plan, call, x.size, aside, (x.array, out.array, norm), unit=row)
