"""Block pointers: a window on a strided array, which becomes a tile of pointers and a mask."""

import dataclasses
import math
from typing import NamedTuple

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert
from symtile.language.pointers import pointer_type_of
from symtile.language.rearranging import checked_order, coordinates
from symtile.language.shapes import checked_axis
from symtile.language.tiles import (
    Value,
    checked_shape,
    describe,
    integral,
    operation,
    static_choice,
    tensor,
)


@dataclasses.dataclass(frozen=True)
class Window:
    """A block's sides. A loop would make run-time values of the numbers in a plain tuple."""

    sides: dtypes.Shape


class BlockPointer(NamedTuple):
    """It is a tuple so that branches and loops carry it like any other."""

    base: tensor
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]
    offsets: tuple[tensor, ...]
    window: Window

    @property
    def dtype(self) -> dtypes.dtype:
        return self.base.dtype

    @property
    def type(self) -> dtypes.dtype:
        return self.base.dtype

    def advance(self, offsets: Value) -> "BlockPointer":
        steps = _per_axis(offsets, len(self.offsets), "offsets")
        pairs = zip(self.offsets, steps, strict=True)
        return self._replace(offsets=tuple(at + convert(step, at.dtype) for at, step in pairs))

    def _axes(self, checked: Value) -> set[int]:
        given = checked if isinstance(checked, tuple) else () if checked is None else (checked,)
        return {checked_axis(axis, len(self.shape)) for axis in given}

    def marked(self, loaded: tensor, checked: Value) -> tensor:
        """Tells the compiler what a load was, where a copy engine could do it."""
        is_matrix = len(self.shape) == len(self._axes(checked)) == 2
        if not is_matrix or any(at.dtype != dtypes.int32 for at in self.offsets):
            return loaded
        operands = [loaded, *self.offsets, *self.shape, *self.strides]
        return operation("symtile.window", operands, loaded.dtype, loaded.shape)

    def elements(self, checked: Value) -> tuple[tensor, tensor | None]:
        """The block's pointers, and which are inside the array along the `checked` axes."""
        sides = self.window.sides
        axes = self._axes(checked)
        # A launch cannot see how large the array behind a raw address is.
        is_raw = pointer_type_of(self.base, "the base").memory == "local" and not self.base.origins
        pointers, mask = self.base, None
        for axis, stride in enumerate(self.strides):
            at = self.offsets[axis] + coordinates(sides, axis)
            pointers += (convert(at, dtypes.int64) if is_raw else at) * stride
            if axis in axes:
                inside = (at >= 0) & (at < self.shape[axis])
                mask = inside if mask is None else mask & inside
        return pointers, mask


def _per_axis(values: Value, rank: int, what: str) -> tuple[tensor, ...]:
    """A signed scalar for each axis."""
    given = values if isinstance(values, tuple) else (values,)
    if len(given) != rank:
        raise KernelError(f"{what} needs {rank} values, one for each axis, not {len(given)}")
    scalars = []
    for each in given:
        value = integral(each, f"each of {what}")
        if value.shape:
            raise KernelError(f"each of {what} must be a scalar, not {describe(value)}")
        narrow = dtypes.int32.holds(value.dtype.get_int_max_value())
        scalars.append(convert(value, dtypes.int32 if narrow else dtypes.int64))
    return tuple(scalars)


def padding(option: Value, base: tensor) -> float | None:
    """What a load gives outside the array, as its `other`."""
    static_choice(option, "padding_option", ("", None, "zero", "nan"))
    if option != "nan":
        return None
    if not pointer_type_of(base, "the base").element_ty.is_floating():
        raise KernelError("only floats can be padded with NaN")
    return math.nan


def make_block_ptr(
    base: Value, shape: Value, strides: Value, offsets: Value, block_shape: Value, order: Value
) -> BlockPointer:
    """The block at `offsets` of an array. The layout follows from the strides, not from `order`."""
    block = block_at_origin(base, shape, strides, block_shape)
    rank = len(block.shape)
    checked_order(order if isinstance(order, tuple) else (order,), rank)
    return moved_to(block, offsets)


def block_at_origin(base: Value, shape: Value, strides: Value, block_shape: Value) -> BlockPointer:
    pointer_type_of(base, "the base")
    if base.shape:
        raise KernelError(f"the base must be one pointer, not {describe(base)}")
    sides = checked_shape(block_shape if isinstance(block_shape, tuple) else (block_shape,))
    rank = len(sides)
    if not rank:
        raise KernelError("a block needs at least one axis")
    return BlockPointer(
        base,
        _per_axis(shape, rank, "shape"),
        _per_axis(strides, rank, "strides"),
        _per_axis((0,) * rank, rank, "offsets"),
        Window(sides),
    )


def moved_to(block: BlockPointer, offsets: Value) -> BlockPointer:
    return block._replace(offsets=_per_axis(offsets, len(block.shape), "offsets"))


def advance(base: Value, offsets: Value) -> BlockPointer:
    """The block that lies `offsets` further on. The given one is unchanged."""
    if not isinstance(base, BlockPointer):
        raise KernelError(f"advance needs a block pointer, not {describe(base)}")
    return base.advance(offsets)
