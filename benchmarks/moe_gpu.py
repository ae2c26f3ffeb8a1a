"""Dispatch and combine at DeepSeek-V3's shape, with 8 ranks on one GPU."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

import symtile as st
from symtile.benchmarks.device_copy import ROTATION_BYTES, copy_seconds, rounds_for
from symtile.benchmarks.moe_torch import GATHERS, Gather, RoundTrip
from symtile.benchmarks.report import Row, verify
from symtile.benchmarks.timing import RankTimer, Step, time_streams
from symtile.moe.routing import destinations, rows_moved, skewed_routing

RANKS, HIDDEN, EXPERTS, TOP_K = 8, 7168, 256, 8
_ROW_BYTES = 2 * HIDDEN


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


def _check(world: st.World, ex: st.moe.Exchange, batches: Batches, x: Tensor) -> None:
    """One round trip in which rank r's experts multiply by r + 1."""
    rank = world.rank
    got = ex.dispatch(x[rank], batches.ids[rank], batches.weights[rank])
    # torch loads its kernels on first use, which must not happen while a rank is waiting.
    world.barrier()
    mine = batches.goes[..., rank]
    count = got.count.numpy().item()
    for field, sent in ((got.tokens, x), (got.ids, batches.ids), (got.weights, batches.weights)):
        verify(torch.equal(torch.from_dlpack(field)[:count], sent[mine]), "dispatch")
    y = x[mine] * (rank + 1)
    expected = torch.zeros_like(x[rank], dtype=torch.float32)
    for peer in range(RANKS):
        expected += x[rank] * (peer + 1) * batches.goes[rank, :, peer, None]
    world.barrier()
    out = ex.combine(y, got)
    world.barrier()
    verify(torch.equal(torch.from_dlpack(out), expected.bfloat16()), "combine")
    world.barrier()


def time_phases(world: st.World, batches: Batches, timer: RankTimer) -> dict[str, float]:
    rank, (sets, _, tokens, _) = world.rank, batches.x.shape
    exchanges = [st.moe.Exchange(world, HIDDEN, EXPERTS, TOP_K, tokens) for _ in range(sets)]
    for ex, x in zip(exchanges, batches.x, strict=True):
        _check(world, ex, batches, x)
    ids, weights = batches.ids[rank], batches.weights[rank]
    outs = torch.empty_like(batches.x[:, rank])
    received = int(batches.goes[..., rank].sum())
    ys = torch.randn((sets, received, HIDDEN), dtype=torch.bfloat16, device="cuda")

    # The public calls must alternate; these are the same calls without that check.
    def dispatch(at: int) -> None:
        exchanges[at % sets]._dispatch(batches.x[at % sets, rank], ids, weights, tokens)

    def combine(ordinary: bool, at: int) -> None:
        ex = exchanges[at % sets]
        y = ys[at % sets] if ordinary else ex.combine_input
        ex._combine(y, y.data_ptr(), len(y), outs[at % sets], tokens)

    def round_trip(at: int) -> None:
        ex = exchanges[at % sets]
        got = ex.dispatch(batches.x[at % sets, rank], ids, weights)
        ex.combine(got.tokens, got, outs[at % sets])

    steps: dict[str, Step] = {
        "dispatch": dispatch,
        "combine": functools.partial(combine, False),
        "combine, ordinary y": functools.partial(combine, True),
        "round trip": round_trip,
    }
    return {name: timer(world, step, rounds_for(batches.moved)) for name, step in steps.items()}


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


def measure(quick: bool) -> Iterator[Row]:
    for tokens, goal in [(16, 0.6)] if quick else [(4096, 0.8), (128, 0.6)]:
        batches = Batches.make(tokens)
        torch.cuda.synchronize()
        times = st.spawn(time_phases, RANKS, threads=True, args=(batches, RankTimer()))[0]
        round_trip = times.pop("round trip")
        copy = copy_seconds(batches.moved // 2)
        for name, seconds in times.items():
            wanted = None if "ordinary" in name else goal
            yield Row(
                f"{name}, {tokens} tokens", seconds, "device copy", copy, wanted, batches.moved
            )
        for apart, way in ((True, "a stream a rank"), (False, "as one rank")):
            seconds, name = min(
                (_time_torch(batches, gather, apart), name) for name, gather in GATHERS.items()
            )
            yield Row(
                f"round trip, {tokens} tokens",
                round_trip,
                f"PyTorch {name}, {way}",
                seconds,
                3.0,
                2 * batches.moved,
            )
        del batches
        torch.cuda.empty_cache()
