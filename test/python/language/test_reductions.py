"""Reductions and scans, over shapes that cross registers, lanes and waves."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import symtile as st
import symtile.language as sl

SHAPES = [
    ((1,), 4),
    ((16,), 1),
    ((2048,), 4),
    ((256,), 8),
    ((4, 8), 4),
    ((32, 64), 2),
    ((128, 2), 4),
    ((1, 64), 4),
    ((4, 16, 8), 4),
    ((2, 2, 128), 1),
]


@st.jit
def positions(shape):
    size = 1
    for side in shape:
        size *= side
    return sl.arange(0, size).reshape(shape)


@st.jit
def save(out, value):
    sl.store(out + positions(value.shape), value)


def rows_for(expected, dtype):
    return np.zeros((len(expected), max(np.size(each) for each in expected)), dtype)


def assert_rows(out, expected):
    for index, (row, each) in enumerate(zip(out, expected, strict=True)):
        assert_array_equal(row[: np.size(each)], np.ravel(each), err_msg=f"result {index}")


@pytest.mark.parametrize(("shape", "num_warps"), SHAPES, ids=str)
def test_reductions_along_each_axis(run, rng, shape, num_warps):
    @st.jit
    def kernel(source, out, stride, SHAPE: sl.constexpr):
        x = sl.load(source + positions(SHAPE))
        for axis in (None, *range(len(SHAPE))):
            centred = x - sl.min(x, axis, keep_dims=True)
            for result in (x.sum(axis), sl.argmax(x, axis), centred):
                save(out, result)
                out += stride

    x, expected = rng.integers(-20, 20, shape, "int32"), []
    for axis in (None, *range(len(shape))):
        expected += [x.sum(axis), x.argmax(axis), x - x.min(axis, keepdims=True)]
    out = rows_for(expected, "int32")
    run(kernel, x, out, out.shape[1], SHAPE=shape, num_warps=num_warps)
    assert_rows(out, expected)


@pytest.mark.parametrize(("shape", "num_warps"), SHAPES, ids=str)
def test_scans_along_each_axis(run, rng, shape, num_warps):
    @st.jit
    def kernel(source, out, SHAPE: sl.constexpr):
        x = sl.load(source + positions(SHAPE))
        for axis in sl.static_range(len(SHAPE)):
            save(out + 2 * axis * x.numel, sl.cumsum(x, axis))
            save(out + (2 * axis + 1) * x.numel, x.cumsum(axis, reverse=True))

    x, expected = rng.integers(-20, 20, shape, "int32"), []
    for axis in range(len(shape)):
        expected += [x.cumsum(axis), np.flip(np.flip(x, axis).cumsum(axis), axis)]
    out = rows_for(expected, "int32")
    run(kernel, x, out, SHAPE=shape, num_warps=num_warps)
    assert_rows(out, expected)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "uint32", "int64", "float16", bfloat16, "float64"]
)
def test_reductions_of_each_type(run, rng, dtype):
    @st.jit
    def kernel(source, out):
        x = sl.load(source + positions((4, 128)))
        sums = (sl.sum(x, 1, dtype=sl.float64), sl.cumsum(x, -1), sl.max(x, 1), sl.min(x, 0))
        for index, result in enumerate((*sums, *sl.min(x, 1, return_indices=True))):
            save(out + index * 512, result)

    x = rng.integers(-12, 12, (4, 128)).astype(dtype)
    wide = x.astype("float64")
    running = x.cumsum(1, "uint32") if dtype == "uint32" else wide.cumsum(1)
    expected = [wide.sum(1), running, wide.max(1), wide.min(0), wide.min(1), wide.argmin(1)]
    out = rows_for(expected, "float64")
    run(kernel, x, out)
    assert_rows(out, expected)


def test_narrow_floats_are_summed_in_float32(run):
    @st.jit
    def kernel(source, out):
        sl.store(out, sl.sum(sl.load(source + sl.arange(0, 1024))))

    x, out = np.full(1024, 0.25, bfloat16), np.zeros(1, "float32")
    x[:4] = 255.0, 1.0, 0.0, 1.0
    run(kernel, x, out)
    assert out[0] == 512


def test_bitwise_reductions_and_products(run, rng):
    @st.jit
    def kernel(source, out):
        x = sl.load(source + positions((8, 32)))
        save(out, sl.xor_sum(x, 1))
        save(out + 256, sl.reduce_or(x, 0))
        save(out + 512, sl.cumprod(x, 1))

    x = rng.integers(0, 1000, (8, 32), "int32") * 2 + 1
    expected = [np.bitwise_xor.reduce(x, 1), np.bitwise_or.reduce(x, 0), x.cumprod(1, "int32")]
    out = rows_for(expected, "int32")
    run(kernel, x, out)
    assert_rows(out, expected)


def test_max_and_argmax_ignore_nan(run):
    @st.jit
    def kernel(source, out):
        x = sl.load(source + sl.arange(0, 4))
        value, index = sl.max(x, 0, return_indices=True)
        for at, result in enumerate((sl.max(x), sl.argmax(x, 0), value, index, sl.argmin(x, 0))):
            sl.store(out + at, result)

    nan = np.nan
    for x, expected in [
        ([nan, 2, 5, 1], [5, 2, 5, 2, 3]),
        ([2, 5, 1, nan], [5, 1, 5, 1, 2]),
        ([nan, -np.inf, nan, nan], [-np.inf, 1, -np.inf, 1, 1]),
        ([nan] * 4, [nan, 0, nan, 0, 0]),
    ]:
        out = np.zeros(5, "float32")
        run(kernel, np.array(x, "float32"), out)
        assert_array_equal(out, expected)


def test_reduction_of_a_tuple_with_branches(run, rng):
    @st.jit
    def heaviest(key, payload, other_key, other_payload):
        if key > other_key:
            return key, payload
        return other_key, other_payload

    @st.jit
    def kernel(keys, payloads, out):
        at = positions((4, 256))
        key, payload = sl.reduce((sl.load(keys + at), sl.load(payloads + at)), 1, heaviest)
        save(out, key)
        save(out + 4, payload)

    keys = rng.permutation(1024).reshape(4, 256).astype("int16")
    payloads, out = rng.standard_normal((4, 256)), np.zeros((2, 4))
    run(kernel, keys, payloads, out)
    assert_array_equal(out, [keys.max(1), payloads[range(4), keys.argmax(1)]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_scan_keeps_the_order_of_its_operands(run, rng, axis, reverse):
    @st.jit
    def compose(scale, shift, next_scale, next_shift):
        return scale * next_scale, shift * next_scale + next_shift

    @st.jit
    def kernel(scales, shifts, out, AXIS: sl.constexpr, REVERSE: sl.constexpr):
        at = positions((16, 64))
        steps = (sl.load(scales + at), sl.load(shifts + at))
        save(out, sl.associative_scan(steps, AXIS, compose, REVERSE)[1])

    scales, shifts = rng.integers(0, 2**32, (2, 16, 64), "uint32") | 1
    out = np.zeros_like(shifts)
    run(kernel, scales, shifts, out, AXIS=axis, REVERSE=reverse)
    state = 0
    for step in range(shifts.shape[axis])[:: -1 if reverse else 1]:
        state = state * scales.take(step, axis) + shifts.take(step, axis)
        assert_array_equal(out.take(step, axis), state)


def test_softmax(run, rng):
    @st.jit
    def kernel(source, out):
        x = sl.load(source + positions((16, 32)))
        save(out, sl.softmax(x))
        save(out + 512, x.softmax(1))

    x, out = rng.uniform(90, 100, (16, 32)).astype("float32"), np.zeros((2, 16, 32), "float32")
    run(kernel, x, out)
    powers = np.exp(x.astype("float64"))
    assert_allclose(out, [powers / powers.sum(axis, keepdims=True) for axis in (0, 1)], rtol=1e-5)


def test_reductions_in_a_loop_do_not_disturb_each_other(run, rng):
    @st.jit
    def kernel(source, out, rows):
        total = sl.zeros((512,), sl.int32)
        for row in range(rows):
            x = sl.load(source + row * 512 + sl.arange(0, 512))
            if sl.sum(x) > 0:
                total += sl.cumsum(x) - sl.max(x)
        save(out, total)

    x, out = rng.integers(-9, 10, (20, 512), "int32"), np.zeros(512, "int32")
    run(kernel, x, out, 20)
    assert_array_equal(out, sum(row.cumsum() - row.max() for row in x if row.sum() > 0))
