"""Sizes of grids and tiles."""


def cdiv(x: int, y: int) -> int:
    """`x / y`, rounded up."""
    return -(-x // y)


def next_power_of_2(n: int) -> int:
    """The smallest power of two that is at least `n`."""
    return 1 if n <= 1 else 1 << int(n - 1).bit_length()
