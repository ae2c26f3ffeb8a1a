"""What Triton keeps in `triton.language.extra`."""

from symtile.language.extra import libdevice

__all__ = ["libdevice"]
