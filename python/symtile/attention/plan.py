"""What an attention kernel is compiled for."""

from typing import NamedTuple

from symtile.arithmetic import cdiv

MAX_DIM = 256
# The least depth that matrix cores multiply.
_NARROWEST = 16


class Tiling(NamedTuple):
    """A block keeps `kept` rows of one side, and streams past the other's `streamed` at a time."""

    kept: int
    streamed: int
    warps: int = 4
    stages: int = 2


class Tilings(NamedTuple):
    forward: Tiling
    queries: Tiling
    """For the gradient of the queries."""
    keys: Tiling
    """For the gradients of the keys and values."""
    fused: Tiling
    """For all gradients in one kernel."""


class Plan(NamedTuple):
    kept: int
    streamed: int
    dim: int
    pieces: tuple[tuple[int, int], ...]
    """The first column and the width of each tile that a head is cut into."""
    causal: str | None
    """The corner that the diagonal runs through."""
    scales_first: bool
    """Otherwise the scale is folded into the exponent, which needs it positive and no bias."""


def pieces_of(dim: int) -> tuple[tuple[int, int], ...]:
    """Powers of two that cover a head, the widest first."""
    padded = cdiv(dim, _NARROWEST) * _NARROWEST
    widths = [1 << bit for bit in reversed(range(padded.bit_length())) if padded >> bit & 1]
    return tuple((sum(widths[:at]), width) for at, width in enumerate(widths))


def _alike(forward: Tiling, backward: Tiling) -> Tilings:
    return Tilings(forward, backward, backward, backward)


# By the most bytes in a row of a head.
_HOPPER = {
    128: _alike(Tiling(64, 128), Tiling(64, 64)),
    160: Tilings(Tiling(64, 128), Tiling(64, 64), Tiling(64, 64), Tiling(64, 32)),
    256: Tilings(Tiling(128, 128, 8), Tiling(64, 64), Tiling(64, 64), Tiling(64, 32)),
    320: Tilings(Tiling(128, 128, 8), Tiling(64, 32), Tiling(64, 16, 8), Tiling(64, 16, 8)),
    512: Tilings(Tiling(128, 64, 8), Tiling(64, 32), Tiling(64, 16, 8), Tiling(64, 16, 8)),
}
_INSTINCT = {
    128: _alike(Tiling(128, 64), Tiling(64, 32)),
    256: _alike(Tiling(128, 32), Tiling(64, 16)),
    512: _alike(Tiling(64, 16), Tiling(32, 16)),
}
_RADEON = {
    128: _alike(Tiling(64, 32), Tiling(64, 16)),
    256: _alike(Tiling(64, 16), Tiling(64, 16, 8)),
    512: _alike(Tiling(16, 16, 4, 1), Tiling(32, 16, 8, 1)),
}
_SMALLEST = _alike(Tiling(16, 16, 4, 1), Tiling(16, 16, 4, 1))
_FMA = {256: _alike(Tiling(32, 32), Tiling(32, 16))}
_CPU = _alike(Tiling(64, 64), Tiling(64, 64))


def tilings_for(target: str, itemsize: int, dim: int) -> Tilings:
    if target == "cpu":
        return _CPU
    gpu = target.removeprefix("cpu:")
    table = _INSTINCT if "gfx9" in gpu else _HOPPER if gpu == "sm_90" else _RADEON
    if itemsize == 4 and table is not _INSTINCT:
        table = _FMA
    return next((each for most, each in table.items() if dim * itemsize <= most), _SMALLEST)
