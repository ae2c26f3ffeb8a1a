"""How a variable crosses the edge of a branch or a loop.

A *form* says which parts of a value travel as SSA values, and with which types. It is a
`Slot`, a tuple of forms, or any other value, which is then the same on every path.
"""

from collections.abc import Iterator
from typing import NamedTuple

from symtile.language import dtypes
from symtile.language.builder import current
from symtile.language.casts import convert, filled, retyped
from symtile.language.constants import default_dtype, is_number, rebuild
from symtile.language.pointers import common_pointer_type
from symtile.language.promotion import common_dtype, promote
from symtile.language.shapes import offsets_of, with_offsets
from symtile.language.tiles import Value, constant, describe, tensor


class MismatchError(Exception):
    """Two values cannot be held by one variable."""


class Unavailable(NamedTuple):
    """A variable with no one type. That is an error only if it is read."""

    reason: str


class Slot:
    """A tensor's type, with what a pointer carries besides."""

    def __init__(
        self,
        dtype: dtypes.dtype,
        shape: dtypes.Shape = (),
        offsets: dtypes.dtype | None = None,
        origins: frozenset[str] = frozenset(),
    ) -> None:
        self.dtype, self.shape, self.offsets, self.origins = dtype, shape, offsets, origins

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Slot)
            and vars(self) == vars(other)
            and self.dtype.ir_type == other.dtype.ir_type
        )

    def __repr__(self) -> str:
        return describe(tensor("", self.dtype, self.shape))


NOTHING = object()
"""Stands for a value on a path that never reads it."""


def is_group(value: Value) -> bool:
    return isinstance(value, tuple) and not isinstance(value, Unavailable)


def same(a: Value, b: Value) -> bool:
    """Whether two values, or two forms, are interchangeable."""
    if a is b:
        return True
    if is_group(a) and is_group(b):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, tensor) or isinstance(b, tensor):
        return False
    if is_number(a) and is_number(b):
        return repr(a) == repr(b)
    return type(a) is type(b) and (a == b) is True


def form_of(value: Value, numbers: bool = False) -> Value:
    """The form in which a value's tensors travel, and if asked for, its numbers too."""
    if is_group(value):
        return rebuild(value, [form_of(member, numbers) for member in value])
    if isinstance(value, tensor):
        offsets = None if value.offsets is None else value.offsets.dtype
        return Slot(value.dtype, value.shape, offsets, value.origins)
    return Slot(default_dtype(value)) if numbers and is_number(value) else value


def join(a: Value, b: Value) -> Value:
    """The form that holds both values. Either may already be a form."""
    if a is NOTHING or b is NOTHING:
        return form_of(b if a is NOTHING else a)
    if same(a, b):
        return a
    if is_group(a) and is_group(b) and len(a) == len(b):
        return rebuild(a, list(map(join, a, b)))
    if is_number(a) and is_number(b):
        return Slot(common_dtype(a, b))
    a, b = form_of(a), form_of(b)
    if is_number(a):
        a, b = b, a
    if not isinstance(a, Slot):
        raise MismatchError
    if is_number(b):
        if a.dtype.is_floating() or (a.dtype.is_int() and isinstance(b, int) and a.dtype.holds(b)):
            return a
        raise MismatchError
    if not isinstance(b, Slot) or a.dtype != b.dtype or a.shape != b.shape:
        raise MismatchError
    if not a.dtype.is_ptr():
        return a
    offsets = promote(a.offsets, b.offsets) if a.offsets and b.offsets else None
    return Slot(common_pointer_type(a.dtype, b.dtype), a.shape, offsets, a.origins | b.origins)


def flatten(value: Value, form: Value) -> list[tensor]:
    """The SSA values in which a value travels."""
    if is_group(form):
        members = [NOTHING] * len(form) if value is NOTHING else value
        return [part for pair in zip(members, form, strict=True) for part in flatten(*pair)]
    if not isinstance(form, Slot):
        return []
    if not form.dtype.is_ptr():
        return [filled(0 if value is NOTHING else value, form.dtype, form.shape)]
    if value is NOTHING:
        value = convert(constant(0, dtypes.int64), form.dtype)
    parts = [retyped(with_offsets(value, None), form.dtype)]
    if form.offsets is not None:
        parts.append(filled(offsets_of(value), form.offsets, form.shape))
    return parts


def assemble(form: Value, handles: Iterator[str]) -> Value:
    """The inverse of `flatten`."""
    if is_group(form):
        return rebuild(form, [assemble(member, handles) for member in form])
    if not isinstance(form, Slot):
        return form
    handle = next(handles)
    offsets = None if form.offsets is None else tensor(next(handles), form.offsets, form.shape)
    return tensor(handle, form.dtype, form.shape, offsets, form.origins)


def block_arguments(form: Value) -> tuple[Value, list[tensor]]:
    """A value of this form made of new names, and those as a block's arguments."""
    value = assemble(form, iter(current().fresh_name, ""))
    return value, flatten(value, form)
