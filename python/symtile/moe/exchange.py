"""The host's side of dispatch and combine: buffers, checks and launches."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from symtile.arithmetic import cdiv
from symtile.array import Array, describe, dtype_name, empty
from symtile.errors import PeerError, UsageError
from symtile.kernel import Kernel, pointer
from symtile.moe import kernels
from symtile.moe.plan import Tiling, make_plan
from symtile.world import World, is_integer

if TYPE_CHECKING:
    from symtile.compilation import CompiledKernel

_ITEMSIZES = {"bfloat16": 2, "float16": 2, "float32": 4}
_ID_DTYPES = ("int32", "int64")
# The least and greatest of each setting. Row numbers are 32-bit in the kernels.
_LIMITS = {
    "hidden": (0, 2**30),
    "num_experts": (1, 2**30),
    "top_k": (1, 64),
    "max_tokens": (0, 2**29),
}
_MAX_CAPACITY = 2**29


@dataclass(frozen=True, eq=False)
class Received:
    """What a dispatch brought to this rank: views that are valid until its combine.

    The first `count` rows are valid. They are ordered by sending rank, then by token.
    """

    tokens: Array
    """[ranks * max_tokens, hidden]"""
    ids: Array
    """int32 [ranks * max_tokens, top_k]: all of a token's experts, other ranks' too."""
    weights: Array
    """float32 [ranks * max_tokens, top_k]"""
    source: Array
    """int32 [ranks * max_tokens, 2]: the sending rank, and the token's row there."""
    count: Array
    """int32 [1], on the device."""


def _check_settings(world: World, settings: dict[str, Any]) -> None:
    for name, (least, greatest) in _LIMITS.items():
        value = settings[name]
        if not is_integer(value) or not least <= value <= greatest:
            raise UsageError(f"{name} must be an integer from {least} to {greatest}, not {value!r}")
    if settings["dtype"] not in _ITEMSIZES:
        raise UsageError(f"tokens are {', '.join(_ITEMSIZES)}, not {settings['dtype']}")
    if world.size * settings["max_tokens"] > _MAX_CAPACITY:
        raise UsageError(f"ranks * max_tokens must be at most {_MAX_CAPACITY}")
    everyone = world.all_gather_object(settings)
    for rank, theirs in enumerate(everyone):
        for name, value in everyone[0].items():
            if theirs[name] != value:
                raise PeerError(
                    f"the ranks disagree about an Exchange: {name} is {value} on rank 0 "
                    f"and {theirs[name]} on rank {rank}"
                )


def _matrix(name: str, array: Any, columns: int, dtypes: tuple[str, ...]) -> tuple[int, int]:
    """The address and the number of rows of an argument."""
    try:
        address, shape, dtype, contiguous = describe(array)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    if len(shape) != 2 or shape[1] != columns:
        raise UsageError(f"{name} must have shape [rows, {columns}], not {list(shape)}")
    if dtype not in dtypes:
        raise UsageError(f"{name} must be {' or '.join(dtypes)}, not {dtype}")
    if not contiguous:
        raise UsageError(f"{name} must be contiguous")
    return address, shape[0]


def _symmetric(world: World, shape: tuple[int, ...], dtype: str) -> Array:
    """Even an empty one needs an address in the heap."""
    size = math.prod(shape)
    return world.empty(max(size, 1), dtype)[:size].reshape(shape)


def _launch(kernel: Kernel, tiling: Tiling, rows: int, *arguments: Any) -> None:
    """On as many resident blocks as can each get the same number of steps."""
    budget = kernel.prepare(*arguments, num_warps=tiling.warps)
    steps = max(1, cdiv(rows, tiling.rows))
    kernel[cdiv(steps, cdiv(steps, budget))](*arguments, num_warps=tiling.warps)


class Exchange:
    """Sends tokens to the ranks that hold their experts, and sums what comes back.

    Every rank makes one with the same settings, then calls `dispatch` and `combine` in turn.
    Expert `e` is on rank `e // experts_per_rank`.
    """

    def __init__(
        self,
        world: World,
        hidden: int,
        num_experts: int,
        top_k: int,
        max_tokens: int,
        dtype: Any = "bfloat16",
    ) -> None:
        if not isinstance(world, World):
            raise UsageError(f"an Exchange needs a world, not {world!r}")
        self._dtype = dtype = dtype_name(dtype)
        sizes = dict(zip(_LIMITS, (hidden, num_experts, top_k, max_tokens), strict=True))
        _check_settings(world, {**sizes, "dtype": dtype})
        hidden, num_experts, top_k, max_tokens = map(int, sizes.values())
        self._world, self._max_tokens = world, max_tokens
        self._plan = plan = make_plan(
            world.target, world.size, hidden, num_experts, top_k, max_tokens, _ITEMSIZES[dtype]
        )

        # One array, so that a row number alone says which half a peer is to read.
        self._buffers = _symmetric(world, (2, plan.capacity, hidden), dtype)
        self._combine_input = self._buffers[1]
        self._inbox = (
            self._buffers[0],
            _symmetric(world, (plan.capacity, top_k), "int32"),
            _symmetric(world, (plan.capacity, top_k), "float32"),
            _symmetric(world, (plan.capacity, 2), "int32"),
            empty(1, "int32"),
        )
        self._routes = tuple(empty((max_tokens, plan.route_tile), "int32") for _ in range(2))
        # For each kernel: the words that it polls, its signals, and its epoch.
        self._dispatch_control, self._combine_control = (
            tuple(world.zeros(size, "uint64") for size in (words, plan.ranks, 1))
            for words in (plan.ranks * plan.rank_tile, plan.ranks)
        )
        self._pending: tuple[Received, int] | None = None
        if not world.target.startswith("cpu"):
            self._load_kernels()
            world.barrier()

    def _load_kernels(self) -> None:
        """Loading a kernel stalls while any other spins on the same GPU, so it is done first."""
        plan, rows = self._plan, empty(8, self._dtype)
        warps = plan.dispatch.warps
        for ids in _ID_DTYPES:
            inputs = rows, empty(8, ids), empty(8, "float32")
            kernels.dispatch.prepare(*self._dispatch_arguments(*inputs, 0), num_warps=warps)
        kernels.stage.prepare(*self._stage_arguments(rows, 0), num_warps=warps)
        kernels.combine.prepare(
            *self._combine_arguments(rows, 0, 0, 0), num_warps=plan.combine.warps
        )

    def _dispatch_arguments(self, x: Any, ids: Any, weights: Any, tokens: int) -> tuple[Any, ...]:
        state = self._inbox, self._routes, *self._dispatch_control
        return x, ids, weights, tokens, *state, self._plan

    def _stage_arguments(self, y: Any, rows: int) -> tuple[Any, ...]:
        return y, rows, self._combine_input, self._inbox[-1], self._plan

    def _combine_arguments(
        self, out: Any, tokens: int, first_row: int, answers: int
    ) -> tuple[Any, ...]:
        state = self._inbox[-1], self._buffers, self._routes, *self._combine_control
        return out, tokens, first_row, answers, *state, self._plan

    @property
    def experts_per_rank(self) -> int:
        return self._plan.experts_per_rank

    @property
    def combine_input(self) -> Array:
        """Shaped like the received tokens. Experts that write here save `combine` a copy."""
        return self._combine_input

    def dispatch(self, x: Any, ids: Any, weights: Any) -> Received:
        """Sends each row of `x` once to every rank that holds one of its experts.

        `ids` and `weights` are [tokens, top_k]; an id of -1 names no expert.
        """
        plan = self._plan
        if self._pending is not None:
            raise UsageError(
                "the last dispatch has not been combined; "
                "use a second Exchange to have two batches in flight"
            )
        # Callers that synchronise only through their framework hear of bad ids here.
        self._world._native.raise_misuse()
        address, tokens = _matrix("x", x, plan.hidden, (self._dtype,))
        for name, array, dtypes in (("ids", ids, _ID_DTYPES), ("weights", weights, ("float32",))):
            if (rows := _matrix(name, array, plan.top_k, dtypes)[1]) != tokens:
                raise UsageError(f"x has {tokens} rows, but {name} has {rows}")
        if tokens > self._max_tokens:
            raise UsageError(
                f"cannot dispatch {tokens} tokens with max_tokens={self._max_tokens}; "
                "raise max_tokens"
            )
        if self._overlaps(address, tokens, self._inbox[0]):
            raise UsageError("x lies in the received tokens, which dispatch overwrites")
        self._dispatch(x, ids, weights, tokens)
        got = Received(*self._inbox)
        self._pending = got, tokens
        return got

    def combine(self, y: Any, got: Received, out: Any = None) -> Any:
        """For each token dispatched here, the sum of the rows of `y` on its destination ranks.

        Row i of `y` answers row i of `got.tokens`. The sum is made in float32, in order of rank.
        """
        if self._pending is None or got is not self._pending[0]:
            raise UsageError(
                "combine takes the result of this Exchange's last dispatch, and takes it once"
            )
        hidden, tokens = self._plan.hidden, self._pending[1]
        address, rows = _matrix("y", y, hidden, (self._dtype,))
        rows = min(rows, self._plan.capacity)
        in_place = address in (self._inbox[0].data_ptr(), self._combine_input.data_ptr())
        if not in_place and self._overlaps(address, rows, self._combine_input):
            raise UsageError("y lies in combine_input, but does not start at its first row")
        if out is None:
            out = empty((tokens, hidden), self._dtype)
        else:
            where, room = _matrix("out", out, hidden, (self._dtype,))
            if room != tokens:
                raise UsageError(f"out has {room} rows, but {tokens} tokens were dispatched")
            if self._overlaps(where, room, self._buffers):
                raise UsageError("out lies in this Exchange's buffers, which peers are reading")
        self._combine(y, address, rows, out, tokens)
        self._pending = None
        return out

    def _overlaps(self, address: int, rows: int, buffer: Array) -> bool:
        end = address + rows * self._plan.hidden * _ITEMSIZES[self._dtype]
        return max(address, buffer.data_ptr()) < min(end, buffer.data_ptr() + buffer.nbytes)

    def _dispatch(self, x: Any, ids: Any, weights: Any, tokens: int) -> None:
        arguments = self._dispatch_arguments(x, ids, weights, tokens)
        _launch(kernels.dispatch, self._plan.dispatch, tokens, *arguments)

    def _combine(self, y: Any, address: int, rows: int, out: Any, tokens: int) -> None:
        plan = self._plan
        first_row = 0 if address == self._inbox[0].data_ptr() else plan.capacity
        if first_row and address != self._combine_input.data_ptr():
            _launch(kernels.stage, plan.dispatch, rows, *self._stage_arguments(y, rows))
        arguments = self._combine_arguments(out, tokens, first_row, rows)
        _launch(kernels.combine, plan.combine, tokens, *arguments)


def example_kernels(
    target: str,
    ranks: int = 8,
    hidden: int = 7168,
    num_experts: int = 256,
    top_k: int = 8,
    max_tokens: int = 4096,
    dtype: str = "bfloat16",
) -> dict[str, "CompiledKernel"]:
    """The kernels of such an Exchange, compiled for `target`, which need not be present."""
    plan = make_plan(target, ranks, hidden, num_experts, top_k, max_tokens, _ITEMSIZES[dtype])
    rows, buffer, integers = pointer(dtype), pointer(dtype, symmetric=True), pointer("int32")
    fields = (pointer(name, symmetric=True) for name in ("int32", "float32", "int32"))
    inbox, routes = (buffer, *fields, integers), (integers, integers)
    control = (pointer("uint64", symmetric=True),) * 3
    launches = {
        kernels.dispatch: (rows, integers, pointer("float32"), 0, inbox, routes, *control),
        kernels.stage: (rows, 0, buffer, integers),
        kernels.combine: (rows, 0, 0, 0, integers, buffer, routes, *control),
    }
    return {
        kernel.__name__: kernel.compile(
            *arguments,
            plan,
            target=target,
            num_warps=(plan.combine if kernel is kernels.combine else plan.dispatch).warps,
        )
        for kernel, arguments in launches.items()
    }
