"""The functions of `sl.extra.libdevice`, on ordinary and special values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtile as st
import symtile.language as sl
from symtile.language.extra import libdevice

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -3, 2.5, 1e-20, -1e-6, 89, 1e30, np.inf, -np.inf, np.nan]
UNARY = {
    **{name: getattr(np, name) for name in ("isnan", "isinf", "signbit", "trunc", "rint", "tan")},
    **{name: getattr(np, name) for name in ("expm1", "log10", "log1p", "sinh", "cosh")},
    "finitef": np.isfinite,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "exp10": lambda x: 10**x,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
}
BINARY = {
    "copysign": np.copysign,
    "fmod": np.fmod,
    "pow": np.power,
    "hypot": np.hypot,
    "atan2": np.arctan2,
}


@st.jit
def apply_all(operands, out, NAMES: sl.constexpr):
    at = sl.program_id(0) * 4 + sl.arange(0, 4)
    values = [sl.load(operand + at) for operand in operands]
    for row, name in enumerate(NAMES):
        sl.store(out + row * sl.num_programs(0) * 4 + at, getattr(libdevice, name)(*values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("functions", [UNARY, BINARY], ids=["unary", "binary"])
def test_floats(run, rng, functions, dtype):
    special = [SPECIAL] if functions is UNARY else np.meshgrid(SPECIAL, SPECIAL)
    operands = tuple(np.append(each, rng.normal(0, 2, 64)).astype(dtype) for each in special)
    out = np.zeros((len(functions), operands[0].size), dtype)
    run(apply_all, operands, out, NAMES=tuple(functions), grid=out.shape[1] // 4, num_warps=1)
    for (name, function), result in zip(functions.items(), out, strict=True):
        with np.errstate(all="ignore"):
            expected = function(*(each.astype("float64") for each in operands)).astype(dtype)
        ulps = 1000 if dtype == "float64" and name in ("pow", "exp10") else 8
        assert_allclose(result, expected, rtol=ulps * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize("bits", [32, 64])
def test_counting_bits(run, rng, bits):
    words = [0, 1, 2**bits - 1, 2 ** (bits - 1), *map(int, rng.integers(0, 2**30, 12) * 4)]
    x, out = np.array(words, f"uint{bits}").view(f"int{bits}"), np.zeros((3, 16), "int32")
    run(apply_all, (x,), out, NAMES=("popc", "clz", "ffs"), grid=4)
    expected = [(w.bit_count(), bits - w.bit_length(), (w & -w).bit_length()) for w in words]
    assert_array_equal(out.T, expected)


def test_conversions(run):
    x = np.array([0.5, 1.5, -2.5, -0.75, 3, 1e9, -7.25, 2.5], "float32")
    expected = {
        "float2int_rn": np.rint(x),
        "float2int_rz": np.trunc(x),
        "float2int_rd": np.floor(x),
        "float2int_ru": np.ceil(x),
        "llround": np.trunc(x + np.copysign(0.5, x)),
        "float_as_int": x.view("int32"),
        "float_as_uint": x.view("uint32"),
    }
    out, back = np.zeros((len(expected), 8), "int64"), np.zeros(8, "float32")
    run(apply_all, (x,), out, NAMES=tuple(expected), grid=2)
    assert_array_equal(out, list(expected.values()))
    run(apply_all, (x.view("int32"),), back, NAMES=("int_as_float",), grid=2)
    assert_array_equal(back, x)


def test_every_listed_name_can_be_imported_under_each_vendor():
    from symtile.language.extra.cuda.libdevice import rsqrt

    assert rsqrt is sl.extra.hip.libdevice.rsqrt is sl.rsqrt
    assert all(hasattr(libdevice, name) for name in libdevice.__all__)
