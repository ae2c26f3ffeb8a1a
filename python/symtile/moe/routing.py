"""Router output for the demo and the benchmarks: made up like DeepSeek-V3's, or replayed."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symtile.errors import UsageError

_GROUPS, _GROUPS_CHOSEN = 8, 4
# The spread of the experts' popularity, against 1 for that of a token's own preferences.
_SKEW = 0.3


def skewed_routing(
    ranks: int, tokens: int, experts: int, top_k: int, seed: int = 0
) -> NDArray[np.int32]:
    """Ids [ranks, tokens, top_k]. Each token picks from its best 4 of 8 groups of experts."""
    if top_k > experts:
        raise UsageError(f"cannot choose {top_k} of {experts} experts")
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((ranks, tokens, experts), np.float32)
    scores += _SKEW * rng.standard_normal(experts, np.float32)
    size = experts // _GROUPS
    if experts % _GROUPS == 0 and size * _GROUPS_CHOSEN >= top_k:
        grouped = scores.reshape(ranks, tokens, _GROUPS, size)
        merit = np.sort(grouped, -1)[..., -2:].sum(-1)
        grouped[merit < np.sort(merit, -1)[..., -_GROUPS_CHOSEN, None]] = -np.inf
    return np.argsort(-scores, -1)[..., :top_k].astype(np.int32)


def load_routing(path: Path, ranks: int, experts: int) -> list[NDArray[Any]]:
    """Each rank's ids from a file of [ranks, tokens, top_k], or of [tokens, top_k] to deal out."""
    try:
        ids = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, SyntaxError) as error:
        raise UsageError(f"{path} is not a .npy file of expert ids: {error}") from None
    if ids.dtype.kind not in "iu" or ids.ndim not in (2, 3):
        raise UsageError(
            f"{path} holds {ids.dtype}{list(ids.shape)}; expert ids are integers, "
            "shaped [tokens, top_k] or [ranks, tokens, top_k]"
        )
    if ids.ndim == 3 and len(ids) != ranks:
        raise UsageError(f"{path} has ids for {len(ids)} ranks, not {ranks}; set --ranks")
    bad = np.argwhere((ids < -1) | (ids >= experts))
    if len(bad):
        raise UsageError(
            f"{path} has expert id {ids[tuple(bad[0])]} at {bad[0].tolist()}; an id is from 0 to "
            f"{experts - 1}, or -1 for none; set --experts if there are more"
        )
    parts = list(ids) if ids.ndim == 3 else np.array_split(ids, ranks)
    return [np.array(part, np.int32, order="C") for part in parts]


def destinations(ids: NDArray[Any], experts: int, ranks: int) -> NDArray[np.bool_]:
    """Whether each token goes to each rank: [..., tokens, ranks]."""
    owners = ids // -(-experts // ranks)
    goes: NDArray[np.bool_] = (owners[..., None] == np.arange(ranks)).any(-2)
    return goes


def rows_moved(goes: NDArray[np.bool_]) -> int:
    """Rows sent plus rows received. A token that goes to several ranks is read once."""
    return int(goes.any(-1).sum() + goes.sum())
