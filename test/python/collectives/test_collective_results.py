"""Every function and algorithm gives NumPy's bits, on every rank."""

import time

import ml_dtypes
import numpy as np
import pytest
from collectives_reference import (
    FUNCTIONS,
    Case,
    assert_same_bits,
    check_norm,
    check_uneven,
    run_cases,
    small_workspace,
)

import symtile as st
from symtile import collectives

COPIES = ("all_gather", "all_to_all", "broadcast")


def with_algorithms(function, shape, *more, **named):
    names = ["flag_in_data", "one_shot"]
    names += ["two_shot"] * (function in ("all_reduce", "broadcast"))
    names += ["copy_engine"] * (function in COPIES)
    return [Case(function, shape, *more, algorithm=name, **named) for name in names]


def unhurried(world):
    """Each rank falls behind in turn."""
    return lambda at: time.sleep(0.002 * (at % world.size == world.rank))


def spawn(cases, ranks, timeout, small=True):
    """As threads, ranks compile each kernel once."""

    def main(world):
        if small:
            small_workspace(world)
        run_cases(world, cases, between=unhurried(world))

    st.spawn(main, ranks, threads=True, timeout=timeout)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_algorithm_in_place_or_not(one_target, timeout, function):
    cases = [
        case
        for shape in [(7, 311), (2, 3), (0, 3)]
        for in_place in (False, True)
        for case in with_algorithms(function, shape, in_place=in_place)
    ]
    spawn(cases, 3, timeout)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_symmetric_arrays_on_all_ranks_or_on_some(one_target, timeout, function):
    algorithm = "two_shot" if function in ("all_reduce", "broadcast") else "one_shot"
    cases = [
        Case(function, (7, 312), "float32", algorithm, memory, in_place)
        for memory in ("symmetric", "mixed")
        for in_place in (False, True)
    ]
    spawn(cases, 3, timeout)


def test_a_gpus_layouts(target, timeout):
    """The sizes choose the algorithms."""
    cases = [
        Case("all_reduce", (3, 352), "bfloat16"),
        Case("all_to_all", (3, 21), "bfloat16"),
        Case("all_reduce", (140_001,), "bfloat16", in_place=True),
        Case("all_reduce", (140_001,), "bfloat16", memory="symmetric"),
    ]
    spawn(cases, 3, timeout, small=False)


@pytest.mark.thorough
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_algorithm_with_a_gpus_layouts(target, timeout, function):
    spawn(with_algorithms(function, (5, 301), "float16", memory="cached"), 3, timeout)


def test_dtypes_and_ops(one_target, timeout):
    pairs = [("bfloat16", "avg"), ("int64", "prod"), ("bool", "sum"), ("int8", "min")]
    cases = [Case("all_reduce", (5, 61), dtype, op=op) for dtype, op in pairs]
    spawn([*cases, Case("all_gather", (), "float64"), Case("broadcast", (9,), "bool")], 3, timeout)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "uint8", "bool"])
def test_every_op_with_flags_and_without(one_target, timeout, dtype):
    ops = ["sum", "prod", "min", "max"] + ["avg"] * ("float" in dtype)
    names = "flag_in_data", "one_shot"
    spawn(
        [Case("all_reduce", (77,), dtype, name, op=op) for op in ops for name in names], 3, timeout
    )


@pytest.mark.thorough
def test_rows_that_fit_no_vector(one_target, timeout):
    def main(world):
        for hidden in 2880, 7, 1:
            run_cases(world, [Case(function, (3, hidden), "bfloat16") for function in FUNCTIONS])
            check_uneven(world, [[0, 3], [3, 0]], dtype="bfloat16", width=hidden)()
            check_norm(world, (3, hidden), "bfloat16")()

    st.spawn(main, 2, threads=True, timeout=timeout)


@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fnuz", pytest.param("float8_e4m3fn", marks=pytest.mark.thorough)]
)
def test_fp8_keeps_its_family(one_target, timeout, dtype):
    """Every code is copied as it is, NaNs too, and a maximum reads it in its own family."""
    codes = np.arange(256, dtype="uint8").view(getattr(ml_dtypes, dtype))
    xs = [codes, np.ones_like(codes)]

    def main(world):
        x = st.to_device(xs[world.rank])
        calls = collectives.all_gather(world, x), collectives.all_reduce(world, x, "max")
        return [each.numpy() for each in calls]

    for gathered, most in st.spawn(main, 2, threads=True, timeout=timeout):
        assert_same_bits(gathered, np.concatenate(xs))
        np.testing.assert_array_equal(
            most.astype("float32"), np.maximum(codes.astype("float32"), 1)
        )


def test_a_call_like_an_earlier_one_uses_its_own_arrays(one_target, timeout):
    case = Case("all_reduce", (7, 311), algorithm="one_shot")
    others = case._replace(op="max"), case._replace(in_place=True), case._replace(shape=(311, 7))
    spawn([case, case, *others, case, *others], 3, timeout)


@pytest.mark.thorough
@pytest.mark.parametrize("mapped", [True, False])
def test_the_race_checker_passes_every_function(timeout, mapped):
    def main(world):
        small_workspace(world).near = mapped
        cases = [Case(function, (3, 1312), in_place=True) for function in FUNCTIONS]
        if mapped:
            cases += [
                Case(f, (3, 1312), "float32", "one_shot", "symmetric") for f in FUNCTIONS[::2]
            ]
            cases += [Case("all_to_all", (3, 1312), "float32", "one_shot", "symmetric")]
        run_cases(world, cases + cases[::-1])
        checks = [check_uneven(world, [[1, 0, 500], [200, 3, 0], [0, 41, 9]]) for _ in range(2)]
        checks += [check_norm(world, (11, 304), algorithm=f"{n}_shot") for n in ("one", "two")]
        for check in checks:
            check()

    st.spawn(main, 3, "cpu", threads=True, check=True, timeout=timeout)


def test_a_nan_wins_a_maximum_and_a_negative_zero_survives_a_sum(one_target, timeout):
    def main(world):
        x = st.to_device(np.array([np.nan if world.rank == 1 else 1, -0.0], "float32"))
        return [collectives.all_reduce(world, x, op).numpy() for op in ("max", "sum")]

    for most, total in st.spawn(main, 3, threads=True, timeout=timeout):
        assert np.isnan(most[0]) and np.signbit(total[1])


@pytest.mark.parametrize("ranks", [1, 2, 8, pytest.param(19, marks=pytest.mark.thorough)])
def test_other_numbers_of_ranks(one_target, timeout, ranks):
    if ranks > 8 and not one_target.startswith("cpu"):
        pytest.skip("one GPU has too few hardware queues")
    spawn([Case(f, (3, 1501)) for f in ("all_reduce", "all_to_all")], ranks, timeout)


def test_large_arrays_in_processes(timeout):
    cases = [Case(function, (600_001,)) for function in ("all_gather", "all_reduce")]
    cases += [Case("all_reduce", (600_001,), memory="symmetric", in_place=True)]
    st.spawn(run_cases, 2, "cpu", timeout=timeout, args=[cases])


def across(world):
    small_workspace(world)
    cases = [Case(function, (7, 1311)) for function in ("all_reduce", "all_gather")]
    run_cases(world, [*cases, Case("all_reduce", (3,), memory="symmetric")])
    check_uneven(world, [[1, 0, 900], [2, 3, 0], [0, 5, 9]])()
    with pytest.raises(st.UsageError, match="copy engine needs every member's memory mapped"):
        collectives.all_gather(world, st.empty(4, "int32"), algorithm="copy_engine")


def groups_across(world):
    """A group inside each node, then groups that cross between them."""
    for ranks in [[0, 1], [2, 3]][world.rank // 2], [[2, 0], [1, 3]][world.rank % 2]:
        group = collectives.Group(world, ranks)
        run_cases(world, [Case("all_reduce", (5, 67))], group)


@pytest.mark.thorough
def test_groups_within_and_across_nodes(timeout):
    st.spawn(groups_across, 4, "cpu", nodes=[0, 0, 1, 1], timeout=timeout)


@pytest.mark.thorough
def test_across_nodes(timeout):
    st.spawn(across, 3, "cpu", nodes=[0, 0, 1], timeout=timeout)


@pytest.mark.thorough
def test_through_the_command_ring(target, timeout):
    st.spawn(across, 3, proxy=True, threads=True, timeout=timeout)


def test_uneven_all_to_all(one_target, timeout):
    def main(world):
        small_workspace(world)
        counts = [[1, 0, 500], [200, 3, 0], [0, 41, 9]]
        checks = [check_uneven(world, counts, in_place=in_place) for in_place in (False, True)]
        for check in checks:
            check()

    st.spawn(main, 3, threads=True, timeout=timeout)


def test_a_rank_that_moves_nothing_is_not_mistaken_in_the_next_call(one_target, timeout):
    def main(world):
        rank = world.rank
        counts = [[0, 1, 0], [1, 0, 0], [0, 0, 0]][rank]
        x = st.to_device(np.array([[7], [8], []][rank], "int32"))
        again = st.to_device(np.full(3, 10 + rank, "int32"))
        time.sleep(0.02 * (rank != 2))
        first = collectives.all_to_all(world, x, counts, counts)
        second = collectives.all_to_all(world, again, [1] * 3, [1] * 3)
        return first.numpy().tolist(), second.numpy().tolist()

    results = st.spawn(main, 3, threads=True, timeout=timeout)
    assert results == [([8], [10, 11, 12]), ([7], [10, 11, 12]), ([], [10, 11, 12])]


def test_an_out_that_overlaps_x_anyhow(one_target, timeout):
    def main(world):
        small_workspace(world)
        room = st.to_device(np.arange(3000, dtype="float32"))
        return collectives.all_reduce(world, room[:2000], out=room[1000:]).numpy()

    for got in st.spawn(main, 3, threads=True, timeout=timeout):
        assert_same_bits(got, 3 * np.arange(2000, dtype="float32"))


def test_groups_run_side_by_side_in_their_own_order(one_target, timeout):
    def main(world):
        pair = collectives.Group(world, [[2, 0], [1, 3]][world.rank % 2])
        assert pair.rank == [1, 0, 0, 1][world.rank]
        cases = with_algorithms("all_gather", (40,)) + with_algorithms("broadcast", (40,))[2:3]
        run_cases(
            world, [*cases, Case("all_gather", (40,), "float32", "one_shot", "symmetric")], pair
        )
        check_uneven(world, [[1, 2], [0, 4]], pair)()

        last = collectives.Group(world, [3, 2])
        x = st.to_device(np.full(40, world.rank, "float32"))
        if last.rank is None:
            with pytest.raises(st.UsageError, match="not a member"):
                collectives.all_gather(last, x)
            world.barrier()
            return None
        gathered = collectives.all_gather(last, x)
        world.barrier()
        return gathered.numpy()[::40].tolist()

    assert st.spawn(main, 4, threads=True, timeout=timeout) == [None, None, [3, 2], [3, 2]]


def test_asynchronous_calls_keep_their_order(one_target, timeout):
    def main(world):
        x = st.to_device(np.ones(300, "float32"))
        works = [collectives.all_reduce(world, x, out=x, async_op=True) for _ in range(2)]
        collectives.all_reduce(world, x, out=x)
        last = collectives.all_gather(world, x, async_op=True)
        gathered = last.wait().numpy()
        assert works[0].wait() is x
        assert all(work.is_completed() for work in (*works, last))
        return np.unique(gathered).tolist()

    assert st.spawn(main, 3, threads=True, timeout=timeout) == [[27]] * 3


def test_the_calls_number_passes_two_to_the_32(one_target, timeout):
    def main(world):
        run_cases(world, [Case("all_reduce", (8,), algorithm="flag_in_data")])
        space = world._collectives
        # After the jump, a call uses the same half of the buffers as a slow rank's last.
        world.barrier()
        space.control[:1].copy_from(np.array([(2**32 - 4) << 20], "uint64"))
        # Each is longer than the last, so that it reads words that no call has written.
        names = ["flag_in_data"] * 5 + ["one_shot"] * 2
        cases = [
            Case("all_reduce", (100 * at + 9,), algorithm=name) for at, name in enumerate(names)
        ]
        run_cases(world, cases, between=unhurried(world))
        return space.control.numpy()[0] >> 20

    assert st.spawn(main, 3, threads=True, timeout=timeout) == [2**32 + 3] * 3


def test_the_fused_norm(one_target, timeout):
    def main(world):
        small_workspace(world)
        checks = [
            # The ranks' arrays differ in alignment, and so their kernels in layout.
            check_norm(world, (11, 304), "float32", "one_shot", offset=world.rank % 2),
            check_norm(world, (2, 7, 301), "bfloat16", "two_shot", in_place=True),
            check_norm(world, (0, 304)),
        ]
        return [check() for check in checks]

    first, *others = st.spawn(main, 3, threads=True, timeout=timeout)
    assert others == [first] * 2
