"""The libraries' kernels have no race, and need every wait and signal that they have."""

import mutation
import pytest
from shipped import WORKLOADS

import symtile as st

# These compile many kernels, so a default run checks them on 3 ranks only.
COSTLY = {"moe_by_mail", "moe_across_nodes"}


def case(workload, *ranks):
    marks = [pytest.mark.thorough] if workload.__name__ in COSTLY and ranks != (3,) else []
    name = "-".join([*map(str, ranks), workload.__name__])
    return pytest.param(workload, *ranks, marks=marks, id=name)


@pytest.mark.parametrize(
    ("workload", "ranks"), [case(each, ranks) for ranks in (1, 2, 3, 8) for each in WORKLOADS]
)
def test_no_report(checked, workload, ranks):
    for seed in None, ranks:
        checked(workload, ranks, seed=seed)


@pytest.mark.parametrize("workload", [case(each) for each in WORKLOADS])
def test_no_report_with_a_gpus_layouts(checked, target, workload):
    checked(workload, 2, target=target)


# Each is kept for the reason given, and must go on surviving or leave this list.
HARMLESS = {
    # Its adds are relaxed, so by the memory model it orders nothing. It is there for speed: blocks
    # that start a tile together share their reads in the cache.
    "wait in keep_in_step removed",
    # It times signals to and fro, and touches no other memory that they could order.
    "wait in bounce removed",
    "wait in bounce lowered",
    "signal in bounce relaxed",
    # It only lines the ranks up for a stopwatch.
    "barrier in start_together only quiet",
    "barrier in start_together removed",
}


MUTANTS = list(mutation.find_mutants())
ONE_OF_EACH_CALL = {mutant.call: mutant for mutant in MUTANTS}.values()


@pytest.mark.parametrize(
    "mutant",
    [
        pytest.param(each, marks=[] if each in ONE_OF_EACH_CALL else [pytest.mark.thorough])
        for each in MUTANTS
    ],
    ids=str,
)
def test_a_mutant_is_caught(checked, mutant):
    workloads = [each for each, files in WORKLOADS.items() if mutant.file in files]
    assert workloads, f"shipped.py has no workload for {mutant.file}"
    caught = False
    with mutation.applied(mutant) as hits:
        try:
            for workload in workloads:
                checked(workload, 3)
        except st.CheckError:
            caught = True
    assert hits, "the workload does not reach it"
    assert caught != (str(mutant) in HARMLESS)
