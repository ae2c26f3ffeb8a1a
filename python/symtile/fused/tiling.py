"""How a product is cut into tiles."""

from typing import NamedTuple

from symtile.arithmetic import cdiv, next_power_of_2
from symtile.errors import UsageError
from symtile.resources import wave_size
from symtile.world import is_integer


class Tiling(NamedTuple):
    """A block computes `rows` x `columns` of the result, `depth` terms of the sum at a time."""

    rows: int
    columns: int
    depth: int
    warps: int = 4
    stages: int = 2
    group: int = 8
    """Rows of tiles that are walked together, so that their operands meet in the cache."""
    carry: int | None = None
    """Rows that are sent or summed inside each tile's loop. None chooses them from the shape."""

    def tiles(self, rows: int, columns: int) -> int:
        """The tiles of a result of this shape."""
        return cdiv(rows, self.rows) * cdiv(columns, self.columns)


# For many rows and for few, with 16-bit operands; then for float32.
_HOPPER = Tiling(128, 256, 64, 8, 4), Tiling(64, 128, 128, 4, 4), Tiling(128, 64, 16, 8, 2)
_INSTINCT = Tiling(256, 128, 64, 8), Tiling(64, 64, 128, 4), Tiling(128, 128, 32, 8)
_RADEON = Tiling(64, 128, 32, 8), Tiling(64, 64, 32, 4), Tiling(64, 64, 16, 8)
_CPU = Tiling(256, 256, 64), Tiling(64, 64, 128)
_FEW_ROWS = 256
_VECTOR_BYTES = 16
# More than this in each thread would take registers from the accumulator.
_MOST_CARRIED_VECTORS = 2


def check_tiling(tiling: Tiling) -> None:
    if not isinstance(tiling, Tiling):
        raise UsageError(f"tiling must be a symtile.fused.Tiling, not {tiling!r}")
    for name, value in tiling._asdict().items():
        if name == "carry" and value in (None, 0):
            continue
        if not is_integer(value) or value < 1:
            raise UsageError(f"a tiling's {name} must be a positive integer, not {value!r}")
        if name not in ("stages", "group") and value != next_power_of_2(value):
            raise UsageError(f"a tiling's {name} must be a power of two, not {value}")


def choose_tiling(given: Tiling | None, target: str, itemsize: int, rows: int) -> Tiling:
    if given is not None:
        check_tiling(given)
        return given
    if target == "cpu":
        return _CPU[rows <= _FEW_ROWS]
    gpu = target.removeprefix("cpu:")
    many, few, single = _HOPPER if gpu == "sm_90" else _INSTINCT if "gfx9" in gpu else _RADEON
    if itemsize == 4:
        return single
    tiling = few if rows <= _FEW_ROWS else many
    # Elsewhere FP8 may be widened on its way to shared memory, and twice the depth would not fit.
    return tiling._replace(depth=2 * tiling.depth) if gpu == "sm_90" and itemsize == 1 else tiling


def with_carry(tiling: Tiling, target: str, rows: int, row_bytes: int) -> Tiling:
    """Carries about so many `rows` with each tile, in whole vectors for each thread."""
    if tiling.carry is not None:
        return tiling
    if target == "cpu":
        return tiling._replace(carry=0)
    room = tiling.warps * wave_size(target) * _VECTOR_BYTES
    wanted = max(next_power_of_2(rows), room // row_bytes)
    return tiling._replace(carry=min(wanted, _MOST_CARRIED_VECTORS * room // row_bytes))
