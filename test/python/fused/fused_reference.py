"""Operands for the products, and what NumPy makes of them."""

import numpy as np

from symtile import fused

# Small, because the targets that stand for GPUs emulate every lane.
SMALL = fused.Tiling(16, 16, 16, warps=1, stages=3, group=2, carry=2)
COLLECTIVES = ["all_gather_matmul", "matmul_reduce_scatter", "matmul_all_reduce"]


def integers(seed, shape, dtype="float32"):
    """Their products and sums are exact in float32, in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def operands(ranks, m, n, k, dtype="float32", seed=0):
    return [
        (integers((seed, rank, 0), (m, k), dtype), integers((seed, rank, 1), (k, n), dtype))
        for rank in range(ranks)
    ]


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def expected(function, everyone, dtype=None):
    """Each rank's result. A rank's own product is rounded before it is sent."""
    dtype = dtype or everyone[0][0].dtype
    if function == "all_gather_matmul":
        gathered = np.concatenate([a for a, _ in everyone])
        return [product(gathered, b).astype(dtype) for _, b in everyone]
    total = sum(product(a, b).astype(dtype).astype(np.float64) for a, b in everyone).astype(dtype)
    if function == "matmul_all_reduce":
        return [total] * len(everyone)
    share = -(-len(total) // len(everyone))
    return [total[rank * share : (rank + 1) * share] for rank in range(len(everyone))]


def assert_same(results, wanted):
    for got, want in zip(results, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_array_equal(got.astype(np.float64), want.astype(np.float64))
