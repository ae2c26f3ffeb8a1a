"""Turns a kernel's Python syntax into MLIR text."""
