"""The time of a signal from one rank to another, beside hand-written CUDA."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import symtile as st
import symtile.language as sl
from symtile.benchmarks.report import Row, SkippedError, verify
from symtile.benchmarks.timing import RankTimer, Step
from symtile.launch import Launcher, default_target
from symtile.specialization import CodeObject


@st.jit
def ping_pong(words, trips):
    """words[0] is the signal, and words[1] counts the trips of earlier launches."""
    rank = sl.rank()
    first = sl.load(words + 1)
    for trip in range(1, trips + 1):
        if rank == 0:
            sl.signal(words, first + trip, 1)
        sl.wait(words, first + trip)
        if rank == 1:
            sl.signal(words, first + trip, 0)
    sl.store(words + 1, first + trips)


def _hand_written() -> Launcher:
    nvcc = shutil.which("nvcc")
    if default_target() != "sm_90" or nvcc is None:
        raise SkippedError("its baseline needs an NVIDIA GPU and nvcc")
    with tempfile.TemporaryDirectory() as folder:
        source, ptx = Path(__file__).with_name("ping_pong.cu"), Path(folder, "kernel.ptx")
        subprocess.run([nvcc, "-O3", "-arch=sm_90", "-ptx", source, "-o", ptx], check=True)
        code = CodeObject("ping_pong", ptx.read_bytes(), 1, 32, 0, communicates=True, waits=True)
    return Launcher(
        "ping_pong", ["mine", "theirs", "rank", "trips"], [False] * 4, {}, lambda _: code
    )


def _time_rank(
    world: st.World, trips: int, baseline: Launcher, timer: RankTimer, shared: dict[int, st.Array]
) -> list[float]:
    rank = world.rank
    shared[rank] = words = world.zeros(2, "uint64")
    world.barrier()
    theirs = shared[1 - rank]
    ping_pong.prepare(words, trips, num_warps=1)
    baseline.prepare(words, theirs, rank, trips)
    world.barrier()
    steps: list[Step] = [
        lambda _: ping_pong[1](words, trips, num_warps=1),
        lambda _: baseline[1](words, theirs, rank, trips),
    ]
    times = []
    for step in steps:
        expected = int(words.numpy()[1]) + trips
        step(0)
        verify(words.numpy().tolist() == [expected] * 2, "the ping-pong")
        times.append(timer(world, step, 1) / (2 * trips))
    return times


def measure(quick: bool) -> Iterator[Row]:
    arguments = 64 if quick else 8192, _hand_written(), RankTimer(), dict[int, st.Array]()
    ours, theirs = st.spawn(_time_rank, 2, threads=True, args=arguments)[0]
    yield Row("signal, one way", ours, "hand-written CUDA", theirs, 1 / 1.1)
