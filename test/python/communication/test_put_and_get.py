"""Puts, gets and routes between ranks, mapped and through the proxy."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ring_shift import shift_once

import symtile as st
import symtile.language as sl


def data_of(rank, shape, dtype):
    return np.random.default_rng(rank).integers(1, 100, shape).astype(dtype)


@pytest.mark.parametrize(
    ("n", "dtype", "cached"),
    [(4000, np.float32, False), (1001, np.uint8, False), (2048, ml_dtypes.bfloat16, True)],
)
def test_a_ring_shift(target, proxy, timeout, n, dtype, cached):
    def main(world):
        src, out = world.array(data_of(world.rank, n, dtype)), world.empty(n, dtype)
        inbox, ready = world.zeros(n + 16, dtype, cached=cached), world.zeros(4, "uint64")
        shift_once[(4,)](src, inbox, ready, out, n, BLOCK=1024)
        return out.numpy(), inbox.numpy()[n:]

    for rank, (out, beyond) in enumerate(st.spawn(main, 3, proxy=proxy, timeout=timeout)):
        assert_array_equal(out, data_of((rank - 1) % 3, n, dtype))
        assert not beyond.any()


@st.jit
def gather_and_transpose(mine, gathered, transposed, N: sl.constexpr):
    """Row r of the tile comes from rank r, and then goes to every rank as a column."""
    ranks, at = sl.arange(0, 4)[:, None], sl.arange(0, N)[None, :]
    present = ranks < sl.world_size()
    rows = sl.get(mine + at, ranks, mask=present, other=-1)
    sl.store(gathered + ranks * N + at, rows)
    sl.put(transposed + at * 4 + sl.rank(), rows, ranks, mask=present)
    sl.barrier()


@pytest.mark.parametrize("group", [False, True, 2])
def test_a_peer_for_each_row(target, timeout, group):
    def main(world):
        mine = world.array(data_of(world.rank, 64, np.int64))
        gathered, transposed = st.empty((4, 64), "int64"), world.zeros((64, 4), "int64")
        gather_and_transpose[1](mine, gathered, transposed, 64)
        return gathered.numpy(), transposed.numpy()

    rows = [data_of(rank, 64, np.int64) for rank in range(3)]
    for rank, (gathered, transposed) in enumerate(st.spawn(main, 3, proxy=group, timeout=timeout)):
        assert_array_equal(gathered, [*rows, [-1] * 64])
        assert_array_equal(transposed.T, [rows[rank]] * 3 + [[0] * 64])


@st.jit(do_not_specialize=["to", "start", "count"])
def copy_both_ways(source, pushed, pulled, to, start, count):
    peer = 1 - sl.rank()
    sl.put_bytes(pushed + to, source + start, count, peer)
    sl.get_bytes(pulled + to, source + start, count, peer)
    sl.barrier()


def test_byte_ranges_of_any_alignment_and_length(target, proxy, timeout):
    long = 600_000 if target.startswith("cpu") else 20_000
    cases = [(0, 0, 4096), (3, 3, 1000), (4, 8, 999), (1, 2, 77), (5, 5, 2), (7, 0, 0), (0, 0, -4)]
    cases.append((16, 32, long))
    size = long + 64

    def main(world):
        source = world.array(data_of(world.rank, size, np.uint8))
        for to, start, count in cases:
            pushed, pulled = world.zeros(size, "uint8"), st.to_device(np.zeros(size, np.uint8))
            copy_both_ways[1](source, pushed, pulled, to, start, count)
            expected, length = np.zeros(size, np.uint8), max(count, 0)
            expected[to:][:length] = data_of(1 - world.rank, size, np.uint8)[start:][:length]
            assert_array_equal(pushed.numpy(), expected)
            assert_array_equal(pulled.numpy(), expected)

    st.spawn(main, 2, proxy=proxy, timeout=timeout)


@st.jit
def put_many_times(source, inbox, count, times):
    for _ in range(times):
        sl.put_bytes(inbox, source, count, 1 - sl.rank())
    sl.barrier()


def test_staging_wraps_round_the_ring(timeout):
    size = 1_000_003

    def main(world):
        source, inbox = world.array(data_of(world.rank, size, np.uint8)), world.zeros(size, "uint8")
        for _ in range(10):
            inbox.copy_from(np.zeros(size, np.uint8))
            world.barrier()
            put_many_times[1](source, inbox, size, 1)
            assert_array_equal(inbox.numpy(), data_of(1 - world.rank, size, np.uint8))

    st.spawn(main, 2, "cpu", proxy=True, timeout=timeout)


@st.jit
def there_and_back(x, peers, slots, buffer, out, n, T: sl.constexpr, D: sl.constexpr):
    rows, at = sl.arange(0, T)[:, None], sl.arange(0, 32)[None, :]
    routes = rows * D + sl.arange(0, D)[None, :]
    to, where = sl.load(peers + routes), sl.load(slots + routes)
    sl.dispatch(buffer, sl.load(x + rows * n + at, mask=at < n), to, where, n, mask=at < n)
    sl.barrier()
    sl.store(out + rows * n + at, sl.combine(buffer, to, where, n, 32, at < n), mask=at < n)
    sl.barrier()


@pytest.mark.parametrize("n", [32, 21])
def test_dispatch_and_combine_in_a_kernel_of_ones_own(target, proxy, timeout, n):
    ranks, rows, routes = 3, 8, 4
    peers = np.random.default_rng(0).integers(-1, ranks, (ranks, rows, routes), dtype=np.int32)
    slots = np.arange(peers.size, dtype=np.int32).reshape(peers.shape)

    def main(world):
        buffer, out = world.zeros((peers.size, n), "float16"), st.empty((rows, n), "float32")
        x = data_of(world.rank, (rows, n), np.float16)
        arguments = map(st.to_device, (x, peers[world.rank], slots[world.rank]))
        there_and_back[1](*arguments, buffer, out, n, rows, routes)
        return buffer.numpy(), out.numpy()

    xs = np.array([data_of(rank, (rows, n), np.float32) for rank in range(ranks)])
    for rank, (buffer, out) in enumerate(st.spawn(main, ranks, proxy=proxy, timeout=timeout)):
        sent_here = xs[:, :, None, :] * (peers == rank)[..., None]
        assert_array_equal(buffer, sent_here.reshape(-1, n))
        assert_array_equal(out, xs[rank] * (peers[rank] >= 0).sum(1, keepdims=True))


@st.jit
def reach(words, peer, HOW: sl.constexpr):
    at = sl.arange(0, 4)
    if HOW == "put":
        sl.put(words + at, 7, peer)
    elif HOW == "tile":
        sl.put(words + at, 7, sl.where(at == 2, peer, 0), mask=at == 2)
    elif HOW == "bytes":
        sl.put_bytes(words, words + 4, 8, peer)
    else:
        sl.atomic_add(words, 7, peer=peer)
    sl.signal(words + 3, 1, 0)


@pytest.mark.parametrize(
    ("how", "peer"), [("put", 1), ("tile", -1), ("bytes", 1024), ("add", 5), ("put", 2**32)]
)
def test_a_peer_outside_the_world_is_named_and_nothing_follows(target, how, peer):
    shown = min(peer, 2**31 - 1)

    def main(world):
        words = world.array(np.array([0, 0, 0, 0, 9], np.uint64))
        with pytest.raises(st.UsageError, match=rf"test_put_and_get.py:\d+: peer {shown} is not"):
            reach[1](words, peer, how)
            world.synchronize()
        world.close()
        return words.numpy().tolist()

    assert st.spawn(main, 1) == [[0, 0, 0, 0, 9]]


@st.jit
def clear_then_put(other, inbox):
    sl.put(other, 1, 0)
    sl.store(inbox + sl.arange(0, 2048), 0)
    sl.put(inbox + 2032 + sl.arange(0, 16), 7, 0)


def test_a_put_never_overtakes_an_earlier_store(target):
    def main(world):
        inbox = world.full(2048, 5, "int32")
        clear_then_put[1](world.zeros(1, "int32"), inbox)
        return inbox.numpy().tolist()

    assert st.spawn(main, 1) == [[0] * 2032 + [7] * 16]


@st.jit
def put_a_huge_tile(inbox):
    sl.put(inbox + sl.arange(0, 1 << 20), 1, 0)


def test_an_access_that_the_ring_cannot_hold_is_refused():
    def main(world):
        put_a_huge_tile[1](world.empty(1 << 20, "int64"))

    with pytest.raises(st.CompileError, match="bytes of staging"):
        st.spawn(main, 2, "cpu", proxy=True)
