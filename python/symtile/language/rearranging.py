"""Moving a tile's elements about."""

import math

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert, reinterpret
from symtile.language.operators import where
from symtile.language.reductions import xor_sum
from symtile.language.shapes import (
    arange,
    broadcast,
    checked_axis,
    reshaped,
    stretch,
    take,
    with_offsets,
)
from symtile.language.tiles import (
    Value,
    checked_shape,
    describe,
    integral,
    method,
    operation,
    static_int,
    tensor,
)


def checked_tile(value: Value, what: str) -> tensor:
    if not isinstance(value, tensor) or not value.shape:
        raise KernelError(f"{what} needs a tile, not {describe(value)}")
    return value


def checked_order(axes: Value, rank: int) -> list[int]:
    order = [static_int(axis, "an axis") for axis in axes] if isinstance(axes, tuple) else None
    if order is None or sorted(order) != list(range(rank)):
        raise KernelError(f"the order must name each of {rank} axes once, but is {axes}")
    return order


def coordinates(shape: dtypes.Shape, axis: int) -> tensor:
    """Each element's coordinate along an axis, in a tile that broadcasts to the shape."""
    sides = tuple(side if at == axis else 1 for at, side in enumerate(shape))
    return reshaped(arange(0, shape[axis]), sides)


def as_integers(tile: tensor) -> tensor:
    """The elements' bits, in at least a byte each."""
    if tile.dtype.is_floating():
        return reinterpret(tile, dtypes.integer_type(tile.dtype.primitive_bitwidth, signed=True))
    return convert(tile, dtypes.int8) if tile.dtype.is_bool() else tile


def from_integers(bits: tensor, dtype: dtypes.dtype) -> tensor:
    return convert(bits, dtype) if dtype.is_bool() else reinterpret(bits, dtype)


def partners(bits: tensor, axis: int, distance: int) -> tensor:
    """At coordinate `i` along the axis, the integer from `i ^ distance`, a power of two.

    A reduction keeps the layout, and exchanges in registers or lanes wherever it can.
    """
    inner = distance * math.prod(bits.shape[axis + 1 :])
    pairs = reshaped(bits, (bits.numel // (2 * inner), 2, inner))
    return reshaped(pairs ^ xor_sum(pairs, 1, keep_dims=True), bits.shape)


def leading(bits: tensor, axis: int, side: int) -> tensor:
    """The first `side` integers along an axis. Unlike `take`, this keeps the layout."""
    before, after = bits.shape[:axis], bits.shape[axis + 1 :]
    if side == bits.shape[axis]:
        return bits
    groups = reshaped(bits, (*before, bits.shape[axis] // side, side, *after))
    return xor_sum(where(coordinates(groups.shape, axis) == 0, groups, 0), axis)


def _repeated(tile: tensor, axis: int, side: int) -> tensor:
    """Copies of the tile, end to end along an axis, up to this side."""
    before, had, after = tile.shape[:axis], tile.shape[axis], tile.shape[axis + 1 :]
    if had == side:
        return tile
    shape = checked_shape((*before, side // had, had, *after))
    copies = stretch(reshaped(tile, (*before, 1, had, *after)), shape)
    return reshaped(copies, (*before, side, *after))


@method
def permute(input: Value, *dims: Value) -> tensor:
    """The tile whose axis `i` is the input's axis `dims[i]`."""
    tile = checked_tile(input, "permute")
    if tile.offsets is not None:
        return with_offsets(tile, permute(tile.offsets, *dims))
    given = dims[0] if len(dims) == 1 and isinstance(dims[0], tuple) else dims
    order = checked_order(given, len(tile.shape))
    shape = tuple(tile.shape[axis] for axis in order)
    properties = f"order = array<i32: {', '.join(map(str, order))}>"
    return operation("symtile.permute", [tile], tile.dtype, shape, properties)


@method
def trans(input: Value, *dims: Value) -> tensor:
    """The same as `permute`; without `dims`, it swaps the last two axes."""
    if dims:
        return permute(input, *dims)
    rank = len(checked_tile(input, "trans").shape)
    if rank < 2:
        raise KernelError(f"a transpose needs at least two dimensions, not {describe(input)}")
    return permute(input, *range(rank - 2), rank - 1, rank - 2)


def join(a: Value, b: Value) -> tensor:
    """Stacks two values along a new last axis."""
    first, second = broadcast(a, b)
    if first.dtype != second.dtype:
        raise KernelError(f"join needs one dtype, not {first.dtype} and {second.dtype}")
    shape = (*first.shape, 1)
    return where(arange(0, 2) == 0, reshaped(first, shape), reshaped(second, shape))


@method
def split(a: Value) -> tuple[tensor, tensor]:
    """The inverse of `join`."""
    if checked_tile(a, "split").shape[-1] != 2:
        raise KernelError(f"split needs a tile whose last side is 2, not {describe(a)}")
    return take(a, 0, -1), take(a, 1, -1)


def interleave(a: Value, b: Value) -> tensor:
    """The elements of two values in turn along the last axis."""
    pairs = join(a, b)
    return reshaped(pairs, (*pairs.shape[:-2], math.prod(pairs.shape[-2:])))


def cat(input: Value, other: Value, can_reorder: bool = False) -> tensor:
    """Two tiles of one shape, one after the other along the first axis."""
    shape = checked_tile(input, "cat").shape
    if checked_tile(other, "cat").shape != shape:
        raise KernelError(f"cat needs one shape, not {list(shape)} and {list(other.shape)}")
    halves = permute(join(input, other), len(shape), *range(len(shape)))
    return reshaped(halves, (2 * shape[0], *shape[1:]))


@method
def flip(x: Value, dim: Value = None) -> tensor:
    """Reverses an axis, by default the last."""
    tile = checked_tile(x, "flip")
    if tile.offsets is not None:
        return with_offsets(tile, flip(tile.offsets, dim))
    axis = checked_axis(-1 if dim is None else dim, len(tile.shape))
    bits = as_integers(tile)
    for bit in range(tile.shape[axis].bit_length() - 1):
        bits = partners(bits, axis, 1 << bit)
    return from_integers(bits, tile.dtype)


@method
def gather(src: Value, index: Value, axis: Value) -> tensor:
    """NumPy's `take_along_axis`. An index is taken modulo the side."""
    tile = checked_tile(src, "gather")
    if tile.offsets is not None:
        return with_offsets(tile, gather(tile.offsets, index, axis))
    indices = convert(integral(index, "gather's index"), dtypes.int32)
    along = checked_axis(axis, len(tile.shape))
    if len(indices.shape) != len(tile.shape) or any(
        tile.shape[at] != side for at, side in enumerate(indices.shape) if at != along
    ):
        raise KernelError(
            f"gather's source and index may differ only along axis {along}, "
            f"but have shapes {list(tile.shape)} and {list(indices.shape)}"
        )
    side = max(tile.shape[along], indices.shape[along])
    bits, wanted = _repeated(as_integers(tile), along, side), _repeated(indices, along, side)
    properties = f"axis = {along} : i32"
    picked = operation("symtile.gather", [bits, wanted], bits.dtype, bits.shape, properties)
    return from_integers(leading(picked, along, indices.shape[along]), tile.dtype)
