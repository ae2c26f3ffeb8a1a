"""Reads a GPU kernel's assembly and checks it against the memory model. See docs/amd.md."""

from isa import amdgpu, ptx


def read(compiled, text=None):
    """The listing of a compiled kernel, or of `text` in place of its assembly."""
    reader = ptx if compiled.target == "sm_90" else amdgpu
    return reader.read(compiled, text or compiled.asm["asm"])
