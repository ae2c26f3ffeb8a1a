"""The kernels of dispatch and combine. docs/moe.md says why no round can disturb another."""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import symtile.language as sl
from symtile.kernel import jit

# A rank's blocks add up to this on each signal in each round, however many they are.
ROUND = 1 << 20


@jit
def choices_of(ids, tokens, end, P: sl.constexpr):
    """The experts of each token, and whether each id is allowed."""
    k = sl.arange(0, P.choice_tile)[None, :]
    present = (tokens[:, None] < end) & (k < P.top_k)
    experts = sl.load(ids + tokens[:, None] * P.top_k + k, mask=present, other=-1)
    return experts, (experts >= -1) & (experts < P.experts)


@jit
def destinations_of(experts, P: sl.constexpr):
    """For each token and rank, 1 if the rank holds any of the token's experts."""
    owners = experts // P.experts_per_rank
    return sl.max((owners[:, :, None] == sl.arange(0, P.rank_tile)[None, None, :]).to(sl.int32), 1)


@jit
def count_tokens(ids, end, P: sl.constexpr):
    """How many of the first `end` tokens go to each rank."""
    counts = sl.zeros((P.count_tile, P.rank_tile), sl.int32)
    for start in range(0, end, P.count_tile):
        experts, allowed = choices_of(ids, start + sl.arange(0, P.count_tile), end, P)
        counts += destinations_of(sl.where(allowed, experts, -1).to(sl.int32), P)
    return sl.sum(counts, 0)


@jit
def flagged(value, epoch):
    return (epoch << 32) | value


@jit
def send_counts(table, counts, epoch, P: sl.constexpr):
    """Fills this rank's row of every rank's table."""
    ranks = sl.arange(0, P.rank_tile)[None, :]
    for start in range(0, P.ranks, P.sender_tile):
        peers = start + sl.arange(0, P.sender_tile)[:, None]
        words = flagged(counts[None, :], epoch)
        sl.put(table + sl.rank() * P.rank_tile + ranks, words, peers, peers < P.ranks, word=8)


@jit
def read_counts(table, epoch, P: sl.constexpr):
    """The tokens that each rank gets from the ranks before this one, and from all."""
    ranks = sl.arange(0, P.rank_tile)[None, :]
    before = sl.zeros((P.sender_tile, P.rank_tile), sl.int32)
    total = before
    for start in range(0, P.ranks, P.sender_tile):
        senders = start + sl.arange(0, P.sender_tile)[:, None]
        words = sl.poll(table + senders * P.rank_tile + ranks, epoch, senders, senders < P.ranks)
        before += sl.where(senders < sl.rank(), words.to(sl.int32), 0)
        total += words.to(sl.int32)
    return sl.sum(before, 0), total


@jit
def routes_of(goes, slots, P: sl.constexpr):
    """Each token's destinations in order of rank, as (peer, slot); a peer of -1 is none."""
    ranks = sl.arange(0, P.rank_tile)[None, :]
    if P.route_tile == P.rank_tile:
        return sl.where(goes != 0, ranks, -1), slots
    place = sl.where(goes != 0, sl.cumsum(goes, 1) - 1, -1)
    here = place[:, None, :] == sl.arange(0, P.route_tile)[None, :, None]
    peers = sl.max(sl.where(here, ranks[:, None, :], -1), 2)
    return peers, sl.max(sl.where(here, slots[:, None, :], 0), 2)


@jit
def send_fields(buffer, fields, peers, slots, WIDTH: sl.constexpr):
    """Sends a few values for each token to all its destinations, in one put."""
    at = sl.arange(0, fields.shape[1])[None, None, :]
    wanted = (peers[:, :, None] >= 0) & (at < WIDTH)
    sl.put(buffer + slots[:, :, None] * WIDTH + at, fields[:, None, :], peers[:, :, None], wanted)


@jit
def share_of(tokens, ROWS: sl.constexpr):
    """The first and last-plus-one of this block's tokens."""
    share = sl.cdiv(sl.cdiv(tokens, ROWS), sl.num_programs(0)) * ROWS
    first = min(sl.program_id(0) * share, tokens)
    return first, min(first + share, tokens)


@jit
def finish_round(finished, epochs, epoch, P: sl.constexpr):
    """Lets the kernel end only when every block of every rank has got here."""
    ranks = sl.arange(0, P.rank_tile)
    leads = sl.program_id(0) == 0
    part = sl.where(leads, ROUND - sl.num_programs(0) + 1, 1)
    sl.signal(finished + sl.rank(), part, ranks, op="add", mask=ranks < P.ranks)
    if leads:
        sl.wait(finished + ranks, epoch * ROUND, source=ranks, mask=ranks < P.ranks)
        sl.store(epochs, epoch)


# Counts differ between ranks and calls, and must not cause a compilation.
@jit(do_not_specialize=["tokens"])
def dispatch(x, ids, weights, tokens, inbox, routes, table, finished, epochs, P: sl.constexpr):
    ROWS: sl.constexpr = P.dispatch.rows
    COLUMNS: sl.constexpr = P.dispatch.columns
    got_tokens, got_ids, got_weights, got_source, got_count = inbox
    route_peers, route_slots = routes
    epoch = sl.load(epochs) + 1
    first, end = share_of(tokens, ROWS)

    # Every block counts for itself: that is quicker than waiting for another to do it.
    leads = sl.program_id(0) == 0
    counts = count_tokens(ids, tokens if leads else first, P)
    if leads:
        send_counts(table, counts, epoch, P)
    before, total = read_counts(table, epoch, P)
    free = before + sl.where(leads, 0, counts)

    for start in range(first, end, ROWS):
        rows = start + sl.arange(0, ROWS)
        present = rows[:, None] < end
        k = sl.arange(0, P.choice_tile)[None, :]
        gates = sl.load(weights + rows[:, None] * P.top_k + k, mask=present & (k < P.top_k))
        experts, allowed = choices_of(ids, rows, end, P)
        sl.require(
            allowed,
            "token {} has expert id {}; an id is from 0 to {}, or -1 for none",
            rows[:, None],
            experts,
            P.experts - 1,
        )
        experts = sl.where(allowed, experts, -1).to(sl.int32)
        goes = destinations_of(experts, P)
        peers, slots = routes_of(goes, free[None, :] + sl.cumsum(goes, 0) - 1, P)
        free += sl.sum(goes, 0)

        for column in range(0, P.hidden, COLUMNS):
            at = column + sl.arange(0, COLUMNS)[None, :]
            piece = sl.load(x + rows[:, None] * P.hidden + at, mask=present & (at < P.hidden))
            sl.dispatch(got_tokens + column, piece, peers, slots, P.hidden, mask=at < P.hidden)

        source = sl.where(sl.arange(0, 2)[None, :] == 0, sl.rank(), rows[:, None])
        send_fields(got_source, source, peers, slots, 2)
        send_fields(got_ids, experts, peers, slots, P.top_k)
        send_fields(got_weights, gates, peers, slots, P.top_k)
        saved = rows[:, None] * P.route_tile + sl.arange(0, P.route_tile)[None, :]
        sl.store(route_peers + saved, peers, mask=present)
        sl.store(route_slots + saved, slots, mask=present)

    if leads:
        mine = sl.arange(0, P.rank_tile)[None, :] == sl.rank()
        sl.store(got_count, sl.sum(sl.where(mine, total, 0)))
    finish_round(finished, epochs, epoch, P)


@jit(do_not_specialize=["available"])
def stage(y, available, staged, count, P: sl.constexpr):
    """Copies the experts' output to where peers can read it."""
    ROWS: sl.constexpr = P.dispatch.rows
    COLUMNS: sl.constexpr = P.dispatch.columns
    needed = sl.load(count)
    for start in range(sl.program_id(0) * ROWS, needed, sl.num_programs(0) * ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        for column in range(0, P.hidden, COLUMNS):
            at = column + sl.arange(0, COLUMNS)[None, :]
            inside = (rows < needed) & (at < P.hidden)
            piece = sl.load(y + rows * P.hidden + at, mask=inside & (rows < available))
            sl.store(staged + rows * P.hidden + at, piece, mask=inside)


@jit(do_not_specialize=["tokens", "first_row", "answers"])
def combine(
    out,
    tokens,
    first_row,
    answers,
    count,
    buffers,
    routes,
    ready,
    finished,
    epochs,
    P: sl.constexpr,
):
    """`first_row` says where in `buffers` this rank's experts left their `answers` rows."""
    ROWS: sl.constexpr = P.combine.rows
    COLUMNS: sl.constexpr = P.combine.columns
    route_peers, route_slots = routes
    epoch = sl.load(epochs) + 1
    ranks = sl.arange(0, P.rank_tile)
    if sl.program_id(0) == 0:
        sl.put(ready + sl.rank(), flagged(first_row, epoch), ranks, ranks < P.ranks, word=8)
        needed = sl.load(count)
        sl.require(needed <= answers, "y has {} rows, but {} were received", answers, needed)
    first_rows = sl.poll(ready + ranks, epoch, ranks, ranks < P.ranks).to(sl.int32)

    first, end = share_of(tokens, ROWS)
    for start in range(first, end, ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        saved = rows * P.route_tile + sl.arange(0, P.route_tile)[None, :]
        peers = sl.load(route_peers + saved, mask=rows < end, other=-1)
        slots = sl.load(route_slots + saved, mask=rows < end)
        if P.route_tile == P.rank_tile:
            slots += first_rows[None, :]
        else:
            theirs = peers[:, :, None] == ranks[None, None, :]
            slots += sl.sum(sl.where(theirs, first_rows[None, None, :], 0), 2)

        for column in range(0, P.hidden, COLUMNS):
            at = column + sl.arange(0, COLUMNS)[None, :]
            total = sl.combine(buffers + column, peers, slots, P.hidden, COLUMNS, at < P.hidden)
            sl.store(out + rows * P.hidden + at, total, mask=(rows < end) & (at < P.hidden))
    finish_round(finished, epochs, epoch, P)
