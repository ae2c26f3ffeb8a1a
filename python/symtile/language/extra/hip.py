"""What kernels use of `triton.language.extra.hip`. It works on every target."""

from symtile.language.extra import libdevice

__all__ = ["libdevice"]
