"""Triton's promises to its compiler. They change nothing here, so a false one does no harm."""

from symtile.language.tiles import Value


def multiple_of(input: Value, values: Value) -> Value:
    """Returns `input`."""
    return input


def max_contiguous(input: Value, values: Value) -> Value:
    """Returns `input`."""
    return input


def max_constancy(input: Value, values: Value) -> Value:
    """Returns `input`."""
    return input


def assume(cond: Value) -> None:
    """Does nothing."""
