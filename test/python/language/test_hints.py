"""Promises about offsets widen accesses and leave the values alone."""

import numpy as np
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def copy_runs(source, index, keep, out, HINTS: sl.constexpr):
    at = sl.arange(0, 1024)
    picks, mask = sl.load(index + at), sl.load(keep + at)
    if "runs" in HINTS:
        picks = sl.max_contiguous(picks, 4)
    if "aligned" in HINTS:
        picks = sl.multiple_of(picks, 12)
    if "mask" in HINTS:
        mask = sl.max_constancy(mask, [4])
    sl.store(out + at, sl.load(source + picks, mask))


def test_an_access_is_a_vector_only_with_every_promise():
    def single_loads(*hints):
        arguments = map(st.pointer, ("float32", "int32", "bool", "float32"))
        code = copy_runs.compile(*arguments, hints, target="gfx942").asm["llvm"]
        return code.count("load <1 x i32>")

    assert single_loads("runs", "aligned", "mask") == 0
    assert single_loads("runs", "aligned") == single_loads("runs", "mask") == single_loads() == 4


def test_true_promises_change_no_result(run, rng):
    source, out = rng.random(4096, "float32"), np.ones(1024, "float32")
    index = (rng.integers(0, 300, (256, 1)) * 12 + np.arange(4)).astype("int32").ravel()
    keep = np.repeat(rng.random(256) < 0.7, 4)
    run(copy_runs, source, index, keep, out, HINTS=("runs", "aligned", "mask"))
    assert_array_equal(out, source[index] * keep)
