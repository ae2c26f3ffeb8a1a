"""Engines in unrelated processes, which come, stop and go."""

import asyncio
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from io_peers import Peer, noise

import symtile as st
from symtile import io

PAGE = 4096
OPEN = """
    engine = io.Engine(port=port, name="far", transport=transport, timeout=timeout)
    data = noise(nbytes, 1)
    memory = engine.register(data)
    memory.descriptor.pack()
"""


def open_in(peer, transport, nbytes, port=0, timeout=30):
    packed = peer(OPEN, port=port, transport=transport, timeout=timeout, nbytes=nbytes)
    return io.MemoryDescriptor.unpack(packed)


def may_trace(peer):
    """Whether the kernel lets this process into that one's memory."""
    try:
        os.close(os.open(f"/proc/{peer.process.pid}/mem", os.O_RDONLY))
    except PermissionError:
        return False
    return True


def test_a_host_with_no_rdma_device_still_transfers(peer):
    remote = open_in(peer, "auto", 16)
    with io.Engine() as engine:
        write = engine.write(engine.register(bytes(range(16))), remote)
        write.wait()
    assert peer("data.tolist()") == list(range(16))
    fallback = "rdma" if engine.nics else "tcp"
    assert write.transport == ("direct" if may_trace(peer) else fallback)
    if not engine.nics:
        with pytest.raises(st.Error, match="no active RDMA device was found"):
            io.Engine(transport="rdma")


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_scattered_pages_go_both_ways(peer, transport):
    remote = open_in(peer, transport, 2048 * PAGE)
    ours, theirs = (noise(2048 * PAGE, seed).reshape(-1, PAGE) for seed in (2, 1))
    here, there = (np.random.default_rng(seed).permutation(2048) for seed in (3, 4))
    expected = ours.copy()
    expected[here[:1500]] = theirs[there[:1500]]
    theirs[there[1500:]] = ours[here[1500:]]
    with io.Engine(name="near", transport=transport) as engine:
        local = engine.register(ours)
        read = engine.read(local, remote, here[:1500] * PAGE, there[:1500] * PAGE, PAGE)
        offsets = (here[1500:] * PAGE).tolist(), (there[1500:] * PAGE).tolist()
        io.wait_all([read, engine.write(local, remote, *offsets, PAGE, notify=b"\0done")])
    assert peer("tuple(engine.next_notification())") == ("near", b"\0done")
    assert np.array_equal(ours, expected) and np.array_equal(peer("data"), theirs.ravel())


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_restarted_peer_is_never_written(transport):
    with io.Engine(transport=transport) as engine, Peer() as first, Peer() as second:
        local = engine.register(bytes(PAGE))
        stale = open_in(first, transport, PAGE)
        engine.write(local, stale).wait()
        first.kill()
        with pytest.raises(st.PeerError, match="cannot write to the engine 'far'"):
            engine.write(local, stale).wait()
        fresh = open_in(second, transport, PAGE, stale.engine.port)
        with pytest.raises(st.PeerError, match=r"stale.*restart"):
            engine.write(local, stale).wait()
        assert second("np.array_equal(data, noise(nbytes, 1))")
        engine.write(local, fresh).wait()
        assert not second("data.any()")


def test_a_write_that_timed_out_does_not_land_when_the_peer_wakes(peer):
    remote = open_in(peer, "tcp", PAGE)
    with io.Engine(transport="tcp", timeout=2) as engine:
        local = engine.register(bytes(PAGE))
        engine.write(local, remote, sizes=1).wait()
        # Until its engine sleeps: one stopped between its clock and its sockets reads them once.
        time.sleep(0.1)
        with peer.stopped():
            write = engine.write(local, remote)
            with pytest.raises(io.StillPendingError):
                write.wait(0.01)
            with pytest.raises(st.PeerError, match="silent for 2 s"):
                write.wait()
        # The bytes were in its socket, which it has looked at by the time that it answers.
        engine.connect(remote.engine).wait()
    assert peer("np.array_equal(data[1:], noise(nbytes, 1)[1:])")


def test_reads_that_are_cut_off_are_sent_again_unharmed(peer):
    """Leases run out while answers are arriving, and the owner cuts the link each time."""
    nbytes = 8 << 20
    remote = open_in(peer, "tcp", nbytes)
    ours, theirs = np.zeros(nbytes, np.uint8), noise(nbytes, 1)
    with io.Engine(transport="tcp") as engine:
        local, source = engine.register(ours), engine.register(theirs)
        for _ in range(100):
            ours[:] = 0
            offers = peer("[engine.offer(memory, lease=n / 500).descriptor for n in (1, 2, 3)]")
            for offer in offers:
                engine.read(local, offer, sizes=0)
            io.wait_all([engine.read(local, remote), engine.write(source, remote)], 20)
            assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_pages_come_back_when_their_sender_dies(transport):
    with io.Engine(transport=transport) as engine, Peer() as sender:
        pool = engine.register(np.zeros((4, 64), np.uint8))
        offers = [engine.offer(pool, page * 64, 64, lease=1000) for page in range(4)]
        begin = """
            engine = io.Engine(transport=transport)
            local = engine.register(bytes(64))
            io.wait_all(engine.write(local, page, sizes=1) for page in pages)
        """
        sender(begin, transport=transport, pages=[offer.descriptor for offer in offers])
        sender.kill()
        for offer in offers:
            offer.cancel()
        assert [offer.state for offer in offers] == ["cancelled"] * 4
        forgotten = engine.offer(pool, lease=0.05)
        with pytest.raises(st.PeerError, match="expired"):
            forgotten.wait()


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_pages_of_a_sender_that_died_before_it_wrote_serve_the_next_request(peer, transport):
    begin = """
        engine = io.Engine(transport=transport)
        engine.connect(pages[0].engine).wait()
    """
    push = """
        engine = io.Engine(transport=transport)
        engine.write(engine.register(bytes([0xBB] * 256)), pages, notify=b"all").wait()
    """
    pages = np.zeros((4, 64), np.uint8)
    with io.Engine(transport=transport) as engine, Peer() as sender:
        pool = engine.register(pages)
        offers = [engine.offer(pool, page * 64, 64, lease=1000) for page in range(4)]
        sender(begin, transport=transport, pages=[offer.descriptor for offer in offers])
        sender.kill()
        for offer in offers:
            offer.cancel()
        assert [offer.state for offer in offers] == ["cancelled"] * 4
        admitted = engine.offer(pool, lease=1000)
        peer(push, transport=transport, pages=admitted.descriptor)
        admitted.wait()
    assert (pages == 0xBB).all()


STOP_BEFORE_THE_SECOND_COPY = """
    #include <signal.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    long process_vm_writev(int pid, void *from, long m, void *to, long n, long flags) {
        static int calls;
        if (++calls == 2)
            raise(SIGSTOP);
        return syscall(SYS_process_vm_writev, pid, from, m, to, n, flags);
    }
"""


def test_a_sender_stopped_just_before_its_copy_never_writes_a_reused_page(tmp_path):
    build = ["clang-22", "-xc", "-", "-shared", "-fPIC", "-o", tmp_path / "stop.so"]
    subprocess.run(build, input=STOP_BEFORE_THE_SECOND_COPY, text=True, check=True)
    begin = """
        engine = io.Engine()
        local = engine.register(bytes([0xAA] * 64))
        (first := engine.write(local, page)).wait()
        first.transport
    """
    with Peer(LD_PRELOAD=str(tmp_path / "stop.so")) as sender, io.Engine(timeout=3) as engine:
        page = np.zeros(64, np.uint8)
        offer = engine.offer(engine.register(page), lease=1000)
        if sender(begin, page=offer.descriptor) != "direct":
            pytest.skip("the kernel does not let one process trace another")
        with ThreadPoolExecutor(1) as thread:
            second = thread.submit(sender, "engine.write(local, page).wait()")
            os.waitpid(sender.process.pid, os.WUNTRACED)
            offer.cancel()
            page[:] = 0xBB
            sender.process.send_signal(signal.SIGCONT)
            assert isinstance(second.exception(), st.PeerError)
        assert page.tolist() == [0xBB] * 64


def test_waits_let_other_threads_and_tasks_run(peer):
    remote = open_in(peer, "tcp", PAGE)

    async def give_up_on(transfer):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(transfer, 0.01)
        assert transfer.state == "cancelled"

    async def read_each_byte():
        await asyncio.gather(*(engine.read(local, remote, at, at, 1) for at in range(PAGE)))

    with io.Engine(transport="tcp") as engine:
        data = np.zeros(PAGE, np.uint8)
        local = engine.register(data)
        with peer.stopped():
            asyncio.run(give_up_on(engine.read(local, remote)))
            held = engine.read(local, remote)
            threading.Timer(0.01, held.cancel).start()
            with pytest.raises(io.CancelledError):
                held.wait()
        asyncio.run(read_each_byte())
    assert np.array_equal(data, noise(PAGE, 1))


def test_a_forked_child_is_refused_and_leaves_the_engine_working(peer):
    fork = """
        import os, warnings
        warnings.simplefilter("ignore")
        exec(child)
        os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """
    child = (
        "if not (pid := os.fork()):\n"
        "    try: engine.register(data)\n"
        "    except st.UsageError: engine.close(); del engine, memory; os._exit(7)\n"
        "    finally: os._exit(1)"
    )
    remote = open_in(peer, "auto", PAGE)
    assert peer(fork, child=child) == 7
    with io.Engine() as engine:
        engine.write(engine.register(bytes(PAGE)), remote).wait()
    assert not peer("data.any()")
