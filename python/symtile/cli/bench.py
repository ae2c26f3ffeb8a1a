"""`symtile bench`."""

import json
from typing import Annotated

import typer


def bench(
    only: Annotated[
        list[str] | None,
        typer.Option(
            help="Run only this suite: moe, transfer, signal, launch, gemm, fused or gemm-isa. "
            "Repeatable."
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Small sizes: checks the results, and times little.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check and time the library beside its baselines, on the GPU found or else the CPU."""
    from symtile import benchmarks

    report = benchmarks.run(only or [], quick)
    print(json.dumps(report.as_dict(), indent=2) if as_json else report.as_text())
