"""What `symtile.io` takes, keeps alive and refuses."""

import ctypes
import gc
import mmap
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from io_peers import noise

import symtile as st
from symtile import benchmarks, io


@pytest.fixture
def engine():
    with io.Engine(name="né") as opened:
        yield opened


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((4, 2), np.complex64),
        lambda: np.zeros(32, ml_dtypes.bfloat16),
        lambda: bytearray(64),
        lambda: mmap.mmap(-1, 64),
        lambda: st.to_device(np.zeros(16, np.float32)),
        lambda: pytest.importorskip("torch").zeros(20)[4:],
    ],
)
def test_any_contiguous_array_can_be_registered(engine, make, monkeypatch):
    monkeypatch.setenv("SYMTILE_TARGET", "cpu")
    memory, copy = engine.register(make()), bytearray(64)
    engine.write(engine.register(noise(64).tobytes()), memory.descriptor).wait()
    engine.read(engine.register(copy), memory.descriptor).wait()
    assert (memory.nbytes, copy) == (64, noise(64).tobytes())


def test_an_array_lives_as_long_as_it_is_registered():
    engine, arrays = io.Engine(), [noise(64), noise(64)]
    alive = [weakref.ref(array) for array in arrays]
    first, second = (engine.register(arrays.pop(0)) for _ in alive)
    transfer = engine.write(first, second.descriptor)
    first.deregister()
    assert transfer.poll() and [ref() is None for ref in alive] == [True, False]
    del engine, first, second
    gc.collect()
    assert alive[1]() is not None
    del transfer
    assert alive[1]() is None


def test_an_offer_joins_its_pages(engine):
    pages = np.zeros((4, 2), np.uint8)
    offer = engine.offer(engine.register(pages), [6, 2], 2, lease=100)
    other = engine.offer(engine.register(pages), lease=100)
    engine.write(engine.register(b"\1\2\3\4"), offer.descriptor, notify=b"request 9")
    assert io.wait_any([other, offer]) == [offer] and offer.message == b"request 9"
    assert pages.tolist() == [[0, 0], [3, 4], [0, 0], [1, 2]]
    with pytest.raises(io.StillPendingError, match="1 of 2"):
        io.wait_all([offer, other], timeout=0)
    engine.close()
    with pytest.raises(io.CancelledError, match="closed"):
        other.poll()


def test_an_offer_is_not_done_after_a_transfer_that_failed_earlier(engine):
    offer = engine.offer(engine.register(bytes(4)), lease=100, writable=False)
    local = engine.register(bytearray(4))
    with pytest.raises(st.UsageError, match="read-only"):
        engine.write(local, offer.descriptor).wait()
    engine.disconnect(engine.descriptor)
    with pytest.raises(st.PeerError, match="another transfer"):
        engine.read(local, offer.descriptor, notify=b"all").wait()
    assert offer.state == "pending"


def test_an_offer_is_not_done_while_a_cancelled_transfer_drains():
    """The notification goes over a new connection, so it does not queue behind the transfer."""
    with io.Engine(transport="tcp") as owner, io.Engine(transport="tcp") as sender:
        pages = owner.register(np.zeros(32 << 20, np.uint8))
        local = sender.register(np.ones(32 << 20, np.uint8))
        for _ in range(10):
            offer = owner.offer(pages, lease=100)
            sender.write(local, offer.descriptor, sizes=1).wait()
            data = sender.write(local, offer.descriptor)
            sender.disconnect(owner.descriptor)
            io.wait_any([sender.write(local, offer.descriptor, sizes=0, notify=b"all")])
            data.cancel()
            offer.cancel()
            assert offer.state == data.state


def test_memory_that_cannot_be_read_is_refused(engine):
    with pytest.raises(st.UsageError, match="not all host memory"):
        pages = np.frombuffer(mmap.mmap(-1, 64), np.uint8)
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data), 64, 0) == 0
        engine.register_address(pages.ctypes.data, 64)


def test_descriptors_travel_as_bytes(engine):
    descriptor = engine.register(bytes(5)).descriptor
    assert pickle.loads(pickle.dumps(descriptor)) == descriptor != descriptor.engine
    assert io.EngineDescriptor.unpack(bytearray(engine.descriptor.pack())) == descriptor.engine
    assert repr(descriptor) == "<MemoryDescriptor of 5 bytes in 'né'>"


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("engine.register(np.zeros((4, 4))[:, 1])", "contiguous"),
        ("engine.register(np.array([None]))", "Python objects"),
        ("engine.register(b'')", "empty"),
        ("engine.register([1])", "not list"),
        ("engine.register(np.float32(1))", "not float32"),
        ("engine.register_address(4096, 8)", "not all host memory"),
        ("engine.register_address(4096, 8, gpu=99)", "no GPU 99"),
        ("engine.write(local, remote, 0, 1)", "8 bytes at offset 1, is outside the 8 .* remote"),
        ("engine.write(local, remote, [0, -1], 0, 1)", "local_offsets .* range 1"),
        ("engine.write(local, remote, 0, 2**63, 1)", "remote_offsets"),
        ("engine.write(local, remote, 0, 2**70, 1)", "remote_offsets"),
        ("engine.write(local, remote, 0.5, 0, 1)", "local_offsets"),
        ("engine.write(local, remote, [[0], [0, 1]], 0, 1)", "local_offsets"),
        ("engine.write(local, remote, [0, 1], [0], 1)", "2 local_offsets but 1 remote_offsets"),
        ("engine.write(local, remote, [0, 1], [0, 1])", "need `sizes`"),
        ("engine.write(local, remote.pack())", "MemoryDescriptor, not bytes"),
        ("engine.write(local, remote, notify='x')", "bytes, not str"),
        ("engine.write(local, remote, notify=bytes(70000))", "at most 65536"),
        ("engine.write(local, remote).wait(float('nan'))", "timeout"),
        ("engine.write(local, engine.register(bytes(8)).descriptor).wait()", "read-only"),
        ("engine.read(engine.register(bytes(8)), remote)", "read-only"),
        ("engine.offer(local, lease=0)", "lease"),
        ("local.deregister(), engine.write(local, remote)", "deregistered"),
        ("io.Engine().write(local, remote)", "not registered"),
        ("io.MemoryDescriptor.unpack(remote.pack()[:-1])", "damaged"),
        ("io.Engine(transport='udp')", "'udp'"),
        ("io.Engine(port=70000)", "port"),
        ("io.Engine(timeout=0)", "timeout"),
    ],
)
def test_mistakes_are_named(engine, mistake, words):
    data = np.zeros(8, np.uint8)
    scope = {"local": engine.register(noise(8)), "remote": engine.register(data).descriptor}
    with pytest.raises(st.UsageError, match=words):
        eval(mistake, {"engine": engine, "io": io, "np": np}, scope)
    assert "nan" in mistake or not data.any()


def test_the_benchmark_checks_and_times_each_row(one_target):
    rows = benchmarks.run(["io"], quick=True).rows
    assert [row.goal for row in rows if row.baseline == "a socket"] == [0.9, 0.8]
    assert any("GPU to GPU" in row.name for row in rows) != one_target.startswith("cpu")
