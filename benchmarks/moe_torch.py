"""The round trip of tokens in plain PyTorch, routing included, for ranks on one GPU.

Nothing here waits for the host or signals a peer, so that it can be replayed from graphs: it is
told beforehand how many rows each rank sends to each other.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

Gather = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""(rows, goes, slots, token of each row) -> each token's sum."""


def _by_index_add(rows: Tensor, goes: Tensor, _: Tensor, tokens: Tensor) -> Tensor:
    total = rows.new_zeros((len(goes), rows.shape[1]), dtype=torch.float32)
    return total.index_add_(0, tokens, rows[:-1].float()).to(rows.dtype)


def _by_indexing(rows: Tensor, goes: Tensor, slots: Tensor, _: Tensor) -> Tensor:
    return rows[slots].sum(1)


def _by_embedding_bag(rows: Tensor, goes: Tensor, slots: Tensor, _: Tensor) -> Tensor:
    return embedding_bag(slots, rows, mode="sum", padding_idx=len(rows) - 1)


GATHERS: dict[str, Gather] = {
    "index_add_": _by_index_add,
    "indexing": _by_indexing,
    "embedding_bag": _by_embedding_bag,
}


class RoundTrip:
    """Sends tokens, ids and weights in order of rank, and sums the rows as they came."""

    def __init__(self, x: Tensor, ids: Tensor, weights: Tensor, goes: Any, experts: int) -> None:
        self.x, self.ids, self.weights = x, ids, weights
        self.ranks, self.sent = goes.shape[1], int(goes.sum())
        self.fanout = int(goes.sum(1).max())
        self.per_rank = experts // self.ranks
        # The last row stays zero, for the places that a token does not use.
        self.inbox = x.new_zeros((self.sent + 1, x.shape[1]))

    def __call__(self, gather: Gather) -> Tensor:
        goes = torch.zeros((len(self.x), self.ranks), dtype=torch.bool, device=self.x.device)
        goes.scatter_(1, (self.ids // self.per_rank).long(), True)
        order = goes.T.flatten()
        tokens = torch.nonzero_static(order, size=self.sent)[:, 0] % len(self.x)
        torch.index_select(self.x, 0, tokens, out=self.inbox[:-1])
        self.fields = self.ids[tokens], self.weights[tokens]
        slots = torch.where(order, order.cumsum(0) - 1, self.sent).view(self.ranks, -1).T
        slots = slots.sort(1).values[:, : self.fanout].contiguous()
        return gather(self.inbox, goes, slots, tokens)
