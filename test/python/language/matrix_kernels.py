"""Products that several tests run or compile, and exact inputs for them."""

import numpy as np

import symtile as st
import symtile.language as sl


@st.jit
def matmul(
    a, b, c, M, N, K, a_strides, b_strides,
    TILE: sl.constexpr, WINDOWS: sl.constexpr = False, PRECISION: sl.constexpr = None,
):  # fmt: skip
    BM: sl.constexpr = TILE[0]
    BN: sl.constexpr = TILE[1]
    BK: sl.constexpr = TILE[2]
    row, column = sl.program_id(0) * BM, sl.program_id(1) * BN
    rows, columns = row + sl.arange(0, BM)[:, None], column + sl.arange(0, BN)[None, :]
    depth = sl.arange(0, BK)
    left = a + rows * a_strides[0] + depth[None, :] * a_strides[1]
    right = b + depth[:, None] * b_strides[0] + columns * b_strides[1]
    total = sl.zeros((BM, BN), c.dtype.element_ty)
    for step in range(sl.cdiv(K, BK)):
        k = step * BK
        if WINDOWS:
            x = sl.make_tensor_descriptor(a, (M, K), a_strides, (BM, BK)).load([row, k])
            y = sl.make_tensor_descriptor(b, (K, N), b_strides, (BK, BN)).load([k, column])
        else:
            x = sl.load(left, (rows < M) & (depth[None, :] < K - k))
            y = sl.load(right, (depth[:, None] < K - k) & (columns < N))
            left += BK * a_strides[1]
            right += BK * b_strides[0]
        total = sl.dot(x, y, total, input_precision=PRECISION)
    sl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


def small_integers(rng, shape, dtype):
    """Every type holds these, and every sum of their products is exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


def stored(matrix, transposed):
    """The memory of a matrix in row-major or column-major order, and its strides."""
    rows, columns = matrix.shape
    return (matrix.T.copy(), (1, rows)) if transposed else (matrix.copy(), (columns, 1))


def sum_type(dtype):
    if np.dtype(dtype).kind in "iu":
        return np.int32
    return np.float64 if dtype == np.float64 else np.float32


def multiplied(run, a, b, tile, order="nn", **options):
    (m, k), n = a.shape, b.shape[1]
    (left, a_strides), (right, b_strides) = stored(a, order[0] == "t"), stored(b, order[1] == "t")
    c = np.full((m, n), 77, sum_type(a.dtype))
    grid = st.cdiv(m, tile[0]), st.cdiv(n, tile[1])
    run(matmul, left, right, c, m, n, k, a_strides, b_strides, tile, grid=grid, **options)
    return c


def exact(a, b):
    return a.astype("float64") @ b.astype("float64")
