"""One process runs kernels from Python and from a bundle, so it holds the runtime twice."""

import sys
from pathlib import Path

import numpy as np

import symtile as st
import symtile.language as sl
from symtile.benchmarks.c_bundle import Bundle


@st.jit
def increment(x):
    sl.store(x + sl.arange(0, 4), sl.load(x + sl.arange(0, 4)) + 1)


x = np.arange(4, dtype=np.float32)
bundle = Bundle(Path(sys.argv[1]))
increment[1](x)
bundle.call("scale", x=x, factor=10.0)
print(x.tolist())
