"""`histogram`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def count(x, out, n, N: sl.constexpr, BINS: sl.constexpr):
    at = sl.arange(0, N)
    mask = None if n is None else at < n
    sl.store(out + sl.arange(0, BINS), sl.load(x + at).histogram(BINS, mask))


@pytest.mark.parametrize(
    ("size", "bins", "dtype", "n"),
    [
        (1, 1, "int32", None),
        (64, 8, "int64", 50),
        (16, 512, "int8", None),
        (512, 256, "uint8", None),
        (8192, 4, "int32", 8000),
    ],
)
def test_counts_skip_what_is_masked_or_outside(run, rng, size, bins, dtype, n):
    x, out = rng.integers(-2, bins + 2, size).astype(dtype), np.zeros(bins, "int32")
    if dtype == "int64":
        x[::3] += 2**32
    run(count, x, out, n, N=size, BINS=bins)
    kept = x[:n].astype("int64")
    assert_array_equal(out, np.bincount(kept[(kept >= 0) & (kept < bins)], minlength=bins))


@pytest.mark.parametrize(
    ("dtype", "bins", "cause"), [("float32", 4, "must be an integer"), ("int32", 6, "power of two")]
)
def test_mistakes(dtype, bins, cause):
    with pytest.raises(st.CompileError, match=cause):
        count.compile(st.pointer(dtype), st.pointer("int32"), 3, N=8, BINS=bins, target="cpu")
