"""Checking the arrays of a product, and making its result."""

import sys
from typing import Any, NamedTuple

import numpy as np

from symtile.array import describe, empty
from symtile.errors import UsageError

RESULT_DTYPES = ("float16", "bfloat16", "float32")
DTYPES = (*RESULT_DTYPES, "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
# Coordinates are 32-bit in the kernels, and run a little past the end.
MAX_SIDE = 2**30


class Operand(NamedTuple):
    array: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: str
    contiguous: bool

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def matrix(self) -> tuple[Any, ...]:
        """As the kernels take it."""
        return self.array, self.shape, self.strides

    def overlaps(self, other: "Operand") -> bool:
        (start, end), (other_start, other_end) = self._span(), other._span()
        return max(start, other_start) < min(end, other_end)

    def _span(self) -> tuple[int, int]:
        if 0 in self.shape:
            return 0, 0
        reaches = [(side - 1) * step for side, step in zip(self.shape, self.strides, strict=True)]
        below = sum(reach for reach in reaches if reach < 0)
        above = sum(reaches) - below + 1
        return self.address + below * self.itemsize, self.address + above * self.itemsize


def _is_torch(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _strides(name: str, array: Any, shape: tuple[int, ...], contiguous: bool) -> tuple[int, ...]:
    if contiguous:
        strides = [1]
        for side in shape[:0:-1]:
            strides.insert(0, strides[0] * side)
        return tuple(strides)
    if _is_torch(array):
        return tuple(array.stride())
    if not hasattr(array, "strides") or any(step % array.itemsize for step in array.strides):
        raise UsageError(f"{name} must be contiguous, or have strides of whole elements")
    return tuple(step // array.itemsize for step in array.strides)


def operand(name: str, array: Any, axes: int, dtypes: tuple[str, ...] = DTYPES) -> Operand:
    try:
        address, shape, dtype, contiguous = describe(array)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    if len(shape) != axes:
        raise UsageError(f"{name} must be {axes}-dimensional, but has shape {list(shape)}")
    if max(shape) > MAX_SIDE:
        raise UsageError(f"{name} has shape {list(shape)}, but no side may exceed {MAX_SIDE}")
    if dtype not in dtypes:
        raise UsageError(f"{name} must be {' or '.join(dtypes)}, not {dtype}")
    strides = _strides(name, array, shape, contiguous)
    return Operand(array, address, shape, strides, dtype, contiguous)


def factors(a: Any, b: Any, b_axes: int = 2) -> tuple[Operand, Operand]:
    left, right = operand("a", a, 2), operand("b", b, b_axes)
    if left.dtype != right.dtype:
        raise UsageError(f"a and b must have one dtype, not {left.dtype} and {right.dtype}")
    if left.shape[1] != right.shape[-2]:
        raise UsageError(
            f"cannot multiply a of shape {list(left.shape)} by b of shape {list(right.shape)}"
        )
    return left, right


def result(out: Any, shape: tuple[int, int], a: Operand, *others: Operand) -> Operand:
    """`out` once it is checked, or a new array: a torch tensor if `a` is one."""
    if out is None:
        dtype = a.dtype if a.dtype in RESULT_DTYPES else "bfloat16"
        if _is_torch(a.array):
            out = a.array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
        else:
            out = empty(shape, dtype)
        return operand("the result", out, 2)
    given = operand("out", out, 2, RESULT_DTYPES)
    if given.shape != shape:
        raise UsageError(f"out must have shape {list(shape)}, not {list(given.shape)}")
    if not given.contiguous:
        raise UsageError("out must be contiguous")
    if any(given.overlaps(each) for each in (a, *others)):
        raise UsageError("out overlaps an operand")
    return given
