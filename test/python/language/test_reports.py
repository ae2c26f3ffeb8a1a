"""Printing and asserting."""

import numpy as np
import pytest

import symtile as st
import symtile.language as sl


def printed(capfd):
    """Each line without the block that printed it."""
    return sorted(line.partition(") ")[2] for line in capfd.readouterr().out.splitlines())


def test_printing_scalars(run, capfd):
    @st.jit
    def kernel(n, x):
        sl.device_print('a "{brace}" é %s\\')
        print("n", n, "x", x, n.to(sl.uint8), n < 0)
        sl.device_print("bits: ", n, hex=True)

    run(kernel, -3, 1.5)
    assert printed(capfd) == ['a "{brace}" é %s\\', "bits: 0xfffffffd", "n: -3 x 1.5 253 1"]


def test_printing_a_tile_gives_a_line_for_each_element(run, capfd):
    @st.jit
    def kernel():
        at = sl.arange(0, 2)[:, None] * 10 + sl.arange(0, 4)
        sl.device_print("at", at.to(sl.float16) + 0.5)

    run(kernel)
    assert printed(capfd) == [
        f"idx ({i}, {j}) at: {i * 10 + j}.5" for i in (0, 1) for j in range(4)
    ]


def test_static_print_shows_each_line_once(capsys):
    @st.jit
    def kernel(n, SIDE: sl.constexpr):
        total = 0
        for _ in range(n):
            total += sl.zeros((SIDE,), sl.float16)
            sl.static_print("total", total, SIDE)

    kernel.compile(5, SIDE=4, target="cpu")
    assert capsys.readouterr().out == "total fp16[4] 4\n"


def test_a_failed_assertion_stops_the_block_and_names_its_line(target):
    @st.jit
    def kernel(out, limit):
        at = sl.arange(0, 256)
        sl.device_assert(at < 0, "masked off", mask=at < 0)
        assert at < limit, "past the {limit}"
        sl.store(out + at, limit)

    out = st.to_device(np.zeros(256, "int32"))
    kernel[(1,)](out, 257)
    st.synchronize()
    with pytest.raises(st.CheckError, match="past the {limit}") as caught:
        kernel[(1,)](out, 255)
        st.synchronize()
    assert f"test_reports.py:{kernel.fn.__code__.co_firstlineno + 4}" in str(caught.value)
    assert (out.numpy() == 257).all()


def test_a_run_time_step_of_zero_is_an_error(run):
    @st.jit
    def kernel(out, step):
        for i in range(0, 4, step):
            sl.store(out, i)

    with pytest.raises(st.CheckError, match="step must not be zero"):
        run(kernel, np.zeros(1, "int32"), 0)


def test_require_reports_the_failing_element_and_carries_on(target):
    @st.jit
    def kernel(ids, out, limit):
        tokens = sl.arange(0, 64)[:, None]
        chosen = sl.load(ids + tokens * 2 + sl.arange(0, 2))
        sl.require(chosen < limit, "token {} has id {}, not below {}", tokens, chosen, limit)
        sl.store(out, 1)

    ids, out = np.zeros((64, 2), "int64"), st.to_device(np.zeros(1, "int32"))
    ids[41, 1] = 2**32 + 1
    with pytest.raises(st.UsageError, match="token 41 has id 4294967297, not below 4"):
        kernel[(1,)](st.to_device(ids), out, 4)
        st.synchronize()
    assert out.numpy()[0] == 1
