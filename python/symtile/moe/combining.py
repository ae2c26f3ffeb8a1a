"""The kernels of combine. docs/moe.md says why no round can disturb another.

`answers` is a tuple of the experts' output, its number of rows, and None or: for each choice of
each received token, its row there, or None; its weight, or None; and the tokens that those cover.
`received` is a tuple of the inbox's count, ids and sources.
"""

# The language's values stand for tiles, scalars and constants alike.
# mypy: allow-untyped-defs, allow-incomplete-defs

import symtile.language as sl
from symtile.kernel import jit
from symtile.moe.routes import close_up, for_routes, load_fields, own_step, routes_of, share_of
from symtile.moe.rows import add_scaled, read_step, sum_step, weigh_step, write_step, write_tile
from symtile.moe.signals import (
    check_headers,
    everyone,
    hear,
    send_header,
    sign_off,
    tell,
    wait_for_ranks,
)

_DISAGREEMENT = "the ranks disagree about a combine: rank {} differs from this one in quantize"
# The FP8 answers to a token that are fetched together.
_AT_ONCE = 4


@jit
def check_length(answers, needed):
    _, length, terms = answers
    if terms is None or terms[0] is None:
        sl.require(needed <= length, "y has {} rows, but {} were received", length, needed)
    if terms is not None:
        sl.require(
            needed <= terms[2],
            "rows or weights has {} rows, but {} were received",
            terms[2],
            needed,
        )


@jit
def terms_of(answers, ids, tokens, present, P: sl.constexpr):
    """The rows of `y` that make up each answer, or -1, and their weights."""
    _, length, (rows, weights, covered) = answers
    present &= tokens < covered
    choices = load_fields(ids, tokens, present, P.top_k, P.choice_tile, -1)
    mine = choices // P.experts_per_rank == sl.rank()
    gates = 1.0
    if weights is not None:
        gates = load_fields(weights, tokens, present, P.top_k, P.choice_tile)
    if rows is None:
        total = sl.sum(sl.where(mine, gates, 0.0), 1)[:, None]
        return sl.where(present & (tokens < length), tokens, -1), total
    given = sl.where(mine, load_fields(rows, tokens, present, P.top_k, P.choice_tile), -1)
    allowed = (given >= -1) & (given < length)
    sl.require(allowed, "rows[{}] names row {}, but y has {} rows", tokens, given, length)
    given = sl.where(allowed, given, -1)
    return given, sl.where(given >= 0, gates, 0.0)


@jit
def send_answers(answers, received, target, P: sl.constexpr, F: sl.constexpr):
    """To the mailboxes of the tokens' ranks, or else to this rank's `target`, for them to fetch."""
    ROWS: sl.constexpr = P.answer.rows
    y, length, terms = answers
    needed = sl.load(received[0])
    for start in range(sl.program_id(0) * ROWS, needed, sl.num_programs(0) * ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        present = rows < needed
        if P.by_mail:
            sender = sl.load(received[2] + rows * 2, present, -1)
            token = sl.load(received[2] + rows * 2 + 1, present)
            # The caller can write to the sources, and that must not make a put go astray.
            sound = (sender < P.ranks) & (token >= 0) & (token < P.max_tokens)
            peers, slots = sl.where(sound, sender, -1), sl.rank() * P.max_tokens + token
        else:
            peers, slots = None, sl.where(present, rows, -1)
        if terms is not None:
            parts, weights = terms_of(answers, received[1], rows, present, P)
        for step in range(F.steps):
            if terms is None:
                piece = read_step((y, None), rows, present & (rows < length), step, F)
            else:
                piece = (weigh_step(y, step, parts, weights, min(parts.shape[1], P.top_k), F),)
            write_step(target, piece, step, peers, slots, F)
    return needed


@jit(do_not_specialize=["answers"])
def stage(y, answers, received, staged, P: sl.constexpr, F: sl.constexpr):
    """Writes the answers where peers can read them."""
    answers = y, *answers
    needed = send_answers(answers, received, staged, P, F)
    if sl.program_id(0) == 0:
        check_length(answers, needed)


@jit
def store_step(out, total, step, rows, end, P: sl.constexpr):
    write_tile(out, total, step, None, sl.where(rows < end, rows, -1), P.hidden, P.hidden)


@jit
def open_combine(half, length, count, control, QUANTIZED: sl.constexpr, P: sl.constexpr):
    """The epoch, and each rank's word: the half that has its answers, plus 2 if they are FP8."""
    epoch, ranks = sl.load(control[3]) + 1, sl.arange(0, P.rank_tile)
    if sl.program_id(0) == 0:
        tell(control[0] + sl.rank(), half + 2 * QUANTIZED, epoch, ranks, P)
        check_length((None, length, None), sl.load(count))
    return epoch, hear(control[0] + ranks, epoch, ranks, P)


@jit
def as_opened(control, P: sl.constexpr):
    """What `open_combine` returned in an earlier kernel."""
    words = sl.load(control[0] + sl.arange(0, P.rank_tile), everyone(P))
    return sl.load(control[3]) + 1, words.to(sl.int32)


@jit
def sum_steps(
    out,
    rows,
    end,
    first,
    STEPS: sl.constexpr,
    ready,
    buffers,
    routes,
    P: sl.constexpr,
    F: sl.constexpr,
):
    QUANTIZED: sl.constexpr = buffers[1] is not None
    peers, slots = routes_of(routes, rows, end, P)
    slots += for_routes(ready % 2 * P.capacity, peers, P)
    if QUANTIZED:
        # Widening FP8 takes as long as fetching it, so routes that are not used are left out.
        FEW: sl.constexpr = min(_AT_ONCE, P.route_tile)
        few, used = close_up(peers, slots, 0, FEW), sl.max(sl.sum((peers >= 0).to(sl.int32), 1))
    for turn in range(STEPS):
        step = first + turn
        if QUANTIZED:
            total = sum_step(buffers, step, *few, F)
            for done in range(FEW, used if P.route_tile > FEW else 0, FEW):
                total = add_scaled(total, buffers, step, *close_up(peers, slots, done, FEW), F)
        else:
            total = sum_step(buffers, step, peers, slots, F)
        store_step(out, total, step, rows, end, P)


@jit
def close_combine(epoch, ready, control, QUANTIZED: sl.constexpr, P: sl.constexpr):
    sign_off(control, epoch, everyone(P), 1, P)
    if sl.program_id(0) == 0:
        ranks = sl.arange(0, P.rank_tile)
        sl.require((ready // 2 == QUANTIZED) | (ranks >= P.ranks), _DISAGREEMENT, ranks)
        wait_for_ranks(control, epoch, everyone(P), 1, P)
        sl.store(control[3], epoch)


@jit(do_not_specialize=["tokens", "half", "length"])
def combine(
    out, tokens, half, length, count, buffers, routes, control, P: sl.constexpr, F: sl.constexpr
):
    """Fetches and sums the answers. This rank's are `length` rows in that `half` of `buffers`.

    `half` is None after `begin_combine`.
    """
    QUANTIZED: sl.constexpr = buffers[1] is not None
    ROWS: sl.constexpr = (P.fp8_combine if QUANTIZED else P.combine).rows
    if half is None:
        epoch, ready = as_opened(control, P)
    else:
        epoch, ready = open_combine(half, length, count, control, QUANTIZED, P)
    first, end = share_of(tokens, ROWS)
    for start in range(first, end, ROWS):
        rows = start + sl.arange(0, ROWS)[:, None]
        sum_steps(out, rows, end, 0, F.steps, ready, buffers, routes, P, F)
    close_combine(epoch, ready, control, QUANTIZED, P)


@jit(do_not_specialize=["half", "length"])
def begin_combine(half, length, count, control, QUANTIZED: sl.constexpr, P: sl.constexpr):
    """With the next two kernels, this does for a large batch what `combine` does.

    Where ranks share a GPU, it also comes before `combine`.
    """
    open_combine(half, length, count, control, QUANTIZED, P)


@jit(do_not_specialize=["tokens"])
def sum_rows(
    out, tokens, buffers, routes, control, ROWS: sl.constexpr, P: sl.constexpr, F: sl.constexpr
):
    """It waits for nothing, so it can have far more blocks than are resident."""
    rows, step = own_step(ROWS, F)
    sum_steps(out, rows, tokens, step, 1, as_opened(control, P)[1], buffers, routes, P, F)


@jit
def end_combine(control, QUANTIZED: sl.constexpr, P: sl.constexpr):
    close_combine(*as_opened(control, P), control, QUANTIZED, P)


@jit
def mail_of(routes, item, tokens, P: sl.constexpr, F: sl.constexpr):
    """The tokens of a piece of work, and the ranks that answer them."""
    rows = item // F.steps * P.combine.rows + sl.arange(0, P.combine.rows)[:, None]
    return rows, load_fields(routes[0], rows, rows < tokens, P.route_tile, P.route_tile, -1)


@jit(do_not_specialize=["answers", "tokens"])
def combine_by_mail(
    y,
    answers,
    received,
    SENT: sl.constexpr,
    mailbox,
    out,
    tokens,
    routes,
    SUMMED: sl.constexpr,
    control,
    P: sl.constexpr,
):
    """Sends the answers unless `y` is None, and sums those that come unless `out` is."""
    QUANTIZED: sl.constexpr = int(mailbox[1] is not None)
    last = sl.program_id(0) == sl.num_programs(0) - 1
    if y is None:
        epoch = sl.load(control[3] + 1)
    else:
        epoch = sl.load(control[3]) + 1
        answers = y, *answers
        needed = send_answers(answers, received, mailbox, P, SENT)
        # The last block is the least likely to have had rows to move.
        if last:
            send_header(control, epoch, (QUANTIZED,), P)
            check_length(answers, needed)
        sign_off(control, epoch, everyone(P), P.combine.lanes, P)

    if out is None:
        if last:
            sl.store(control[3] + 1, epoch)
        return
    items = sl.cdiv(tokens, P.combine.rows) * SUMMED.steps
    if sl.program_id(0) < items or last:
        # The routes arrive while the answers are on their way.
        ahead = mail_of(routes, sl.program_id(0), tokens, P, SUMMED)
        wait_for_ranks(control, epoch, everyone(P), P.combine.lanes, P)
        for item in range(sl.program_id(0), items, sl.num_programs(0)):
            rows, peers = ahead
            ahead = mail_of(routes, item + sl.num_programs(0), tokens, P, SUMMED)
            slots, step = sl.where(peers >= 0, peers * P.max_tokens + rows, -1), item % SUMMED.steps
            store_step(out, sum_step(mailbox, step, None, slots, SUMMED), step, rows, tokens, P)
    if last:
        check_headers(control, epoch, (QUANTIZED,), _DISAGREEMENT, P)
        sl.store(control[3], epoch)
