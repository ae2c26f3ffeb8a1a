"""From a call's arguments to a variant of a kernel, and its parameters."""

import gc
import weakref

import numpy as np
import pytest

import symtile as st
import symtile.language as sl
from symtile.launch import Launcher
from symtile.specialization import (
    ConstantArgument,
    PointerArgument,
    ScalarArgument,
    Specialization,
    TupleArgument,
)


@st.jit
def nothing():
    pass


@st.jit
def count_blocks(out, weight=1):
    sl.atomic_add(out, weight)


class Recorder:
    """A launcher of `(a, b=None, C: constexpr = 0)` that notes what it is asked to build."""

    def __init__(self):
        self.built = []
        self.launcher = Launcher(
            "probe", ["a", "b", "C"], [False, False, True], {"b": None, "C": 0}, self.build
        )

    def build(self, specialization):
        self.built.append(specialization)
        return nothing._build(Specialization(specialization.target, ()))


@pytest.fixture
def probe(cpu):
    return Recorder()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, ScalarArgument("bool")),
        (0, ScalarArgument("int32", aligned=True)),
        (1, ScalarArgument("int32", is_one=True)),
        (-(2**31), ScalarArgument("int32")),
        (2**31 + 1, ScalarArgument("int64")),
        (2**63 + 1, ScalarArgument("uint64")),
        (1.0, ScalarArgument("float32")),
        (np.float64(1), ScalarArgument("float64")),
        (2**31, ScalarArgument("int64", aligned=True)),
        (np.int8(-16), ScalarArgument("int8")),
        (np.int8(112), ScalarArgument("int8", aligned=True)),
        (None, ConstantArgument(None)),
        (
            (3, (None,)),
            TupleArgument((ScalarArgument("int32"), TupleArgument((ConstantArgument(None),)))),
        ),
        (np.zeros(8, "int16"), PointerArgument("int16", "local", True)),
        (np.zeros(8, "int16")[1:], PointerArgument("int16", "local", False)),
        (st.pointer("float32", symmetric=True), PointerArgument("float32", "symmetric", True)),
    ],
)
def test_arguments_are_classified(probe, value, expected):
    specialization = probe.launcher.specialize((value,), {"num_warps": 2}, "gfx942")
    arguments = (expected, ConstantArgument(None), ConstantArgument(0))
    assert specialization == Specialization("gfx942", arguments, num_warps=2)


def test_an_array_is_wide_by_its_span(probe):
    for stride, wide in ((2**31 - 2, False), (2**31 - 1, True), (-(2**31), True)):
        array = np.lib.stride_tricks.as_strided(np.zeros(1, "uint8"), (2,), (stride,))
        assert probe.launcher.specialize((array,), {}).wide == wide


def test_memory_is_known_by_its_address(probe, proxy):
    def main(world):
        arrays = world.zeros(8, "int8"), world.zeros(8, "int8", cached=True), st.empty(8, "int8")
        views = tuple(np.from_dlpack(array) for array in (*arrays, world.zeros(0, "int8")))
        found = probe.launcher.specialize((views,), {})
        return [member.memory for member in found.arguments[0].members], found.proxy

    expected = ["symmetric", "cached", "local", "symmetric"], proxy
    assert st.spawn(main, 2, proxy=proxy) == [expected] * 2


def test_constexprs_differ_by_type_and_value(probe):
    def values():
        numbers = [1, 1.0, True, 0.0, -0.0, float("nan"), np.float32(0), np.float32(-0.0), 2**70]
        others = [(1,), (1.0,), ((1,),), "".join("ab"), None, sl.int32, frozenset([1])]
        return [*numbers, *others, frozenset([True])]

    for value in values() + values():
        probe.launcher[1](0, C=value)
    assert [repr(each.arguments[2].value) for each in probe.built] == list(map(repr, values()))


def test_only_what_shapes_the_code_builds_again(probe):
    probe.launcher[1](3, 0.5)
    probe.launcher.launch((2, 1), b=2.5, a=7, num_stages=None, num_warps=4)
    assert len(probe.built) == 1
    probe.launcher[1](16, 0.5)
    probe.launcher[1](16, 0.5, num_warps=8)
    probe.launcher[1](16, 0.5, num_stages=3)
    assert len(probe.built) == 4


def test_a_changed_global_or_cell_builds_again(probe):
    names, value = {"N": 1}, 1
    [cell] = (lambda: value).__closure__
    changes = [lambda: names.update(N=2), lambda: names.update(abs=0), lambda: names.pop("N")]
    changes.append(lambda: setattr(cell, "cell_contents", 2))
    probe.launcher[1](0)
    for done, change in enumerate(changes, 1):
        probe.launcher.watch(names, "N", names.get("N"))
        probe.launcher.watch(names, "abs", names.get("abs", abs))
        probe.launcher.watch(cell, "value", value)
        probe.launcher[1](0)
        assert len(probe.built) == done
        change()
        probe.launcher[1](0)
    assert len(probe.built) == len(changes) + 1


def test_a_launcher_in_a_cycle_is_collected():
    reference = weakref.ref(Recorder())
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("grid", "args", "kwargs", "words"),
    [
        (1, (), {}, "missing the argument 'a'"),
        (1, (1, 2, 3, 4), {}, "takes 3 arguments, but 4"),
        (1, (1,), {"a": 1}, "two values for the argument 'a'"),
        (1, (1,), {"d": 1}, "no argument 'd'"),
        (1, (1,), {"num_warps": 3}, "num_warps"),
        (1, (1,), {"C": [1]}, "argument 'C'.*hashable"),
        (1, (b"text",), {}, "argument 'a'.*bytes"),
        (1, (1, (2, [3])), {}, "argument 'b'.*list"),
        (1, (2**64,), {}, "argument 'a'.*64 bits"),
        (1, ((0,) * 600,), {}, "at most 511"),
        (1, (np.zeros(2, "complex64"),), {}, "argument 'a'.*complex64"),
        (1, (np.zeros(9, "uint8")[1:].view("int32"),), {}, "argument 'a'.*multiple of 4"),
        (-1, (1,), {}, "grid.*-1"),
        (2**31, (1,), {}, "grid"),
        (2.0, (1,), {}, "grid"),
        ((), (1,), {}, "grid"),
        ((1, 1, 1, 1), (1,), {}, "grid"),
        ((2**31 - 1,) * 3, (1,), {}, "too many"),
    ],
)
def test_bad_calls_are_explained(probe, grid, args, kwargs, words):
    with pytest.raises(st.UsageError, match=words):
        probe.launcher[grid](*args, **kwargs)


def test_memory_of_another_device_is_refused(device):
    class OnGpu:
        @property
        def __cuda_array_interface__(self):
            return {"data": (4096, False), "shape": (1,), "typestr": "<i4", "version": 3}

    with pytest.raises(st.UsageError, match="argument 'out': the array is in"):
        count_blocks[1](OnGpu() if device == "cpu" else np.zeros(1, "int32"))


def test_empty_arrays_may_have_no_address(probe):
    torch = pytest.importorskip("torch")
    empty = torch.empty(0, 8)
    assert empty.data_ptr() == 0
    probe.launcher[1](empty)
    assert probe.built[0].arguments[0] == PointerArgument("float32", "local", True)


@pytest.mark.parametrize(
    ("grid", "blocks"),
    [(5, 5), ((2, 3, 4), 24), ([np.int64(3)], 3), ((4, 0), 0), (lambda named: named["weight"], 2)],
)
def test_every_form_of_grid(device, grid, blocks):
    out = st.to_device(np.zeros(1, "int32"))
    count_blocks[grid](out, weight=2)
    assert out.numpy()[0] == 2 * blocks


def test_parameters_of_every_size_arrive(target):
    @st.jit
    def keep(a, out, b, c, rest, d, e):
        values = (a, b, c, rest[0], rest[2], d, e)
        for at in sl.static_range(7):
            sl.store(out + at, values[at].to(sl.float64))

    out = st.empty(7, "float64")
    keep[1](
        np.int8(-3), out, True, 2**40, (np.int16(-5), None, np.float64(0.1)), np.uint8(200), 1.5
    )
    assert out.numpy().tolist() == [-3, 1, 2**40, -5, 0.1, 200, 1.5]


@st.jit
def meet(count):
    sl.signal(count, 1, sl.rank(), op="add")
    sl.wait(count, sl.num_programs(0))


def test_a_kernel_that_communicates_needs_a_world(device):
    @st.jit
    def whoami(out):
        sl.store(out, sl.rank())
        sl.barrier()

    with pytest.raises(st.UsageError, match="whoami communicates, so it needs a world"):
        whoami[1](st.empty(1, "int32"))


def test_blocks_that_wait_must_all_be_resident(target, timeout):
    def main(world):
        count = world.zeros(1, "uint64")
        budget = meet.prepare(count)
        with pytest.raises(st.UsageError, match="100000 and this rank's budget is"):
            meet[100_000](count)
        # AMD's emulator keeps only one block of a launch on each compute unit.
        blocks = {"cpu": 40, "gfx": min(budget, 16)}.get(target[:3], budget)
        meet[blocks](count)
        return budget >= 1, int(count.numpy()[0]) - blocks

    assert st.spawn(main, 2, timeout=timeout) == [(True, 0)] * 2


@st.jit
def pass_round(flag, epoch, VARIANT: sl.constexpr):
    sl.signal(flag, epoch + VARIANT, (sl.rank() + 1) % sl.world_size())
    sl.wait(flag, epoch)


def test_ranks_may_load_new_code_while_peers_wait_for_them(device, proxy, timeout):
    def main(world):
        flag = world.zeros(1, "uint64")
        for step in range(4):
            pass_round[1](flag, 10 * step + 3, VARIANT=step if step == world.rank else 0)
        return int(flag.numpy()[0])

    assert st.spawn(main, 3, threads=True, proxy=proxy, timeout=timeout) == [33] * 3


def test_launches_and_allocations_can_be_captured_in_a_graph(device):
    torch = pytest.importorskip("torch")
    if device == "cpu" or not torch.cuda.is_available():
        pytest.skip("graphs need a GPU that torch can use")
    total = torch.zeros(1, dtype=torch.int32, device="cuda")
    count_blocks.prepare(total)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count_blocks[3](total)
        captured = st.empty(777, "int32").data_ptr()
    graph.replay()
    graph.replay()
    assert total.item() == 6
    assert st.empty(777, "int32").data_ptr() != captured
