"""Which kernels a call launches, and with what. Nothing here checks an argument."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from symtile.arithmetic import cdiv, next_power_of_2
from symtile.kernel import Kernel
from symtile.moe import combining, dispatching
from symtile.moe.arguments import ITEMSIZES, Payload
from symtile.moe.memory import CONTROL, Lookup
from symtile.moe.plan import Format, Plan, Tiling, copied, quantized

_LABELS = ("ids", "int32"), ("weights", "float32"), ("source", "int32")
_DTYPES = tuple(ITEMSIZES)
# Rows that a grid stages at once. The host knows only how many there could be.
_MOST_STAGED = 1 << 15


class Launch(NamedTuple):
    kernel: Kernel
    warps: int
    steps: int
    """Pieces of work for the blocks to share."""
    arguments: tuple[Any, ...]
    resident: bool = True
    """If not, each step has a block of its own."""
    most_blocks: int | None = None

    def prepare(self) -> int:
        return self.kernel.prepare(*self.arguments, num_warps=self.warps)

    def __call__(self) -> None:
        """On as many resident blocks as can each get the same number of steps."""
        blocks = steps = max(1, self.steps)
        if self.resident and steps > 1:
            blocks = cdiv(steps, cdiv(steps, min(self.prepare(), self.most_blocks or steps)))
        self.kernel[blocks](*self.arguments, num_warps=self.warps)


class Answers(NamedTuple):
    """What the experts made, and how it is to be sent."""

    y: Any
    length: int
    terms: tuple[Any, Any, int] | None = None
    """A combine's `rows` and `weights`, and the tokens that they cover."""
    quantize: bool = False


def _over(kernel: Kernel, tiling: Tiling, rows: int, *arguments: Any) -> Launch:
    return Launch(kernel, tiling.warps, cdiv(rows, tiling.rows), arguments)


def _in_bulk(kernel: Kernel, tiling: Tiling, rows: int, parts: int, *arguments: Any) -> Launch:
    return Launch(kernel, tiling.warps, cdiv(rows, tiling.rows) * parts, arguments, resident=False)


def _format_of(payload: Payload, columns: int) -> Format:
    if payload.quantized:
        return quantized(payload.width, payload.width, columns)
    return copied(payload.width, payload.scales, columns)


class Launches:
    def __init__(
        self, plan: Plan, dtype: str, fp8: str, find: Lookup, replicas: Any, links: Any
    ) -> None:
        self._plan, self._dtype, self._fp8, self._find = plan, dtype, fp8, find
        self._replicas, self._links = replicas, links
        self._count, self._counts = find("count", "int32"), find("counts", "uint64")
        self._routes = find("route peers", "int32"), find("route slots", "int32")
        self._received = self._count, find("ids", "int32"), find("source", "int32")
        dispatch, relay, self._combine_control = (
            tuple(find(f"{phase} {name}", "uint64") for name in CONTROL)
            for phase in ("dispatch", "relay", "combine")
        )
        self._controls = dispatch, relay if plan.relays else None
        self._has_lanes = plan.low_latency and not plan.remote
        self._receiving: dict[tuple[Payload, bool], tuple[Any, ...]] = {}
        self._answering: dict[tuple[str, str, bool], tuple[Any, Any]] = {}
        self._formats: dict[tuple[int, bool], Format] = {}
        self._routing = plan.for_routing()
        self.bulk_from = plan.bulk_from
        # Where ranks share a GPU, the most blocks that may wait for a late one. More would
        # spread over every compute unit, and leave none with room for its kernels.
        self.unit_share: int | None = None

    def _waiting(self, kernel: Kernel, tiling: Tiling, rows: int, *arguments: Any) -> Launch:
        return Launch(
            kernel, tiling.warps, cdiv(rows, tiling.rows), arguments, most_blocks=self.unit_share
        )

    def _receiver(self, payload: Payload, by_mail: bool) -> tuple[Any, ...]:
        """The arguments that both halves of a dispatch take."""
        if known := self._receiving.get((payload, by_mail)):
            return known
        plan, find = self._plan, self._find

        def box(tokens: str, prefix: str) -> tuple[Any, ...]:
            scales = find(f"{prefix}scales", payload.scale_dtype) if payload.scale_dtype else None
            labels = (find(prefix + name, dtype) for name, dtype in _LABELS)
            return (find(tokens, payload.dtype), scales), *labels

        mailbox = box("mail tokens", "mail ") if by_mail else None
        if mailbox and plan.relays:
            mailbox += find("mail peers", "int32"), find("mail slots", "int32")
        is_narrow = ITEMSIZES[payload.dtype] == 1 and not payload.quantized
        shape = _format_of(payload, plan.dispatch.columns * (plan.widening if is_narrow else 1))
        # Ranks may differ in who quantised, since the same bytes arrive.
        kinds = _DTYPES.index(payload.dtype), (None, *_DTYPES).index(payload.scale_dtype)
        form = kinds[0] << 16 | kinds[1] << 8 | by_mail, payload.width, payload.scales
        state = self._count, self._counts, self._links, self._controls
        known = mailbox, box("tokens 0", ""), *state, form, plan, shape
        self._receiving[payload, by_mail] = known
        return known

    def dispatch(
        self, batch: Sequence[Any], tokens: int, payload: Payload, split: bool
    ) -> tuple[list[Launch], list[Launch]]:
        """The sending kernels, and any receiving one. `batch` is x, ids, weights, scales."""
        plan, tiling, (x, ids, weights, scales) = self._plan, self._plan.dispatch, batch
        by_mail = plan.remote or (split and plan.low_latency)
        halves = split or by_mail
        labels = ids, weights, tokens, self._replicas, self._routes
        receiver = self._receiver(payload, by_mail)
        if tokens >= self.bulk_from:
            _, inbox, *state, form, _, _ = receiver
            routing = *labels, inbox, tuple(state), form, self._routing
            widening = plan.widening if ITEMSIZES[payload.dtype] == 1 else 1
            shape = _format_of(payload, plan.bulk.columns * widening)
            moved = (x, scales), tokens, self._routes, inbox[0], plan, shape
            first = [
                self._waiting(dispatching.route, plan.route, tokens, *routing),
                _in_bulk(dispatching.send_rows, plan.bulk, tokens, shape.steps, *moved),
                Launch(dispatching.end_dispatch, 1, 1, (self._controls[0], form, plan, not halves)),
            ]
        else:
            rows = tiling.lanes * tiling.rows if self._has_lanes else tokens
            arguments = (x, scales), *labels, *receiver, not halves
            first = [self._waiting(dispatching.dispatch, tiling, rows, *arguments)]
        if not halves:
            return first, []
        rows = plan.capacity * by_mail
        return first, [self._waiting(dispatching.finish_dispatch, tiling, rows, *receiver)]

    def _format(self, columns: int, quantize: bool) -> Format:
        if (columns, quantize) not in self._formats:
            hidden = self._plan.hidden
            self._formats[columns, quantize] = (
                quantized(hidden, hidden * ITEMSIZES[self._dtype], columns)
                if quantize
                else copied(hidden, 0, columns)
            )
        return self._formats[columns, quantize]

    def _sent_as(self, answers: Answers) -> Format:
        columns = self._plan.answer.columns
        if answers.terms and answers.terms[0] is not None and self._plan.answer.warps > 1:
            # A thread holds a piece of a row for every choice.
            columns = max(1, columns // 4)
        return self._format(columns, answers.quantize)

    def _rows(self, values: str, scales: str, quantize: bool) -> tuple[Any, Any]:
        if (key := (values, scales, quantize)) not in self._answering:
            self._answering[key] = (
                (self._find(values, self._fp8), self._find(scales, "float32"))
                if quantize
                else (self._find(values, self._dtype), None)
            )
        return self._answering[key]

    def stage(self, answers: Answers, tokens: int, half: int) -> Launch:
        plan, (y, length, terms, quantize) = self._plan, answers
        target = self._rows(f"tokens {half}", f"answer scales {half}", quantize)
        rows = plan.capacity if terms else min(length, plan.capacity)
        arguments = y, (length, terms), self._received, target, plan, self._sent_as(answers)
        if tokens >= self.bulk_from:
            return _in_bulk(combining.stage, plan.answer, min(rows, _MOST_STAGED), 1, *arguments)
        return _over(combining.stage, plan.answer, rows, *arguments)

    def combine(
        self, out: Any, tokens: int, half: int, length: int, quantize: bool
    ) -> list[Launch]:
        plan, buffers = self._plan, self._rows("tokens", "answer scales", quantize)
        state = self._count, buffers, self._routes, self._combine_control
        common = self._combine_control, quantize, plan
        begin = Launch(combining.begin_combine, 1, 1, (half, length, self._count, *common))
        if tokens >= self.bulk_from:
            tiling = plan.fp8_combine if quantize else plan.bulk
            shape = self._format(tiling.columns, quantize)
            summed = out, tokens, *state[1:], tiling.rows, plan, shape
            return [
                begin,
                _in_bulk(combining.sum_rows, tiling, tokens, shape.steps, *summed),
                Launch(combining.end_combine, 1, 1, common),
            ]
        tiling = plan.fp8_combine if quantize else plan.combine
        rest = length, *state, plan, self._format(tiling.columns, quantize)
        if self.unit_share:
            # So few blocks would sum too slowly, so one block awaits the peers first.
            return [begin, _over(combining.combine, tiling, tokens, out, tokens, None, *rest)]
        return [_over(combining.combine, tiling, tokens, out, tokens, half, *rest)]

    def combine_by_mail(
        self, answers: Answers | None, out: Any, tokens: int, quantize: bool
    ) -> Launch:
        """Without `answers` it only receives, and without `out` it only sends."""
        plan = self._plan
        summed = self._format(plan.combine.columns * (plan.widening if quantize else 1), quantize)
        steps = cdiv(tokens, plan.combine.rows) * summed.steps
        sender: tuple[Any, ...] = None, None, None, None
        if answers:
            sender = answers.y, answers[1:3], self._received, self._sent_as(answers)
            steps = max(steps, cdiv(plan.capacity, plan.answer.rows))
            steps = plan.combine.lanes if self._has_lanes else steps
        mailbox = self._rows("answers", "answer scales", quantize)
        receiver = out, tokens, self._routes, summed
        arguments = *sender, mailbox, *receiver, self._combine_control, plan
        return Launch(
            combining.combine_by_mail,
            plan.combine.warps,
            steps,
            arguments,
            most_blocks=self.unit_share,
        )

    def copy_out(self, sources: Sequence[Any], copies: Sequence[Any]) -> Launch:
        """Both are the fields of a Received."""
        plan = self._plan
        tables, targets = ((*each[:4], *each[5:]) for each in (sources, copies))
        shapes = tuple(copied(each.shape[1], 0, plan.answer.columns) for each in tables)
        arguments = tables, sources[4], targets, copies[4], shapes, plan.answer.rows
        return _over(dispatching.copy_out, plan.answer, plan.capacity, *arguments)

    def count_loads(self, ids: Any, count: Any, loads: Any) -> Launch:
        plan, tiling = self._plan, self._plan.dispatch
        bins = min(next_power_of_2(plan.experts_per_rank), 4)
        # A few ids and bins for each thread.
        at_once = 32 if tiling.warps == 1 else 128 * tiling.warps
        arguments = ids, count, loads, bins, at_once, plan
        steps = cdiv(plan.experts_per_rank, bins)
        return Launch(dispatching.count_loads, tiling.warps, steps, arguments)
