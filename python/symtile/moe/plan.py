"""The sizes of an exchange, and the tiles that its kernels work in."""

from typing import NamedTuple

from symtile.arithmetic import cdiv, next_power_of_2
from symtile.resources import wave_size

# The values that share a scale in what the kernels quantise.
BLOCK = 128


class Tiling(NamedTuple):
    """A block moves `rows` tokens at a time, `columns` elements of each in one step."""

    rows: int
    columns: int
    warps: int
    lanes: int = 1
    """With more than one, a rank has so many signals at each peer, and no more blocks."""
    ahead: bool = False
    """A block reads its next tokens before it sends these."""


class Plan(NamedTuple):
    """What is compiled into the kernels. Each `*_tile` is a power of two."""

    ranks: int
    hidden: int
    experts: int
    experts_per_rank: int
    top_k: int
    max_tokens: int
    capacity: int
    """The rows that a rank can receive."""
    low_latency: bool
    remote: bool
    """Some peers are not mapped."""
    relays: int
    """The most senders whose tokens a rank passes on inside its node; 0 if none does."""
    rank_tile: int
    choice_tile: int
    route_tile: int
    """Room for the destinations of one token."""
    count_tile: int
    """Tokens counted in one step."""
    sender_tile: int
    """Ranks whose counts are sent or read in one step."""
    dispatch: Tiling
    answer: Tiling
    """For copying rows that were received, or the experts' answers."""
    combine: Tiling
    fp8_combine: Tiling
    """For fetching FP8 answers."""
    widening: int
    """How many times more columns a step has if its elements are single bytes."""
    route: Tiling
    """For a large batch, whose tokens are routed first and moved by another kernel."""
    bulk: Tiling
    """For that kernel, and the one that sums such a batch unless it is FP8."""
    bulk_from: int
    """The fewest tokens of a large batch."""

    @property
    def by_mail(self) -> bool:
        """Whether answers are written to their tokens' ranks, and not fetched by them."""
        return self.low_latency or self.remote

    def for_routing(self) -> "Plan":
        """That kernel has no rows in its registers, so it counts more tokens at a time."""
        wanted = min(4 * self.count_tile, _MOST_COUNTED, next_power_of_2(max(self.max_tokens, 1)))
        is_wider = self.rank_tile <= 32 and self.route.rows > 1 and wanted > self.count_tile
        return self._replace(
            dispatch=self.route, count_tile=wanted if is_wider else self.count_tile
        )


class Format(NamedTuple):
    """How the rows of one call travel. A step moves `columns` values and `scale_columns` scales."""

    width: int
    stride: int
    """Elements from one row to the next in the Exchange's buffers."""
    scales: int
    columns: int
    scale_columns: int
    steps: int


# Elements that a thread of the `cpu` target holds.
_CPU_ELEMENTS = 128
_CPU_REMOTE_THREADS = 32
_VECTOR_BYTES = 16
# Threads, rows and vectors a thread, for each Tiling of a Plan in turn. Only Hopper's are tuned.
_HOPPER_SHAPES = (512, 4, 4), (128, 1, 4), (128, 1, 1), (32, 1, 4)
_AMD_SHAPES = (256, 2, 4), (256, 2, 4), (256, 2, 1), (256, 2, 2)
# A block moves a whole token in one step, since each step waits for memory once.
_LOW_LATENCY_SHAPES = (256, 1, 4), (512, 1, 2), (512, 1, 2), (512, 1, 2)
# The rows that routing takes at once, and the bytes of a large batch. Fewer bytes do not
# repay two more launches.
_ROUTE_ROWS, _BULK_BYTES = 128, 12 << 20
# The tokens that it counts in one step, and the blocks that surely fit any GPU's grid.
_MOST_COUNTED, _MOST_BLOCKS = 1024, 1 << 23
# The most blocks of a low-latency dispatch and combine, and the most signals that one waits for.
_GPU_LANES, _CPU_LANES, _MAX_SIGNALS = (32, 64), (4, 4), 1024


def make_plan(
    target: str,
    ranks: int,
    hidden: int,
    experts: int,
    top_k: int,
    max_tokens: int,
    itemsize: int,
    *,
    slots: int | None = None,
    low_latency: bool = False,
    remote: bool = False,
    relays: int = 0,
) -> Plan:
    rank_tile, choice_tile = next_power_of_2(ranks), next_power_of_2(top_k)
    route_tile = min(rank_tile, choice_tile)
    per_token = rank_tile * choice_tile
    widest = next_power_of_2(max(hidden, 1))

    if target == "cpu":
        # As few threads as routing allows, since each one is a fiber.
        room = max(_CPU_ELEMENTS, per_token)
        # But each step is a command to an unmapped peer, and short ones are mostly overhead.
        threads = min(cdiv(widest, room), _CPU_REMOTE_THREADS) if remote else 1
        dispatch = answer = combine = fp8_combine = Tiling(1, min(room * threads, widest), threads)
        route, bulk, bulk_from = dispatch, dispatch, max_tokens + 1
    else:
        gpu = target.removeprefix("cpu:")
        wave = wave_size(gpu)
        shapes = _HOPPER_SHAPES if gpu == "sm_90" else _AMD_SHAPES
        shapes = _LOW_LATENCY_SHAPES if low_latency else shapes
        room = max(32 * shapes[0][0], per_token)

        def tiling(threads: int, rows: int, vectors: int) -> Tiling:
            rows = min(rows, room // per_token)
            columns = threads * vectors * _VECTOR_BYTES // itemsize // rows
            return Tiling(rows, min(columns, widest), threads // wave)

        # By mail, one kernel both answers and sums.
        summing = shapes[1 if low_latency or remote else 2][0], *shapes[2][1:]
        dispatch, answer, combine = (tiling(*shape) for shape in (*shapes[:2], summing))
        # gfx1100 widens FP8 in software, and lacks the registers to do that for more.
        fp8_combine = tiling(*shapes[2 if gpu == "gfx1100" else 3])
        route = tiling(shapes[0][0], _ROUTE_ROWS, 1)
        # Short rows share a block.
        bulk = tiling(4 * wave, min(max(4 * wave * _VECTOR_BYTES // itemsize // widest, 1), 8), 1)
        bulk_from = cdiv(_BULK_BYTES, max(hidden * itemsize, 1))

    if low_latency or remote or max_tokens * cdiv(hidden, BLOCK) > _MOST_BLOCKS:
        bulk_from = max_tokens + 1

    if low_latency and not remote:

        def with_lanes(tiling: Tiling, rows: int, most: int) -> Tiling:
            wanted = next_power_of_2(cdiv(rows, tiling.rows))
            return tiling._replace(lanes=min(wanted, most, _MAX_SIGNALS // rank_tile))

        most = _CPU_LANES if target.startswith("cpu") else _GPU_LANES
        dispatch = with_lanes(dispatch, max_tokens, most[0])
        # Each signal costs a fence and a word to poll, so a block takes several answers.
        combine = with_lanes(combine, max(max_tokens, cdiv(ranks * max_tokens, 8)), most[1])

    return Plan(
        ranks=ranks,
        hidden=hidden,
        experts=experts,
        experts_per_rank=cdiv(experts, ranks) if slots is None else slots,
        top_k=top_k,
        max_tokens=max_tokens,
        capacity=ranks * max_tokens,
        low_latency=low_latency,
        remote=remote,
        relays=relays,
        rank_tile=rank_tile,
        choice_tile=choice_tile,
        route_tile=route_tile,
        count_tile=min(room // per_token, next_power_of_2(max(max_tokens, 1))),
        sender_tile=max(1, min(rank_tile, _CPU_ELEMENTS // rank_tile)),
        dispatch=dispatch._replace(ahead=low_latency or (target.endswith("sm_90") and not remote)),
        answer=answer,
        combine=combine,
        fp8_combine=fp8_combine,
        widening=1 if target == "cpu" or low_latency else itemsize,
        route=route,
        bulk=bulk,
        bulk_from=bulk_from,
    )


def copied(width: int, scales: int, columns: int) -> Format:
    """For rows and scales that travel as they are, in steps of up to `columns` elements."""
    columns = min(columns, next_power_of_2(width))
    steps = max(1, cdiv(width, columns), cdiv(scales, max(columns, BLOCK)))
    return Format(width, width, scales, columns, next_power_of_2(cdiv(scales, steps)), steps)


def quantized(width: int, stride: int, columns: int) -> Format:
    """For FP8 rows whose scales are made or applied in the step that moves their values."""
    columns = min(max(columns, BLOCK), next_power_of_2(width))
    steps = max(1, cdiv(width, columns))
    return Format(width, stride, cdiv(width, BLOCK), columns, cdiv(columns, BLOCK), steps)
