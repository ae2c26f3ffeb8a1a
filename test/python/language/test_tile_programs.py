"""Random chains of shape operations, run as a kernel and as NumPy.

Each step asks for another distribution of a tile over threads, so these exercise the choice of
layouts and the conversions between them.
"""

import math
import random
import runpy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

SIZE = 1024
STEPS = 10

HEADER = """
import symtile as st
import symtile.language as sl

@st.jit
def kernel(source, out, n):
"""


class NumPyLanguage:
    """What the generated programs use of the language, with pointers as indices into `memory`."""

    arange, where, maximum = map(staticmethod, (np.arange, np.where, np.maximum))
    take, ravel = map(staticmethod, (np.take, np.ravel))

    def __init__(self, memory):
        self.memory = memory

    def load(self, at):
        return self.memory[at]

    def store(self, at, values):
        self.memory[at] = values

    def sum(self, x, axis, keep_dims):
        return np.sum(x, axis, keepdims=keep_dims)

    def max(self, x, axis, keep_dims):
        return np.max(x, axis, keepdims=keep_dims)

    def cumsum(self, x, axis):
        return np.cumsum(x, axis)


class Program:
    def __init__(self, seed):
        self.choose = random.Random(seed).choice
        self.lines, self.shapes = [], []
        for _ in range(2):
            self.define(*self.loaded(self.split(self.choose([16, 128, 512, SIZE]))))
        while len(self.shapes) < STEPS:
            self.step()
        for number in (self.choose(range(STEPS - 2)), STEPS - 2, STEPS - 1):
            at = f"sl.arange(0, {math.prod(self.shapes[number])})"
            self.lines.append(f"sl.store(out + {number * SIZE} + {at}, sl.ravel(x{number}))")

    def split(self, size):
        sides = [1] * self.choose([1, 2, 2, 3])
        for _ in range(size.bit_length() - 1):
            sides[self.choose(range(len(sides)))] *= 2
        return tuple(sides)

    def loaded(self, shape):
        """A tile whose elements are adjacent in memory along any one axis."""
        size, axis = math.prod(shape), self.choose(range(len(shape)))
        inner = math.prod(shape[axis + 1 :])
        at = f"sl.arange(0, {size}).reshape({shape})"
        if self.choose([True, False]):
            at = f"({at} // {inner} + {at} % {inner} * {size // inner})"
        return f"sl.load(source + {at})", shape

    def define(self, expression, shape):
        self.lines.append(f"x{len(self.shapes)} = {expression}")
        self.shapes.append(shape)

    def step(self):
        last = len(self.shapes) - 1
        number, other = self.choose([last, last, last - 1]), self.choose(range(last))
        x, y, shape, new = f"x{number}", f"x{other}", self.shapes[number], f"x{last + 1}"
        size, axis = math.prod(shape), self.choose(range(len(shape)))
        without = shape[:axis] + shape[axis + 1 :]
        kind = self.choose(
            ["reshape", "reduce", "centre", "scan", "take", "outer", "mix", "gather", "loop", "if"]
        )
        if kind == "reshape":
            shape = self.split(size)
            self.define(f"{x}.reshape({shape})", shape)
        elif kind == "reduce" and without:
            self.define(f"sl.sum({x}, {axis}, False) % 101", without)
        elif kind == "centre":
            self.define(f"{x} - sl.max({x}, {axis}, keep_dims=True)", shape)
        elif kind == "scan":
            self.define(f"sl.cumsum({x}, {axis}) % 101", shape)
        elif kind == "take" and without:
            self.define(f"sl.take({x}, {self.choose(range(shape[axis]))}, {axis})", without)
        elif kind == "outer" and size <= SIZE // 8 and len(shape) < 3:
            column = (*shape[:axis], 1, *shape[axis:])
            sides = tuple(8 if at == axis else 1 for at in range(len(column)))
            expression = f"{x}.reshape({column}) + {self.loaded(sides)[0]}"
            self.define(expression, np.broadcast_shapes(column, sides))
        elif kind == "mix" and math.prod(self.shapes[other]) == size:
            self.define(f"sl.where({y}.reshape({shape}) % 2 == 0, {x}, -{x})", shape)
        elif kind == "mix":
            self.define(f"sl.maximum({x}, {self.loaded(shape)[0]})", shape)
        elif kind == "gather":
            self.define(f"sl.load(source + {x} % {SIZE})", shape)
        elif kind == "loop":
            self.define(x, shape)
            update = f"({new} + sl.sum({new}, {axis}, True) + {self.loaded(shape)[0]} + i) % 101"
            self.lines += ["for i in range(n):", f"    {new} = {update}"]
        elif kind == "if":
            self.define(x, shape)
            condition = f"sl.sum({y}, None, False) % 2 == 0"
            self.lines += [f"if {condition}:", f"    {new} = {self.loaded(shape)[0]}"]


@pytest.mark.parametrize("seed", range(16))
def test_random_program(run, tmp_path, seed):
    program = Program(seed)
    text = HEADER + "".join(f"    {line}\n" for line in program.lines)
    (tmp_path / "generated.py").write_text(text)
    kernel = runpy.run_path(str(tmp_path / "generated.py"))["kernel"]
    source = np.random.default_rng(seed).integers(0, 100, SIZE, program.choose(["int32", "int64"]))
    out = np.zeros((STEPS, SIZE), "int32")
    run(kernel, source, out, 3, num_warps=program.choose([1, 2, 4, 8]))

    reference = NumPyLanguage(np.concatenate([source, np.zeros(out.size, "int64")]))
    exec("\n".join(program.lines), {"sl": reference, "source": 0, "out": SIZE, "n": 3})
    assert_array_equal(out.ravel(), reference.memory[SIZE:], err_msg=text)
