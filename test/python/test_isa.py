"""The assembly of every shipped kernel, for every GPU, checked with no GPU at hand."""

import functools
import re

import isa
import pytest
from isa import rules
from isa.checks import AMD, GPUS, assert_ordered, edited, of_kind
from ring_shift import shift_once

import symtile as st
import symtile.language as sl


@st.jit
def swap_bytes(src, inbox, ready, out, n):
    sl.put_bytes(inbox, src, n, 1 - sl.rank())
    sl.signal(ready, 1, 1 - sl.rank(), op="add")
    sl.wait(ready, 1)
    sl.get_bytes(out, inbox, n, 1 - sl.rank())


@st.jit
def share_scalar(src, inbox, ready, out, n):
    """Its addresses are the same in every lane, which invites scalar loads."""
    sl.store(out + 1, sl.load(inbox + 1))
    sl.put(inbox, sl.load(src), 1 - sl.rank())
    sl.barrier()
    sl.store(out, sl.load(inbox))


@functools.cache
def example(kernel, gpu, n=4000):
    plain = st.pointer("float32")
    shared = st.pointer("float32", symmetric=True), st.pointer("uint64", symmetric=True)
    block = {"BLOCK": 1024} if kernel is shift_once else {}
    return kernel.compile(plain, *shared, plain, n, **block, target=gpu)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("kernel", [shift_once, swap_bytes, share_scalar], ids=lambda k: k.__name__)
def test_examples_keep_the_memory_model(kernel, gpu):
    listing = assert_ordered(example(kernel, gpu))
    assert rules.signals(listing)
    assert rules.polls(listing)


COPIES = [("load", "src"), ("store", "inbox"), ("load", "inbox"), ("store", "out")]


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("n", "width"), [(4000, 16), (4001, 4)])
def test_tiles_move_as_widely_as_their_masks_allow(gpu, n, width):
    listing = isa.read(example(shift_once, gpu, n))
    assert [rules.widths(listing, *copy) for copy in COPIES] == [{width}] * len(COPIES)


@pytest.mark.parametrize("gpu", GPUS)
def test_bulk_copies_move_16_bytes(gpu):
    listing = isa.read(example(swap_bytes, gpu))
    assert [max(rules.widths(listing, *copy)) for copy in COPIES] == [16] * len(COPIES)


@pytest.mark.parametrize("gpu", AMD)
def test_a_pointer_is_advanced_in_the_branch_that_advances_it(gpu):
    """Left alone, LLVM 22.1 hoists the addition, and then hands its sum to the wrong branch."""

    @st.jit
    def kernel(a, b, out):
        at = sl.arange(0, 64)
        if sl.program_id(0) == 0:
            pointer, bias = a + at, 0.0
        elif sl.program_id(0) == 1:
            pointer, bias = b + at, sl.load(a + at)
        else:
            pointer, bias = a + 63 - at, 0.5
        sl.store(out + at, sl.load(pointer) + bias)

    text = kernel.compile(*[st.pointer("float32")] * 3, target=gpu).asm["asm"]
    assert text.index("s_cbranch") < text.index(hex(63 * 4))


# The rules must fail on assembly that is wrong in each of the ways that they describe.


def doctored(gpu, choose, change=lambda text: "", kernel=shift_once):
    """The violations once `change` has been made to the instructions that `choose` picks."""
    return "\n".join(rules.violations(edited(example(kernel, gpu), choose, change)))


def waits_between(first, last):
    """Picks the waits that can be reached from what `first` picks without passing a `last`."""

    def choose(listing):
        for start in first(listing):
            visits = isa.listing.walk(start, 0, lambda each, _: None if each.kind in last else 0)
            yield from (each for each, _ in visits if each.awaits)

    return choose


def puts(listing):
    return [each for each in of_kind("store")(listing) if "inbox" in each.arrays]


def narrowed(text):
    return re.sub(r" sc0| sc1| glc", "", text).replace("_SYS", "_DEV").replace(".sys", ".gpu")


@pytest.mark.parametrize("gpu", AMD)
def test_rules_notice_stores_that_are_not_drained(gpu):
    assert "before a signal" in doctored(gpu, waits_between(puts, ["write-back"]))


@pytest.mark.parametrize("gpu", GPUS)
def test_rules_notice_missing_barriers(gpu):
    found = doctored(gpu, of_kind("barrier"))
    assert "no barrier before a signal" in found
    assert "no barrier between a poll and an access" in found


@pytest.mark.parametrize("gpu", ["gfx90a", "gfx942", "gfx950", "gfx1201"])
def test_rules_notice_a_missing_write_back(gpu):
    assert "no write-back before" in doctored(gpu, of_kind("write-back"))


@pytest.mark.parametrize("gpu", ["gfx90a", "gfx942", "gfx950", "gfx1201"])
def test_rules_notice_a_signal_that_can_pass_its_write_back(gpu):
    choose = waits_between(of_kind("write-back"), ["store"])
    assert "no await write-back before" in doctored(gpu, choose)


@pytest.mark.parametrize("gpu", AMD)
def test_rules_notice_a_missing_invalidation(gpu):
    assert "no invalidation after" in doctored(gpu, of_kind("invalidate"))


@pytest.mark.parametrize("gpu", AMD)
def test_rules_notice_an_invalidation_that_does_not_wait(gpu):
    assert "may pass its poll" in doctored(gpu, waits_between(rules.polls, ["barrier"]))


@pytest.mark.parametrize("gpu", AMD)
def test_rules_notice_an_invalidation_that_is_not_waited_for(gpu):
    choose = waits_between(of_kind("invalidate"), ["barrier"])
    assert "may pass the invalidation" in doctored(gpu, choose)


@pytest.mark.parametrize("gpu", GPUS)
def test_rules_notice_a_poll_of_narrow_scope(gpu):
    assert "a poll lacks system scope" in doctored(gpu, rules.polls, narrowed)


@pytest.mark.parametrize("gpu", ["gfx942", "gfx950", "gfx1201", "sm_90"])
def test_rules_notice_a_signal_of_narrow_scope(gpu):
    assert "a signal lacks system scope" in doctored(gpu, rules.signals, narrowed)


@pytest.mark.parametrize("gpu", ["gfx942", "gfx950", "gfx1201"])
def test_rules_notice_cache_operations_of_narrow_scope(gpu):
    assert "no write-back before" in doctored(gpu, of_kind("write-back"), narrowed)
    assert "no invalidation after" in doctored(gpu, of_kind("invalidate"), narrowed)


@pytest.mark.parametrize("gpu", GPUS)
def test_rules_notice_a_load_that_is_not_coherent(gpu):
    def gets(listing):
        return [each for each in of_kind("load")(listing) if "inbox" in each.arrays]

    def cached(text):
        return text.replace("global_load", "s_load").replace("ld.global", "ld.global.nc")

    assert "not coherent" in doctored(gpu, gets, cached, share_scalar)


@pytest.mark.parametrize("gpu", GPUS)
def test_rules_notice_scratch(gpu):
    compiled = example(shift_once, gpu)
    text = re.sub(r"(private_segment_fixed_size: *)0", r"\g<1>16", compiled.asm["asm"])
    text = text.replace(".reg .pred", ".local .b8 depot[16]; .reg .pred", 1)
    assert "uses scratch" in "".join(rules.violations(isa.read(compiled, text)))


@st.jit
def filled(x, out, n):
    at = sl.arange(0, 4096)
    sl.store(out + at, sl.load(x + at, at < n, 7.0))


@pytest.mark.parametrize(("gpu", "compare"), [("sm_90", "setp."), ("gfx942", "v_cmp")])
def test_a_mask_that_covers_whole_vectors_is_computed_once_for_each(gpu, compare):
    compiled = filled.compile(st.pointer("float16"), st.pointer("float16"), 48, target=gpu)
    assert 0 < compiled.asm["asm"].count(compare) <= 8


@st.jit
def summed(x, out, n):
    at = sl.arange(0, 4096)
    sl.store(out, sl.sum(sl.load(x + at, at < n, 7.0).to(sl.float32)))


def test_such_a_mask_fills_in_whole_words():
    compiled = summed.compile(st.pointer("bfloat16"), st.pointer("float32"), 48, target="sm_90")
    assert compiled.asm["asm"].count("selp.") == 4096 // 128 // 2


@st.jit
def add_rows(x, out, ROWS: sl.constexpr):
    at, total = sl.arange(0, 512), 0.0
    for row in [sl.load(x + row * 512 + at) for row in range(ROWS)]:
        total += row
    sl.store(out + at, total)


@pytest.mark.parametrize(("rows", "is_kept"), [(2, False), (8, True), (32, False)])
def test_hopper_starts_a_batch_of_loads_together_if_it_fits(rows, is_kept):
    compiled = add_rows.compile(st.pointer("float32"), st.pointer("float32"), rows, target="sm_90")
    order = re.findall(r"ld\.global\.v4|pmevent", compiled.asm["asm"])
    assert order == ["ld.global.v4"] * rows + ["pmevent"] * is_kept


@st.jit
def add_up(x, out, n):
    at, total = sl.arange(0, 2048), sl.zeros((2048,), sl.float32)
    for start in range(0, n, 2048):
        total += sl.load(x + start + at)
    sl.store(out + at, total)


def test_so_are_the_vectors_of_one_load_that_a_loop_computes_with():
    compiled = add_up.compile(st.pointer("float32"), st.pointer("float32"), 4096, target="sm_90")
    order = re.findall(r"ld\.global\.v4|pmevent", compiled.asm["asm"])
    assert order[:5] == ["ld.global.v4"] * 4 + ["pmevent"]


@st.jit
def count_down(word):
    while sl.load(word, volatile=True) > 0:
        pass


def test_a_long_wait_sleeps_on_hopper_and_a_loop_does_not():
    assert "nanosleep" in example(shift_once, "sm_90").asm["asm"]
    assert "nanosleep" not in count_down.compile(st.pointer("int32"), target="sm_90").asm["asm"]


@st.jit
def convert(x, out):
    at = sl.arange(0, 1024)
    sl.store(out + at, sl.load(x + at).to(out.dtype.element_ty))


# The family that a GPU's conversions mean by FP8.
NATIVE_FP8 = {
    "gfx942": "float8_e4m3fnuz",
    "gfx950": "float8_e4m3fn",
    "gfx1201": "float8_e4m3fn",
    "sm_90": "float8_e4m3fn",
}


@pytest.mark.parametrize("gpu", GPUS)
def test_hardware_converts_only_its_own_family_of_fp8(gpu):
    for fp8 in "float8_e4m3fn", "float8_e4m3fnuz":
        for dtypes in (fp8, "float16"), (fp8, "bfloat16"), (fp8, "float32"), ("float32", fp8):
            text = convert.compile(*map(st.pointer, dtypes), target=gpu).asm["asm"]
            in_hardware = re.search(r"cvt\S*(fp8|e4m3)", text) is not None
            assert in_hardware == (fp8 == NATIVE_FP8.get(gpu)), dtypes
