"""Dispatch and combine in plain Python loops, sharing nothing with the library."""

import ml_dtypes
import numpy as np

DTYPES = {"bfloat16": ml_dtypes.bfloat16, "float16": np.float16, "float32": np.float32}


def random_batches(seed, counts, hidden, experts, top_k, dtype):
    """(x, ids, weights) for each rank, with repeated and absent experts."""
    rng = np.random.default_rng(seed)
    return [
        (
            rng.standard_normal((tokens, hidden)).astype(DTYPES[dtype]),
            rng.integers(-1, experts, (tokens, top_k), dtype=np.int32),
            rng.random((tokens, top_k), dtype=np.float32),
        )
        for tokens in counts
    ]


def arrivals(batches, experts):
    """For each rank, the (sender, token) pairs that it receives, in order."""
    per_rank = -(-experts // len(batches))
    inboxes = [[] for _ in batches]
    for sender, (_, ids, _) in enumerate(batches):
        for token, chosen in enumerate(ids):
            for rank in {int(expert) // per_rank for expert in chosen if expert >= 0}:
                inboxes[rank].append((sender, token))
    return inboxes


def expert(rank, rows):
    """A stand-in that differs between ranks, so that a wrong source shows."""
    return (rows.astype(np.float32) * (rank + 1.5)).astype(rows.dtype)


def combined(batches, experts):
    sums = [np.zeros(x.shape, np.float32) for x, _, _ in batches]
    for rank, inbox in enumerate(arrivals(batches, experts)):
        for sender, token in inbox:
            sums[sender][token] += expert(rank, batches[sender][0][token]).astype(np.float32)
    return [total.astype(x.dtype) for total, (x, _, _) in zip(sums, batches, strict=True)]
