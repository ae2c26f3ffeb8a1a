"""Each folder uses only those before it, as docs/architecture.md lists them."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python" / "symtile"

COMPILER = ["dialect", "passes", "lowering"]
LOWERING = ["matrix", "distribute", "codegen", "amdgpu", "cpu", "nvptx", "plugin"]
RUNTIME = [
    "runtime",
    "device",
    "link",
    "driver",
    "net",
    "check",
    "proxy",
    "world",
    "io",
    "pool",
    "bundle",
    "interface",
    "bench",
]
# The package's other modules are its core, which comes first.
LIBRARIES = [
    "calls",
    "aot",
    "tunables",
    "fused",
    "collectives",
    "moe",
    "attention",
    "kernels",
    "frameworks",
    "jax",
    "torch",
    "shims",
    "demo",
    "doctor",
    "workbench",
    "benchmarks",
    "cli",
]
EXCEPTIONS = {
    # Only when a call is given a tracing framework's arrays.
    ("calls/arrays.py", "frameworks"),
    # The package's public names, each loaded when it is first used.
    *(("__init__.py", name) for name in LIBRARIES),
    ("__main__.py", "cli"),
}


def includes(folder):
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert paths
    for path in paths:
        for header in re.findall(r'#include "(.*?)"', path.read_text()):
            yield path.relative_to(ROOT).as_posix(), header


def test_the_compiler_runs_one_way_and_knows_only_the_runtimes_layouts():
    for at, folder in enumerate(COMPILER):
        for file, header in includes(folder):
            allowed = ("mlir/", "llvm/", "lld/", *(f"{each}/" for each in COMPILER[: at + 1]))
            is_layout = re.fullmatch(r"runtime/device/\w*Abi\.h", header)
            assert header.startswith(allowed) or is_layout, f"{file} includes {header}"


def test_the_lowering_runs_one_way():
    def level(path):
        folder = Path(path).parent.name
        return -1 if folder == "lowering" else LOWERING.index(folder)

    for file, header in includes("lowering"):
        if header.startswith("lowering/"):
            assert level(header) <= level(file), f"{file} includes {header}"


def test_the_runtime_runs_one_way_and_knows_no_compiler_and_no_python():
    def level(path):
        return RUNTIME.index(Path(path).parent.parts[:2][-1])

    for file, header in includes("runtime"):
        if not header.startswith("include/"):
            assert header.startswith("runtime/"), f"{file} includes {header}"
            assert level(header) <= level(file), f"{file} includes {header}"


def imported(path):
    """The package's modules and folders that a file imports, at its top or later."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in node.names:
                package, *inner = (prefix + name.name).split(".")
                if package == "symtile":
                    yield from inner[:1]


def test_the_python_package_runs_one_way():
    def level(name):
        return LIBRARIES.index(name) if name in LIBRARIES else -1

    paths = [*PACKAGE.rglob("*.py"), *(PACKAGE / "benchmarks").glob("*.py")]
    files = {path.relative_to(PACKAGE).as_posix(): path for path in paths}
    backwards = {
        (file, name)
        for file, path in files.items()
        for name in imported(path)
        if level(name) > level(file.split("/")[0].removesuffix(".py"))
    }
    assert ("calls/arrays.py", "frameworks") in backwards
    assert backwards <= EXCEPTIONS
