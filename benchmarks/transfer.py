"""Large puts and gets, beside a copy of the same size."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

import symtile as st
import symtile.language as sl
from symtile.benchmarks.report import Row, verify
from symtile.benchmarks.timing import RankTimer, Step, time_on_cpu
from symtile.launch import default_target

# Words that a block moves, and its warps. Like the baseline, each kind takes its best.
_GPU_SHAPES = (512, 4), (1024, 4), (2048, 4), (4096, 8), (8192, 8)
_KINDS = ("put", "get", "put_bytes", "get_bytes")


@st.jit
def move(source, destination, words, share, peer, KIND: sl.constexpr, BLOCK: sl.constexpr):
    """Each block moves `share` words."""
    first = sl.program_id(0) * share
    count = min(share, words - first)
    if KIND == "put_bytes":
        sl.put_bytes(destination + first, source + first, 4 * count.to(sl.int64), peer)
    elif KIND == "get_bytes":
        sl.get_bytes(destination + first, source + first, 4 * count.to(sl.int64), peer)
    else:
        for start in range(first, first + count, BLOCK):
            at = start + sl.arange(0, BLOCK)
            if KIND == "put":
                sl.put(destination + at, sl.load(source + at, at < words), peer, at < words)
            else:
                sl.store(destination + at, sl.get(source + at, peer, at < words), at < words)


def time_rank(world: st.World, nbytes: int, sets: int, timer: RankTimer | None) -> dict[str, float]:
    """Rank 0 moves the data while rank 1 is idle."""
    words, rank = nbytes // 4, world.rank
    data = [
        np.random.default_rng(each).integers(1 << 30, size=words, dtype=np.int32) for each in (0, 1)
    ]
    zeros = np.zeros(words, np.int32)
    sources = [world.array(data[rank]) for _ in range(sets)]
    copies = [world.zeros(words, "int32") for _ in range(sets)]

    def step(kind: str, share: int, warps: int, at: int) -> None:
        # The idle rank launches a kernel with nothing to do, so that its graph is not empty.
        grid, count = (st.cdiv(words, share), words) if rank == 0 else (1, 0)
        move[grid](
            sources[at % sets],
            copies[at % sets],
            count,
            share,
            1,
            kind,
            share if timer else 128,
            num_warps=warps,
        )

    def memcpy(at: int) -> None:
        if rank == 0:
            ctypes.memmove(copies[at % sets].data_ptr(), sources[at % sets].data_ptr(), nbytes)

    def seconds(each: Step) -> float:
        return (
            timer(world, each, max(16, (8 << 30) // nbytes))
            if timer
            else time_on_cpu(world, each, 15)
        )

    times: dict[str, float] = {}
    for kind, shape in itertools.product(_KINDS, _GPU_SHAPES if timer else [(words, 1)]):
        copies[0].copy_from(zeros)
        world.barrier()
        step(kind, *shape, 0)
        world.barrier()
        if rank == int(kind.startswith("put")):
            verify(np.array_equal(copies[0].numpy(), data[1 - rank]), kind)
        times[kind] = min(times.get(kind, math.inf), seconds(functools.partial(step, kind, *shape)))
    if timer is None:
        times["memcpy"] = seconds(memcpy)
    return times


def measure(quick: bool) -> Iterator[Row]:
    on_cpu = default_target().startswith("cpu")
    for mebibytes in [4] if quick else [64, 256]:
        nbytes = mebibytes << 20
        sets = 1 if quick else st.cdiv(512 << 20, nbytes)
        timer = None if on_cpu else RankTimer()
        heap = 2 * sets * nbytes + (16 << 20)
        times = st.spawn(time_rank, 2, threads=True, heap_bytes=heap, args=(nbytes, sets, timer))[0]
        if on_cpu:
            baseline, seconds, goal = "memcpy", times.pop("memcpy"), 0.8
        else:
            from symtile.benchmarks.device_copy import copy_seconds

            baseline, seconds, goal = "device copy", copy_seconds(nbytes), 0.95
        for kind, ours in times.items():
            wanted = None if on_cpu and kind.startswith("get") else goal
            yield Row(f"{kind}, {mebibytes} MiB", ours, baseline, seconds, wanted, 2 * nbytes)
