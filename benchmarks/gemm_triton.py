"""Triton's matrix product, through pointers and through Hopper's tensor descriptors."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from typing import Any, Literal, NamedTuple

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from symtile.fused import Tiling


@triton.jit
def _corner(tile, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GROUP: tl.constexpr):
    in_group = GROUP * tl.cdiv(n, COLUMNS)
    first, place = tile // in_group * GROUP, tile % in_group
    height = min(tl.cdiv(m, ROWS) - first, GROUP)
    return (first + place % height) * ROWS, place // height * COLUMNS


@triton.jit
def by_pointers(
    a,
    b,
    out,
    m,
    n,
    k,
    b_row_stride,
    b_column_stride,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
):
    """It has no masks, so the tiles must divide the matrices."""
    row, column = _corner(tl.program_id(0), m, n, ROWS, COLUMNS, GROUP)
    rows, columns = row + tl.arange(0, ROWS)[:, None], column + tl.arange(0, COLUMNS)[None, :]
    left = a + rows * k + tl.arange(0, DEPTH)[None, :]
    right = b + tl.arange(0, DEPTH)[:, None] * b_row_stride + columns * b_column_stride
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(k // DEPTH):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += DEPTH
        right += DEPTH * b_row_stride
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty))


@triton.jit
def _described_tile(a, b, out, tile, m, n, k, GROUP: tl.constexpr, K_MAJOR: tl.constexpr):
    ROWS: tl.constexpr = a.block_shape[0]
    DEPTH: tl.constexpr = a.block_shape[1]
    HALF: tl.constexpr = out.block_shape[1]
    row, column = _corner(tile, m, n, ROWS, 2 * HALF, GROUP)
    total = tl.zeros((ROWS, 2 * HALF), tl.float32)
    for step in range(tl.cdiv(k, DEPTH)):
        at = step * DEPTH
        right = b.load([column, at]).T if K_MAJOR else b.load([at, column])
        total = tl.dot(a.load([row, at]), right, total)
    # Storing by halves leaves shared memory for one more stage.
    low, high = total.reshape(ROWS, 2, HALF).permute(0, 2, 1).split()
    out.store([row, column], low.to(out.dtype))
    out.store([row, column + HALF], high.to(out.dtype))


@triton.jit
def by_descriptors(
    a, b, out, m, n, k, tiles, GROUP: tl.constexpr, K_MAJOR: tl.constexpr, BLOCKS: tl.constexpr
):
    """With so many `BLOCKS` it is persistent, and fetches ahead from one tile into the next."""
    if BLOCKS is None:
        _described_tile(a, b, out, tl.program_id(0), m, n, k, GROUP, K_MAJOR)
    else:
        for tile in tl.range(tl.program_id(0), tiles, BLOCKS, flatten=True):
            _described_tile(a, b, out, tile, m, n, k, GROUP, K_MAJOR)


class Launch(NamedTuple):
    kernel: Any
    blocks: int
    arguments: tuple[Any, ...]
    tiling: Tiling

    def __call__(self, compile_only: bool = False) -> Any:
        options = {"num_warps": self.tiling.warps, "num_stages": self.tiling.stages}
        return self.kernel.run(*self.arguments, grid=(self.blocks,), warmup=compile_only, **options)


Form = Literal["pointers", "descriptors", "persistent"]


def launch_of(form: Form, tiling: Tiling, a: Tensor, b: Tensor, out: Tensor, units: int) -> Launch:
    """`a` and `out` are contiguous, and so is `b` or its transpose. The GPU has so many `units`."""
    (m, k), n = a.shape, b.shape[1]
    rows, columns, depth = tiling[:3]
    tiles, k_major = tiling.tiles(m, n), not b.is_contiguous()
    if form == "pointers":
        arguments = a, b, out, m, n, k, *b.stride(), rows, columns, depth, tiling.group
        return Launch(by_pointers, tiles, arguments, tiling)
    describe = TensorDescriptor.from_tensor
    right = describe(b.T, [columns, depth]) if k_major else describe(b, [depth, columns])
    matrices = describe(a, [rows, depth]), right, describe(out, [rows, columns // 2])
    blocks = units if form == "persistent" else None
    arguments = *matrices, m, n, k, tiles, tiling.group, k_major, blocks
    return Launch(by_descriptors, min(blocks or tiles, tiles), arguments, tiling)
