"""Finding each received choice's place in an array that is grouped by expert."""

from typing import Any, NamedTuple

import numpy as np

from symtile.arithmetic import cdiv, next_power_of_2
from symtile.calls.arrays import empty_like, usable
from symtile.errors import UsageError
from symtile.kernel import Kernel
from symtile.moe import grouping_kernels as kernels
from symtile.moe.exchange import Exchange, Received
from symtile.resources import wave_size
from symtile.world import is_integer

# Places are 32-bit in the kernels, and run a little past the end.
MAX_ROWS = 2**30
# Elements that a thread of the `cpu` target holds.
_CPU_ELEMENTS = 128
_THREADS = 256
_IDS_A_THREAD = 32
# On a GPU, more blocks than fit at once let the hardware even out their work.
_WAVES = 8

Source = tuple[Any, Any, Any]
"""Where the received rows are; see grouping_kernels.py."""


class Sorting(NamedTuple):
    """What is compiled into the kernels."""

    experts: int
    """Of this rank."""
    top_k: int
    choice_tile: int
    align: int
    sort_rows: int
    """Rows whose ids are read in one step."""
    step: int
    """Words of a table that are handled in one step."""
    warps: int


class Strip(NamedTuple):
    """A block moves `rows` rows at a time, `columns` elements of each in one step."""

    rows: int
    columns: int
    warps: int


class Sorted(NamedTuple):
    sorting: Sorting
    room: int
    """The rows of a grouped array."""
    places: Any
    spans: tuple[Any, Any, Any]
    """Each expert's first place, its load, and its load with the padding."""
    schedule: tuple[Any, Any, Any] | None
    """The rows in order of their first expert, the bands, and their number."""


def strip_for(
    target: str,
    width: int,
    itemsize: int,
    warps: int = 4,
    bytes_a_thread: int = 64,
    least_rows: int = 4,
) -> Strip:
    widest = next_power_of_2(max(width, 1))
    if target == "cpu":
        return Strip(1, min(_CPU_ELEMENTS, widest), 1)
    elements = warps * wave_size(target) * bytes_a_thread // itemsize
    columns = min(elements // least_rows, widest)
    return Strip(min(elements // columns, 16), columns, warps)


def launch(kernel: Kernel, target: str, work: int, *arguments: Any, **options: Any) -> None:
    """Of a kernel that waits for nothing, and loops over up to `work` independent pieces."""
    blocks = kernel.prepare(*arguments, **options) * (1 if target.startswith("cpu") else _WAVES)
    kernel[max(min(blocks, work), 1)](*arguments, **options)


def check_max_rows(max_rows: int | None) -> None:
    if max_rows is not None and not (is_integer(max_rows) and 0 <= max_rows <= MAX_ROWS):
        raise UsageError(
            f"max_rows must be None or an integer from 0 to {MAX_ROWS}, not {max_rows!r}"
        )


def room_for(choices: int, experts: int, align: int, max_rows: int | None) -> int:
    """Enough for that many choices, or for `max_rows`, however they fall on the experts."""
    most = choices if max_rows is None else min(choices, int(max_rows))
    room = (most + min(experts, most) * (align - 1)) // align * align
    if room > MAX_ROWS:
        raise UsageError(f"the experts could need {room} rows, over {MAX_ROWS}; set max_rows")
    return room


def sorting_for(target: str, experts: int, top_k: int, capacity: int, align: int) -> Sorting:
    choice_tile = next_power_of_2(top_k)
    ids = _CPU_ELEMENTS if target == "cpu" else _THREADS * _IDS_A_THREAD
    rows = min(ids // choice_tile, next_power_of_2(max(capacity, 1)))
    warps = 1 if target == "cpu" else _THREADS // wave_size(target)
    return Sorting(experts, top_k, choice_tile, align, rows, 32, warps)


def sort(
    exchange: Exchange, got: Received, align: int, max_rows: int | None, scheduled: bool = False
) -> Sorted:
    world, experts = exchange.world, exchange.experts_per_rank
    capacity, top_k = got.ids.shape
    room = room_for(capacity * top_k, experts, align, max_rows)
    sorting = sorting_for(world.target, experts, top_k, capacity, align)

    def integers(*shape: int) -> Any:
        return empty_like(got.ids, shape, "int32")

    places, tallies = integers(capacity, top_k), integers(2, experts)
    spans = integers(experts), integers(experts), integers(experts)
    schedule = None
    if scheduled:
        schedule = integers(capacity), integers(room // align, kernels.BAND_WORDS), integers(1)
    choices = got.ids, got.count, world.rank * experts, tallies
    options = {"S": sorting, "num_warps": sorting.warps}
    launch(kernels.tally, world.target, experts, *choices, **options)
    results = room, places, spans, schedule
    launch(kernels.assign, world.target, experts, *choices, *results, **options)
    return Sorted(sorting, room, places, spans, schedule)


def spread(target: str, source: Source, got: Received, order: Sorted, dtype: str = "") -> Any:
    """A grouped copy of the received rows. `dtype` is what a source with scales is decoded to."""
    _, (_, width), own, _ = usable("a received array", source[0])
    grouped = empty_like(got.ids, (order.room, width), dtype or own)
    strip = strip_for(target, width, np.dtype(dtype or own).itemsize)
    work = max(cdiv(len(got.ids), strip.rows), order.sorting.experts)
    arguments = source, got.count, (grouped, width), order.places, order.spans, order.sorting, strip
    launch(kernels.spread, target, work, *arguments, num_warps=strip.warps)
    return grouped
