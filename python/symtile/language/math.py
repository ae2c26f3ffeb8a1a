"""Elementwise functions of floats. Types narrower than float32 are computed in float32."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert, filled
from symtile.language.operators import umulhi
from symtile.language.promotion import at_least_float32, common_dtype, promote
from symtile.language.shapes import common_shape
from symtile.language.tiles import Value, describe, elementwise, method, numeric, tensor

__all__ = [
    "abs",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sigmoid",
    "sin",
    "sqrt",
    "sqrt_rn",
    "tanh",
    "umulhi",
]


def _floating(x: Value, name: str) -> tensor:
    value = numeric(x, f"the operand of {name}")
    if not value.dtype.is_floating():
        raise KernelError(f"{name} needs floats, not {describe(x)}; convert with .to(sl.float32)")
    return value


def _widened(value: tensor) -> tensor:
    return convert(value, at_least_float32(value.dtype))


def _apply(name: str, x: Value) -> tensor:
    value = _floating(x, name)
    return convert(elementwise(f"math.{name}", _widened(value)), value.dtype)


@method
def exp(x: Value) -> tensor:
    """e to the power `x`."""
    return _apply("exp", x)


@method
def exp2(x: Value) -> tensor:
    """2 to the power `x`."""
    return _apply("exp2", x)


@method
def log(x: Value) -> tensor:
    """The natural logarithm."""
    return _apply("log", x)


@method
def log2(x: Value) -> tensor:
    """The logarithm to base 2."""
    return _apply("log2", x)


@method
def sin(x: Value) -> tensor:
    """The sine."""
    return _apply("sin", x)


@method
def cos(x: Value) -> tensor:
    """The cosine."""
    return _apply("cos", x)


@method
def erf(x: Value) -> tensor:
    """The error function."""
    return _apply("erf", x)


@method
def tanh(x: Value) -> tensor:
    """The hyperbolic tangent."""
    return _apply("tanh", x)


@method
def sqrt(x: Value) -> tensor:
    """The square root."""
    return _apply("sqrt", x)


@method
def rsqrt(x: Value) -> tensor:
    """One over the square root."""
    return _apply("rsqrt", x)


@method
def floor(x: Value) -> tensor:
    """Rounds down."""
    return _apply("floor", x)


@method
def ceil(x: Value) -> tensor:
    """Rounds up."""
    return _apply("ceil", x)


@method
def sqrt_rn(x: Value) -> tensor:
    """The same as `sqrt`, which is correctly rounded."""
    return sqrt(x)


@method
def sigmoid(x: Value) -> tensor:
    """`1 / (1 + exp(-x))`."""
    value = _floating(x, "sigmoid")
    return convert(1 / (1 + exp(-_widened(value))), value.dtype)


@method
def abs(x: Value) -> tensor:
    """The magnitude of a float or an integer."""
    value = numeric(x, "the operand of abs")
    if value.dtype.is_fp8():
        return convert(elementwise("math.absf", _widened(value)), value.dtype)
    if value.dtype.is_int_unsigned():
        return value
    return elementwise("math.absf" if value.dtype.is_floating() else "math.absi", value)


def fdiv(x: Value, y: Value, ieee_rounding: bool = False) -> tensor:
    """`x / y` in the operands' float type, correctly rounded."""
    dtype = common_dtype(x, y)
    if not dtype.is_floating():
        raise KernelError(f"fdiv needs floats, not {dtype}")
    return convert(convert(x, dtype) / convert(y, dtype), dtype)


def div_rn(x: Value, y: Value) -> tensor:
    """The same as `fdiv`."""
    return fdiv(x, y)


def fma(x: Value, y: Value, z: Value) -> tensor:
    """`x * y + z`, rounded once."""
    first = max((x, y, z), key=lambda value: isinstance(value, tensor))
    dtype: dtypes.dtype = common_dtype(first, x)
    for value in (y, z):
        dtype = promote(dtype, common_dtype(first, value))
    if not dtype.is_floating():
        raise KernelError(f"fma needs floats, not {dtype}")
    wide, shape = at_least_float32(dtype), common_shape(x, y, z)
    return convert(
        elementwise("math.fma", *(filled(each, wide, shape) for each in (x, y, z))), dtype
    )
