"""Checking an array of rows, and cutting those rows into tiles."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import math
from typing import Any, NamedTuple

import symtile.language as sl
from symtile._runtime import current_target
from symtile.arithmetic import cdiv, next_power_of_2
from symtile.calls.arrays import empty_like, refuse_gradient, usable
from symtile.calls.operands import MAX_SIDE, RESULT_DTYPES
from symtile.errors import UsageError
from symtile.kernel import jit

LOG2_E = math.log2(math.e)

_GPU_TILE, _GPU_WIDEST, _IN_A_WAVE, _MOST_WAVES = 2048, 16384, 1024, 16
_CPU_TILE, _CPU_WIDEST = 512, 2048


class Rows(NamedTuple):
    """A contiguous array, seen as rows that run along its last axis."""

    array: Any
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(
        cls,
        name: str,
        array: Any,
        shape: tuple[int, ...] | None = None,
        dtypes: tuple[str, ...] = RESULT_DTYPES,
    ) -> "Rows":
        refuse_gradient(**{name: array})
        _, found, dtype, contiguous = usable(name, array)
        if dtype not in dtypes:
            raise UsageError(f"{name} must be {' or '.join(dtypes)}, not {dtype}")
        if not contiguous:
            raise UsageError(f"{name} must be contiguous")
        if shape is not None and found != shape:
            raise UsageError(f"{name} must have shape {list(shape)}, not {list(found)}")
        if shape is None and not found:
            raise UsageError(f"{name} must have an axis")
        if max(math.prod(found[:-1]), *found[-1:], 0) > MAX_SIDE:
            raise UsageError(f"{name} may have at most {MAX_SIDE} rows, and as many columns")
        return cls(array, found, dtype)

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def columns(self) -> int:
        return self.shape[-1]

    def empty(self, shape: tuple[int, ...] | None = None, dtype: str | None = None) -> Any:
        """A new array of this one's kind."""
        return empty_like(self.array, self.shape if shape is None else shape, dtype or self.dtype)


def on_cpu() -> bool:
    return current_target() == "cpu"


def row_tiles(
    rows: int, columns: int, widest: int = _GPU_WIDEST, least: int = _GPU_TILE
) -> tuple[int, dict[str, Any]]:
    """The blocks, and a launch's options. A `LONG` row is wider than a tile."""
    least, widest = (_CPU_TILE, _CPU_WIDEST) if on_cpu() else (least, widest)
    width = min(next_power_of_2(columns), widest)
    height = max(least // width, 1)
    waves = 4 if on_cpu() else min(max(height * width // _IN_A_WAVE, 4), _MOST_WAVES)
    return cdiv(rows, height), {
        "ROWS": height,
        "WIDTH": width,
        "LONG": columns > width,
        "num_warps": waves,
    }


@jit
def block_rows(rows, n, ROWS: sl.constexpr, WIDTH: sl.constexpr):
    """This block's rows and the first tile's columns, with how many there are of each."""
    row = sl.program_id(0) * ROWS + sl.arange(0, ROWS)[:, None]
    return row, sl.arange(0, WIDTH)[None, :], rows, n


@jit
def load_tile(x, block, start, other=0.0):
    """As float32, from the column `start`."""
    row, column, rows, n = block
    present = (row < rows) & (start + column < n)
    return sl.load(x + row * n + start + column, present, other).to(sl.float32)


@jit
def store_tile(out, block, start, values):
    row, column, rows, n = block
    sl.store(out + row * n + start + column, values, (row < rows) & (start + column < n))


@jit
def load_columns(vector, block, start):
    """One float32 for each column."""
    _, column, _, n = block
    return sl.load(vector + start + column, start + column < n).to(sl.float32)
