"""Sorting along an axis, with a bitonic network."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.operators import where
from symtile.language.rearranging import (
    as_integers,
    checked_tile,
    coordinates,
    from_integers,
    leading,
    partners,
)
from symtile.language.shapes import checked_axis
from symtile.language.tiles import Value, method, numeric, static_int, tensor


def _ordered(bits: tensor, dtype: dtypes.dtype) -> tensor:
    """Integers that compare as the values with these bits do. This is its own inverse."""
    if not dtype.is_floating():
        return bits
    return bits ^ ((bits >> (bits.dtype.int_bitwidth - 1)) & bits.dtype.get_int_max_value())


def _merged(keys: tensor, axis: int, run: int, descending: bool) -> tensor:
    """Sorts each bitonic run. Neighbours go opposite ways, so that each pair is bitonic."""
    at = coordinates(keys.shape, axis)
    falls = (at & run) == 0 if descending else (at & run) != 0
    for bit in reversed(range(run.bit_length() - 1)):
        others = partners(keys, axis, 1 << bit)
        wants_larger = ((at & (1 << bit)) != 0) ^ falls
        keys = where((others > keys) ^ wants_larger, keys, others)
    return keys


def _sorted(
    what: str, x: Value, dim: Value, descending: bool, k: int | None = None, bitonic: bool = False
) -> tensor:
    tile = numeric(checked_tile(x, what), f"the input of {what}")
    axis = checked_axis(-1 if dim is None else dim, len(tile.shape))
    side = tile.shape[axis]
    if k is not None and (not 0 < k <= side or k & (k - 1)):
        raise KernelError(f"k must be a power of two of at most {side}, not {k}")
    keys = _ordered(as_integers(tile), tile.dtype)
    for run in [side] if bitonic else [1 << bit for bit in range(1, side.bit_length())]:
        keys = _merged(keys, axis, run, descending)
    return from_integers(_ordered(leading(keys, axis, k or side), tile.dtype), tile.dtype)


@method
def sort(x: Value, dim: Value = None, descending: bool = False) -> tensor:
    """Sorts along an axis, by default the last. A NaN lies beyond the infinity of its sign."""
    return _sorted("sort", x, dim, descending)


def topk(x: Value, k: Value, dim: Value = None) -> tensor:
    """The `k` largest elements along an axis, largest first."""
    return _sorted("topk", x, dim, descending=True, k=static_int(k, "k"))


def bitonic_merge(x: Value, dim: Value = None, descending: bool = False) -> tensor:
    """Like `sort`, but quicker, for elements that rise and then fall, or the reverse."""
    return _sorted("bitonic_merge", x, dim, descending, bitonic=True)
