"""Pools that share a real Redis server, while they and it come and go."""

import ctypes
import operator
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest
from pool_rig import PAGE, Remote, eventually, fetch, holds, value

import symtile as st
from symtile.benchmarks.redis_server import RedisServer, encode
from symtile.pool import Pool

MIB = 1 << 20


def ask(server, *words):
    """The number that the server answers with."""
    with server.connect() as link, link.makefile("rb") as replies:
        link.sendall(encode(*words))
        return int(replies.readline()[1:])


@pytest.mark.parametrize("network", ["auto", "tcp"])
def test_values_come_from_a_peers_dram_and_ssd(redis, tmp_path, monkeypatch, network):
    monkeypatch.setenv("SYMTILE_NETWORK", network)
    sizes = [0, 1, 9 * MIB, *[MIB] * 20, *[100] * 1200]
    keys = [str(at) for at in range(len(sizes))]
    values = [value(at, size) for at, size in enumerate(sizes)]
    with (
        Remote(dram_bytes=4 * MIB, ssd_dir=str(tmp_path), index=redis.url) as owner,
        Pool(64 * MIB, index=redis.url) as pool,
    ):
        assert all(owner(Pool.batch_put, keys, values))
        assert pool.longest_prefix([*keys, "none", "0"]) == len(keys)
        assert fetch(pool, "1", 1, np.int8) is None and fetch(pool, "1", 2) is None
        for tier in ("peer_hits", "dram_hits"):
            outs = [np.zeros(size, np.uint8) for size in [*sizes, 1]]
            assert pool.batch_get([*keys, "none"], outs) == [True] * len(keys) + [False]
            assert all(map(np.array_equal, outs, values))
            assert pool.stats()[tier] == len(keys)
        stats = owner(Pool.stats)
        assert stats["served_bytes"] == sum(sizes) and stats["spills"] > 0
        # The values are with the pools, and not in the index.
        memory = b"return tonumber(redis.call('INFO'):match('used_memory:(%d+)'))"
        assert ask(redis, b"EVAL", memory, b"0") < 5 * MIB


def test_a_put_or_a_remove_anywhere_holds_everywhere(redis):
    with Pool(MIB, index=redis.url) as one, Pool(2 * PAGE, index=redis.url) as other:
        one.put("a", value(1))
        assert holds(other, "a", 1)
        other.put("a", value(2))
        assert holds(one, "a", 2)
        assert one.remove("a") and not other.remove("a")
        assert not other.exists("a") and fetch(other, "a") is None
        eventually(lambda: one.stats()["entries"] == other.stats()["entries"] == 0)

        other.batch_put(["x", "y", "z"], map(value, range(3)))
        assert one.batch_exists(["x", "y", "z"]) == [False, True, True]
        other.clear()
        eventually(lambda: not any(one.batch_exists(["y", "z"])))
        one.put("b", value(3))
    # Only the note that "a" was removed is left for long.
    lasting = b"local n = 0 for _, k in ipairs(redis.call('KEYS', '*')) do "
    lasting += b"local t = redis.call('TTL', k) if t < 0 or t > 60 then n = n + 1 end end return n"
    assert ask(redis, b"EVAL", lasting, b"0") == 1


def test_a_batch_larger_than_the_pool_takes_only_replaced_values_from_the_others(redis):
    with Pool(MIB, index=redis.url) as large, Pool(2 * PAGE, index=redis.url) as small:
        large.batch_put(["same", "changed", "refused"], map(value, range(3)))
        keys = ["same", "changed", "new", "refused", "y", "z"]
        values = [value(0), value(7), value(8), value(2, 3 * PAGE), value(9), value(10)]
        assert small.batch_put(keys, values) == [key != "refused" for key in keys]
        for pool in large, small:
            assert pool.batch_exists(keys) == [True, False, False, False, True, True]
        eventually(lambda: large.stats()["entries"] == 1)
        assert holds(large, "same", 0) and holds(small, "same", 0)
        assert fetch(large, "changed") is None


def test_threads_of_two_pools_see_whole_values(redis):
    def work(seed):
        pool = pools[seed % 2]
        for key, byte in np.random.default_rng(seed).integers([6, 256], size=(100, 2)):
            out = np.full(50_000, byte, np.uint8)
            if byte % 4 == 0:
                assert pool.put(str(key), out)
            elif pool.get(str(key), out):
                assert (out == out[0]).all() and out[0] % 4 == 0

    with Pool(MIB, index=redis.url) as one, Pool(MIB, index=redis.url) as other:
        pools = [one, other]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4)))
        for key in map(str, range(6)):
            assert fetch(one, key, 50_000) == fetch(other, key, 50_000) is not None


def test_a_dead_peer_is_a_miss_unless_another_has_a_copy(redis, tmp_path):
    settings = {"ssd_dir": str(tmp_path), "index": redis.url, "timeout": 2}
    shared = [f"shared {at}" for at in range(8)]
    keys = ["own", "replaced", "removed", "unasked", *shared]
    with (
        Remote(**settings) as owner,
        Pool(MIB, index=redis.url) as spare,
        Pool(0, index=redis.url) as pool,
    ):
        assert all(owner(Pool.batch_put, keys, [value(0)] * len(keys)))
        owner(Pool.flush)
        assert all(spare.batch_put(shared, [value(0)] * len(shared)))
        owner.kill()
        assert pool.last_error() is None and fetch(pool, "own") is None
        assert pool.stats()["peer_errors"] == 0 or "another pool" in pool.last_error()
        assert all(holds(pool, key, 0) for key in shared)
        eventually(lambda: not pool.exists("own"))
        # Entries that nobody asks about are swept too.
        lasting = b"local n = 0 for _, k in ipairs(redis.call('KEYS', '*')) do "
        lasting += b"if redis.call('TTL', k) < 0 then n = n + 1 end end return n"
        eventually(lambda: ask(redis, b"EVAL", lasting, b"0") == len(shared))

        spare.put("replaced", value(1))
        spare.remove("removed")
        with Pool(**settings | {"timeout": 60}) as reopened:
            assert holds(pool, "own", 0) and holds(reopened, "replaced", 1)
            assert not reopened.exists("removed") and not pool.exists("removed")


def test_a_page_is_never_read_after_its_lease_and_reuse(redis):
    """The owner has room for one page, so each value takes the place of the last."""
    old, new = np.full(64, 0x11, np.uint8), np.full(64, 0x22, np.uint8)
    with (
        Remote(dram_bytes=64, index=redis.url, timeout=1) as owner,
        Pool(0, index=redis.url, timeout=1) as pool,
    ):
        owner(Pool.put, "old", old)
        eventually(lambda: fetch(pool, "old", 64) == old.tobytes())
        owner.stop()
        # This read starts within the lease, and is held up until after it.
        out = np.zeros(64, np.uint8)
        assert not pool.get("old", out)
        eventually(lambda: not pool.exists("old"))
        owner.resume()
        eventually(lambda: owner(Pool.put, "new", new))
        eventually(lambda: fetch(pool, "new", 64) == new.tobytes())
        assert fetch(pool, "old", 64) is None and not out.any()


def test_gets_that_time_out_leave_their_pages_to_the_next_request(redis):
    """Four gets wait for a holder that is held up, and give their pages to the next request."""
    pages = np.zeros((4, 64), np.uint8)
    with (
        Remote(index=redis.url, timeout=60) as slow,
        Pool(MIB, index=redis.url) as other,
        Pool(0, index=redis.url, timeout=1) as pool,
    ):
        slow(Pool.batch_put, list("abcd"), np.full_like(pages, 0xAA))
        other.batch_put(list("wxyz"), np.full_like(pages, 0xBB))
        eventually(lambda: all(pool.batch_get(list("abcd"), pages)))
        errors = pool.stats()["peer_errors"]
        slow.stop()
        assert pool.batch_get(list("abcd"), pages) == [False] * 4
        assert pool.stats()["peer_errors"] > errors and "another pool" in pool.last_error()
        eventually(lambda: all(pool.batch_get(list("wxyz"), pages)))
        slow.resume()
        eventually(lambda: fetch(pool, "a", 64) == b"\xaa" * 64)
        assert (pages == 0xBB).all()


def test_a_holder_that_dies_while_it_is_asked_costs_only_those_gets(redis):
    with (
        Remote(index=redis.url, timeout=60) as doomed,
        Pool(MIB, index=redis.url) as other,
        Pool(0, index=redis.url, timeout=60) as pool,
        ThreadPoolExecutor(4) as threads,
    ):
        doomed(Pool.put, "a", value(0))
        other.put("b", value(1))
        assert holds(pool, "a", 0)
        doomed.stop()
        waiting = [threads.submit(fetch, pool, "a") for _ in range(4)]
        assert holds(pool, "b", 1) and not any(each.done() for each in waiting)
        doomed.kill()
        assert [each.result() for each in waiting] == [None] * 4
        assert holds(pool, "b", 1)


def test_ctrl_c_ends_a_wait_for_a_peer_and_does_not_harm_close(redis):
    def interrupt(*_):
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    send = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    try:
        with (
            Remote(index=redis.url, timeout=60) as holder,
            Pool(0, index=redis.url, timeout=60) as pool,
        ):
            holder(Pool.put, "a", value(0))
            assert holds(pool, "a", 0)
            holder.stop()
            with pytest.raises(KeyboardInterrupt):
                send.start()
                fetch(pool, "a")
            # Its answer to the abandoned get arrives among those of another holder.
            with Pool(MIB, index=redis.url) as other:
                other.put("b", value(1))
                holder.resume()
                eventually(
                    lambda: (
                        all(holds(pool, "b", 1) for _ in range(20))
                        and holder(Pool.stats)["served_bytes"] == 2 * PAGE
                    )
                )
            assert holds(pool, "a", 0)
            assert pool.stats()["corrupt_entries"] == pool.stats()["misses"] == 0

            # The signal is still pending when the native close starts.
            time.sleep(0.06)
            calls = [partial(ctypes.CDLL(None)["raise"], int(signal.SIGUSR1)), pool._pool.close]
            with pytest.raises(KeyboardInterrupt):
                list(map(operator.call, calls))
                time.sleep(0)
            with pytest.raises(st.UsageError, match="closed"):
                pool.exists("a")
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_a_location_that_is_out_of_date_is_a_miss(redis):
    with Pool(64, index=redis.url) as owner, Pool(0, index=redis.url) as pool:
        owner.put("old", np.full(64, 0x11, np.uint8))
        keep = b"local k = redis.call('KEYS', '*entry*')[1] redis.call('SET', 'name', k) "
        assert ask(redis, b"EVAL", keep + b"return redis.call('COPY', k, 'copy')", b"0") == 1
        owner.put("new", np.full(64, 0x22, np.uint8))
        restore = b"return redis.call('COPY', 'copy', redis.call('GET', 'name'), 'REPLACE')"
        assert ask(redis, b"EVAL", restore, b"0") == 1
        assert pool.exists("old") and fetch(pool, "old", 64) is None
        assert fetch(pool, "new", 64) == b"\x22" * 64


def test_a_copy_taken_just_before_closing_does_not_outlive_its_replacement(redis, tmp_path):
    with Pool(MIB, index=redis.url) as first, Pool(MIB, tmp_path, index=redis.url) as reader:
        first.put("a", value(1))
        assert holds(reader, "a", 1)
    with Pool(MIB, index=redis.url) as second:
        second.put("a", value(2))
    with Pool(MIB, tmp_path, index=redis.url) as reader:
        assert fetch(reader, "a") is None


def test_a_copy_that_the_index_has_yet_to_hear_of_does_not_outlive_its_replacement(redis):
    with Pool(PAGE, index=redis.url) as writer, Pool(MIB, index=redis.url) as reader:
        for key in "abcde":
            writer.put(key, value(1))
            assert holds(reader, key, 1)
            # Each put evicts the one before it.
            writer.put("other", value(0))
            writer.put(key, value(2))
            writer.put("other", value(0))
            assert fetch(reader, key) is None


def test_a_copy_that_arrives_during_a_put_is_not_taken_for_its_value(redis):
    with (
        Remote(index=redis.url, timeout=60) as holder,
        Pool(PAGE, index=redis.url, timeout=60) as pool,
        ThreadPoolExecutor(2) as threads,
    ):
        holder(Pool.put, "a", value(1))
        holder.stop()
        get = threads.submit(fetch, pool, "a")
        time.sleep(0.2)
        # The put then waits its turn behind a renewal of the lease, having evicted its own "a".
        redis.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        put = threads.submit(pool.batch_put, ["a", "b"], [value(2), value(3)])
        eventually(lambda: pool.stats()["evictions"])
        holder.resume()
        wait([get], timeout=5)
        redis.process.send_signal(signal.SIGCONT)
        assert all(put.result()) and fetch(pool, "a") is None


def test_the_pools_fill_a_restarted_index(redis):
    with Pool(MIB, index=redis.url) as one, Pool(0, index=redis.url) as other:
        keys = [str(at) for at in range(3000)]
        one.batch_put(keys, [value(0, 64)] * len(keys))
        redis.kill()
        assert holds(one, "0", 0, 64) and fetch(other, "0", 64) is None
        assert not one.put("new", value(1)) and not one.exists("new")
        assert not one.put("0", value(1, 64)) and holds(one, "0", 0, 64)
        with pytest.raises(st.PeerError, match=f"index at 127.0.0.1 port {redis.port}"):
            one.remove("0")
        assert one.stats()["index_errors"] > 0 and f"port {redis.port}" in one.last_error()
        redis.start()
        assert one.put("new", value(1))
        eventually(lambda: all(other.batch_exists(keys)))
        assert holds(other, "0", 0, 64) and holds(other, "new", 1)


def test_an_index_that_stops_answering(redis):
    with Pool(MIB, index=redis.url, timeout=1) as pool:
        eventually(lambda: pool.put("a", value(0)))
        redis.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, redis.process.pid, os.WSTOPPED)
        assert holds(pool, "a", 0) and not pool.put("b", value(1))
        with pytest.raises(st.PeerError, match="did not answer in time"):
            Pool(index=redis.url, timeout=0.1)
        redis.process.send_signal(signal.SIGCONT)
        eventually(lambda: pool.put("b", value(1)))
        assert holds(pool, "a", 0) and holds(pool, "b", 1)


def test_passwords_and_databases():
    with RedisServer("--requirepass", "p@ss/word") as server:
        url = f"redis://:p%40ss%2Fword@127.0.0.1:{server.port}"
        with (
            Pool(MIB, index=f"{url}/1") as one,
            Pool(MIB, index=f"{url}/1".replace("redis://", "valkey://default")) as same,
            Pool(MIB, index=url) as apart,
        ):
            one.put("a", value(0))
            assert holds(same, "a", 0) and not apart.exists("a")
        for wrong in (server.url, url.replace("%40", "-"), f"{url}/99", f"{url}x", f"{url}/x"):
            with pytest.raises(st.Error, match=r"cannot use the index|must look like") as caught:
                Pool(index=wrong)
            assert "ss%2F" not in str(caught.value) and "ss/word" not in str(caught.value)


def test_a_missing_index_is_named_and_leaves_the_folder_free(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(st.PeerError, match="Connection refused"):
            Pool(0, tmp_path, index=f"redis://127.0.0.1:{unused.getsockname()[1]}")
    Pool(0, tmp_path).close()
