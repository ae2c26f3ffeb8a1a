"""The sum along one axis, in float32 until it is stored."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

import math
from typing import Any

import symtile as st
import symtile.language as sl
from symtile.kernels.rows import Rows, on_cpu
from symtile.world import is_integer

# With fewer, a long axis is cut into parts, whose sums are then summed.
ENOUGH_BLOCKS = 1024
CPU_TILE, GPU_TILE = 512, 4096


@st.jit
def sum_kernel(x, out, outer, length, inner, share, parts, TILE: sl.constexpr):
    """From (outer, length, inner) to (outer, parts, inner), each part of `share` terms."""
    block, across = sl.program_id(0), sl.cdiv(inner, TILE[2])
    row, part, column = block // across // parts, block // across % parts, block % across
    rows = row * TILE[0] + sl.arange(0, TILE[0])[:, None, None]
    columns = column * TILE[2] + sl.arange(0, TILE[2])[None, None, :] if TILE[2] > 1 else 0
    present, total = (rows < outer) & (columns < inner), sl.zeros(TILE, sl.float32)
    for start in range(part * share, min((part + 1) * share, length), TILE[1]):
        terms = start + sl.arange(0, TILE[1])[None, :, None]
        total += sl.load(x + (rows * length + terms) * inner + columns, present & (terms < length))
    sl.store(
        out + (rows * parts + part) * inner + columns, sl.sum(total, 1, keep_dims=True), present
    )


def _sum(given: Rows, out: Any, outer: int, length: int, inner: int) -> None:
    size = CPU_TILE if on_cpu() else GPU_TILE
    wide = min(st.next_power_of_2(inner), 256)
    deep = min(st.next_power_of_2(length), size // wide)
    tile = size // wide // deep, deep, wide
    blocks = st.cdiv(outer, tile[0]) * st.cdiv(inner, wide)
    share = max(st.cdiv(length * blocks, ENOUGH_BLOCKS * deep), 8) * deep
    parts = max(st.cdiv(length, share), 1) if blocks else 1
    sums = out if parts == 1 else given.empty((outer, parts, inner), "float32")
    sizes, waves = (outer, length, inner), 8 if inner == 1 and not on_cpu() else 4
    sum_kernel[blocks * parts](
        given.array, sums, *sizes, min(share, 2**30), parts, tile, num_warps=waves
    )
    if parts > 1:
        _sum(Rows.of("the sums", sums), out, outer, parts, inner)


def reduce(x: Any, dim: int) -> Any:
    """The other axes keep their order."""
    given = Rows.of("x", x)
    if not is_integer(dim) or not -len(given.shape) <= dim < len(given.shape):
        raise st.UsageError(f"dim is {dim!r}, but x has {len(given.shape)} axes")
    dim %= len(given.shape)
    before, after = given.shape[:dim], given.shape[dim + 1 :]
    out = given.empty(before + after)
    _sum(given, out, math.prod(before), given.shape[dim], math.prod(after))
    return out


run = reduce
SHAPES = [
    {"outer": 32768, "length": 4096, "inner": 1, "dtype": "bfloat16"},
    {"outer": 8, "length": 4096, "inner": 4096, "dtype": "bfloat16"},
]


def reference(x, dim):
    return x.sum(dim)


def make_inputs(random, outer, length, inner, dtype):
    return random((outer, length, inner), dtype), 1
