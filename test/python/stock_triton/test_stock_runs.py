"""Runs the installed Triton's kernels across ranks, on a GPU."""

import inspect

import numpy as np
import pytest

import symtile as st


@pytest.fixture(autouse=True)
def kernels(gpu):
    import stock_kernels
    import triton

    # Finding the driver imports torch, which should not count against a rank's deadline.
    assert triton.runtime.driver.active
    return stock_kernels


def spawn(main, ranks, timeout, **settings):
    return st.spawn(main, ranks, timeout=timeout, heap_bytes=64 << 20, **settings)


def values_of(rank, epoch, n):
    return np.arange(n, dtype=np.int32) * 7 + 1000 * rank + epoch


def exchange(world, name):
    import stock_kernels

    n, blocks, received = 1000, 4, []
    inbox, ready = world.zeros(n, "int32"), world.zeros(blocks, "uint64")
    out = world.zeros(n, "int32")
    # Triton would compile an epoch of 1 apart.
    ready.copy_from(np.ones(blocks, np.uint64))
    for epoch in (2, 3, 4):
        src = world.array(values_of(world.rank, epoch, n))
        getattr(stock_kernels, name)[(blocks,)](src, inbox, ready, out, n, epoch, BLOCK=256)
        received.append(out.numpy())
    return received


def check_exchange(results):
    for rank, received in enumerate(results):
        for epoch, values in zip((2, 3, 4), received, strict=True):
            np.testing.assert_array_equal(values, values_of((rank - 1) % len(results), epoch, 1000))


def test_ring(proxy, timeout):
    check_exchange(spawn(exchange, 4, timeout, args=["ring"], proxy=proxy, threads=True))


def test_ring_of_peer_pointers(timeout):
    check_exchange(spawn(exchange, 3, timeout, args=["ring_of_pointers"], threads=True))


def test_ring_of_processes(timeout):
    check_exchange(spawn(exchange, 2, timeout, args=["ring"], threads=False))


def test_all_gather_matmul(kernels, gpu, proxy, timeout):
    import symtile.triton as stt

    ranks, M, N, K = (4, 256, 256, 512) if gpu == "sm_90" else (2, 64, 64, 128)
    # Small integers, so that the sums are exact.
    random = np.random.default_rng(0)
    shards = random.integers(-4, 5, (2, ranks, M, K)).astype(np.float16)
    weights = random.integers(-4, 5, (ranks, K, N)).astype(np.float16)

    def main(world):
        b, inbox = world.array(weights[world.rank]), world.zeros((ranks * M, K), "float16")
        ready, out = world.zeros(ranks * M // 64, "uint32"), world.zeros((ranks * M, N), "float32")
        products = []
        for epoch, shard in enumerate(shards, 2):
            arguments = world.array(shard[world.rank]), b, inbox, ready, out, M, N, K, epoch
            budget = stt.prepare(kernels.all_gather_matmul, *arguments, BLOCK=64)
            grid = min(budget, ranks * M * N // 64**2)
            kernels.all_gather_matmul[(grid,)](*arguments, BLOCK=64)
            products.append(out.numpy())
        return products

    for rank, products in enumerate(spawn(main, ranks, timeout, proxy=proxy, threads=True)):
        for shard, product in zip(shards, products, strict=True):
            expected = shard.reshape(-1, K).astype(np.float32) @ weights[rank].astype(np.float32)
            np.testing.assert_array_equal(product, expected)


def test_barrier_and_get(kernels, proxy, timeout):
    def main(world):
        src, inbox = world.full(1, 10 + world.rank, "int64"), world.zeros(1, "int64")
        out = world.zeros(2, "int64")
        kernels.pull[(3,)](src, inbox, out)
        result = out.numpy().tolist()
        world.barrier()
        return result

    assert spawn(main, 3, timeout, proxy=proxy, threads=True) == [[12, 10], [10, 11], [11, 12]]


def test_a_wait_that_times_out_ends_the_program(kernels):
    import symtile.triton as stt

    lines, first = inspect.getsourcelines(kernels.wait_then_tell.fn)
    line = first + next(at for at, text in enumerate(lines) if "stt.wait" in text)
    arrays = {}

    def main(world):
        arrays[world.rank] = own = [world.zeros(1, "int64") for _ in range(3)]
        stt.prepare(kernels.wait_then_tell, *own)
        world.barrier()
        kernels.wait_then_tell[(1,)](*own)
        world.synchronize()

    # Compiling must not count against the short deadline.
    spawn(lambda w: stt.prepare(kernels.wait_then_tell, *[w.zeros(1, "int64")] * 3), 1, 60)
    cause = rf"rank 0 timed out .* line {line}: waited .* is 0, to be >= 7; late: rank 1"
    with pytest.raises(st.PeerError, match=cause):
        spawn(main, 2, 3, threads=True)
    assert not any(array.numpy().any() for own in arrays.values() for array in own)


def test_each_world_and_rank_has_its_own_state(kernels, timeout):
    def main(world):
        out = world.zeros(2, "int32")
        compiled = kernels.identify[(1,)](out)
        first = out.numpy().tolist()
        out.copy_from(np.full(2, -1, np.int32))
        compiled[1, 1, 1](out)
        assert out.numpy().tolist() == first
        return first

    for ranks in (2, 3, 1):
        assert spawn(main, ranks, timeout, threads=True) == [[r, ranks] for r in range(ranks)]
    with pytest.raises(st.UsageError, match="identify communicates, so it needs a world"):
        kernels.identify[(1,)](st.empty(2, "int32"))


def test_tritons_hooks_still_run(kernels, timeout, monkeypatch):
    import triton

    compiled = []
    hook = lambda **given: compiled.append(given["fn"].name)  # noqa: E731
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", hook)

    def main(world):
        out = world.zeros(2, "int64")
        kernels.identify[(1,)](out)
        return out.numpy().tolist()

    assert spawn(main, 1, timeout, threads=True) == [[0, 1]]
    assert compiled == ["identify"]


@pytest.mark.parametrize(
    ("name", "symmetric", "peer", "cause"),
    [
        ("tell", True, 2, r"line \d+: peer 2 is outside the world of 2 ranks"),
        ("tell", False, 0, "is not in symmetric memory"),
        ("store_on", True, -3, "peer -3 is outside the world"),
        ("store_on", True, 0, "peer 0 is not mapped"),
    ],
)
def test_bad_arguments(kernels, timeout, name, symmetric, peer, cause):
    def main(world):
        word = world.zeros(1, "int64")
        if world.rank == 1:
            getattr(kernels, name)[(1,)](word if symmetric else st.empty(1, "int64"), peer)
            world.synchronize()

    with pytest.raises(st.UsageError, match=cause):
        spawn(main, 2, timeout, proxy=True, threads=True)


def test_a_grid_that_could_not_be_resident_is_refused(kernels, timeout):
    def main(world):
        arrays = [world.zeros(1, "int64") for _ in range(3)]
        kernels.wait_then_tell[(1 << 20,)](*arrays)

    with pytest.raises(st.UsageError, match="all must be resident"):
        spawn(main, 1, timeout, threads=True)
