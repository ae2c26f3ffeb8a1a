"""Operators and elementwise functions, against NumPy."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import symtile as st
import symtile.language as sl

N = 256
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = [np.float16, bfloat16, np.float32, np.float64]


@st.jit
def store_rows(out, rows):
    for index, row in enumerate(rows):
        sl.store(out + index * N + sl.arange(0, N), row)


@st.jit
def load_row(source):
    return sl.load(source + sl.arange(0, N))


@st.jit
def comparisons(a, b):
    return a == b, a != b, a < b, a <= b, a > b, a >= b


def expected_comparisons(a, b):
    return [a == b, a != b, a < b, a <= b, a > b, a >= b]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(run, rng, dtype):
    @st.jit
    def kernel(left, right, counts, out, flags):
        a, b, by = load_row(left), load_row(right), load_row(counts)
        arithmetic = (a + b, a - b, a * b, a // b, a % b, -a, abs(a), sl.cdiv(a, b))
        bits = (a & b, a | b, a ^ b, ~a, a << by, a >> by)
        constants = (a // 8, a % 8, a // 7, a % 7, 100 - a)
        store_rows(out, (*arithmetic, *bits, *constants, min(a, b), sl.maximum(a, b)))
        store_rows(flags, comparisons(a, b))

    info = np.iinfo(dtype)
    a, b = rng.integers(info.min, info.max, (2, N), dtype, endpoint=True)
    b[:64] >>= info.bits - 4
    a[:2], b[64:70] = [info.min, info.max], a[64:70]
    b[(b == 0) | ((a == info.min) & (b == ~np.zeros_like(b)))] = 3
    by = rng.integers(0, info.bits, N).astype(dtype)
    expected = [a + b, a - b, a * b, a // b, a % b, -a, abs(a), a // b + (a % b != 0)]
    expected += [a & b, a | b, a ^ b, ~a, a << by, a >> by, a // 8, a % 8, a // 7, a % 7, 100 - a]
    expected += [np.minimum(a, b), np.maximum(a, b)]
    out, flags = np.zeros((len(expected), N), dtype), np.zeros((6, N), bool)
    run(kernel, a, b, by, out, flags)
    assert_array_equal(out, expected)
    assert_array_equal(flags, expected_comparisons(a, b))


def test_division_is_pythons_for_constants_scalars_and_tiles(run):
    @st.jit
    def kernel(left, right, out, A: sl.constexpr, B: sl.constexpr):
        for i in sl.static_range(4):
            sl.store(out + i, A[i] // B[i])
            sl.store(out + 4 + i, A[i] % B[i])
            sl.store(out + 8 + i, sl.load(left + i) // sl.load(right + i))
            sl.store(out + 12 + i, sl.load(left + i) % sl.load(right + i))
        at = sl.arange(0, 4)
        sl.store(out + 16 + at, sl.load(left + at) // sl.load(right + at))
        sl.store(out + 20 + at, sl.load(left + at) % sl.load(right + at))
        sl.store(out + 24, (sl.program_id(0) - 1) % 4)

    a, b, out = (-7, 7, -7, -1), (2, -2, -2, 4), np.zeros(25, "int32")
    run(kernel, np.array(a, "int32"), np.array(b, "int32"), out, A=a, B=b)
    assert out.tolist() == [-4, -4, 3, -1, 1, -1, -1, 3] * 3 + [3]


def test_division_is_pythons_for_scalar_arguments(run):
    @st.jit
    def kernel(out, a, b):
        sl.store(out, a // b)
        sl.store(out + 1, a % b)

    # A launch specialises on 1 and on multiples of 16.
    for a, b in (-7, 2), (7, -2), (-7, -2), (-1, 4), (1, -2), (-7, 16), (-16, 48):
        out = np.zeros(2, "int32")
        run(kernel, out, a, b)
        assert tuple(out) == divmod(a, b)


def test_dividing_by_zero_under_a_mask_does_not_trap(run):
    @st.jit
    def kernel(left, right, out):
        a, b = load_row(left), load_row(right)
        sl.store(out + sl.arange(0, N), a // b + a % b, mask=b > 0)

    a, b = np.full(N, -(2**31), "int32"), np.resize(np.array([0, -1, 4], "int32"), N)
    out = np.zeros(N, "int32")
    run(kernel, a, b, out)
    assert_array_equal(out, np.where(b > 0, -(2**29), 0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(run, rng, dtype):
    @st.jit
    def kernel(left, right, out, flags):
        a, b, everything = load_row(left), load_row(right), sl.PropagateNan.ALL
        ignoring = (sl.minimum(a, b), sl.maximum(a, b), sl.clamp(a, -1.0, 2.0))
        keeping = (sl.minimum(a, b, everything), sl.maximum(a, b, everything))
        store_rows(out, (a + b, a - b, a * b, a / b, -a, sl.abs(a), *ignoring, *keeping))
        store_rows(flags, comparisons(a, b))

    a, b = (rng.standard_normal((2, N)) * 4).astype(dtype)
    a[:5], b[:5] = [np.nan, 1, np.nan, np.inf, 3], [1, np.nan, np.nan, 2, 3]
    out, flags = np.zeros((11, N), dtype), np.zeros((6, N), bool)
    run(kernel, a, b, out, flags)
    with np.errstate(invalid="ignore"):
        expected = [a + b, a - b, a * b, a / b, -a, abs(a), np.fmin(a, b), np.fmax(a, b)]
        expected += [np.fmin(np.fmax(a, -1), 2), np.minimum(a, b), np.maximum(a, b)]
        assert_array_equal(flags, expected_comparisons(a, b))
    assert_array_equal(out.astype("float64"), np.array(expected, "float64"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_remainder_has_the_sign_of_the_divisor(run, rng, dtype):
    @st.jit
    def kernel(left, right, out):
        store_rows(out, divmod(load_row(left), load_row(right)))

    a, b = (rng.standard_normal((2, N)) * [[100], [3]]).astype(dtype)
    a[:5], b[:5] = [-6, 6, 1, 7.5, -7.5], [3, -3, 0.1, -2, 2]
    out = np.zeros((2, N), dtype)
    run(kernel, a, b, out)
    assert_array_equal(out, [a // b, a % b])
    assert_array_equal(np.signbit(out[1]), np.signbit(a % b))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), list(zip(FLOATS, [2e-3, 2e-2, 2e-6, 1e-14], strict=True))
)
def test_math_functions(run, rng, dtype, tolerance):
    @st.jit
    def kernel(anything, positive, out):
        x, p = load_row(anything), load_row(positive)
        powers = (sl.exp(x), sl.math.exp2(x), p.log(), sl.log2(p), sl.sqrt(p), sl.rsqrt(p))
        curves = (sl.sin(x), sl.cos(x), sl.erf(x), sl.math.tanh(x), sl.sigmoid(x))
        rest = (sl.floor(x), sl.ceil(x), sl.fma(x, p, 2.0), sl.fdiv(x, p), sl.sqrt_rn(p))
        for value in powers + curves + rest:
            sl.static_assert(value.dtype == x.dtype)
        store_rows(out, powers + curves + rest)

    x, p = rng.uniform(-6, 6, N).astype(dtype), rng.uniform(0.01, 50, N).astype(dtype)
    out = np.zeros((16, N), dtype)
    run(kernel, x, p, out)
    x, p = x.astype("float64"), p.astype("float64")
    expected = [np.exp(x), np.exp2(x), np.log(p), np.log2(p), np.sqrt(p), p**-0.5]
    expected += [np.sin(x), np.cos(x), list(map(math.erf, x)), np.tanh(x), 1 / (1 + np.exp(-x))]
    expected += [np.floor(x), np.ceil(x), x * p + 2, x / p, np.sqrt(p)]
    assert_allclose(out.astype("float64"), expected, rtol=tolerance, atol=tolerance)


def test_exp_keeps_its_accuracy_from_underflow_to_overflow(run, rng):
    @st.jit
    def kernel(x, out):
        at = sl.program_id(0) * N + sl.arange(0, N)
        sl.store(out + at, sl.exp(sl.load(x + at)))

    info = np.finfo("float32")
    limits = np.log([info.max, info.smallest_normal, info.smallest_subnormal])
    neighbours = (limits.view("int32")[:, None] + np.arange(-8, 9, dtype="int32")).view("float32")
    edges = [0, np.nan, np.inf, -np.inf, info.max, info.min, 1e9, -1e9, *neighbours.flat]
    x = np.array([*edges, *rng.uniform(-110, 90, 64 * N - len(edges))], "float32")
    out = np.zeros_like(x)
    run(kernel, x, out, grid=64)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype("float64")).astype("float32")
    ordinary = np.isfinite(expected) & (x != 0) & (x > -105)
    assert_array_equal(out[~ordinary], expected[~ordinary])
    np.testing.assert_array_max_ulp(out[ordinary], expected[ordinary], 4)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_umulhi(run, rng, dtype):
    @st.jit
    def kernel(left, right, out):
        store_rows(out, (sl.umulhi(load_row(left), load_row(right)),))

    info = np.iinfo(dtype)
    a, b = rng.integers(0, info.max, (2, N), dtype)
    out = np.zeros(N, dtype)
    run(kernel, a, b, out)
    assert out.tolist() == [int(x) * int(y) >> info.bits for x, y in zip(a, b, strict=True)]


def test_logic_on_tiles(run, rng):
    @st.jit
    def kernel(left, right, out):
        a, b = load_row(left), load_row(right)
        at = sl.arange(0, N)
        words = (a and b, a or b, not a, True and a, False or b, 5 <= at < 90, at % 3 and b)
        store_rows(out, (*words, a & b, a | b, a ^ b, ~a, a == b, sl.where(a, b, True)))

    a, b = rng.random((2, N)) < 0.5
    out, at = np.zeros((13, N), bool), np.arange(N)
    run(kernel, a, b, out)
    words = [a & b, a | b, ~a, a, b, (at >= 5) & (at < 90), (at % 3 != 0) & b]
    assert_array_equal(out, [*words, a & b, a | b, a ^ b, ~a, a == b, b | ~a])


def test_promotion(run):
    @st.jit
    def of(dtype):
        return sl.full((4,), 1, dtype)

    @st.jit
    def kernel(out):
        named_float, named_int = 0.5, 100
        KEPT: sl.constexpr = 0.5
        for value, dtype in (
            (of(sl.int8) + 1, sl.int8),
            (of(sl.int8) + 1000, sl.int32),
            (of(sl.int8) * named_int, sl.int32),
            (of(sl.int32) * 2**32, sl.int64),
            (of(sl.uint32) + named_int, sl.uint32),
            (of(sl.int32) + of(sl.uint32), sl.uint32),
            (of(sl.int64) + of(sl.uint32), sl.int64),
            (of(sl.int32) >> of(sl.uint32), sl.int32),
            (of(sl.int1) + 1, sl.int32),
            (of(sl.int32) + 0.5, sl.float32),
            (of(sl.int32) / of(sl.int32), sl.float32),
            (of(sl.float16) * 0.5, sl.float16),
            (of(sl.float16) * KEPT, sl.float16),
            (of(sl.float16) * (named_float * 2), sl.float32),
            (of(sl.float16) / 2, sl.float32),
            (of(sl.float16) + of(sl.int32), sl.float16),
            (of(sl.float16) + of(sl.bfloat16), sl.float32),
            (of(sl.float32) + of(sl.float64), sl.float64),
            (of(sl.float8e5) + of(sl.float8e4nv), sl.float16),
            (sl.where(of(sl.int1), of(sl.bfloat16), 0.0), sl.bfloat16),
            (sl.sum(of(sl.int8)), sl.int32),
            (sl.sum(of(sl.float16)), sl.float16),
            (sl.max(of(sl.float16)), sl.float32),
        ):
            sl.static_assert(value.dtype == dtype, f"{value.dtype} is not {dtype}")
        sl.store(out, sl.full((), 1, sl.float64) * 0.1)
        sl.store(out + 1, sl.full((), 100, sl.int8) * named_int)
        sl.store(out + 2, sl.full((), 100, sl.int8) < 200)

    out = np.zeros(3)
    run(kernel, out)
    assert out.tolist() == [0.1, 10000, 1]


def test_swizzle2d(run):
    @st.jit
    def kernel(out):
        i, j = sl.program_id(0), sl.program_id(1)
        row, column = sl.swizzle2d(i, j, sl.num_programs(0), sl.num_programs(1), 2)
        sl.store(out + row * 3 + column, i * 3 + j)

    out = np.zeros((3, 3), "int32")
    run(kernel, out, grid=(3, 3))
    assert out.tolist() == [[0, 2, 4], [1, 3, 5], [6, 7, 8]]


def test_too_long_a_shift_spoils_only_its_own_element(run):
    @st.jit
    def kernel(out, word):
        at = sl.arange(0, 1024)
        keep = (at < 32) & ((word >> at) & 1 == 1)
        sl.store(out + at, sl.sum(keep.to(sl.int32)), mask=keep)

    out = np.zeros(1024, np.int32)
    run(kernel, out, 0b1011)
    assert out.tolist() == [3, 3, 0, 3] + [0] * 1020


def test_every_thread_agrees_on_a_sum_of_products(run, rng):
    @st.jit
    def kernel(out, x, y):
        at = sl.arange(0, 32)
        sl.store(out + sl.arange(0, 256), sl.sum(sl.load(x + at) * sl.load(y + at)))

    for _ in range(8):
        out, (x, y) = np.zeros(256, np.float32), rng.standard_normal((2, 32), np.float32)
        run(kernel, out, x, y)
        assert len(set(out.tolist())) == 1
        assert abs(out[0] - x.astype(float) @ y) < 1e-4
