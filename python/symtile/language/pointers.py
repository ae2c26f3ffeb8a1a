"""Arithmetic on pointers."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert
from symtile.language.dtypes import int32, int64, pointer_type
from symtile.language.shapes import with_offsets
from symtile.language.tiles import Value, describe, integral, tensor


def is_pointer(value: Value) -> bool:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def pointer_type_of(value: Value, what: str) -> pointer_type:
    if not isinstance(value, tensor) or not isinstance(value.dtype, pointer_type):
        raise KernelError(f"{what} must be a pointer, not {describe(value)}")
    return value.dtype


def common_pointer_type(a: dtypes.dtype, b: dtypes.dtype) -> pointer_type:
    """The type of a pointer that may be either of two with the same element."""
    assert isinstance(a, pointer_type)
    assert isinstance(b, pointer_type)
    if a.memory == b.memory:
        return a
    return pointer_type(
        a.element_ty, memory="local" if "local" in (a.memory, b.memory) else "cached"
    )


def moved(pointer: tensor, distance: Value, backward: bool = False) -> tensor:
    """The pointer plus, or minus, a number of elements."""
    step = integral(distance, "what is added to a pointer")
    bits = step.dtype.int_bitwidth
    # A launch cannot see how large the array behind a raw address is.
    is_raw = pointer_type_of(pointer, "the address").memory == "local" and not pointer.origins
    narrow = (bits < 32 or step.dtype == int32) and not is_raw
    step = convert(step, int32 if narrow else int64)
    if backward:
        step = -step
    if not step.shape:
        return with_offsets(with_offsets(pointer, step), pointer.offsets)
    return with_offsets(pointer, step if pointer.offsets is None else pointer.offsets + step)
