"""The files that the build installs beside the package."""

import functools
import re
from pathlib import Path

from symtile.errors import UsageError

GPUS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_90")

_LIBRARIES = Path(__file__).parent / "lib"


def _built() -> list[str]:
    return sorted(path.stem.removeprefix("symtile-") for path in _LIBRARIES.glob("symtile-*.bc"))


def _base_arch(arch: str) -> str:
    # HIP names an architecture with its features, as in gfx942:sramecc+:xnack-.
    return str(arch).partition(":")[0]


def compiler_library(arch: str) -> str:
    """The path of the part of the device library that our own compiler links."""
    name = _base_arch(arch)
    path = _LIBRARIES / f"symtile-{name}.bc"
    if re.fullmatch(r"\w+", name) and path.is_file():
        return str(path)
    built = ", ".join(_built()) or "none"
    if name in GPUS:
        raise UsageError(
            f"{name} was not in SYMTILE_GPU_ARCHS when symtile was built (built: {built})"
        )
    raise UsageError(f"there is no device library for {arch!r} (built: {built})")


def device_library(arch: str, consumer: str | None = None) -> str:
    """The path of the device library for an architecture or a target.

    It is LLVM 22 bitcode, unless `consumer` names a compiler that needs another form, such as
    "triton" or "nvcc". The file's name holds a hash of its contents.
    """
    compiler_library(arch)
    folders = {folder.name: folder for folder in _LIBRARIES.glob("device/*")}
    folder = folders.get("clang" if consumer is None else str(consumer))
    if folder is None:
        raise UsageError(
            f"there is no build of the device library for the consumer {consumer!r} "
            f"(built: {', '.join(sorted(folders)) or 'none'})"
        )
    index = folder / f"{_base_arch(arch)}.txt"
    if not index.is_file():
        built = ", ".join(sorted(path.stem for path in folder.glob("*.txt")))
        raise UsageError(f"the device library for {consumer} exists for {built}, not for {arch}")
    return str(folder / index.read_text())


def check_library(path: str | Path, arch: str) -> None:
    """Refuses a file, in any of the library's forms, that was not built for `arch`."""
    try:
        found = re.search(rb"symtile_built_for_(\w+?)__", Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read the device library: {error}") from error
    if found is None:
        raise UsageError(f"{str(path)!r} is not symtile's device library")
    if (built := found[1].decode()) != _base_arch(arch):
        raise UsageError(
            f"{str(path)!r} is the device library for {built}, but the GPU is a {_base_arch(arch)}"
        )


def mlir_plugin() -> str:
    """The path of the plugin that gives `mlir-opt` the dialect and its passes."""
    path = _LIBRARIES / "libSymtilePlugin.so"
    if not path.is_file():
        raise UsageError(f"the MLIR plugin was not built: {path} is missing")
    return str(path)


def cmake_dir() -> str:
    """The folder in which `find_package(symtile)` finds this installation."""
    return str(_LIBRARIES / "cmake" / "symtile")


@functools.cache
def version() -> str:
    """In a git checkout, that of the sources as they are now. Otherwise that of the build."""
    root = Path(__file__).resolve().parent.parent.parent
    script = root / "tools" / "version"
    if (root / "python" / "symtile").is_dir() and (root / ".git").exists() and script.is_file():
        import subprocess

        done = subprocess.run(["/bin/sh", script], capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return done.stdout.strip()
    built = _LIBRARIES / "version"
    return built.read_text().strip() if built.is_file() else "0+unknown"


def wave_size(target: str) -> int:
    """The lanes in a wave of that GPU, or of the GPU that the target stands for."""
    return 64 if "gfx9" in target else 32
