"""What Triton keeps in `triton.language.extra`."""

import sys

from symtile.language.extra import cuda, hip, libdevice

__all__ = ["cuda", "hip", "libdevice"]

# Kernels also import from it under each vendor's name.
for _vendor in (cuda, hip):
    sys.modules[f"{_vendor.__name__}.libdevice"] = libdevice
