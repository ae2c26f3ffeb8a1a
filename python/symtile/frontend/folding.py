"""Python's operators and built-in functions, on constants and on run-time values."""

import ast
import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import symtile.language as sl
from symtile import arithmetic
from symtile.frontend.source import ConstexprFunction
from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.constants import Typed, constexpr, typed, untyped, unwrap
from symtile.language.tiles import Value, describe, tensor

MAX_UNROLL = 1 << 14
_MAX_CONSTANT_BITS = 1 << 16

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda member, group: member in group,
    ast.NotIn: lambda member, group: member not in group,
}


def _refuse_huge(op: ast.AST, a: Value, b: Value) -> None:
    """Keeps an expression of constants from taking all of the machine's time or memory."""
    size = 0
    if isinstance(a, int) and isinstance(b, int):
        if isinstance(op, ast.Pow):
            size = (a.bit_length() - 1) * b
        elif isinstance(op, ast.LShift):
            size = b
        elif isinstance(op, ast.Mult):
            size = a.bit_length() + b.bit_length()
    elif isinstance(op, ast.Mult):
        for group, count in ((a, b), (b, a)):
            if isinstance(group, tuple | str) and isinstance(count, int):
                size = len(group) * count
    if size > _MAX_CONSTANT_BITS:
        raise KernelError("this constant is too large")


def apply_operator(op: ast.AST, *operands: Value) -> Value:
    if any(isinstance(operand, tensor) for operand in operands):
        if isinstance(op, ast.Pow):
            raise KernelError("** works only on constants; multiply, or use sl.exp2 and sl.log2")
        if isinstance(op, ast.MatMult):
            raise KernelError("@ is not defined for tiles; use sl.dot")
        if isinstance(op, ast.Eq | ast.NotEq) and any(each is None for each in operands):
            return isinstance(op, ast.NotEq)
        return OPERATORS[type(op)](*operands)
    if len(operands) == 2:
        _refuse_huge(op, *operands)
    result = OPERATORS[type(op)](*operands)
    return typed(result) if any(isinstance(each, Typed) for each in operands) else result


def members(group: Value) -> tuple[Value, ...]:
    """What an unrolled loop, a comprehension or an unpacking runs over."""
    if not isinstance(group, tensor | tuple | str | range | sl.range | sl.static_range):
        raise KernelError(f"{describe(group)} cannot be unpacked or iterated")
    items = tuple(itertools.islice(group, MAX_UNROLL + 1))
    if len(items) > MAX_UNROLL:
        raise KernelError(f"cannot unroll more than {MAX_UNROLL} steps; loop over range instead")
    return items


def _extremum(of_constants: Callable[..., Any], of_tensors: Callable[..., Any]) -> Any:
    def function(*values: Value, **options: Value) -> Value:
        values = members(values[0]) if len(values) == 1 else values
        if not any(isinstance(value, tensor) for value in values):
            return of_constants(values)
        return functools.reduce(functools.partial(of_tensors, **options), values)

    return function


def _conversion(python_type: type) -> Callable[..., Value]:
    def function(*arguments: Value) -> Value:
        if any(isinstance(argument, tensor) for argument in arguments):
            raise KernelError(
                f"{python_type.__name__}() works only on constants; convert with .to(dtype)"
            )
        return python_type(*arguments)

    return function


def _print(*values: Value, hex: bool = False) -> None:
    prefix = values[:1] if values and isinstance(values[0], str) else ()
    sl.device_print("".join(prefix), *values[len(prefix) :], hex=hex)


def _isinstance(value: Value, kinds: Value) -> bool:
    if any(kind is constexpr for kind in (kinds if isinstance(kinds, tuple) else (kinds,))):
        if not isinstance(value, tensor):
            return True
    return isinstance(value, kinds)


_BUILTINS: dict[Any, Callable[..., Any]] = {
    range: sl.range,
    print: _print,
    min: _extremum(min, sl.minimum),
    max: _extremum(max, sl.maximum),
    abs: lambda value: sl.abs(value) if isinstance(value, tensor) else abs(value),
    sum: lambda group, start=0: functools.reduce(operator.add, members(group), start),
    divmod: lambda a, b: (a // b, a % b),
    pow: lambda a, b: apply_operator(ast.Pow(), a, b),
    tuple: lambda group=(): members(group),
    list: lambda group=(): members(group),
    reversed: lambda group: members(group)[::-1],
    enumerate: lambda group, start=0: tuple(enumerate(members(group), start)),
    zip: lambda *groups, strict=False: tuple(zip(*map(members, groups), strict=strict)),
    isinstance: _isinstance,
    constexpr: untyped,
    arithmetic.cdiv: sl.cdiv,
    arithmetic.next_power_of_2: arithmetic.next_power_of_2,
    **{each: _conversion(each) for each in (int, float, bool)},
    **{each: each for each in (len, str, round, all, any, getattr, hasattr)},
}


def _run_on_host(function: ConstexprFunction, /, *args: Value, **kwargs: Value) -> Value:
    named = {name: untyped(value) for name, value in kwargs.items()}
    try:
        return unwrap(function(*map(untyped, args), **named))
    except KernelError:
        raise
    except Exception as error:
        raise KernelError(f"{function.fn.__name__} raised {error!r}") from error


def implementation(function: Value) -> Callable[..., Any]:
    """What a call of something other than a @jit function runs while compiling."""
    if isinstance(function, tensor) or not callable(function):
        raise KernelError(f"{describe(function)} cannot be called")
    if isinstance(function, ConstexprFunction):
        return functools.partial(_run_on_host, function)
    if function.__hash__ is not None and function in _BUILTINS:
        return _BUILTINS[function]
    owner = getattr(function, "__self__", None)
    allowed: Callable[..., Any] = function
    if (
        (getattr(function, "__module__", None) or "").startswith("symtile.language.")
        or isinstance(owner, dtypes.dtype | str | int | float | tuple)
        or owner is math
        or (isinstance(function, type) and hasattr(function, "_fields"))
    ):
        return allowed
    name = getattr(function, "__name__", type(function).__name__)
    if getattr(builtins, name, None) is function:
        raise KernelError(f"Python's {name}() is not available in a kernel")
    raise KernelError(
        f"'{name}' is a plain Python function; a kernel can call only @symtile.jit functions, "
        "@symtile.constexpr_function functions and symtile.language"
    )
