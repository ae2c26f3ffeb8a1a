"""Promises to the compiler, which let it use wider accesses. A false one is undefined behaviour."""

from symtile.language.builder import KernelError, current
from symtile.language.shapes import with_offsets
from symtile.language.tiles import Value, describe, operation, static_int, tensor

_FACTS = ("contiguity", "divisibility", "constancy")
_LARGEST = 1 << 30


def _promise(what: str, fact: str, input: Value, values: Value) -> Value:
    given = values if isinstance(values, tuple) else (values,)
    sizes = [static_int(value, f"a value of {what}") for value in given]
    if any(size < 1 for size in sizes):
        raise KernelError(f"the values of {what} must be positive, not {describe(min(sizes))}")
    if not isinstance(input, tensor):
        return input
    axes = max(len(input.shape), 1)
    if len(sizes) != axes:
        raise KernelError(f"{what} needs one value for each of {axes} axes, not {len(sizes)}")
    # A pointer's divisibility is that of base and offset together, and says nothing of either.
    if input.offsets is not None and fact != "divisibility":
        return with_offsets(input, _promise(what, fact, input.offsets, values))
    if not input.dtype.is_int() or current().in_combiner:
        return input
    powers = [min(size & -size, _LARGEST) for size in sizes]
    properties = ", ".join(
        f"{name} = array<i32: {', '.join(str(size if name == fact else 1) for size in powers)}>"
        for name in _FACTS
    )
    return operation("symtile.hint", [input], input.dtype, input.shape, properties)


def multiple_of(input: Value, values: Value) -> Value:
    """Promises that along each axis, its value divides the start of each contiguous run."""
    return _promise("multiple_of", "divisibility", input, values)


def max_contiguous(input: Value, values: Value) -> Value:
    """Promises that along each axis, aligned groups of that many elements count up by one."""
    return _promise("max_contiguous", "contiguity", input, values)


def max_constancy(input: Value, values: Value) -> Value:
    """Promises that along each axis, aligned groups of that many elements are equal."""
    return _promise("max_constancy", "constancy", input, values)


def assume(cond: Value) -> None:
    """Does nothing."""


def condition(arg1: Value, disable_licm: bool = False) -> Value:
    """The condition of a `while`, with a hint that is ignored."""
    return arg1


class const:
    """Annotates an array, or a tuple of them, that nothing writes while the kernel runs."""
