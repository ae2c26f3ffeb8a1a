"""A block is one sequential program, whichever threads hold its elements."""

import numpy as np

import symtile as st
import symtile.language as sl


def test_a_tile_is_read_whole_before_any_of_it_is_written(run):
    @st.jit
    def kernel(counts, index):
        at = sl.load(index + sl.arange(0, 1024))
        sl.store(counts + at, sl.load(counts + at) + 1)

    counts = np.zeros(2, np.int32)
    run(kernel, counts, np.zeros(1024, np.int32))
    assert counts.tolist() == [1, 0]


def test_every_holder_of_an_element_reads_it_before_it_is_updated_in_place(target):
    @st.jit
    def kernel(source, same, out):
        value = sl.load(source)
        sl.store(same, value + 1)
        sl.store(out + sl.arange(0, 1024), value)

    word, out = st.to_device(np.array([5], np.int32)), st.empty(1024, "int32")
    kernel[1](word, word, out)
    assert (word.numpy().tolist(), set(out.numpy().tolist())) == ([6], {5})


def test_a_relaxed_atomic_sees_all_of_its_last_iteration(run):
    @st.jit
    def kernel(words, olds, turns):
        at = sl.arange(0, 1024)
        for turn in range(turns):
            old = sl.atomic_add(words + (at + 512 * turn) % 1024, 1, sem="relaxed")
            sl.store(olds + turn * 1024 + at, old)

    olds = np.zeros((3, 1024), np.int32)
    run(kernel, np.zeros(1024, np.int32), olds, 3)
    assert [set(row) for row in olds.tolist()] == [{0}, {1}, {2}]
