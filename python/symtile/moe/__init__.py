"""Expert-parallel dispatch and combine."""

from symtile.moe.exchange import Exchange, Received, example_kernels

__all__ = ["Exchange", "Received", "example_kernels"]
