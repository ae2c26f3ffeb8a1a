"""C's math functions under libdevice's names, built from the language's own on every target."""

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from symtile.language import dtypes
from symtile.language import math as own
from symtile.language.builder import KernelError
from symtile.language.casts import convert, filled, reinterpret
from symtile.language.math import (
    abs,
    ceil,
    cos,
    div_rn,
    exp,
    exp2,
    floor,
    log,
    log2,
    sin,
    sqrt,
    tanh,
)
from symtile.language.operators import clamp, maximum, minimum, where
from symtile.language.promotion import at_least_float32, common_dtype
from symtile.language.shapes import common_shape
from symtile.language.tiles import Value, elementwise, integral, numeric, tensor

__all__ = [
    *("abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "floor", "fma", "log", "log2"),
    *("rsqrt", "sin", "sqrt", "sqrt_rn", "tanh"),
    *("isnan", "isinf", "finitef", "isfinited", "signbit", "copysign", "saturatef"),
    *("trunc", "round", "rint", "nearbyint", "llrint", "fmod"),
    *("pow", "exp10", "expm1", "log10", "log1p", "hypot", "sinh", "cosh"),
    *("tan", "asin", "acos", "atan", "atan2", "popc", "clz", "ffs"),
    *("fast_expf", "fast_logf", "fast_sinf", "fast_cosf", "fast_powf", "fast_dividef"),
    *("fast_exp10f", "fast_log2f", "fast_log10f", "fast_tanf", "fast_tanhf"),
    *("llround", "float2int_rn", "float2int_rz", "float2int_rd", "float2int_ru"),
    *("float_as_int", "float_as_uint", "int_as_float", "uint_as_float"),
]


def _of_floats(function: Callable[..., tensor]) -> Callable[..., tensor]:
    """Gives the function operands of one shape and type, which is at least float32."""

    @functools.wraps(function)
    def apply(*operands: Value) -> tensor:
        name, count = function.__name__, function.__code__.co_argcount
        if len(operands) != count:
            raise KernelError(f"{name} takes {count} operands, not {len(operands)}")
        for operand in operands:
            numeric(operand, f"an operand of {name}")
        dtype = common_dtype(operands[0], operands[-1])
        if not dtype.is_floating():
            raise KernelError(f"{name} needs floats, not {dtype}; convert with .to(sl.float32)")
        wide, shape = at_least_float32(dtype), common_shape(*operands)
        result = function(*(filled(operand, wide, shape) for operand in operands))
        return convert(result, dtype) if result.dtype.is_floating() else result

    return apply


@_of_floats
def isnan(x: tensor) -> tensor:
    result: tensor = operator.ne(x, x)
    return result


@_of_floats
def isinf(x: tensor) -> tensor:
    return abs(x) == math.inf


@_of_floats
def finitef(x: tensor) -> tensor:
    return abs(x) < math.inf


@_of_floats
def signbit(x: tensor) -> tensor:
    return reinterpret(x, dtypes.integer_type(x.dtype.primitive_bitwidth, signed=True)) < 0


@_of_floats
def copysign(x: tensor, y: tensor) -> tensor:
    return where(signbit(y), -abs(x), abs(x))


@_of_floats
def saturatef(x: tensor) -> tensor:
    return clamp(x, 0.0, 1.0)


@_of_floats
def trunc(x: tensor) -> tensor:
    return where(x < 0, ceil(x), floor(x))


@_of_floats
def round(x: tensor) -> tensor:
    """The nearest integer; a half goes away from zero."""
    below = floor(abs(x))
    return copysign(where(abs(x) - below >= 0.5, below + 1, below), x)


@_of_floats
def rint(x: tensor) -> tensor:
    """The nearest integer; a half goes to the even one."""
    # From here up every float is an integer, so adding it rounds the fraction away.
    whole = 2.0**x.dtype.fp_mantissa_width
    return where(abs(x) < whole, copysign(abs(x) + whole - whole, x), x)


@_of_floats
def llrint(x: tensor) -> tensor:
    return convert(rint(x), dtypes.int64)


@_of_floats
def llround(x: tensor) -> tensor:
    return convert(round(x), dtypes.int64)


@_of_floats
def float2int_rn(x: tensor) -> tensor:
    return convert(rint(x), dtypes.int32)


@_of_floats
def float2int_rz(x: tensor) -> tensor:
    return convert(x, dtypes.int32)


@_of_floats
def float2int_rd(x: tensor) -> tensor:
    return convert(floor(x), dtypes.int32)


@_of_floats
def float2int_ru(x: tensor) -> tensor:
    return convert(ceil(x), dtypes.int32)


@_of_floats
def float_as_int(x: tensor) -> tensor:
    return reinterpret(x, dtypes.int32)


@_of_floats
def float_as_uint(x: tensor) -> tensor:
    return reinterpret(x, dtypes.uint32)


def int_as_float(x: Value) -> tensor:
    return reinterpret(integral(x, "the operand of int_as_float"), dtypes.float32)


@_of_floats
def fmod(x: tensor, y: tensor) -> tensor:
    """The remainder with the sign of `x`."""
    return elementwise("arith.remf", x, y)


@_of_floats
def pow(x: tensor, y: tensor) -> tensor:
    # The exponential magnifies the logarithm's error, so float32 would not do.
    size = exp2(convert(y, dtypes.float64) * log2(convert(abs(x), dtypes.float64)))
    size = where((y == 0) | (abs(x) == 1), 1.0, convert(size, x.dtype))
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) != y * 0.5)
    result = where(signbit(x) & odd, -size, size)
    return where((x < 0) & finitef(x) & ~whole, math.nan, result)


@_of_floats
def exp10(x: tensor) -> tensor:
    return exp2(convert(x, dtypes.float64) * math.log2(10))


@_of_floats
def expm1(x: tensor) -> tensor:
    half = tanh(x * 0.5)
    small = where(abs(x) < 2.0**-60, x, 2 * half / (1 - half))
    return where(abs(x) < 0.5, small, exp(x) - 1)


@_of_floats
def log10(x: tensor) -> tensor:
    return log2(x) * math.log10(2)


@_of_floats
def log1p(x: tensor) -> tensor:
    # The quotient undoes the rounding of the sum.
    total = x + 1
    return where((total == 1) | (x == math.inf), x, log(total) * (x / (total - 1)))


@_of_floats
def hypot(x: tensor, y: tensor) -> tensor:
    large = where(abs(x) > abs(y), abs(x), abs(y))
    ratio = where(abs(x) > abs(y), y, x) / where(large == 0, 1.0, large)
    return where(isinf(x) | isinf(y), math.inf, large * sqrt(1 + ratio * ratio))


@_of_floats
def cosh(x: tensor) -> tensor:
    # exp(x) itself overflows before the result does.
    root = exp(abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / root / root


@_of_floats
def sinh(x: tensor) -> tensor:
    return tanh(x) * cosh(x)


@_of_floats
def tan(x: tensor) -> tensor:
    return sin(x) / cos(x)


def _small_arctangent(t: tensor) -> tensor:
    """For `t` in [0, 1]. Halving the angle twice makes the Taylor series short."""
    quarter = t
    for _ in range(2):
        quarter = quarter / (1 + sqrt(1 + quarter * quarter))
    series: Value = 0.0
    for term in reversed(range(12 if t.dtype == dtypes.float64 else 6)):
        series = 1 / (2 * term + 1) - quarter * quarter * series
    return where(t < 2.0**-30, t, 4 * quarter * series)


@_of_floats
def atan2(y: tensor, x: tensor) -> tensor:
    rise, run = abs(y), abs(x)
    ratio = where(rise == run, convert(rise != 0, x.dtype), minimum(rise, run) / maximum(rise, run))
    angle = _small_arctangent(ratio)
    angle = where(rise > run, math.pi / 2 - angle, angle)
    angle = where(signbit(x), math.pi - angle, angle)
    return where(isnan(x) | isnan(y), math.nan, copysign(angle, y))


@_of_floats
def atan(x: tensor) -> tensor:
    return atan2(x, 1.0)


@_of_floats
def asin(x: tensor) -> tensor:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@_of_floats
def acos(x: tensor) -> tensor:
    return atan2(sqrt((1 - x) * (1 + x)), x)


def _word(x: Value, name: str) -> tensor:
    value = integral(x, f"the operand of {name}")
    if value.dtype.int_bitwidth < 32:
        raise KernelError(f"{name} needs 32- or 64-bit integers, not {value.dtype}")
    return convert(value, dtypes.integer_type(value.dtype.int_bitwidth, signed=False))


def popc(x: Value) -> tensor:
    """The number of set bits."""
    word = _word(x, "popc")
    ones = word.dtype.get_int_max_value()
    word -= (word >> 1) & (ones // 3)
    word = (word & (ones // 5)) + ((word >> 2) & (ones // 5))
    word = (word + (word >> 4)) & (ones // 17)
    return convert((word * (ones // 255)) >> (word.dtype.int_bitwidth - 8), dtypes.int32)


def clz(x: Value) -> tensor:
    """The number of zeros above the highest set bit."""
    word = _word(x, "clz")
    for bit in range(word.dtype.int_bitwidth.bit_length() - 1):
        word |= word >> (1 << bit)
    return popc(~word)


def ffs(x: Value) -> tensor:
    """The position of the lowest set bit, counting from 1, or 0 if there is none."""
    word = _word(x, "ffs")
    return where(word == 0, 0, popc(word ^ (word - 1)))


erf, fma, rsqrt, sqrt_rn = own.erf, own.fma, own.rsqrt, own.sqrt_rn
isfinited, nearbyint, uint_as_float = finitef, rint, int_as_float
fast_exp10f, fast_log2f, fast_log10f, fast_tanf, fast_tanhf = exp10, log2, log10, tan, tanh
fast_expf, fast_logf, fast_sinf, fast_cosf = exp, log, sin, cos
fast_powf, fast_dividef = pow, div_rn

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        raise AttributeError(f"symtile's libdevice has no '{name}'")
