"""Matrix products that communicate while they multiply, and one for groups of rows."""

from symtile.fused.products import (
    all_gather_matmul,
    grouped_matmul,
    matmul_all_reduce,
    matmul_reduce_scatter,
)
from symtile.fused.tiling import Tiling

__all__ = [
    "Tiling",
    "all_gather_matmul",
    "grouped_matmul",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
]
