"""Random index expressions and masks, run as a kernel and as NumPy.

The compiler widens accesses where it can prove that offsets are contiguous and aligned and that
the mask is constant, so a wrong proof shows as a wrong element.
"""

import random
import runpy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

SIZE = 1 << 13
CASES_PER_KERNEL = 6
SCALARS = {"aligned": 48, "odd": 37, "one": 1, "negative": -32}


class Generator:
    """Expressions over the coordinates `i` and `j`, favouring those that are nearly contiguous."""

    def __init__(self, seed):
        self.choose = random.Random(seed).choice

    def scalar(self):
        return self.choose(
            [*SCALARS, "aligned", "block * 64", "1", "2", "4", "6", "16", "-8", "64"]
        )

    def divisor(self):
        return self.choose(["2", "3", "4", "8", "16", "24", "64", "-4", "aligned", "negative"])

    def index(self, depth):
        if depth == 0:
            return self.choose(["j", "j", "j", "i", "(i * 64 + j)", "(i * aligned + j)"])
        a, b, s = self.index(depth - 1), self.index(self.choose(range(depth))), self.scalar()
        bits = self.choose(["1", "3", "4", "7", "8", "15", "-4", "-16"])
        forms = [f"{a} + {s}"] * 4 + [f"{a} - {s}", f"{s} - {a}", f"{a} * {s}", f"{a} + {b}"]
        forms += [f"{a} - {b}", f"{a} + i * {s}", f"{a} + {b} // 16 * {s}"]
        forms += [f"{a} {op} {self.divisor()}" for op in ("//", "%", "%")]
        forms += [f"{a} {op} {bits}" for op in "&|^"] + [f"{a} << 1", f"{a} >> 2"]
        forms += [f"minimum({a}, {s})", f"maximum({a}, {b})", f"where({self.mask(0)}, {a}, {b})"]
        forms += [f"convert({a}, '{self.choose(['int8', 'uint8', 'int64'])}')"]
        return f"({self.choose(forms)})"

    def mask(self, depth):
        compare = self.choose(["<", "<", "<=", ">", ">=", "==", "!="])
        sides = [self.index(depth), self.choose([self.scalar()] * 3 + [self.index(0)])]
        test = f"({f' {compare} '.join(sides[:: self.choose([1, -1])])})"
        if depth == 0:
            return test
        return self.choose([test, test, f"~{test}", f"({test} & {self.mask(0)})"])


TEMPLATE = """
import symtile as st
import symtile.language as sl
from symtile.language import maximum, minimum, where

@st.jit
def convert(x, name):
    return x.to(getattr(sl, name)).to(sl.int32)

@st.jit
def kernel(source, loaded, stored, aligned, odd, one, negative):
    block = sl.program_id(0) + 1
    i, j = sl.arange(0, {rows})[:, None], sl.arange(0, {columns})[None, :]
    position = i * {columns} + j
"""
CASE = """
    at, mask = sl.broadcast({index}, position)[0], {mask}
    values = sl.load(source + {middle} + at, mask=mask)
    sl.store(loaded + {number} * position.numel + position, values)
    sl.store(stored + {number} * {size} + {middle} + at, values, mask=mask)
"""


def evaluate(expression, shape):
    i, j = np.indices(shape)
    names = {"i": i, "j": j, "block": 1, **SCALARS}
    names |= {"minimum": np.minimum, "maximum": np.maximum, "where": np.where}
    names["convert"] = lambda x, name: x.astype(name).astype("int64")
    return np.broadcast_to(eval(expression, names), shape)


@pytest.mark.parametrize("seed", range(20))
def test_random_indices_and_masks(run, tmp_path, seed):
    generator = Generator(seed)
    shape = generator.choose([(1, 512), (4, 64), (16, 16), (8, 128)])
    dtype = generator.choose(["uint8", "int16", "int32"])
    text, cases = TEMPLATE.format(rows=shape[0], columns=shape[1]), []
    while len(cases) < CASES_PER_KERNEL:
        index = generator.index(generator.choose([1, 2, 2, 3]))
        mask = generator.choose(["True", generator.mask(0), generator.mask(1)])
        at, chosen = evaluate(index, shape) + SIZE // 2, evaluate(mask, shape)
        if chosen.any() and at.min() >= 0 and at.max() < SIZE:
            text += CASE.format(
                index=index, mask=mask, number=len(cases), size=SIZE, middle=SIZE // 2
            )
            cases.append((f"{index} if {mask}", at, chosen))
    (tmp_path / "generated.py").write_text(text)
    kernel = runpy.run_path(str(tmp_path / "generated.py"))["kernel"]

    source = np.random.default_rng(seed).integers(1, 250, SIZE).astype(dtype)
    loaded, stored = np.zeros((len(cases), *shape), dtype), np.zeros((len(cases), SIZE), dtype)
    run(kernel, source, loaded, stored, *SCALARS.values(), num_warps=generator.choose([1, 1, 2]))
    for number, (description, at, chosen) in enumerate(cases):
        assert_array_equal(loaded[number], source[at] * chosen, err_msg=description)
        expected = source * np.isin(np.arange(SIZE), at[chosen])
        assert_array_equal(stored[number], expected, err_msg=description)
