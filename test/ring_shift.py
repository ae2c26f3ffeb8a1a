"""The README's kernel: one test runs it, and another checks its assembly."""

import symtile as st
import symtile.language as sl


@st.jit
def shift_once(src, inbox, ready, out, n, BLOCK: sl.constexpr):
    block = sl.program_id(0)
    at = block * BLOCK + sl.arange(0, BLOCK)
    right = (sl.rank() + 1) % sl.world_size()
    sl.put(inbox + at, sl.load(src + at, mask=at < n), right, mask=at < n)
    sl.signal(ready + block, 1, right)
    sl.wait(ready + block, 1)
    sl.store(out + at, sl.load(inbox + at, mask=at < n), mask=at < n)
