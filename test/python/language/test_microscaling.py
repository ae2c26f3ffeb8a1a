"""`dot_scaled`, against the types of ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import symtile as st
import symtile.language as sl

SIDE, DEPTH = 32, 64
TYPES = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "fp16": np.float16,
}


@st.jit
def whole(array, SHAPE: sl.constexpr):
    return array + sl.arange(0, SHAPE[0])[:, None] * SHAPE[1] + sl.arange(0, SHAPE[1])


@st.jit
def multiply(arrays, out, SHAPES: sl.constexpr, FORMATS: sl.constexpr, K_PACK: sl.constexpr):
    a, a_scale, b, b_scale = [
        None if array is None else sl.load(whole(array, shape))
        for array, shape in zip(arrays, SHAPES, strict=True)
    ]
    ones = sl.full((SIDE, SIDE), 1, sl.float32)
    c = sl.dot_scaled(a, a_scale, FORMATS[0], b, b_scale, FORMATS[1], ones, False, K_PACK, K_PACK)
    sl.store(whole(out, c.shape), c)


def operand(rng, format, scaling, k_pack):
    """What is stored of a matrix whose last axis is K, its scales, and its values."""
    stored = rng.normal(0, 3, (SIDE, DEPTH)).astype(TYPES[format])
    values, scale = stored.astype("float64"), None
    if format == "e2m1":
        bits = stored.view("uint8")
        stored = bits[:, ::2] | bits[:, 1::2] << 4 if k_pack else bits[::2] | bits[1::2] << 4
    elif format == "e5m2":
        stored = stored.view("uint8")
    if scaling == "e8m0":
        scale = rng.integers(124, 130, (SIDE, DEPTH // 32)).astype("uint8")
        scale[3, 0], scale[5, 1] = 255, 0
        values *= scale.view(ml_dtypes.float8_e8m0fnu).astype("float64").repeat(32, 1)
    elif scaling == "e4m3":
        scale = rng.uniform(0.5, 2, (SIDE, DEPTH // 16)).astype(TYPES["e4m3"])
        values *= scale.astype("float64").repeat(16, 1)
    return stored, scale, values


@pytest.mark.parametrize(
    ("formats", "scalings", "k_pack"),
    [
        (("e4m3", "e2m1"), ("e8m0", "e8m0"), True),
        (("e2m1", "e2m1"), ("e4m3", "e4m3"), False),
        (("fp16", "e5m2"), (None, "e8m0"), True),
        (("e2m1", "bf16"), ("e8m0", None), True),
    ],
    ids=str,
)
def test_formats_and_scales(run, rng, formats, scalings, k_pack):
    (a, a_scale, x), (b, b_scale, y) = (
        operand(rng, *each, k_pack) for each in zip(formats, scalings, strict=True)
    )
    arrays, out = (a, a_scale, b.T.copy(), b_scale), np.zeros((SIDE, SIDE), "float32")
    shapes = tuple(getattr(each, "shape", None) for each in arrays)
    run(multiply, arrays, out, SHAPES=shapes, FORMATS=formats, K_PACK=k_pack)
    assert_allclose(out, x @ y.T + 1, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("format", "groups", "k_pack", "cause"),
    [
        ("e3m2", 2, True, "lhs_format must be one of"),
        ("bf16", 2, True, "lhs cannot be uint8 in the format bf16"),
        ("e4m3", 4, True, r"lhs_scale needs .* in the shape \[32, 2\]"),
        ("e4m3", 2, False, "only for the format e2m1"),
    ],
)
def test_mistakes(format, groups, k_pack, cause):
    data, shapes = st.pointer("uint8"), ((SIDE, DEPTH), (SIDE, groups), (DEPTH, SIDE), None)
    with pytest.raises(st.CompileError, match=cause):
        multiply.compile((data, data, data, None), data, shapes, (format, "e4m3"), k_pack)
