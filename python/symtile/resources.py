"""The files that the build installs beside the package."""

import functools
import re
from pathlib import Path

from symtile.errors import UsageError

GPUS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_90")

_LIBRARIES = Path(__file__).parent / "lib"


def _built() -> list[str]:
    return sorted(path.stem.removeprefix("symtile-") for path in _LIBRARIES.glob("symtile-*.bc"))


def device_library(arch: str, consumer: str | None = None) -> str:
    """The path of the device library's bitcode for an architecture or a target."""
    if consumer is not None:
        raise UsageError(f"there is no build of the device library for the consumer {consumer!r}")
    # HIP names an architecture with its features, as in gfx942:sramecc+:xnack-.
    name = str(arch).partition(":")[0]
    path = _LIBRARIES / f"symtile-{name}.bc"
    if re.fullmatch(r"\w+", name) and path.is_file():
        return str(path)
    built = ", ".join(_built()) or "none"
    if name in GPUS:
        raise UsageError(
            f"{name} was not in SYMTILE_GPU_ARCHS when symtile was built (built: {built})"
        )
    raise UsageError(f"there is no device library for {arch!r} (built: {built})")


def mlir_plugin() -> str:
    """The path of the plugin that gives `mlir-opt` the dialect and its passes."""
    path = _LIBRARIES / "libSymtilePlugin.so"
    if not path.is_file():
        raise UsageError(f"the MLIR plugin was not built: {path} is missing")
    return str(path)


@functools.cache
def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("symtile")
    except metadata.PackageNotFoundError:
        return "0+source"
