"""`symtile demo`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from symtile.errors import Error, UsageError

_AMD_TARGETS = ("gfx942", "gfx950")


def demo(
    ranks: Annotated[int, typer.Option(min=1, max=1024, help="Ranks to run.")] = 4,
    tokens: Annotated[
        int | None,
        typer.Option(min=0, help="Tokens a rank.", show_default="4096 on a GPU, else 256"),
    ] = None,
    hidden: Annotated[int, typer.Option(min=1, help="Elements in a token.")] = 7168,
    experts: Annotated[int, typer.Option(min=1, help="Experts on all ranks together.")] = 256,
    top_k: Annotated[
        int | None, typer.Option(min=1, max=64, help="Experts for a token.", show_default="8")
    ] = None,
    dtype: Annotated[str, typer.Option(help="bfloat16, float16 or float32.")] = "bfloat16",
    routing: Annotated[
        Path | None,
        typer.Option(help="A .npy file of expert ids: (tokens, top_k) or (ranks, tokens, top_k)."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(help="Where to run.", show_default="the GPU found, else cpu")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Run one MoE layer on several ranks, check it against NumPy and time it."""
    from symtile.demo import Layer, run_layer
    from symtile.launch import default_target
    from symtile.moe.routing import load_routing, skewed_routing

    if dtype not in ("bfloat16", "float16", "float32"):
        raise UsageError(f"--dtype is bfloat16, float16 or float32, not {dtype!r}")
    target = target or default_target()
    if routing is None:
        if tokens is None:
            tokens = 256 if target.startswith("cpu") else 4096
        ids = list(skewed_routing(ranks, tokens, experts, top_k or 8))
    elif tokens is not None or top_k is not None:
        raise UsageError("--routing sets the tokens and top-k; leave out --tokens and --top-k")
    else:
        ids = load_routing(routing, ranks, experts)
    layer = Layer(hidden, experts, dtype, ids)

    shape = {
        "ranks": ranks,
        "hidden": hidden,
        "num_experts": experts,
        "top_k": layer.top_k,
        "max_tokens": layer.max_tokens,
        "dtype": dtype,
    }
    if not as_json:
        print(
            f"One MoE layer on {target}: {ranks} ranks, {sum(map(len, ids))} tokens of "
            f"{hidden} {dtype}, top-{layer.top_k} of {experts} experts",
            flush=True,
        )
    report = {"target": target, **shape, **run_layer(layer, target), "matches_numpy": True}
    report["compiled"] = {arch: _compile_for(arch, shape) for arch in _AMD_TARGETS}
    print(json.dumps(report, indent=2) if as_json else _as_text(report))


def _compile_for(arch: str, shape: dict[str, Any]) -> dict[str, int]:
    """The size of each kernel's code object; none if this build leaves that GPU out."""
    from symtile.moe import example_kernels
    from symtile.resources import device_library

    try:
        device_library(arch)
    except Error:
        return {}
    return {name: len(each.asm["binary"]) for name, each in example_kernels(arch, **shape).items()}


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        f"Rows received by each rank: {', '.join(map(str, report['received']))}",
        "The result matches NumPy's.",
        "",
        f"{'phase':<10}{'time':>12}{'moved':>13}{'bandwidth':>15}",
    ]
    for name, phase in report["phases"].items():
        seconds, moved = phase["seconds"], phase["bytes"]
        lines.append(
            f"{name:<10}{seconds * 1e3:>9.3f} ms{moved / 1e6:>10.1f} MB"
            f"{moved / max(seconds, 1e-9) / 1e9:>10.1f} GB/s"
        )
    lines.append("")
    for arch, sizes in report["compiled"].items():
        kernels = ", ".join(f"{name} ({size / 1024:.0f} KiB)" for name, size in sizes.items())
        lines.append(f"Compiled for {arch}: {kernels or 'nothing; this build leaves it out'}")
    return "\n".join(lines)
