"""SwiGLU experts between a dispatch and a combine, forward and backward, on any arrays."""

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from symtile.arithmetic import cdiv
from symtile.calls.arrays import empty_like, usable
from symtile.errors import UsageError
from symtile.fused import Tiling, grouped_matmul, local
from symtile.fused.tiling import check_tiling, choose_tiling, with_carry
from symtile.moe import layer_kernels as kernels
from symtile.moe.arguments import ID_DTYPES, ITEMSIZES, rows_of
from symtile.moe.exchange import Exchange, Received
from symtile.moe.plan import BLOCK, copied, quantized
from symtile.moe.settings import flag
from symtile.moe.sorting import (
    MAX_ROWS,
    Sorted,
    Source,
    check_max_rows,
    launch,
    room_for,
    sort,
    spread,
    strip_for,
)
from symtile.world import World, is_integer

Tilings = tuple[Tiling, Tiling]
"""Of the gate-and-up product, and of the down product."""

# Experts that expect no more rows than this are bound by reading their weights.
_FEW_ROWS = 64
_HOPPER_FEW, _HOPPER_TALL = Tiling(64, 128, 64, 4, 4), Tiling(128, 128, 64, 8, 3)
# With a short sum, two blocks share a compute unit, so that one multiplies while the other stores.
_SHORT_SUM, _HOPPER_SHORT = 1024, Tiling(128, 128, 64, 4, 3)
# What a thread fetches in one step when its block has nothing to multiply. More spills on AMD.
_HOPPER_FETCH_BYTES, _AMD_FETCH_BYTES = 128, 32
# In a shorter sum, blocks do not drift far enough apart to pay for meeting at every tile.
_PACED_HIDDEN = 4096
_DRAINED = 128


class _Buffers(NamedTuple):
    """The symmetric memory that all the layers of one Exchange share."""

    outboxes: dict[bool, tuple[Any, Any]]
    """This rank's tokens and scales, for its peers to get, by whether they are FP8."""
    counter: Any
    returned: Any
    """The gradients of this rank's router weights; zero between calls."""


_buffers: weakref.WeakKeyDictionary[Exchange, _Buffers] = weakref.WeakKeyDictionary()


def _make_buffers(exchange: Exchange) -> _Buffers:
    world, tokens, hidden = exchange.world, max(exchange.max_tokens, 1), exchange.hidden
    outboxes: dict[bool, tuple[Any, Any]] = {}
    # Where a get is a round trip, or has been ruled out for latency, the dispatch carries the rows.
    if not exchange._plan.by_mail:
        values = world.empty(tokens * hidden, exchange.dtype)
        narrow = values.view(exchange.fp8)[: tokens * hidden]
        scales = world.empty((tokens, cdiv(hidden, BLOCK)), "float32")
        outboxes[False] = values.reshape(tokens, hidden), None
        outboxes[True] = narrow.reshape(tokens, hidden), scales
    returned = world.zeros((tokens, exchange.top_k), "float32")
    return _Buffers(outboxes, world.zeros(1, "uint64"), returned)


def default_tilings(target: str, itemsize: int, rows: int, hidden: int, n: int) -> Tilings:
    """For experts that expect `rows` each."""
    few = rows <= _FEW_ROWS
    down = choose_tiling(None, target, itemsize, 0 if few else MAX_ROWS)
    if itemsize != 2 or not target.endswith("sm_90"):
        return down._replace(carry=0 if few else None), down
    if not few:
        return down, _HOPPER_SHORT if n <= _SHORT_SUM else down
    # A popular expert that needs a second band has its rank read the same weights twice.
    down = _HOPPER_TALL if rows > _FEW_ROWS // 4 and hidden >= _PACED_HIDDEN else _HOPPER_FEW
    return down._replace(carry=0), down


def _check_tilings(tilings: Tilings | None) -> None:
    if tilings is None:
        return
    if isinstance(tilings, Tiling) or not isinstance(tilings, tuple) or len(tilings) != 2:
        raise UsageError(f"tilings must be a pair of symtile.fused.Tiling, not {tilings!r}")
    for tiling in tilings:
        check_tiling(tiling)
    if tilings[0].columns < 2:
        raise UsageError("the first tiling needs a column for the gate and one for the up product")
    if tilings[0].rows != tilings[1].rows:
        raise UsageError(
            f"both tilings must have the same rows, not {tilings[0].rows} and {tilings[1].rows}"
        )


def _matrix(array: Any, rows: int, columns: int) -> tuple[Any, ...]:
    return array, (rows, columns), (columns, 1)


def _transposed(array: Any, rows: int, columns: int) -> tuple[Any, ...]:
    """Of a contiguous array of that shape."""
    return array, (columns, rows), (1, columns)


def _options(tiling: Tiling) -> dict[str, Any]:
    return {"T": tiling, "num_warps": tiling.warps, "num_stages": tiling.stages}


@contextlib.contextmanager
def together(world: World) -> Iterator[None]:
    """Goes round a call that waits for peers.

    The hosts of ranks on one GPU meet, since loading a kernel would stall behind a waiting one.
    """
    if not world._shares_gpu:
        yield
        return
    torch = sys.modules.get("torch")
    capturing = torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    meet = (lambda _: None) if capturing else world._meet
    meet("a layer's turn")
    yield
    meet("the end of a layer's turn")


class Experts:
    """The work of a Layer. It is given the weights: `gate_up` and `down`, as a Layer holds them."""

    def __init__(
        self,
        exchange: Exchange,
        intermediate: int,
        max_rows: int | None = None,
        tilings: Tilings | None = None,
        fp8_dispatch: bool = False,
        fp8_combine: bool = False,
    ) -> None:
        if not isinstance(exchange, Exchange) or not isinstance(exchange.world, World):
            raise UsageError(
                f"exchange must be a symtile.moe.Exchange of a world, not {exchange!r}"
            )
        experts, hidden = exchange.experts_per_rank, exchange.hidden
        if not is_integer(intermediate) or intermediate < 1 or hidden < 1:
            raise UsageError(
                f"hidden and intermediate must be positive integers, not {hidden} and "
                f"{intermediate!r}"
            )
        if experts * max(2 * intermediate, hidden) > MAX_ROWS:
            raise UsageError(f"a rank's experts may have at most {MAX_ROWS} rows of weights")
        check_max_rows(max_rows)
        _check_tilings(tilings)
        self.fp8_dispatch = flag("fp8_dispatch", fp8_dispatch)
        self.fp8_combine = flag("fp8_combine", fp8_combine)
        self.loads: Any = None
        self.exchange, self.intermediate = exchange, int(intermediate)
        self.max_rows, self.tilings = max_rows, tilings
        self.shapes = (experts, self.intermediate, 2, hidden), (experts, hidden, self.intermediate)
        self._world, self._itemsize = exchange.world, ITEMSIZES[exchange.dtype]
        self._paced = hidden >= _PACED_HIDDEN
        # No call may find this out after it has dispatched.
        choices = self._world.size * exchange.max_tokens * exchange.top_k
        room_for(choices, experts, self._tilings_for(MAX_ROWS)[0].rows, max_rows)
        if exchange not in _buffers:
            _buffers[exchange] = _make_buffers(exchange)
        self._buffers = _buffers[exchange]
        self._outbox = self._buffers.outboxes.get(self.fp8_dispatch)

    def _tilings_for(self, tokens: int) -> Tilings:
        """Supposing that the other ranks have as many tokens, and all experts are as popular."""
        rows = tokens * self.exchange.top_k // self.exchange.experts_per_rank
        sides = self.shapes[1][1:]
        return self.tilings or default_tilings(self._world.target, self._itemsize, rows, *sides)

    def _check(self, x: Any, ids: Any, weights: Any, gate_up: Any, down: Any) -> int:
        """The number of tokens."""
        exchange, forms = self.exchange, {}
        arrays = {"x": x, "ids": ids, "weights": weights, "gate_up": gate_up, "down": down}
        for name, array in arrays.items():
            _, shape, dtype, contiguous = usable(name, array)
            if not contiguous:
                raise UsageError(f"{name} must be contiguous")
            forms[name] = shape, dtype
        for name, shape in zip(("gate_up", "down"), self.shapes, strict=True):
            if forms[name] != (shape, exchange.dtype):
                raise UsageError(
                    f"{name} must be {exchange.dtype}{list(shape)}, "
                    f"not {forms[name][1]}{list(forms[name][0])}"
                )
        tokens = rows_of("x", forms["x"], exchange.hidden, (exchange.dtype,))
        for name, dtypes in (("ids", ID_DTYPES), ("weights", ("float32",))):
            if (rows := rows_of(name, forms[name], exchange.top_k, dtypes)) != tokens:
                raise UsageError(f"x has {tokens} rows, but {name} has {rows}")
        if tokens > exchange.max_tokens:
            raise UsageError(
                f"x has {tokens} tokens, but max_tokens is {exchange.max_tokens}; raise max_tokens"
            )
        # Before the ranks meet or the outbox changes, so that the call can be made again.
        exchange._check_idle()
        self._world._native.raise_misuse()
        return tokens

    def _dispatch(self, x: Any, ids: Any, weights: Any, quantize: bool = False) -> Received:
        with together(self._world):
            return self.exchange.dispatch(x, ids, weights, quantize=quantize)

    def _send(self, x: Any, ids: Any, weights: Any, cargo: Any = None) -> tuple[Received, Source]:
        """Dispatches, and says where the tokens are. Past an outbox, `cargo` travels for them."""
        if self._outbox is None:
            got = self._dispatch(x, ids, weights, self.fp8_dispatch)
            return got, (got.tokens, got.scales, None)
        target, (tokens, hidden) = self._world.target, x.shape
        rows, columns, warps = strip_for(target, hidden, self._itemsize)
        form = copied(hidden, 0, columns)
        if self.fp8_dispatch:
            form = quantized(hidden, hidden, columns)
        # The peers that got the last tokens from here answered them before that call ended.
        arguments = x, tokens, self._outbox, rows, form
        launch(kernels.offer, target, cdiv(tokens, rows), *arguments, num_warps=warps)
        if cargo is None:
            # Its dtype makes the dispatch notice ranks that differ in what their outboxes hold.
            cargo = empty_like(x, (tokens, 0), "int8" if self.fp8_dispatch else "uint8")
        got = self._dispatch(cargo, ids, weights)
        return got, (*self._outbox, got.source)

    def _combine(self, y: Any, got: Received, **how: Any) -> Any:
        with together(self._world):
            return self.exchange.combine(y, got, **how)

    def forward(self, x: Any, ids: Any, weights: Any, gate_up: Any, down: Any) -> Any:
        tokens = self._check(x, ids, weights, gate_up, down)
        _, hidden, n = self.shapes[1]
        first, second = self._tilings_for(tokens)
        got, source = self._send(x, ids, weights)
        order = sort(self.exchange, got, first.rows, self.max_rows, scheduled=True)
        self.loads = order.spans[1]
        grouped = empty_like(x, (order.room, hidden), self.exchange.dtype)
        gated = empty_like(x, (order.room, n), self.exchange.dtype)
        self._gate(source, order, grouped, gate_up, gated, first)

        # The tokens have been read, so their answers take their place.
        self._project(order, gated, down, grouped, second, tokens)
        return self._answer(grouped, got, order)

    def _answer(self, y: Any, got: Received, order: Sorted) -> Any:
        if self._outbox is None or self.fp8_combine:
            terms = {"rows": order.places, "weights": got.weights}
            return self._combine(y, got, **terms, quantize=self.fp8_combine)
        # Combine could weigh too, but on a shared GPU only once all ranks' products have ended.
        exchange, target = self.exchange, self._world.target
        hidden, answers = exchange.hidden, exchange.combine_input
        # A thread holds a vector for every choice.
        strip = strip_for(target, hidden, self._itemsize, bytes_a_thread=16, least_rows=1)
        rows, form = strip.rows, copied(hidden, 0, strip.columns)
        arguments = y, order.places, got.weights, got.count, answers, rows, order.sorting, form
        launch(kernels.weigh, target, cdiv(len(got.ids), rows), *arguments, num_warps=strip.warps)
        return self._combine(answers, got)

    def _gate(
        self, source: Source, order: Sorted, grouped: Any, gate_up: Any, gated: Any, tiling: Tiling
    ) -> None:
        (experts, hidden, n), target = self.shapes[1], self._world.target
        step_bytes = kernels.SPAN * tiling.depth * self._itemsize
        tiling = with_carry(tiling, target, cdiv(tiling.rows, tiling.tiles(1, 2 * n)), step_bytes)
        fetch_bytes = _HOPPER_FETCH_BYTES if target.endswith("sm_90") else _AMD_FETCH_BYTES
        arguments = (
            source,
            order.places,
            order.schedule,
            (grouped, hidden),
            _matrix(grouped, order.room, hidden),
            _transposed(gate_up, experts * 2 * n, hidden),
            gated,
            n,
            self._buffers.counter,
            self.exchange.top_k,
            self._paced and tiling.rows > _FEW_ROWS and target != "cpu",
            strip_for(target, hidden, self._itemsize, tiling.warps, fetch_bytes),
        )
        blocks = kernels.gate_arrivals.prepare(*arguments, **_options(tiling))
        most = max(tiling.tiles(order.room, 2 * n), 1)
        kernels.gate_arrivals[min(blocks, most)](*arguments, **_options(tiling))

    def _project(
        self, order: Sorted, gated: Any, down: Any, out: Any, tiling: Tiling, tokens: int
    ) -> None:
        experts, hidden, n = self.shapes[1]
        factors = _matrix(gated, order.room, n), _transposed(down, experts * hidden, n)
        arguments, options = (order.schedule, *factors, out, hidden), _options(tiling)
        blocks = kernels.project.prepare(*arguments, **options)
        if not self._world.target.startswith("cpu"):
            # About a block for each tile, so that the hardware evens out the work.
            expected = tokens * self.exchange.top_k + experts * tiling.rows
            blocks = max(blocks, tiling.tiles(expected, hidden))
        most = max(tiling.tiles(order.room, hidden), 1)
        kernels.project[min(blocks, most)](*arguments, **options)

    def backward(
        self, gradient: Any, x: Any, ids: Any, weights: Any, gate_up: Any, down: Any, trains: bool
    ) -> tuple[Any, Any, Any, Any]:
        """The gradients of `x` and `weights`, and of `gate_up` and `down` if it `trains`.

        The tokens are sent and the first product is made again, which saves keeping arrays that
        are sized for the worst case. Gradients never travel as FP8.
        """
        tokens = self._check(x, ids, weights, gate_up, down)
        exchange, target, (experts, hidden, n) = self.exchange, self._world.target, self.shapes[1]
        tiling = choose_tiling(None, target, self._itemsize, MAX_ROWS)

        got, source = self._send(x, ids, weights, gradient)
        order = sort(exchange, got, tiling.depth, self.max_rows)
        inputs, counts = spread(target, source, got, order, exchange.dtype), order.spans[2]
        if self._outbox is None:
            # Only the round's end is wanted. The same ids then give the same rows.
            self._combine(inputs, got, rows=order.places)
            got = self._dispatch(gradient, ids, weights)
        outputs = spread(target, (got.tokens, None, None), got, order)

        gates = empty_like(x, (order.room, 2 * n), exchange.dtype)
        factors = _matrix(inputs, order.room, hidden), _transposed(gate_up, experts * 2 * n, hidden)
        rest = (None, 0, 2 * n), gates, 2 * n, (counts, 1), experts
        work = tiling.tiles(order.room, 2 * n)
        launch(local.grouped_matmul, target, work, *factors, *rest, **_options(tiling))
        hiddens = grouped_matmul(outputs, down, counts)
        strip = strip_for(target, n, self._itemsize, bytes_a_thread=16)
        routing, returned = (got.weights, got.source, got.count), self._buffers.returned
        arguments = routing, order.places, gates, hiddens, n, returned, exchange.top_k, strip
        work = cdiv(len(got.ids) * exchange.top_k, strip.rows)
        launch(kernels.gate_gradients, target, work, *arguments, num_warps=strip.warps)

        trained = [None, None]
        pairs = (gates, 2 * n, inputs, hidden), (outputs, hidden, hiddens, n)
        for at, (a, rows, b, columns) in enumerate(pairs if trains else ()):
            trained[at] = out = empty_like(x, self.shapes[at], exchange.dtype)
            factors = _transposed(a, order.room, rows), _matrix(b, order.room, columns)
            work = experts * tiling.tiles(rows, columns)
            product = *factors, out, order.spans, experts
            launch(kernels.weight_gradients, target, work, *product, **_options(tiling))

        grouped_matmul(gates, gate_up.reshape(experts, 2 * n, hidden), counts, out=inputs)
        of_x = self._combine(inputs, got, rows=order.places)
        # Every rank that had a choice of this one's has answered, so its puts have landed.
        of_weights = empty_like(x, (tokens, exchange.top_k), "float32")
        size = tokens * exchange.top_k
        work = cdiv(size, _DRAINED)
        launch(kernels.drain, target, work, returned, of_weights, size, _DRAINED, num_warps=1)
        return of_x, of_weights, trained[0], trained[1]
