"""Choices that are made at run time."""

from collections.abc import Sequence

from symtile.frontend.forms import assemble, flatten
from symtile.language.builder import Block, KernelError, current
from symtile.language.casts import truth
from symtile.language.operators import select
from symtile.language.shapes import reshaped
from symtile.language.tiles import Value, describe, tensor


def condition_of(value: Value) -> bool | tensor:
    """What `if` and `while` test: a constant, or one bool for the whole block."""
    if not isinstance(value, tensor):
        return bool(value)
    if value.numel != 1:
        raise KernelError(
            f"a condition must be a scalar, not {describe(value)}; "
            "use sl.where or a mask for each element, or reduce the tile first"
        )
    return truth(reshaped(value, ()))


def emit_if(
    condition: tensor, blocks: Sequence[Block], values: Sequence[Value], form: Value
) -> Value:
    """Runs the first block if the condition holds, else the second, and gives its value."""
    builder = current()
    parts = []
    for block, value in zip(blocks, values, strict=True):
        with builder.inside(block):
            parts.append(flatten(value, form))
    if builder.in_combiner:
        for block in blocks:
            builder.splice(block)
        handles = [select(condition, a, b).handle for a, b in zip(*parts, strict=True)]
    else:
        for block, yielded in zip(blocks, parts, strict=True):
            with builder.inside(block):
                builder.emit("scf.yield", yielded)
        types = [part.ir_type for part in parts[0]]
        handles = builder.emit("scf.if", [condition], types, regions=blocks)
    return assemble(form, iter(handles))
