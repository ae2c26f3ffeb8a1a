"""The assembly of the MoE kernels at DeepSeek-V3's shape, for every GPU."""

import pytest
from isa import rules
from isa.checks import GPUS, assert_ordered

import symtile as st
from symtile.moe.launches import Launches
from symtile.moe.memory import example
from symtile.moe.plan import make_plan
from symtile.moe.settings import native_fp8

# For each kernel, the arrays that it reads rows from and writes rows to.
ROWS = {
    "dispatch": [("x[0]", "inbox[0][0]")],
    "stage": [("y", "staged[0]")],
    "combine": [("buffers[0]", "out")],
    "route": [],
    "send_rows": [("x[0]", "target[0]")],
    "end_dispatch": [],
    "begin_combine": [],
    "sum_rows": [("buffers[0]", "out")],
    "end_combine": [],
}
ROWS_BY_MAIL = {
    "dispatch": [("x[0]", "mailbox[0][0]")],
    "finish_dispatch": [("mailbox[0][0]", "inbox[0][0]")],
    "combine_by_mail": [("y", "mailbox[0]"), ("mailbox[0]", "out")],
}
# What converts to FP8 in one instruction.
NARROWING = {
    "gfx942": "v_cvt_pk_fp8_f32",
    "gfx950": "v_cvt_pk_fp8_f32",
    "gfx1201": "v_cvt_pk_fp8_f32",
    "sm_90": "cvt.rn.satfinite.e4m3x2.f32",
}


def checked(gpu, rows, **settings):
    """Each kernel and its listing, once they have kept the memory model and moved wide words."""
    kernels = st.moe.example_kernels(gpu, **settings)
    assert kernels.keys() == rows.keys()
    # Eight values take 16 bytes, or 8 as FP8.
    allowed = {8, 16} if settings.get("quantize") else {16}
    for name, kernel in kernels.items():
        listing = assert_ordered(kernel)
        for source, destination in rows[name]:
            for access in ("load", source), ("store", destination):
                widths = rules.widths(listing, *access)
                assert widths and widths <= allowed, (name, access, widths)
        yield name, kernel, listing


@pytest.mark.parametrize("quantize", [False, True], ids=["bfloat16", "fp8"])
@pytest.mark.parametrize("gpu", GPUS)
def test_kernels_keep_the_memory_model_and_move_wide_words(gpu, quantize):
    for name, kernel, listing in checked(gpu, ROWS, quantize=quantize):
        assert bool(rules.polls(listing)) == (name not in ("stage", "send_rows", "sum_rows"))
        assert bool(rules.signals(listing)) == (
            name.removeprefix("end_") in ("dispatch", "combine")
        )
        if gpu in NARROWING:
            narrows = quantize and name in ("dispatch", "send_rows", "stage")
            assert (NARROWING[gpu] in kernel.asm["asm"]) == narrows, name


@pytest.mark.parametrize("quantize", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("gpu", GPUS)
def test_low_latency_kernels_only_write_and_poll(gpu, quantize):
    settings = {"max_tokens": 16, "low_latency": True, "quantize": quantize}
    for name, _, listing in checked(gpu, ROWS_BY_MAIL, **settings):
        assert bool(rules.signals(listing)) == (name != "finish_dispatch")
        assert bool(rules.polls(listing)) == (name != "dispatch")
        for each in rules.accesses(listing):
            assert each.kind in ("load", "store") and not each.comes_from("get", "combine"), each


@pytest.mark.parametrize("gpu", GPUS)
def test_a_combine_on_a_shared_gpu_keeps_the_memory_model(gpu):
    plan = make_plan(gpu, 8, 7168, 256, 8, 128, 2)
    launches = Launches(plan, "bfloat16", native_fp8(gpu), example, None, None)
    launches.unit_share = 16
    _, summing = launches.combine(st.pointer("bfloat16"), 128, 0, 0, False)
    compiled = summing.kernel.compile(*summing.arguments, target=gpu, num_warps=summing.warps)
    assert rules.widths(assert_ordered(compiled), "load", "buffers[0]") == {16}
