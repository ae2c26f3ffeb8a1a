"""Library calls as torch.library ops: compiled, checked and captured."""

import subprocess
import sys

import numpy as np
import pytest
from framework_cases import (
    EXPERTS,
    TOKENS,
    assert_layer,
    exchange,
    layer,
    layer_inputs,
    torch_device,
)
from fused_reference import SMALL, expected, integers, operands, product

import symtile as st
from symtile import fused

apart = pytest.mark.apart("torch")
NAMES = [
    "all_gather_matmul",
    "matmul_reduce_scatter",
    "matmul_all_reduce",
    "moe_dispatch",
    "grouped_matmul",
    "moe_combine",
]


def fresh_torch():
    import torch

    torch.compiler.reset()
    # With no GPU, torch 2.11 crashes once the first thread that made fake tensors has ended.
    with torch._subclasses.FakeTensorMode():
        return torch


def tensors(arrays, place="cpu"):
    import torch

    return [torch.from_numpy(each).to(place) for each in arrays]


def on_threads(main, ranks, timeout):
    """A rank may wait for all the others to compile, which torch does for one at a time."""
    return st.spawn(main, ranks, threads=True, timeout=4 * timeout, heap_bytes=1 << 24)


def assert_rounds(ranks, rounds):
    for at, inputs in enumerate(rounds):
        results = [[each.cpu().numpy() for each in rank[at]] for rank in ranks]
        assert_layer(zip(*results, strict=True), inputs)


@apart
def test_a_layer_compiles_to_one_graph(device, timeout):
    """The last round has fewer tokens, so its graph has symbolic shapes."""
    torch, place = fresh_torch(), torch_device(device)
    rounds = [layer_inputs(2, seed, tokens) for seed, tokens in enumerate((8, 8, 4))]
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")

    def main(world):
        ex = exchange(world)
        batches = [tensors([each[world.rank] for each in case], place) for case in rounds]
        results = [compiled(world, ex, *batch) for batch in batches]
        world.barrier()
        return results

    assert_rounds(on_threads(main, 2, timeout), rounds)


@apart
def test_inductor_neither_drops_nor_reorders_calls(device, timeout):
    """Rank 1 uses only the last result, and returns them in another order."""
    torch, place = fresh_torch(), torch_device(device)
    cases = [operands(2, rows, 16, 16, seed=rows) for rows in (8, 24, 40)]

    def program(world, pairs):
        results = [fused.matmul_all_reduce(world, a, b, tiling=SMALL) for a, b in pairs]
        return results[-1:] if world.rank else results[::-1]

    def main(world):
        pairs = [tensors(case[world.rank], place) for case in cases]
        results = torch.compile(program, fullgraph=True)(world, pairs)
        world.barrier()
        return results

    for results in on_threads(main, 2, timeout):
        for got, case in zip(results, cases[::-1], strict=False):
            np.testing.assert_array_equal(got.cpu(), expected("matmul_all_reduce", case)[0])


@apart
def test_every_op_passes_opcheck(device):
    torch, place = fresh_torch(), torch_device(device)
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "symtile":
                calls.append((op, args))
            return op(*args, **kwargs or {})

    class Repeatable(st.moe.Exchange):
        """opcheck repeats each call, which the kernels allow and the host does not."""

        def _check_idle(self):
            pass

        def _tokens_of(self, got):
            return TOKENS

    _, _, ids, _ = inputs = layer_inputs(1)
    # With every row received, no element of a result is left unwritten.
    ids %= EXPERTS
    with st.init(heap_bytes=1 << 24) as world:
        ex = exchange(world)
        with Recorder():
            results = layer(world, ex, *tensors([each[0] for each in inputs], place))
        assert_layer([each[None].cpu() for each in results], inputs)
        assert [op.name() for op, _ in calls] == [f"symtile::{name}" for name in NAMES]
        ex.__class__ = Repeatable
        for op, arguments in calls:
            assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@apart
def test_out_gradients_and_graph_breaks(timeout):
    torch = fresh_torch()
    x, w, ids, weights = (each[0] for each in layer_inputs(1))

    def grouped(a, b, counts, out):
        return fused.grouped_matmul(a, b, counts, out, tiling=SMALL)

    a, b, counts, out = tensors([x, w[None], np.array([5], np.int32), np.full_like(x, -7)])
    compiled = torch.compile(grouped, fullgraph=True, backend="aot_eager")
    result = compiled(a.requires_grad_(), torch.nn.Parameter(b), counts, out)
    assert result is out
    assert not out.requires_grad
    np.testing.assert_array_equal(out, np.concatenate([product(x, w)[:5], np.full((3, 16), -7)]))

    with st.init() as world:
        ex, batch = exchange(world), tensors([x, ids, weights])
        steps = ex.dispatch, lambda got: ex.combine(got.tokens, got)
        fast = [torch.compile(step, fullgraph=True, backend="aot_eager") for step in steps]
        for dispatch, combine in [(steps[0], fast[1]), (fast[0], steps[1]), fast]:
            got = dispatch(*batch)
            np.testing.assert_array_equal(combine(got), x * (ids >= 0).any(1, keepdims=True))
        with pytest.raises(st.UsageError, match="takes it once"):
            fast[1](got)


@apart
def test_traced_formats_and_terms_equal_eager_ones():
    torch = fresh_torch()
    x, _, ids, weights = tensors([each[0] for each in layer_inputs(1)])
    rows = torch.arange(ids.numel(), dtype=torch.int32).view(ids.shape) % TOKENS

    def rounds(ex):
        got = ex.dispatch(x, ids, weights, quantize=True)
        results = [got.tokens.view(torch.uint8).clone(), got.scales.clone(), ex.loads(got)]
        results.append(ex.combine(x, got, rows=rows, weights=got.weights, quantize=True))
        got = ex.dispatch(x.view(torch.uint8), ids, weights, ids[:, :1].contiguous())
        results += got.tokens.clone(), got.scales.clone()
        return [*results, ex.combine(x, got, weights=got.weights)]

    # With every row received, no element of a result is left unwritten.
    ids %= EXPERTS
    with st.init(target="cpu") as world:
        ex = exchange(world)
        traced = torch.compile(rounds, fullgraph=True, backend="aot_eager")(ex)
        assert all(map(torch.equal, traced, rounds(ex)))
        with pytest.raises(st.UsageError, match="dispatch_send cannot be traced"):
            torch.compile(ex.dispatch_send, backend="aot_eager")(x, ids, weights)


@apart
def test_a_mistake_in_compiled_code_is_named():
    torch = fresh_torch()
    a, b = tensors([integers(0, (8, 16)), integers(1, (16, 16), "float16")])
    with st.init() as world:
        with pytest.raises(st.UsageError, match="a and b must have one dtype"):
            torch.compile(lambda: fused.all_gather_matmul(world, a, b), backend="aot_eager")()
        torch.compiler.reset()
        with pytest.raises(torch._dynamo.exc.Unsupported, match="a and b must have one dtype"):
            torch.compile(fused.all_gather_matmul, fullgraph=True, backend="eager")(world, a, b)


@apart
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_a_captured_layer_is_replayed(device, timeout, compiled):
    if device == "cpu":
        pytest.skip("capturing a graph needs a GPU")
    torch, place = fresh_torch(), torch_device(device)
    rounds = [layer_inputs(2, seed) for seed in range(3)]
    function = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    # torch loads a kernel at its first use, which must not be while a peer waits.
    with st.init(heap_bytes=1 << 24) as alone:
        layer(alone, exchange(alone), *tensors([each[0] for each in rounds[0]], place))

    def main(world):
        ex, graph = exchange(world), torch.cuda.CUDAGraph()
        batches = [tensors([each[world.rank] for each in case], place) for case in rounds]
        static = [each.clone() for each in batches[0]]
        world.barrier()
        function(world, ex, *static)
        for turn in range(world.size):
            world.barrier()
            if turn == world.rank:
                graph.capture_begin(capture_error_mode="thread_local")
                outputs = function(world, ex, *static)
                graph.capture_end()
        results = []
        for batch in batches:
            for target, source in zip(static, batch, strict=True):
                target.copy_(source)
            world.barrier()
            graph.replay()
            world.barrier()
            results.append([each.cpu() for each in outputs])
        world.barrier()
        # Destroying a graph may wait for the GPU, so it outlives the ranks.
        return [*results, graph]

    assert_rounds(on_threads(main, 2, timeout), rounds)


@apart
def test_inductor_makes_its_own_graphs(device):
    if device == "cpu":
        pytest.skip("capturing a graph needs a GPU")
    torch, place = fresh_torch(), torch_device(device)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    with st.init(heap_bytes=1 << 24) as world:
        ex, launched = exchange(world), []
        dispatch = ex._dispatch

        # It keeps no argument, since a graph's pool must own its tensors.
        def counted(*arguments, **options):
            launched.append(None)
            return dispatch(*arguments, **options)

        ex._dispatch = counted
        for seed in range(4):
            inputs = layer_inputs(1, seed)
            torch.compiler.cudagraph_mark_step_begin()
            results = compiled(world, ex, *tensors([each[0] for each in inputs], place))
            assert_layer([each[None].cpu() for each in results], inputs)
            del results
    assert 0 < len(launched) < 4, "no round was a replay"


def test_symtile_may_be_imported_first_and_imports_no_framework():
    program = """
import sys
import symtile as st
import symtile.fused, symtile.moe
world = st.init(target="cpu")
assert not {"torch", "jax"} & set(sys.modules)
import torch
def square(a):
    return st.fused.matmul_all_reduce(world, a, a, tiling=st.fused.Tiling(16, 16, 16, 1, 3, 2, 2))
print(torch.compile(square, fullgraph=True, backend="eager")(torch.ones(16, 16)).unique().item())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "16.0\n"
