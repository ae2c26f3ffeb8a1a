"""Kernels over libfabric on loopback. The `proxy` fixture runs many more that way."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from network_scenarios import check_a_lost_rank, check_a_rank_that_left, check_accesses, check_moe
from sidelines import meeting

import symtile as st
import symtile.language as sl
from symtile import _runtime


@pytest.fixture(autouse=True)
def tcp(monkeypatch):
    monkeypatch.setenv("SYMTILE_NETWORK", "tcp")
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")


def run_python(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("direct", ["1", "0"])
def test_two_nodes_of_two_ranks(monkeypatch, timeout, direct):
    monkeypatch.setenv("SYMTILE_GPU_DIRECT", direct)
    check_accesses(4, nodes=2, timeout=timeout)
    check_moe(nodes=2, timeout=timeout)


@pytest.mark.parametrize("group", [True, 2])
def test_gpu_memory_is_staged(gpu, timeout, group):
    options = {"threads": True, "proxy": group, "timeout": timeout, "heap_bytes": 16 << 20}
    check_accesses(4, **options)
    check_moe(**options)


@st.jit
def overwrite(rows, twos):
    """The small put goes in a message, which the large one would overtake."""
    for row in range(200):
        sl.put(rows + row * 1024, 1, 1)
        sl.fence()
        sl.put_bytes(rows + row * 1024, twos, 4096, 1)


def test_a_kernels_fence_reaches_the_transport(timeout):
    def main(world):
        rows, twos = world.zeros((200, 1024), "int32"), world.full(1024, 2, "int32")
        if world.rank == 0:
            overwrite[1](rows, twos)
        world.barrier()
        return set(rows.numpy().flat)

    assert st.spawn(main, 2, proxy=True, timeout=timeout) == [{0}, {2}]


def test_survivors_name_a_rank_that_left(timeout):
    check_moe(nodes=4, timeout=timeout)  # Compiles.
    check_a_rank_that_left(timeout=2)


@pytest.mark.parametrize(("number", "seconds"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 4)])
def test_survivors_name_a_lost_rank_and_go_on(monkeypatch, timeout, number, seconds):
    monkeypatch.setattr("symtile.supervision.STUCK_SECONDS", 0.1)
    check_accesses(3, nodes=3, timeout=timeout)  # Compiles.
    check_a_lost_rank(number, seconds)


@st.jit
def fetch(word, out, peer):
    sl.store(out, sl.get(word, peer))


def test_a_kernel_that_times_out_before_its_proxy_names_the_peer():
    """Rank 0 is suspended too. That counts towards its kernel's deadline, and not its proxy's."""
    meet, seconds = meeting(), 8

    def suspend(world):
        while not world._native.outstanding_tickets():
            time.sleep(0.01)
        # For the proxy to take the command, and well before rank 1's silence gets it lost.
        time.sleep(1)
        pause = f"kill -STOP $PPID; sleep {seconds}; kill -CONT $PPID"
        subprocess.run(["sh", "-c", pause], check=True)

    def main(world):
        word, out = world.zeros(1, "int32"), st.empty(1, "int32")
        fetch[1](word, out, 1)
        world.synchronize()
        pids = world.all_gather_object(os.getpid())
        if world.rank:
            return meet(world)
        os.kill(pids[1], signal.SIGSTOP)
        while "(stopped)" not in Path(f"/proc/{pids[1]}/status").read_text():
            time.sleep(0.01)
        threading.Thread(target=suspend, args=[world], daemon=True).start()
        try:
            fetch[1](word, out, 1)
            world.synchronize()
        finally:
            os.kill(pids[1], signal.SIGCONT)
            meet(world)

    with pytest.raises(st.PeerError, match=r"for the proxy.*; the proxy has no answer from rank 1"):
        st.spawn(main, 2, nodes=2, timeout=seconds)


def test_local_peers_load_no_network_library():
    done = run_python(
        "import symtile as st; st.spawn(lambda world: world.zeros(1, 'int8'), 2, threads=True);"
        "print(open('/proc/self/maps').read())"
    )
    assert "_runtime" in done.stdout
    assert "libibverbs" not in done.stdout
    assert "libfabric" not in done.stdout


def test_the_network_takes_no_signal_handler_and_no_cpu():
    done = run_python(
        "import os, signal, time, symtile as st\n"
        # A shell's background job starts with the signal ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "allowed = {min(os.sched_getaffinity(0))}\n"
        "os.sched_setaffinity(0, allowed)\n"
        "def main(world):\n"
        "    threads = [int(each) for each in os.listdir('/proc/self/task')]\n"
        "    same = all(os.sched_getaffinity(each) == allowed for each in threads)\n"
        "    return all(world.all_gather_object(same))\n"
        "print(st.spawn(main, 2, threads=True, proxy=True))\n"
        "try: signal.raise_signal(signal.SIGINT); time.sleep(60)\n"
        "except KeyboardInterrupt: print('interrupted')"
    )
    assert done.stdout == "[True, True]\ninterrupted\n"


def test_without_rdma_the_fallback_is_announced_once_or_refused(monkeypatch):
    try:
        _runtime.first_rdma_port()
        pytest.skip("this machine has an RDMA port")
    except st.Error as error:
        reason = str(error)
    monkeypatch.delenv("SYMTILE_NETWORK")
    run = "import symtile as st; st.spawn(lambda world: world.barrier(), 4, nodes=2)"
    (said,) = run_python(run).stderr.splitlines()
    assert said.startswith(f"symtile: falling back to TCP, since on rank 0, {reason}")

    monkeypatch.setenv("SYMTILE_NETWORK", "verbs")
    with pytest.raises(st.UsageError, match="SYMTILE_NETWORK is verbs, but on rank 0"):
        st.spawn(lambda world: None, 2, proxy=True)


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("SYMTILE_TRAFFIC_CLASS", "256")
    with pytest.raises(st.UsageError, match="SYMTILE_TRAFFIC_CLASS must be .* 0 to 255"):
        st.spawn(lambda world: None, 2, proxy=True)


def test_the_benchmark_checks_and_times_each_row():
    command = ["bench", "--only", "network", "--quick", "--json"]
    done = run_python(f"import sys, symtile.cli; sys.argv[1:] = {command}; symtile.cli.main()")
    rows = json.loads(done.stdout)["rows"]
    assert [row["baseline"] for row in rows][:3] == ["5 million a second"] * 2 + ["a socket"]
    assert all(row["speed"] > 0 for row in rows)


@st.jit
def hand_over(inbox, data, word, old, size, turn):
    """Rank 0 waits for staged data, an atomic and an add, all of which its proxy must apply."""
    if sl.rank() == 0:
        sl.wait(word, 11 * turn)
    else:
        piece = size // sl.num_programs(0)
        at = sl.program_id(0) * piece
        sl.put_bytes(inbox + at, data + at, piece, 0)
        if sl.program_id(0) == 0:
            sl.store(old, sl.atomic_add(word, 3, peer=0))
        sl.signal(word, 1, 0, op="add")


def calls_that_block_in_the_driver():
    import torch

    x = torch.ones(1000, device="cuda")

    def free():
        torch.empty(1 << 28, device="cuda")
        torch.cuda.empty_cache()

    return [x.cpu, free, x.erfinv, lambda: x + 1, torch.cuda.synchronize]


def hand_over_during(world, make_calls, size):
    inbox, data = world.zeros(size, "uint8"), world.zeros(size, "uint8")
    word, old = world.zeros(1, "uint64"), world.zeros(1, "uint64")
    for turn, call in enumerate(make_calls(), 1):
        sent = np.random.default_rng(turn).integers(0, 256, size, "uint8")
        data.copy_from(sent)
        hand_over.prepare(inbox, data, word, old, size, turn)
        world.barrier()
        time.sleep(0.3 * world.rank)
        hand_over[8](inbox, data, word, old, size, turn)
        if world.rank == 0:
            call()
        world.barrier()
        if world.rank == 0:
            assert np.array_equal(inbox.numpy(), sent) and word.numpy()[0] == 11 * turn
        else:
            assert 0 <= int(old.numpy()[0]) - 11 * (turn - 1) < 8


def nothing():
    return [lambda: None] * 2


@pytest.mark.parametrize(
    ("queues", "calls", "size"),
    [
        (32, calls_that_block_in_the_driver, 4 << 20),
        (1, calls_that_block_in_the_driver, 4 << 20),
        (1, nothing, 1 << 16),
    ],
)
def test_a_proxy_that_cannot_launch_holds_nothing_up(
    gpu, monkeypatch, timeout, queues, calls, size
):
    if calls is not nothing and not pytest.importorskip("torch").cuda.device_count():
        pytest.skip("needs a GPU that torch can use")
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", str(queues))
    monkeypatch.setenv("GPU_MAX_HW_QUEUES", str(queues))
    st.spawn(hand_over_during, 2, nodes=2, timeout=timeout, heap_bytes=16 << 20, args=[calls, size])
