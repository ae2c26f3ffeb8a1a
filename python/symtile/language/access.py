"""The operands that every memory op shares: base, offsets, mask and peer."""

from symtile.language import dtypes
from symtile.language.builder import KernelError, current
from symtile.language.casts import convert, filled, truth
from symtile.language.constants import float_bits, is_number
from symtile.language.dtypes import Shape, int32
from symtile.language.operators import select
from symtile.language.pointers import pointer_type_of
from symtile.language.shapes import common_shape, offsets_of, stretch
from symtile.language.tiles import Value, describe, integral, numeric, operation, tensor


class NotSymmetricError(KernelError):
    """Arguments in ordinary memory were used where symmetric memory is needed."""

    def __init__(self, what: str, origins: frozenset[str]) -> None:
        names = " and ".join(f"'{name}'" for name in sorted(origins))
        cause = (
            f"argument {names} is in ordinary memory" if origins else "this one is a raw address"
        )
        super().__init__(
            f"{what} needs a pointer to symmetric memory, but {cause}; "
            "allocate it with world.empty or world.zeros"
        )
        self.origins = origins


def require_symmetric(pointer: Value, what: str) -> dtypes.pointer_type:
    dtype = pointer_type_of(pointer, f"the address of {what}")
    if dtype.memory == "local":
        raise NotSymmetricError(what, pointer.origins)
    return dtype


def checked_mask(mask: Value, shape: Shape) -> list[tensor]:
    """The mask as an optional operand."""
    if mask is None or mask is True:
        return []
    if not isinstance(mask, bool) and not (isinstance(mask, tensor) and mask.dtype.is_bool()):
        raise KernelError(f"a mask must be boolean, not {describe(mask)}")
    return [filled(mask, dtypes.int1, shape, "a mask")]


def refuse_read_only(pointer: tensor, what: str) -> None:
    if names := sorted(pointer.origins & current().read_only):
        raise KernelError(f"{what} writes to argument '{names[0]}', which is a read-only array")


def narrowed_rank(rank: tensor) -> tensor:
    """As an int32. One that does not fit becomes one that no world has."""
    value = convert(rank, int32)
    if rank.dtype.int_bitwidth <= 32:
        return value
    return select(convert(value, rank.dtype) == rank, value, filled(2**31 - 1, int32, rank.shape))


def checked_rank(rank: Value, shape: Shape, what: str = "the peer") -> tensor:
    """A rank as an operand: one for the whole access, or one for each element."""
    value = narrowed_rank(integral(rank, what))
    return stretch(value, shape, what) if value.shape else value


def checked_peer(peer: Value, shape: Shape) -> tensor:
    if isinstance(peer, int) and not 0 <= peer < 1 << 31:
        raise KernelError(f"{peer} is not a rank")
    return checked_rank(peer, shape)


def stored(value: Value, pointer: dtypes.pointer_type, shape: Shape) -> tensor:
    """The value as memory will hold it."""
    if not is_number(value):
        numeric(value, "the value")
    return convert(filled(value, pointer.element_ty, shape, "a value"), pointer.stored)


class Access:
    """The elements that an op touches. A tile of peers widens the pointer; nothing else does."""

    def __init__(self, what: str, pointer: Value, mask: Value, peer: Value = None) -> None:
        self.type = pointer_type_of(pointer, f"the address of {what}")
        self.shape = common_shape(pointer, peer)
        self.address = [pointer, stretch(offsets_of(pointer), self.shape)]
        self.mask = checked_mask(mask, self.shape)

    def refuse_cached(self, what: str) -> None:
        if self.type.memory == "cached":
            raise KernelError(
                f"{what} cannot use cached memory, where a peer's write may stay unseen; "
                "allocate the words uncached"
            )

    def value(self, value: Value) -> tensor:
        return stored(value, self.type, self.shape)

    def read(
        self, name: str, operands: list[tensor], other: Value = None, properties: str = ""
    ) -> tensor:
        """Emits an op that gives the elements, with `other` where they are masked off."""
        all_operands = [*self.address, *operands, *self.mask]
        result = operation(name, all_operands, self.type.stored, self.shape, properties)
        if self.type.element_ty.is_bool():
            result = truth(result)
        if other is None or not self.mask:
            return result
        if not is_number(other):
            numeric(other, "other")
        elif float_bits(other, dtypes.float64) == 0:
            return result
        return select(self.mask[0], result, filled(other, result.dtype, self.shape, "other"))
