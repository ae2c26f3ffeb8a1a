"""Atomics on this rank's memory."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_integer_updates_from_many_blocks(run, rng, dtype):
    @st.jit
    def kernel(words, values, slots, n):
        at = sl.program_id(0) * 64 + sl.arange(0, 64)
        x, word, inside = sl.load(values + at), words + sl.load(slots + at), at < n
        sl.atomic_add(word, x, inside, sem="relaxed")
        sl.atomic_min(word + 64, x, inside, sem="acquire", scope="sys")
        sl.atomic_max(word + 128, x, inside, sem="release")
        sl.atomic_and(word + 192, x, inside)
        sl.atomic_or(word + 256, x, inside)
        (word + 320).atomic_xor(x, inside)

    info, n = np.iinfo(dtype), 200
    values = rng.integers(info.min, info.max, 256, dtype)
    words, slots = rng.integers(info.min, info.max, (6, 64), dtype), rng.integers(0, 64, 256)
    expected = words.copy()
    updates = [np.add, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor]
    for row, update in zip(expected, updates, strict=True):
        update.at(row, slots[:n], values[:n])
    run(kernel, words, values, slots, n, grid=4)
    assert_array_equal(words, expected)


@pytest.mark.parametrize("dtype", ["float16", bfloat16, "float32", "float64"])
def test_float_updates_from_many_blocks(run, rng, dtype):
    @st.jit
    def kernel(words, values):
        at = sl.arange(0, 32)
        x = sl.load(values + sl.program_id(0) * 32 + at)
        sl.atomic_add(words + at, x, mask=x == x)
        sl.atomic_min(words + 32 + at, x)
        sl.atomic_max(words + 64 + at, x)

    values, words = rng.integers(-8, 8, (4, 32)).astype("float64"), np.zeros((3, 32), dtype)
    values[1, 3] = np.nan
    run(kernel, words, values.astype(dtype), grid=4)
    expected = [
        np.nansum(values, 0),
        np.nanmin(values, 0).clip(max=0),
        np.nanmax(values, 0).clip(0),
    ]
    assert_array_equal(words.astype("float64"), expected)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "int64"])
def test_exchanges_return_the_old_values(run, dtype):
    @st.jit
    def kernel(words, old):
        at = sl.arange(0, 8)
        sl.store(old + at, sl.atomic_xchg(words + at, at + 100, mask=at < 5))
        sl.store(old + 8 + at, sl.atomic_cas(words + 8 + at, at // 2 * 2 + 1, 50, scope="cta"))

    at = np.arange(8)
    words, old = np.array([at + 1, at + 1], dtype), np.ones((2, 8), dtype)
    run(kernel, words, old)
    assert_array_equal(old, [np.where(at < 5, at + 1, 0), at + 1])
    assert_array_equal(words, [np.where(at < 5, at + 100, at + 1), np.where(at % 2, at + 1, 50)])


def test_each_element_updates_once_and_the_whole_block_sees_the_result(run):
    @st.jit
    def kernel(counters, tickets, pairs):
        block = sl.program_id(0)
        sl.store(tickets + block * 256 + sl.arange(0, 256), sl.atomic_add(counters, 1))
        old = sl.atomic_add(counters + 1 + sl.arange(0, 2), 1)
        at = sl.arange(0, 2)[:, None] * 128 + sl.arange(0, 128)
        sl.store(pairs + block * 256 + at, old[:, None])

    counters = np.zeros(3, "int32")
    tickets, pairs = np.zeros((6, 256), "int32"), np.zeros((6, 256), "int32")
    run(kernel, counters, tickets, pairs, grid=6)
    assert counters.tolist() == [6, 6, 6]
    for out in (tickets, pairs[:, :128], pairs[:, 128:]):
        assert (out == out[:, :1]).all()
        assert sorted(out[:, 0]) == list(range(6))


def test_a_spin_lock_guards_a_tile(run):
    @st.jit
    def kernel(lock, data):
        at = sl.arange(0, 256)
        while sl.atomic_cas(lock, 0, 1) == 1:
            pass
        sl.store(data + at, sl.load(data + at) + at)
        sl.atomic_xchg(lock, 0)

    data = np.zeros(256, "int32")
    run(kernel, np.zeros(1, "int32"), data, grid=8)
    assert_array_equal(data, np.arange(256) * 8)
