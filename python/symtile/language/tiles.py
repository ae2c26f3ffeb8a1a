"""Run-time values: scalars, tiles and pointers."""

import math
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, TypeAlias, TypeVar

from symtile.language import dtypes
from symtile.language.builder import KernelError, current
from symtile.language.constants import default_dtype, float_bits, is_number
from symtile.language.dtypes import Shape
from symtile.language.missing import explain_missing

Value: TypeAlias = Any
"""Whatever a kernel's expression gave: a tensor, a constant or a tuple. Callees check it."""

MAX_ELEMENTS = 1 << 20

_Function = TypeVar("_Function", bound=Callable[..., Any])
_methods: dict[str, Callable[..., Any]] = {}


def method(function: _Function) -> _Function:
    """Lets `f(x, ...)` be written `x.f(...)` too."""
    _methods[function.__name__] = function
    return function


def _operator(symbol: str, reflected: bool = False) -> Callable[["tensor", Value], "tensor"]:
    def apply(self: "tensor", other: Value) -> "tensor":
        left, right = (other, self) if reflected else (self, other)
        result: tensor = _methods["_binary"](left, symbol, right)
        return result

    return apply


def _prefix(symbol: str) -> Callable[["tensor"], "tensor"]:
    def apply(self: "tensor") -> "tensor":
        result: tensor = _methods["_unary"](self, symbol)
        return result

    return apply


class tensor:
    """A scalar or a tile, of numbers or of pointers.

    A tile of pointers is a scalar base, which `handle` names, and a tile of `offsets`.
    `origins` are the kernel's arguments in ordinary memory that a pointer comes from.
    """

    __slots__ = ("dtype", "handle", "ir_type", "offsets", "origins", "shape")

    def __init__(
        self,
        handle: str,
        dtype: dtypes.dtype,
        shape: Shape = (),
        offsets: "tensor | None" = None,
        origins: frozenset[str] = frozenset(),
    ) -> None:
        self.handle = handle
        self.dtype = dtype
        self.shape = shape
        self.offsets = offsets
        self.origins = origins
        self.ir_type = dtypes.ir_type_of(dtype, () if dtype.is_ptr() else shape)

    @property
    def type(self) -> dtypes.dtype | dtypes.block_type:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "tensor":
        result: tensor = _methods["trans"](self)
        return result

    def __repr__(self) -> str:
        return repr(self.type)

    def __bool__(self) -> bool:
        raise KernelError("this needs a value that is known at compile time")

    def __index__(self) -> int:
        raise KernelError(f"this needs a constexpr, not a run-time {self}")

    def __iter__(self) -> Any:
        raise KernelError(f"{describe(self)} cannot be unpacked or iterated; see sl.take")

    def __getitem__(self, index: Value) -> "tensor":
        result: tensor = _methods["_index"](self, index)
        return result

    def __getattr__(self, name: str) -> Any:
        if name in _methods:
            return MethodType(_methods[name], self)
        raise AttributeError(explain_missing(name) or f"a tensor has no attribute '{name}'")

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __neg__, __pos__, __invert__ = _prefix("-"), _prefix("+"), _prefix("~")
    __hash__ = object.__hash__


def describe(value: Value) -> str:
    """How an error message names a value."""
    if isinstance(value, tensor):
        return f"a tile {value}" if value.shape else f"a scalar {value}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    text = repr(value)
    return text if len(text) <= 40 else f"a {type(value).__name__}"


_OVERFLOWING = frozenset({"arith.addi", "arith.subi", "arith.muli", "arith.shli"})


def operation(
    name: str, operands: Sequence[tensor], dtype: dtypes.dtype, shape: Shape, properties: str = ""
) -> tensor:
    """Emits an op with one result."""
    # MLIR's integers have no sign, and only signed arithmetic may be widened.
    attributes = "symtile.wraps" if dtype is dtypes.uint32 and name in _OVERFLOWING else ""
    results = [dtypes.ir_type_of(dtype, shape)]
    (handle,) = current().emit(name, operands, results, properties, attributes=attributes)
    return tensor(handle, dtype, shape)


def elementwise(name: str, *operands: tensor) -> tensor:
    """Emits an op whose operands and result have one type."""
    return operation(name, operands, operands[0].dtype, operands[0].shape)


def placeholder(dtype: dtypes.dtype, shape: Shape = ()) -> tensor:
    """An argument for a new block."""
    return tensor(current().fresh_name(), dtype, shape)


def constant(value: float, dtype: dtypes.dtype, shape: Shape = ()) -> tensor:
    """A number, converted as a cast would convert it, in every element."""
    if dtype.is_fp8():
        return operation("arith.truncf", [constant(value, dtypes.float32, shape)], dtype, shape)
    if dtype.is_floating():
        text = f"0x{float_bits(value, dtype):X}"
    elif dtype.is_bool():
        text = "true" if value else "false"
    elif isinstance(value, float) and not math.isfinite(value):
        raise KernelError(f"{value} cannot be converted to {dtype}")
    else:
        half = 1 << (dtype.int_bitwidth - 1)
        text = str((int(value) + half) % (2 * half) - half)
    if shape:
        text = f"dense<{text}> : {dtypes.ir_type_of(dtype, shape)}"
    elif not dtype.is_bool():
        text += f" : {dtype.ir_type}"
    return operation("arith.constant", [], dtype, shape, f"value = {text}")


def to_tensor(value: Value) -> tensor:
    if isinstance(value, tensor):
        return value
    if not is_number(value):
        raise KernelError(f"expected a number or a tile, not {describe(value)}")
    return constant(value, default_dtype(value))


def numeric(value: Value, what: str) -> tensor:
    """The value as a tensor, which must not hold pointers."""
    if not is_number(value) and (not isinstance(value, tensor) or value.dtype.is_ptr()):
        raise KernelError(f"{what} must be a number or a tile of numbers, not {describe(value)}")
    return to_tensor(value)


def integral(value: Value, what: str) -> tensor:
    if not isinstance(value, int) and not (isinstance(value, tensor) and value.dtype.is_int()):
        raise KernelError(f"{what} must be an integer, not {describe(value)}")
    return to_tensor(value)


def static_int(value: Value, what: str) -> int:
    if isinstance(value, tensor):
        raise KernelError(
            f"{what} must be known at compile time, but is {describe(value)}; "
            "annotate the argument that it comes from with sl.constexpr"
        )
    if not isinstance(value, int):
        raise KernelError(f"{what} must be an integer, not {describe(value)}")
    return int(value)


def static_choice(value: Value, what: str, choices: Sequence[Any]) -> int:
    """The position of an option's value among those that it may have."""
    if isinstance(value, tensor) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise KernelError(f"{what} must be one of {listed}, not {describe(value)}")
    return choices.index(value)


def checked_dtype(value: Value) -> dtypes.dtype:
    if not isinstance(value, dtypes.dtype):
        raise KernelError(f"expected a dtype such as sl.float32, not {describe(value)}")
    return value


def checked_shape(sides: Value) -> Shape:
    if not isinstance(sides, tuple):
        raise KernelError(f"a shape is a tuple, not {describe(sides)}")
    shape = tuple(static_int(side, "a tile's side") for side in sides)
    for side in shape:
        if side < 1 or side & (side - 1):
            raise KernelError(
                f"a tile's side must be a power of two, not {side}; round it up and use a mask"
            )
    if math.prod(shape) > MAX_ELEMENTS:
        raise KernelError(
            f"a tile of shape {list(shape)} has more than the limit of {MAX_ELEMENTS} elements"
        )
    return shape
