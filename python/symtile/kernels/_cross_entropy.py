"""The mean cross entropy of logits and class numbers, in float32 whatever their type."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls

import math
from typing import Any

import symtile as st
import symtile.language as sl
from symtile.kernels.rows import LOG2_E, Rows, block_rows, load_tile, row_tiles

IGNORED = -100


@st.jit
def losses_kernel(
    logits, targets, losses, rows, n, ROWS: sl.constexpr, WIDTH: sl.constexpr, LONG: sl.constexpr
):
    block = block_rows(rows, n, ROWS, WIDTH)
    row = block[0]
    target = sl.load(targets + row, row < rows, IGNORED)
    is_class = (target >= 0) & (target < n)
    chosen = sl.load(logits + row * n + target, is_class).to(sl.float32)

    top, mass = sl.full((ROWS, 1), -math.inf, sl.float32), sl.zeros((ROWS, 1), sl.float32)
    for start in range(0, n if LONG else WIDTH, WIDTH):
        values = load_tile(logits, block, start, -math.inf)
        highest = sl.maximum(top, sl.max(values, 1, keep_dims=True))
        offset = sl.where(highest == -math.inf, 0.0, highest)
        # `exp` keeps the precision of tiny results, which a sum does not need, at twice the work.
        terms = sl.exp2((values - offset) * LOG2_E)
        mass = mass * sl.exp(top - offset) + sl.sum(terms, 1, keep_dims=True)
        top = highest
    # Any sooner, and the row's loads would wait for the target.
    sl.require(is_class | (target == IGNORED), "target {} is {}, of {} classes", row, target, n)
    sl.store(losses + row, sl.where(is_class, top - chosen + sl.log(mass), 0.0), row < rows)


@st.jit
def mean_kernel(losses, targets, out, rows, WIDTH: sl.constexpr):
    total, counted = sl.zeros((WIDTH,), sl.float32), sl.zeros((WIDTH,), sl.int32)
    for start in range(0, rows, WIDTH):
        at = start + sl.arange(0, WIDTH)
        total += sl.load(losses + at, at < rows)
        counted += (sl.load(targets + at, at < rows, IGNORED) != IGNORED).to(sl.int32)
    sl.store(out, sl.sum(total) / sl.sum(counted))


def cross_entropy(logits: Any, targets: Any) -> Any:
    """The classes run along the last axis. A target of -100 is left out."""
    given = Rows.of("logits", logits)
    Rows.of("targets", targets, given.shape[:-1], ("int32", "int64"))
    losses, out = given.empty((given.rows,), "float32"), given.empty((), "float32")
    blocks, options = row_tiles(given.rows, given.columns, widest=4096)
    losses_kernel[blocks](logits, targets, losses, given.rows, given.columns, **options)
    mean_kernel[1](losses, targets, out, given.rows, 2048, num_warps=8)
    return out


run = cross_entropy
SHAPES = [{"rows": 8192, "classes": 32000, "dtype": "bfloat16"}]


def reference(logits, targets):
    import torch

    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten().long())


def make_inputs(random, rows, classes, dtype):
    return random((rows, classes), dtype), random(rows, "int64", classes)
