"""Rounds that follow each other with no barrier, and rounds with nothing in them."""

import time

import numpy as np
import pytest
from moe_modes import LOW_LATENCY, MAIL, PLAIN, decoded, every_mode, modes, valid
from moe_soak import start_at

import symtile as st


def batch(values, ids, weights=None, hidden=8):
    ids = np.array(ids, np.int32).reshape(len(values), -1 if len(values) else 2)
    weights = np.ones(ids.shape) if weights is None else np.array(weights).reshape(ids.shape)
    x = np.repeat(np.array(values, np.float32)[:, None], hidden, 1)
    return [st.to_device(each) for each in (x, ids, weights.astype(np.float32))]


def answer(ex, rank, got, factor, mode=PLAIN):
    """Each expert e of this rank adds weight * factor(e) * token. Also returns its loads."""
    tokens, ids, weights = decoded(got), valid(got, "ids"), valid(got, "weights")
    mine = (ids >= 0) & (ids // ex.experts_per_rank == rank)
    scale = np.where(mine, weights * factor(ids), 0).sum(1, keepdims=True, dtype=np.float32)
    return mode.combine(ex, st.to_device(tokens * scale), got).numpy(), ids[mine].tolist()


@pytest.mark.parametrize("slow", ["before-combine", "after-combine"])
def test_a_rank_that_runs_ahead_disturbs_nothing(target, proxy, timeout, slow):
    rounds = 200 if target == "cpu" and not proxy else 12

    def main(world):
        ex = st.moe.Exchange(world, 8, 2, 1, 1, "float32")
        inputs = [batch([10 * i + world.rank], [1 - world.rank]) for i in range(rounds)]
        outs = []
        for each in inputs:
            got = ex.dispatch(*each)
            if world.rank == 1 and slow == "before-combine":
                time.sleep(0.005)
            outs.append(ex.combine(got.tokens, got))
            if world.rank == 1 and slow == "after-combine":
                time.sleep(0.005)
        return np.array([out.numpy() for out in outs])

    for rank, outs in enumerate(st.spawn(main, 2, proxy=proxy, timeout=timeout)):
        assert outs.tolist() == [[[10.0 * i + rank] * 8] for i in range(rounds)]


def test_a_held_rank_still_reads_what_it_was_sent(target, proxy, timeout):
    def main(world):
        ex = st.moe.Exchange(world, 8, 4, 1, 1, "float32")
        got = ex.dispatch(*batch([1.0 + world.rank], [(3, 0)[world.rank]]))
        time.sleep(0.2 * world.rank)
        out, loads = answer(ex, world.rank, got, lambda _: 10)
        return out.tolist(), loads

    results = st.spawn(main, 2, proxy=proxy, timeout=timeout)
    assert results == [([[10.0] * 8], [0]), ([[20.0] * 8], [3])]


def test_buffers_may_be_overwritten_once_combine_has_run(target, timeout):
    """Rank 1 has nothing to fetch, so only the closing handshake holds it back."""
    tokens, hidden = 64, 1024

    def main(world):
        ex = st.moe.Exchange(world, hidden, 2, 2, tokens, "float32")
        count = 0 if world.rank else tokens
        totals = []
        for _ in range(5):
            got = ex.dispatch(*batch([1.0] * count, [[1, 1]] * count, hidden=hidden))
            out = ex.combine(got.tokens, got)
            got.tokens.copy_from(np.zeros(got.tokens.shape, np.float32))
            totals.append(out.numpy().sum())
        return totals

    assert st.spawn(main, 2, timeout=timeout)[0] == [tokens * hidden] * 5


def test_two_batches_in_flight_need_two_exchanges(target, timeout):
    def main(world):
        first, second = (st.moe.Exchange(world, 8, 2, 1, 1, "float32") for _ in range(2))
        a = first.dispatch(*batch([1.0], [1 - world.rank]))
        with pytest.raises(st.UsageError, match="has not been combined"):
            first.dispatch(*batch([2.0], [1 - world.rank]))
        b = second.dispatch(*batch([2.0], [1 - world.rank]))
        with pytest.raises(st.UsageError, match="this Exchange's last dispatch"):
            first.combine(b.tokens, b)
        outs = first.combine(a.tokens, a), second.combine(b.tokens, b)
        with pytest.raises(st.UsageError, match="takes it once"):
            first.combine(a.tokens, a)
        return [out.numpy().tolist() for out in outs]

    assert st.spawn(main, 2, timeout=timeout) == [[[[1.0] * 8], [[2.0] * 8]]] * 2


def exchange(world, mode):
    """One shape, so that the tests share their kernels."""
    return mode.exchange(world, 8, 4, 2, 4, "float32")


@modes([MAIL], [LOW_LATENCY])
def test_a_rank_that_runs_ahead_overwrites_no_mail(timeout, mode):
    def main(world):
        ex, outs = exchange(world, mode), []

        def dawdle():
            time.sleep(0.005 * (world.rank == len(outs) % 2))

        for sent in [batch([10 * i + world.rank], [3 - 3 * world.rank, -1]) for i in range(20)]:
            got = mode.dispatch(ex, *sent, between=dawdle)
            outs.append(ex.combine_send(got.tokens, got))
            dawdle()
            ex.combine_recv(got)
        return np.concatenate([out.numpy() for out in outs])

    for rank, outs in enumerate(mode.spawn(main, 2, timeout=timeout)):
        assert outs == mode.rows(*range(rank, 200, 10))


def test_a_low_latency_send_waits_for_no_peer(timeout):
    """Rank 1 makes each send only once rank 0's has run to its end."""

    def main(world):
        ex = exchange(world, MAIL)

        def in_turn(send, *arguments):
            for turn in range(2):
                if turn == world.rank:
                    result = send(*arguments)
                world.barrier()
            return result

        got = in_turn(ex.dispatch_send, *batch([1.0 + world.rank], [0, 3]))
        ex.dispatch_recv(got)
        out = in_turn(ex.combine_send, got.tokens, got)
        ex.combine_recv(got)
        return out.numpy()

    assert np.concatenate(st.spawn(main, 2, timeout=timeout)) == MAIL.rows(2, 4)


@every_mode()
def test_a_rank_with_nothing_to_send_still_receives(timeout, mode):
    def main(world):
        ex = exchange(world, mode)
        sent = batch([1.0, 2.0], [[0, -1]] * 2) if world.rank else batch([], [])
        return answer(ex, world.rank, mode.dispatch(ex, *sent), lambda _: 2, mode)

    (empty, loads), (doubled, _) = mode.spawn(main, 2, timeout=timeout)
    assert (empty.shape, loads) == ((0, 8), [0, 0])
    assert doubled == mode.rows(2, 4)


@every_mode()
def test_empty_tensors_at_address_zero(timeout, mode):
    import torch

    def main(world):
        ex = exchange(world, mode)
        nothing = torch.empty(0, 8), torch.empty(0, 2, dtype=torch.int32), torch.empty(0, 2)
        assert [each.data_ptr() for each in nothing] == [0, 0, 0]
        got = mode.dispatch(ex, *nothing)
        assert (got.count.tolist(), ex.loads(got).tolist()) == ([0], [0, 0])
        out = mode.combine(ex, nothing[0], got).numpy()
        assert (out.shape, out.dtype) == ((0, 8), np.float32)
        got = mode.dispatch(ex, *batch([3.0], [0, 1], [0.5, 0.5]))
        return answer(ex, world.rank, got, lambda _: 1, mode)[0]

    assert np.concatenate(mode.spawn(main, 2, target="cpu", timeout=timeout)) == mode.rows(3, 3)


@every_mode()
def test_minus_one_is_no_expert(timeout, mode):
    def main(world):
        ex = exchange(world, mode)
        sent = batch([], []) if world.rank else batch([1.0] * 2, [0, -1, -1, 2], [0.5] * 4)
        got = mode.dispatch(ex, *sent)
        loads = ex.loads(got).numpy().tolist()
        return answer(ex, world.rank, got, lambda e: e + 1, mode)[0], loads

    (out, first), (_, second) = mode.spawn(main, 2, timeout=timeout)
    assert first + second == [1, 0, 1, 0]
    assert out == mode.rows(0.5, 1.5)


@every_mode()
def test_a_repeated_expert_counts_twice_and_travels_once(timeout, mode):
    """It fills the inbox of rank 0."""

    def main(world):
        before = world.full(256, 0xEE, "uint8")
        ex = exchange(world, mode)
        after = world.full(256, 0xEE, "uint8")
        got = mode.dispatch(ex, *batch([4.0] * 4, [0] * 8, [0.25, 0.5] * 4))
        count = got.count.numpy().item()
        out, _ = answer(ex, world.rank, got, lambda _: 2, mode)
        assert out == mode.rows(6, 6, 6, 6)
        return count, {*before.numpy().tolist(), *after.numpy().tolist()}

    assert mode.spawn(main, 2, timeout=timeout) == [(8, {0xEE}), (0, {0xEE})]


@every_mode()
def test_rounds_go_on_past_two_to_the_32(timeout, mode):
    def main(world):
        ex, outs = exchange(world, mode), []
        start_at(ex, 2**32 - 3)
        for i in range(6):
            time.sleep(0.005 * world.rank)
            got = mode.dispatch(ex, *batch([i], [3 - 3 * world.rank, -1]))
            outs.append(answer(ex, world.rank, got, lambda _: 1, mode)[0])
        return np.concatenate(outs)

    for outs in mode.spawn(main, 2, timeout=timeout):
        assert outs == mode.rows(*range(6))
