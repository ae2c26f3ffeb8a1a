"""Masks, pointers and offsets."""

import ctypes
import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl

MAP_NORESERVE = 0x4000


def sparse(size):
    """Zeros that take memory only where they are touched."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    return np.frombuffer(mmap.mmap(-1, size, flags=flags), "uint8")


def before_a_guard_page(values):
    memory = sparse(2 * mmap.PAGESIZE)
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    array[:] = values
    return array


@st.jit
def masked_sum(source, out, n, FILL: sl.constexpr):
    at = sl.arange(0, 8)
    sl.store(out, sl.sum(sl.load(source + at, mask=at < n, other=FILL)))


@pytest.mark.parametrize(("fill", "total"), [(None, 6), (0.0, 6), (-1.0, 1)])
def test_masked_elements_take_the_fill_value(run, fill, total):
    out = np.zeros(1, "float32")
    run(masked_sum, np.arange(1, 9, dtype="float32"), out, 3, FILL=fill)
    assert out[0] == total


@pytest.mark.parametrize(("fill", "total"), [(0.0, 6), (-1.0, 1)])
def test_masked_addresses_are_never_read(host_target, fill, total):
    out = np.zeros(1, "float32")
    masked_sum[(1,)](before_a_guard_page(np.array([1, 2, 3], "float32")), out, 3, FILL=fill)
    st.synchronize()
    assert out[0] == total


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int64"])
def test_masked_copy_of_every_length(run, dtype):
    @st.jit
    def kernel(source, out, n):
        at = sl.multiple_of(sl.program_id(0) * 512, 512) + sl.max_contiguous(sl.arange(0, 512), 4)
        sl.assume(n >= 0)
        x = sl.load(source + at, at < n, cache_modifier=".cg", eviction_policy="evict_first")
        sl.store(out + at, x, at < n, cache_modifier=".cs")

    source = (np.arange(1024) % 250 + 1).astype(dtype)
    for n in (0, 15, 16, 513, 1008, 1023):
        out = np.zeros_like(source)
        run(kernel, source, out, n, grid=2)
        assert_array_equal(out, source * (np.arange(1024) < n))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("n", [496, 498, 499])
def test_narrow_fill_values_with_masks_that_cut_words_or_not(run, dtype, n):
    @st.jit
    def kernel(source, out, n):
        at = sl.arange(0, 4096)
        sl.store(out + at, sl.load(source + at, at < n, at % 7))

    at, out = np.arange(4096), np.zeros(4096, dtype)
    run(kernel, (at % 100 + 10).astype(dtype), out, n)
    assert_array_equal(out, np.where(at < n, at % 100 + 10, at % 7))


def test_scalar_accesses_and_tiles_of_fill_values(run):
    @st.jit
    def kernel(source, out, yes, no):
        sl.store(out, sl.load(source + 2, mask=yes, other=-1))
        sl.store(out + 1, sl.load(source + 2, mask=no, other=-1))
        sl.store(out + 2, 7, mask=no)
        sl.store(out + 3, sl.load(source + 3, volatile=True), mask=yes)
        at = sl.arange(0, 4)
        sl.store(out + 4 + at, sl.load(source + 3 - at, mask=at % 2 == 0, other=-at))
        sl.store(out + 8 + at, sl.load(source + 1, mask=at < 2))

    out = np.full(12, 99, "int32")
    run(kernel, np.array([10, 11, 12, 13], "int32"), out, True, False)
    assert out.tolist() == [12, -1, 99, 13, 13, -1, 11, -3, 11, 11, 0, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64"])
def test_gather_and_scatter_with_each_index_type(run, rng, dtype):
    @st.jit
    def kernel(source, indices, gathered, scattered, middle):
        at = sl.arange(0, 256)
        index = sl.load(indices + at)
        sl.store(gathered + at, sl.load(source + middle + index))
        sl.store(index + (scattered + middle), sl.load(source + at))

    middle = 128 if dtype.startswith("int") else 0
    order, source = rng.permutation(256), rng.standard_normal(256).astype("float32")
    gathered, scattered = np.zeros((2, 256), "float32")
    run(kernel, source, (order - middle).astype(dtype), gathered, scattered, middle)
    assert_array_equal(gathered, source[order])
    assert_array_equal(scattered[order], source)


def test_a_block_reads_what_it_stored(run):
    @st.jit
    def kernel(data, rounds):
        at = sl.arange(0, 512)
        for _ in range(rounds):
            sl.store(data + at, sl.load(data + (511 - at)) + at)

    data = np.arange(512, dtype="int32") ** 2
    expected = data.copy()
    for _ in range(3):
        expected = expected[::-1] + np.arange(512)
    run(kernel, data, 3)
    assert_array_equal(data, expected)


def test_debug_barrier_orders_arguments_that_overlap(target):
    @st.jit
    def kernel(data, alias, out):
        at = sl.arange(0, 512)
        sl.store(data + at, at)
        sl.debug_barrier()
        sl.store(out + at, sl.load(alias + (511 - at)))

    data, out = st.to_device(np.zeros(512, "int32")), st.empty(512, "int32")
    kernel[(1,)](data, data, out)
    assert_array_equal(out.numpy(), np.arange(512)[::-1])


def test_choosing_between_pointers(run):
    @st.jit
    def kernel(a, b, out, first):
        at = sl.arange(0, 8)
        sl.store(out + at, sl.load(sl.where(at % 2 == 0, a + at, b + 7 - at)))
        sl.store(out + 8 + at, sl.load(sl.where(at < 4, a + at, a)))
        sl.store(out + 16 + at, sl.load(sl.where(first, a + at, b + at // 2)))
        sl.store(out + 24 + at, (a + at < a + 3) & (a != b))

    at = np.arange(8)
    a, b, out = at + 100, at + 200, np.zeros((4, 8), "int64")
    run(kernel, a, b, out, False)
    expected = [np.where(at % 2, b[::-1], a), np.where(at < 4, a, 100), b[at // 2], at < 3]
    assert_array_equal(out, expected)


def test_a_table_of_pointers(target):
    @st.jit
    def write_table(table, arrays):
        for index, array in enumerate(arrays):
            sl.store(table + index, array.to(sl.int64))

    @st.jit
    def read_through(table, out):
        rows, at = sl.arange(0, 2), sl.arange(0, 8)
        pointers = sl.load(table + rows).to(sl.pointer_type(sl.float32))
        sl.store(out + rows[:, None] * 8 + at, sl.load(pointers[:, None] + at))
        sl.store(out + 16 + at, sl.load(sl.load(table + 1).to(out.dtype) + at))

    values = np.arange(16, dtype="float32").reshape(2, 8)
    arrays = tuple(st.to_device(row) for row in values)
    table, out = st.empty(2, "int64"), st.empty((3, 8), "float32")
    write_table[(1,)](table, arrays)
    read_through[(1,)](table, out)
    assert_array_equal(out.numpy(), values[[0, 1, 1]])


def test_pointers_cast_to_another_element(run):
    @st.jit
    def kernel(data, words, halves):
        at, as_words = sl.arange(0, 8), sl.pointer_type(sl.uint32)
        sl.store(words + at, sl.load(data.to(as_words) + at))
        sl.store(words + 8 + at, sl.load((data + 1 + (4 * at + 3)).to(as_words)))
        sl.store(halves + at, sl.load((data.to(as_words) + at).to(halves.dtype) + 1))

    data = np.arange(64, dtype="uint8")
    words, halves = np.zeros((2, 8), "uint32"), np.zeros(8, "uint16")
    run(kernel, data, words, halves)
    assert_array_equal(words, [data.view("uint32")[:8], data.view("uint32")[1:9]])
    assert_array_equal(halves, data.view("uint16")[1:16:2])


def test_row_index_times_stride_passes_two_to_the_31(host_target):
    @st.jit
    def kernel(table, indices, out, stride):
        rows, at = sl.arange(0, 2)[:, None], sl.arange(0, 4096)[None, :]
        sl.store(out + rows * 4096 + at, sl.load(table + sl.load(indices + rows) * stride + at))

    table, out = sparse(524_289 * 4096).reshape(-1, 4096), np.zeros((2, 4096), "uint8")
    table[0], table[524_288] = 1, 7
    kernel[(1,)](table, np.array([0, 524_288], "int32"), out, 4096)
    st.synchronize()
    assert_array_equal(out, table[[0, 524_288]])


def test_an_offset_product_that_does_not_fit_32_bits(host_target):
    @st.jit
    def kernel(data, stride):
        sl.store(data + sl.program_id(0) * stride, sl.program_id(0) + 1)

    data = sparse(2**31 + 1)
    kernel[(3,)](data, 2**30)
    st.synchronize()
    assert data[:: 2**30].tolist() == [1, 2, 3]


@st.jit
def through_a_masked_tile(data, stride, n):
    at = sl.program_id(0) * stride + sl.arange(0, 4)
    sl.store(data + at, 1, mask=at < n)


@st.jit
def through_a_carried_offset(data, stride, n):
    at = sl.arange(0, 4)
    for _ in range(4):
        sl.store(data + at, 1, mask=at < n)
        at += stride


@st.jit
def through_the_bounds_of_a_loop(data, stride, n):
    first = sl.program_id(0) * stride
    for at in range(first, first + 4):
        sl.store(data + at, 1, mask=at < n)


@st.jit
def through_the_bounds_of_a_strided_loop(data, stride, n):
    first = sl.program_id(0) * stride
    for start in range(first, first + 4, 2):
        at = start + sl.arange(0, 2)
        sl.store(data + at, 1, mask=at < n)


@st.jit
def through_a_loop_whose_end_is_a_product(data, stride, n):
    for start in range(0, sl.num_programs(0) * stride, stride):
        at = start + sl.arange(0, 4)
        sl.store(data + at, 1, mask=at < n)


@st.jit
def through_a_downward_loop(data, stride, n):
    for start in range(3 * stride, -1, -(2**30)):
        at = start + sl.arange(0, 4)
        sl.store(data + at, 1, mask=at < n)


@st.jit
def through_a_while_loop(data, stride, n):
    start = 0
    while start < 4 * stride:
        at = start + sl.arange(0, 4)
        sl.store(data + at, 1, mask=at < n)
        start += stride


@st.jit
def through_a_carried_pointer(data, stride, n):
    pointers = data + sl.arange(0, 4)
    for row in range(4):
        sl.store(pointers, 1, mask=sl.arange(0, 4) < n - row * stride)
        pointers += sl.full((4,), stride, sl.int32)


@st.jit
def through_a_branch_and_a_division(data, stride, n):
    first = 0
    if sl.program_id(0) > 0:
        first = sl.program_id(0) * stride // 4 * 4
    at = first + sl.arange(0, 4)
    sl.store(data + sl.minimum(at, n - 1), 1)


@pytest.mark.parametrize(
    "kernel",
    [
        through_a_masked_tile,
        through_a_carried_offset,
        through_the_bounds_of_a_loop,
        through_the_bounds_of_a_strided_loop,
        through_a_loop_whose_end_is_a_product,
        through_a_downward_loop,
        through_a_while_loop,
        through_a_carried_pointer,
        through_a_branch_and_a_division,
    ],
    ids=lambda kernel: kernel.__name__,
)
def test_offsets_into_a_huge_array_never_wrap(host_target, kernel):
    # An offset that wrapped would land in the first half, and not outside the mapping.
    memory = sparse(2**31 + 3 * 2**30 + 4)
    data = memory[2**31 :]
    kernel[(4,)](data, 2**30, 3 * 2**30 + 2)
    st.synchronize()
    found = [data[start : start + 4].tolist() for start in range(0, 2**32, 2**30)]
    assert found == [[1, 1, 1, 1]] * 3 + [[1, 1, 0, 0]]
    assert not memory[0] and not memory[2**30]


def test_a_loop_near_the_limit_of_int32_ends_beside_a_huge_array(host_target):
    @st.jit
    def kernel(data, start, stop):
        count = 0
        for _ in range(start, stop, 7):
            count += 1
            assert count < 10
        sl.store(data, count)

    data = sparse(2**31 + 1)
    kernel[(1,)](data, 2**31 - 10, 2**31 - 1)
    st.synchronize()
    assert data[0] == 2


@pytest.mark.parametrize(("rows", "columns"), [(2, 8), (4, 8), (8, 16)])
def test_rows_that_share_a_loaded_shift_keep_their_own_offsets(run, rows, columns):
    @st.jit
    def kernel(out, first, shifts, copies, ROWS: sl.constexpr, COLUMNS: sl.constexpr):
        i, j = sl.arange(0, ROWS)[:, None], sl.arange(0, COLUMNS)[None, :]
        at = (i + first * 4).to(sl.int64) * COLUMNS + j
        for copy in sl.static_range(2):
            shift = sl.load(shifts + sl.full((ROWS, 1), copy, sl.int32))
            mask = (j < COLUMNS - 1) & (copy < copies)
            sl.store(out + (shift * COLUMNS + at), (i * COLUMNS + j).to(sl.float32), mask)

    out = np.zeros((9 + 2 * rows, columns), "float32")
    run(kernel, out, 2, np.array([1, 1 + rows]), 2, ROWS=rows, COLUMNS=columns)
    expected = np.arange(rows * columns).reshape(rows, columns) * (np.arange(columns) < columns - 1)
    assert_array_equal(out[9:], np.tile(expected, (2, 1)))


def test_a_guard_and_a_summed_index_do_not_wrap_beside_a_huge_array(host_target):
    @st.jit
    def kernel(data, n, STRIDE: sl.constexpr):
        block = sl.program_id(0)
        if (block + 1) * STRIDE <= n:
            sl.store(data + block * STRIDE, 1)
        sl.store(data + sl.sum(sl.full((4,), block * (STRIDE // 4), sl.int32)) + 1, 2)

    data = sparse(2**32 + 10)[2**31 :]
    kernel[(3,)](data, len(data), 2**30)
    st.synchronize()
    assert [data[at : at + 2].tolist() for at in (0, 2**30, 2**31)] == [[1, 2], [1, 2], [0, 2]]


def test_unsigned_arithmetic_still_wraps_beside_a_huge_array(host_target):
    @st.jit
    def kernel(data, key):
        at = sl.arange(0, 4)
        hashed = at.to(sl.uint32) * 2654435761
        sl.store(data + at, 1, mask=(hashed == key) | (hashed.to(sl.int32) < 0))

    data = sparse(2**31 + 1)
    kernel[(1,)](data, np.uint32(2 * 2654435761 % 2**32))
    st.synchronize()
    assert data[:4].tolist() == [0, 1, 1, 1]


def test_pointers_from_a_raw_address_move_in_64_bits(run):
    @st.jit
    def kernel(out, address, step):
        pointers = address.to(sl.pointer_type(sl.int8)) + sl.arange(0, 2)
        for _ in range(3):
            pointers += sl.full((2,), step, sl.int32)
        sl.store(out + sl.arange(0, 2), pointers.to(sl.int64) - address)

    out = np.zeros(2, np.int64)
    run(kernel, out, 2**40, 2**30)
    assert out.tolist() == [3 * 2**30, 3 * 2**30 + 1]


def test_a_read_only_array_is_read_and_never_written(host_target):
    @st.jit
    def kernel(source, destination):
        sl.store(destination, sl.load(source) + 1)

    frozen, out = np.frombuffer(bytes([7]), np.uint8), np.zeros(1, np.uint8)
    kernel[(1,)](frozen, out)
    with pytest.raises(st.CompileError, match="'destination', which is a read-only array"):
        kernel[(1,)](out, frozen)
    assert (frozen[0], out[0]) == (7, 8)
