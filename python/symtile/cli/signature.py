"""The arguments of a kernel, as `symtile compile --signature` describes them."""

import ast
import re
from typing import Any

from symtile.errors import UsageError
from symtile.kernel import Kernel
from symtile.language.dtypes import BY_NUMPY_NAME
from symtile.specialization import (
    Argument,
    ConstantArgument,
    Memory,
    PointerArgument,
    ScalarArgument,
    TupleArgument,
)

_DTYPES = {
    spelling: name
    for name, dtype in BY_NUMPY_NAME.items()
    for spelling in (name, dtype.name, dtype.name.replace("uint", "u").replace("int", "i"))
}
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|.""", re.DOTALL)


def _split(text: str) -> list[str]:
    """Splits at the commas outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in (items if items[-1].strip() else items[:-1])]


def _constant(text: str) -> Any:
    if text in _DTYPES:
        return BY_NUMPY_NAME[_DTYPES[text]]
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, ValueError):
        raise UsageError(f"'{text}' in the signature is neither a type nor a constant") from None


def _argument(text: str) -> Argument:
    if text.startswith("(") and text.endswith(")"):
        return TupleArgument(tuple(map(_argument, _split(text[1:-1]))))
    spelling, *marks = text.removeprefix("*").split(":")
    if spelling not in _DTYPES:
        return ConstantArgument(_constant(text))
    is_pointer = text.startswith("*")
    known = ("symmetric", "cached", "unaligned", "16") if is_pointer else ("16", "1")
    if not set(marks) <= set(known):
        raise UsageError(f"'{text}' in the signature may end only in :{', :'.join(known)}")
    if not is_pointer:
        return ScalarArgument(_DTYPES[spelling], aligned="16" in marks, is_one="1" in marks)
    memory: Memory = (
        "cached" if "cached" in marks else "symmetric" if "symmetric" in marks else "local"
    )
    return PointerArgument(_DTYPES[spelling], memory, aligned="unaligned" not in marks)


def parse_signature(kernel: Kernel, text: str) -> tuple[Argument, ...]:
    """Items are positional or `name=item`, as in a call."""
    positional, named = [], {}
    for item in _split(text):
        if match := re.fullmatch(r"(\w+)\s*=\s*(.*)", item, re.DOTALL):
            named[match[1]] = match[2]
        else:
            positional.append(item)
    parameters = kernel.signature.parameters
    try:
        given = kernel.signature.bind(*positional, **named).arguments
    except TypeError as error:
        raise UsageError(
            f"--signature does not fit {kernel.__name__}({', '.join(parameters)}): {error}. "
            'An example is --signature "*fp32, i32, BLOCK=1024"'
        ) from None
    arguments: list[Argument] = []
    for name, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise UsageError(f"'{kernel.__name__}' takes *{name}, so it cannot be launched")
        if name not in given:
            arguments.append(ConstantArgument(parameter.default))
        elif name in kernel.constexprs:
            arguments.append(ConstantArgument(_constant(given[name])))
        else:
            arguments.append(_argument(given[name]))
    return tuple(arguments)
