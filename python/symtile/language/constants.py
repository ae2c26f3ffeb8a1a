"""Values that are known while compiling."""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from symtile.language import dtypes
from symtile.language.builder import KernelError


class constexpr:
    """As an annotation, marks what is compiled in. As a wrapper, it acts as its value."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    def __repr__(self) -> str:
        return f"constexpr({self.value!r})"

    def __eq__(self, other: object) -> bool:
        return bool(self.value == constexpr(other).value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __neg__(self) -> "constexpr":
        return constexpr(-self.value)


def _forward(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[..., constexpr]:
    def method(self: constexpr, other: Any) -> constexpr:
        pair = (self.value, constexpr(other).value)
        return constexpr(function(*(pair[::-1] if reflected else pair)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift"):
    setattr(constexpr, f"__r{_name}__", _forward(getattr(operator, _name), True))
    setattr(constexpr, f"__{_name}__", _forward(getattr(operator, _name), False))
for _name in ("__and__", "__or__", "__xor__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(constexpr, _name, _forward(getattr(operator, _name), False))


class Typed:
    """A number that widens a narrower operand to 32 bits, which a literal does not.

    Triton makes a 32-bit scalar of a number that is assigned to a plain variable. These
    promote as that scalar would, and yet stay usable where a constant is needed.
    """


class _TypedInt(int, Typed):
    pass


class _TypedFloat(float, Typed):
    pass


def typed(value: Any) -> Any:
    if type(value) is int:
        return _TypedInt(value)
    return _TypedFloat(value) if type(value) is float else value


def untyped(value: Any) -> Any:
    if isinstance(value, Typed):
        return int(value) if isinstance(value, int) else float(value)  # type: ignore[arg-type]
    return value


def rebuild(original: tuple[Any, ...], members: list[Any]) -> tuple[Any, ...]:
    """A tuple of new members, which keeps the field names of the original."""
    return type(original)(*members) if hasattr(original, "_fields") else tuple(members)


def unwrap(value: Any) -> Any:
    """A value from outside the kernel, in the form that the language works with."""
    if isinstance(value, constexpr):
        return unwrap(value.value)
    if isinstance(value, tuple | list):
        return rebuild(tuple(value) if isinstance(value, list) else value, [*map(unwrap, value)])
    if getattr(type(value), "__module__", "") in ("numpy", "ml_dtypes") and not getattr(
        value, "ndim", 1
    ):
        return value.item()
    return value


def is_number(value: object) -> bool:
    return isinstance(value, int | float)


def default_dtype(value: float) -> dtypes.dtype:
    """The type that a Python number has when nothing else decides it."""
    if isinstance(value, bool):
        return dtypes.int1
    if isinstance(value, int):
        for candidate in (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64):
            if candidate.holds(value):
                return candidate
        raise KernelError("this integer does not fit in 64 bits")
    ordinary = not value or not math.isfinite(value) or 2.0**-126 <= abs(value) < 2.0**128
    return dtypes.float32 if ordinary else dtypes.float64


def float_bits(value: float, dtype: dtypes.dtype) -> int:
    """The encoding of the nearest value of a float type of 16 bits or more."""
    if dtype == dtypes.bfloat16:
        if math.isnan(value):
            return 0x7FC0
        wide = float_bits(value, dtypes.float32)
        return (wide + 0x7FFF + (wide >> 16 & 1)) >> 16
    layout = {16: "<e", 32: "<f", 64: "<d"}[dtype.primitive_bitwidth]
    try:
        data = struct.pack(layout, float(value))
    except OverflowError:
        data = struct.pack(layout, math.inf if value > 0 else -math.inf)
    return int.from_bytes(data, "little")
