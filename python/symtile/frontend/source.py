"""A Python function that is written in the language."""

import ast
import inspect
import threading
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import FunctionType
from typing import Any

from symtile.errors import CompileError

# Python's parser keeps its recursion depth in state that threads share.
_parsing = threading.Lock()


class Function:
    """A function and its source, as that was when it was defined."""

    def __init__(self, fn: FunctionType) -> None:
        self.fn = fn
        self.file = fn.__code__.co_filename
        self.signature = inspect.signature(fn)
        self.constexprs = frozenset(
            name
            for name, parameter in self.signature.parameters.items()
            if names_constexpr(parameter.annotation)
        )
        try:
            self.lines, self._start = inspect.findsource(fn)
        except OSError:
            self.lines, self._start = [], 0

    @cached_property
    def syntax(self) -> ast.FunctionDef:
        """The definition, with the file's line and column numbers."""
        name = self.fn.__code__.co_name
        text = "".join(inspect.getblock(self.lines[self._start :])) if self.lines else ""
        indented = text[:1].isspace()
        header = "\n" * (self._start - 1) + "if 1:\n" if indented else "\n" * self._start
        try:
            with _parsing:
                nodes = ast.parse(header + text).body
        except SyntaxError:
            nodes = []
        if nodes and isinstance(nodes[0], ast.If):
            nodes = nodes[0].body
        if not nodes or not isinstance(nodes[0], ast.FunctionDef) or nodes[0].name != name:
            raise CompileError(
                f"cannot read the source of '{name}' in {self.file}: "
                "a @symtile.jit function is written with def, in a file or a notebook"
            )
        return nodes[0]


class ConstexprFunction:
    """Plain Python that a kernel may call on constants, while it is compiled."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        update_wrapper(self, fn, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


def names_constexpr(annotation: object) -> bool:
    """Whether an annotation, evaluated or left as text, is `constexpr`."""
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return name.strip("'\"").rpartition(".")[2] == "constexpr"
