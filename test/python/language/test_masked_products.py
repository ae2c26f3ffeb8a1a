"""A product that only a masked store uses is still computed by all the lanes of a wave."""

import isa
import numpy as np
import pytest
from isa import rules
from isa.checks import AMD, edited, of_kind
from matrix_kernels import exact, small_integers
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl

DEPTH = 128
BLOCKS = [(16, 1), (32, 4), (64, 4)]
TYPES = ["float16", "int8", "float8_e4m3fn"]


@st.jit
def first_rows(a, b, out, rows, down, across, SIDE: sl.constexpr):
    """With strides that it does not know, the compiler stores straight from the product's lanes."""
    i, j, k = sl.arange(0, SIDE)[:, None], sl.arange(0, SIDE)[None, :], sl.arange(0, DEPTH)
    x, y = sl.load(a + i * DEPTH + k[None, :]), sl.load(b + j * DEPTH + k[:, None])
    sl.store(out + i * down + j * across, sl.dot(x, y), mask=i < rows)


def compiled_for(gpu, dtype, side, warps):
    pointers = st.pointer(dtype), st.pointer(dtype), st.pointer("float32")
    return first_rows.compile(*pointers, 5, 3, 7, side, num_warps=warps, target=gpu)


@pytest.mark.parametrize(("side", "warps"), BLOCKS)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_rows_that_are_kept_are_right(run, rng, dtype, side, warps):
    a, b = (small_integers(rng, (side, DEPTH), np.dtype(dtype)) for _ in range(2))
    out = np.zeros((side, side, 2), "float32")
    rows = side - 11
    run(first_rows, a, b, out, rows, 2 * side, 2, side, num_warps=warps)
    assert_array_equal(out[:rows, :, 0], exact(a, b.T)[:rows])
    assert not out[rows:].any()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("gpu", AMD)
def test_no_multiply_is_under_the_mask(gpu, dtype):
    for side, warps in BLOCKS:
        listing = isa.read(compiled_for(gpu, dtype, side, warps))
        assert rules.of_kind(listing, "multiply") and rules.of_kind(listing, "mask")
        assert not list(rules.whole_waves(listing))


@pytest.mark.parametrize("gpu", AMD)
def test_the_rule_notices_one_that_is(gpu):
    compiled = compiled_for(gpu, "float16", 16, 1)
    multiply = rules.of_kind(isa.read(compiled), "multiply")[0].text
    listing = edited(compiled, of_kind("store"), lambda _: multiply)
    assert "a multiply lacks some lanes" in "".join(rules.violations(listing))
