"""Dispatch and combine against the reference, bit for bit."""

import numpy as np
import pytest
from moe_modes import APART, BULK, LOW_LATENCY, MAIL, NODES, PLAIN, SPLIT, modes
from moe_reference import arrivals, combined, expert, random_batches

import symtile as st
from symtile.moe.launches import Answers, Launch, Launches
from symtile.moe.memory import example
from symtile.moe.plan import make_plan


def round_trip(ex, rank, batch, through, mode=PLAIN):
    got = mode.dispatch(ex, *map(st.to_device, batch))
    count = got.count.numpy().item()
    fields = [each.numpy()[:count] for each in (got.tokens, got.ids, got.weights, got.source)]
    answer = expert(rank, fields[0])
    if through == "ordinary":
        y = st.to_device(answer)
    else:
        y = got.tokens if through == "tokens" else ex.combine_input
        y[:count].copy_from(answer)
    return fields, mode.combine(ex, y, got).numpy()


def check(batches, experts, results):
    expected = combined(batches, experts)
    for inbox, total, (fields, out) in zip(
        arrivals(batches, experts), expected, results, strict=True
    ):
        assert fields[3].tolist() == [list(pair) for pair in inbox]
        for field in range(3):
            sent = b"".join(batches[sender][field][token].tobytes() for sender, token in inbox)
            assert fields[field].tobytes() == sent
        assert (out.shape, out.dtype) == (total.shape, total.dtype)
        assert out.tobytes() == total.tobytes()


def run_rounds(rounds, hidden, experts, top_k, dtype, mode=PLAIN, **options):
    """Each round's ranks answer through different buffers."""
    ways = ("ordinary", "tokens", "combine_input")
    most = max(len(x) for batches in rounds for x, _, _ in batches)

    def main(world):
        ex = mode.exchange(world, hidden, experts, top_k, most, dtype)
        return [
            round_trip(ex, world.rank, batches[world.rank], ways[(world.rank + turn) % 3], mode)
            for turn, batches in enumerate(rounds)
        ]

    results = st.spawn(main, len(rounds[0]), **{"proxy": mode.mapped, **options})
    for turn, batches in enumerate(rounds):
        check(batches, experts, [each[turn] for each in results])


SHAPES = {
    "one-rank": ([9], 40, 4, 2, "float32"),
    "deepseek": ([5, 3, 0, 6], 7168, 256, 8, "bfloat16"),
    "uneven-experts": ([37, 1, 20], 96, 10, 3, "float16"),
    "more-ranks-than-choices": ([11, 4, 0, 7, 9], 33, 15, 2, "bfloat16"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_matches_the_reference(target, proxy, timeout, shape):
    counts, *sizes = SHAPES[shape]
    rounds = [random_batches(seed, np.roll(counts, seed), *sizes) for seed in range(3)]
    run_rounds(rounds, *sizes, proxy=proxy, timeout=timeout)


@pytest.mark.parametrize("shape", SHAPES)
def test_large_batches_match_the_reference(target, timeout, shape):
    counts, *sizes = SHAPES[shape]
    rounds = [random_batches(seed, np.roll(counts, seed), *sizes) for seed in range(3)]
    run_rounds(rounds, *sizes, BULK._replace(split=shape == "uneven-experts"), timeout=timeout)


def test_a_large_batch_loads_all_its_kernels_before_it_launches_one(monkeypatch, timeout):
    def main(world):
        ex, prepare = BULK.exchange(world, 8, 2, 1, 6, "float32"), Launch.prepare
        (batch,) = batches = random_batches(0, [6], 8, 2, 1, "float32")

        def refuse(launch):
            if launch.kernel.__name__ == "send_rows":
                raise st.UsageError("refused")
            return prepare(launch)

        with monkeypatch.context() as patch, pytest.raises(st.UsageError, match="refused"):
            patch.setattr(Launch, "prepare", refuse)
            ex.dispatch(*map(st.to_device, batch))
        assert not ex._memory.typed("counts", "uint64").numpy().any()
        check(batches, 2, [round_trip(ex, 0, batch, "ordinary")])

    st.spawn(main, 1, "cpu", timeout=timeout)


@pytest.mark.parametrize(("hidden", "tokens"), [(16, 2**22), (16, 2**26), (7168, 2**20)])
def test_no_grid_outgrows_hips_limit(hidden, tokens):
    plan = make_plan("gfx942", 8, hidden, 8, 8, tokens, 2)
    launches = Launches(plan, "bfloat16", "float8_e4m3fnuz", example, None, None)
    answers = Answers(None, 8 * tokens, (None, None, 8 * tokens), True)
    for each in launches.stage(answers, tokens, 1), *launches.combine(None, tokens, 1, 0, True):
        assert each.resident or each.steps * each.warps * 64 < 2**32


@modes([LOW_LATENCY], [MAIL])
def test_low_latency_matches_the_reference(target, timeout, mode):
    counts, *sizes = SHAPES["deepseek" if mode.split else "more-ranks-than-choices"]
    rounds = [random_batches(seed, np.roll(counts, seed), *sizes) for seed in range(3)]
    run_rounds(rounds, *sizes, mode, timeout=timeout)


@pytest.mark.thorough
@modes([SPLIT, BULK, LOW_LATENCY, MAIL, NODES._replace(low_latency=True, split=True)])
def test_more_rows_than_the_blocks_take_at_once(timeout, mode):
    sizes = 16, 10, 3, "float16"
    rounds = [random_batches(seed, np.roll([300, 0, 77], seed), *sizes) for seed in range(3)]
    run_rounds(rounds, *sizes, mode, timeout=timeout)


def test_mapped_and_unmapped_peers_together(target, timeout):
    sizes = 64, 8, 4, "float32"
    run_rounds([random_batches(0, [6, 7, 8, 9], *sizes)], *sizes, proxy=2, timeout=timeout)


def test_ranks_as_threads(target, timeout):
    sizes = 64, 8, 4, "float32"
    run_rounds([random_batches(0, [6, 7, 8, 9], *sizes)], *sizes, threads=True, timeout=timeout)


@pytest.mark.parametrize("hidden", [2880, 7, 1, 0])
def test_hidden_sizes_that_fit_no_vector(target, timeout, hidden):
    sizes = hidden, 2, 1, "bfloat16"
    run_rounds([random_batches(1, [3, 3], *sizes)], *sizes, timeout=timeout)


@pytest.mark.thorough
@pytest.mark.parametrize("hidden", [2880, 7, 1])
@modes([MAIL, APART])
def test_hidden_sizes_that_fit_no_vector_by_mail(timeout, mode, hidden):
    sizes = hidden, 2, 1, "bfloat16"
    run_rounds([random_batches(1, [3, 3], *sizes)], *sizes, mode, timeout=timeout)


@modes([PLAIN], [MAIL, APART])
def test_no_room_for_any_token(timeout, mode):
    sizes = 8, 2, 1, "float32"
    run_rounds([random_batches(1, [0, 0], *sizes)], *sizes, mode, timeout=timeout)


def test_more_tokens_than_are_counted_in_one_step(target, timeout):
    sizes = 4, 16, 16, "float32"
    run_rounds([random_batches(2, [700, 1030], *sizes)], *sizes, timeout=timeout)


@pytest.mark.thorough
def test_many_ranks(timeout):
    sizes = 24, 100, 6, "bfloat16"
    batches = random_batches(3, [rank % 5 for rank in range(33)], *sizes)
    run_rounds([batches], *sizes, target="cpu", timeout=timeout)


def test_memory_stays_within_its_bound_and_does_not_grow():
    ranks, hidden, most = 2, 7168, 256
    batches = random_batches(0, [4] * ranks, hidden, 256, 8, "bfloat16")

    def main(world):
        ex = st.moe.Exchange(world, hidden, 256, 8, most)
        return [round_trip(ex, world.rank, batches[world.rank], "ordinary") for _ in range(5)][-1]

    bound = int(2.2 * ranks * most * hidden * 2)
    check(batches, 256, st.spawn(main, ranks, target="cpu", heap_bytes=bound))
