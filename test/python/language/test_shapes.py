"""Broadcasting and reshaping."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def tile(source, shape):
    size = 1
    for side in shape:
        size *= side
    return sl.load(source + sl.arange(0, size)).reshape(shape)


@st.jit
def save(out, value):
    sl.store(out + sl.arange(0, value.numel), sl.ravel(value))


@pytest.mark.parametrize(
    ("left", "right", "num_warps"),
    [
        ((64, 1), (1, 32), 4),
        ((2, 1), (512,), 8),
        ((128, 1), (128, 4), 1),
        ((4, 1, 16), (8, 1), 2),
        ((2, 1, 4, 1), (1, 8, 1, 2), 4),
        ((1,), (16, 16), 4),
    ],
    ids=str,
)
def test_broadcasting(run, rng, left, right, num_warps):
    @st.jit
    def kernel(a, b, out, LEFT: sl.constexpr, RIGHT: sl.constexpr):
        x, y = tile(a, LEFT), tile(b, RIGHT)
        save(out, sl.where(x > 0, x * y, y))

    a, b = rng.integers(-99, 99, left, "int16"), rng.integers(-99, 99, right, "int64")
    expected = np.where(a > 0, a * b, b)
    out = np.zeros_like(expected)
    run(kernel, a, b, out, LEFT=left, RIGHT=right, num_warps=num_warps)
    assert_array_equal(out, expected)


def test_shape_functions(run):
    @st.jit
    def kernel(source, outs):
        x = tile(source, (4, 8))
        sl.static_assert(x[:, None].shape == (4, 1, 8))
        sl.static_assert(x[..., None].shape == (4, 8, 1))
        sl.static_assert(sl.expand_dims(x, (0, -1)).shape == (1, 4, 8, 1))
        sl.static_assert(x.type == sl.block_type(sl.int32, (4, 8)))
        save(outs[0], sl.broadcast_to(x[:, None, :], 2, 4, 2, 8))
        save(outs[1], sl.sum(sl.reshape(x, 2, 16), 0))
        save(outs[2], sl.broadcast(sl.arange(-2, 2)[:, None], x)[0] + sl.zeros_like(x))
        save(outs[3], sl.full([2, 2], sl.load(source + 5)[None].item(), sl.float32))

    x = np.arange(32, dtype="int32").reshape(4, 8)
    expected = [np.broadcast_to(x[:, None], (2, 4, 2, 8)), x.reshape(2, 16).sum(0)]
    expected += [np.arange(-2, 2).repeat(8), np.full(4, 5)]
    outs = tuple(np.zeros(each.shape, "int32") for each in expected)
    run(kernel, x, outs)
    for out, each in zip(outs, expected, strict=True):
        assert_array_equal(out, each)


@pytest.mark.parametrize("shape", [(512,), (32, 8), (4, 64, 2)], ids=str)
def test_take(run, rng, shape):
    @st.jit
    def kernel(source, outs, SHAPE: sl.constexpr):
        x = tile(source, SHAPE)
        for axis, out in enumerate(outs):
            save(out, sl.take(x, SHAPE[axis] // 2, axis) - x.take(-1, axis) * 2)

    x = rng.integers(0, 1000, shape, "int32")
    expected = [x.take(side // 2, axis) - x.take(-1, axis) * 2 for axis, side in enumerate(shape)]
    outs = tuple(np.zeros(each.size, "int32") for each in expected)
    run(kernel, x, outs, SHAPE=shape)
    for out, each in zip(outs, expected, strict=True):
        assert_array_equal(out, each.ravel())


@pytest.mark.parametrize(("dtype", "num_warps"), [("uint8", 4), ("float32", 1), ("float64", 8)])
def test_transposing_through_memory(run, rng, dtype, num_warps):
    @st.jit
    def kernel(source, out, rows, columns):
        i = sl.program_id(0) * 32 + sl.arange(0, 32)[:, None]
        j = sl.program_id(1) * 32 + sl.arange(0, 32)[None, :]
        inside = (i < rows) & (j < columns)
        sl.store(out + j * rows + i, sl.load(source + i * columns + j, inside), inside)

    x, out = rng.integers(0, 255, (48, 80)).astype(dtype), np.zeros((80, 48), dtype)
    run(kernel, x, out, 48, 80, grid=(2, 3), num_warps=num_warps)
    assert_array_equal(out, x.T)


def test_grid_of_three_dimensions(run):
    @st.jit
    def kernel(out):
        x, y, z = [sl.program_id(axis) for axis in range(3)]
        at = (x * sl.num_programs(1) + y) * sl.num_programs(2) + z
        sl.store(out + at, sl.num_programs(0) * 1000 + x * 100 + y * 10 + z)

    out = np.zeros((2, 3, 4), "int32")
    run(kernel, out, grid=out.shape)
    x, y, z = np.indices(out.shape)
    assert_array_equal(out, 2000 + x * 100 + y * 10 + z)
