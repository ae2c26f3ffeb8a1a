"""Evaluates expressions: constants are computed, and the rest become ops."""

import ast
from collections.abc import Callable, Sequence

from symtile.frontend.branches import condition_of, emit_if
from symtile.frontend.context import Context
from symtile.frontend.folding import apply_operator, implementation, members
from symtile.frontend.forms import MismatchError, Unavailable, join
from symtile.frontend.source import Function
from symtile.language.builder import Block, KernelError, Site, current
from symtile.language.casts import truth
from symtile.language.constants import is_number, rebuild, unwrap
from symtile.language.tiles import Value, describe, static_int, tensor, to_tensor

_UNSUPPORTED = {
    ast.Lambda: "a lambda; write a @symtile.jit function",
    ast.NamedExpr: "the := operator",
    ast.Dict: "a dict",
    ast.DictComp: "a dict",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Yield: "yield",
    ast.YieldFrom: "yield",
}


class Expressions:
    """The expressions of one inlined call, over its variables."""

    def __init__(
        self, context: Context, function: Function, variables: dict[str, Value], caller: Site | None
    ) -> None:
        self.context = context
        self.function = function
        self.variables = variables
        self.builder = current()
        self._caller = caller
        code = function.fn.__code__
        self._local_names = {*code.co_varnames, *code.co_cellvars}

    def inline(self, function: Function, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def site_of(self, node: ast.expr | ast.stmt) -> Site:
        return Site(self.function.file, node.lineno, node.col_offset + 1, self._caller)

    def evaluate(self, node: ast.expr) -> Value:
        """If this raises, the builder's site is left at the innermost expression."""
        self.context.step()
        outer, self.builder.site = self.builder.site, self.site_of(node)
        handler = getattr(self, f"_on_{type(node).__name__.lower()}", None)
        if handler is None:
            raise KernelError(f"a kernel cannot use {_UNSUPPORTED.get(type(node), 'this syntax')}")
        value = handler(node)
        self.builder.site = outer
        return value

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, members(value))
        elif isinstance(target, ast.Subscript):
            group = self.evaluate(target.value)
            if not isinstance(group, tuple):
                raise KernelError(
                    f"cannot assign into {describe(group)}; use sl.store, or sl.where for a tile"
                )
            changed = list(group)
            changed[static_int(self.evaluate(target.slice), "a tuple's index")] = value
            self.bind(target.value, rebuild(group, changed))
        else:
            raise KernelError("a kernel can assign only to variables and to members of tuples")

    def _unpack(self, targets: list[ast.expr], values: tuple[Value, ...]) -> None:
        for at, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
                end = len(values) - (len(targets) - at - 1)
                values = (*values[:at], values[at:end], *values[end:])
        if len(values) != len(targets):
            raise KernelError(f"cannot unpack {len(values)} values into {len(targets)} variables")
        for target, value in zip(targets, values, strict=True):
            self.bind(target.value if isinstance(target, ast.Starred) else target, value)

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        if isinstance(function, Function):
            return self.inline(function, args, kwargs)
        if function is getattr and len(args) >= 2 and hasattr(args[0], args[1]):
            return self._attribute(args[0], args[1])
        return implementation(function)(*args, **kwargs)

    def _spread(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += members(self.evaluate(node.value))
            else:
                values.append(self.evaluate(node))
        return tuple(values)

    def _on_constant(self, node: ast.Constant) -> Value:
        return node.value

    def _on_name(self, node: ast.Name) -> Value:
        if node.id not in self.variables:
            if node.id in self._local_names and node.id not in self.function.fn.__globals__:
                raise KernelError(f"'{node.id}' is used before it is set")
            return self.context.outer_variable(self.function, node.id)
        value = self.variables[node.id]
        if isinstance(value, Unavailable):
            raise KernelError(value.reason)
        return value

    def _on_attribute(self, node: ast.Attribute) -> Value:
        return self._attribute(self.evaluate(node.value), node.attr)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, tensor):
            return getattr(owner, name)
        if isinstance(owner, int | float | str | tuple) and not hasattr(owner, name):
            # Triton would hold a constexpr or a scalar here, and its kernels treat it as one.
            if name == "value":
                return owner
            if is_number(owner):
                return getattr(to_tensor(owner), name)
        return self.context.attribute(owner, name)

    def _on_subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(owner, tensor):
            return owner[index]
        if is_number(owner):
            return to_tensor(owner)[index]
        if isinstance(index, tensor):
            static_int(index, "a tuple's index")
        return unwrap(owner[index])

    def _on_slice(self, node: ast.Slice) -> Value:
        parts = (node.lower, node.upper, node.step)
        return slice(*(None if part is None else self.evaluate(part) for part in parts))

    def _on_tuple(self, node: ast.Tuple | ast.List) -> Value:
        return self._spread(node.elts)

    _on_list = _on_tuple

    def _on_listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        outer, results = self.variables, []
        self.variables = dict(outer)

        def expand(generators: list[ast.comprehension]) -> None:
            if not generators:
                results.append(self.evaluate(node.elt))
                return
            for member in members(self.evaluate(generators[0].iter)):
                self.bind(generators[0].target, member)
                if all(self.evaluate(test) for test in generators[0].ifs):
                    expand(generators[1:])

        expand(node.generators)
        self.variables = outer
        return tuple(results)

    _on_generatorexp = _on_listcomp

    def _on_joinedstr(self, node: ast.JoinedStr) -> Value:
        return "".join(self.evaluate(part) for part in node.values)

    def _on_formattedvalue(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate(node.value)
        if isinstance(value, tensor):
            raise KernelError(
                "an f-string can show only constants; pass a run-time value as an argument"
            )
        if node.conversion >= 0:
            value = str(value) if node.conversion == ord("s") else repr(value)
        return format(value, "" if node.format_spec is None else self.evaluate(node.format_spec))

    def _on_call(self, node: ast.Call) -> Value:
        function, args = self.evaluate(node.func), self._spread(node.args)
        kwargs = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise KernelError("a kernel cannot use ** in a call")
            kwargs[keyword.arg] = self.evaluate(keyword.value)
        return self.call(function, args, kwargs)

    def _on_binop(self, node: ast.BinOp) -> Value:
        return apply_operator(node.op, self.evaluate(node.left), self.evaluate(node.right))

    def _on_unaryop(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return ~truth(value) if isinstance(value, tensor) else not value
        return apply_operator(node.op, value)

    def _on_compare(self, node: ast.Compare) -> Value:
        def chain(left: Value, at: int) -> Value:
            right = self.evaluate(node.comparators[at])
            result = apply_operator(node.ops[at], left, right)
            if at + 1 == len(node.ops):
                return result
            return self._short_circuit(result, True, lambda: chain(right, at + 1))

        return chain(self.evaluate(node.left), 0)

    def _on_boolop(self, node: ast.BoolOp) -> Value:
        def chain(at: int) -> Value:
            value = self.evaluate(node.values[at])
            if at + 1 == len(node.values):
                return value
            return self._short_circuit(value, isinstance(node.op, ast.And), lambda: chain(at + 1))

        return chain(0)

    def _short_circuit(self, left: Value, is_and: bool, rest: Callable[[], Value]) -> Value:
        """A constant or a scalar guards the right side, as in Python. A tile cannot."""
        if not isinstance(left, tensor):
            return rest() if bool(left) == is_and else left
        left = truth(left)
        with self.builder.inside(Block()) as block:
            value = rest()
            right = truth(value if isinstance(value, tensor) else bool(value))
        if left.shape or not block.has_effects:
            self.builder.splice(block)
            return left & right if is_and else left | right
        values = (right, not is_and)
        return emit_if(left if is_and else ~left, (block, Block()), values, join(*values))

    def _on_ifexp(self, node: ast.IfExp) -> Value:
        condition = condition_of(self.evaluate(node.test))
        if isinstance(condition, bool):
            return self.evaluate(node.body if condition else node.orelse)
        blocks, values = (Block(), Block()), []
        for block, side in zip(blocks, (node.body, node.orelse), strict=True):
            with self.builder.inside(block):
                values.append(self.evaluate(side))
        try:
            form = join(*values)
        except MismatchError:
            raise KernelError(
                f"this expression is {describe(values[0])} if its condition holds, "
                f"but {describe(values[1])} if not"
            ) from None
        return emit_if(condition, blocks, values, form)
