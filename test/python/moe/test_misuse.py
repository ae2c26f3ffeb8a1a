"""Bad arguments and missing ranks get an error that names the cause."""

import re
import threading
import time

import numpy as np
import pytest
from moe_modes import (
    APART,
    LOW_LATENCY,
    MAIL,
    NODES,
    PLAIN,
    SPLIT,
    decoded,
    every_mode,
    modes,
    valid,
)
from sidelines import meeting

import symtile as st
from symtile.launch import default_target


def inputs(tokens, ids=(0, 3), id_dtype=np.int32):
    x, weights = np.ones((tokens, 8), np.float32), np.ones((tokens, 2), np.float32)
    return [st.to_device(each) for each in (x, np.array([ids] * tokens, id_dtype), weights)]


def exchange(world, mode=PLAIN, **settings):
    return mode.exchange(world, 8, 4, 2, 4, "float32", **settings)


def round_trip(ex, *arguments, mode=PLAIN):
    got = mode.dispatch(ex, *arguments)
    return mode.combine(ex, st.to_device(decoded(got)), got).numpy()


@every_mode(NODES)
def test_an_id_out_of_range_is_named_and_goes_nowhere(timeout, mode):
    def main(world):
        before = world.full(256, 0xEE, "uint8")
        ex, received = exchange(world, mode), []
        after = world.full(256, 0xEE, "uint8")
        for bad, dtype in (4, np.int32), (-2, np.int32), (2**32 + 1, np.int64):
            x, _, weights = inputs(2)
            ids = [[-1, -1]] * 2 if world.rank else [[0, 1], [bad, 2]]
            got = mode.dispatch(ex, x, st.to_device(np.array(ids, dtype)), weights)
            if world.rank == 0:
                with pytest.raises(st.UsageError, match=f"token 1 has expert id {bad}; .* 0 to 3"):
                    world.synchronize()
            received.append(valid(got, "ids").tolist())
            mode.combine(ex, ex.combine_input, got)
        assert round_trip(ex, *inputs(1), mode=mode) == mode.rows(2)
        assert {*before.numpy().tolist(), *after.numpy().tolist()} == {0xEE}
        return received

    results = mode.spawn(main, 3 if mode == NODES else 2, timeout=timeout)
    assert results[:2] == [[[[0, 1]]] * 3, [[[-1, 2]]] * 3]


@every_mode()
def test_too_many_tokens_leave_the_world_usable(timeout, mode):
    def main(world):
        ex = exchange(world, mode)
        if world.rank == 0:
            with pytest.raises(st.UsageError, match="5 tokens with max_tokens=4; raise max_tokens"):
                mode.dispatch(ex, *inputs(5))
        return round_trip(ex, *inputs(4), mode=mode)

    for out in mode.spawn(main, 2, timeout=timeout):
        assert out == mode.rows(2, 2, 2, 2)


@every_mode()
def test_too_many_tokens_uncaught_end_the_job_and_the_peer_is_told(
    timeout, mode, tmp_path, monkeypatch
):
    monkeypatch.setattr("symtile.ranks.GRACE_SECONDS", 600)

    def main(world):
        try:
            round_trip(exchange(world, mode), *inputs(2 if world.rank else 5), mode=mode)
        except st.PeerError as error:
            (tmp_path / str(world.rank)).write_text(str(error))

    with pytest.raises(st.UsageError, match="5 tokens with max_tokens=4"):
        mode.spawn(main, 2, timeout=timeout)
    assert "rank 0 raised UsageError: cannot dispatch 5 tokens" in (tmp_path / "1").read_text()


def test_too_many_tokens_write_nothing_to_a_peer(timeout):
    def main(world):
        ex = exchange(world)
        got = ex.dispatch(*inputs(4))
        ex.combine(got.tokens, got)
        got.tokens.copy_from(np.full(got.tokens.shape, 9, np.float32))
        world.barrier()
        if world.rank == 0:
            with pytest.raises(st.UsageError, match="5 tokens with max_tokens=4"):
                ex.dispatch(*inputs(5))
        world.barrier()
        return np.unique(got.tokens.numpy()).tolist()

    assert st.spawn(main, 2, timeout=timeout) == [[9], [9]]


@modes([MAIL], [SPLIT, APART])
def test_stale_handles_and_calls_out_of_turn_change_nothing(timeout, mode):
    def main(world):
        ex, other, batch = exchange(world, mode), exchange(world, mode), inputs(2)

        def refused(message, call, *arguments):
            # By one rank, so that anything sent would put the two out of step.
            if world.rank == 0:
                with pytest.raises(st.UsageError, match=message):
                    call(*arguments)

        stale = ex.dispatch(*batch)
        ex.combine(y := stale.tokens, stale)
        refused("takes it once", ex.combine_send, y, stale)
        refused("takes it once", ex.loads, stale)
        refused("must follow a combine_send", ex.combine_recv, stale)
        got = ex.dispatch_send(*batch)
        refused("dispatch_recv has to be called first", ex.combine, y, got)
        refused("dispatch_recv has to be called first", ex.dispatch, *batch)
        refused("dispatch_recv takes the result of this", ex.dispatch_recv, stale)
        refused("must follow a dispatch_send", other.dispatch_recv, got)
        ex.dispatch_recv(got)
        refused("must follow a dispatch_send, once", ex.dispatch_recv, got)
        refused("has not been combined", ex.dispatch_send, *batch)
        for wrong in stale, None, (got.tokens, got.ids):
            refused("this Exchange's last dispatch", ex.combine, y, wrong)
        refused("this Exchange's last dispatch", other.combine, y, got)
        out = ex.combine_send(y, got)
        refused("combine_recv has to be called first", ex.combine, y, got)
        refused("combine_recv has to be called first", ex.dispatch, *batch)
        ex.combine_recv(got)
        return np.concatenate([out.numpy(), round_trip(ex, *inputs(1))])

    for outs in mode.spawn(main, 2, timeout=timeout):
        assert outs == mode.rows(2, 2, 2)


@modes([PLAIN], [LOW_LATENCY, MAIL, APART])
def test_ranks_that_send_different_formats_are_told(timeout, mode):
    """The round is lost, and the next is right."""

    def main(world):
        ex, odd = exchange(world, mode), world.rank == 1
        guard = world.full(256, 0xEE, "uint8")

        def told(call):
            message = f"disagree about a {call}: rank {1 - world.rank} differs"
            with pytest.raises(st.UsageError, match=message):
                world.synchronize()

        got = mode.dispatch(ex, *inputs(4), quantize=odd)
        told("dispatch")
        mode.combine(ex, ex.combine_input, got, quantize=odd)
        told("combine")
        if mode.low_latency:
            got = mode._replace(split=odd).dispatch(ex, *inputs(4))
            told("dispatch")
            ex.combine(ex.combine_input, got)
        assert round_trip(ex, *inputs(1), mode=mode) == mode.rows(2)
        return set(guard.numpy().tolist())

    assert mode.spawn(main, 2, timeout=timeout) == [{0xEE}] * 2


def test_formats_and_terms_are_checked():
    def main(world):
        ex = exchange(world, fp8="float8_e4m3fn")
        x, ids, weights = (each.numpy() for each in inputs(2))
        for rows, scales, quantize, message in [
            (
                np.zeros((2, 33), np.uint8),
                None,
                False,
                "rows of 33 bytes, but there is room for 32",
            ),
            (np.zeros((2, 8), "float8_e4m3fnuz"), None, False, "has fp8='float8_e4m3fn'"),
            (np.zeros((2, 8), np.uint8), None, True, "x must be float32, not uint8"),
            (x, weights, False, "8 bytes, but scale_bytes=4; raise scale_bytes"),
            (x, weights[:1], False, "x has 2 rows, but scales has 1"),
            (x, weights, True, "makes the scales, so none can be given"),
            (x, None, "fp8", "quantize must be True or False"),
        ]:
            with pytest.raises(st.UsageError, match=message):
                ex.dispatch(rows, ids, weights, scales, quantize=quantize)
        with pytest.raises(st.UsageError, match="was made with a placement"):
            ex.place([[0, 1, 2, 3]])
        got = ex.dispatch(x, ids, weights)
        with pytest.raises(st.UsageError, match="rows must be int32, not float32"):
            ex.combine(x, got, rows=weights)
        with pytest.raises(st.UsageError, match=r"out must be int32 of shape \[4\]"):
            ex.loads(got, np.zeros(3, np.int32))
        out = ex.combine(x, got, rows=np.array([[0, 1], [1, 2]], np.int32))
        with pytest.raises(st.UsageError, match=r"rows\[1\] names row 2, but y has 2 rows"):
            world.synchronize()
        return out

    assert st.spawn(main, 1, "cpu")[0] == PLAIN.rows(2, 1)


def test_arguments_are_checked_before_anything_is_sent():
    def main(world):
        ex = exchange(world)
        x, ids, weights = (each.numpy() for each in inputs(2))
        for arguments, message in [
            ((x[:, :7].copy(), ids, weights), r"x must have shape \[rows, 8\], not \[2, 7\]"),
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
@modes([PLAIN, LOW_LATENCY])
def test_too_few_answers_are_reported_and_the_round_ends(timeout, mode, where):
    if where == "host" and not default_target().startswith("cpu"):
        pytest.skip("a GPU cannot read host arrays")

    def main(world):
        ex = exchange(world, mode)
        got = ex.dispatch(*inputs(2))
        y = np.ones((3 + world.rank, 8), np.float32)
        y = {"device": st.to_device(y), "host": y, "view": got.tokens[: len(y)]}[where]
        try:
            ex.combine(y, got)
            world.synchronize()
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
        return out.sum()

    assert st.spawn(main, 2, "cpu", timeout=timeout) == [8, 16]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_k": 65}, "top_k must be an integer from 1 to 64, not 65"),
        ({"hidden": 8.0}, "hidden must be an integer"),
        ({"max_tokens": -1}, "max_tokens must be an integer from 0"),
        ({"dtype": "int8"}, "tokens are bfloat16, float16, float32, not int8"),
        ({"fp8": "float8_e5m2"}, "fp8 must be float8_e4m3fn or float8_e4m3fnuz"),
        ({"low_latency": 1}, "low_latency must be True or False"),
        ({"placement": [0, 1, 2, 3]}, r"placement must be integers of shape \[1, slots a rank\]"),
        ({"placement": [[0, 1, 2, 4]]}, r"placement\[0, 3\] is 4; an expert is from 0 to 3"),
        ({"placement": [[0, 1, 1, 3]]}, "no slot for expert 2"),
    ],
)
def test_bad_settings(settings, message):
    def main(world):
        st.moe.Exchange(
            world, **{"hidden": 8, "num_experts": 4, "top_k": 2, "max_tokens": 4} | settings
        )

    with pytest.raises(st.UsageError, match=message):
        st.spawn(main, 1, "cpu")


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("max_tokens", (4, 5), "is 4 on rank 0 and 5 on rank 1"),
        ("low_latency", (False, True), "is False on rank 0 and True on rank 1"),
        ("fp8", (None, "float8_e4m3fnuz"), "is float8_e4m3fn on rank 0 and float8_e4m3fnuz on"),
        ("placement", ([[0, 1], [2, 3]], [[1, 0], [2, 3]]), "is a table of shape"),
    ],
)
def test_ranks_that_disagree_are_told_how(name, values, message):
    def main(world):
        with pytest.raises(st.PeerError, match=f"{name} {message}"):
            st.moe.Exchange(world, 8, 4, 2, **{"max_tokens": 4, name: values[world.rank]})
        return round_trip(exchange(world), *inputs(1))

    assert np.concatenate(st.spawn(main, 2, "cpu")) == PLAIN.rows(2, 2)


def test_a_placement_changes_only_between_rounds_and_on_every_rank():
    table = [[0, 1], [2, 3]]

    def main(world):
        ex = exchange(world, placement=table)
        with pytest.raises(st.UsageError, match=r"keep its shape \[2, 2\], not become \[2, 3\]"):
            ex.place([[0, 1, 2], [3, 3, 3]])
        with pytest.raises(st.PeerError, match="placement is a table"):
            ex.place([[3, world.rank], [2, 1 - world.rank]])
        got = ex.dispatch(*inputs(1))
        with pytest.raises(st.UsageError, match="has not been combined"):
            ex.place(table[::-1])
        return ex.placement.tolist(), valid(got, "ids").tolist()

    assert st.spawn(main, 2, "cpu") == [(table, [[0, 3]] * 2)] * 2


def one_round(world, mode):
    ex = exchange(world, mode)
    round_trip(ex, *inputs(1), mode=mode)
    return ex


@every_mode(quick=[PLAIN])
def test_a_late_rank_is_waited_for_or_named(mode, timeout):
    def late(world):
        ex = one_round(world, mode)
        time.sleep(1.5 * world.rank)
        return round_trip(ex, *inputs(1), mode=mode)

    def too_late(world, meet):
        """Rank 1 stays in the world, and does nothing until rank 0 has given up."""
        try:
            try:
                ex = one_round(world, mode)
            except st.PeerError as error:
                raise TimeoutError("the round that both ranks take part in failed") from error
            if world.rank == 0:
                round_trip(ex, *inputs(1), mode=mode)
        finally:
            meet(world)

    assert np.concatenate(mode.spawn(late, 2, target="cpu", timeout=timeout)) == mode.rows(2, 2)
    # The first round has the same timeout, and on a busy machine may need a longer one.
    for limit in 0.7, 4, timeout:
        with pytest.raises((st.PeerError, TimeoutError)) as caught:
            mode.spawn(too_late, 2, target="cpu", timeout=limit, args=[meeting()])
        if caught.type is st.PeerError:
            break
    caught.match(rf"^rank 0 timed out after {limit:g} s: .*; late: rank 1;.*`timeout`")


@pytest.mark.parametrize("late_for", ["set-up", "dispatch"])
def test_one_timeout_governs_the_hosts_waits_and_the_first_dispatch(timeout, late_for):
    told = threading.Event()

    def main(world, dawdle):
        def reach(step):
            if world.rank == 1 and step == late_for:
                dawdle()

        try:
            reach("set-up")
            ex = exchange(world)
            reach("dispatch")
            return round_trip(ex, *inputs(1))
        except st.PeerError as error:
            told.set()
            return str(error)

    outs = st.spawn(main, 2, "cpu", True, timeout=timeout, args=[lambda: time.sleep(0.3)])
    assert np.concatenate(outs) == PLAIN.rows(2, 2)
    message, _ = st.spawn(main, 2, "cpu", True, timeout=2, args=[told.wait])
    assert re.search("rank 0 timed out after 2 s.*(late|missing): rank 1;.*`timeout`", message)


@pytest.mark.parametrize("leaves", [True, False], ids=["left", "behind"])
@every_mode(NODES, quick=[PLAIN])
def test_survivors_name_only_the_rank_that_is_missing(mode, leaves):
    def main(world):
        ex = one_round(world, mode)
        if world.rank == 2:
            return time.sleep(0 if leaves else 3)
        with pytest.raises(st.PeerError) as caught:
            round_trip(ex, *inputs(1), mode=mode)
        world.close()
        return str(caught.value)

    mode.spawn(lambda world: one_round(world, mode).hidden, 4, target="cpu")  # Compiles.
    for message in filter(None, mode.spawn(main, 4, target="cpu", timeout=2)):
        assert re.search(r"late: rank 2(?![,\d])", message), message
        assert "dispatch" in message
