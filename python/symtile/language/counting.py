"""Counting how often values occur."""

from symtile.language.builder import Block, current
from symtile.language.casts import convert, truth
from symtile.language.dtypes import int32
from symtile.language.operators import where
from symtile.language.rearranging import checked_tile
from symtile.language.reductions import sum
from symtile.language.shapes import arange, ravel, stretch
from symtile.language.tiles import (
    Value,
    checked_shape,
    constant,
    integral,
    method,
    placeholder,
    tensor,
)

_COMPARED_AT_ONCE = 4096
"""Bounds the registers and the code that one round takes."""


@method
def histogram(input: Value, num_bins: Value, mask: Value = None) -> tensor:
    """How many of the selected integers equal each of `0, 1, ..., num_bins - 1`, as int32.

    It compares each element with each bin.
    """
    values = integral(checked_tile(input, "histogram"), "histogram's input")
    (bins,) = checked_shape((num_bins,))
    counted = (values >= 0) & (values < bins)
    if mask is not None:
        counted &= stretch(truth(mask), values.shape, "the mask")
    keys = ravel(where(counted, convert(values, int32), -1))
    width = max(1, min(bins, _COMPARED_AT_ONCE // keys.numel))

    def counts_from(first: Value) -> tensor:
        return sum(keys[None, :] == (first + arange(0, width))[:, None], 1, dtype=int32)

    if width == bins:
        return counts_from(0)
    builder, shape = current(), (bins // width, width)
    row, before = placeholder(int32), placeholder(int32, shape)
    with builder.inside(Block([row, before])) as body:
        here = arange(0, shape[0])[:, None] == row
        builder.emit("scf.yield", [where(here, counts_from(row * width)[None, :], before)])
    bounds = [constant(each, int32) for each in (0, shape[0], 1)]
    operands = [*bounds, constant(0, int32, shape)]
    (handle,) = builder.emit("scf.for", operands, [before.ir_type], regions=[body])
    return ravel(tensor(handle, int32, shape))
