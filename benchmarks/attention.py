"""Attention on a GPU, beside PyTorch's flash and cuDNN back ends."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import symtile as st
from symtile.attention import attention, ring_attention
from symtile.benchmarks.report import Row, verify
from symtile.benchmarks.timing import RankTimer, Step, time_streams

_TOKENS, _HIDDEN = 16384, 2048
_ROUNDS = 4
_FLASH, _CUDNN = "PyTorch flash", "cuDNN"
_GOALS = {"forward": {_FLASH: 1.25, _CUDNN: 0.9}, "backward": {_FLASH: 1.0}}


class Case(NamedTuple):
    length: int
    dim: int
    causal: bool
    heads: int

    def __str__(self) -> str:
        return f"{self.length} x {self.dim}" + ", causal" * self.causal


def _sides(causal: bool) -> dict[str, Callable[..., Any]]:
    def with_back_end(back_end: Any) -> Callable[..., Any]:
        def call(*arrays: Any) -> Any:
            with sdpa_kernel(back_end):
                return torch.nn.functional.scaled_dot_product_attention(*arrays, is_causal=causal)

        return call

    sides = {
        "symtile": lambda q, k, v: attention(q, k, v, causal),
        _FLASH: with_back_end(SDPBackend.FLASH_ATTENTION),
    }
    if not torch.version.hip:
        sides[_CUDNN] = with_back_end(SDPBackend.CUDNN_ATTENTION)
    return sides


def _time(call: Callable[..., Any], arrays: list[Any], backward: bool) -> tuple[list[float], Any]:
    """The forward time, and the backward one if it is wanted; and the results."""
    *inputs, d_out = arrays

    def both(_: int = 0) -> tuple[Any, ...]:
        leaves = [each.detach().requires_grad_() for each in inputs]
        out = call(*leaves)
        return out.detach(), *torch.autograd.grad(out, leaves, d_out)

    forward = time_streams([lambda _: call(*inputs)], _ROUNDS)
    if not backward:
        return [forward], [call(*inputs)]
    return [forward, time_streams([both], _ROUNDS) - forward], both()


def _is_close(ours: Any, theirs: Any) -> bool:
    return bool((ours - theirs).float().norm() < 0.01 * theirs.float().norm())


def _times(case: Case, backward: bool) -> dict[str, list[float]]:
    shape = _TOKENS // case.length, case.heads, case.length, case.dim
    arrays = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in range(4)]
    sides = _sides(case.causal)
    wanted = sides if backward else ("symtile", _FLASH)
    found = {name: _time(sides[name], arrays, backward) for name in wanted}
    for ours, theirs in zip(found["symtile"][1], found[_FLASH][1], strict=True):
        verify(_is_close(ours, theirs), f"attention, {case}")
    return {name: times for name, (times, _) in found.items()}


def _ring_rank(world: st.World, wholes: list[Any], wanted: Any, timer: RankTimer) -> list[float]:
    """The time of the ring, and of the plain kernel on keys and values that are all there."""
    q, k, v, right = (
        each.chunk(world.size, 2)[world.rank].contiguous() for each in [*wholes, wanted]
    )
    times = []
    calls: list[Step] = [
        lambda _: ring_attention(world, q, k, v),
        lambda _: attention(q, *wholes[1:]),
    ]
    for call in calls:
        # torch loads its kernels on first use, which must not happen while a rank is waiting.
        world.barrier()
        got = call(0)
        world.barrier()
        verify(_is_close(got, right), "ring attention")
        times.append(timer(world, call, _ROUNDS))
    return times


def _ring(length: int, dim: int) -> Row:
    shape = 1, _HIDDEN // dim, length, dim
    wholes = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for _ in range(3)]
    arguments = wholes, _sides(False)[_FLASH](*wholes), RankTimer()
    torch.cuda.synchronize()
    ring, local = st.spawn(_ring_rank, 4, threads=True, heap_bytes=2 << 30, args=arguments)[0]
    return Row(f"ring attention, 4 ranks, {length} x {dim}", ring, "K and V local", local, 1 / 1.15)


def measure(quick: bool) -> Iterator[Row]:
    lengths = [1024] if quick else [1024, 2048, 4096, 8192, 16384]
    cases = [
        Case(length, dim, causal, _HIDDEN // dim)
        for dim, causal, length in itertools.product((64, 128), (False, True), lengths)
    ]
    times = [_times(case, backward=True) for case in cases]
    for at, (direction, goals) in enumerate(_GOALS.items()):
        for case, found in zip(cases, times, strict=True):
            yield Row(
                f"attention {direction}, {case}", found["symtile"][at], _FLASH, found[_FLASH][at]
            )
        means = {
            name: statistics.geometric_mean(each[name][at] for each in times) for name in times[0]
        }
        ours, name = means.pop("symtile"), f"attention {direction}, geometric mean"
        for baseline, seconds in means.items():
            yield Row(name, ours, baseline, seconds, goals.get(baseline))

    for dims in (80, 128), (160, 256):
        odd, whole = (_times(Case(4096, dim, False, 16), False)["symtile"][0] for dim in dims)
        yield Row(f"attention forward, 4096 x {dims[0]}", odd, f"4096 x {dims[1]}", whole, 1.25)
    for dim in 64, 128:
        yield _ring(lengths[-1], dim)
