"""Which ranks a token goes to, and which row it gets on each."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import symtile.language as sl
from symtile.kernel import jit
from symtile.moe.signals import hear, tell


@jit
def load_fields(array, rows, present, WIDTH: sl.constexpr, TILE: sl.constexpr, other=0):
    """A few values for each of a column of rows."""
    at = sl.arange(0, TILE)[None, :]
    return sl.load(array + rows * WIDTH + at, mask=present & (at < WIDTH), other=other)


@jit
def send_fields(buffer, fields, peers, slots, WIDTH: sl.constexpr):
    """Sends a few values for each token to all its destinations, in one put."""
    at = sl.arange(0, fields.shape[1])[None, None, :]
    wanted = (peers[:, :, None] >= 0) & (at < WIDTH)
    sl.put(buffer + slots[:, :, None] * WIDTH + at, fields[:, None, :], peers[:, :, None], wanted)


@jit
def is_allowed(ids, P: sl.constexpr):
    return (ids >= -1) & (ids < P.experts)


@jit
def choices_of(ids, tokens, replicas, P: sl.constexpr):
    """The slot of each expert, or -1. Successive tokens and ranks take its replicas in turn."""
    experts = sl.where(is_allowed(ids, P), ids, -1).to(sl.int32)
    if replicas is None:
        return experts
    starts, slots = replicas
    first = sl.load(starts + experts, experts >= 0)
    count = sl.load(starts + experts + 1, experts >= 0, 1) - first
    return sl.load(slots + first + (tokens + sl.rank()) % count, experts >= 0, -1)


@jit
def destinations_of(choices, gateways, P: sl.constexpr):
    """For each token and rank, 1 if the rank holds any of its choices, or is the way to one."""
    owners = choices // P.experts_per_rank
    if gateways is not None:
        owners = sl.load(gateways + owners, owners >= 0, -1)
    ranks = sl.arange(0, P.rank_tile)[None, :]
    if P.rank_tile <= 32:
        return sl.reduce_or(sl.where(owners >= 0, 1 << owners, 0), 1)[:, None] >> ranks & 1
    return sl.max((owners[:, :, None] == ranks[:, None, :]).to(sl.int32), 1)


@jit
def count_tokens(ids, end, replicas, gateways, P: sl.constexpr):
    """How many of the first `end` tokens go to each rank."""
    counts = sl.zeros((P.count_tile, P.rank_tile), sl.int32)
    for start in range(0, end, P.count_tile):
        tokens = start + sl.arange(0, P.count_tile)[:, None]
        given = load_fields(ids, tokens, tokens < end, P.top_k, P.choice_tile, -1)
        counts += destinations_of(choices_of(given, tokens, replicas, P), gateways, P)
    return sl.sum(counts, 0)


@jit
def send_counts(table, counts, epoch, P: sl.constexpr):
    """Fills this rank's row of every rank's table."""
    ranks = sl.arange(0, P.rank_tile)[None, :]
    for start in range(0, P.ranks, P.sender_tile):
        peers = start + sl.arange(0, P.sender_tile)[:, None]
        tell(table + sl.rank() * P.rank_tile + ranks, counts[None, :], epoch, peers, P)


@jit
def read_counts(table, sender, epoch, P: sl.constexpr):
    """The tokens that each rank gets from the ranks before `sender`, and from all."""
    ranks = sl.arange(0, P.rank_tile)[None, :]
    before = sl.zeros((P.sender_tile, P.rank_tile), sl.int32)
    total = before
    for start in range(0, P.ranks, P.sender_tile):
        senders = start + sl.arange(0, P.sender_tile)[:, None]
        counts = hear(table + senders * P.rank_tile + ranks, epoch, senders, P)
        before += sl.where(senders < sender, counts, 0)
        total += counts
    return sl.sum(before, 0), total


@jit
def own_count(total, P: sl.constexpr):
    return sl.sum(sl.where(sl.arange(0, P.rank_tile)[None, :] == sl.rank(), total, 0))


@jit
def close_up(peers, slots, first, COUNT: sl.constexpr):
    """So many of the routes that lead somewhere, after the `first` of those."""
    place = sl.where(peers >= 0, sl.cumsum((peers >= 0).to(sl.int32), 1) - 1, -1)
    here = place[:, None, :] == first + sl.arange(0, COUNT)[None, :, None]
    peers = sl.max(sl.where(here, peers[:, None, :], -1), 2)
    return peers, sl.max(sl.where(here, slots[:, None, :], 0), 2)


@jit
def take_rows(goes, free, P: sl.constexpr):
    """Each token's destinations in order of rank, as (peer, slot), and the rows still free.

    A peer of -1 is none.
    """
    ranks = sl.arange(0, P.rank_tile)[None, :]
    slots = free[None, :] + sl.cumsum(goes, 0) - 1
    free += sl.sum(goes, 0)
    if P.route_tile == P.rank_tile:
        return sl.where(goes != 0, ranks, -1), slots, free
    return *close_up(sl.where(goes != 0, ranks, -1), slots, 0, P.route_tile), free


@jit
def for_routes(values, peers, P: sl.constexpr):
    """For each route, its peer's element of `values`."""
    if P.route_tile == P.rank_tile:
        return values[None, :]
    theirs = peers[:, :, None] == sl.arange(0, P.rank_tile)[None, None, :]
    return sl.sum(sl.where(theirs, values[None, None, :], 0), 2)


@jit
def routes_of(routes, rows, end, P: sl.constexpr):
    """The peers and slots that the last dispatch saved."""
    peers = load_fields(routes[0], rows, rows < end, P.route_tile, P.route_tile, -1)
    return peers, load_fields(routes[1], rows, rows < end, P.route_tile, P.route_tile)


@jit
def own_step(ROWS: sl.constexpr, F: sl.constexpr):
    """This block's rows of a large batch, and its step of them. Neighbours share pages."""
    first, step = divmod(sl.program_id(0), F.steps)
    return first * ROWS + sl.arange(0, ROWS)[:, None], step


@jit
def share_of(tokens, ROWS: sl.constexpr):
    """The first and last-plus-one of this block's tokens."""
    share = sl.cdiv(sl.cdiv(tokens, ROWS), sl.num_programs(0)) * ROWS
    first = min(sl.program_id(0) * share, tokens)
    return first, min(first + share, tokens)
