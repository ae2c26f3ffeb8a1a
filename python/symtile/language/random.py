"""Counter-based random numbers from Philox4x32 and Philox4x64, in the streams that Triton gives."""

import math
from typing import NamedTuple

from symtile.language import dtypes
from symtile.language.builder import KernelError
from symtile.language.casts import convert, reinterpret
from symtile.language.dtypes import float32, uint32, uint64
from symtile.language.math import cos, log, sin, sqrt
from symtile.language.operators import maximum, umulhi
from symtile.language.tiles import Value, integral, static_int, tensor

Four = tuple[tensor, ...]

ROUNDS = 10


class _Variant(NamedTuple):
    multipliers: tuple[int, int]
    key_steps: tuple[int, int]
    to_unit: float
    """Scales the largest signed word to just under 1 in float32."""


_VARIANTS = {
    32: _Variant((0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 4.6566127342e-10),
    64: _Variant(
        (0xD2E7470EE14C6C93, 0xCA5A826395121157),
        (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
        1.0842020432385337e-19,
    ),
}
_SMALLEST_UNIFORM = 1e-7


def _word_bits(value: Value, what: str) -> int:
    dtype = integral(value, what).dtype
    if dtype.int_bitwidth not in _VARIANTS:
        raise KernelError(f"{what} must have 32 or 64 bits, not be {dtype}")
    return dtype.int_bitwidth


def philox_impl(
    c0: Value, c1: Value, c2: Value, c3: Value, k0: Value, k1: Value, n_rounds: Value = ROUNDS
) -> Four:
    """Encrypts a counter of four words with a key of two. All take the width of `c0`."""
    bits = _word_bits(c0, "the counter")
    variant, word = _VARIANTS[bits], dtypes.integer_type(bits, signed=False)
    state = [convert(integral(each, "the counter"), word) for each in (c0, c1, c2, c3)]
    key = [convert(integral(each, "the key"), word) for each in (k0, k1)]
    multipliers = [convert(each, word) for each in variant.multipliers]
    for _ in range(static_int(n_rounds, "n_rounds")):
        mixed = []
        for half, other in ((0, 1), (1, 0)):
            factors = state[2 * other], multipliers[other]
            mixed += [umulhi(*factors) ^ state[2 * half + 1] ^ key[half], factors[0] * factors[1]]
        state = mixed
        key = [each + step for each, step in zip(key, variant.key_steps, strict=True)]
    return tuple(state)


def philox(
    seed: Value, c0: Value, c1: Value, c2: Value, c3: Value, n_rounds: Value = ROUNDS
) -> Four:
    """Four random words for a counter, with the seed's 64 bits as the key."""
    key = convert(integral(seed, "the seed"), uint64)
    high = key >> 32 if _word_bits(c0, "the counter") == 32 else 0
    return philox_impl(c0, c1, c2, c3, key, high, n_rounds)


def randint4x(seed: Value, offset: Value, n_rounds: Value = ROUNDS) -> Four:
    """Four random uint32 for each offset, for the price of one."""
    counter = integral(offset, "the offset")
    high = counter >> 32 if counter.dtype.int_bitwidth == 64 else 0
    low = convert(counter, uint32)
    return philox(seed, low, high, low & 0, low & 0, n_rounds)


def randint(seed: Value, offset: Value, n_rounds: Value = ROUNDS) -> tensor:
    """A random uint32 for each offset."""
    return randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x: Value) -> tensor:
    """Turns random words into float32 in [0, 1)."""
    bits = _word_bits(x, "the word")
    word = reinterpret(integral(x, "the word"), dtypes.integer_type(bits, signed=True))
    return convert(word ^ (word >> (bits - 1)), float32) * _VARIANTS[bits].to_unit


def rand4x(seed: Value, offsets: Value, n_rounds: Value = ROUNDS) -> Four:
    """Four float32 for each offset, uniform in [0, 1)."""
    return tuple(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


def rand(seed: Value, offset: Value, n_rounds: Value = ROUNDS) -> tensor:
    """A float32 for each offset, uniform in [0, 1)."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


def pair_uniform_to_normal(u1: Value, u2: Value) -> tuple[tensor, tensor]:
    """Two standard normal values from two uniform ones, by Box and Muller's method."""
    radius, angle = sqrt(log(maximum(u1, _SMALLEST_UNIFORM)) * -2.0), u2 * math.tau
    return radius * cos(angle), radius * sin(angle)


def randn4x(seed: Value, offset: Value, n_rounds: Value = ROUNDS) -> Four:
    """Four standard normal float32 for each offset."""
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])


def randn(seed: Value, offset: Value, n_rounds: Value = ROUNDS) -> tensor:
    """A standard normal float32 for each offset."""
    return randn4x(seed, offset, n_rounds)[0]
