"""Kernels in the styles that Triton's users write, with only the imports changed."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symtile as triton
import symtile.language as tl
from symtile.tools.tensor_descriptor import TensorDescriptor


def strides(*arrays):
    return [stride // each.itemsize for each in arrays for stride in each.strides]


def wide(array):
    return array.astype("float64")


@triton.jit
def grouped_tile(tile, tiles_m, tiles_n, GROUP: tl.constexpr):
    first = tile // (GROUP * tiles_n) * GROUP
    height = min(tiles_m - first, GROUP)
    within = tile % (GROUP * tiles_n)
    return first + within % height, within // height


@triton.heuristics({"EVEN_K": lambda args: args["K"] % (args["BK"] * args["SPLIT"]) == 0})
@triton.jit
def split_matmul(
    a, b, c, M, N, K, sam, sak, sbk, sbn, scm, scn,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr, EVEN_K: tl.constexpr,
):  # fmt: skip
    tm, tn = grouped_tile(tl.program_id(axis=0), tl.cdiv(M, BM), tl.cdiv(N, BN), 2)
    tl.assume(sam > 0)
    rows, columns = tm * BM + tl.arange(0, BM), tn * BN + tl.arange(0, BN)
    ks = tl.program_id(1) * BK + tl.arange(0, BK)
    a += (rows % M)[:, None] * sam + ks[None, :] * sak
    b += ks[:, None] * sbk + (columns % N)[None, :] * sbn
    acc = tl.zeros((BM, BN), dtype=c.dtype.element_ty)
    for step in range(tl.cdiv(K, BK * SPLIT)):
        if EVEN_K:
            x, y = tl.load(a), tl.load(b)
        else:
            left = K - step * BK * SPLIT
            x = tl.load(a, mask=ks[None, :] < left, other=0.0)
            y = tl.load(b, mask=ks[:, None] < left, other=0.0)
        acc = tl.dot(x, y, acc, out_dtype=acc.dtype)
        a += BK * SPLIT * sak
        b += BK * SPLIT * sbk
    c += rows[:, None] * scm + columns[None, :] * scn
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    if SPLIT == 1:
        tl.store(c, acc, mask=inside)
    else:
        tl.atomic_add(c, acc, mask=inside, sem="relaxed")


@pytest.mark.parametrize(
    ("dtype", "total", "k", "split"), [("float16", "float32", 100, 1), ("int8", "int32", 128, 2)]
)
def test_grouped_and_split_matmul(run, rng, dtype, total, k, split):
    a, b = rng.integers(-8, 8, (70, k)).astype(dtype), rng.integers(-8, 8, (k, 40)).astype(dtype)
    c, tile = np.zeros((70, 40), total), {"BM": 32, "BN": 32, "BK": 32, "SPLIT": split}
    run(split_matmul, a, b, c, 70, 40, k, *strides(a, b, c), grid=(6, split), num_warps=2, **tile)
    assert_array_equal(c, wide(a) @ wide(b))


@triton.jit
def persistent_matmul(a, b, c, M, N, K, PROGRAMS: tl.constexpr):
    BM: tl.constexpr = a.block_shape[0]
    BN: tl.constexpr = b.block_shape[0]
    BK: tl.constexpr = a.block_shape[1]
    tiles_m, tiles_n = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for tile in tl.range(tl.program_id(0), tiles_m * tiles_n, PROGRAMS, flatten=True):
        tm, tn = grouped_tile(tile, tiles_m, tiles_n, 2)
        acc = tl.zeros((BM, BN), dtype=tl.float32)
        for step in range(tl.cdiv(K, BK)):
            acc = tl.dot(a.load([tm * BM, step * BK]), b.load([tn * BN, step * BK]).T, acc)
        left, right = tl.split(tl.permute(tl.reshape(acc, (BM, 2, BN // 2)), (0, 2, 1)))
        c.store([tm * BM, tn * BN], left.to(c.dtype))
        c.store([tm * BM, tn * BN + BN // 2], right.to(c.dtype))


def test_persistent_matmul_with_descriptors(target, rng):
    a, b = (rng.integers(-4, 4, (rows, 80)).astype(ml_dtypes.bfloat16) for rows in (100, 48))
    c = triton.empty((100, 48), "float16")
    described = [
        TensorDescriptor.from_tensor(triton.to_device(a), [64, 32]),
        TensorDescriptor.from_tensor(triton.to_device(b), [32, 32]),
        TensorDescriptor.from_tensor(c, [64, 16]),
    ]
    persistent_matmul[(3,)](*described, 100, 48, 80, PROGRAMS=3, num_stages=3)
    assert_array_equal(c.numpy(), wide(a) @ wide(b).T)


@triton.jit
def attend(state, q, keys, values, rows, start, end, scale, BN: tl.constexpr, MASKED: tl.constexpr):
    acc, total, peak = state
    keys, values = tl.advance(keys, (0, start)), tl.advance(values, (start, 0))
    for first in range(start, end, BN):
        first = tl.multiple_of(first, BN)
        scores = tl.dot(q, tl.load(keys, boundary_check=(1,), padding_option="zero")) * scale
        if MASKED:
            scores += tl.where(rows[:, None] >= first + tl.arange(0, BN)[None, :], 0, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.math.exp2(scores - higher[:, None]), tl.math.exp2(peak - higher)
        v = tl.load(values, boundary_check=(0,), padding_option="zero")
        acc = tl.dot(weights.to(v.dtype), v, acc * decay[:, None])
        total, peak = total * decay + tl.sum(weights, 1), higher
        keys, values = tl.advance(keys, (0, BN)), tl.advance(values, (BN, 0))
    return acc, total, peak


@triton.jit
def attention(Q, K, V, Out, scale, n, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    top, head = tl.program_id(0) * BM, tl.program_id(1).to(tl.int64) * n * D
    queries = tl.make_block_ptr(Q + head, (n, D), (D, 1), (top, 0), (BM, D), order=(1, 0))
    keys = tl.make_block_ptr(K + head, (D, n), (1, D), (0, 0), (D, BN), order=(0, 1))
    values = tl.make_block_ptr(V + head, (n, D), (D, 1), (0, 0), (BN, D), order=(1, 0))
    q, rows = tl.load(queries, boundary_check=(0,)), top + tl.arange(0, BM)
    peak = tl.zeros([BM], dtype=tl.float32) - float("inf")
    state = tl.zeros([BM, D], dtype=tl.float32), tl.zeros([BM], dtype=tl.float32), peak
    scale *= 1.44269504
    state = attend(state, q, keys, values, rows, 0, top, scale, BN, False)
    acc, total, _ = attend(state, q, keys, values, rows, top, top + BM, scale, BN, True)
    out = tl.make_block_ptr(Out + head, (n, D), (D, 1), (top, 0), (BM, D), order=(1, 0))
    tl.store(out, (acc / total[:, None]).to(Out.type.element_ty), boundary_check=(0,))


def test_causal_attention_with_block_pointers(run, rng):
    q, k, v = (rng.normal(size=(2, 100, 32)).astype("float16") for _ in range(3))
    out = np.zeros_like(q)
    run(attention, q, k, v, out, 0.2, 100, D=32, BM=64, BN=32, grid=(2, 2), waves_per_eu=2)
    weights = np.tril(np.exp(wide(q) @ wide(k).swapaxes(1, 2) * 0.2))
    assert_allclose(out, weights @ wide(v) / weights.sum(2, keepdims=True), atol=4e-3)


@triton.jit
def norm_backward(DX, DY, X, DW, Locks, n, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * n + at, mask=at < n, other=0).to(tl.float32)
    dy = tl.load(DY + row * n + at, mask=at < n, other=0).to(tl.float32)
    centred = tl.where(at < n, x - tl.sum(x, axis=0) / n, 0.0)
    rstd = tl.extra.cuda.libdevice.rsqrt(tl.sum(centred * centred, axis=0) / n)
    unit = centred * rstd
    dx = (dy - (unit * tl.sum(unit * dy, axis=0) + tl.sum(dy, axis=0)) / n) * rstd
    tl.store(DX + row * n + at, dx, mask=at < n)
    lock, part = Locks + row % GROUPS, dy * unit
    DW += row % GROUPS * n + at
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.load(lock + GROUPS) == 0:
        tl.atomic_xchg(lock + GROUPS, 1)
    else:
        part += tl.load(DW, mask=at < n)
    tl.store(DW, part, mask=at < n)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_layer_norm_backward_with_locks(run, rng):
    x, dy = (rng.normal(size=(24, 200)).astype("float32") for _ in range(2))
    dx, dw = np.zeros_like(x), np.full((2, 200), np.nan, "float32")
    run(norm_backward, dx, dy, x, dw, np.zeros(4, "int32"), 200, GROUPS=2, BLOCK=256, grid=24)
    deviation = wide(x).std(1, keepdims=True)
    unit = (x - wide(x).mean(1, keepdims=True)) / deviation
    means = [each.mean(1, keepdims=True) for each in (unit * dy, wide(dy))]
    assert_allclose(dx, (dy - unit * means[0] - means[1]) / deviation, atol=1e-5)
    assert_allclose(dw.sum(0), (unit * dy).sum(0), atol=1e-4)


@triton.jit
def scaled_experts(
    a, b, c, a_scales, b_scales, weights, order, experts, padded, slots, N, K,
    TOP: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, OUT: tl.constexpr,
):  # fmt: skip
    tm, tn = tl.program_id(0), tl.program_id(1)
    if tm * BM >= tl.load(padded):
        return
    slot = tl.load(order + tm * BM + tl.arange(0, BM).to(tl.int64))
    real, columns, ks = slot < slots, tn * BN + tl.arange(0, BN), tl.arange(0, BK)
    c += slot[:, None] * N + columns[None, :]
    expert = tl.load(experts + tm).to(tl.int64)
    if expert == -1:
        tl.store(c, tl.zeros((BM, BN), dtype=OUT), mask=real[:, None])
        return
    a += slot[:, None] // TOP * K + ks[None, :]
    b += expert * N * K + columns[None, :] * K + ks[:, None]
    b_scales += (expert * (N // BN) + columns // BN) * (K // BK)
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(tl.cdiv(K, BK)):
        x = tl.load(a, mask=real[:, None] & (ks[None, :] < K - step * BK), other=0.0)
        y = tl.load(b, mask=ks[:, None] < K - step * BK, other=0.0)
        x_scale = tl.load(a_scales + slot // TOP * (K // BK) + step, mask=real, other=0.0)
        acc += tl.dot(x, y) * x_scale[:, None] * tl.load(b_scales + step)[None, :]
        a += BK
        b += BK
    acc *= tl.load(weights + slot, mask=real, other=0)[:, None]
    tl.store(c, acc.to(OUT), mask=real[:, None])


def test_experts_with_block_scaled_fp8(run, rng):
    chosen = rng.integers(-1, 2, 40)
    order, experts = [], []
    for expert in range(-1, 2):
        slots = list(np.flatnonzero(chosen == expert))
        order += slots + [40] * (-len(slots) % 16)
        experts += [expert] * triton.cdiv(len(slots), 16)
    a, b = (
        rng.integers(-4, 4, shape).astype(ml_dtypes.float8_e4m3fn)
        for shape in ((20, 96), (2, 64, 96))
    )
    a_scales, b_scales, weights = (rng.random(s, "float32") for s in ((20, 3), (2, 2, 3), 40))
    c = np.ones((40, 64), "float32")
    tables = [np.array(each, "int32") for each in (order, experts, [len(order)])]
    arguments = (a, b, c, a_scales, b_scales, weights, *tables, 40, 64, 96)
    tile = {"BM": 16, "BN": 32, "BK": 32}
    run(scaled_experts, *arguments, TOP=2, OUT=tl.float32, grid=(len(experts) + 1, 2), **tile)
    x = (wide(a) * a_scales.repeat(32, 1)).repeat(2, 0)
    y = wide(b) * b_scales.repeat(32, 1).repeat(32, 2)
    expected = np.einsum("sk,snk->sn", x, y[chosen]) * (weights * (chosen >= 0))[:, None]
    assert_allclose(c, expected, atol=1e-4)
