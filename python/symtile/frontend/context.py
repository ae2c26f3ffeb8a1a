"""What one compilation shares between all of the functions that it inlines."""

import builtins
import gc
from collections.abc import Callable, Sequence
from types import MappingProxyType, ModuleType
from typing import Any

from symtile.frontend.source import Function
from symtile.language.builder import KernelError
from symtile.language.constants import unwrap
from symtile.language.tiles import Value

Watch = Callable[[Any, str, Any], None]
"""Told of each outside variable that is read: its namespace or cell, its name and its value."""

_MAX_STEPS = 2_000_000


def _imported(name: str, value: Any) -> Value:
    """Refuses what could change behind a compiled kernel's back."""
    value_type = type(value)
    mutable = isinstance(value, list | dict | set | bytearray)
    if mutable or (hasattr(value_type, "__dlpack__") and getattr(value, "ndim", None) != 0):
        raise KernelError(
            f"'{name}' is a mutable {value_type.__name__} from outside the kernel; "
            "make it a tuple, or pass it as an argument"
        )
    return unwrap(value)


class Context:
    def __init__(self, watch: Watch | None) -> None:
        self._watch = watch
        self._watched: set[tuple[int, str]] = set()
        self._steps = 0
        self.depth = 0
        self.sources: dict[str, Sequence[str]] = {}

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise KernelError("the kernel is too large once it is inlined and unrolled")

    def _read(self, holder: Any, name: str, value: Any) -> Value:
        if self._watch is not None and (id(holder), name) not in self._watched:
            self._watched.add((id(holder), name))
            self._watch(holder, name, value)
        return _imported(name, value)

    def outer_variable(self, function: Function, name: str) -> Value:
        """A closure variable, a global or a builtin."""
        fn = function.fn
        if fn.__closure__ is not None and name in fn.__code__.co_freevars:
            cell = fn.__closure__[fn.__code__.co_freevars.index(name)]
            try:
                contents = cell.cell_contents
            except ValueError:
                raise KernelError(f"'{name}' has no value yet") from None
            return self._read(cell, name, contents)
        if name in fn.__globals__:
            return self._read(fn.__globals__, name, fn.__globals__[name])
        if hasattr(builtins, name):
            return getattr(builtins, name)
        raise KernelError(f"name '{name}' is not defined")

    def attribute(self, owner: Any, name: str) -> Value:
        """An attribute of a module, a class or a plain object."""
        value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            module = owner.__name__
        else:
            module = (owner if isinstance(owner, type) else type(owner)).__module__
        if module in ("symtile", "math", "builtins") or module.startswith("symtile.language"):
            return unwrap(value)
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        for holder in (owner, *classes):
            namespace = getattr(holder, "__dict__", {})
            if name in namespace and namespace[name] is value:
                if isinstance(namespace, MappingProxyType):
                    # A class shows only a view of its dict, and a launch checks the dict itself.
                    (namespace,) = gc.get_referents(namespace)
                return self._read(namespace, name, value)
        return _imported(name, value)
