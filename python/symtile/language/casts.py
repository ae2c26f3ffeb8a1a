"""Converting values between types, and tiles filled with one value."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.constants import is_number
from symtile.language.dtypes import Shape, float32, int1, int64, pointer_type
from symtile.language.shapes import reshaped, stretch, with_offsets
from symtile.language.tiles import (
    Value,
    checked_dtype,
    checked_shape,
    constant,
    describe,
    elementwise,
    method,
    operation,
    static_choice,
    tensor,
    to_tensor,
)


def convert(value: Value, dtype: dtypes.dtype) -> tensor:
    """The nearest value of another type."""
    if is_number(value) and not dtype.is_ptr():
        return constant(value, dtype)
    source = to_tensor(value)
    have = source.dtype
    if isinstance(dtype, pointer_type):
        return _to_pointer(source, dtype)
    if have == dtype:
        return source
    if have.is_ptr():
        if not dtype.is_bool() and not (dtype.is_int() and dtype.int_bitwidth == 64):
            raise KernelError(f"a pointer converts to int64, uint64 or int1, not to {dtype}")
        return convert(address_of(source), dtype)
    if dtype.is_bool():
        return source != 0
    have_bits, bits = have.primitive_bitwidth, dtype.primitive_bitwidth
    signed = have.is_int_signed()
    if have.is_int() and dtype.is_int():
        if have_bits == bits:
            return tensor(source.handle, dtype, source.shape)
        name = "trunci" if bits < have_bits else "extsi" if signed else "extui"
    elif have.is_floating() and dtype.is_floating():
        if have_bits == bits:
            return convert(convert(source, float32), dtype)
        name = "truncf" if bits < have_bits else "extf"
    elif (have_bits if have.is_floating() else bits) < 32:
        return convert(convert(source, float32), dtype)
    elif have.is_int():
        name = "sitofp" if signed else "uitofp"
    else:
        name = "fptosi" if dtype.is_int_signed() else "fptoui"
    return operation(f"arith.{name}", [source], dtype, source.shape)


def filled(value: Value, dtype: dtypes.dtype, shape: Shape, what: str = "a tile") -> tensor:
    """Converts a value and broadcasts it."""
    if is_number(value) and not dtype.is_ptr():
        return constant(value, dtype, shape)
    return stretch(convert(value, dtype), shape, what)


def reinterpret(value: tensor, dtype: dtypes.dtype) -> tensor:
    """The same bits as another type."""
    if value.dtype.primitive_bitwidth != dtype.primitive_bitwidth:
        raise KernelError(f"cannot bitcast {value.dtype} to {dtype}: their sizes differ")
    if value.dtype.is_ptr() or dtype.is_ptr() or value.dtype.ir_type == dtype.ir_type:
        return convert(value, dtype)
    return operation("arith.bitcast", [value], dtype, value.shape)


def address_of(pointer: tensor) -> tensor:
    address = operation("symtile.ptr_cast", [pointer], int64, ())
    if pointer.offsets is None:
        return address
    return address + convert(pointer.offsets, int64) * int(pointer.dtype.element_ty.itemsize)


def retyped(pointer: tensor, dtype: dtypes.dtype) -> tensor:
    """The same base and offsets under another pointer type."""
    handle = pointer.handle
    if pointer.ir_type != dtype.ir_type:
        handle = operation("symtile.ptr_cast", [pointer], dtype, ()).handle
    return tensor(handle, dtype, pointer.shape, pointer.offsets, pointer.origins)


def _to_pointer(source: tensor, dtype: pointer_type) -> tensor:
    size = dtype.element_ty.itemsize
    if isinstance(source.dtype, pointer_type):
        had = source.dtype.element_ty.itemsize
        if source.offsets is not None and had > size:
            source = with_offsets(source, source.offsets * (had // size))
        elif source.offsets is not None and had < size:
            # Only base and offset together need be aligned to the new element.
            base, ratio = with_offsets(source, None), size // had
            excess = convert(address_of(base) // had % ratio, dtypes.int32)
            source = with_offsets(base - excess, (source.offsets + excess) // ratio)
        return retyped(source, pointer_type(dtype.element_ty, memory=source.dtype.memory))
    if not source.dtype.is_int():
        raise KernelError(f"{describe(source)} cannot be converted to a pointer")
    address, dtype = convert(source, int64), pointer_type(dtype.element_ty)
    if not address.shape:
        return operation("symtile.ptr_cast", [address], dtype, ())
    null = operation("symtile.ptr_cast", [constant(0, int64)], dtype, ())
    return with_offsets(null, address >> (size.bit_length() - 1))


def _toward_zero(source: tensor, dtype: dtypes.dtype) -> tensor:
    nearest = convert(source, dtype)
    bits = reinterpret(nearest, dtypes.integer_type(dtype.primitive_bitwidth, signed=False))
    back = convert(nearest, source.dtype)
    overshot = elementwise("math.absf", back) > elementwise("math.absf", source)
    stepped = bits - convert(overshot, bits.dtype)
    if dtype in (dtypes.float8e4b8, dtypes.float8e5b16):
        # These have their NaN where a negative zero would be.
        stepped = stepped * convert(~overshot | (stepped != 0x80), bits.dtype)
    return reinterpret(stepped, dtype)


@method
def cast(
    input: Value, dtype: Value, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> tensor:
    """Converts to a dtype; with `bitcast`, keeps the bits.

    Narrowing a float rounds to the nearest even value ("rtne") or toward zero ("rtz").
    """
    target = checked_dtype(dtype)
    static_choice(fp_downcast_rounding, "fp_downcast_rounding", (None, "rtne", "rtz"))
    if bitcast:
        return reinterpret(to_tensor(input), target)
    if fp_downcast_rounding is not None:
        source = to_tensor(input)
        if not (source.dtype.is_floating() and target.is_floating()):
            raise KernelError("fp_downcast_rounding applies only between float types")
        if fp_downcast_rounding == "rtz" and source.dtype != target:
            wide = source if source.dtype == dtypes.float64 else convert(source, float32)
            return _toward_zero(wide, target)
    return convert(input, target)


@method
def to(
    input: Value, dtype: Value, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> tensor:
    return cast(input, dtype, fp_downcast_rounding, bitcast)


def truth(value: Value) -> tensor:
    return convert(value, int1)


def full(shape: Value, value: Value, dtype: Value) -> tensor:
    """A tile with one scalar everywhere."""
    if isinstance(value, tensor):
        if value.numel != 1:
            raise KernelError(f"full needs a scalar, not {describe(value)}")
        value = reshaped(value, ())
    return filled(value, checked_dtype(dtype), checked_shape(shape))


def zeros(shape: Value, dtype: Value) -> tensor:
    """A tile of zeros."""
    return full(shape, 0, dtype)


def zeros_like(input: Value) -> tensor:
    """Zeros with the shape and dtype of a value."""
    value = to_tensor(input)
    return full(value.shape, 0, value.dtype)
