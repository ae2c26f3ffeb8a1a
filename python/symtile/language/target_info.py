"""The target of the kernel that is being compiled; on the host, that of the next launch.

`cpu:<gpu>` answers as its GPU, so that it runs the code which that GPU would.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

__all__ = [
    "cuda_capability_geq",
    "current_target",
    "is_cuda",
    "is_hip",
    "is_hip_cdna3",
    "is_hip_cdna4",
]

_compiling: ContextVar[str | None] = ContextVar("target", default=None)


class Target(NamedTuple):
    """`backend` is "cuda", "hip" or "cpu". As in Triton, CUDA's `arch` is a number such as 90."""

    backend: str
    arch: int | str
    warp_size: int


@contextmanager
def compiling_for(target: str) -> Iterator[None]:
    token = _compiling.set(target)
    try:
        yield
    finally:
        _compiling.reset(token)


def current_target() -> Target:
    target = _compiling.get()
    if target is None:
        from symtile import _runtime

        target = _runtime.current_target()
    arch = target.removeprefix("cpu:")
    if arch.startswith("sm_") and arch[3:].isdigit():
        return Target("cuda", int(arch[3:]), 32)
    if arch.startswith("gfx"):
        return Target("hip", arch, 64 if arch.startswith("gfx9") else 32)
    return Target("cpu", arch, 1)


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    arch = current_target().arch
    return isinstance(arch, int) and arch >= 10 * major + minor


def is_hip() -> bool:
    return current_target().backend == "hip"


def is_hip_cdna3() -> bool:
    return current_target().arch == "gfx942"


def is_hip_cdna4() -> bool:
    return current_target().arch == "gfx950"
