"""The kernels of dispatch. docs/moe.md says why no round can disturb another.

An inbox is a tuple of rows, ids, weights and sources. A mailbox is an inbox with `max_tokens` rows
for each sender, and the routes of those that it passes on. `links` is what nodes.py's `links_of`
gives. `form` is what the ranks must agree on: the kind of call, and the widths of rows and scales.
"""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import symtile.language as sl
from symtile.kernel import jit
from symtile.moe.routes import (
    choices_of,
    count_tokens,
    destinations_of,
    for_routes,
    is_allowed,
    load_fields,
    own_count,
    own_step,
    read_counts,
    routes_of,
    send_counts,
    send_fields,
    share_of,
    take_rows,
)
from symtile.moe.rows import move_rows, read_step, write_step, write_tile
from symtile.moe.signals import (
    check_headers,
    everyone,
    header_of,
    send_header,
    sign_off,
    wait_for_ranks,
)

_DISAGREEMENT = (
    "the ranks disagree about a dispatch: rank {} differs from this one in the dtype or width of "
    "x or scales, in quantize, or in whether it called dispatch_send"
)


@jit
def send_labels(inbox, labels, peers, slots, P: sl.constexpr):
    """The ids, weights and source of each row."""
    for at, width in enumerate((P.top_k, P.top_k, 2)):
        if peers is None:
            write_tile(inbox[1 + at], labels[at], 0, None, slots, width, width)
        else:
            send_fields(inbox[1 + at], labels[at], peers, slots, width)


@jit
def read_tokens(x, ids, weights, start, end, P: sl.constexpr, F: sl.constexpr):
    """The ids and weights of a block's next tokens; if it reads ahead, their first step too."""
    rows = start + sl.arange(0, P.dispatch.rows)[:, None]
    gates = load_fields(weights, rows, rows < end, P.top_k, P.choice_tile)
    given = load_fields(ids, rows, rows < end, P.top_k, P.choice_tile, -1)
    return given, gates, read_step(x, rows, rows < end, 0, F) if P.dispatch.ahead else ()


@jit
def pass_on(mailbox, rows, present, inbox, peers, slots, P: sl.constexpr, F: sl.constexpr):
    labels = (
        load_fields(mailbox[1], rows, present, P.top_k, P.choice_tile),
        load_fields(mailbox[2], rows, present, P.top_k, P.choice_tile),
        load_fields(mailbox[3], rows, present, 2, 2),
    )
    move_rows(mailbox[0], rows, present, inbox[0], peers, slots, F)
    send_labels(inbox, labels, peers, slots, P)


@jit
def unpack(mailbox, inbox, sent, P: sl.constexpr, F: sl.constexpr):
    """Moves each sender's rows up against those of the one before."""
    ROWS: sl.constexpr = P.dispatch.rows
    total, ends = sl.sum(sent), sl.cumsum(sent)[None, :]
    gaps = P.max_tokens - sent[None, :]
    for start in range(sl.program_id(0) * ROWS, total, sl.num_programs(0) * ROWS):
        slots = start + sl.arange(0, ROWS)[:, None]
        rows = slots + sl.sum(sl.where(ends <= slots, gaps, 0), 1)[:, None]
        pass_on(mailbox, rows, slots < total, inbox, None, sl.where(slots < total, slots, -1), P, F)


@jit
def fan_out(mailbox, inbox, table, links, control, epoch, P: sl.constexpr, F: sl.constexpr):
    """Hands the tokens that entered the node here to those of its ranks that they are for."""
    ROWS: sl.constexpr = P.dispatch.rows
    _, _, senders, neighbours = links
    block = sl.program_id(0)
    for place in range(P.relays):
        sender = sl.load(senders + place)
        if sender >= 0:
            before, _ = read_counts(table, sender, epoch, P)
            count = sl.load(header_of(control, epoch, sender, P) + 3).to(sl.int32)
            for start in range(block * ROWS, count, sl.num_programs(0) * ROWS):
                rows = start + sl.arange(0, ROWS)[:, None]
                present = rows < count
                rows += place * P.max_tokens
                peers = load_fields(mailbox[4], rows, present, P.route_tile, P.route_tile, -1)
                slots = load_fields(mailbox[5], rows, present, P.route_tile, P.route_tile)
                peers = sl.where(sl.load(neighbours + peers, peers >= 0) != 0, peers, -1)
                slots += for_routes(before, peers, P)
                pass_on(mailbox, rows, present, inbox, peers, slots, P, F)
            block = (block - sl.cdiv(count, ROWS)) % sl.num_programs(0)


# Counts differ between ranks and calls, and must not cause a compilation.
@jit(do_not_specialize=["tokens"])
def dispatch(
    x,
    ids,
    weights,
    tokens,
    replicas,
    routes,
    mailbox,
    inbox,
    count,
    table,
    links,
    controls,
    form: sl.constexpr,
    P: sl.constexpr,
    F: sl.constexpr,
    WAITS: sl.constexpr,
):
    """Puts each token in its place, or if there is a mailbox, there. `x` may be None."""
    ROWS: sl.constexpr = P.dispatch.rows
    control = controls[0]
    epoch = sl.load(control[3]) + 1
    first, end = share_of(tokens, ROWS)
    ranks = sl.arange(0, P.rank_tile)
    if P.dispatch.ahead:
        # These arrive while the counts are on their way.
        ahead = read_tokens(x, ids, weights, first, end, P, F)

    # Every block counts for itself: that is quicker than waiting for another to do it.
    leads = sl.program_id(0) == 0
    counted = tokens if leads else first if first < end else 0
    counts = count_tokens(ids, counted, replicas, None, P)
    free, header = sl.where(leads, 0, counts), form
    if P.relays:
        relayed = count_tokens(ids, counted, replicas, links[0], P)
        places = sl.load(links[1] + ranks, ranks < P.ranks) * P.max_tokens
        free_relays, header = places + sl.where(leads, 0, relayed), (*form, relayed[:, None])
    if leads:
        send_counts(table, counts, epoch, P)
        send_header(control, epoch, header, P)
    if mailbox is None:
        before, total = read_counts(table, sl.rank(), epoch, P)
        free += before
    elif not P.relays:
        free += sl.rank() * P.max_tokens

    target = inbox if mailbox is None else mailbox
    for start in range(first, end, ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        if P.dispatch.ahead:
            given, gates, piece = ahead
            ahead = read_tokens(x, ids, weights, start + ROWS, end, P, F)
        else:
            given, gates, _ = read_tokens(x, ids, weights, start, end, P, F)
        sl.require(
            is_allowed(given, P),
            "token {} has expert id {}; an id is from 0 to {}, or -1 for none",
            rows,
            given,
            P.experts - 1,
        )
        choices = choices_of(given, rows, replicas, P)
        peers, slots, free = take_rows(destinations_of(choices, None, P), free, P)
        saved = rows * P.route_tile + sl.arange(0, P.route_tile)[None, :]
        sl.store(routes[0] + saved, peers, mask=rows < end)
        if not P.by_mail:
            sl.store(routes[1] + saved, slots, mask=rows < end)
        if P.relays:
            onward = peers, slots
            goes = destinations_of(choices, links[0], P)
            peers, slots, free_relays = take_rows(goes, free_relays, P)
            send_fields(mailbox[4], onward[0], peers, slots, P.route_tile)
            send_fields(mailbox[5], onward[1], peers, slots, P.route_tile)

        if P.dispatch.ahead:
            write_step(target[0], piece, 0, peers, slots, F)
        if x is not None:
            for step in range(1 if P.dispatch.ahead else 0, F.steps):
                values = read_step(x, rows, rows < end, step, F)
                write_step(target[0], values, step, peers, slots, F)
        source = sl.where(sl.arange(0, 2)[None, :] == 0, sl.rank(), rows)
        send_labels(target, (choices, gates, source), peers, slots, P)

    if x is not None:
        sign_off(control, epoch, everyone(P), P.dispatch.lanes, P)
    if leads:
        if mailbox is None:
            sl.store(count, own_count(total, P))
            if x is not None:
                close_dispatch(control, epoch, form, P, WAITS)
        else:
            sl.store(control[3] + 1, epoch)


@jit
def close_dispatch(control, epoch, form: sl.constexpr, P: sl.constexpr, WAITS: sl.constexpr):
    check_headers(control, epoch, form, _DISAGREEMENT, P)
    # The epoch may change only when all of this rank's blocks have read it.
    wanted = everyone(P) if WAITS else sl.arange(0, P.rank_tile) == sl.rank()
    wait_for_ranks(control, epoch, wanted, P.dispatch.lanes, P)
    sl.store(control[3], epoch)


@jit(do_not_specialize=["tokens"])
def route(
    ids, weights, tokens, replicas, routes, inbox, state, form: sl.constexpr, P: sl.constexpr
):
    """With the next two kernels, this does for a large batch what `dispatch` does."""
    dispatch(
        None, ids, weights, tokens, replicas, routes, None, inbox, *state, form, P, None, False
    )


@jit(do_not_specialize=["tokens"])
def send_rows(x, tokens, routes, target, P: sl.constexpr, F: sl.constexpr):
    """It waits for nothing, so it can have far more blocks than are resident."""
    rows, step = own_step(P.bulk.rows, F)
    piece = read_step(x, rows, rows < tokens, step, F)
    write_step(target, piece, step, *routes_of(routes, rows, tokens, P), F)


@jit
def end_dispatch(control, form: sl.constexpr, P: sl.constexpr, WAITS: sl.constexpr):
    epoch = sl.load(control[3]) + 1
    sign_off(control, epoch, everyone(P), P.dispatch.lanes, P)
    close_dispatch(control, epoch, form, P, WAITS)


@jit
def finish_dispatch(
    mailbox,
    inbox,
    count,
    table,
    links,
    controls,
    form: sl.constexpr,
    P: sl.constexpr,
    F: sl.constexpr,
):
    """The rest of a dispatch that did not wait."""
    control, relayed = controls
    epoch = sl.load(control[3] + (0 if mailbox is None else 1))
    wait_for_ranks(control, epoch, everyone(P), P.dispatch.lanes, P)
    if mailbox is None:
        return
    ranks = sl.arange(0, P.rank_tile)
    sent = sl.load(table + ranks * P.rank_tile + sl.rank(), ranks < P.ranks).to(sl.int32)
    if P.relays:
        fan_out(mailbox, inbox, table, links, control, epoch, P, F)
        neighbours = sl.load(links[3] + ranks, ranks < P.ranks) != 0
        sign_off(relayed, epoch, neighbours, 1, P)
    else:
        unpack(mailbox, inbox, sent, P, F)
    # The last block is the least likely to have had rows to move.
    if sl.program_id(0) == sl.num_programs(0) - 1:
        if P.relays:
            wait_for_ranks(relayed, epoch, neighbours, 1, P)
        check_headers(control, epoch, form, _DISAGREEMENT, P)
        sl.store(count, sl.sum(sent))
        sl.store(control[3], epoch)


@jit
def copy_out(sources, count, copies, copied_count, FORMATS: sl.constexpr, ROWS: sl.constexpr):
    """Copies what was received to arrays that a framework owns."""
    needed = sl.load(count)
    for start in range(sl.program_id(0) * ROWS, needed, sl.num_programs(0) * ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        for at, F in enumerate(FORMATS):
            slots = sl.where(rows < needed, rows, -1)
            move_rows((sources[at], None), rows, rows < needed, (copies[at], None), None, slots, F)
    if sl.program_id(0) == 0:
        sl.store(copied_count, needed)


@jit
def count_loads(ids, count, loads, BINS: sl.constexpr, IDS: sl.constexpr, P: sl.constexpr):
    """How often the received rows chose each of this rank's experts."""
    end = sl.load(count).to(sl.int64) * P.top_k
    for first in range(sl.program_id(0) * BINS, P.experts_per_rank, sl.num_programs(0) * BINS):
        bins = first + sl.arange(0, BINS)
        slots = sl.rank() * P.experts_per_rank + bins[:, None]
        found = sl.zeros((BINS, IDS), sl.int32)
        for start in range(0, end, IDS):
            at = start + sl.arange(0, IDS)[None, :]
            found += (sl.load(ids + at, at < end, -1) == slots).to(sl.int32)
        sl.store(loads + bins, sl.sum(found, 1), bins < P.experts_per_rank)
