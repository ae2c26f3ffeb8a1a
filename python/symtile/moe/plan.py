"""The sizes of an exchange, and the tiles that its kernels work in."""

from typing import NamedTuple

from symtile.arithmetic import cdiv, next_power_of_2


class Tiling(NamedTuple):
    """A block moves `rows` tokens at a time, `columns` elements of each in one step."""

    rows: int
    columns: int
    warps: int


class Plan(NamedTuple):
    """What is compiled into the kernels. Each `*_tile` is a power of two."""

    ranks: int
    hidden: int
    experts: int
    experts_per_rank: int
    top_k: int
    capacity: int
    """The rows that a rank can receive."""
    rank_tile: int
    choice_tile: int
    route_tile: int
    """Room for the destinations of one token."""
    count_tile: int
    """Tokens counted in one step."""
    sender_tile: int
    """Ranks whose counts are sent or read in one step."""
    dispatch: Tiling
    combine: Tiling


# Elements that a thread of the `cpu` target holds.
_CPU_ELEMENTS = 128
_VECTOR_BYTES = 16
# Threads, rows and vectors a thread, for dispatch and for combine. Only Hopper's are tuned.
_HOPPER_SHAPES = (512, 4, 4), (128, 1, 1)
_AMD_SHAPES = (256, 2, 4), (256, 2, 1)


def make_plan(
    target: str, ranks: int, hidden: int, experts: int, top_k: int, max_tokens: int, itemsize: int
) -> Plan:
    rank_tile, choice_tile = next_power_of_2(ranks), next_power_of_2(top_k)
    route_tile = min(rank_tile, choice_tile)
    per_token = rank_tile * choice_tile
    widest = next_power_of_2(max(hidden, 1))

    if target == "cpu":
        # As few threads as routing allows, since each one is a fiber.
        room = max(_CPU_ELEMENTS, per_token)
        dispatch = combine = Tiling(1, min(room, widest), 1)
    else:
        gpu = target.removeprefix("cpu:")
        wave = 64 if gpu.startswith("gfx9") else 32
        shapes = _HOPPER_SHAPES if gpu == "sm_90" else _AMD_SHAPES
        room = max(32 * shapes[0][0], per_token)

        def tiling(threads: int, rows: int, vectors: int) -> Tiling:
            rows = min(rows, room // per_token)
            columns = threads * vectors * _VECTOR_BYTES // itemsize // rows
            return Tiling(rows, min(columns, widest), threads // wave)

        dispatch, combine = (tiling(*shape) for shape in shapes)

    return Plan(
        ranks=ranks,
        hidden=hidden,
        experts=experts,
        experts_per_rank=cdiv(experts, ranks),
        top_k=top_k,
        capacity=ranks * max_tokens,
        rank_tile=rank_tile,
        choice_tile=choice_tile,
        route_tile=route_tile,
        count_tile=min(room // per_token, next_power_of_2(max(max_tokens, 1))),
        sender_tile=max(1, min(rank_tile, _CPU_ELEMENTS // rank_tile)),
        dispatch=dispatch,
        combine=combine,
    )
