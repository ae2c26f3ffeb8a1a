"""Conversions, against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl

FP8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, bfloat16, np.float32, np.float64]


@st.jit
def convert_to_each(source, outs, N: sl.constexpr, ROUNDING: sl.constexpr = None):
    at = sl.program_id(0) * N + sl.arange(0, N)
    values = sl.load(source + at)
    for out in outs:
        sl.store(out + at, values.to(out.dtype.element_ty, ROUNDING))


def converted(run, values, dtypes, **options):
    outs = tuple(np.zeros(len(values), dtype) for dtype in dtypes)
    run(convert_to_each, values, outs, grid=len(values) // 256, N=256, **options)
    return outs


def assert_same_floats(actual, expected):
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype("float64"), expected.astype("float64")
    assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def every_value(dtype):
    return np.arange(256, dtype="uint8").view(dtype)


@pytest.mark.parametrize("source", [np.bool_, np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_from_integers(run, rng, source):
    values = (rng.integers(-(2**63), 2**63, 256) >> rng.integers(0, 64, 256)).astype(source)
    values[:8] = 0
    for out in converted(run, values, [np.bool_, *INTEGERS, *FLOATS]):
        with np.errstate(over="ignore"):
            assert_array_equal(out, values.astype(out.dtype), err_msg=str(out.dtype))


@pytest.mark.parametrize("source", FLOATS)
def test_from_floats(run, rng, source):
    values = rng.uniform(-120, 120, 256).astype(source)
    values[:2] = [0.0, -0.0]
    for out in converted(run, values, [np.bool_, *INTEGERS, *FLOATS]):
        defined = values >= 0 if out.dtype.kind == "u" else slice(None)
        assert_array_equal(out[defined], values[defined].astype(out.dtype), err_msg=str(out.dtype))


def test_narrowing_floats_round_to_even_and_keep_special_values(run, rng):
    values = rng.integers(0, 2**32, 1024, "uint32")
    values[:512] &= 0xFFFFF000
    values = values.view("float32")
    values[:6] = [np.inf, -np.inf, np.nan, -0.0, 65520, 2.0**-25]
    for out in converted(run, values, [np.float16, bfloat16]):
        with np.errstate(over="ignore", invalid="ignore"):
            assert_same_floats(out, values.astype(out.dtype))


@pytest.mark.parametrize("source", FP8)
def test_every_fp8_value_decodes(run, source):
    values = every_value(source)
    for out in converted(run, values, FLOATS):
        assert_same_floats(out, values)


def test_the_fnuz_nan_is_not_a_negative_zero(run):
    data = np.resize(np.array([0x80, 0x7F, 0xFF, 0x00], "uint8"), 256)
    for source, expected in [(FP8[1], [np.nan, 240, -240, 0]), (FP8[0], [-0.0, np.nan, np.nan, 0])]:
        for out in converted(run, data.view(source), FLOATS):
            assert_same_floats(out[:4], np.array(expected))


@pytest.mark.parametrize("source", [*FLOATS, FP8[0]])
def test_encoding_fp8_rounds_to_even_and_saturates(run, rng, source):
    exact = np.unique(np.concatenate([every_value(each).astype("float64") for each in FP8]))
    exact = exact[np.isfinite(exact)]
    scattered = rng.standard_normal(2048) * 2.0 ** rng.integers(-20, 14, 2048)
    values = np.concatenate([[np.nan, 6e4, -6e4, -0.0], exact, (exact[1:] + exact[:-1]) / 2])
    values = np.concatenate([values, scattered])[:2048].astype("float32").astype(source)
    for out in converted(run, values, FP8):
        largest = float(ml_dtypes.finfo(out.dtype).max)
        assert_same_floats(out, values.astype("float64").clip(-largest, largest).astype(out.dtype))


def test_rounding_toward_zero(run, rng):
    values = (rng.standard_normal(1024) * 2.0 ** rng.integers(-26, 20, 1024)).astype("float32")
    for out in converted(run, values, [np.float16, bfloat16, *FP8], ROUNDING="rtz"):
        bits = np.arange(1 << 8 * out.itemsize, dtype=f"u{out.itemsize}")
        with np.errstate(invalid="ignore"):
            grid = bits.view(out.dtype).astype("float64")
        grid = np.unique(abs(grid[np.isfinite(grid)]))
        expected = grid[np.searchsorted(grid, abs(values), side="right") - 1] * np.sign(values)
        assert_array_equal(out.astype("float64"), expected, err_msg=str(out.dtype))


def test_bitcasts(run, rng):
    @st.jit
    def kernel(sources, outs):
        at = sl.arange(0, 64)
        for source, out in zip(sources, outs, strict=True):
            sl.store(out + at, sl.cast(sl.load(source + at), out.dtype.element_ty, bitcast=True))

    pairs = [("float32", "int32"), ("uint64", "float64"), (bfloat16, "float16"), ("uint8", FP8[1])]
    sources = tuple(rng.uniform(0, 200, 64).astype(source) for source, _ in pairs)
    outs = tuple(np.zeros(64, out) for _, out in pairs)
    run(kernel, sources, outs)
    assert [out.tobytes() for out in outs] == [source.tobytes() for source in sources]


def test_constants_of_every_float_type(run):
    numbers = (0.0, -0.0, 0.1, -3.0, 200.0, float("nan"))

    @st.jit
    def kernel(outs):
        for out in outs:
            for index, number in enumerate(numbers):
                sl.store(out + index, number)
                at = 8 + 2 * index + sl.arange(0, 2)
                sl.store(out + at, sl.full((2,), number, out.dtype.element_ty))

    outs = tuple(np.ones(20, dtype) for dtype in FLOATS + FP8)
    run(kernel, outs)
    for out in outs:
        assert_same_floats(out[:6], np.array(numbers).astype(out.dtype))
        assert_same_floats(out[8:], np.repeat(numbers, 2).astype(out.dtype))


def test_fp8_is_masked_selected_and_computed_with(run):
    @st.jit
    def kernel(source, chosen, squares):
        at = sl.arange(0, 128)
        x = sl.load(source + at, mask=at < 100, other=2.0)
        sl.store(chosen + at, sl.where(at % 2 == 0, x, 0.0))
        sl.store(squares + at, x * sl.abs(x))

    values = np.linspace(-8, 8, 128).astype(FP8[0])
    chosen, squares = np.ones(128, FP8[0]), np.zeros(128, "float32")
    run(kernel, values, chosen, squares)
    x = np.where(np.arange(128) < 100, values.astype("float32"), 2)
    assert_array_equal(chosen.astype("float32"), x * (np.arange(128) % 2 == 0))
    assert_array_equal(squares, x * abs(x))
