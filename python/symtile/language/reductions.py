"""Reductions and scans."""

import operator
from collections.abc import Callable, Sequence

from symtile.language import dtypes
from symtile.language.builder import Block, KernelError, current
from symtile.language.casts import convert
from symtile.language.constants import is_number
from symtile.language.dtypes import bfloat16, float32, int32
from symtile.language.math import exp
from symtile.language.operators import extremum, select
from symtile.language.promotion import at_least_float32, computable
from symtile.language.shapes import arange, checked_axis, common_shape, ravel, reshaped, stretch
from symtile.language.tiles import (
    Value,
    checked_dtype,
    describe,
    integral,
    method,
    numeric,
    placeholder,
    tensor,
)

Combiner = Callable[..., Value]


def _combiner_region(sources: Sequence[tensor], combine: Combiner) -> Block:
    builder = current()
    if builder.in_combiner:
        raise KernelError("a combine function may only do arithmetic on scalars")
    arguments = [placeholder(source.dtype) for source in (*sources, *sources)]
    with builder.inside(Block(arguments)) as block:
        builder.in_combiner = True
        result = combine(*arguments)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(sources):
            raise KernelError(
                f"the combine function must return {len(sources)} values, not {len(results)}"
            )
        for value, source in zip(results, sources, strict=True):
            if not is_number(value) and not (
                isinstance(value, tensor) and value.dtype == source.dtype
            ):
                raise KernelError(
                    f"the combine function must return {source.dtype}, not {describe(value)}"
                )
        pairs = zip(results, sources, strict=True)
        builder.emit("symtile.yield", [convert(value, source.dtype) for value, source in pairs])
        builder.in_combiner = False
    return block


def _fold(
    name: str, sources: Sequence[tensor], properties: str, shape: dtypes.Shape, combine: Combiner
) -> list[tensor]:
    region = _combiner_region(sources, combine)
    types = [dtypes.ir_type_of(source.dtype, shape) for source in sources]
    handles = current().emit(name, sources, types, properties, [region])
    return [tensor(name, each.dtype, shape) for name, each in zip(handles, sources, strict=True)]


def _reduce(
    sources: Sequence[tensor], axis: Value, combine: Combiner, keep_dims: bool
) -> list[tensor]:
    shape = sources[0].shape
    if axis is None:
        sources, along, kept = [ravel(source) for source in sources], 0, (1,) * len(shape)
        remaining: dtypes.Shape = ()
    else:
        along = checked_axis(axis, len(shape))
        kept = (*shape[:along], 1, *shape[along + 1 :])
        remaining = shape[:along] + shape[along + 1 :]
    results = _fold("symtile.reduce", sources, f"axis = {along} : i32", remaining, combine)
    return [reshaped(result, kept) for result in results] if keep_dims else results


def _scan(sources: Sequence[tensor], axis: Value, combine: Combiner, reverse: bool) -> list[tensor]:
    shape = sources[0].shape
    properties = f"axis = {checked_axis(axis, len(shape))} : i32" + (", reverse" if reverse else "")
    return _fold("symtile.scan", sources, properties, shape, combine)


def _sources(input: Value) -> list[tensor]:
    given = input if isinstance(input, tuple) else (input,)
    if not given:
        raise KernelError("there is nothing to combine in an empty tuple")
    shape = common_shape(*given)
    return [stretch(numeric(value, "what is combined"), shape) for value in given]


def _calling(function: Value) -> Combiner:
    return lambda *arguments: current().call(function, arguments)


@method
def reduce(input: Value, axis: Value, combine_fn: Value, keep_dims: bool = False) -> Value:
    """Combines a tile, or a tuple of tiles, along an axis; along all if that is None.

    `combine_fn` is an associative and commutative @jit function of scalars.
    """
    results = _reduce(_sources(input), axis, _calling(combine_fn), keep_dims)
    return tuple(results) if isinstance(input, tuple) else results[0]


@method
def associative_scan(input: Value, axis: Value, combine_fn: Value, reverse: bool = False) -> Value:
    """The inclusive prefix combinations of a tile, or a tuple of tiles, along an axis."""
    results = _scan(_sources(input), axis, _calling(combine_fn), reverse)
    return tuple(results) if isinstance(input, tuple) else results[0]


def _accumulator(input: Value, dtype: Value) -> tuple[tensor, dtypes.dtype]:
    """The input in the type to add in, and the type of the result."""
    value = numeric(input, "the input")
    result = computable(value.dtype)
    if dtype is not None:
        result = checked_dtype(dtype)
        value = convert(value, result)
    elif result.is_int() and result.int_bitwidth < 32:
        result = dtypes.integer_type(32, result.is_int_signed())
    return convert(value, at_least_float32(result) if result.is_floating() else result), result


@method
def sum(input: Value, axis: Value = None, keep_dims: bool = False, dtype: Value = None) -> tensor:
    """The sum along an axis, or of all elements. It is accumulated in at least 32 bits."""
    value, result = _accumulator(input, dtype)
    return convert(_reduce([value], axis, operator.add, keep_dims)[0], result)


@method
def xor_sum(input: Value, axis: Value = None, keep_dims: bool = False) -> tensor:
    """The exclusive or of integers along an axis."""
    return _reduce([integral(input, "xor_sum's input")], axis, operator.xor, keep_dims)[0]


@method
def reduce_or(input: Value, axis: Value = None, keep_dims: bool = False) -> tensor:
    """The bitwise or of integers along an axis."""
    return _reduce([integral(input, "reduce_or's input")], axis, operator.or_, keep_dims)[0]


@method
def cumsum(input: Value, axis: Value = 0, reverse: bool = False, dtype: Value = None) -> tensor:
    """The inclusive prefix sums along an axis."""
    value, result = _accumulator(input, dtype)
    if dtype is None and result == bfloat16:
        result = float32
    return convert(_scan([value], axis, operator.add, reverse)[0], result)


@method
def cumprod(input: Value, axis: Value = 0, reverse: bool = False) -> tensor:
    """The inclusive prefix products along an axis."""
    value = numeric(input, "the input")
    value = convert(value, float32 if value.dtype == bfloat16 else computable(value.dtype))
    return _scan([value], axis, operator.mul, reverse)[0]


def _extreme(which: str, input: Value, axis: Value, keep_dims: bool) -> tensor:
    value = numeric(input, "the input")
    if value.dtype.primitive_bitwidth < 32:
        value = convert(value, float32 if value.dtype.is_floating() else int32)
    return _reduce([value], axis, lambda a, b: extremum(which, a, b), keep_dims)[0]


def _extreme_and_index(
    which: str, input: Value, axis: Value, keep_dims: bool
) -> tuple[tensor, tensor]:
    value = numeric(input, "the input")
    value = convert(value, float32 if value.dtype == bfloat16 else computable(value.dtype))
    if axis is None:
        indices = reshaped(arange(0, value.numel), value.shape)
    else:
        along = checked_axis(axis, len(value.shape))
        sides = tuple(side if at == along else 1 for at, side in enumerate(value.shape))
        indices = stretch(reshaped(arange(0, value.shape[along]), sides), value.shape)

    def combine(a: tensor, i: tensor, b: tensor, j: tensor) -> tuple[tensor, tensor]:
        better, tied = (a > b if which == "max" else a < b), a == b
        if a.dtype.is_floating():
            # A NaN loses to every number and ties with another NaN.
            a_nan, b_nan = operator.ne(a, a), operator.ne(b, b)
            better, tied = better | (b_nan & ~a_nan), tied | (a_nan & b_nan)
        first = better | (tied & (i < j))
        return select(first, a, b), select(first, i, j)

    best, index = _reduce([value, indices], axis, combine, keep_dims)
    return best, index


@method
def max(
    input: Value,
    axis: Value = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Value:
    """The largest element that is not NaN, and if asked for, its first index."""
    return (_extreme_and_index if return_indices else _extreme)("max", input, axis, keep_dims)


@method
def min(
    input: Value,
    axis: Value = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Value:
    """The smallest element that is not NaN, and if asked for, its first index."""
    return (_extreme_and_index if return_indices else _extreme)("min", input, axis, keep_dims)


@method
def argmax(
    input: Value, axis: Value = None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The first index of the largest element that is not NaN."""
    return _extreme_and_index("max", input, axis, keep_dims)[1]


@method
def argmin(
    input: Value, axis: Value = None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The first index of the smallest element that is not NaN."""
    return _extreme_and_index("min", input, axis, keep_dims)[1]


@method
def softmax(
    x: Value, dim: Value = None, keep_dims: bool = False, ieee_rounding: bool = False
) -> tensor:
    """The softmax along `dim`, or the first axis, in at least float32. It has x's shape."""
    axis = 0 if dim is None else dim
    powers = exp(x - max(x, axis, keep_dims=True))
    return powers / sum(powers, axis, keep_dims=True)
