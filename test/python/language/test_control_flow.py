"""Branches, loops and returns mean what they do in Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def record_range(out, start, stop, step):
    count = 0
    for i in range(start, stop, step):
        sl.store(out + count, i, mask=count < 16)
        count += 1
    return count


def bounds_near_the_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(0, 10), (10, 0), (3, 3), (high - 9, high), (high, high - 9), (low, low + 9)]
    return [*pairs, (low + 9, low), (low, high), (high, low), *([(-5, 6), (6, -5)] if low else [])]


def assert_ranges(out, counts, ranges):
    for row, count, expected in zip(out, counts, ranges, strict=True):
        assert row[:count].tolist() == list(expected), expected


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32"])
def test_range_with_a_run_time_step(run, dtype):
    @st.jit
    def kernel(bounds, out, counts):
        case = sl.program_id(0)
        start, stop, step = [sl.load(bounds + 3 * case + i) for i in range(3)]
        sl.store(counts + case, record_range(out + 16 * case, start, stop, step))

    info = np.iinfo(dtype)
    steps = [1, 2, 7, info.max // 3, info.max] + ([-1, -4, info.min] if info.min else [])
    ranges = [range(*pair, step) for pair in bounds_near_the_limits(dtype) for step in steps]
    ranges = [each for each in ranges if not each[16:]]
    bounds = np.array([(each.start, each.stop, each.step) for each in ranges], dtype)
    out, counts = np.zeros((len(ranges), 16), dtype), np.zeros(len(ranges), "int32")
    run(kernel, bounds, out, counts, grid=len(ranges))
    assert_ranges(out, counts, ranges)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint64"])
def test_range_with_a_constant_step(run, dtype):
    steps = (1, 2, 4, -1, -3)

    @st.jit
    def kernel(bounds, out, counts):
        start, stop = [sl.load(bounds + 2 * sl.program_id(0) + i) for i in range(2)]
        for index, step in enumerate(steps):
            case = sl.program_id(0) * len(steps) + index
            sl.store(counts + case, record_range(out + 16 * case, start, stop, step))

    pairs = [(a, b) for a, b in bounds_near_the_limits(dtype) if abs(a - b) < 16]
    ranges = [range(*pair, step) for pair in pairs for step in steps]
    out, counts = np.zeros((len(ranges), 16), dtype), np.zeros(len(ranges), "int32")
    run(kernel, np.array(pairs, dtype), out, counts, grid=len(pairs))
    assert_ranges(out, counts, ranges)


def test_range_of_constants(run):
    bounds = ((0, 5, 2), (5, 0, -2), (4, 4, 1), (2**31 - 5, 2**31 - 1, 3), (0, 2**33, 2**31))

    @st.jit
    def kernel(out, counts):
        for case, each in enumerate(bounds):
            sl.store(counts + case, record_range(out + 16 * case, *each))

    out, counts = np.zeros((5, 16), "int64"), np.zeros(5, "int32")
    run(kernel, out, counts)
    assert_ranges(out, counts, [range(*each) for each in bounds])


def test_a_grid_stride_loop(run):
    @st.jit
    def kernel(data, n):
        for start in sl.range(sl.program_id(0) * 64, n, sl.num_programs(0) * 64, num_stages=3):
            at = start + sl.arange(0, 64)
            sl.store(data + at, sl.load(data + at, at < n) + at, at < n)
        for row in range(sl.program_id(0), 7, sl.num_programs(0)):
            sl.store(data + n + row, -row)

    data = np.ones(1008, "int32")
    run(kernel, data, 1000, grid=3)
    assert data.tolist() == [*range(1, 1001), *range(0, -7, -1), 1]


@st.jit
def collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@st.jit
def nested_loops(n):
    a, b, i = 0, 1, -1
    for i in range(n):
        for j in range(i, 0, -2):
            if j % 3 == 0:
                a, b = b, (a + b) % 1000
            elif j > 4 and not i % 2:
                a += j
    else:
        b += 1
    return a * 1000 + b + i


@st.jit
def early_returns(n):
    if n < 3:
        return -1
    if n % 2 == 0:
        scale = 10
        if n % 4 == 0:
            return n
        scale += n
    elif n == 7:
        return 70
    else:
        scale = 3
    for factor in (3, 5):
        if n % factor == 0:
            return factor * scale
    return scale


@st.jit
def nested_tuples(n):
    state = (0, (n, 1))
    while state[1][0] > 0 and state[0] < 40:
        total, (left, step) = state
        state = (total + left, (left - step, step + 1))
    return state[0]


@st.jit
def reused_names(n):
    scratch = (1, 2)
    for i in range(n):
        scratch = i * 2
        n += scratch
    if n > 5:
        other = 0.5
        n += 1
    else:
        other = None  # noqa: F841
    return n


@pytest.mark.parametrize(
    "function",
    [collatz_steps, nested_loops, early_returns, nested_tuples, reused_names],
    ids=lambda function: function.__name__,
)
def test_scalar_code_agrees_with_python(run, function):
    @st.jit
    def kernel(out, FUNCTION: sl.constexpr):
        sl.store(out + sl.program_id(0), FUNCTION(sl.program_id(0) + 1))

    out = np.zeros(24, "int32")
    run(kernel, out, grid=24, FUNCTION=function)
    assert out.tolist() == [function.fn(n) for n in range(1, 25)]


def test_a_kernel_returns_early(run):
    @st.jit
    def kernel(out):
        block, at = sl.program_id(0), sl.arange(0, 128)
        if block == 0:
            return
        row = out + block * 128 + at
        if block % 2 == 1:
            sl.store(row, 1)
            if block == 3:
                return
        sl.store(row, sl.load(row) + sl.sum(at))

    out = np.zeros((4, 128), "int32")
    run(kernel, out, grid=4)
    assert_array_equal(out, np.repeat([[0], [8129], [8128], [1]], 128, 1))


def test_tiles_and_pointers_are_carried(run, rng):
    @st.jit
    def kernel(first, second, out, steps):
        at = sl.arange(0, 8)[:, None] * 32 + sl.arange(0, 32)
        reading, writing, total = first + at, second + at, 0
        for step in range(steps):
            x = sl.load(reading)
            total += x
            sl.store(writing, x * 2 + step)
            reading, writing = writing, reading
        moving = out + at
        for _ in range(2):
            sl.store(moving, total)
            moving += sl.full((8, 32), 256, sl.int64)

    first, second = rng.integers(0, 9, 256), np.zeros(256, "int64")
    x, total, out = first.copy(), 0, np.zeros((2, 256), "int64")
    run(kernel, first, second, out, 5)
    for step in range(5):
        total, x = total + x, x * 2 + step
    assert_array_equal(second, x)
    assert_array_equal(out, [total, total])


def test_a_branch_chooses_tiles_and_pointers(run):
    @st.jit
    def choose(a, b, block):
        if block == 0:
            return a + sl.arange(0, 64), 0.0
        if block == 1:
            pointer, bias = b + sl.arange(0, 64), sl.load(a + sl.arange(0, 64))
        else:
            pointer, bias = a + 63 - sl.arange(0, 64), 0.5
        return pointer, bias

    @st.jit
    def kernel(a, b, out):
        pointer, bias = choose(a, b, sl.program_id(0))
        sl.store(out + sl.program_id(0) * 64 + sl.arange(0, 64), sl.load(pointer) + bias)

    a, out = np.arange(64, dtype="float32"), np.zeros((3, 64), "float32")
    run(kernel, a, a * 100, out, grid=3)
    assert_array_equal(out, [a, a * 101, a[::-1] + 0.5])


def test_and_or_and_conditionals_skip_their_other_side(run):
    @st.jit
    def kernel(calls, out):
        block = sl.program_id(0)
        sl.store(out + block, block < 1 and sl.atomic_add(calls, 1) >= 0)
        sl.store(out + 4 + block, block < 1 or sl.atomic_add(calls + 1, 1) < 0)
        sl.store(out + 8 + block, sl.atomic_add(calls + 2, 1) >= 0 if block < 2 else False)

    calls, out = np.zeros(3, "int32"), np.zeros((3, 4), bool)
    run(kernel, calls, out, grid=4)
    assert calls.tolist() == [1, 3, 2]
    assert_array_equal(out, [[1, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0]])
