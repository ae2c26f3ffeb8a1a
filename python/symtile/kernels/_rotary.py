"""Rotary position embedding."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

from typing import Any

import symtile as st
import symtile.language as sl
from symtile._runtime import current_target
from symtile.kernels.rows import Rows, block_rows, row_tiles
from symtile.resources import wave_size


@st.jit
def rotary_kernel(
    x,
    cos,
    sin,
    out,
    rows,
    half,
    positions,
    ROWS: sl.constexpr,
    WIDTH: sl.constexpr,
    LONG: sl.constexpr,
):
    row, first, _, _ = block_rows(rows, half, ROWS, WIDTH)
    # Both halves are one tile, since two stores to one array would need a barrier between them.
    row, side = row[:, :, None], sl.arange(0, 2)[None, :, None]
    for start in range(0, half if LONG else WIDTH, WIDTH):
        column = start + first[:, None, :]
        present = (row < rows) & (column < half)
        at, angle = 2 * row * half + column, row % positions * half + column + 0 * side
        own = sl.load(x + at + side * half, present).to(sl.float32)
        other = sl.load(x + at + (1 - side) * half, present).to(sl.float32)
        c = sl.load(cos + angle, present).to(sl.float32)
        s = sl.load(sin + angle, present).to(sl.float32)
        sl.store(out + at + side * half, own * c + other * sl.where(side == 0, -s, s), present)


def rotary(x: Any, cos: Any, sin: Any) -> Any:
    """Turns column i of each row with column i + dim / 2, by row `row % positions` of the tables.

    `x` is (..., dim), and the tables are (positions, dim / 2).
    """
    given, table = Rows.of("x", x), Rows.of("cos", cos)
    Rows.of("sin", sin, table.shape)
    if (
        len(table.shape) != 2
        or 2 * table.columns != given.columns
        or (given.rows and not table.rows)
    ):
        raise st.UsageError(
            f"cos must have a row, and half of x's {given.columns} columns; "
            f"its shape is {list(table.shape)}"
        )
    # A thread stores one vector, since each needs four loads.
    least = 16 * wave_size(current_target())
    blocks, options = row_tiles(given.rows, table.columns, least=least, widest=2048)
    out = given.empty()
    rotary_kernel[blocks](x, cos, sin, out, given.rows, table.columns, table.rows, **options)
    return out


run = rotary
SHAPES = [{"rows": 524288, "half": 64, "positions": 4096, "dtype": "bfloat16"}]


def reference(x, cos, sin):
    import torch

    rows = x.flatten(0, -2)
    at = torch.arange(len(rows), device=x.device) % len(cos)
    (a, b), c, s = rows.chunk(2, 1), cos[at], sin[at]
    return torch.cat([a * c - b * s, a * s + b * c], 1).view_as(x)


def make_inputs(random, rows, half, positions, dtype):
    angles = random((positions, half), dtype)
    return random((rows, 2 * half), dtype), angles.cos(), angles.sin()
