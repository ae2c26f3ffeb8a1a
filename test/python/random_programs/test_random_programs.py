"""Random kernels give what NumPy makes of the same text, and compile for every GPU.

`--programs 1000:3000` runs those seeds instead of the usual few.
"""

import runpy

import isa
import numpy as np
from isa import rules
from isa.checks import AMD, GPUS
from numpy.testing import assert_array_equal
from numpy_language import interpret
from program_writer import BLOCKS, EVEN, FP8, RAGGED, RANKS, SIZE, SLOTS, TRIPS, TYPES, Program

import symtile as st

SCALARS = {"trips": TRIPS, "ragged": RAGGED, "even": EVEN}
DTYPES = {f"{array}_{each}": FP8.get(each, each) for array in ("from", "inbox") for each in TYPES}
DTYPES |= {"ready": "uint64", "out": "int32"}
ONCE_FAULTY = [
    1292,  # For `cpu`, LLVM's SLP vectoriser takes over five minutes on it.
    2685,  # For gfx950, LLVM has a wave's address in shared memory in a vector register.
    3110,  # For `cpu`, every thread wants most rows of what a take picks from.
]


def pytest_generate_tests(metafunc):
    first, _, end = metafunc.config.getoption("--programs").rpartition(":")
    seeds = [*range(int(first or 0), int(end))]
    metafunc.parametrize("seed", seeds if first else sorted({*seeds, *ONCE_FAULTY}))


def kernel_of(program, folder):
    (folder / "generated.py").write_text(program.source())
    return runpy.run_path(str(folder / "generated.py"))["kernel"]


def first_memory(program, seed):
    """Only what the program names has any size."""
    rng, text, memory = np.random.default_rng(seed), "".join(program.lines), {}
    for name in DTYPES:
        if name.startswith("from"):
            memory[name] = rng.integers(0, 13, (RANKS, (TRIPS + 2) * SIZE if name in text else 1))
        else:
            memory[name] = np.zeros((RANKS, BLOCKS * SLOTS * SIZE if name in text else 1), np.int64)
    return memory


def run_rank(world, kernel, options, memory):
    arrays = [world.array(memory[name][world.rank].astype(each)) for name, each in DTYPES.items()]
    world.barrier()
    kernel[BLOCKS](*arrays, **SCALARS, **options)
    world.barrier()
    return arrays[-1].numpy()


def test_it_matches_numpy(target, seed, tmp_path, timeout):
    program = Program(seed)
    memory = first_memory(program, seed)
    given = kernel_of(program, tmp_path), program.options, memory
    # A quarter of the programs reach their peers through the command ring.
    options = {"threads": True, "proxy": seed % 4 == 3, "heap_bytes": 64 << 20, "timeout": timeout}
    found = st.spawn(run_rank, RANKS, args=given, **options)
    interpret(program.lines, memory, SCALARS)
    assert_array_equal(found, memory["out"], err_msg=program.source())


def test_it_compiles_for_every_gpu(seed, tmp_path):
    program = Program(seed)
    kernel, pointers = kernel_of(program, tmp_path), [st.pointer(x, True) for x in DTYPES.values()]
    for gpu in GPUS:
        compiled = kernel.compile(*pointers, **SCALARS, **program.options, target=gpu)
        assert compiled.asm["binary"]
        if gpu in AMD and "sl.dot" in program.source():
            assert not list(rules.whole_waves(isa.read(compiled)))
