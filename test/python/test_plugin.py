"""Stock mlir-opt with the plugin, and the manual's examples."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import symtile as st

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "tools" / "dialect_reference.py"))

# The values that the examples of the ops may use.
ARGUMENTS = """
  %data: !symtile.ptr<f32, symmetric>, %local: !symtile.ptr<f32>,
  %ready: !symtile.ptr<i64, symmetric>, %n: i32, %peer: i32, %one: i64, %at: tensor<64xi32>,
  %mask: tensor<64xi1>, %values: tensor<64xf32>, %row: tensor<1x64xf32>,
  %tokens: tensor<4x64xf32>, %routes: tensor<4x8xi32>
"""


def mlir_opt(text, *options):
    command = [GENERATOR["LLVM"] / "bin/mlir-opt", f"--load-dialect-plugin={st.mlir_plugin()}"]
    done = subprocess.run(
        [*command, *options], input=text, text=True, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_reference_is_current():
    assert GENERATOR["REFERENCE"].read_text() == GENERATOR["reference"](), (
        "run tools/dialect_reference.py"
    )


def test_every_ops_example_verifies_and_survives_printing():
    ops = GENERATOR["REFERENCE"].read_text().split("## Ops")[1].split("## Internal")[0]
    examples = re.findall(r"```mlir\n(.*?)```", ops, re.DOTALL)
    text = ""
    for at, example in enumerate(examples):
        arguments = "" if "%at =" in example else ARGUMENTS
        text += f"func.func @example{at}({arguments}) {{\n{example}return\n}}\n"
    printed = mlir_opt(text)
    assert mlir_opt(printed) == printed
    for name in re.findall(r"### `(.*)`", ops):
        assert name in printed


@pytest.mark.parametrize("arch", ["gfx942", "sm_90", "cpu"])
def test_mlir_opt_runs_the_pipeline_that_python_runs(arch):
    kernel = st.moe.example_kernels(arch, ranks=2, hidden=64)["combine"]
    lowered = mlir_opt(
        kernel.asm["mlir"], f"--pass-pipeline=builtin.module(symtile-to-llvm{{target={arch}}})"
    )

    # Reports quote source lines, which the printed module has lost.
    def without_texts(module):
        return [line for line in module.strip().splitlines() if "llvm.mlir.global" not in line]

    _, ours = list(kernel.passes)[-1]
    assert without_texts(lowered) == without_texts(ours)


def test_the_readmes_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "ring.py").write_text(example)
    output = subprocess.check_output([sys.executable, tmp_path / "ring.py"], text=True)
    assert re.findall(r"array\(\[(\d)\.", output) == ["3", "0", "1", "2"]
