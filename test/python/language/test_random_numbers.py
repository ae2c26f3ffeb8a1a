"""Philox, and the streams that are made from it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtile as st
import symtile.language as sl

# Random123's known answers for Philox4x32-10: counter and key, then the result.
KNOWN = [
    ([0] * 6, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 6, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@st.jit
def encrypt(words, out):
    result = sl.philox_impl(*[sl.load(words + i) for i in sl.static_range(6)])
    for i in sl.static_range(4):
        sl.store(out + i, result[i])


def reference(seed, offsets):
    a, b = offsets & 0xFFFFFFFF, offsets >> 32
    c = d = np.zeros_like(a)
    for step in range(10):
        low = (seed + step * 0x9E3779B9) % 2**32
        high = ((seed >> 32) + step * 0xBB67AE85) % 2**32
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ low, q % 2**32, (p >> 32) ^ d ^ high, p % 2**32
    return np.array([a, b, c, d], "uint32")


def test_known_answers(run):
    for words, expected in KNOWN:
        out = np.zeros(4, "uint32")
        run(encrypt, np.array(words, "uint32"), out)
        assert_array_equal(out, expected)


def test_64_bit_words_match_numpy(run, rng):
    words, out = rng.integers(1, 2**64, 6, "uint64"), np.zeros(4, "uint64")
    run(encrypt, words, out)
    # NumPy steps the counter before it uses it.
    words[0] -= 1
    assert_array_equal(out, np.random.Philox(counter=words[:4], key=words[4:]).random_raw(4))


@pytest.mark.parametrize(("seed", "first"), [(42, 7), (-3, 2**40 - 9)])
def test_streams(run, seed, first):
    @st.jit
    def kernel(seed, first, words, uniform, normal):
        at = sl.arange(0, 32)
        for out, one, four in (
            (words, sl.randint, sl.randint4x),
            (uniform, sl.rand, sl.rand4x),
            (normal, sl.randn, sl.randn4x),
        ):
            for row, values in enumerate((*four(seed, first + at), one(seed, first + at))):
                sl.store(out + row * 32 + at, values)

    words, uniform, normal = (np.zeros((5, 32), each) for each in ("uint32", "float32", "float32"))
    run(kernel, seed, first, words, uniform, normal)
    rows = [0, 1, 2, 3, 0]
    assert_array_equal(words, reference(seed, np.arange(first, first + 32, dtype="uint64"))[rows])
    folded = np.where(words >> 31, ~words, words).astype("float32")
    assert_array_equal(uniform, folded * np.float32(4.6566127342e-10))
    points = np.sqrt(-2 * np.log(uniform[[0, 2]])) * np.exp(2j * np.pi * uniform[[1, 3]])
    expected = np.stack([points.real, points.imag], 1).reshape(4, 32)
    assert_allclose(normal, expected[rows], atol=1e-5)
