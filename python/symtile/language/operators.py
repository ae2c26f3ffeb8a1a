"""Python's operators on run-time values, and choosing between values."""

import enum

from symtile.language import dtypes
from symtile.language.builder import KernelError, current
from symtile.language.casts import address_of, convert, filled, retyped, truth
from symtile.language.constants import typed
from symtile.language.pointers import common_pointer_type, is_pointer, moved
from symtile.language.promotion import at_least_float32, common_dtype, computable, matched
from symtile.language.shapes import common_shape, offsets_of, stretch, with_offsets
from symtile.language.tiles import (
    Value,
    constant,
    describe,
    elementwise,
    integral,
    method,
    numeric,
    operation,
    static_choice,
    tensor,
    to_tensor,
)

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul"}
_BITWISE = {"&": "andi", "|": "ori", "^": "xori"}
# arith's predicates for signed, unsigned and float operands. Only != holds for a NaN.
_PREDICATES = {
    "==": (0, 0, 1),
    "!=": (1, 1, 13),
    "<": (2, 6, 4),
    "<=": (3, 7, 5),
    ">": (4, 8, 2),
    ">=": (5, 9, 3),
}


class PropagateNan(enum.Enum):
    """Whether `minimum`, `maximum` and `clamp` give NaN when an operand is NaN."""

    NONE = enum.auto()
    ALL = enum.auto()


@method
def _binary(a: Value, symbol: str, b: Value) -> tensor:
    if is_pointer(a) or is_pointer(b):
        return _on_pointers(a, symbol, b)
    if symbol in _PREDICATES:
        return _compare(a, symbol, b)
    dtype = computable(common_dtype(a, b))
    if symbol in _ARITHMETIC:
        name = f"arith.{_ARITHMETIC[symbol]}{'f' if dtype.is_floating() else 'i'}"
        return elementwise(name, *matched(a, b, dtype))
    if symbol == "/":
        return elementwise("arith.divf", *matched(a, b, at_least_float32(dtype)))
    if symbol in ("//", "%"):
        if dtype.is_floating():
            return _divide_floats(symbol, *matched(a, b, at_least_float32(dtype)))
        return _divide_integers(a, symbol, b, dtype)
    if not dtype.is_int():
        raise KernelError(f"{symbol} needs integers, not {describe(a)} and {describe(b)}")
    if symbol in _BITWISE:
        return elementwise(f"arith.{_BITWISE[symbol]}", *matched(a, b, dtype))
    return _shift(a, symbol, b, dtype)


def _on_pointers(a: Value, symbol: str, b: Value) -> tensor:
    if symbol in _PREDICATES:
        a, b = (address_of(value) if is_pointer(value) else value for value in (a, b))
        return _compare(a, symbol, b)
    if symbol in ("+", "-") and not is_pointer(b):
        return moved(a, b, backward=symbol == "-")
    if symbol == "+" and not is_pointer(a):
        return moved(b, a)
    raise KernelError(
        f"{symbol} is not defined for {describe(a)} and {describe(b)}; "
        "use sl.load for what a pointer points to, or .to(sl.int64) for its address"
    )


def _compare(a: Value, symbol: str, b: Value) -> tensor:
    dtype = computable(common_dtype(typed(a), typed(b)))
    left, right = matched(a, b, dtype)
    predicate = _PREDICATES[symbol][2 if dtype.is_floating() else int(dtype.is_int_unsigned())]
    name = "arith.cmpf" if dtype.is_floating() else "arith.cmpi"
    return operation(name, [left, right], dtypes.int1, left.shape, f"predicate = {predicate} : i64")


def _divide_integers(a: Value, symbol: str, b: Value, dtype: dtypes.dtype) -> tensor:
    if isinstance(b, int) and b == 0:
        raise KernelError("integer division by zero")
    kinds = {value.dtype.kind for value in (a, b) if isinstance(value, tensor)}
    if kinds == {"signed", "unsigned"} and dtype.is_int_unsigned():
        raise KernelError(
            f"{symbol} of {a.dtype} and {b.dtype} mixes signed and unsigned; cast one of them"
        )
    if dtype.is_int_signed():
        name = "arith.floordivsi" if symbol == "//" else "symtile.mod"
    else:
        name = "arith.divui" if symbol == "//" else "arith.remui"
    return elementwise(name, *matched(a, b, dtype))


def _divide_floats(symbol: str, a: tensor, b: tensor) -> tensor:
    rest = elementwise("arith.remf", a, b)
    crossed = (rest != 0) & ((rest < 0) != (b < 0))
    if symbol == "%":
        return where(rest == 0, where(b < 0, -0.0, 0.0), where(crossed, rest + b, rest))
    # The quotient is within rounding of an integer, which flooring a / b might miss by one.
    quotient = (a - rest) / b - convert(crossed, a.dtype)
    floored = elementwise("math.floor", quotient)
    return where(quotient - floored > 0.5, floored + 1, floored)


def _shift(a: Value, symbol: str, b: Value, dtype: dtypes.dtype) -> tensor:
    if isinstance(a, tensor) and not a.dtype.is_bool():
        dtype = dtypes.integer_type(dtype.int_bitwidth, a.dtype.is_int_signed())
    if isinstance(b, int) and not 0 <= b < dtype.int_bitwidth:
        raise KernelError(f"cannot shift {dtype} by {b} bits")
    name = "shli" if symbol == "<<" else "shrsi" if dtype.is_int_signed() else "shrui"
    return elementwise(f"arith.{name}", *matched(a, b, dtype))


@method
def _unary(value: tensor, symbol: str) -> tensor:
    numeric(value, f"the operand of {symbol}")
    if symbol == "+":
        return value
    if symbol == "~":
        return integral(value, "the operand of ~") ^ constant(-1, value.dtype, value.shape)
    if value.dtype.is_floating():
        return elementwise("arith.negf", convert(value, computable(value.dtype)))
    return constant(0, value.dtype, value.shape) - value


@method
def logical_and(x: Value, y: Value) -> tensor:
    return truth(x) & truth(y)


@method
def logical_or(x: Value, y: Value) -> tensor:
    return truth(x) | truth(y)


def select(condition: tensor, x: tensor, y: tensor) -> tensor:
    """Chooses between two values of one type."""
    return operation("arith.select", [condition, x, y], x.dtype, x.shape)


def where(condition: Value, x: Value, y: Value) -> tensor:
    """`x` where the condition holds and `y` elsewhere. Both are evaluated."""
    choice = truth(numeric(condition, "where's condition"))
    shape = common_shape(choice, x, y)
    if is_pointer(x) or is_pointer(y):
        return stretch(_where_pointers(choice, x, y), shape)
    dtype = common_dtype(x, y)
    if choice.shape:
        choice = stretch(choice, shape)
    return select(choice, filled(x, dtype, shape), filled(y, dtype, shape))


def _where_pointers(choice: tensor, x: Value, y: Value) -> tensor:
    if not (is_pointer(x) and is_pointer(y)) or x.dtype != y.dtype:
        raise KernelError(f"where cannot choose between {describe(x)} and {describe(y)}")
    if x.handle == y.handle:
        return with_offsets(x, where(choice, offsets_of(x), offsets_of(y)))
    if choice.shape:
        return convert(where(choice, address_of(x), address_of(y)), x.dtype)
    dtype = common_pointer_type(x.dtype, y.dtype)
    base = select(choice, *(retyped(with_offsets(each, None), dtype) for each in (x, y)))
    base.origins = x.origins | y.origins
    if not (x.shape or y.shape):
        return base
    return with_offsets(base, where(choice, offsets_of(x), offsets_of(y)))


def extremum(which: str, x: tensor, y: tensor, propagate_nan: bool = False) -> tensor:
    """The "min" or "max" of two values of one type."""
    if x.dtype.is_floating():
        suffix = "imumf" if propagate_nan else "numf"
    else:
        suffix = "si" if x.dtype.is_int_signed() else "ui"
    return elementwise(f"arith.{which}{suffix}", x, y)


def _extremum_of(which: str, x: Value, y: Value, propagate_nan: PropagateNan) -> tensor:
    static_choice(propagate_nan, "propagate_nan", list(PropagateNan))
    dtype = computable(common_dtype(typed(x), typed(y)))
    if dtype == dtypes.bfloat16:
        dtype = dtypes.float32
    return extremum(which, *matched(x, y, dtype), propagate_nan is PropagateNan.ALL)


def minimum(x: Value, y: Value, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The smaller of each pair. By default a NaN is ignored."""
    return _extremum_of("min", x, y, propagate_nan)


def maximum(x: Value, y: Value, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The larger of each pair. By default a NaN is ignored."""
    return _extremum_of("max", x, y, propagate_nan)


def clamp(
    x: Value, min: Value, max: Value, propagate_nan: PropagateNan = PropagateNan.NONE
) -> tensor:
    """Limits each element to the range from `min` to `max`."""
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def add(x: Value, y: Value, sanitize_overflow: bool = True) -> Value:
    """`x + y`."""
    return x + y


def sub(x: Value, y: Value, sanitize_overflow: bool = True) -> Value:
    """`x - y`."""
    return x - y


def mul(x: Value, y: Value, sanitize_overflow: bool = True) -> Value:
    """`x * y`."""
    return x * y


@method
def cdiv(x: Value, div: Value) -> Value:
    """`x / div` for integers, rounded up. Constants give a constant."""
    if isinstance(x, int) and isinstance(div, int):
        return -(-x // div)
    for value in (x, div):
        if not isinstance(value, int):
            integral(value, "an operand of cdiv")
    quotient = x // div
    return quotient + convert(x % div != 0, quotient.dtype)


def umulhi(x: Value, y: Value) -> tensor:
    """The upper half of the product of two 32- or 64-bit integers, taken as unsigned."""
    dtype = common_dtype(x, y)
    if not dtype.is_int() or dtype.int_bitwidth < 32:
        raise KernelError(f"umulhi needs 32- or 64-bit integers, not {dtype}")
    a, b = matched(x, y, dtype)
    _, high = current().emit("arith.mului_extended", [a, b], [a.ir_type] * 2)
    return tensor(high, dtype, a.shape)


def swizzle2d(i: Value, j: Value, size_i: Value, size_j: Value, size_g: Value) -> Value:
    """Renumbers a row-major grid so that it runs down the columns of each `size_g` rows."""
    position = to_tensor(i * size_j + j)
    first_row = position // (size_g * size_j) * size_g
    rows = minimum(size_i - first_row, size_g)
    within = position % (size_g * size_j)
    return first_row + within % rows, within // rows
