"""The kernels of an Exchange, for a target that need not be present."""

from typing import TYPE_CHECKING

from symtile.arithmetic import cdiv
from symtile.kernel import pointer
from symtile.moe.arguments import ITEMSIZES, Payload
from symtile.moe.launches import Answers, Launches
from symtile.moe.memory import example
from symtile.moe.plan import BLOCK, make_plan
from symtile.moe.settings import native_fp8

if TYPE_CHECKING:
    from symtile.compilation import CompiledKernel


def example_kernels(
    target: str,
    ranks: int = 8,
    hidden: int = 7168,
    num_experts: int = 256,
    top_k: int = 8,
    max_tokens: int = 4096,
    dtype: str = "bfloat16",
    *,
    low_latency: bool = False,
    quantize: bool = False,
) -> dict[str, "CompiledKernel"]:
    """The kernels of such an Exchange on one node, by name.

    With `low_latency` the dispatch is that of `dispatch_send` and `dispatch_recv`.
    """
    sizes = ranks, hidden, num_experts, top_k, max_tokens, ITEMSIZES[dtype]
    plan, fp8 = make_plan(target, *sizes, low_latency=low_latency), native_fp8(target)
    launches, rows = Launches(plan, dtype, fp8, example, None, None), pointer(dtype)
    payload = Payload(dtype, hidden)
    if quantize:
        payload = Payload(fp8, hidden, "float32", cdiv(hidden, BLOCK), quantized=True)
    batch = rows, pointer("int32"), pointer("float32"), None
    answers = Answers(rows, 0, None, quantize)
    first, second = launches.dispatch(batch, 0, payload, split=low_latency)
    chosen = first + second
    if low_latency:
        chosen.append(launches.combine_by_mail(answers, rows, 0, quantize))
    else:
        chosen += launches.stage(answers, 0, 1), *launches.combine(rows, 0, 0, 0, quantize)
    if max_tokens >= plan.bulk_from:
        chosen += launches.dispatch(batch, max_tokens, payload, split=False)[0]
        chosen += launches.combine(rows, max_tokens, 0, 0, quantize)
    return {
        each.kernel.__name__: each.kernel.compile(
            *each.arguments, target=target, num_warps=each.warps
        )
        for each in chosen
    }
