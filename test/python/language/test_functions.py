"""Arguments, constexprs, tuples, calls and outside variables."""

import collections
import math
import pickle
import types

import numpy as np
import pytest

import symtile as st
import symtile.language as sl

SCALE = sl.constexpr(3)
Pair = collections.namedtuple("Pair", ["low", "high"])


@st.jit
def scaled(x, extra=0):
    return x * SCALE + extra


@st.jit
def store_scaled(out):
    sl.store(out, scaled(2))


def test_scalar_arguments(run):
    @st.jit
    def kernel(ints, floats, small, one, large, flag, real, widened: sl.int64):
        sl.static_assert(small.dtype == sl.int32 and one.dtype == sl.int32)
        sl.static_assert(large.dtype == sl.int64 and flag.dtype == sl.int1)
        for at, value in enumerate((small, one, large, flag, widened * widened)):
            sl.store(ints + at, value)
        sl.store(floats, real)

    ints, floats = np.zeros(5, "int64"), np.zeros(1, "float32")
    run(kernel, ints, floats, -5, 1, 2**40, True, 0.25, 2**20)
    assert ints.tolist() == [-5, 1, 2**40, 1, 2**40]
    assert floats[0] == 0.25


def test_constexprs_none_and_defaults_choose_the_code(run):
    @st.jit
    def kernel(out, bias=None, MODE: "sl.constexpr" = "plain", DTYPE: sl.constexpr = sl.int32):
        x = sl.full((), 300, DTYPE)
        if bias is not None:
            x += sl.load(bias)
        if MODE in ("negate", "flip"):
            x = -x
        elif MODE != "plain":
            sl.static_assert(False)
        sl.store(out, x)

    out = np.zeros(1, "int32")
    for args, options, expected in [
        ((), {}, 300),
        ((np.array([5], "int32"),), {"MODE": "negate"}, -305),
        ((None,), {"DTYPE": sl.uint8}, 44),
    ]:
        run(kernel, out, *args, **options)
        assert out[0] == expected


def test_python_on_constants(run):
    @st.jit
    def kernel(out, N: sl.constexpr):
        HALF: sl.constexpr = N // 2
        side = st.next_power_of_2(N)
        first, *middle, last = [i * j for i in range(1, 4) for j in (1, 10) if i != 2]
        members = [0, 0]
        members[1] += last
        pair = Pair(low=HALF, high=sl.constexpr(N).value)
        results = (
            sl.sum(sl.arange(0, side) < N),
            sl.cdiv(N, 4) + st.cdiv(N, 5),
            first + len(middle) + members[1],
            pair.high - pair.low,
            2**HALF + max(N, 3, 4) + min((N, 3)) + abs(-N) + int(math.sqrt(N)),
            sum(i for i in reversed(sl.static_range(N, 0, -3))),
            N.bit_length() + (N > 5 or 100) + isinstance(N, sl.constexpr),
            out.dtype.element_ty.primitive_bitwidth + out.type.element_ty.is_int32(),
        )
        for at, value in enumerate(results):
            sl.store(out + at, value)

    out = np.zeros(8, "int32")
    run(kernel, out, N=10)
    assert out.tolist() == [10, 5, 33, 5, 58, 22, 6, 33]


def test_calls(run):
    @st.jit
    def power(x, N: sl.constexpr):
        if N == 0:
            return 1
        return x * power(x, N - 1)

    @st.jit
    def apply(function, *values, offset=0):
        return [function(value) + offset for value in values]

    @st.jit
    def kernel(out, pair):
        x, (y,) = pair
        for at, value in enumerate((power(x, N=5), scaled(y, extra=x), *apply(scaled, x, y))):
            sl.store(out + at, value)

    out = np.zeros(4, "int32")
    run(kernel, out, (2, (7,)))
    assert out.tolist() == [32, 23, 6, 21]


def test_rebinding_what_a_kernel_read_recompiles(run, monkeypatch):
    class Defaults:
        shift = 0

    bias, settings = 1, types.SimpleNamespace(shift=0)

    @st.jit
    def kernel(out):
        sl.store(out, scaled(2, bias) + settings.shift + Defaults.shift)

    def result():
        out = np.zeros(1, "int32")
        run(kernel, out)
        return out[0]

    assert result() == 7
    monkeypatch.setitem(globals(), "SCALE", 10)
    assert result() == 21
    bias = 2
    assert result() == 22
    settings.shift = 100
    assert result() == 122
    Defaults.shift = 1000
    assert result() == 1122


def test_names_outside_ascii(run):
    @st.jit
    def größe(ziel_ä):
        sl.store(ziel_ä, 1)

    out = np.zeros(1, "int32")
    run(größe, out)
    assert out[0] == 1


def test_do_not_specialize():
    @st.jit(do_not_specialize=["n"])
    def kernel(out, n):
        sl.store(out, n)

    texts = {kernel.compile(st.pointer("int32"), n, target="cpu").asm["mlir"] for n in (1, 7, 16)}
    assert len(texts) == 1


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(store_scaled)) is store_scaled


def test_misuse_from_the_host():
    with pytest.raises(st.UsageError, match=r"launch it as store_scaled\[grid\]"):
        store_scaled(np.zeros(1))
    with pytest.raises(st.UsageError, match="only inside"):
        sl.program_id(0)
    with pytest.raises(st.UsageError, match="decorates a function"):
        st.jit(3)
    with pytest.raises(st.UsageError, match="no parameter 'm'"):
        st.jit(do_not_specialize=["m"])(scaled.fn)
    with pytest.raises(st.UsageError, match="unknown dtype 'complex64'"):
        st.pointer("complex64")


def test_sizes():
    assert [st.next_power_of_2(n) for n in (0, 1, 2, 3, 1024, 1025)] == [1, 1, 2, 4, 1024, 2048]
    assert [st.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
    assert SCALE * 2 + 1 == 7
