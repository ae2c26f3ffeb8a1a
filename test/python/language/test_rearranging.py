"""Transposing, joining, flipping, gathering and sorting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def pointers(base, shape):
    size = 1
    for side in shape:
        size *= side
    return (base + sl.arange(0, size)).reshape(shape)


@st.jit
def save(out, value):
    sl.static_assert(value.dtype == out.dtype.element_ty)
    sl.store(pointers(out, value.shape), value)


@st.jit
def applied(x, out, F: sl.constexpr, SHAPE: sl.constexpr, ARGS: sl.constexpr, OUT: sl.constexpr):
    result = F(sl.load(pointers(x, SHAPE)), *ARGS)
    sl.static_assert(result.shape == OUT)
    save(out, result)


@pytest.fixture
def check(run):
    def compare(function, x, args, expected):
        out = np.zeros(expected.shape, expected.dtype)
        run(applied, x, out, F=function, SHAPE=x.shape, ARGS=args, OUT=out.shape)
        assert_array_equal(out, expected)

    return compare


def sample(rng, shape, dtype):
    values = rng.normal(0, 40, shape)
    return (
        values > 0
        if dtype == "bool"
        else values.astype("int64" if "u" in dtype else dtype).astype(dtype)
    )


@pytest.mark.parametrize(
    ("shape", "order"),
    [((32, 64), (1, 0)), ((4, 8, 16), (2, 0, 1)), ((2, 1, 4, 8), (1, 3, 0, 2))],
    ids=str,
)
def test_permute(check, rng, shape, order):
    x = sample(rng, shape, "float16")
    check(sl.permute, x, (order,), x.transpose(order))


def test_transposes_of_pointers_and_in_loops(run, rng):
    @st.jit
    def kernel(x, out, n):
        total = sl.load(pointers(x, (32, 32)).T)
        for _ in range(n):
            total = total.T * 2 + total + sl.trans(total).trans(1, 0)
        save(out, total)

    x, out = sample(rng, (32, 32), "int32"), np.zeros((32, 32), "int32")
    run(kernel, x, out, 3)
    expected = x.T
    for _ in range(3):
        expected = 2 * (expected.T + expected)
    assert_array_equal(out, expected)


def test_a_transpose_that_the_store_undoes_moves_no_data():
    @st.jit
    def kernel(x, out):
        rows, columns = sl.arange(0, 64), sl.arange(0, 32)
        tile = sl.load(x + rows[:, None] * 32 + columns)
        sl.store(out + rows * 32 + columns[:, None], tile.T)

    compiled = kernel.compile(st.pointer("float32"), st.pointer("float32"), target="gfx942")
    assert compiled.metadata["shared_bytes"] == 0


@pytest.mark.parametrize("shape", [(4,), (16, 64)], ids=str)
def test_join_split_interleave_and_cat(run, rng, shape):
    @st.jit
    def kernel(x, joined, woven, chained, SHAPE: sl.constexpr):
        a, b = sl.load(pointers(x, (*SHAPE, 2))).split()
        save(joined, sl.join(b, a))
        save(woven, sl.interleave(a, a + b))
        save(chained, sl.cat(a, b))

    x = sample(rng, (*shape, 2), "float32")
    joined, woven, chained = (np.zeros_like(x) for _ in range(3))
    run(kernel, x, joined, woven, chained, SHAPE=shape)
    assert_array_equal(joined, x[..., ::-1])
    assert_array_equal(woven, x.cumsum(-1))
    assert_array_equal(chained.ravel(), np.moveaxis(x, -1, 0).ravel())


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((512,), None, "float32"), ((16, 8), 0, "float16"), ((2, 4, 8), 1, "bool")],
    ids=str,
)
def test_flip(check, rng, shape, axis, dtype):
    x = sample(rng, shape, dtype)
    check(sl.flip, x, (axis,), np.flip(x, axis))


@pytest.mark.parametrize(
    ("shape", "picks", "axis", "dtype"),
    [
        ((1024,), (1024,), 0, "float32"),
        ((8, 64), (8, 4), 1, "int8"),
        ((4, 16), (32, 16), 0, "float64"),
        ((2, 1), (2, 1), -1, "bool"),
    ],
    ids=str,
)
def test_gather(run, rng, shape, picks, axis, dtype):
    @st.jit
    def kernel(x, index, out, SHAPE: sl.constexpr, PICKS: sl.constexpr, AXIS: sl.constexpr):
        save(out, sl.gather(sl.load(pointers(x, SHAPE)), sl.load(pointers(index, PICKS)), AXIS))

    x, out = sample(rng, shape, dtype), np.zeros(picks, dtype)
    index = rng.integers(-shape[axis], 2 * shape[axis], picks)
    run(kernel, x, index, out, SHAPE=shape, PICKS=picks, AXIS=axis)
    assert_array_equal(out, np.take_along_axis(x, index % shape[axis], axis))


def test_gathers_in_a_loop_do_not_overwrite_each_other(run, rng):
    @st.jit
    def kernel(links, n):
        at = sl.load(pointers(links, (512,)))
        for _ in range(n):
            at = at.gather(at, 0)
        save(links, at)

    links = rng.permutation(512).astype("int32")
    expected = links.copy()
    for _ in range(3):
        expected = expected[expected]
    run(kernel, links, 3)
    assert_array_equal(links, expected)


@pytest.mark.parametrize(
    ("shape", "axis", "descending", "dtype"),
    [
        ((256,), -1, False, "float32"),
        ((4, 16), 1, True, "float16"),
        ((16, 4), 0, False, "uint8"),
        ((8,), 0, True, "int64"),
    ],
    ids=str,
)
def test_sort(check, rng, shape, axis, descending, dtype):
    x = sample(rng, shape, dtype)
    if "float" in dtype:
        x.flat[:3] = np.nan, np.inf, -np.inf
    expected = np.sort(x, axis)
    check(sl.sort, x, (axis, descending), np.flip(expected, axis) if descending else expected)


def test_topk_and_bitonic_merge(check, rng):
    x = sample(rng, (2, 32), "float32")
    check(sl.topk, x, (4,), np.sort(x)[:, :-5:-1])
    check(sl.bitonic_merge, np.hstack([np.sort(x[:, :9]), -np.sort(-x[:, 9:])]), (), np.sort(x))
