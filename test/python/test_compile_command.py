"""Compiling with no device: `kernel.compile` and `symtile compile`."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symtile as st
import symtile.language as sl
from symtile import compilation, resources
from symtile.cli import main

KERNELS = """\
import symtile as st
import symtile.language as sl

print("importing")

@st.jit
def send(src, inbox, ready, n, BLOCK: sl.constexpr = 256):
    at = sl.program_id(0) * BLOCK + sl.arange(0, BLOCK)
    right = (sl.rank() + 1) % sl.world_size()
    sl.put(inbox + at, sl.load(src + at, mask=at < n), right, mask=at < n)
    sl.signal(ready, 1, right)
    sl.wait(ready, 1)

@st.heuristics({"LABEL": str})
@st.jit
def fill(outs, value, DTYPE: sl.constexpr, LABEL: sl.constexpr):
    sl.static_print(LABEL)
    for out in outs:
        sl.store(out, value.to(DTYPE))
"""
SEND = ["--kernel", "send", "--signature", "*fp32, *fp32:symmetric, *u64:symmetric, i32:16"]


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(KERNELS)
    return path


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs `symtile compile` in this process, and gives its status, output and errors."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["symtile", "compile", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, *capfd.readouterr()

    return invoke


@pytest.mark.parametrize(
    ("arch", "wave_size", "instruction"),
    [("gfx942", 64, "s_endpgm"), ("gfx1201", 32, "s_endpgm"), ("sm_90", 32, ".entry")],
)
def test_compiling_from_example_arrays(file, arch, wave_size, instruction):
    data, words = np.zeros(64, "float32"), np.zeros(4, "uint64")
    send = runpy.run_path(str(file))["send"]
    compiled = send.compile(data, data, words, 64, BLOCK=1024, num_warps=2, target=arch)
    assert compiled.asm["mlir"].splitlines()[1].count("symmetric") == 2
    assert "define" in compiled.asm["llvm"]
    assert instruction in compiled.asm["asm"]
    assert compiled.asm["binary"].startswith(b"\x7fELF") == arch.startswith("gfx")
    assert compiled.metadata["threads"] == 2 * wave_size
    assert compiled.metadata["communicates"] and compiled.metadata["waits"]


def test_every_stage_can_be_emitted(command, file, tmp_path):
    status, out, _ = command(file, *SEND, "--target", "gfx942", "--json")
    report = json.loads(out)
    assert (status, report["symbol"], report["threads"]) == (0, "kernel_send", 256)
    assert "s_endpgm" in report["text"]
    for stage, expected in [
        ("mlir", "symtile.put"),
        (report["passes"][-1], "llvm.func"),
        ("llvm", "amdgpu_kernel"),
    ]:
        status, out, _ = command(file, *SEND, "--target", "gfx942", "--emit", stage)
        assert status == 0 and expected in out and "importing" not in out
    command(file, *SEND, "--target", "gfx942", "--emit", "binary", "-o", tmp_path / "send.hsaco")
    assert (tmp_path / "send.hsaco").read_bytes().startswith(b"\x7fELF")


def test_emitted_mlir_compiles(command, file, tmp_path):
    module = tmp_path / "send.mlir"
    command(file, *SEND, "--emit", "mlir", "--wide", "--proxy", "--num-warps", 8, "-o", module)
    for attribute in ("symtile.wide", "symtile.proxy", "num_warps = 8"):
        assert attribute in module.read_text()
    status, out, _ = command(module, "--target", "sm_90")
    assert status == 0 and ".entry kernel_send" in out


def test_imported_helpers_need_no_choice(command, tmp_path):
    head = "import symtile as st\nfrom symtile.kernels.rows import load_tile\n"
    (tmp_path / "mine.py").write_text(f"{head}@st.jit\ndef idle(n):\n    pass\n")
    status, out, _ = command(tmp_path / "mine.py", "--signature", "i32", "--emit", "mlir")
    assert status == 0 and "@kernel_idle" in out


def test_num_stages(command, file):
    assert "num_stages = 5" in command(file, *SEND, "--emit", "mlir", "--num-stages", 5)[1]


def test_remarks_are_shown(command, file, monkeypatch):
    run = compilation._run_compiler
    remarks = {"remarks": [(str(file), 12, "a wait"), ("", 0, "nowhere")]}
    monkeypatch.setattr(compilation, "_run_compiler", lambda *a, **k: run(*a, **k) | remarks)
    status, out, err = command(file, *SEND, "--json")
    assert status == 0 and json.loads(out)["remarks"] == [f"{file}:12: a wait", "nowhere"]
    assert err.endswith(f"{file}:12: a wait\nnowhere\n")


def test_signature_with_tuples_and_constants(command, file):
    signature = "(*bf16:unaligned, *i8), fp32, LABEL='a, b', DTYPE=fp16"
    status, out, err = command(file, "--kernel", "fill", "--signature", signature, "--emit", "mlir")
    assert status == 0 and "a, b\n" in err
    assert '!symtile.ptr<bf16> {symtile.name = "outs[0]"}' in out
    assert "f32 to f16" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "several kernels; give --kernel one of send, fill"),
        (["--kernel", "other"], "no kernel 'other'"),
        (["--kernel", "send"], "--signature does not fit send(src, inbox, ready, n, BLOCK)"),
        ([*SEND[:3], "*fp33, *fp32, *u64, i32"], "'*fp33' in the signature"),
        ([*SEND[:3], "*fp32:far, *fp32, *u64, i32"], "may end only in"),
        ([*SEND[:3], f"{SEND[3]}, BLOCK=100"], "kernels.py:8:37: arange's length"),
        ([*SEND, "--target", "gfx1"], "unknown target 'gfx1'"),
        ([*SEND, "--emit", "ptx"], "there is no stage 'ptx'; the stages are mlir, "),
        ([*SEND, "--emit", "binary", "--json"], "needs -o"),
        ([*SEND, "--num-warps", "3"], "power of two"),
        ([*SEND, "--num-stages", "17"], "from 0 to 16"),
        ([*SEND, "--num-warps", "64", "--target", "gfx942"], "kernels.py:7:"),
        ([*SEND, "-o", "/missing/directory/out"], "No such file or directory"),
    ],
)
def test_bad_options(command, file, arguments, cause):
    status, out, err = command(file, *arguments)
    assert (status, out) == (1, "")
    assert cause in err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.py", None, "there is no file"),
        ("notes.txt", b"", "neither a .py nor a .mlir file"),
        ("empty.py", b"", "has no @symtile.jit function"),
        ("raises.py", b"\n1 / 0", "raises.py:2: cannot be imported: ZeroDivisionError"),
        ("binary.mlir", b"\xff\xfe", "is not MLIR text"),
        ("wrong.mlir", b"func.func @k() {\n  symtile.nothing\n}", "wrong.mlir:2:3: "),
        ("wrong.mlir", b"func.func @k() {\n  symtile.nothing\n}", "\n    symtile.nothing\n    ^"),
        ("empty.mlir", b"", "kernel"),
    ],
)
def test_bad_files(command, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, _, err = command(tmp_path / name)
    assert status == 1
    assert cause in err.replace(str(tmp_path), "")


def test_paths_of_the_installed_files(tmp_path, monkeypatch):
    assert Path(st.device_library("gfx942:sramecc+:xnack-")).read_bytes().startswith(b"BC")
    assert Path(st.mlir_plugin()).is_file()
    (tmp_path / "symtile-cpu.bc").touch()
    monkeypatch.setattr(resources, "_LIBRARIES", tmp_path)
    with pytest.raises(st.UsageError, match=r"not in SYMTILE_GPU_ARCHS .*\(built: cpu\)"):
        st.device_library("gfx950")


def test_a_fatal_error_in_llvm_is_a_compile_error(tmp_path, monkeypatch):
    """No AMD GPU has the instruction that this library asks for."""
    real = resources.compiler_library("gfx942")
    text = subprocess.check_output(["llvm-dis-22", real, "-o", "-"], text=True)
    text = text.replace("llvm.amdgcn.workitem.id.x", "llvm.nvvm.read.ptx.sreg.tid.x")
    subprocess.run(["llvm-as-22", "-o", tmp_path / "bad.bc"], input=text, text=True, check=True)

    @st.jit
    def count(out):
        sl.store(out + sl.arange(0, 256), sl.arange(0, 256))

    with monkeypatch.context() as patch:
        patch.setattr(compilation, "compiler_library", lambda _: str(tmp_path / "bad.bc"))
        with pytest.raises(st.CompileError, match="LLVM cannot compile this kernel: Cannot select"):
            count.compile(st.pointer("int32"), target="gfx942")
    assert count.compile(st.pointer("int32"), target="gfx942").asm["binary"]


def test_version():
    command = [sys.executable, "-m", "symtile", "--version"]
    assert subprocess.check_output(command, text=True) == f"symtile {st.__version__}\n"


def test_importing_loads_neither_numpy_nor_the_extensions():
    program = (
        "import sys, symtile, symtile.language\n"
        "assert not {'numpy', 'symtile._compiler', 'symtile._runtime'} & set(sys.modules)\n"
        "from symtile.spawn import spawn\n"
        "assert symtile.spawn is spawn"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
