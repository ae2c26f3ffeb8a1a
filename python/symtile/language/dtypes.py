"""The types of a kernel's values."""

import math
from typing import Any, Literal

from symtile.language.builder import KernelError
from symtile.specialization import Memory

Kind = Literal["bool", "unsigned", "signed", "float", "pointer"]
Shape = tuple[int, ...]


class dtype:
    """The type of a scalar, or of a tile's elements."""

    def __init__(self, name: str, ir_type: str, kind: Kind, bits: int, mantissa: int = 0) -> None:
        self.name = name
        self.ir_type = ir_type
        self.kind = kind
        self.primitive_bitwidth = bits
        self.int_bitwidth = bits
        self.fp_mantissa_width = mantissa
        self.itemsize = max(bits // 8, 1)

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def scalar(self) -> "dtype":
        return self

    def is_bool(self) -> bool:
        return self.kind == "bool"

    def is_int(self) -> bool:
        return self.kind in ("bool", "unsigned", "signed")

    def is_int_signed(self) -> bool:
        return self.kind == "signed"

    def is_int_unsigned(self) -> bool:
        return self.kind in ("bool", "unsigned")

    def is_floating(self) -> bool:
        return self.kind == "float"

    def is_standard_floating(self) -> bool:
        return self.kind == "float" and self.primitive_bitwidth > 8

    def is_fp8(self) -> bool:
        return self.kind == "float" and self.primitive_bitwidth == 8

    def is_ptr(self) -> bool:
        return self.kind == "pointer"

    def is_block(self) -> bool:
        return False

    def is_fp8e4b15(self) -> bool:
        return False

    @property
    def exponent_bias(self) -> int:
        if not self.is_floating():
            raise KernelError(f"{self} has no exponent")
        exponent_bits = self.primitive_bitwidth - 1 - self.fp_mantissa_width
        return (1 << (exponent_bits - 1)) - (not self.ir_type.endswith("FNUZ"))

    def get_int_min_value(self) -> int:
        return -(1 << (self.int_bitwidth - 1)) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def holds(self, value: int) -> bool:
        return self.get_int_min_value() <= value <= self.get_int_max_value()

    def __getattr__(self, name: str) -> Any:
        if name in _TESTS:
            return _Is(self == _TESTS[name])
        raise AttributeError(f"a dtype has no attribute '{name}'")


class _Is:
    """The method behind `is_fp16()`, `is_int32()` and the like."""

    def __init__(self, answer: bool) -> None:
        self._answer = answer

    def __call__(self) -> bool:
        return self._answer


class pointer_type(dtype):
    """The address of an element. Which memory it is in takes no part in comparisons."""

    def __init__(
        self,
        element_ty: dtype,
        address_space: int = 1,
        const: bool = False,
        *,
        memory: Memory = "local",
    ) -> None:
        if not isinstance(element_ty, dtype) or element_ty.is_ptr():
            raise KernelError(
                f"a pointer's element is a number type, not {element_ty!r}; "
                "keep addresses in memory as int64"
            )
        self.element_ty = element_ty
        self.memory = memory
        self.stored = int8 if element_ty.is_bool() else element_ty
        """What memory holds: a bool takes a byte."""
        suffix = "" if memory == "local" else f", {memory}"
        ir_type = f"!symtile.ptr<{self.stored.ir_type}{suffix}>"
        super().__init__(f"pointer<{element_ty}>", ir_type, "pointer", 64)


class block_type:
    """The type of a tile."""

    def __init__(self, element_ty: dtype, shape: Shape) -> None:
        self.element_ty = self.scalar = element_ty
        self.shape = tuple(shape)
        self.numel = math.prod(shape)

    def __repr__(self) -> str:
        return f"{self.element_ty}{list(self.shape)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, block_type) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def is_block(self) -> bool:
        return True

    def is_ptr(self) -> bool:
        return False


int1 = dtype("int1", "i1", "bool", 1)
int8 = dtype("int8", "i8", "signed", 8)
int16 = dtype("int16", "i16", "signed", 16)
int32 = dtype("int32", "i32", "signed", 32)
int64 = dtype("int64", "i64", "signed", 64)
uint8 = dtype("uint8", "i8", "unsigned", 8)
uint16 = dtype("uint16", "i16", "unsigned", 16)
uint32 = dtype("uint32", "i32", "unsigned", 32)
uint64 = dtype("uint64", "i64", "unsigned", 64)
float8e4nv = dtype("fp8e4nv", "f8E4M3FN", "float", 8, 3)
float8e4b8 = dtype("fp8e4b8", "f8E4M3FNUZ", "float", 8, 3)
float8e5 = dtype("fp8e5", "f8E5M2", "float", 8, 2)
float8e5b16 = dtype("fp8e5b16", "f8E5M2FNUZ", "float", 8, 2)
float16 = dtype("fp16", "f16", "float", 16, 10)
bfloat16 = dtype("bf16", "bf16", "float", 16, 7)
float32 = dtype("fp32", "f32", "float", 32, 23)
float64 = dtype("fp64", "f64", "float", 64, 52)

BY_NUMPY_NAME = {
    "bool": int1,
    **{each.name: each for each in (int8, int16, int32, int64, uint8, uint16, uint32, uint64)},
    "float8_e4m3fn": float8e4nv,
    "float8_e4m3fnuz": float8e4b8,
    "float8_e5m2": float8e5,
    "float8_e5m2fnuz": float8e5b16,
    "float16": float16,
    "bfloat16": bfloat16,
    "float32": float32,
    "float64": float64,
}
_TESTS = {f"is_{each.name}": each for each in BY_NUMPY_NAME.values()}


def integer_type(bits: int, signed: bool) -> dtype:
    return int1 if bits == 1 else BY_NUMPY_NAME[f"{'' if signed else 'u'}int{bits}"]


def ir_type_of(element: dtype, shape: Shape) -> str:
    if not shape:
        return element.ir_type
    return f"tensor<{'x'.join(map(str, shape))}x{element.ir_type}>"
