"""One matrix product's main loop on gfx942 and gfx950, as symtile and Triton compile it."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import importlib.util
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import symtile as st
import symtile.language as sl
from symtile.benchmarks.counts import Count
from symtile.benchmarks.report import SkippedError
from symtile.fused import Tiling

_LDS_BYTES = {"gfx942": 64 << 10, "gfx950": 160 << 10}
_SIMDS, _MOST_WAVES, _REGISTERS, _REGISTER_STEP = 4, 8, 512, 8
_TILINGS = Tiling(128, 128, 64, 4), Tiling(256, 128, 64, 8), Tiling(256, 256, 64, 8)
_SIDE = 4096
_MFMA = re.compile(r"v_mfma_f32_(\d+)x(\d+)x(\d+)")


def _product_in(tl: Any, jit: Any) -> Any:
    @jit
    def product(
        a,
        b,
        out,
        n,
        k,
        ROWS: tl.constexpr,
        COLUMNS: tl.constexpr,
        DEPTH: tl.constexpr,
        K_MAJOR: tl.constexpr,
    ):
        rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
        columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        terms = tl.arange(0, DEPTH)
        left = a + rows * k + terms[None, :]
        right = b + (columns * k + terms[:, None] if K_MAJOR else terms[:, None] * n + columns)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for _ in range(0, k, DEPTH):
            total = tl.dot(tl.load(left), tl.load(right), total)
            left += DEPTH
            right += DEPTH if K_MAJOR else DEPTH * n
        tl.store(out + rows * n + columns, total.to(tl.bfloat16))

    return product


class Listing(NamedTuple):
    text: str
    dynamic_lds: int

    def _field(self, name: str) -> int:
        return int(re.findall(rf"\.{name}:\s*(\d+)", self.text)[0])

    @property
    def spills(self) -> int:
        return self._field("vgpr_spill_count") + self._field("sgpr_spill_count")

    def occupancy(self, gpu: str, warps: int) -> float:
        """Waves on a SIMD, in as many whole blocks as registers and LDS allow."""
        registers = st.cdiv(self._field("vgpr_count"), _REGISTER_STEP) * _REGISTER_STEP
        waves = min(_MOST_WAVES, _REGISTERS // registers)
        lds = max(self.dynamic_lds + self._field("group_segment_fixed_size"), 1)
        return min(waves * _SIMDS // warps, _LDS_BYTES[gpu] // lds) * warps / _SIMDS

    def main_loop(self) -> list[str]:
        """Every instruction on a cycle through an MFMA, waits and no-ops too."""
        code: list[str] = []
        labels = {}
        for line in self.text.partition(".Lfunc_end")[0].splitlines():
            if label := re.match(r"(\.LBB\w+):", line):
                labels[label[1]] = len(code)
            elif re.match(r"\s+[a-z]\w*(\s|$)", line):
                code.append(line.partition(";")[0].strip())
        edges = []
        for at, instruction in enumerate(code):
            if instruction.startswith(("s_branch", "s_cbranch")):
                edges.append((at, labels[instruction.split()[-1]]))
            if not instruction.startswith(("s_branch", "s_endpgm")):
                edges.append((at, at + 1))
        mfmas = {at for at, instruction in enumerate(code) if _MFMA.match(instruction)}
        backward = [(end, start) for start, end in edges]
        first = next(at for at in sorted(mfmas) if at in _reached(edges, at))
        return [code[at] for at in sorted(_reached(edges, first) & _reached(backward, first))]


def _reached(edges: list[tuple[int, int]], origin: int) -> set[int]:
    following: dict[int, list[int]] = {}
    for start, end in edges:
        following.setdefault(start, []).append(end)
    found, pending = set(), list(following.get(origin, ()))
    while pending:
        if (at := pending.pop()) not in found:
            found.add(at)
            pending += following.get(at, ())
    return found


def _mfmas(loop: list[str]) -> list[tuple[int, ...]]:
    return [tuple(map(int, found.groups())) for found in map(_MFMA.match, loop) if found]


def compile_ours(gpu: str, tiling: Tiling, k_major: bool) -> Listing:
    arguments = *[st.pointer("bfloat16")] * 3, _SIDE, _SIDE, *tiling[:3], k_major
    compiled = _product_in(sl, st.jit).compile(
        *arguments, target=gpu, num_warps=tiling.warps, num_stages=tiling.stages
    )
    return Listing(compiled.asm["asm"], compiled.metadata["shared_bytes"])


def compile_triton(gpu: str, tiling: Tiling, k_major: bool, mfma_side: int) -> Listing:
    """Specialised as a launch would be, on aligned arrays under 2 GiB and on multiples of 16."""
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    kernel = _product_in(tl, triton.jit)
    kinds = ["*bf16"] * 3 + ["i32"] * 2 + ["constexpr"] * 4
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    source = triton.compiler.ASTSource(
        kernel,
        dict(zip(kernel.arg_names, kinds, strict=True)),
        dict(zip(kernel.arg_names[5:], (*tiling[:3], k_major), strict=True)),
        {(at,): [aligned, small] if at < 3 else [aligned] for at in range(5)},
    )
    options = {"num_warps": tiling.warps, "num_stages": tiling.stages}
    options["matrix_instr_nonkdim"] = mfma_side
    compiled = triton.compile(source, GPUTarget("hip", gpu, 64), options)
    return Listing(compiled.asm["amdgcn"], compiled.metadata.shared)


def _compare(gpu: str, tiling: Tiling, k_major: bool) -> Iterator[Count]:
    ours = compile_ours(gpu, tiling, k_major)
    shape = _mfmas(ours.main_loop())[0]
    both = ours, compile_triton(gpu, tiling, k_major, shape[0])
    name = f"{gpu} {'x'.join(map(str, tiling[:3]))}, {'K' if k_major else 'N'}-major B"

    yield Count(f"{name}: spills", ours.spills, "Triton", both[1].spills, ours.spills == 0)
    mine, theirs = (each.occupancy(gpu, tiling.warps) for each in both)
    yield Count(f"{name}: waves a SIMD", mine, "Triton", theirs, mine >= theirs)
    # Triton has our MFMA's sides but picks its own depth, so its count is scaled by the work done.
    loops = (each.main_loop() for each in both)
    mine, theirs = (
        len(loop) * math.prod(shape) / sum(map(math.prod, _mfmas(loop))) for loop in loops
    )
    what = f"instructions per {'x'.join(map(str, shape))} MFMA"
    yield Count(f"{name}: {what}", mine, "Triton", theirs, mine <= theirs)


def measure(quick: bool) -> Iterator[Count]:
    if importlib.util.find_spec("triton") is None:
        raise SkippedError("it needs Triton")
    cases = itertools.product(_LDS_BYTES, _TILINGS[:1] if quick else _TILINGS, (True, False))
    for case in cases:
        yield from _compare(*case)
