"""Dispatch and combine at DeepSeek-V3's shape, with 8 ranks on one GPU."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import symtile as st
from symtile.benchmarks.collectives_gpu import only_a_barrier
from symtile.benchmarks.counts import Count
from symtile.benchmarks.device_copy import ROTATION_BYTES, copy_seconds, rounds_for
from symtile.benchmarks.moe_bare import bare_seconds
from symtile.benchmarks.moe_torch import GATHERS, Gather, RoundTrip
from symtile.benchmarks.report import Curve, Row, verify
from symtile.benchmarks.timing import RankTimer, Step, time_streams
from symtile.moe.routing import destinations, rows_moved, skewed_routing

RANKS, HIDDEN, EXPERTS, TOP_K = 8, 7168, 256, 8
_ROW_BYTES = 2 * HIDDEN
_FP8_ROW_BYTES = HIDDEN + 4 * HIDDEN // 128
_DECODED_TOKENS = (1, 2, 4, 8, 16)
# In each graph of short rounds, so that all take equally long to launch.
_KERNELS = 800


@dataclass
class Batches:
    """Every rank's inputs. Successive rounds use different sets, so none is in the cache."""

    x: Tensor
    """[sets, ranks, tokens, hidden]"""
    ids: Tensor
    weights: Tensor
    goes: Tensor
    moved: int
    """Bytes sent plus bytes received in one phase."""

    @classmethod
    def make(cls, tokens: int) -> "Batches":
        ids = skewed_routing(RANKS, tokens, EXPERTS, TOP_K)
        goes = destinations(ids, EXPERTS, RANKS)
        moved = rows_moved(goes) * _ROW_BYTES
        sets = min(8, -(-ROTATION_BYTES // 2 // moved))
        x = torch.randn((sets, RANKS, tokens, HIDDEN), dtype=torch.bfloat16, device="cuda")
        weights = torch.rand(ids.shape, device="cuda")
        return cls(x, torch.from_numpy(ids).cuda(), weights, torch.from_numpy(goes).cuda(), moved)


def _close(values: Tensor, exact: Tensor) -> bool:
    """Within the rounding to FP8 and one to bfloat16."""
    return bool(torch.allclose(values.float(), exact.float(), rtol=2**-4 + 2**-8, atol=1e-3))


def _split_round(ex: st.moe.Exchange, batch: tuple[Tensor, ...], out: Tensor) -> None:
    got = ex.dispatch_send(*batch)
    ex.dispatch_recv(got)
    ex.combine_send(got.tokens, got, out)
    ex.combine_recv(got)


def _check(ex: st.moe.Exchange, batches: Batches, x: Tensor, quantize: bool = False) -> Any:
    """One round trip in which rank r's experts multiply by r + 1. Returns what was received."""
    world, rank, same = ex.world, ex.world.rank, _close if quantize else torch.equal
    got = ex.dispatch(x[rank], batches.ids[rank], batches.weights[rank], quantize=quantize)
    # torch loads its kernels on first use, which must not happen while a rank is waiting.
    world.barrier()
    mine = batches.goes[..., rank]
    count = got.count.item()
    for field, sent in ((got.ids, batches.ids), (got.weights, batches.weights)):
        verify(torch.equal(field[:count], sent[mine]), "dispatch")
    tokens = got.tokens[:count]
    if quantize:
        tokens = tokens.float() * got.scales[:count].repeat_interleave(128, 1)
    verify(same(tokens, x[mine]), "dispatch")
    y = x[mine] * (rank + 1)
    expected = torch.zeros_like(x[rank], dtype=torch.float32)
    for peer in range(RANKS):
        expected += x[rank] * (peer + 1) * batches.goes[rank, :, peer, None]
    world.barrier()
    out = ex.combine(y, got, quantize=quantize)
    world.barrier()
    verify(same(out, expected.bfloat16()), "combine")
    world.barrier()
    return got


def _bytes_a_row(got: Any) -> int:
    fields = got.tokens, got.scales, got.ids, got.weights, got.source
    return sum(field[0].nbytes for field in fields if field is not None)


def time_phases(
    world: st.World, batches: Batches, timer: RankTimer, quantize: bool
) -> tuple[dict[str, float], int]:
    """The time of each, and the bytes that a token takes to each of its ranks."""
    rank, (sets, _, tokens, _) = world.rank, batches.x.shape
    exchanges = [st.moe.Exchange(world, HIDDEN, EXPERTS, TOP_K, tokens) for _ in range(sets)]
    gots = [_check(ex, batches, x, quantize) for ex, x in zip(exchanges, batches.x, strict=True)]
    labels = batches.ids[rank], batches.weights[rank]
    outs = torch.empty_like(batches.x[:, rank])
    received = int(batches.goes[..., rank].sum())
    ys = torch.randn((sets, received, HIDDEN), dtype=torch.bfloat16, device="cuda")

    # The calls must alternate only for the host's sake, so it is told that they do.
    def dispatch(at: int) -> None:
        ex = exchanges[at % sets]
        ex.dispatch(batches.x[at % sets, rank], *labels, quantize=quantize)
        ex._pending = None

    def combine(ordinary: bool, at: int) -> None:
        ex, got = exchanges[at % sets], gots[at % sets]
        ex._pending = got, tokens
        y = ys[at % sets] if ordinary else ex.combine_input
        ex.combine(y, got, outs[at % sets], quantize=quantize)

    def round_trip(at: int) -> None:
        ex = exchanges[at % sets]
        got = ex.dispatch(batches.x[at % sets, rank], *labels)
        ex.combine(got.tokens, got, outs[at % sets])

    steps: dict[str, Step] = {"dispatch": dispatch, "combine": functools.partial(combine, quantize)}
    if not quantize:
        steps |= {"combine, ordinary y": functools.partial(combine, True), "round trip": round_trip}
    times = {name: timer(world, step, rounds_for(batches.moved)) for name, step in steps.items()}
    return times, _bytes_a_row(gots[0])


def time_decoding(
    world: st.World, batches: Batches, timer: RankTimer, exchanges: list[Any], split: bool
) -> float:
    """A round trip, whose result is checked once it has been replayed."""
    rank, sets = world.rank, len(batches.x)
    outs = torch.empty_like(batches.x[:, rank])
    expected = (batches.x[:, rank].float() * batches.goes[rank].sum(1, keepdim=True)).bfloat16()

    def round_trip(at: int) -> None:
        ex, out = exchanges[at % sets], outs[at % sets]
        batch = batches.x[at % sets, rank], batches.ids[rank], batches.weights[rank]
        if split:
            return _split_round(ex, batch, out)
        got = ex.dispatch(*batch)
        ex.combine(got.tokens, got, out)

    world.barrier()
    round_trip(0)
    kernels = 4 if split else 2 if exchanges[0]._plan.low_latency else 3
    seconds = timer(world, round_trip, _KERNELS // kernels)
    verify(torch.equal(outs, expected), "a round trip")
    return seconds


def _time_modes(
    world: st.World, cases: list[Batches], timer: RankTimer
) -> tuple[dict[str, list[float]], float]:
    sizes, times = (HIDDEN, EXPERTS, TOP_K, _DECODED_TOKENS[-1]), {}
    for name, low_latency, split in (
        ("low latency", True, False),
        ("low latency, in four calls", True, True),
        ("default", False, False),
    ):
        exchanges = [st.moe.Exchange(world, *sizes, low_latency=low_latency) for _ in cases[0].x]
        _check(exchanges[0], cases[-1], cases[-1].x[0])
        times[name] = [time_decoding(world, each, timer, exchanges, split) for each in cases]
    world.barrier()
    only_a_barrier[1](num_warps=1)
    return times, 2 * timer(world, lambda _: only_a_barrier[1](num_warps=1), _KERNELS)


def _time_torch(batches: Batches, gather: Gather, apart: bool) -> float:
    """With the ranks `apart`, each runs on its own stream; else all tokens are one array."""
    parts = RANKS if apart else 1
    ids, weights, goes = (
        each.view(parts, -1, each.shape[-1])
        for each in (batches.ids, batches.weights, batches.goes)
    )
    xs = batches.x.view(len(batches.x), parts, -1, HIDDEN)
    trips = [
        [RoundTrip(x[part], ids[part], weights[part], goes[part], EXPERTS) for x in xs]
        for part in range(parts)
    ]
    first = trips[0][0]
    expected = (first.x.float() * goes[0].sum(1, keepdim=True)).bfloat16()
    verify(torch.equal(first(gather), expected), "the PyTorch baseline")

    def step(part: int, at: int) -> None:
        trips[part][at % len(batches.x)](gather)

    steps = [functools.partial(step, part) for part in range(parts)]
    return time_streams(steps, rounds_for(8 * batches.moved))


def _on_ranks(function: Any, *arguments: Any) -> Any:
    torch.cuda.synchronize()
    return st.spawn(function, RANKS, threads=True, args=arguments)[0]


def measure_decoding(counts: tuple[int, ...]) -> Iterator[Row | Curve]:
    cases = [Batches.make(tokens) for tokens in counts]
    times, barriers = _on_ranks(_time_modes, cases, RankTimer())
    for name, seconds in times.items():
        sizes = [tokens * _ROW_BYTES for tokens in counts]
        yield Curve("MoE round trip", name, dict(zip(sizes, seconds, strict=True)))
        goal = 1 / 2.5 if name == "low latency" else None
        for tokens, each in zip(counts, seconds, strict=True):
            yield Row(f"{name}, {tokens} tokens", each, "two barrier kernels", barriers, goal)


def measure_fp8(batches: Batches, plain_bytes: int) -> Iterator[Row | Count]:
    times, nbytes = _on_ranks(time_phases, batches, RankTimer(), True)
    tokens, received = batches.goes[..., 0].numel(), int(batches.goes.sum())
    dispatched = tokens * _ROW_BYTES + received * _FP8_ROW_BYTES
    # A combine first quantises the answers into symmetric memory.
    combined = dispatched + received * (_ROW_BYTES + _FP8_ROW_BYTES)
    for name, moved in ("dispatch", dispatched), ("combine", combined):
        what = f"FP8 {name}, {tokens // RANKS} tokens"
        yield Row(what, times[name], "device copy", copy_seconds(moved // 2), 0.8, moved)
    met = nbytes <= 0.53 * plain_bytes
    yield Count("FP8, KB between ranks a row", nbytes / 1e3, "bfloat16", plain_bytes / 1e3, met)


def measure_tokens(tokens: int, goal: float, fp8: bool) -> Iterator[Row | Count]:
    batches = Batches.make(tokens)
    times, nbytes = _on_ranks(time_phases, batches, RankTimer(), False)
    round_trip = times.pop("round trip")
    copy = copy_seconds(batches.moved // 2)
    for name, seconds in times.items():
        wanted = None if "ordinary" in name else goal
        yield Row(f"{name}, {tokens} tokens", seconds, "device copy", copy, wanted, batches.moved)
    for name, bare in bare_seconds(batches.x, batches.goes, rounds_for(batches.moved)).items():
        what = f"{name}, {tokens} tokens"
        yield Row(what, times[name], "bare movement", bare, 1 / 1.03, batches.moved)
    for apart, way in ((True, "a stream a rank"), (False, "as one rank")):
        seconds, name = min(
            (_time_torch(batches, gather, apart), name) for name, gather in GATHERS.items()
        )
        baseline = f"PyTorch {name}, {way}"
        yield Row(
            f"round trip, {tokens} tokens", round_trip, baseline, seconds, 3.0, 2 * batches.moved
        )
    if fp8:
        yield from measure_fp8(batches, nbytes)


def measure(quick: bool) -> Iterator[Row | Count | Curve]:
    for case in [(16, 0.6, True)] if quick else [(4096, 0.8, True), (128, 0.6, False)]:
        yield from measure_tokens(*case)
        torch.cuda.empty_cache()
    yield from measure_decoding(_DECODED_TOKENS[:1] if quick else _DECODED_TOKENS)
