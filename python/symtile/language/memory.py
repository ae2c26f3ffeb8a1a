"""Reading and writing this rank's memory."""

from symtile.language.access import Access, refuse_read_only
from symtile.language.blocks import BlockPointer, padding
from symtile.language.builder import KernelError, current
from symtile.language.pointers import is_pointer
from symtile.language.shapes import common_shape, stretch
from symtile.language.tiles import Value, method, static_choice, tensor

_EVICTION_POLICIES = ("", None, "evict_first", "evict_last", "evict_normal")


def _refuse_block_pointer_options(*options: Value) -> None:
    if any(options):
        raise KernelError(
            "boundary_check and padding_option belong to block pointers; use mask and other"
        )


def _refuse_masks(*options: Value) -> None:
    if any(option is not None for option in options):
        raise KernelError(
            "a block pointer takes boundary_check and padding_option, not mask and other"
        )


def load(
    pointer: Value,
    mask: Value = None,
    other: Value = None,
    boundary_check: Value = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    """Reads the elements that the mask selects; the rest are `other`, or zero.

    A `volatile` load reads memory every time. The cache hints are accepted and ignored,
    except ".cv", which means volatile.
    """
    if isinstance(pointer, BlockPointer):
        _refuse_masks(mask, other)
        other = padding(padding_option, pointer.base)
        at, mask = pointer.elements(boundary_check)
        loaded = load(at, mask, other, (), "", cache_modifier, eviction_policy, volatile)
        return pointer.marked(loaded, boundary_check) if other is None else loaded
    _refuse_block_pointer_options(boundary_check, padding_option)
    static_choice(cache_modifier, "cache_modifier", ("", None, ".ca", ".cg", ".cs", ".cv"))
    static_choice(eviction_policy, "eviction_policy", _EVICTION_POLICIES)
    if is_pointer(pointer):
        pointer = stretch(pointer, common_shape(pointer, mask))
    properties = "isVolatile" if volatile or cache_modifier == ".cv" else ""
    return Access("load", pointer, mask).read("symtile.load", [], other, properties)


@method
def store(
    pointer: Value,
    value: Value,
    mask: Value = None,
    boundary_check: Value = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes the elements that the mask selects, converted to the pointer's type."""
    if isinstance(pointer, BlockPointer):
        _refuse_masks(mask)
        pointer, mask = pointer.elements(boundary_check)
    else:
        _refuse_block_pointer_options(boundary_check)
    static_choice(cache_modifier, "cache_modifier", ("", None, ".wb", ".cg", ".cs", ".wt"))
    static_choice(eviction_policy, "eviction_policy", _EVICTION_POLICIES)
    if is_pointer(pointer) and pointer.shape:
        pointer = stretch(pointer, common_shape(pointer, mask))
    access = Access("store", pointer, mask)
    refuse_read_only(pointer, "store")
    current().emit("symtile.store", [*access.address, access.value(value), *access.mask])


def debug_barrier() -> None:
    """Orders the block's earlier accesses before its later ones."""
    current().emit("symtile.sync_threads")
