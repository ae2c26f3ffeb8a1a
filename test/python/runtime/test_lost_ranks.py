"""Ranks that are killed, stopped or cut off, and the world that the survivors make."""

import ctypes
import os
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
from programs import RUN, finish, lines_of, own_tcp_sockets, start
from sidelines import meeting

import symtile as st
import symtile.language as sl


@pytest.fixture(autouse=True)
def short_wait_for_stopped_ranks(cpu, monkeypatch):
    monkeypatch.setattr("symtile.supervision.STUCK_SECONDS", 0.1)


@pytest.fixture
def meet():
    return meeting()


@st.jit
def await_flag(flag):
    sl.wait(flag, 1)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def stop():
    os.kill(os.getpid(), signal.SIGSTOP)


def cut_off():
    """Makes the kernel drop whatever is sent to this process's TCP sockets."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    attach_filter = 26
    for each in own_tcp_sockets():
        program = struct.pack("HP", 1, ctypes.addressof(drop_all))
        each.setsockopt(socket.SOL_SOCKET, attach_filter, program)
    time.sleep(600)


def failure_of(call):
    with pytest.raises(st.PeerError) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "victim", "end", "words"),
    [
        (1, 0, kill, ""),
        (1, 2, stop, "has been silent"),
        (2, 0, kill, ""),
        (2, 2, kill, ""),
        (2, 0, stop, "has been silent"),
        (2, 3, stop, "has been silent"),
        ([0, 0, 1, 2], 2, kill, "died"),
        ([0, 1, 1, 2], 0, stop, "has been silent"),
    ],
)
def test_a_lost_rank_ends_every_wait_and_the_rest_go_on(nodes, victim, end, words, meet):
    def main(world):
        flag = world.full(1, world.rank + 1, "uint64")
        never = world.zeros(1, "uint64")
        await_flag.prepare(never)
        world.barrier()
        meet(world)
        if world.rank == victim:
            end()
        # The kernel's wait names no rank, so its own timeout could not.
        cause = failure_of(lambda: (await_flag[1](never), world.synchronize()))
        smaller = world.shrink()
        smaller.zeros(8, "int8")
        return cause, smaller.rank, smaller.all_gather_object(int(flag.numpy()[0]) - 1)

    results = st.spawn(main, 4, nodes=nodes, timeout=4 if end is stop else 600)
    assert results.pop(victim) is None
    for place, (cause, rank, ranks) in enumerate(results):
        assert cause.startswith(f"the world has failed: rank {victim} {words}")
        assert cause.endswith("; this rank had reached await_flag")
        assert (rank, ranks) == (place, [each for each in range(4) if each != victim])


def test_a_dead_link_is_named(meet):
    def main(world):
        world.barrier()
        meet(world)
        if world.rank == 1:
            cut_off()
        cause = failure_of(lambda: [(time.sleep(0.05), world.synchronize()) for _ in range(6000)])
        return cause, world.shrink().all_gather_object(world.rank)

    first, lost, last = st.spawn(main, 3, nodes=3, timeout=4)
    assert lost is None
    for cause, ranks in (first, last):
        assert "rank 1" in cause
        assert ranks == [0, 2]


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_world_shrinks_again_and_again(nodes, meet):
    def main(world):
        first = world.rank
        while world.size > 1:
            world.barrier()
            meet(world)
            if world.rank == 0:
                kill()
            assert "rank 0" in failure_of(world.barrier)
            world = world.shrink()
        return world.all_gather_object(first)

    assert st.spawn(main, 4, nodes=nodes, timeout=600) == [None, None, None, [3]]


def test_ranks_that_raise_or_leave_are_left_behind(device, threads, timeout):
    def main(world):
        if world.rank == 0:
            raise KeyError("boom")
        if world.rank == 2:
            return "left"
        failure_of(world.barrier)
        with pytest.raises(st.UsageError, match="at_least must be from 1 to 4"):
            world.shrink(5)
        smaller = world.shrink(at_least=2)
        with pytest.raises(st.UsageError, match="closed"):
            world.shrink()
        return smaller.all_gather_object(int(smaller.full(1, world.rank, "int8").numpy()[0]))

    results = st.spawn(main, 4, device, threads, timeout=timeout)
    assert results == [None, [1, 3], "left", [1, 3]]


@pytest.mark.parametrize("nodes", [1, 3])
def test_a_rank_that_is_too_late_to_shrink_is_told_so(nodes, tmp_path):
    def await_file(name):
        while not (tmp_path / name).exists():
            time.sleep(0.01)

    def main(world):
        if world.rank == 0:
            await_file("shrunk")
            refusal = failure_of(world.shrink)
            (tmp_path / "told").write_text(refusal)
            return None
        ranks = world.shrink().all_gather_object(world.rank)
        (tmp_path / "shrunk").touch()
        await_file("told")
        return ranks

    _, *others = st.spawn(main, 3, nodes=nodes, timeout=3)
    late = (tmp_path / "told").read_text()
    assert late == "cannot shrink the world: the others have given rank 0 up for lost"
    assert others == [[1, 2]] * 2


class SlowToReport(KeyError):
    """Makes the rank at fault the last to end."""

    def __reduce__(self):
        time.sleep(0.3)
        return KeyError, self.args


@pytest.mark.parametrize("nodes", [1, 2])
def test_an_error_in_the_smaller_world_is_raised_and_ends_its_waits(nodes, meet):
    def main(world):
        meet(world)
        if world.rank == 0:
            kill()
        smaller = world.shrink()
        if smaller.rank == 1:
            raise SlowToReport("later")
        smaller.barrier()

    with pytest.raises(KeyError, match="later"):
        st.spawn(main, 3, nodes=nodes, timeout=600)


def test_spawn_does_not_wait_for_a_stopped_rank_that_nobody_missed():
    with pytest.raises(st.PeerError, match="rank 1 was stopped"):
        st.spawn(lambda world: world.rank and stop(), 2, timeout=600)


@pytest.mark.parametrize("nodes", [1, 2])
def test_ranks_that_are_busy_or_have_returned_are_not_lost(nodes):
    def main(world):
        if world.rank == 1:
            # Holds the interpreter's lock, for longer than a silent rank is given.
            ctypes.PyDLL(None).sleep(3)
            world.synchronize()
        while world.rank == 2 and time.monotonic() < end:
            time.sleep(0.05)
            world.synchronize()
        return world.rank

    end = time.monotonic() + 3
    assert st.spawn(main, 3, nodes=nodes, timeout=4) == [0, 1, 2]


def test_a_job_that_is_suspended_as_a_whole_loses_nobody(script):
    program = script("""
        world = st.init(timeout=4)
        say(os.getpid())
        while not os.path.exists(sys.argv[0] + ".resumed"):
            time.sleep(0.01)
        time.sleep(0.3)
        say(world.all_gather_object(world.rank))
    """)
    launcher = start(*RUN, "-n", 3, "--nodes", 2, program)
    pids = [int(launcher.stdout.readline()) for _ in range(3)]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for pid in pids:
            os.kill(pid, number)
        time.sleep(2.5 * (number == signal.SIGSTOP))
    Path(program + ".resumed").touch()
    assert lines_of(launcher) == ["[0, 1, 2]"] * 3


def test_run_spares_the_survivors_that_shrink(script):
    program = script("""
        from sidelines import meeting
        world = st.init(timeout=600)
        meeting(sys.argv[0] + ".met")(world)
        if world.rank == 2:
            os.kill(os.getpid(), 9)
        world = world.shrink()
        time.sleep(2.5)
        say(world.nodes)
    """)
    done = finish(*RUN, "-n", "3", "--nodes", "2", "--grace", "2", program)
    assert (done.returncode, done.stdout) == (0, "(0, 0)\n" * 2), done.stderr


@pytest.mark.parametrize("nodes", ["1", "2"])
@pytest.mark.parametrize("fault", ["raise KeyError('later')", "os.kill(os.getpid(), SIGSTOP)"])
def test_run_names_the_first_cause_in_the_smaller_world(script, nodes, fault):
    """Rank 1 fails the first world and survives it. Rank 2 fails the second, and ends last."""
    program = script(f"""
        import atexit, contextlib, select
        from signal import SIGSTOP
        from sidelines import meeting

        def outlast(pid):
            with contextlib.suppress(ProcessLookupError):
                select.select([os.pidfd_open(pid)], [], [])
            time.sleep(0.3)

        # Registered before the world's own handler, so that it runs after that.
        atexit.register(lambda: first.rank == 2 and outlast(pids[0]))
        meet = meeting(sys.argv[0] + ".met")
        first = st.init(timeout=4 if "SIGSTOP" in {fault!r} else 600)
        meet(first)
        if first.rank == 0:
            sys.exit()
        if first.rank == 1:
            with contextlib.suppress(st.PeerError):
                first.barrier()
        world = first.shrink()
        pids = world.all_gather_object(os.getpid())
        meet(world)
        if first.rank == 2:
            {fault}
        try:
            world.barrier()
        except st.PeerError:
            sys.exit(7)
    """)
    done = finish(*RUN, "-n", "3", "--nodes", nodes, "--grace", "60", program)
    assert done.stderr.splitlines()[-1].startswith("symtile run: rank 2 "), done.stderr
    assert done.returncode == (1 if "raise" in fault else 128 + signal.SIGKILL)
