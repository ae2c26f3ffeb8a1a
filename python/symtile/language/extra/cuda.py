"""What kernels use of `triton.language.extra.cuda`. It works on every target."""

from symtile.language.extra import libdevice

__all__ = ["gdc_launch_dependents", "gdc_wait", "libdevice"]


def gdc_wait() -> None:
    """Waits for the stream's previous kernel, which always ends before this one starts."""


def gdc_launch_dependents() -> None:
    """Allows the stream's next kernel to start early, which none does."""
