"""The default tilings, compiled for GPUs that need not be present."""

import re
import threading

import pytest

import symtile as st
from symtile import fused

FUNCTIONS = ["all_gather_matmul", "matmul_all_reduce", "grouped_matmul"]


def compiled_for(gpu, function, dtype, rows, monkeypatch):
    """What a rank of 8 would launch there."""
    found, first = [], threading.Lock()

    def compile_instead(kernel, tiling, work, *arguments):
        options = {"T": tiling, "num_warps": tiling.warps, "num_stages": tiling.stages}
        if first.acquire(blocking=False):
            found.append(kernel.compile(*arguments, **options, target=gpu))

    def main(world):
        a, b = st.empty((rows, 256), dtype), st.empty((256, 256), dtype)
        if function == "grouped_matmul":
            fused.grouped_matmul(a, b.reshape(1, 256, 256), st.empty(1, "int32"))
        else:
            getattr(fused, function)(world, a, b)

    monkeypatch.setattr(fused.products, "_launch", compile_instead)
    st.spawn(main, 8, f"cpu:{gpu}", threads=True)
    return found[0]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("rows", [16, 512])
def test_hopper_fetches_both_operands_with_tma(monkeypatch, function, rows):
    compiled = compiled_for("sm_90", function, "bfloat16", rows, monkeypatch)
    assert len(compiled.metadata["tensor_maps"]) == 2
    assert "wgmma" in compiled.asm["asm"]


@pytest.mark.parametrize("function", FUNCTIONS[:2])
@pytest.mark.parametrize(
    ("gpu", "dtype"),
    [
        ("gfx90a", "float8_e4m3fn"),
        ("gfx942", "bfloat16"),
        ("gfx950", "float32"),
        ("gfx1100", "bfloat16"),
    ],
)
def test_amd_spills_nothing_to_memory(monkeypatch, gpu, function, dtype):
    text = compiled_for(gpu, function, dtype, 512, monkeypatch).asm["asm"]
    assert re.findall(r"\.vgpr_spill_count:\s*(\d+)", text) == ["0"]
