"""The host's side of dispatch and combine: checks, and the order of calls."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symtile.array import Array, empty, to_device
from symtile.calls.arrays import empty_like, kind_of, tracer_of, usable, view_as
from symtile.calls.operation import Operation
from symtile.calls.team import Team
from symtile.errors import UsageError
from symtile.moe import arguments
from symtile.moe.arguments import FP8_DTYPES, ID_DTYPES, ITEMSIZES, TOKEN_DTYPES, Form, Payload
from symtile.moe.launches import Answers, Launch, Launches
from symtile.moe.memory import Memory, addresses
from symtile.moe.nodes import links_of, nodes_of, relays_of
from symtile.moe.placement import checked_placement, replicas_of
from symtile.moe.plan import make_plan
from symtile.moe.settings import agree, checked_settings, flag
from symtile.owners import enrol
from symtile.world import World

_NOT_PENDING = "got: combine takes the result of this Exchange's last dispatch, and takes it once"
_BATCH = "x", "ids", "weights", "scales"
_TERMS = "rows", "weights"


@dataclass(frozen=True, eq=False)
class Received:
    """What a dispatch brought to this rank: arrays like `x`, valid until its combine.

    The first `count` rows are valid. They are ordered by sending rank, then by token.
    """

    tokens: Any
    """[ranks * max_tokens, the width of x]"""
    ids: Any
    """int32 [ranks * max_tokens, top_k]: all of a token's experts, other ranks' too."""
    weights: Any
    """float32 [ranks * max_tokens, top_k]"""
    source: Any
    """int32 [ranks * max_tokens, 2]: the sending rank, and the token's row there."""
    count: Any
    """int32 [1], on the device."""
    scales: Any = None
    """[ranks * max_tokens, scales a token], if any were given or made."""
    _traced_by: int = field(default=0, repr=False, kw_only=True)
    """The handle of the Exchange, if these are copies that a traced call made."""
    _sent: int = field(default=0, repr=False, kw_only=True)
    """The tokens that such a call dispatched."""


def _contiguous(name: str, array: Any, written: bool = False) -> tuple[range, Form]:
    """The addresses and the form of an argument."""
    address, shape, dtype, contiguous = usable(name, array, written)
    if not contiguous:
        raise UsageError(f"{name} must be contiguous")
    nbytes = shape[0] * shape[1] * ITEMSIZES.get(dtype, 1) if len(shape) == 2 else 0
    return range(address, address + nbytes), (shape, dtype)


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


class Exchange:
    """Sends tokens to the ranks that hold their experts, and sums what comes back.

    Every rank makes one with the same settings, then calls `dispatch` and `combine` in turn.
    Without a `placement`, expert `e` is on rank `e // experts_per_rank`.
    """

    def __init__(
        self,
        world: World | Team,
        hidden: int,
        num_experts: int,
        top_k: int,
        max_tokens: int,
        dtype: Any = "bfloat16",
        *,
        low_latency: bool = False,
        fp8: Any = None,
        scale_bytes: int | None = None,
        placement: Any = None,
    ) -> None:
        given: dict[str, Any] = {"hidden": hidden, "num_experts": num_experts, "top_k": top_k}
        given |= {"max_tokens": max_tokens, "dtype": dtype, "low_latency": low_latency}
        given |= {"fp8": fp8, "scale_bytes": scale_bytes}
        self._pending: tuple[Received, int] | None = None
        # The call that has to come next, if one was split, and what it launches.
        self._second_half: tuple[str, list[Launch]] | None = None
        if isinstance(world, Team):
            make = partial(Exchange, **given, placement=placement)
            self._stand_for(world._each_world(make), world)
            return
        if not isinstance(world, World):
            raise UsageError(f"an Exchange needs a world, not {world!r}")
        settings = checked_settings(world, given)
        hidden, num_experts, top_k, max_tokens, dtype, low_latency, fp8, room = settings.values()
        self._placement = None
        if placement is not None:
            self._placement = checked_placement(placement, world.size, num_experts)
        agree(world, settings, self._placement)

        self._world: Any = world
        self._place = enrol(self, world.rank, world.size)
        kinds = TOKEN_DTYPES.index(dtype), FP8_DTYPES.index(fp8)
        self._sizes = arguments.Sizes(hidden, top_k, max_tokens, *kinds, room)
        nodes = nodes_of(world)
        self._plan = plan = make_plan(
            *(world.target, world.size, hidden, num_experts, top_k, max_tokens, ITEMSIZES[dtype]),
            slots=None if self._placement is None else self._placement.shape[1],
            low_latency=low_latency,
            remote=len(nodes) > 1,
            relays=relays_of(nodes),
        )
        # Rounded up, so that the scales can be viewed as any dtype.
        self._memory = memory = Memory(world, plan, hidden * ITEMSIZES[dtype], room + -room % 8)
        self._replicas = None
        if self._placement is not None:
            self._replicas = tuple(map(to_device, replicas_of(self._placement, num_experts)))
        links = tuple(map(to_device, links_of(nodes, world.rank))) if plan.relays else None
        self._launches = Launches(plan, dtype, fp8, memory.typed, self._replicas, links)
        # Ranks that share a GPU take turns with their waiting kernels, so they launch alike.
        if world._shares_gpu and max_tokens >= plan.bulk_from:
            self._launches.bulk_from = 0
        self._launches.unit_share = world._native.unit_share

        self._combine_input: Array | None = None
        # The addresses that every call compares with its arguments'.
        self._received, self._answers = addresses(memory["tokens 0"]), range(0)
        if not plan.by_mail:
            self._combine_input = memory.table("tokens 1", dtype, plan.capacity, hidden)
            self._answers = addresses(self._combine_input)
        # The inbox, for each payload and each kind of array that `x` has been.
        self._views: dict[tuple[Payload, str], list[Any]] = {}
        if not world.target.startswith("cpu"):
            self._load_kernels()
            world.barrier()

    def _stand_for(self, members: list["Exchange"], team: Team) -> None:
        self._members, self._world = members, team
        self._place = enrol(self, 0, team.size)
        first = members[0]
        self._sizes, self._plan, self._placement = first._sizes, first._plan, first._placement

    def _load_kernels(self) -> None:
        """Loading a kernel stalls while any other spins on the same GPU, so it is done first."""
        launches, rows = self._launches, empty(8, self.dtype)
        payload = Payload(self.dtype, self._plan.hidden)
        needed: list[list[Launch]] = []
        for tokens in 0, self.max_tokens:
            for ids in ID_DTYPES:
                batch = rows, empty(8, ids), empty(8, "float32"), None
                needed += launches.dispatch(batch, tokens, payload, split=False)
            needed += self._halves(Answers(rows, 0), rows.data_ptr(), rows, tokens, False)
        for launch in itertools.chain(*needed):
            launch.prepare()

    @property
    def world(self) -> Any:
        return self._world

    @property
    def hidden(self) -> int:
        return self._plan.hidden

    @property
    def num_experts(self) -> int:
        return self._plan.experts

    @property
    def top_k(self) -> int:
        return self._plan.top_k

    @property
    def max_tokens(self) -> int:
        return self._plan.max_tokens

    @property
    def dtype(self) -> str:
        """The name of the dtype of tokens and answers."""
        return TOKEN_DTYPES[self._sizes.dtype]

    @property
    def experts_per_rank(self) -> int:
        """With a placement, the slots of a rank."""
        return self._plan.experts_per_rank

    @property
    def fp8(self) -> str:
        """The name of the dtype that this Exchange quantises to."""
        return FP8_DTYPES[self._sizes.fp8]

    @property
    def placement(self) -> NDArray[np.int32] | None:
        return self._placement

    @property
    def combine_input(self) -> Array:
        """Shaped like the received tokens. Experts that write here save `combine` a copy."""
        if isinstance(self._world, Team):
            raise UsageError("JAX cannot write to combine_input; give combine the experts' result")
        if self._combine_input is None:
            # Answers that go by mail are never copied first, so most callers need no such array.
            self._combine_input = empty((self._plan.capacity, self._plan.hidden), self.dtype)
        return self._combine_input

    def place(self, placement: Any) -> None:
        """Changes the placement between rounds. Every rank calls it, with the same table."""
        if self._placement is None:
            raise UsageError("only an Exchange that was made with a placement can be given another")
        table = checked_placement(placement, self._plan.ranks, self._plan.experts)
        if table.shape != self._placement.shape:
            shapes = list(self._placement.shape), list(table.shape)
            raise UsageError("placement must keep its shape {}, not become {}".format(*shapes))
        if isinstance(self._world, Team):
            self._world._each_world(
                lambda world: next(ex for ex in self._members if ex._world is world).place(table)
            )
        else:
            self._check_idle()
            agree(self._world, {}, table)
            replicas = replicas_of(table, self._plan.experts)
            for array, values in zip(self._replicas or (), replicas, strict=True):
                array.copy_from(values)
        self._placement = table

    def dispatch(
        self, x: Any, ids: Any, weights: Any, scales: Any = None, *, quantize: bool = False
    ) -> Received:
        """Sends each row of `x` and `scales` once to every rank that holds one of its experts.

        `ids` and `weights` are [tokens, top_k]; an id of -1 names no expert. `quantize` sends FP8.
        """
        quantize = flag("quantize", quantize)
        batch = x, ids, weights, scales
        if trace := tracer_of(*batch):
            if quantize and scales is not None:
                raise UsageError(arguments.SCALES_TWICE)
            operation = _DISPATCHES[quantize + 2 * (scales is not None)]
            copies = trace(operation, self, batch[: len(operation.arrays)], None, self._sizes)
            return Received(*copies, _traced_by=self._place.handle, _sent=x.shape[0])
        return self._dispatch(batch, quantize, split=False)[0]

    def dispatch_send(
        self, x: Any, ids: Any, weights: Any, scales: Any = None, *, quantize: bool = False
    ) -> Received:
        """The first half of `dispatch`. The result is filled by `dispatch_recv`."""
        batch = x, ids, weights, scales
        self._refuse_tracing("dispatch", *batch)
        return self._dispatch(batch, flag("quantize", quantize), split=True)[0]

    def dispatch_recv(self, got: Received) -> None:
        self._receive("dispatch", got)

    def combine(
        self,
        y: Any,
        got: Received,
        out: Any = None,
        *,
        rows: Any = None,
        weights: Any = None,
        quantize: bool = False,
    ) -> Any:
        """For each token dispatched here, the sum of its destination ranks' answers.

        Row i of `y` answers row i of `got.tokens`. With `rows` or `weights`, the answer is instead
        the sum of `weights[i, k] * y[rows[i, k]]` over the choices k that this rank serves.
        `quantize` sends the answers as FP8. The sum is made in float32, in order of rank.
        """
        quantize = flag("quantize", quantize)
        self._check_owner(got)
        if trace := tracer_of(y, out, rows, weights, got.tokens):
            sent = got._sent if got._traced_by else self._tokens_of(got)
            operation = _COMBINES[(rows is not None) + 2 * (weights is not None)]
            arrays = [each for each in (y, rows, weights) if each is not None]
            return trace(operation, self, arrays, out, (sent, int(quantize), *self._sizes))[0]
        self._check_eager("y")
        tokens = self._tokens_of(None if got._traced_by else got)
        return self._combine(y, (rows, weights), quantize, tokens, got.tokens, out, split=False)

    def combine_send(
        self,
        y: Any,
        got: Received,
        out: Any = None,
        *,
        rows: Any = None,
        weights: Any = None,
        quantize: bool = False,
    ) -> Any:
        """The first half of `combine`. The result is filled by `combine_recv`."""
        quantize = flag("quantize", quantize)
        self._check_owner(got)
        self._refuse_tracing("combine", y, out, rows, weights)
        self._check_eager("y")
        tokens = self._tokens_of(got)
        return self._combine(y, (rows, weights), quantize, tokens, got.tokens, out, split=True)

    def combine_recv(self, got: Received) -> None:
        self._receive("combine", got)
        self._pending = None

    def loads(self, got: Received, out: Any = None) -> Any:
        """int32 [experts_per_rank]: how often the received rows chose each expert here."""
        self._check_owner(got)
        experts = self._plan.experts_per_rank
        if trace := tracer_of(got.ids, out):
            return trace(_LOADS, self, (got.ids, got.count), out, (experts,))[0]
        self._check_eager("got.ids")
        if not got._traced_by:
            self._tokens_of(got)
        if out is None:
            out = empty_like(got.ids, (experts,), "int32")
        arguments.check_loads(experts, _contiguous("out", out, written=True)[1])
        self._launches.count_loads(got.ids, got.count, out)()
        return out

    def _refuse_tracing(self, call: str, *arrays: Any) -> None:
        if tracer_of(*arrays):
            raise UsageError(
                f"{call}_send cannot be traced, since its result is filled later; call {call}"
            )

    def _check_eager(self, name: str) -> None:
        if isinstance(self._world, Team):
            raise UsageError(f"{name} must be a JAX array, since the world is {self._world!r}")
        self._world._catch_up()

    def _check_owner(self, got: object) -> None:
        if not isinstance(got, Received) or (
            got._traced_by and got._traced_by != self._place.handle
        ):
            raise UsageError(_NOT_PENDING)

    def _check_whole(self) -> None:
        if self._second_half:
            raise UsageError(f"{self._second_half[0]} has to be called first")

    def _check_idle(self) -> None:
        self._check_whole()
        if self._pending is not None:
            raise UsageError(
                "the last dispatch has not been combined; "
                "use a second Exchange to have two batches in flight"
            )

    def _tokens_of(self, got: Received | None) -> int:
        """Of the pending dispatch. A graph cannot say which that is, and passes None."""
        if self._pending is None or (got is not None and got is not self._pending[0]):
            raise UsageError(_NOT_PENDING)
        self._check_whole()
        return self._pending[1]

    def _receive(self, call: str, got: Received) -> None:
        self._check_eager("got")
        if not self._second_half or self._second_half[0] != f"{call}_recv":
            raise UsageError(f"{call}_recv must follow a {call}_send, once")
        if self._pending is None or got is not self._pending[0]:
            raise UsageError(f"got: {call}_recv takes the result of this Exchange's last dispatch")
        for launch in self._second_half[1]:
            launch()
        self._second_half = None

    def _inbox(self, payload: Payload, kind: str = "symtile") -> list[Any]:
        """The fields of a Received."""
        if (payload, kind) not in self._views:
            memory, capacity, top_k = self._memory, self._plan.capacity, self._plan.top_k
            arrays = [
                memory.table("tokens 0", payload.dtype, capacity, payload.width),
                memory.table("ids", "int32", capacity, top_k),
                memory.table("weights", "float32", capacity, top_k),
                memory.table("source", "int32", capacity, 2),
                memory.typed("count", "int32"),
            ]
            if payload.scale_dtype:
                arrays.append(memory.table("scales", payload.scale_dtype, capacity, payload.scales))
            self._views[payload, kind] = [view_as(kind, each) for each in arrays]
        return self._views[payload, kind]

    def _dispatch(
        self, batch: Sequence[Any], quantize: bool, *, split: bool
    ) -> tuple[Received, Payload]:
        self._check_eager("x")
        self._check_idle()
        # Callers that synchronise only through their framework hear of bad ids here.
        self._world._native.raise_misuse()
        forms: list[Any] = [None] * len(_BATCH)
        for at, name in enumerate(_BATCH[: 3 if batch[3] is None else 4]):
            where, forms[at] = _contiguous(name, batch[at])
            if _overlap(where, self._received) or _overlap(where, self._memory.labels):
                raise UsageError(f"{name} lies in what was received, which dispatch overwrites")
        x, ids, weights, scales = forms
        tokens, payload = arguments.check_batch(self._sizes, x, ids, weights, scales, quantize)
        got = Received(*self._inbox(payload, kind_of(batch[0])))
        first, second = self._launches.dispatch(batch, tokens, payload, split)
        self._launch(first, second, "dispatch_recv" if split else None)
        self._pending = got, tokens
        return got, payload

    def _terms(self, terms: Sequence[Any]) -> tuple[Any, Any, int] | None:
        covered = [
            arguments.check_term(self._sizes, name, _contiguous(name, array)[1])
            for name, array in zip(_TERMS, terms, strict=True)
            if array is not None
        ]
        return (terms[0], terms[1], min(*covered, self._plan.capacity)) if covered else None

    def _combine(
        self,
        y: Any,
        terms: Sequence[Any],
        quantize: bool,
        tokens: int,
        received: Any,
        out: Any,
        *,
        split: bool,
    ) -> Any:
        where, form = _contiguous("y", y)
        target, room = (range(0), None) if out is None else _contiguous("out", out, written=True)
        length = arguments.check_answers(self._sizes, tokens, form, room)
        answers = Answers(y, length, self._terms(terms), quantize)
        if _overlap(where, self._answers) and where.start != self._answers.start:
            raise UsageError("y lies in combine_input, but does not start at its first row")
        if _overlap(target, self._received) or _overlap(target, self._answers):
            raise UsageError("out lies in this Exchange's buffers, which peers are reading")
        if out is None:
            # combine_input is an Array whatever the caller's arrays are.
            own = self._combine_input is not None and where.start == self._combine_input.data_ptr()
            like = received if own and isinstance(y, Array) else y
            out = empty_like(like, (tokens, self._plan.hidden), self.dtype)
        first, second = self._halves(answers, where.start, out, tokens, split)
        self._launch(first, second, "combine_recv" if split else None)
        if not split:
            self._pending = None
        return out

    def _launch(self, first: list[Launch], second: list[Launch], later: str | None) -> None:
        """Leaves the second to the call that `later` names, if any."""
        launches = first + second
        if self._launches.unit_share or not all(launch.resident for launch in launches):
            # No kernel may be loaded, or fail to compile, once an earlier one waits for peers.
            for launch in launches[1:]:
                launch.prepare()
        for launch in first if later else launches:
            launch()
        if later:
            self._second_half = later, second

    def _halves(
        self, answers: Answers, address: int, out: Any, tokens: int, split: bool
    ) -> tuple[list[Launch], list[Launch]]:
        launches, quantize, capacity = self._launches, answers.quantize, self._plan.capacity
        if self._plan.by_mail:
            first = [launches.combine_by_mail(answers, None, 0, quantize)] if split else []
            rest = None if split else answers
            return first, [launches.combine_by_mail(rest, out, tokens, quantize)]
        half = int(address == self._answers.start)
        if (half or address == self._received.start) and not (quantize or answers.terms):
            return [], launches.combine(out, tokens, half, min(answers.length, capacity), False)
        # The answers are written to the half that they are not read from.
        first = [launches.stage(answers, tokens, 1 - half)]
        return first, launches.combine(out, tokens, 1 - half, capacity, quantize)

    def _dispatch_into(
        self, arrays: Sequence[Any], copies: Sequence[Any], _: object, quantize: bool = False
    ) -> None:
        """A compiler reuses the memory of results, so it cannot be given views of the inbox."""
        _, payload = self._dispatch((*arrays, None)[:4], quantize, split=False)
        self._launches.copy_out(self._inbox(payload), copies)()

    def _combine_into(
        self,
        arrays: Sequence[Any],
        results: Sequence[Any],
        settings: Sequence[int],
        names: Sequence[str] = (),
    ) -> None:
        given = dict(zip(names, arrays[1:], strict=True))
        terms, tokens = [given.get(name) for name in _TERMS], self._tokens_of(None)
        self._combine(arrays[0], terms, bool(settings[1]), tokens, None, results[0], split=False)

    def _loads_into(self, arrays: Sequence[Any], results: Sequence[Any], _: object) -> None:
        self._launches.count_loads(arrays[0], arrays[1], results[0])()


_DISPATCHES = [
    Operation(
        name,
        arrays,
        partial(arguments.dispatched, quantize),
        partial(Exchange._dispatch_into, quantize=quantize),
        results=2 + len(arrays) + quantize,
    )
    for name, arrays, quantize in (
        ("moe_dispatch", _BATCH[:3], False),
        ("moe_dispatch_quantized", _BATCH[:3], True),
        ("moe_dispatch_scaled", _BATCH, False),
    )
]
_COMBINES = [
    Operation(
        "_".join(("moe_combine", *terms)),
        ("y", *terms),
        partial(arguments.combined, terms),
        partial(Exchange._combine_into, names=terms),
    )
    for terms in ((), _TERMS[:1], _TERMS[1:], _TERMS)
]
_LOADS = Operation("moe_loads", ("ids", "count"), arguments.counted, Exchange._loads_into)
