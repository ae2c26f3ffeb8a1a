"""Sending the rows of a tile to their destinations, and summing them back."""

from symtile.language.access import checked_mask, narrowed_rank, require_symmetric, stored
from symtile.language.builder import KernelError, current
from symtile.language.casts import convert, filled
from symtile.language.communication import scalar_integer, scalar_pointer
from symtile.language.dtypes import float32, int32, int64
from symtile.language.shapes import common_shape
from symtile.language.tiles import Value, checked_shape, describe, integral, operation, tensor

_MAX_DESTINATIONS = 64


def _routes(peers: Value, slots: Value, stride: Value) -> list[tensor]:
    given = [narrowed_rank(integral(peers, "peers")), integral(slots, "slots")]
    shape = common_shape(*given)
    if len(shape) != 2:
        raise KernelError(
            f"peers and slots must have the shape [rows, destinations], not {list(shape)}"
        )
    if shape[1] > _MAX_DESTINATIONS:
        raise KernelError(f"a row has at most {_MAX_DESTINATIONS} destinations, not {shape[1]}")
    routes = [filled(each, int32, shape) for each in given]
    return [*routes, convert(scalar_integer(stride, "the stride"), int64)]


def dispatch(
    buffer: Value, rows: Value, peers: Value, slots: Value, stride: Value, mask: Value = None
) -> None:
    """Puts row t at `buffer + slots[t, d] * stride` on each peer with `peers[t, d] >= 0`."""
    pointer = require_symmetric(buffer, "dispatch")
    if not isinstance(rows, tensor) or len(rows.shape) != 2:
        raise KernelError(f"rows must be a two-dimensional tile, not {describe(rows)}")
    routes = _routes(peers, slots, stride)
    if routes[0].shape[0] != rows.shape[0]:
        raise KernelError(
            f"there are {rows.shape[0]} rows, but peers and slots for {routes[0].shape[0]}"
        )
    operands = [scalar_pointer(buffer, "the buffer"), stored(rows, pointer, rows.shape), *routes]
    current().emit("symtile.dispatch", operands + checked_mask(mask, rows.shape))


def combine(
    buffer: Value, peers: Value, slots: Value, stride: Value, columns: Value, mask: Value = None
) -> tensor:
    """Row t is the float32 sum, in order of d, of the rows that `dispatch` would write."""
    dtype = require_symmetric(buffer, "combine").element_ty
    if not dtype.is_floating() or dtype.primitive_bitwidth > 32:
        raise KernelError(f"combine sums floats of up to 32 bits, not {dtype}")
    routes = _routes(peers, slots, stride)
    shape = checked_shape((routes[0].shape[0], columns))
    operands = [scalar_pointer(buffer, "the buffer"), *routes, *checked_mask(mask, shape)]
    return operation("symtile.combine", operands, float32, shape)
