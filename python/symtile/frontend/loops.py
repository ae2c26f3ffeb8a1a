"""Loops that run on the device, and the variables that they carry."""

import ast
from collections.abc import Callable

from symtile.frontend.forms import (
    MismatchError,
    Unavailable,
    assemble,
    block_arguments,
    flatten,
    form_of,
    is_group,
    join,
    same,
)
from symtile.language.builder import Block, KernelError, current
from symtile.language.constants import is_number, rebuild
from symtile.language.ranges import Counter
from symtile.language.tiles import Value, describe, placeholder, tensor, to_tensor

Variables = dict[str, Value]

_MAX_ATTEMPTS = 16


def _assigned_names(loop: ast.AST) -> list[str]:
    names = []
    for node in ast.walk(loop):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, ast.Subscript):
                node = node.value
            if isinstance(node, ast.Name):
                names.append(node.id)
    return list(dict.fromkeys(names))


def _widened(initial: Value, form: Value, result: Value) -> Value:
    """The form that also holds what the body left. A number takes the type that it is given."""
    if is_group(form) and is_group(result) and len(form) == len(result):
        return rebuild(form, list(map(_widened, initial, form, result)))
    if is_number(initial):
        return form_of(join(initial, result), numbers=True)
    return join(form, result)


class Loop:
    """Emits a loop, tracing its body again until each variable has one type throughout."""

    def __init__(self, node: ast.For | ast.While, variables: Variables) -> None:
        self._line = node.lineno
        self._before = dict(variables)
        self._assigned = _assigned_names(node)
        self._forms = {
            name: form_of(variables[name], numbers=True)
            for name in self._assigned
            if name in variables and not isinstance(variables[name], Unavailable)
        }
        self._unchanged: set[str] = set()

    def _form(self) -> tuple[Value, ...]:
        return tuple(self._forms.values())

    def _carried(self, variables: Variables) -> list[tensor]:
        return flatten(tuple(variables[name] for name in self._forms), self._form())

    def _enter(self) -> tuple[Variables, list[tensor]]:
        values, arguments = block_arguments(self._form())
        return self._before | dict(zip(self._forms, values, strict=True)), arguments

    def _unavailable(self, name: str, initial: Value, result: Value) -> Unavailable:
        if isinstance(result, Unavailable):
            return result
        return Unavailable(
            f"'{name}' is {describe(initial)} before the loop at line {self._line}, but "
            f"{describe(result)} after its body; a variable must keep its type in a loop"
        )

    def _settled(self, entered: Variables, left: Variables) -> bool:
        settled = True
        self._unchanged = {name for name in self._forms if left[name] is entered[name]}
        for name, form in list(self._forms.items()):
            initial, result = self._before[name], left[name]
            try:
                self._forms[name] = _widened(initial, form, result)
            except MismatchError:
                del self._forms[name]
                self._before[name] = self._unavailable(name, initial, result)
            settled = settled and name in self._forms and same(self._forms[name], form)
        return settled

    def _body(self, trace: Callable[[Variables], Variables], leading: list[tensor]) -> Block:
        builder = current()
        site, printed = builder.site, len(builder.static_output)
        for _ in range(_MAX_ATTEMPTS + len(self._forms)):
            del builder.static_output[printed:]
            entered, arguments = self._enter()
            with builder.inside(Block(leading + arguments)) as block:
                left = trace(dict(entered))
                builder.site = site
                if self._settled(entered, left):
                    builder.emit("scf.yield", self._carried(left))
                    return block
        raise KernelError("the types of this loop's variables change with every iteration")

    def _finish(
        self, name: str, leading: list[tensor], regions: list[Block], attributes: str = ""
    ) -> Variables:
        initial = self._carried(self._before)
        types = [part.ir_type for part in initial]
        handles = current().emit(
            name, leading + initial, types, regions=regions, attributes=attributes
        )
        results = dict(zip(self._forms, assemble(self._form(), iter(handles)), strict=True))
        after = dict(self._before)
        for variable in self._assigned:
            if variable in results and variable not in self._unchanged:
                after[variable] = results[variable]
            elif variable not in after:
                after[variable] = Unavailable(
                    f"'{variable}' is set only inside the loop at line {self._line}, which may "
                    "not run; give it a value before the loop"
                )
        return after

    def emit_for(
        self, counter: Counter, stages: int, body: Callable[[Variables, tensor], Variables]
    ) -> Variables:
        """Returns the variables after the loop."""
        count = placeholder(counter.operands[0].dtype)
        block = self._body(lambda variables: body(variables, counter.variable(count)), [count])
        attributes = f"symtile.num_stages = {stages} : i32" if stages else ""
        return self._finish("scf.for", counter.operands, [block], attributes)

    def emit_while(
        self, test: Callable[[Variables], bool | tensor], body: Callable[[Variables], Variables]
    ) -> Variables:
        """Returns the variables after the loop."""
        builder = current()
        site = builder.site
        block = self._body(body, [])
        entered, arguments = self._enter()
        with builder.inside(Block(arguments)) as head:
            condition = test(entered)
            builder.site = site
            if condition is True:
                raise KernelError("this loop never ends: its condition is always true")
            builder.emit("scf.condition", [to_tensor(condition), *arguments])
        return self._finish("scf.while", [], [head, block])
