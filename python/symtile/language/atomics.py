"""Atomic updates, here or on a peer. Each returns the old values, and zero where masked off."""

from symtile.language.access import Access, checked_peer, refuse_read_only, require_symmetric
from symtile.language.builder import KernelError
from symtile.language.tiles import Value, method, static_choice, tensor

# In the order of the dialect's enums.
_KINDS = ("xchg", "cas", "add", "and", "or", "xor", "min", "max", "umin", "umax")
_ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
_SCOPES = ("cta", "gpu", "sys")


def _atomic(
    kind: str,
    pointer: Value,
    values: list[Value],
    mask: Value,
    sem: str | None,
    scope: str | None,
    peer: Value,
) -> tensor:
    name, remote = f"atomic_{kind}", peer is not None
    access = Access(name, pointer, mask, peer)
    refuse_read_only(pointer, name)
    dtype = access.type.element_ty
    if dtype.primitive_bitwidth < 16:
        raise KernelError(f"{name} needs elements of 16, 32 or 64 bits, not {dtype}")
    if kind in ("and", "or", "xor") and not dtype.is_int():
        raise KernelError(f"{name} needs integers, not {dtype}")
    if kind in ("min", "max") and dtype.is_int_unsigned():
        kind = f"u{kind}"
    if scope is None:
        scope = "sys" if remote else "gpu"
    operands = [access.value(value) for value in values]
    if remote:
        require_symmetric(pointer, f"{name} on a peer")
        access.refuse_cached(f"{name} on a peer")
        static_choice(scope, "the scope of an atomic on a peer", ("sys",))
        operands.append(checked_peer(peer, access.shape))
    segments = f"1, 1, 1, {len(values) - 1}, {int(remote)}, {len(access.mask)}"
    properties = (
        f"kind = {_KINDS.index(kind)} : i32, "
        f"ordering = {static_choice('acq_rel' if sem is None else sem, 'sem', _ORDERINGS)} : i32, "
        f"scope = {static_choice(scope, 'scope', _SCOPES)} : i32, "
        f"operandSegmentSizes = array<i32: {segments}>"
    )
    return access.read("symtile.atomic", operands, properties=properties)


@method
def atomic_cas(
    pointer: Value,
    cmp: Value,
    val: Value,
    sem: str | None = None,
    scope: str | None = None,
    *,
    mask: Value = None,
    peer: Value = None,
) -> tensor:
    """Stores `val` where memory has the bits of `cmp`."""
    return _atomic("cas", pointer, [val, cmp], mask, sem, scope, peer)


@method
def atomic_xchg(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Stores `val`."""
    return _atomic("xchg", pointer, [val], mask, sem, scope, peer)


@method
def atomic_add(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Adds `val`."""
    return _atomic("add", pointer, [val], mask, sem, scope, peer)


@method
def atomic_and(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Clears the bits that `val` lacks."""
    return _atomic("and", pointer, [val], mask, sem, scope, peer)


@method
def atomic_or(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Sets the bits of `val`."""
    return _atomic("or", pointer, [val], mask, sem, scope, peer)


@method
def atomic_xor(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Flips the bits of `val`."""
    return _atomic("xor", pointer, [val], mask, sem, scope, peer)


@method
def atomic_min(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Stores `val` where it is smaller, ignoring a NaN."""
    return _atomic("min", pointer, [val], mask, sem, scope, peer)


@method
def atomic_max(
    pointer: Value,
    val: Value,
    mask: Value = None,
    sem: str | None = None,
    scope: str | None = None,
    *,
    peer: Value = None,
) -> tensor:
    """Stores `val` where it is larger, ignoring a NaN."""
    return _atomic("max", pointer, [val], mask, sem, scope, peer)
