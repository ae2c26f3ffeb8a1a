"""Bad arguments and missing ranks get an error that names the cause."""

import time

import numpy as np
import pytest

import symtile as st


def inputs(tokens, ids=(0, 3), id_dtype=np.int32):
    x, weights = np.ones((tokens, 8), np.float32), np.ones((tokens, 2), np.float32)
    return [st.to_device(each) for each in (x, np.array([ids] * tokens, id_dtype), weights)]


def exchange(world, max_tokens=4):
    return st.moe.Exchange(world, 8, 4, 2, max_tokens, "float32")


def round_trip(ex, *arguments):
    got = ex.dispatch(*arguments)
    return ex.combine(got.tokens, got).numpy()


@pytest.mark.parametrize(
    ("bad", "id_dtype"), [(4, np.int32), (-2, np.int32), (2**32 + 1, np.int64)]
)
def test_an_id_out_of_range_is_named_and_goes_nowhere(target, timeout, bad, id_dtype):
    def main(world):
        ex = exchange(world)
        if world.rank == 1:
            got = ex.dispatch(*inputs(1, (-1, -1)))
        else:
            x, _, weights = inputs(2)
            got = ex.dispatch(x, st.to_device(np.array([[0, 1], [bad, 2]], id_dtype)), weights)
            with pytest.raises(st.UsageError, match=f"token 1 has expert id {bad}; .* 0 to 3"):
                world.synchronize()
        received = got.ids.numpy()[: got.count.numpy().item()].tolist()
        ex.combine(got.tokens, got)
        return received, round_trip(ex, *inputs(1)).tolist()

    results = st.spawn(main, 2, timeout=timeout)
    assert results == [([[0, 1]], [[2.0] * 8]), ([[-1, 2]], [[2.0] * 8])]


def test_too_many_tokens_leave_the_world_usable(target, timeout):
    def main(world):
        ex = exchange(world)
        if world.rank == 0:
            with pytest.raises(st.UsageError, match="5 tokens with max_tokens=4; raise max_tokens"):
                ex.dispatch(*inputs(5))
        return round_trip(ex, *inputs(4)).tolist()

    assert st.spawn(main, 2, timeout=timeout) == [[[2.0] * 8] * 4] * 2


def test_too_many_tokens_uncaught_end_the_job(target, timeout):
    def main(world):
        round_trip(exchange(world), *inputs(2 if world.rank else 5))

    with pytest.raises(st.UsageError, match="5 tokens with max_tokens=4"):
        st.spawn(main, 2, timeout=timeout)


def test_arguments_are_checked_before_anything_is_sent():
    def main(world):
        ex = exchange(world)
        x, ids, weights = (each.numpy() for each in inputs(2))
        for arguments, message in [
            ((x[:, :7], ids, weights), r"x must have shape \[rows, 8\], not \[2, 7\]"),
            ((x.astype(np.float16), ids, weights), "x must be float32, not float16"),
            ((np.asfortranarray(x), ids, weights), "x must be contiguous"),
            ((x, ids[:1], weights), "x has 2 rows, but ids has 1"),
            ((x, ids.astype(np.float32), weights), "ids must be int32 or int64"),
            ((x, ids, None), "weights"),
        ]:
            with pytest.raises(st.UsageError, match=message):
                ex.dispatch(*arguments)
        got = ex.dispatch(x, ids, weights)
        for y, out, message in [
            (ex.combine_input[1:], None, "does not start at its first row"),
            (got.tokens, x[:1], "out has 1 rows, but 2 tokens"),
            (got.tokens, ex.combine_input[:2], "peers are reading"),
        ]:
            with pytest.raises(st.UsageError, match=message):
                ex.combine(y, got, out)
        out = ex.combine(got.tokens, got, np.zeros_like(x))
        with pytest.raises(st.UsageError, match="dispatch overwrites"):
            ex.dispatch(got.tokens[:2], ids, weights)
        return out.tolist()

    assert st.spawn(main, 1, "cpu") == [[[1.0] * 8] * 2]


@pytest.mark.parametrize("where", ["device", "host", "view"])
def test_too_few_answers_are_reported_and_the_round_ends(target, timeout, where):
    if where == "host" and not target.startswith("cpu"):
        pytest.skip("a GPU cannot read host arrays")

    def main(world):
        ex = exchange(world)
        got = ex.dispatch(*inputs(2))
        y = np.ones((3 + world.rank, 8), np.float32)
        y = {"device": st.to_device(y), "host": y, "view": got.tokens[: len(y)]}[where]
        try:
            ex.combine(y, got).numpy()
        except st.UsageError as error:
            return str(error), round_trip(ex, *inputs(1)).sum()
        return "", round_trip(ex, *inputs(1)).sum()

    (message, first), (_, second) = st.spawn(main, 2, timeout=timeout)
    assert "y has 3 rows, but 4 were received" in message
    assert first == second == 16


def test_a_bad_id_in_a_host_array_does_not_lose_the_round(timeout):
    def main(world):
        ex = exchange(world)
        x, ids, weights = (each.numpy() for each in inputs(1, (0, 9 - 6 * world.rank)))
        got = ex.dispatch(x, ids, weights)
        out = ex.combine(got.tokens, got)
        if world.rank == 0:
            with pytest.raises(st.UsageError, match="token 0 has expert id 9"):
                world.synchronize()
        return out.numpy().sum()

    assert st.spawn(main, 2, "cpu", timeout=timeout) == [8, 16]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_k": 65}, "top_k must be an integer from 1 to 64, not 65"),
        ({"hidden": 8.0}, "hidden must be an integer"),
        ({"max_tokens": -1}, "max_tokens must be an integer from 0"),
        ({"dtype": "int8"}, "tokens are bfloat16, float16, float32, not int8"),
    ],
)
def test_bad_settings(settings, message):
    def main(world):
        st.moe.Exchange(
            world, **{"hidden": 8, "num_experts": 4, "top_k": 2, "max_tokens": 4} | settings
        )

    with pytest.raises(st.UsageError, match=message):
        st.spawn(main, 1, "cpu")


def test_ranks_that_disagree_are_told_how():
    with pytest.raises(st.PeerError, match="max_tokens is 4 on rank 0 and 5 on rank 1"):
        st.spawn(lambda world: exchange(world, 4 + world.rank), 2, "cpu")


def test_a_late_rank_is_waited_for_or_named():
    def main(world):
        ex = exchange(world)
        round_trip(ex, *inputs(1))
        time.sleep(1.5 * world.rank)
        return round_trip(ex, *inputs(1)).tolist()

    assert st.spawn(main, 2, "cpu", timeout=10) == [[[2.0] * 8]] * 2
    with pytest.raises(st.PeerError, match=r"(?s)rank 1.*timeout"):
        st.spawn(main, 2, "cpu", timeout=0.7)


def test_survivors_name_a_rank_that_left():
    def main(world):
        ex = exchange(world)
        round_trip(ex, *inputs(1))
        if world.rank == 3:
            return None
        with pytest.raises(st.PeerError) as caught:
            round_trip(ex, *inputs(1))
        world.close()
        return str(caught.value)

    st.spawn(lambda world: round_trip(exchange(world), *inputs(1)), 4, "cpu")  # Compiles.
    for message in st.spawn(main, 4, "cpu", timeout=2)[:3]:
        assert "rank 3" in message
        assert "dispatch" in message
