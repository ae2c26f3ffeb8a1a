"""Block pointers and tensor descriptors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def row_sums(x, out, rows, columns, row_stride, column_stride):
    first = sl.program_id(0) * 16
    block = sl.make_block_ptr(
        x, (rows, columns), (row_stride, column_stride), (first, 0), (16, 64), order=(1, 0)
    )
    total = sl.zeros((16, 64), block.dtype.element_ty)
    for _ in range(0, columns, 64):
        total += sl.load(block, boundary_check=(0, 1))
        block = sl.advance(block, (0, 64))
    sums = sl.make_block_ptr(out, (rows,), (1,), (first,), (16,), (0,))
    sl.store(sums, sl.sum(total, 1), boundary_check=(0,))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_block_advances_through_a_ragged_array(run, rng, transposed):
    x, out = rng.integers(-99, 99, (37, 150), "int32"), np.full(48, -1, "int32")
    stored, strides = (x.T.copy(), (1, 37)) if transposed else (x, (150, 1))
    run(row_sums, stored, out, 37, 150, *strides, grid=3)
    assert_array_equal(out, [*x.sum(1), *[-1] * 11])


def test_an_aligned_block_is_loaded_in_vectors():
    array = st.pointer("int32")
    code = row_sums.compile(array, array, 64, 256, 256, 1, target="gfx942").asm["asm"]
    assert "load_dwordx4" in code
    assert "global_load_dword " not in code


@pytest.mark.parametrize(("option", "fill"), [("zero", 0), ("nan", np.nan)])
def test_padding_on_every_side(run, rng, option, fill):
    @st.jit
    def kernel(x, out, shift, PADDING: sl.constexpr):
        block = sl.make_block_ptr(x, (5, 3), (3, 1), (0, 0), (8, 8), (1, 0))
        if shift > 0:
            block = block.advance((-1, -shift))
        at = sl.arange(0, 64).reshape(8, 8)
        sl.store(out + at, sl.load(block, boundary_check=(0, 1), padding_option=PADDING))
        described = sl.make_tensor_descriptor(x, [5, 3], [3, 1], [8, 8], PADDING)
        sl.store(out + 64 + at, sl.load_tensor_descriptor(described, [-1, -shift]))

    x, out = rng.random((5, 3), "float32"), np.ones((2, 8, 8), "float32")
    run(kernel, x, out, 2, PADDING=option)
    assert_array_equal(out, [np.pad(x, ((1, 2), (2, 3)), constant_values=fill)] * 2)


def test_descriptors_store_and_add_within_bounds(run, rng):
    @st.jit
    def kernel(x, out, rows, columns):
        source = sl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [8, 16])
        result = sl.make_tensor_descriptor(out, [columns, rows], [32, 1], [16, 8])
        row = sl.program_id(0) * source.block_shape[0]
        for column in range(0, source.shape[1], 16):
            tile = source.load([row, column]).T.to(result.dtype)
            result.store([column, row], tile)
            sl.debug_barrier()
            result.atomic_add([column, row], tile)

    x, out = rng.integers(0, 99, (21, 40), "int16"), np.full((48, 32), -1, "int32")
    run(kernel, x, out, 21, 40, grid=3)
    assert_array_equal(out, np.pad(2 * x.T, ((0, 8), (0, 11)), constant_values=-1))
