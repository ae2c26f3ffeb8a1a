"""The type in which two operands meet."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import filled
from symtile.language.constants import Typed, default_dtype, is_number
from symtile.language.dtypes import bfloat16, float16, float32, float64
from symtile.language.shapes import common_shape
from symtile.language.tiles import Value, describe, tensor


def _level(dtype: dtypes.dtype) -> int:
    return 0 if dtype.is_bool() else 1 if dtype.is_int() else 2


def promote(a: dtypes.dtype, b: dtypes.dtype) -> dtypes.dtype:
    if a == b:
        return a
    if a.is_int() and b.is_int():
        return max(a, b, key=lambda dtype: (dtype.int_bitwidth, dtype.is_int_unsigned()))
    if float64 in (a, b):
        return float64
    return float32 if float32 in (a, b) or bfloat16 in (a, b) else float16


def _with_number(dtype: dtypes.dtype, number: float) -> dtypes.dtype:
    if isinstance(number, Typed) and dtype.primitive_bitwidth < 32:
        dtype = promote(dtype, float32 if isinstance(number, float) else dtypes.int32)
    if dtype.is_floating():
        return dtype
    own = default_dtype(number)
    if _level(own) > _level(dtype):
        return own
    for bits in (dtype.int_bitwidth, 32, 64):
        candidate = dtypes.integer_type(bits, dtype.is_int_signed())
        if bits >= dtype.int_bitwidth and candidate.holds(int(number)):
            return candidate
    raise KernelError(f"{number} is out of range for {dtype}; cast one of the operands")


def common_dtype(a: Value, b: Value) -> dtypes.dtype:
    """A Python number takes the other operand's type if it can."""
    for value in (a, b):
        if not is_number(value) and (not isinstance(value, tensor) or value.dtype.is_ptr()):
            raise KernelError(f"expected a number or a tile of numbers, not {describe(value)}")
    if isinstance(a, tensor):
        return promote(a.dtype, b.dtype) if isinstance(b, tensor) else _with_number(a.dtype, b)
    if isinstance(b, tensor):
        return _with_number(b.dtype, a)
    if isinstance(a, int) and isinstance(b, int) and min(a, b) < 0:
        return _with_number(default_dtype(min(a, b)), max(a, b))
    return promote(default_dtype(a), default_dtype(b))


def computable(dtype: dtypes.dtype) -> dtypes.dtype:
    """FP8 is only for storage; float16 holds all of its values."""
    return float16 if dtype.is_fp8() else dtype


def at_least_float32(dtype: dtypes.dtype) -> dtypes.dtype:
    return float64 if dtype == float64 else float32


def matched(a: Value, b: Value, dtype: dtypes.dtype) -> tuple[tensor, tensor]:
    """Both operands with this dtype and one shape."""
    shape = common_shape(a, b)
    return filled(a, dtype, shape), filled(b, dtype, shape)
