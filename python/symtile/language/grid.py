"""Where a block is: in its grid, and in its world."""

from symtile.language.builder import current
from symtile.language.dtypes import int32
from symtile.language.tiles import Value, operation, static_choice, static_int, tensor


def _along(name: str, axis: Value) -> tensor:
    index = static_choice(static_int(axis, "the axis"), "the axis", (0, 1, 2))
    return operation(name, [], int32, (), f"axis = {index} : i32")


def _positive(count: tensor) -> tensor:
    current().positive.add(count.handle)
    return count


def program_id(axis: Value) -> tensor:
    """This block's index along axis 0, 1 or 2 of the grid."""
    return _along("symtile.program_id", axis)


def num_programs(axis: Value) -> tensor:
    """The number of blocks along axis 0, 1 or 2 of the grid."""
    return _positive(_along("symtile.num_programs", axis))


def rank() -> tensor:
    """This rank's number."""
    return operation("symtile.rank", [], int32, ())


def world_size() -> tensor:
    """The number of ranks."""
    return _positive(operation("symtile.world_size", [], int32, ()))
