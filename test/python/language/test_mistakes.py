"""A mistake gets a CompileError that names its cause and shows its line."""

import runpy
import textwrap

import numpy as np
import pytest

import symtile as st
import symtile.language as sl
from symtile.specialization import PointerArgument

PROGRAM = """\
import numpy as np
import symtile as st
import symtile.language as sl

TABLE = [1, 2]

def plain(x):
    return x

@st.jit
def sized(N: sl.constexpr):
    return N

@st.jit
def kernel(p, heap, words, cached, n):
    at = sl.arange(0, 8)
{body}
"""

# The line that the error must show is the last one, or the one that ends in #.
MISTAKES = {
    "sl.arange(0, 100)": "power of two, not 100",
    "sl.arange(0, n)": "must be known at compile time",
    "sl.zeros((3, 4), sl.float32)": "power of two, not 3",
    "sl.zeros((2048, 1024), sl.float32)": "limit of 1048576 elements",
    "sl.arange(0, 2048)[:, None] + sl.arange(0, 1024)": "limit of 1048576 elements",
    "sl.zeros((4,), np.float32)": "expected a dtype",
    "at + sl.arange(0, 4)": "shapes [8] and [4] do not broadcast",
    "at.reshape(4, 4)": "cannot reshape [8] to [4, 4]",
    "at[0]": "indexed only with None",
    "at[0] = 1": "cannot assign into a tile",
    "sl.sum(at, 1)": "axis 1 is out of range",
    "sl.take(at, 8, 0)": "index 8 is out of range",
    "sl.dot(at, at)": "dot needs shapes (M, K) and (K, N)",
    "sl.dot(at[:, None], at[:, None])": "not (8, 1) and (8, 1)",
    "sl.dot(at[:, None], at[None, :] * 1.0)": "operands of one type, not int32 and fp32",
    "sl.dot(at[:, None] > 0, at[None, :] > 0)": "dot cannot multiply int1",
    "sl.dot(at[:, None], at[None, :], at)": "acc must be a tile of shape (8, 8)",
    "sl.dot(at[:, None], at[None, :], input_precision='low')": "input_precision",
    "for i in sl.range(n, num_stages=17): #\n    pass": "num_stages must be from 0 to 16",
    "sl.program_id(3)": "one of 0, 1, 2",
    "if at < 4: #\n    pass": "a condition must be a scalar",
    "x = at\nfor i in range(n):\n    x = x + 0.5": "must keep its type in a loop",
    "x = at\nwhile n > 0:\n    x = n\nx + 1": "'x' is a tile int32[8] before the loop",
    "if n > 0:\n    x = 1\nx + 1": "set in only one branch",
    "x = at\nif n > 0:\n    x = p\nx + 1": "but a tile int32[8] after the other",
    "for i in range(n):\n    x = 1\nx + 1": "set only inside the loop",
    "at if n > 0 else p": "if its condition holds",
    "for i in range(0, n, 0): #\n    pass": "step must not be zero",
    "for i in range(0.5): #\n    pass": "scalar integers",
    "for i in sl.static_range(n): #\n    pass": "must be known at compile time",
    "for i in sl.static_range(10**12): #\n    pass": "cannot unroll more than",
    "for i in at: #\n    pass": "cannot be unpacked or iterated",
    "for i in range(n):\n    break": "cannot use break",
    "for i in range(n):\n    return": "return from inside a run-time loop",
    "while True: #\n    pass": "never ends",
    "return n": "cannot return a value",
    "try: #\n    pass\nfinally:\n    pass": "cannot use try",
    "f = lambda: 1": "cannot use a lambda",
    "nowhere + 1": "name 'nowhere' is not defined",
    "later + 1 #\nlater = 1": "'later' is used before it is set",
    "a, b = 1, 2, 3": "cannot unpack 3 values into 2",
    "(1, 2)[n]": "must be known at compile time",
    "(1, 2)[2]": "out of range",
    "TABLE[0]": "'TABLE' is a mutable list",
    "plain(at)": "'plain' is a plain Python function",
    "open('file')": "open() is not available",
    "float(n)": "convert with .to(dtype)",
    "sized(n)": "'N' is a constexpr",
    "sized()": "missing a required argument",
    "X: sl.constexpr = n": "'X' is a constexpr",
    "kernel(p, heap, words, cached, n)": "a recursion must end on a constexpr",
    "sl.map_elementwise(at)": "'map_elementwise' is part of triton.language, but is missing",
    "at.T": "needs at least two dimensions",
    "sl.permute(at[None], 0, 0)": "must name each of 2 axes once",
    "sl.split(at)": "last side is 2",
    "sl.join(at, at * 0.5)": "join needs one dtype",
    "sl.gather(at, at[None], 0)": "differ only along axis 0",
    "sl.gather(at, at * 0.5, 0)": "must be an integer",
    "sl.topk(at, 3)": "k must be a power of two",
    "sl.sort(n)": "sort needs a tile",
    "sl.multiple_of(at, (4, 4))": "one value for each of 1 axes",
    "sl.max_contiguous(at, 0)": "must be positive",
    "sl.rand(0.5, at)": "the seed must be an integer",
    "sl.load(p + at, boundary_check=(0,))": "belong to block pointers",
    "sl.make_block_ptr(p, (n, n), (1,), (0,), (8,), (0,))": "shape needs 1 values",
    "sl.make_block_ptr(p, (n,), (1,), (0,), (8,), (1,))": "must name each of 1 axes once",
    "sl.load(sl.make_block_ptr(p, (n,), (1,), (0,), (8,), (0,)), at < n)": "not mask and other",
    "sl.advance(p, (1,))": "advance needs a block pointer",
    "sl.make_tensor_descriptor(words, (n,), (1,), (8,), 'nan')": "only floats can be padded",
    "sl.extra.libdevice.j0(0.5)": "libdevice has no 'j0'",
    "sl.laod(p)": "no attribute 'laod'",
    "sl.load(p, maks=at)": "unexpected keyword argument 'maks'",
    "sl.load(at)": "must be a pointer",
    "sl.load(p + at, mask=at)": "a mask must be boolean",
    "sl.store(p, at)": "a value of shape [8] does not broadcast to []",
    "sl.store(p, None)": "must be a number",
    "p + 0.5": "must be an integer",
    "p * 2": "* is not defined",
    "1 // 0": "by zero",
    "at % 0": "by zero",
    "10**10**10": "too large",
    "at + 2**64": "does not fit in 64 bits",
    "at ** 2": "works only on constants",
    "at << 32": "cannot shift int32 by 32",
    "at & 0.5": "needs integers",
    "at.to(sl.uint32) + -1": "-1 is out of range for uint32",
    "at.to(sl.uint32) // at": "mixes signed and unsigned",
    "at.to(sl.int64, bitcast=True)": "their sizes differ",
    "sl.exp(at)": "exp needs floats",
    "sl.reduce(at, 0, sl.fdiv)": "needs floats",
    "sl.atomic_or(p, 1)": "atomic_or needs integers",
    "sl.atomic_add(p, 1, sem='strong')": "sem must be one of",
    "sl.static_assert(1 > 2, f'{1} is small')": "static assertion failed: 1 is small",
    "sl.static_assert(n > 0)": "needs a constexpr",
    "print(f'{n}')": "only constants",
    "sl.require(n > 0, '{} and {}', n)": "has 2 {} for 1 values",
    "sl.put(n.to(p.dtype), 1.0, 0)": "put needs a pointer to symmetric memory",
    "sl.put(heap, 1.0, -1)": "-1 is not a rank",
    "sl.put(heap + at, 1.0, 0, word=8)": "made of int64 or uint64",
    "sl.get(heap, 0.5)": "the peer must be an integer",
    "sl.put_bytes(heap + at, p, 4, 0)": "must be one pointer",
    "sl.signal(heap, 1, 0)": "a signal word is a 32- or 64-bit integer",
    "sl.signal(words, 1, 0, op='or')": "one of 'set', 'add'",
    "sl.signal(cached, 1, 0)": "signal cannot use cached memory",
    "sl.wait(cached, 1)": "wait cannot use cached memory",
    "sl.atomic_add(cached, 1, peer=0)": "cannot use cached memory",
    "sl.atomic_add(words, 1, scope='gpu', peer=0)": "must be one of 'sys'",
    "sl.poll(words, 1, word=16)": "last side is at least 2",
    "sl.dispatch(heap, at, at, at, 8)": "two-dimensional",
    "sl.dispatch(heap, at[None], at[:, None], 0, 8)": "1 rows, but peers and slots for 8",
    "sl.combine(words, at[None], 0, 8, 8)": "sums floats",
}


def compile_body(tmp_path, body):
    file = tmp_path / "mistaken.py"
    file.write_text(PROGRAM.format(body=textwrap.indent(body, "    ")))
    arguments = [st.pointer("float32"), st.pointer("float32", symmetric=True)]
    arguments += [st.pointer("uint64", symmetric=True), PointerArgument("uint64", "cached", True)]
    return runpy.run_path(str(file))["kernel"].compile(*arguments, 5, target="cpu")


@pytest.mark.parametrize(("body", "cause"), MISTAKES.items(), ids=list(MISTAKES))
def test_mistake(tmp_path, body, cause):
    with pytest.raises(st.CompileError) as caught:
        compile_body(tmp_path, body)
    lines = body.splitlines()
    at = next((at for at, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    heading, source, caret = str(caught.value).splitlines()[:3]
    assert heading.startswith(f"{tmp_path / 'mistaken.py'}:{PROGRAM.count(chr(10)) + at}:")
    assert cause in heading
    assert source.strip() == lines[at].strip()
    assert caret.strip() == "^"


def test_the_error_shows_the_column_and_the_calls():
    @st.jit
    def inner(size):
        return ("é", sl.arange(0, size))

    @st.jit
    def outer(out):
        sl.store(out, inner(3))

    with pytest.raises(st.CompileError) as caught:
        outer.compile(st.pointer("int32"), target="cpu")
    first = inner.fn.__code__.co_firstlineno
    assert str(caught.value).splitlines()[1:] == [
        '    return ("é", sl.arange(0, size))',
        "                 ^",
        f"{__file__}:{first + 6}:23: called from here",
        "    sl.store(out, inner(3))",
        "                  ^",
    ]


def test_mistakes_in_called_functions():
    @st.jit
    def sometimes(n):
        if n > 0:
            return n

    @st.jit
    def counting(a, b):
        return a + b + sl.program_id(0)

    @st.jit
    def widening(a, b):
        return a / b

    @st.jit
    def kernel(n, COMBINE: sl.constexpr):
        sometimes(n) if COMBINE is None else sl.reduce(sl.arange(0, 4), 0, COMBINE)

    for combine, cause in [
        (None, "returns a scalar int32 on one path, but None on another"),
        (counting, "only do arithmetic on scalars"),
        (widening, "must return int32, not a scalar fp32"),
    ]:
        with pytest.raises(st.CompileError, match=cause):
            kernel.compile(5, COMBINE=combine, target="cpu")


def test_launching_with_ordinary_memory_names_the_argument(run):
    @st.jit
    def kernel(inbox):
        sl.put(inbox + sl.arange(0, 4), 1, 0)

    with pytest.raises(st.CompileError, match="argument 'inbox' is in ordinary memory"):
        run(kernel, np.zeros(4, "int32"))


def test_a_function_without_source():
    namespace = {}
    exec("def kernel():\n    pass", namespace)
    with pytest.raises(st.CompileError, match="cannot read the source of 'kernel'"):
        st.jit(namespace["kernel"]).compile(target="cpu")


def test_unrolling_without_end_is_refused(tmp_path):
    body = "for i in sl.static_range(9999):\n    for j in sl.static_range(9999):\n        n += j"
    with pytest.raises(st.CompileError, match="inlined and unrolled"):
        compile_body(tmp_path, body)
