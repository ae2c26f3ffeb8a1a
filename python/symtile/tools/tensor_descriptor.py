"""Tensor descriptors that are made on the host and passed to a launch."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from symtile.errors import UsageError


@dataclasses.dataclass(eq=False)
class TensorDescriptor:
    """An array with strides in elements. The kernel gets a `tensor_descriptor` of it.

    The fields are read at each launch, so a Config's `pre_hook` may set `block_shape`.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        try:
            ranks = {len(self.shape), len(self.strides), len(self.block_shape)}
        except TypeError:
            ranks = {0}
        if len(ranks) != 1 or 0 in ranks:
            raise UsageError(
                "a TensorDescriptor needs a shape, strides and a block shape with one value for "
                f"each axis, not {self.shape}, {self.strides} and {self.block_shape}"
            )
        if self.padding not in ("zero", "nan"):
            raise UsageError(f"padding is 'zero' or 'nan', not {self.padding!r}")

    @property
    def dtype(self) -> Any:
        return getattr(self.base, "dtype", None)

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], padding: str = "zero"
    ) -> "TensorDescriptor":
        """Describes the whole of an array."""
        return TensorDescriptor(tensor, *_geometry(tensor), block_shape, padding)


def _geometry(array: Any) -> tuple[Sequence[int], Sequence[int]]:
    """The shape, and the strides in elements."""
    if callable(getattr(array, "stride", None)):
        return list(array.shape), list(array.stride())
    from symtile.array import describe

    _, shape, _, contiguous = describe(array)
    if contiguous:
        strides = [1] * len(shape)
        for axis in reversed(range(len(shape) - 1)):
            strides[axis] = strides[axis + 1] * shape[axis + 1]
        return list(shape), strides
    if not hasattr(array, "strides") or any(each % array.itemsize for each in array.strides):
        raise UsageError("cannot tell this array's strides; give them to TensorDescriptor")
    return list(shape), [each // array.itemsize for each in array.strides]


def set_allocator(allocator: Callable[..., Any] | None) -> None:
    """Triton needs scratch memory for descriptors. Ours need none, so it is never called."""
