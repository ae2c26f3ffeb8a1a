"""Accesses that are wrong by themselves are reported before they are made."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit(do_not_specialize=["start"])
def touch(data, start, HOW: sl.constexpr):
    at = data + start + sl.arange(0, 8)
    peer = (sl.rank() + 1) % sl.world_size()
    if HOW == "load":
        sl.device_assert(sl.sum(sl.load(at)) != 12345)
    elif HOW == "store":
        sl.store(at, 1)
    elif HOW == "put":
        sl.put(at, 1, peer)
    elif HOW == "get":
        sl.device_assert(sl.sum(sl.get(at, peer)) != 12345)
    elif HOW == "put_bytes":
        sl.put_bytes(data + start, data + 8, 32, peer)
    elif HOW == "signal":
        sl.signal(at, 1, peer)
    elif HOW == "wait":
        sl.wait(at, 0)
    else:
        sl.atomic_add(at, 1)


REMOTE = ["put", "get", "put_bytes", "signal"]
WAYS = ["load", "store", "wait", "atomic", *REMOTE]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("start", [17, -1, -(2**20), 2**30])
def test_out_of_bounds(report, line, how, start):
    neighbours = []

    def main(world):
        before, data, after = (world.zeros(24, "int32") for _ in range(3))
        neighbours.extend([np.asarray(before), np.asarray(after)])
        if world.rank == 0:
            touch[1](data, start, how)

    text = report(main, 2)
    assert f" data[{start}:{start + 8}]{' on rank 1' * (how in REMOTE)} at test_memory" in text
    assert "out of bounds: the array spans 24 elements" in text
    assert_array_equal(neighbours, 0)


@pytest.mark.parametrize("how", WAYS)
def test_the_last_elements_are_in_bounds(checked, how):
    def main(world):
        data = world.zeros(24, "int32")
        touch[1](data, 16, how)
        world.barrier()
        return data.numpy().sum()

    assert checked(main, 2) == [8 * (how in ("store", "put", "signal", "atomic"))] * 2


def test_a_view_has_its_own_bounds_whichever_way_it_runs(checked, report):
    whole = np.zeros(64, "int32")
    checked(lambda world: touch[1](whole[:8][::-1], -7, "store"), 1)
    assert_array_equal(whole, [1] * 8 + [0] * 56)
    assert "data[0:8]" in report(lambda world: touch[1](whole[8:15], 0, "store"), 1)


@st.jit
def masked(data, out, n):
    at = sl.arange(0, 256)
    sl.store(out + at, sl.load(data + at, mask=at < n), mask=at % 3 == 0)


def test_what_is_masked_off_is_not_touched(checked, report, target):
    def main(world, n):
        masked[1](np.ones(37, "float32"), np.ones(256, "float32"), n)

    checked(main, 1, 37, target=target)
    assert "reads data[0:38]" in report(main, 1, 38, target=target)


@st.jit
def through(address, out):
    sl.store(out, sl.load(address.to(sl.pointer_type(sl.int32))))


def read_at(address):
    out = np.zeros(1, "int32")
    through[1](np.int64(address), out)
    return out[0]


def test_an_address_may_lead_to_any_array(checked):
    other = np.array([7], "int32")

    def main(world):
        arrays = world.array(other), st.to_device(other)
        return [read_at(at) for at in (other.ctypes.data, *(each.data_ptr() for each in arrays))]

    assert checked(main, 1) == [[7, 7, 7]]


def test_an_address_that_leads_nowhere(report):
    assert "4 bytes at 0x1000 at" in (text := report(lambda world: read_at(4096), 1))
    assert "no memory is mapped there" in text


def test_a_misaligned_address(report):
    data = np.zeros(2, "int32")
    text = report(lambda world: read_at(data.ctypes.data + 2), 1)
    assert "misaligned: its address is not a multiple of 4" in text


@st.jit(do_not_specialize=["start"])
def promising(data, start):
    sl.store(data + sl.multiple_of(start, 4) + sl.arange(0, 1024), 1)


def test_a_false_promise_of_alignment(checked, report, target):
    def main(world, start):
        promising[1](world.empty(2048, "int32"), start)

    checked(main, 1, 8, target=target)
    assert "not a multiple of 16" in report(main, 1, 6, target=target)


@pytest.mark.parametrize("symmetric", [False, True])
def test_freed_memory(report, symmetric):
    def main(world):
        make = world.array if symmetric else st.to_device
        address = make(np.ones(4, "int32")).data_ptr()
        return st.empty(4, "int32"), read_at(address)

    assert "but that array has been freed" in report(main, 1)


class Dangling:
    """Names an array's memory without keeping it."""

    def __init__(self, array):
        self.__array_interface__ = dict(np.asarray(array).__array_interface__)


def test_a_put_to_freed_memory(report):
    def main(world):
        stale = np.asarray(Dangling(world.zeros(8, "int32")))
        touch[1](stale, 0, "put")

    assert "but that array has been freed" in report(main, 2)


@st.jit
def copy(source, out, n):
    at = sl.arange(0, 64)
    sl.store(out + at, sl.load(source + at, mask=at < n), mask=at < n)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_uninitialised_memory(checked, report, symmetric, dtype):
    def main(world, n):
        data = (world.empty if symmetric else st.empty)(64, dtype)
        copy[1](st.to_device(np.ones(64, dtype)), data, 40)
        copy[1](data, st.empty(64, dtype), n)

    checked(main, 2, 40)
    assert "reads source[40:48] at" in (text := report(main, 2, 48))
    assert "which is uninitialised" in text


def test_a_peers_uninitialised_memory(report):
    def main(world):
        data = world.empty(8, "int32")
        if world.rank == 0:
            data.copy_from(np.ones(8, "int32"))
            touch[1](data, 0, "get")

    assert "rank 0 reads data[0:8] on rank 1" in report(main, 2)


@pytest.mark.parametrize("how", ["signal", "wait"])
def test_an_uninitialised_signal(report, how):
    text = report(lambda world: touch[1](world.empty(8, "int32"), 0, how), 2)
    assert "so make it with zeros" in text


def test_memory_is_uninitialised_again_when_it_is_reused(report):
    def main(world):
        address = world.full(64, 1, "int32").data_ptr()
        data = world.empty(64, "int32")
        assert data.data_ptr() == address
        copy[1](data, data, 64)

    assert "uninitialised" in report(main, 1)


@pytest.mark.parametrize("in_place", [False, True])
def test_numpys_memory_is_not_judged_by_what_was_there_before(checked, report, in_place):
    """`np.empty` may return what was once an array of ours, which a copy stands for here."""

    def main(world, convert):
        data = convert(np.asarray(st.empty(64, "int32")))
        copy[1](data, data if in_place else st.empty(64, "int32"), 64)

    checked(main, 1, np.copy)
    assert "which is uninitialised" in report(main, 1, np.asarray)


@pytest.mark.parametrize("view", [np.asarray, torch.from_dlpack])
@pytest.mark.parametrize("value", [0, 3])
def test_a_write_through_a_view_initialises(checked, report, view, value):
    def main(world, n):
        data, out = world.empty(64, "int32"), st.empty(64, "int32")
        view(data)[:32] = value
        copy[1](data, out, n)
        return out.numpy()[:32]

    assert_array_equal(checked(main, 2, 32), value)
    assert "source[32]" in report(main, 2, 33)


@st.jit(do_not_specialize=["peer"])
def reach(data, ready, peer):
    sl.put(data, 1, peer)
    sl.signal(ready, 1, (sl.rank() + 1) % sl.world_size())
    sl.wait(ready, 1)


@pytest.mark.parametrize("peer", [-1, 2, 2**30])
def test_a_peer_outside_the_world(report, line, peer):
    def main(world):
        reach[1](world.zeros(1, "int32"), world.zeros(1, "uint64"), peer if world.rank else 0)

    assert f"{line(reach, 'sl.put(')}: peer {peer} is not a rank" in report(main, 2)


def test_a_byte_that_a_kernel_has_written_may_have_any_value(checked):
    def main(world):
        out = np.zeros(256, "uint8")
        for value in range(256):
            held = st.empty(1, "uint8")
            copy[1](np.array([value], "uint8"), held, 1)
            copy[1](held, out[value:], 1)
        return out

    assert_array_equal(checked(main, 1)[0], range(256))
