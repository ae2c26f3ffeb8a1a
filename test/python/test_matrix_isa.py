"""The assembly of `sl.dot` and of pipelined loops, for every GPU, checked with no GPU at hand."""

import dataclasses
import functools
import itertools
import re

import isa
import pytest
from isa import rules
from isa.checks import AMD, GPUS, assert_ordered, edited, of_kind
from isa.listing import walk

import symtile as st
import symtile.language as sl
from symtile.benchmarks import gemm_isa
from symtile.fused import Tiling

# Arrays that are wide are out of reach of a buffer resource's 32-bit offsets.
FORMS = ["pointers", "wide pointers", "descriptors"]


@st.jit
def gemm(a, b, out, ready, m, n, k, FORM: sl.constexpr, WAITS: sl.constexpr):
    rows, columns, steps = sl.arange(0, 64)[:, None], sl.arange(0, 64)[None, :], sl.arange(0, 64)
    if FORM == "descriptors":
        left = sl.make_tensor_descriptor(a, (m, k), (k, 1), (64, 64))
        right = sl.make_tensor_descriptor(b, (k, n), (n, 1), (64, 64))
    total = sl.zeros((64, 64), sl.float32)
    for at in range(0, k, 64):
        if WAITS:
            sl.wait(ready + at // 64, 1)
        if FORM == "descriptors":
            x, y = left.load((0, at)), right.load((at, 0))
        else:
            x = sl.load(a + rows * k + at + steps[None, :], mask=rows < m)
            y = sl.load(b + (at + steps[:, None]) * n + columns)
        total = sl.dot(x, y, total)
    sl.store(out + rows * n + columns, total)


@functools.cache
def looped(gpu, form, waits=True, stages=3, warps=4):
    a, b = st.pointer("float16", symmetric=True), st.pointer("float16")
    arguments = a, b, st.pointer("float32"), st.pointer("uint64", symmetric=True), 64, 64, 1024
    options = {"FORM": form, "WAITS": waits, "num_stages": stages, "num_warps": warps}
    found = gemm._launcher.specialize(arguments, options, gpu)
    return gemm.compile_specialization(dataclasses.replace(found, wide="wide" in form))


@st.jit
def one_dot(a, b, out, K: sl.constexpr, PRECISION: sl.constexpr, IMPRECISE: sl.constexpr):
    sides, steps = sl.arange(0, 64), sl.arange(0, K)
    x = sl.load(a + sides[:, None] * K + steps[None, :])
    y = sl.load(b + sides[None, :] * K + steps[:, None])
    total = sl.dot(x, y, input_precision=PRECISION, max_num_imprecise_acc=IMPRECISE)
    sl.store(out + sides[:, None] * 64 + sides[None, :], total)


@functools.cache
def single(gpu, dtype, k=32, precision=None, imprecise=None, warps=4):
    pointers = st.pointer(dtype), st.pointer(dtype), st.pointer("float32")
    return one_dot.compile(*pointers, k, precision, imprecise, num_warps=warps, target=gpu)


def broken(*edit):
    return "\n".join(rules.violations(edited(*edit)))


# Each type gets the instruction in the table of lowering/matrix/Instructions.cpp.


def multiplies(compiled):
    return {each.mnemonic for each in rules.of_kind(isa.read(compiled), "multiply")}


def wgmma(suffix):
    return f"wgmma.mma_async.sync.aligned.m64n64{suffix}"


def mma(suffix):
    return f"mma.sync.aligned.m16n8{suffix}"


FP8, BF8, FP8_FNUZ, BF8_FNUZ = "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"
# FP8 that a GPU cannot multiply is widened to bf16. None is a plain FMA.
INSTRUCTIONS = {
    "gfx90a": {
        "v_mfma_f32_16x16x16f16": ["float16"],
        "v_mfma_f32_16x16x16bf16_1k": ["bfloat16", FP8, FP8_FNUZ],
        "v_mfma_i32_16x16x16i8": ["int8"],
        "v_mfma_f32_16x16x4f32": ["float32"],
    },
    "gfx942": {
        "v_mfma_f32_16x16x16_f16": ["float16"],
        "v_mfma_f32_16x16x16_bf16": ["bfloat16", FP8],
        "v_mfma_i32_16x16x32_i8": ["int8"],
        "v_mfma_f32_16x16x32_fp8_fp8": [FP8_FNUZ],
        "v_mfma_f32_16x16x32_bf8_bf8": [BF8_FNUZ],
        "v_mfma_f32_16x16x4_f32": ["float32"],
    },
    "gfx950": {
        "v_mfma_f32_16x16x32_f16": ["float16"],
        "v_mfma_f32_16x16x32_bf16": ["bfloat16", FP8_FNUZ],
        "v_mfma_i32_16x16x32_i8": ["int8"],
        "v_mfma_f32_16x16x32_fp8_fp8": [FP8],
        "v_mfma_f32_16x16x32_bf8_bf8": [BF8],
        "v_mfma_f32_16x16x4_f32": ["float32"],
    },
    "gfx1100": {
        "v_wmma_f32_16x16x16_f16": ["float16"],
        "v_wmma_f32_16x16x16_bf16": ["bfloat16", FP8, FP8_FNUZ],
        "v_wmma_i32_16x16x16_iu8": ["int8"],
        None: ["float32"],
    },
    "gfx1201": {
        "v_wmma_f32_16x16x16_f16": ["float16"],
        "v_wmma_f32_16x16x16_bf16": ["bfloat16", FP8_FNUZ],
        "v_wmma_i32_16x16x16_iu8": ["int8"],
        "v_wmma_f32_16x16x16_fp8_fp8": [FP8],
        "v_wmma_f32_16x16x16_bf8_bf8": [BF8],
        None: ["float32"],
    },
    "sm_90": {
        wgmma("k16.f32.f16.f16"): ["float16"],
        wgmma("k16.f32.bf16.bf16"): ["bfloat16", FP8_FNUZ],
        wgmma("k32.f32.e4m3.e4m3"): [FP8],
        wgmma("k32.f32.e5m2.e5m2"): [BF8],
        wgmma("k32.s32.s8.s8"): ["int8"],
        None: ["float32"],
    },
}


@pytest.mark.parametrize(
    ("gpu", "dtype", "instruction"),
    [
        (gpu, dtype, instruction)
        for gpu in GPUS
        for instruction, dtypes in INSTRUCTIONS[gpu].items()
        for dtype in dtypes
    ],
)
def test_each_type_has_its_instruction(gpu, dtype, instruction):
    assert multiplies(single(gpu, dtype)) == {instruction} - {None}


@pytest.mark.parametrize(
    ("gpu", "dtype", "options", "instruction"),
    [
        ("gfx950", "float16", {"k": 16}, "v_mfma_f32_16x16x16_f16"),
        ("gfx950", "int8", {"k": 64}, "v_mfma_i32_16x16x64_i8"),
        ("gfx950", FP8, {"k": 128}, "v_mfma_f32_16x16x128_f8f6f4"),
        ("sm_90", FP8, {"imprecise": 0}, wgmma("k16.f32.bf16.bf16")),
        ("sm_90", "float16", {"warps": 2}, mma("k16.row.col.f32.f16.f16.f32")),
        ("sm_90", "int8", {"warps": 2}, mma("k32.row.col.s32.s8.s8.s32")),
        (
            "sm_90",
            "float32",
            {"warps": 2, "precision": "tf32"},
            mma("k8.row.col.f32.tf32.tf32.f32"),
        ),
    ],
)
def test_depth_waves_and_precision_choose_among_instructions(gpu, dtype, options, instruction):
    assert multiplies(single(gpu, dtype, **options)) == {instruction}


TF32 = {"gfx942": "v_mfma_f32_16x16x8_xf32", "sm_90": wgmma("k8.f32.tf32.tf32")}


@pytest.mark.parametrize("gpu", GPUS)
def test_tf32_is_used_only_when_asked_for(gpu):
    exact = multiplies(single(gpu, "float32"))
    assert not re.search("[tx]f32", "".join(exact))
    asked = multiplies(single(gpu, "float32", precision="tf32"))
    assert asked == ({TF32[gpu]} if gpu in TF32 else exact)


# How operands reach shared memory, and what orders them.


def route(gpu, form):
    if gpu == "sm_90":
        return "tma" if form == "descriptors" else "copy"
    return "copy" if gpu == "gfx950" else "registers"


def assert_fetched_as_promised(listing, gpu, form):
    for array in "ab":
        found = {(each.route, each.width, *each.arrays) for each in rules.loads(listing, array)}
        assert found == {(route(gpu, form), 16, array)}


def runs_ahead(listing):
    """Whether the second step's wait can come before the first multiply, and after a fetch."""
    fetches, looks = set(rules.loads(listing, "a")), set(rules.polls(listing))

    def step(instruction, fetched):
        return None if instruction.kind == "multiply" else fetched or instruction in fetches

    return any(
        each in looks and fetched for each, fetched in walk(listing.instructions[0], 0, step)
    )


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("form", FORMS)
def test_operands_take_the_fastest_route(form, gpu):
    assert_fetched_as_promised(assert_ordered(looped(gpu, form, waits=False)), gpu, form)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("form", FORMS)
def test_a_loop_that_waits_is_pipelined_and_keeps_the_memory_model(form, gpu):
    listing = assert_ordered(looped(gpu, form))
    assert_fetched_as_promised(listing, gpu, form)
    assert runs_ahead(listing)
    assert list(rules.always_fenced_tma(listing)) == []
    assert bool(rules.tma_after_polls(listing)) == (route(gpu, form) == "tma")


@pytest.mark.parametrize(
    ("gpu", "form", "instruction"),
    [
        ("gfx942", "pointers", "buffer_load_dwordx4"),
        ("gfx942", "wide pointers", "global_load_dwordx4"),
        ("gfx950", "pointers", "buffer_load_dwordx4"),
        ("gfx950", "wide pointers", "global_load_lds_dwordx4"),
    ],
)
def test_instinct_reads_through_a_resource_where_it_can(gpu, form, instruction):
    fetches = rules.loads(isa.read(looped(gpu, form)), "a")
    assert {each.mnemonic for each in fetches} == {instruction}


@pytest.mark.parametrize("gpu", GPUS)
def test_a_loop_of_one_stage_does_not_run_ahead(gpu):
    assert not runs_ahead(assert_ordered(looped(gpu, "pointers", stages=1)))


@pytest.mark.parametrize("form", FORMS)
def test_a_block_of_one_wave_keeps_the_memory_model(form):
    compiled = looped("sm_90", form, warps=1)
    listing = assert_ordered(compiled)
    assert "bar.warp.sync" in {each.mnemonic for each in rules.of_kind(listing, "barrier")}
    assert list(rules.always_fenced_tma(listing)) == []
    assert "no barrier between a poll and an access" in broken(compiled, of_kind("barrier"))


WRITERS = {
    "stores": lambda: single("sm_90", "float16"),
    "stores in a loop": lambda: looped("sm_90", "pointers", stages=1),
    "copies": lambda: looped("sm_90", "pointers", waits=False),
    "copies in two stages": lambda: looped("sm_90", "pointers", waits=False, stages=2),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_operands_of_wgmma_are_published(writer):
    listing = assert_ordered(WRITERS[writer]())
    kind = "shared store" if "stores" in writer else "await copies"
    assert {each.kind for each in rules.operand_writes(listing)} == {kind}


# The rules must fail on assembly that is wrong in each of the ways that they describe.


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("form", FORMS)
def test_rules_notice_a_fetch_with_no_barrier_after_its_wait(form, gpu):
    listing = edited(looped(gpu, form), of_kind("barrier"))
    found = rules.violations(listing)
    for fetch in rules.loads(listing, "a"):
        assert f"no barrier between a poll and an access: {fetch}" in found


@pytest.mark.parametrize("gpu", AMD)
@pytest.mark.parametrize("form", FORMS)
def test_rules_notice_a_fetch_with_no_invalidation_after_its_wait(form, gpu):
    assert "no invalidation after" in broken(looped(gpu, form), of_kind("invalidate"))


def test_rules_do_not_take_a_wave_for_a_block():
    found = broken(looped("sm_90", "pointers"), of_kind("barrier"), lambda _: "bar.warp.sync -1;")
    assert "no barrier between a poll and an access" in found


@pytest.mark.parametrize("left", ["", "fence.proxy.async.shared::cta;"])
def test_rules_notice_each_missing_fence_before_tma(left):
    compiled = looped("sm_90", "descriptors")
    fences = [each for each in rules.of_kind(isa.read(compiled), "proxy fence") if each.coherent]
    assert "no proxy fence between a poll" in broken(compiled, lambda _: fences, lambda _: left)
    # Each operand's copies have a fence of their own, in the waves that start them.
    for copy in rules.tma_after_polls(isa.read(compiled)):
        fence = [each for each in fences if each.line < copy.line][-1]
        listing = edited(compiled, lambda _, fence=fence: [fence], lambda _: left)
        assert list(rules.always_fenced_tma(listing))


@pytest.mark.parametrize("writer", WRITERS)
def test_rules_notice_operands_that_are_not_published(writer):
    compiled = WRITERS[writer]()
    assert "no proxy fence and then barrier between" in broken(compiled, of_kind("proxy fence"))
    assert "no barrier between an operand's write" in broken(compiled, of_kind("barrier"))


@pytest.mark.parametrize("writer", WRITERS)
def test_rules_notice_a_fence_that_follows_its_barrier(writer):
    def moved(text):
        return "fence.proxy.async.shared::cta;" if text.startswith("bar") else "bar.sync 0;"

    def both(listing):
        last = rules.of_kind(listing, "proxy fence")[-1].line
        barrier = next(each for each in rules.of_kind(listing, "barrier") if each.line > last)
        return [*rules.of_kind(listing, "proxy fence"), barrier]

    assert "between an operand's write" in broken(WRITERS[writer](), both, moved)


def test_rules_notice_a_resource_that_is_no_argument():
    def elsewhere(text):
        return re.sub(r"s\[\d+:\d+\]", "s[200:203]", text)

    compiled = looped("gfx90a", "descriptors")
    assert "uses scratch" in broken(compiled, lambda each: rules.loads(each, "a"), elsewhere)


# What keeps a loop fast.


@st.jit
def chained(a, b, out):
    at = sl.arange(0, 64)[:, None] * 64 + sl.arange(0, 64)[None, :]
    first = sl.dot(sl.load(a + at), sl.load(b + at))
    sl.store(out + at, sl.dot(sl.exp2(first).to(sl.float16), sl.load(b + at)))


def test_wgmma_starts_on_a_computed_operand_before_all_of_it_is_there():
    pointers = map(st.pointer, ("float16", "float16", "float32"))
    steps = re.findall(r"wgmma\.(\w)", chained.compile(*pointers, target="sm_90").asm["asm"])
    # Fence, multiply, commit and wait.
    assert "".join(steps) == "fmmmmcw" + "fmmfmmcw"


def test_the_boxes_of_a_step_share_one_arrival():
    text = looped("sm_90", "descriptors", waits=False).asm["asm"]
    assert text.count("mbarrier.init") == 1
    assert text.count("mbarrier.arrive.expect_tx") == text.count("cp.async.bulk.tensor") >= 4


def test_a_hopper_kernel_awaits_the_one_before_it_ahead_of_any_access():
    compiled = looped("sm_90", "pointers")
    lines = [line.strip() for line in compiled.asm["asm"].splitlines()]
    listing = isa.read(compiled)
    first = min(each.line for each in [*rules.accesses(listing), *rules.polls(listing)])
    assert lines.index("griddepcontrol.wait;") < first


def test_a_blocks_vote_is_repeated_in_the_wave():
    text = looped("sm_90", "descriptors").asm["asm"]
    votes = re.findall(r"\bbar(?:rier)?(?:\.cta)?\.red|vote\.sync\.any", text)
    assert votes[0] != "vote.sync.any"
    assert all(b == "vote.sync.any" for a, b in itertools.pairwise([*votes, ""]) if "red" in a)


@pytest.mark.parametrize("k_major", [True, False])
def test_gfx950_fits_two_blocks_of_a_middle_sized_tile(k_major):
    listing = gemm_isa.compile_ours("gfx950", Tiling(256, 128, 64, 8), k_major)
    assert (listing.occupancy("gfx950", 8), listing.spills) == (4, 0)
