"""Ranks that raise, die, leave or are late, and what kernels report."""

import os
import signal
import sys
import threading
import time

import pytest
from sidelines import meeting

import symtile as st
import symtile.language as sl


@st.jit
def await_rank(flag, source):
    sl.wait(flag, 1, source=source)


@st.jit
def exchange(flag):
    other = 1 - sl.rank()
    sl.signal(flag, 1, other)
    sl.wait(flag, 1, source=other)


@st.jit
def notify(flag, peer):
    sl.signal(flag, 1, peer)


@st.jit
def checked(out, value):
    sl.require(value >= 0, "{} is negative", value)
    sl.device_assert(value < 100, "too big")
    sl.store(out, value)


def wait_for_last(world, flag):
    """The message with which a wait for the last rank ends."""
    with pytest.raises(st.PeerError) as caught:
        await_rank[1](flag, world.size - 1)
        world.synchronize()
    return str(caught.value)


def test_the_first_cause_is_raised_with_its_traceback(threads, tmp_path):
    def main(world):
        flag = world.zeros(1, "uint64")
        await_rank.prepare(flag, 2)
        world.barrier()
        if world.rank == 2:
            raise KeyError("boom")
        (tmp_path / str(world.rank)).write_text(wait_for_last(world, flag))
        world.barrier()

    with pytest.raises(KeyError, match="boom") as caught:
        st.spawn(main, 3, threads=threads, timeout=600)
    assert 'raise KeyError("boom")' in str(caught.getrepr(style="native"))
    for rank in range(2):
        assert "rank 2 raised KeyError: 'boom'" in (tmp_path / str(rank)).read_text()


@pytest.mark.parametrize(
    ("die", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL"),
        (lambda: os._exit(0), "exited with status 0"),
        (lambda: sys.exit(0), "called exit"),
    ],
)
def test_a_death_ends_the_waits_of_the_others(cpu, tmp_path, die, words):
    meet = meeting()

    def main(world):
        flag = world.zeros(1, "uint64")
        meet(world)
        if world.rank == 1:
            die()
        (tmp_path / "seen").write_text(wait_for_last(world, flag))

    with pytest.raises(st.PeerError, match=f"rank 1 .*{words}"):
        st.spawn(main, 2, timeout=600)
    assert "rank 1" in (tmp_path / "seen").read_text()


def test_a_rank_that_ignores_a_failure_is_ended(cpu, monkeypatch, tmp_path):
    monkeypatch.setattr("symtile.ranks.GRACE_SECONDS", 0.1)

    def main(world):
        pids = world.all_gather_object(os.getpid())
        if world.rank == 0:
            raise ValueError(pids[1])
        time.sleep(600)

    with pytest.raises(ValueError, match=r"\d+") as caught:
        st.spawn(main, 2)
    assert not os.path.exists(f"/proc/{caught.value.args[0]}")


def test_what_cannot_be_pickled_is_explained(cpu):
    class Local(Exception):
        pass

    def fail(world):
        raise Local("boom")

    with pytest.raises(st.Error, match="Local: boom"):
        st.spawn(fail, 1)
    with pytest.raises(st.UsageError, match=r"result of rank 0.*\.numpy\(\)"):
        st.spawn(lambda world: world.zeros(1, "int8"), 1)


def test_a_rank_that_has_returned_can_still_be_written_to(threads, proxy, timeout):
    def main(world):
        flag = world.zeros(1, "uint64")
        if world.rank == 0:
            time.sleep(0.2)
            notify[1](flag, 1)
            world.synchronize()
        return world.rank

    assert st.spawn(main, 2, threads=threads, proxy=proxy, timeout=timeout) == [0, 1]


def test_survivors_name_the_rank_that_left(threads):
    def main(world):
        flag = world.zeros(1, "uint64")
        if world.rank == 3:
            return None
        message = wait_for_last(world, flag)
        with pytest.raises(st.PeerError):
            flag.numpy()
        world.close()
        return message

    st.spawn(lambda world: await_rank.prepare(world.zeros(1, "uint64"), 3), 1, threads=True)
    for message in st.spawn(main, 4, threads=threads, timeout=1)[:3]:
        assert "late: rank 3" in message
        assert "rank 3 had left" in message
        assert "test_failures.py:" in message


def test_the_timeout_is_a_setting_and_not_part_of_the_code(threads, timeout):
    def main(world, delay):
        flag = world.zeros(1, "uint64")
        time.sleep(delay * world.rank)
        exchange[1](flag)
        return int(flag.numpy()[0])

    assert st.spawn(main, 2, threads=True, timeout=timeout, args=[0.3]) == [1, 1]
    with pytest.raises(st.PeerError, match="rank 0 timed out after 0.5 s.*rank 1.*`timeout`"):
        st.spawn(main, 2, threads=threads, timeout=0.5, args=[1.5])


def test_fail_reaches_every_rank(threads):
    def main(world):
        if world.rank == 1:
            world.fail("too many tokens")
        with pytest.raises(st.PeerError, match="rank 1 failed: too many tokens"):
            world.barrier()
        return True

    assert st.spawn(main, 2, threads=threads, timeout=600) == [True, True]


def test_a_bad_peer_fails_the_world(threads, timeout):
    def main(world):
        flag = world.zeros(1, "uint64")
        with pytest.raises(st.PeerError if world.rank else st.UsageError, match="17"):
            if world.rank == 0:
                notify[1](flag, 17)
            world.barrier()
        with pytest.raises(st.PeerError, match="17"):
            world.synchronize()
        return True

    assert st.spawn(main, 2, threads=threads, timeout=timeout) == [True, True]


def test_a_fault_that_nobody_asked_about_is_still_raised(threads):
    with pytest.raises(st.CheckError, match="too big.*rank 0"):
        st.spawn(lambda world: checked[1](world.empty(1, "int32"), 101), 1, threads=threads)


def test_a_misuse_is_raised_once_and_leaves_the_world_usable(threads):
    def main(world):
        out = world.zeros(1, "int32")
        for bad in (-3, -5):
            checked[1](out, bad)
            with pytest.raises(st.UsageError, match=f"{bad} is negative"):
                world.synchronize()
        checked[1](out, 7)
        return int(out.numpy()[0])

    assert st.spawn(main, 1, threads=threads) == [7]


def test_launches_outside_a_world_recover_from_a_fault(device):
    out = st.empty(1, "int32")
    for value in (101, 102):
        with pytest.raises(st.CheckError, match="too big"):
            checked[1](out, value)
            st.synchronize()
    checked[1](out, 7)
    assert out.numpy()[0] == 7


def test_prints_name_their_block(device, capsys):
    @st.jit
    def speak(value):
        if sl.program_id(1) == 1:
            sl.device_print("value", value)

    speak[(1, 2)](42)
    st.synchronize()
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith("pid (0, 1, 0) ")
    assert line.endswith("42")


def test_an_interrupt_ends_a_kernel_that_waits(cpu):
    def main(world):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flag = world.zeros(1, "uint64")
        await_rank.prepare(flag, 0)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            await_rank[1](flag, 0)
        with pytest.raises(st.PeerError, match="rank 0 was stopped in await_rank"):
            world.synchronize()
        return True

    assert st.spawn(main, 1, timeout=600) == [True]
