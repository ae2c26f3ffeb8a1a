"""Matrix products."""

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert
from symtile.language.dtypes import float32, float64, int8, int32
from symtile.language.operators import where
from symtile.language.rearranging import checked_tile, coordinates
from symtile.language.shapes import take
from symtile.language.tiles import (
    Value,
    constant,
    describe,
    operation,
    static_choice,
    static_int,
    tensor,
)

_PRECISIONS = (None, "ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
# Triton's way of saying that FP8 sums never have to be widened.
_ANY_LENGTH = 2**30


def _sum_dtype(a: dtypes.dtype, b: dtypes.dtype) -> dtypes.dtype:
    if a != b and not (a.is_fp8() and b.is_fp8()):
        raise KernelError(f"dot needs operands of one type, not {a} and {b}; convert one with .to")
    if a.is_floating():
        return float64 if a == float64 else float32
    if a.is_bool() or not int32.holds(a.get_int_max_value()):
        raise KernelError(f"dot cannot multiply {a}; it sums integers in int32")
    return int32


def _is_fast(dtype: dtypes.dtype, precision: Value, allow_tf32: Value, imprecise: Value) -> bool:
    static_choice(precision, "input_precision", _PRECISIONS)
    static_choice(allow_tf32, "allow_tf32", (None, False, True))
    if precision is not None and allow_tf32 is not None:
        raise KernelError("give dot either input_precision or allow_tf32, not both")
    if dtype.is_fp8():
        return imprecise is None or static_int(imprecise, "max_num_imprecise_acc") >= _ANY_LENGTH
    return dtype == float32 and (precision == "tf32" or bool(allow_tf32))


def _product(a: tensor, b: tensor, addend: tensor, fast: bool) -> tensor:
    if len(a.shape) == 2:
        return operation("symtile.dot", [a, b, addend], addend.dtype, addend.shape, "fast" * fast)
    result = addend
    for index in range(a.shape[0]):
        one = _product(take(a, index), take(b, index), take(addend, index), fast)
        result = where(coordinates(addend.shape, 0) == index, one[None], result)
    return result


def dot(
    input: Value,
    other: Value,
    acc: Value = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: Value = float32,
) -> tensor:
    """The matrix product of two tiles, or of two batches of them, added to `acc`.

    The result has the type of `acc`. Without one it is int32 for integers, float64 for
    float64, and otherwise `out_dtype`.
    """
    a, b = checked_tile(input, "dot"), checked_tile(other, "dot")
    if len(a.shape) not in (2, 3) or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        raise KernelError(
            "dot needs shapes (M, K) and (K, N), or (B, M, K) and (B, K, N), "
            f"not {a.shape} and {b.shape}"
        )
    if a.dtype.is_ptr() or b.dtype.is_ptr():
        raise KernelError("dot multiplies numbers, not pointers; load them first")
    shape, summed = (*a.shape[:-1], b.shape[-1]), _sum_dtype(a.dtype, b.dtype)
    fast = _is_fast(a.dtype, input_precision, allow_tf32, max_num_imprecise_acc)
    if summed == int32 and a.dtype != int8:
        a, b = convert(a, int32), convert(b, int32)

    if acc is None:
        wanted = out_dtype if summed == float32 else summed
        if not isinstance(wanted, dtypes.dtype) or wanted.kind != summed.kind:
            raise KernelError(f"out_dtype must be a float type here, not {describe(wanted)}")
        return convert(_product(a, b, constant(0, summed, shape), fast), wanted)
    if not isinstance(acc, tensor) or acc.shape != shape:
        raise KernelError(f"acc must be a tile of shape {shape}, not {describe(acc)}")
    if acc.dtype.kind != summed.kind or acc.dtype.itemsize > summed.itemsize:
        raise KernelError(f"products of {a.dtype} are summed in {summed}, but acc is {acc.dtype}")
    return convert(_product(a, b, convert(acc, summed), fast), acc.dtype)
