"""Writes docs/dialect.md from the TableGen records of the ops and passes."""

import json
import os
import subprocess
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "docs" / "dialect.md"
LLVM = Path(os.environ.get("SYMTILE_LLVM_ROOT", "/usr/lib/llvm-22"))


def records(source: str, kind: str) -> list[dict[str, Any]]:
    """The records of a class, in the order in which they are written."""
    command: list[str | Path] = [
        LLVM / "bin/llvm-tblgen",
        "--dump-json",
        "-I",
        ROOT,
        "-I",
        LLVM / "include",
    ]
    dump = json.loads(subprocess.check_output([*command, ROOT / source]))

    def position(record: dict[str, Any]) -> tuple[str, int]:
        file, _, line = record["!locs"][0].rpartition(":")
        return file, int(line)

    return sorted((dump[name] for name in dump["!instanceof"][kind]), key=position)


def describe(record: dict[str, Any]) -> str:
    summary, description = record["summary"], textwrap.dedent(record["description"]).strip()
    return f"{summary[0].upper()}{summary[1:]}.\n\n{description}".strip()


def reference() -> str:
    (dialect,) = records("dialect/Ops.td", "Dialect")
    parts = [
        "# The `symtile` dialect",
        "<!-- Written by tools/dialect_reference.py; edit the .td files. -->",
        describe(dialect),
        "[The compiler](compiler.md) says how to run the pipeline from `mlir-opt`.",
        "## Types and attributes",
    ]
    for sigil, kind in (("!", "TypeDef"), ("#", "AttrDef")):
        for record in records("dialect/Ops.td", kind):
            parts += [f"### `{sigil}symtile.{record['mnemonic']}`", describe(record)]

    ops = records("dialect/Ops.td", "Op")
    internal = [op for op in ops if op["summary"].startswith("(internal) ")]
    parts.append("## Ops")
    for op in ops:
        if op not in internal:
            parts += [f"### `symtile.{op['opName']}`", describe(op)]
    parts += [
        "## Internal ops",
        "Passes create these. They are not part of a kernel's source, and may change.",
        "\n".join(
            f"- `symtile.{op['opName']}`: {op['summary'].removeprefix('(internal) ')}."
            for op in internal
        ),
        "## Passes",
    ]
    for source in ("passes/Passes.td", "lowering/Passes.td"):
        for record in records(source, "PassBase"):
            parts += [f"### `{record['argument']}`", describe(record)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference())
