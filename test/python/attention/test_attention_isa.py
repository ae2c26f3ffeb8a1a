"""The assembly of attention with its default tilings, checked with no GPU at hand."""

from unittest import mock

import isa
import pytest
from isa import rules
from isa.checks import GPUS, assert_ordered

import symtile as st
from symtile.attention import launches, ring_attention
from symtile.attention.plan import pieces_of, tilings_for
from symtile.attention.problem import Options, problem_of


def kernels(gpu, dim, dtype="bfloat16", causal=True, tilings=None):
    """Forward, the two split backward kernels, and the fused one."""
    found = []

    def compile_instead(start):
        found.append(start.kernel.compile(*start.arguments, **start.options, target=gpu))

    x = st.empty((2, 2, 256, dim), dtype)
    problem = problem_of(x, x, x, None, Options(causal, None, 0, None))
    tilings = tilings or tilings_for(gpu, x.dtype.itemsize, dim)
    with mock.patch.object(launches, "launch", compile_instead):
        results = launches.run_forward(problem, tilings.forward)
        for fuse in False, True:
            launches.run_backward(problem, results, (x, None), fuse=fuse, tilings=tilings)
    return found


@pytest.mark.parametrize("dim", [64, 80, 128])
@pytest.mark.parametrize("gpu", ["gfx942", "gfx950", "sm_90"])
def test_nothing_spills_and_forward_reads_keys_16_bytes_at_a_time(gpu, dim):
    listings = [isa.read(compiled) for compiled in kernels(gpu, dim)]
    for listing in listings:
        assert not rules.violations(listing)
        assert rules.of_kind(listing, "multiply")
    assert max(rules.widths(listings[0], "load", "inputs[1][0]")) == 16


@pytest.mark.parametrize(("offset", "boundary"), [(0, 4), (1, 2)])
@pytest.mark.parametrize("gpu", ["gfx942", "sm_90"])
def test_rows_off_a_16_byte_boundary_are_read_no_wider_than_they_are_aligned(gpu, offset, boundary):
    """The CPU forgives a misaligned access, so only the assembly can show one."""
    cache = st.empty(offset + 3 * 46, "bfloat16")[offset:].reshape(1, 1, 3, 46)
    q, starts = st.empty((1, 1, 1, 46), "bfloat16"), []
    problem = problem_of(q, cache, cache, None, Options(False, None, 0, None))
    with mock.patch.object(launches, "launch", starts.append):
        launches.run_forward(problem, tilings_for(gpu, 2, 46).forward)
    (start,) = starts
    compiled = start.kernel.compile(*start.arguments, **start.options, target=gpu)
    assert not compiled.metadata["tensor_maps"]
    for array in "inputs[1][0]", "inputs[2][0]":
        assert max(rules.widths(isa.read(compiled), "load", array)) <= boundary


@pytest.mark.parametrize(("dim", "causal"), [(48, True), (96, False), (112, True), (128, False)])
@pytest.mark.parametrize("gpu", ["gfx942", "gfx950"])
@pytest.mark.thorough
def test_nor_do_the_other_heads_up_to_128(gpu, dim, causal):
    for compiled in kernels(gpu, dim, "float16", causal):
        assert not rules.violations(isa.read(compiled))


@pytest.mark.parametrize(
    ("gpu", "dim"),
    [("gfx90a", 256), ("gfx1100", 64), ("gfx1100", 128), ("gfx1100", 256), ("gfx1201", 128)],
)
def test_nor_do_the_forward_and_split_kernels_on_the_other_amd_gpus(gpu, dim):
    for compiled in kernels(gpu, dim)[:3]:
        assert not rules.violations(isa.read(compiled))


@pytest.mark.parametrize(("dim", "dtype"), [(256, "bfloat16"), (128, "float32"), (256, "float32")])
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.thorough
def test_the_widest_heads_fit_every_gpu(gpu, dim, dtype):
    assert all(compiled.asm["binary"] for compiled in kernels(gpu, dim, dtype))


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("layout", ["contiguous", "striped"])
def test_the_ring_keeps_the_memory_model(gpu, layout):
    def main(world):
        x, starts = st.empty((1, 2, 256, 128 if "gfx1" not in gpu else 64), "bfloat16"), []
        with mock.patch.object(launches, "launch", starts.append):
            ring_attention(world, x, x, x, layout == "striped", layout=layout)
        (start,) = starts
        return world.rank or start.kernel.compile(*start.arguments, **start.options, target=gpu)

    compiled = st.spawn(main, 2, f"cpu:{gpu}", threads=False)[0]
    listing = assert_ordered(compiled)
    assert rules.signals(listing) and rules.polls(listing)
    assert rules.widths(listing, "load", "gathered[0][0]") == {16}
    assert gpu != "sm_90" or compiled.metadata["tensor_maps"]


def test_heads_are_padded_only_to_16():
    for dim in range(1, 257):
        covered = [at for first, width in pieces_of(dim) for at in range(first, first + width)]
        assert covered == list(range(st.cdiv(dim, 16) * 16))
