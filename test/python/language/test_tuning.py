"""`heuristics` and `autotune`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symtile as st
import symtile.language as sl


@st.jit
def double_and_count(x, count, n, BLOCK: sl.constexpr, EVEN: sl.constexpr = False):
    at = sl.program_id(0) * BLOCK + sl.arange(0, BLOCK)
    mask = None if EVEN else at < n
    sl.store(x + at, sl.load(x + at, mask) * 2, mask)
    sl.atomic_add(count, sl.sum(at < n))
    sl.store(count + 1, EVEN)


def launch(kernel, n, **options):
    """Checks that the kernel ran as if once, and returns its EVEN."""
    x, count = st.to_device(np.arange(256, dtype="int32")), st.to_device(np.zeros(2, "int32"))
    kernel[lambda meta: (st.cdiv(n, meta["BLOCK"]),)](x, count, n, **options)
    assert_array_equal(x.numpy(), np.arange(256) * np.where(np.arange(256) < n, 2, 1))
    assert count.numpy()[0] == n
    return count.numpy()[1]


def tuned(configs, kernel=double_and_count, **options):
    resets = {"reset_to_zero": ["count"], "restore_value": ["x"]}
    return st.autotune(configs, ["n"], rep=0.1, **resets, **options)(kernel)


def test_heuristics_see_the_arguments_and_earlier_rules(target):
    rules = {"BLOCK": lambda args: 64, "EVEN": lambda args: args["n"] % args["BLOCK"] == 0}
    kernel = st.heuristics(rules)(double_and_count)
    assert [launch(kernel, n) for n in (128, 100)] == [1, 0]


def test_trials_leave_no_trace_and_run_once_for_a_key(target):
    seen = []
    configs = [
        st.Config({"BLOCK": block}, num_warps=1, pre_hook=lambda args: seen.append(args["BLOCK"]))
        for block in (32, 64)
    ]
    inner = st.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(double_and_count)
    kernel = tuned(configs, inner)
    assert launch(kernel, 128)
    assert set(seen) == {32, 64}
    seen.clear()
    launch(kernel, 128)
    assert seen == [kernel.best_config.kwargs["BLOCK"]]
    assert not launch(kernel, 100)
    assert len(kernel.cache) == 2


def test_the_quickest_config_wins(target, monkeypatch):
    seen = []
    monkeypatch.setattr("symtile.launch.Timer.seconds", lambda self: abs(seen[-1]["BLOCK"] - 60))
    kernel = tuned([st.Config({"BLOCK": block}, pre_hook=seen.append) for block in (32, 64, 128)])
    launch(kernel, 100)
    assert kernel.best_config.kwargs == {"BLOCK": 64}


def test_pruned_and_uncompilable_configs_are_skipped(target):
    configs = [st.Config({"BLOCK": block}) for block in (100, 64, 32)]
    prune = {"early_config_prune": lambda configs, args, **kwargs: configs[:2]}
    kernel = tuned(configs, prune_configs_by=prune)
    launch(kernel, 100)
    assert kernel.best_config is configs[1]
    with pytest.raises(st.CompileError, match="power of two, not 100"):
        launch(tuned(configs[:1]), 100)


def test_hooks_surround_the_trials(target, monkeypatch):
    monkeypatch.setattr("symtile.launch.Timer.seconds", lambda self: 1.0)
    seen = []
    kernel = tuned(
        [st.Config({"BLOCK": block, "waves_per_eu": 2}, num_ctas=1) for block in (32, 64)],
        pre_hook=lambda args, reset_only=False: seen.append(reset_only or args["BLOCK"]),
        post_hook=lambda args, exception: seen.append(exception),
    )
    launch(kernel, 100)
    assert seen == [32, None, 32, None, 64, None, 64, None, True]


def test_a_kernel_that_communicates_is_refused(target):
    @st.autotune([st.Config({}, num_warps=1), st.Config({}, num_warps=2)], key=[])
    @st.jit
    def meet():
        sl.barrier()

    with pytest.raises(st.UsageError, match="'meet' communicates, so it cannot be autotuned"):
        meet[(1,)]()


def test_misuse(target):
    with pytest.raises(st.UsageError, match="has no parameter 'SIZE'"):
        tuned([st.Config({"SIZE": 1})])
    with pytest.raises(st.UsageError, match="go above"):
        st.heuristics({})(launch)
    with pytest.raises(st.UsageError, match="autotune chooses BLOCK"):
        launch(tuned([st.Config({"BLOCK": 64})]), 100, BLOCK=32)


def test_a_strided_array_cannot_be_restored(host_target):
    kernel = tuned([st.Config({"BLOCK": 32}), st.Config({"BLOCK": 64})])
    with pytest.raises(st.UsageError, match="cannot reset 'x', which is not contiguous"):
        kernel[(1,)](np.zeros(64, "int32")[::2], np.zeros(2, "int32"), 8)
