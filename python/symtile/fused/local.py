"""The products that need no peer, and the pieces that the others are made of.

A matrix is a tuple of its array, shape and strides. A result is contiguous. `T` is a Tiling.
"""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import symtile.language as sl
from symtile.kernel import jit


@jit
def tile_count(m, n, T: sl.constexpr):
    return sl.cdiv(m, T.rows) * sl.cdiv(n, T.columns)


@jit
def corner_of(tile, m, n, T: sl.constexpr):
    """A tile's first row and column. Tiles run down the columns of `T.group` rows at a time."""
    in_group = T.group * sl.cdiv(n, T.columns)
    first, place = tile // in_group * T.group, tile % in_group
    height = min(sl.cdiv(m, T.rows) - first, T.group)
    return (first + place % height) * T.rows, place // height * T.columns


@jit
def descriptors_of(a, b, T: sl.constexpr):
    left = sl.make_tensor_descriptor(a[0], a[1], a[2], (T.rows, T.depth))
    return left, sl.make_tensor_descriptor(b[0], b[1], b[2], (T.depth, T.columns))


@jit
def multiply(a, b, row, column, T: sl.constexpr, b_row=0):
    """One tile of `a @ b[b_row:]`, in float32."""
    left, right = descriptors_of(a, b, T)
    total = sl.zeros((T.rows, T.columns), sl.float32)
    for k in range(0, left.shape[1], T.depth):
        total = sl.dot(left.load((row, k)), right.load((b_row + k, column)), total)
    return total


@jit
def store_rows(out, n, rows, present, column, values):
    columns = column + sl.arange(0, values.shape[1])[None, :]
    sl.store(out + rows[:, None] * n + columns, values, mask=present[:, None] & (columns < n))


@jit
def matmul(a, b, out, T: sl.constexpr):
    m, n = a[1][0], b[1][1]
    for tile in range(sl.program_id(0), tile_count(m, n, T), sl.num_programs(0)):
        row, column = corner_of(tile, m, n, T)
        rows = row + sl.arange(0, T.rows)
        store_rows(out, n, rows, rows < m, column, multiply(a, b, row, column, T))


@jit(do_not_specialize=["experts"])
def grouped_matmul(a, b, steps, out, n, counts, experts, T: sl.constexpr):
    """Each expert's matrix is `steps` on from the last: in elements, or in b's rows and columns."""
    m = a[1][0]
    elements, b_rows, b_columns = steps
    first_row, first_tile = 0, sl.program_id(0)
    for expert in range(experts):
        wanted = sl.load(counts[0] + expert * counts[1])
        count = sl.minimum(sl.maximum(wanted, 0), m - first_row).to(sl.int32)
        sl.require(
            count == wanted,
            "expert {} has {} rows, but a has {} left",
            expert,
            wanted,
            m - first_row,
        )
        own = b if elements is None else (b[0] + expert * elements, b[1], b[2])
        tiles = tile_count(count, n, T)
        for tile in range(first_tile, tiles, sl.num_programs(0)):
            row, column = corner_of(tile, count, n, T)
            b_row, b_column = expert * b_rows, expert * b_columns + column
            total = multiply(a, own, first_row + row, b_column, T, b_row)
            rows = row + sl.arange(0, T.rows)
            store_rows(out, n, first_row + rows, rows < count, column, total)
        first_row += count
        first_tile = (first_tile - tiles) % sl.num_programs(0)
