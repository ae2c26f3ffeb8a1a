"""Softmax over the last axis."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

import math
from typing import Any

import symtile as st
import symtile.language as sl
from symtile.kernels.rows import LOG2_E, Rows, block_rows, load_tile, row_tiles, store_tile


@st.jit
def weigh(values, top):
    """The product rounds about as much as the difference, so `exp` would gain little."""
    return sl.exp2((values - top) * LOG2_E)


@st.jit
def softmax_kernel(x, out, rows, n, ROWS: sl.constexpr, WIDTH: sl.constexpr, LONG: sl.constexpr):
    block, end = block_rows(rows, n, ROWS, WIDTH), n if LONG else WIDTH
    first = load_tile(x, block, 0, -math.inf)
    top = sl.max(first, 1, keep_dims=True)
    for start in range(WIDTH, end, WIDTH):
        top = sl.maximum(top, sl.max(load_tile(x, block, start, -math.inf), 1, keep_dims=True))
    weights = weigh(first, top)
    mass = sl.sum(weights, 1, keep_dims=True)
    for start in range(WIDTH, end, WIDTH):
        mass += sl.sum(weigh(load_tile(x, block, start, -math.inf), top), 1, keep_dims=True)
    store_tile(out, block, 0, weights * (1 / mass))
    for start in range(WIDTH, end, WIDTH):
        store_tile(out, block, start, weigh(load_tile(x, block, start), top) * (1 / mass))


def softmax(x: Any) -> Any:
    given = Rows.of("x", x)
    out, (blocks, options) = given.empty(), row_tiles(given.rows, given.columns)
    softmax_kernel[blocks](x, out, given.rows, given.columns, **options)
    return out


run = softmax
SHAPES = [{"rows": 16384, "columns": 4096, "dtype": "bfloat16"}]


def reference(x):
    return x.softmax(-1)


def make_inputs(random, rows, columns, dtype):
    return [random((rows, columns), dtype)]
