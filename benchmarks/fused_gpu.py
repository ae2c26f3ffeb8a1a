"""The products that communicate, with 8 ranks on one GPU, beside their parts run apart."""

# mypy: allow-untyped-defs, allow-incomplete-defs

import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import symtile as st
import symtile.language as sl
from symtile import fused
from symtile.benchmarks.report import Row
from symtile.benchmarks.timing import Step, capture
from symtile.benchmarks.trials import OURS, Trial, compare, is_product, time_in_turn
from symtile.calls.epochs import keep_in_step
from symtile.fused import Tiling, local
from symtile.fused.factors import factors
from symtile.fused.tiling import choose_tiling

RANKS = 8
ALONE, IN_TURN = "no communication", "in turn"
# With a block for each tile, so that one rank's product after another has the whole GPU.
WHOLE = ", whole GPU"
_ROUNDS = 3
# For the library's workspace and the baseline's buffer.
_HEAP_BYTES = 5 << 28
# What is tried beside the default tiling.
_CHANGES: list[dict[str, Any]] = [{}, {"group": 4}, {"group": 4, "carry": 0}]
_PACED_GROUPS, _WHOLE_GROUPS = (4, 8), (8, 16)
_COPY_WARPS = 16


@st.jit
def _paced_matmul(a, b, out, pace, T: sl.constexpr):
    """A rank's few blocks would drift apart, and then share no reads in the cache."""
    m, n = a[1][0], b[1][1]
    tiles = local.tile_count(m, n, T)
    for tile in range(sl.program_id(0), tiles, sl.num_programs(0)):
        if tile - sl.program_id(0) + sl.num_programs(0) <= tiles:
            keep_in_step(pace)
        row, column = local.corner_of(tile, m, n, T)
        rows = row + sl.arange(0, T.rows)
        local.store_rows(out, n, rows, rows < m, column, local.multiply(a, b, row, column, T))


@st.jit
def _all_gather(shard, gathered, size, BLOCK: sl.constexpr):
    """Reads each byte once. The first barrier keeps it from a buffer that is still being read."""
    sl.barrier()
    for start in range(sl.program_id(0) * BLOCK, size, sl.num_programs(0) * BLOCK):
        at = start + sl.arange(0, BLOCK)
        values = sl.load(shard + at, mask=at < size)
        for step in range(RANKS):
            peer = (sl.rank() + step) % RANKS
            sl.put(gathered + sl.rank() * size + at, values, peer, mask=at < size)
    sl.barrier()


@st.jit
def _reduce_scatter(partial, out, size, BLOCK: sl.constexpr):
    """Sums straight from where each rank's product lies, so nothing is copied first."""
    sl.barrier()
    for start in range(sl.program_id(0) * BLOCK, size, sl.num_programs(0) * BLOCK):
        at = start + sl.arange(0, BLOCK)
        mine = partial + sl.rank() * size + at
        terms = [sl.get(mine, peer, mask=at < size).to(sl.float32) for peer in range(RANKS)]
        sl.store(out + at, sum(terms), mask=at < size)
    sl.barrier()


@dataclass
class Case:
    """The whole product, and what its ranks share."""

    gathers: bool
    a: Tensor
    b: Tensor
    exact: Tensor
    graphs: dict[tuple[str, str], list[tuple[Any, Any]]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def make(cls, gathers: bool, m: int, n: int, k: int) -> "Case":
        a = torch.randn((m, k), dtype=torch.bfloat16, device="cuda")
        b = torch.randn((k, n), dtype=torch.bfloat16, device="cuda")
        return cls(gathers, a, b, a.float() @ b.float())

    @property
    def name(self) -> str:
        (m, k), n = self.a.shape, self.b.shape[1]
        return f"{'all-gather GEMM' if self.gathers else 'GEMM reduce-scatter'} {m}x{n}x{k}"

    def shards(self, rank: int) -> list[Tensor]:
        """This rank's `a` and `b`, and what its result should be."""
        axes = (0, 1, 1) if self.gathers else (1, 0, 0)
        wholes = zip((self.a, self.b, self.exact), axes, strict=True)
        return [whole.chunk(RANKS, axis)[rank].contiguous() for whole, axis in wholes]


def _ways(
    world: st.World, case: Case, a: Tensor, b: Tensor, out: Tensor
) -> dict[tuple[str, str], Step]:
    """The last ones leave out the communication, so they rely on those before for their data."""
    between = world.empty(tuple((case.a if case.gathers else case.exact).shape), "bfloat16")
    plain = (between, b, out) if case.gathers else (a, b, between)
    tiling = choose_tiling(None, world.target, a.itemsize, len(case.a))
    operands = *(each.matrix for each in factors(*plain[:2])), plain[2]
    options = {"num_warps": tiling.warps, "num_stages": tiling.stages}
    pace = world.zeros(1, "uint64")
    # The copies take as many blocks as the product, so that neither can keep the other off the GPU.
    blocks = _paced_matmul.prepare(*operands, pace, tiling, **options)

    def copy(kernel: st.Kernel, *arguments: Any) -> None:
        budget = kernel.prepare(*arguments, num_warps=_COPY_WARPS)
        kernel[min(blocks, budget)](*arguments, num_warps=_COPY_WARPS)

    def alone(whole: bool, tiling: Tiling, _: int) -> None:
        if whole:
            local.matmul[tiling.tiles(*plain[2].shape)](*operands, tiling, **options)
        else:
            _paced_matmul[blocks](*operands, pace, tiling, **options)

    def in_turn(whole: bool, tiling: Tiling, at: int) -> None:
        if case.gathers:
            copy(_all_gather, a, between, a.numel(), 32768)
        alone(whole, tiling, at)
        if not case.gathers:
            copy(_reduce_scatter, between, out, out.numel(), 8192)

    def together(tiling: Tiling, _: int) -> None:
        function = fused.all_gather_matmul if case.gathers else fused.matmul_reduce_scatter
        function(world, a, b, out, tiling=tiling)

    ways: dict[tuple[str, str], Step] = {
        (OURS, str(change)): functools.partial(together, tiling._replace(**change))
        for change in _CHANGES
    }
    for side, way in (IN_TURN, in_turn), (ALONE, alone):
        for whole, groups in (False, _PACED_GROUPS), (True, _WHOLE_GROUPS):
            for group in groups:
                step = functools.partial(way, whole, tiling._replace(group=group))
                ways[side + WHOLE * whole, f"group {group}"] = step
    return ways


def _run_rank(world: st.World, case: Case) -> list[Trial]:
    a, b, exact = case.shards(world.rank)
    out = torch.empty_like(exact, dtype=torch.bfloat16)

    def check() -> bool:
        # torch loads its kernels on first use, which must not happen while a rank is waiting.
        world.barrier()
        return all(world.all_gather_object(is_product(out, exact, case.a.shape[1])))

    correct = []
    for key, way in _ways(world, case, a, b, out).items():
        # The product alone was checked as a part of the way before it.
        if not key[0].startswith(ALONE):
            out.fill_(torch.nan)
        world.barrier()
        way(0)
        correct.append(check())
        with case.lock:
            graph = capture(way, _ROUNDS)
            case.graphs.setdefault(key, []).append((graph, torch.cuda.current_stream()))
        world.barrier()
    times = time_in_turn(list(case.graphs.values())) if world.rank == 0 else []
    still_right = check()
    if world.rank:
        return []
    results = [
        Trial(case.name, *key, seconds / _ROUNDS, right and still_right)
        for key, seconds, right in zip(case.graphs, times, correct, strict=True)
    ]
    case.graphs.clear()
    return results


def trials(quick: bool = False) -> Iterator[Trial]:
    """Every configuration of every side. The second shape is the first with N and K swapped."""
    narrow, wide = (256, 512) if quick else (8192, 29568)
    for gathers, n, k in (True, narrow, wide), (True, wide, narrow), (False, narrow, wide):
        case = Case.make(gathers, narrow, n, k)
        torch.cuda.synchronize()
        yield from st.spawn(_run_rank, RANKS, threads=True, heap_bytes=_HEAP_BYTES, args=[case])[0]
        del case
        torch.cuda.empty_cache()


def rows(results: Sequence[Trial]) -> Iterator[Row]:
    for name in dict.fromkeys(trial.case for trial in results):
        for blocks in "", WHOLE:
            yield compare(results, name, ALONE + blocks, 1 / 1.15)
            yield compare(results, name, IN_TURN + blocks, 1.0)


def measure(quick: bool) -> Iterator[Row]:
    return rows(list(trials(quick)))
