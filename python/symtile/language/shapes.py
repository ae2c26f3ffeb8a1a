"""Making tiles and changing their shapes."""

import math

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.dtypes import Shape
from symtile.language.tiles import (
    Value,
    checked_shape,
    constant,
    describe,
    elementwise,
    method,
    operation,
    static_int,
    tensor,
    to_tensor,
)


def with_offsets(pointer: tensor, offsets: tensor | None) -> tensor:
    """The pointer's base with other offsets. A scalar one is folded into the base."""
    if offsets is None:
        return tensor(pointer.handle, pointer.dtype, origins=pointer.origins)
    if offsets.shape:
        return tensor(pointer.handle, pointer.dtype, offsets.shape, offsets, pointer.origins)
    moved = operation("symtile.offset", [pointer, offsets], pointer.dtype, ())
    return tensor(moved.handle, pointer.dtype, origins=pointer.origins)


def offsets_of(pointer: tensor) -> tensor:
    return constant(0, dtypes.int32) if pointer.offsets is None else pointer.offsets


def common_shape(*values: Value) -> Shape:
    """The shape that the tensors among the values broadcast to."""
    result: Shape = ()
    for value in values:
        if isinstance(value, tensor) and value.shape != result:
            rank = max(len(result), len(value.shape))
            pairs = list(zip(_padded(result, rank), _padded(value.shape, rank), strict=True))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise KernelError(
                    f"shapes {list(result)} and {list(value.shape)} do not broadcast together"
                )
            result = checked_shape(tuple(map(max, pairs)))
    return result


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def stretch(value: tensor, shape: Shape, what: str = "a tile") -> tensor:
    """Broadcasts to exactly this shape."""
    if value.shape == shape:
        return value
    padded = _padded(value.shape, len(shape))
    if len(padded) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise KernelError(
            f"{what} of shape {list(value.shape)} does not broadcast to {list(shape)}"
        )
    if value.dtype.is_ptr():
        return with_offsets(value, stretch(offsets_of(value), shape))
    if not value.shape:
        return operation("symtile.splat", [value], value.dtype, shape)
    value = reshaped(value, padded)
    return value if padded == shape else operation("symtile.broadcast", [value], value.dtype, shape)


def reshaped(value: tensor, shape: Shape) -> tensor:
    if value.shape == shape:
        return value
    if value.numel != math.prod(shape):
        raise KernelError(f"cannot reshape {list(value.shape)} to {list(shape)}: the sizes differ")
    if value.dtype.is_ptr():
        return with_offsets(value, reshaped(offsets_of(value), shape))
    if not value.shape:
        return stretch(value, shape)
    if not shape:
        return take(reshaped(value, (1,)), 0, 0)
    return operation("symtile.reshape", [value], value.dtype, shape)


def checked_axis(axis: Value, rank: int) -> int:
    index = static_int(axis, "the axis")
    if not -rank <= index < rank:
        raise KernelError(f"axis {index} is out of range for {rank} dimensions")
    return index % rank


def _shape_argument(sides: tuple[Value, ...]) -> Shape:
    return checked_shape(sides[0] if len(sides) == 1 and isinstance(sides[0], tuple) else sides)


def arange(start: Value, end: Value) -> tensor:
    """The int32 tile `start, start + 1, ..., end - 1`, whose length is a power of two."""
    first, stop = static_int(start, "arange's start"), static_int(end, "arange's end")
    length = stop - first
    if length < 1 or length & (length - 1):
        raise KernelError(
            f"arange's length must be a power of two, not {length}; round it up and use a mask"
        )
    shape = checked_shape((length,))
    if not dtypes.int32.holds(first) or not dtypes.int32.holds(stop - 1):
        raise KernelError("arange's values must fit in int32")
    result = operation("symtile.arange", [], dtypes.int32, shape)
    if first:
        result = elementwise("arith.addi", result, constant(first, dtypes.int32, shape))
    return result


def broadcast(input: Value, other: Value) -> tuple[tensor, tensor]:
    """Both values in their common shape."""
    shape = common_shape(input, other)
    return stretch(to_tensor(input), shape), stretch(to_tensor(other), shape)


@method
def broadcast_to(input: Value, *shape: Value) -> tensor:
    """Repeats a value along new leading axes and along its sides of length 1."""
    return stretch(to_tensor(input), _shape_argument(shape))


@method
def reshape(input: Value, *shape: Value, can_reorder: bool = False) -> tensor:
    """The same elements, in row-major order, in another shape."""
    return reshaped(to_tensor(input), _shape_argument(shape))


@method
def view(input: Value, *shape: Value) -> tensor:
    """The same as `reshape`."""
    return reshape(input, *shape)


@method
def ravel(x: Value, can_reorder: bool = False) -> tensor:
    """The elements in one dimension."""
    value = to_tensor(x)
    return reshaped(value, (value.numel,))


@method
def item(input: Value) -> tensor:
    """The only element of a tile, as a scalar."""
    return reshaped(to_tensor(input), ())


@method
def expand_dims(input: Value, axis: Value) -> tensor:
    """Adds a side of length 1 at each of the given axes of the result."""
    value = to_tensor(input)
    given = axis if isinstance(axis, tuple) else (axis,)
    rank = len(value.shape) + len(given)
    axes = {checked_axis(each, rank) for each in given}
    if len(axes) != len(given):
        raise KernelError(f"expand_dims was given an axis twice: {given}")
    sides = iter(value.shape)
    return reshaped(value, tuple(1 if at in axes else next(sides) for at in range(rank)))


@method
def take(tile: Value, index: Value, axis: Value = 0) -> tensor:
    """The slice at a constexpr index along an axis, without that axis."""
    if not isinstance(tile, tensor) or not tile.shape:
        raise KernelError(f"take needs a tile, not {describe(tile)}")
    if tile.offsets is not None:
        return with_offsets(tile, take(tile.offsets, index, axis))
    along, at = checked_axis(axis, len(tile.shape)), static_int(index, "take's index")
    side = tile.shape[along]
    if not -side <= at < side:
        raise KernelError(f"index {at} is out of range for a side of {side}")
    shape = tile.shape[:along] + tile.shape[along + 1 :]
    properties = f"index = {at % side} : i32, axis = {along} : i32"
    return operation("symtile.take", [tile], tile.dtype, shape, properties)


@method
def _index(value: tensor, index: Value) -> tensor:
    parts = index if isinstance(index, tuple) else (index,)
    kept = sum(isinstance(part, slice) for part in parts)
    if kept > len(value.shape):
        raise KernelError(f"too many indices for {describe(value)}")
    sides, shape = list(value.shape), []
    for part in parts:
        if part is None:
            shape.append(1)
        elif isinstance(part, slice) and part.start is part.stop is part.step is None:
            shape.append(sides.pop(0))
            kept -= 1
        elif part is Ellipsis:
            while len(sides) > kept:
                shape.append(sides.pop(0))
        else:
            raise KernelError("a tile is indexed only with None, : and ...; see sl.take")
    return reshaped(value, (*shape, *sides))
