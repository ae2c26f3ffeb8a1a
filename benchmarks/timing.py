"""Timing ranks that run together, on a GPU or on the CPU."""

import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from symtile.world import World

Step = Callable[[int], object]
"""Issues round number i."""

_REPLAYS = 7
# More than any GPU's clock.
_CYCLES_A_SECOND = 4e9


def capture(step: Step, rounds: int) -> Any:
    """A graph of the rounds, on the current stream."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    for at in range(rounds):
        step(at)
    graph.capture_end()
    return graph


def _hold(streams: Sequence[Any], seconds: float) -> None:
    """While one thread launches their graphs in turn, so that they start together."""
    with torch.cuda.stream(streams[0]):
        torch.cuda._sleep(int(seconds * _CYCLES_A_SECOND))
    for stream in streams[1:]:
        stream.wait_stream(streams[0])


def replay_together(graphs: Sequence[tuple[Any, Any]], hold: bool = False) -> float:
    """The median time from the first (graph, stream)'s start to the last one's end."""
    times, launching = [], math.inf
    for replay in range(_REPLAYS + 1):
        spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in graphs]
        if replay and hold:
            _hold([stream for _, stream in graphs], launching)
        began = time.perf_counter()
        for (graph, stream), (start, end) in zip(graphs, spans, strict=True):
            with torch.cuda.stream(stream):
                start.record()
                graph.replay()
                end.record()
        launching = min(launching, time.perf_counter() - began)
        for _, end in spans:
            end.synchronize()
        times.append(max(spans[0][0].elapsed_time(end) for _, end in spans) / 1e3)
    return float(statistics.median(times[1:]))


def time_streams(steps: Sequence[Step], rounds: int) -> float:
    """Seconds a round, with each of `steps` on a stream of its own. They must not wait."""
    graphs = []
    torch.cuda.synchronize()
    for step in steps:
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            step(0)
            stream.synchronize()
            graphs.append((capture(step, rounds), stream))
    return min(replay_together(graphs, hold) for hold in {False, len(graphs) > 1}) / rounds


class RankTimer:
    """Times rank threads that share a GPU. Make it before they start, and call it on all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._graphs: list[tuple[Any, Any]] = []

    def __call__(self, world: World, step: Step, rounds: int) -> float:
        world.barrier()
        with self._lock:
            self._graphs.append((capture(step, rounds), torch.cuda.current_stream()))
        world.barrier()
        seconds = 0.0
        if world.rank == 0:
            seconds = replay_together(self._graphs, hold=True) / rounds
            self._graphs.clear()
        seconds = world.all_gather_object(seconds)[0]
        world.synchronize()
        return seconds


def time_on_cpu(world: World, step: Step, rounds: int) -> float:
    """The median time of a round on its slowest rank, after one that warms up."""
    times = []
    for at in range(rounds + 1):
        world.barrier()
        start = time.perf_counter()
        step(at)
        world.synchronize()
        times.append(max(world.all_gather_object(time.perf_counter() - start)))
    return statistics.median(times[1:])
