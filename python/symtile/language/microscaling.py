"""Products of matrices in the microscaling formats, which are widened to 16 bits first."""

import math

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert, reinterpret
from symtile.language.dtypes import float32, int32, uint8
from symtile.language.matrix import dot
from symtile.language.operators import where
from symtile.language.rearranging import checked_tile, interleave, trans
from symtile.language.shapes import reshaped
from symtile.language.tiles import Value, describe, static_choice, tensor

_FORMATS = {
    "e2m1": uint8,
    "e4m3": dtypes.float8e4nv,
    "e5m2": dtypes.float8e5,
    "bf16": dtypes.bfloat16,
    "fp16": dtypes.float16,
}


def _from_e2m1(code: tensor) -> tensor:
    """Of the low four bits."""
    size = code & 7
    normal = reinterpret((size + 2 * 126) << 22, float32)
    magnitude = where(size < 2, convert(size, float32) * 0.5, normal)
    return where((code & 8) == 0, magnitude, -magnitude)


def _from_e8m0(scale: tensor) -> tensor:
    exponent = convert(reinterpret(scale, uint8), int32)
    # The smallest, 2^-127, is subnormal.
    power = reinterpret(where(exponent == 0, 1 << 22, exponent << 23), float32)
    return where(exponent == 255, math.nan, power)


def _elements(operand: tensor, format: str, along_k: bool, side: str) -> tensor:
    """The numbers in an operand whose last axis is K."""
    dtype = _FORMATS[format]
    is_bits = operand.dtype.is_int() and operand.dtype.int_bitwidth == dtype.primitive_bitwidth
    if operand.dtype != dtype and not is_bits:
        raise KernelError(f"{side} cannot be {operand.dtype} in the format {format}")
    if format != "e2m1":
        if not along_k:
            raise KernelError(f"{side}_k_pack=False is only for the format e2m1")
        return reinterpret(operand, dtype)
    pairs = convert(operand if along_k else trans(operand), int32)
    values = interleave(_from_e2m1(pairs), _from_e2m1(pairs >> 4))
    return values if along_k else trans(values)


def _scaled(values: tensor, scale: Value, side: str) -> tensor:
    if scale is None:
        return values
    is_e4m3 = checked_tile(scale, f"{side}_scale").dtype == dtypes.float8e4nv
    group = 16 if is_e4m3 else 32
    shape = (*values.shape[:-1], values.shape[-1] // group)
    if scale.shape != shape or not (is_e4m3 or scale.dtype in (uint8, dtypes.int8)):
        raise KernelError(
            f"{side}_scale needs a uint8 for each 32 elements along K, or a float8e4nv for each "
            f"16, in the shape {list(shape)}, but is {describe(scale)}"
        )
    factors = convert(scale, float32) if is_e4m3 else _from_e8m0(scale)
    groups = reshaped(convert(values, float32), (*shape, group))
    return reshaped(groups * reshaped(factors, (*shape, 1)), values.shape)


def dot_scaled(
    lhs: Value,
    lhs_scale: Value,
    lhs_format: str,
    rhs: Value,
    rhs_scale: Value,
    rhs_format: str,
    acc: Value = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Value = float32,
) -> tensor:
    """The float32 product of `[M, K]` and `[K, N]`, scaled by `[M, K / 32]` and `[N, K / 32]`.

    The scaled operands are float16 if either format is "fp16", and otherwise bfloat16.
    """
    static_choice(lhs_format, "lhs_format", list(_FORMATS))
    static_choice(rhs_format, "rhs_format", list(_FORMATS))
    static_choice(out_dtype, "out_dtype", [float32])
    dtype = dtypes.float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    left = _elements(checked_tile(lhs, "dot_scaled"), lhs_format, lhs_k_pack, "lhs")
    right = _elements(trans(checked_tile(rhs, "dot_scaled")), rhs_format, rhs_k_pack, "rhs")
    left, right = _scaled(left, lhs_scale, "lhs"), _scaled(right, rhs_scale, "rhs")
    return dot(convert(left, dtype), trans(convert(right, dtype)), acc)
