"""Tensor descriptors: a strided array that is read and written in blocks, always within bounds."""

from collections.abc import Callable
from typing import NamedTuple

from symtile.language import atomics, dtypes
from symtile.language.blocks import BlockPointer, block_at_origin, moved_to, padding
from symtile.language.builder import KernelError
from symtile.language.memory import load, store
from symtile.language.pointers import pointer_type_of
from symtile.language.tiles import Value, describe, tensor


def _atomic(update: Callable[..., Value]) -> Callable[["tensor_descriptor", Value, Value], None]:
    def apply(self: "tensor_descriptor", offsets: Value, value: Value) -> None:
        pointers, mask = self.elements(offsets)
        update(pointers, value, mask, sem="relaxed")

    return apply


class _Fields(NamedTuple):
    block: BlockPointer
    padding_option: str


class tensor_descriptor(_Fields):
    """What `make_tensor_descriptor` gives."""

    @property
    def shape(self) -> tuple[tensor, ...]:
        return self.block.shape

    @property
    def strides(self) -> tuple[tensor, ...]:
        return self.block.strides

    @property
    def block_shape(self) -> dtypes.Shape:
        return self.block.window.sides

    @property
    def dtype(self) -> dtypes.dtype:
        return pointer_type_of(self.block.base, "the base").element_ty

    def elements(self, offsets: Value) -> tuple[tensor, tensor | None]:
        return moved_to(self.block, offsets).elements(tuple(range(len(self.shape))))

    def load(self, offsets: Value) -> tensor:
        """The block at these offsets, padded where it leaves the array."""
        axes = tuple(range(len(self.shape)))
        return load(moved_to(self.block, offsets), None, None, axes, self.padding_option)

    def store(self, offsets: Value, value: Value) -> None:
        """Writes the part of the block at these offsets that is inside the array."""
        pointers, mask = self.elements(offsets)
        store(pointers, value, mask)

    atomic_add = _atomic(atomics.atomic_add)
    atomic_min = _atomic(atomics.atomic_min)
    atomic_max = _atomic(atomics.atomic_max)
    atomic_and = _atomic(atomics.atomic_and)
    atomic_or = _atomic(atomics.atomic_or)
    atomic_xor = _atomic(atomics.atomic_xor)


def make_tensor_descriptor(
    base: Value, shape: Value, strides: Value, block_shape: Value, padding_option: str = "zero"
) -> tensor_descriptor:
    """Describes an array whose strides are in elements. Any strides and alignment will do."""
    block = block_at_origin(base, shape, strides, block_shape)
    padding(padding_option, block.base)
    return tensor_descriptor(block, padding_option)


def _checked(desc: Value) -> tensor_descriptor:
    if not isinstance(desc, tensor_descriptor):
        raise KernelError(f"expected a tensor descriptor, not {describe(desc)}")
    return desc


def load_tensor_descriptor(desc: Value, offsets: Value) -> tensor:
    """The same as `desc.load(offsets)`."""
    return _checked(desc).load(offsets)


def store_tensor_descriptor(desc: Value, offsets: Value, value: Value) -> None:
    """The same as `desc.store(offsets, value)`."""
    _checked(desc).store(offsets, value)
