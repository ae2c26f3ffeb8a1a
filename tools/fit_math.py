"""Writes runtime/device/MathConstants.h: the polynomials and constants of the device math.

Each polynomial is the shortest weighted least-squares fit, on Chebyshev nodes, that moves the
result of its function by less than a quarter of a rounding error.
"""

import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

Real = Any
HEADER = Path(__file__).resolve().parent.parent / "runtime/device/MathConstants.h"
NODES = 64


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    suffix: str
    erf_limit: int

    def literal(self, value: Real) -> str:
        with mp.workprec(self.precision):
            digits, exponent = float(+value).hex().split("p")
        return f"{digits.rstrip('0').rstrip('.')}p{exponent}{self.suffix}"


@dataclass(frozen=True)
class Fit:
    name: str
    doc: str
    low: Real
    high: Real
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    """The relative change in the final result for a unit change in the polynomial."""

    def coefficients(self, precision: int) -> list[Real]:
        middle, radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        nodes = [middle + radius * mp.cospi((i + mp.mpf(0.5)) / NODES) for i in range(NODES)]
        weights = [self.weight(x) for x in nodes]
        wanted = mp.matrix([w * self.function(x) for x, w in zip(nodes, weights, strict=True)])
        for terms in range(2, NODES // 2):
            basis = mp.matrix(
                [[w * x**k for k in range(terms)] for x, w in zip(nodes, weights, strict=True)]
            )
            solution = mp.lu_solve(basis.T * basis, basis.T * wanted)
            if mp.norm(basis * solution - wanted, mp.inf) < mp.ldexp(1, -precision - 2):
                return list(solution)
        raise ValueError(f"no polynomial fits {self.name}")


def fits(form: Format) -> list[Fit]:
    zero, margin, root = mp.mpf(0), mp.mpf("1.001"), mp.sqrt
    half_ln2, eighth_turn = margin * mp.ln2 / 2, margin * mp.pi / 4
    return [
        Fit(
            "expTail",
            "(exp(x) - 1 - x) / x^2 for |x| <= ln(2) / 2.",
            -half_ln2,
            half_ln2,
            lambda x: (mp.expm1(x) - x) / x**2,
            abs,
        ),
        Fit(
            "logTail",
            "(2 atanh(s) / s - 2) / x for x = s^2 and |s| <= 3 - sqrt(8).",
            zero,
            margin * (3 - root(8)) ** 2,
            lambda x: (2 * mp.atanh(root(x)) / root(x) - 2) / x,
            lambda x: x / 2,
        ),
        Fit(
            "sinTail",
            "(sin(r) / r - 1) / x for x = r^2 and |r| <= pi / 4.",
            zero,
            eighth_turn**2,
            lambda x: (mp.sinc(root(x)) - 1) / x,
            lambda x: x,
        ),
        Fit(
            "cosTail",
            "(cos(r) - 1) / x for x = r^2 and |r| <= pi / 4.",
            zero,
            eighth_turn**2,
            lambda x: (mp.cos(root(x)) - 1) / x,
            lambda x: x,
        ),
        Fit(
            "erfTail",
            "erf(r) / r - 1 for x = r^2 and |r| <= 1.",
            zero,
            mp.mpf(1),
            lambda x: mp.erf(root(x)) / root(x) - 1,
            lambda x: mp.mpf(1),
        ),
        Fit(
            "logErfc",
            "log(erfc(1 + x)) for 0 <= x <= ErfLimit - 1.",
            zero,
            mp.mpf(form.erf_limit - 1),
            lambda x: mp.log(mp.erfc(1 + x)),
            lambda x: mp.erfc(1 + x),
        ),
    ]


def split(value: Real, bits: list[int]) -> Iterator[Real]:
    """Yields pieces of the given widths whose sum approaches `value`."""
    for width in bits:
        with mp.workprec(width):
            piece = +value
        value -= piece
        yield piece


def constants(form: Format) -> Iterator[str]:
    def define(name: str, value: Real) -> str:
        return f"static constexpr {form.name} {name} = {form.literal(value)};"

    def pair(name: str, value: Real, high_bits: int) -> Iterator[str]:
        high, low = split(value, [high_bits, form.precision])
        yield define(f"{name}High", high)
        yield define(f"{name}Low", low)

    yield f"template <> struct Constants<{form.name}> {{"
    yield define("Ln2", +mp.ln2)
    yield "/// Short enough for its product with any exponent to be exact."
    yield from pair("Ln2", +mp.ln2, form.precision - 12)
    yield define("Log2E", 1 / mp.ln2)
    yield from pair("HalfPi", mp.pi / 2, form.precision)
    if form.name == "double":
        yield define("TwoOverPi", 2 / mp.pi)
        yield "/// pi / 2 in pieces whose products with a 20-bit integer are exact."
        for index, piece in enumerate(split(mp.pi / 2, [33, 33, 33, 33])):
            yield define(f"HalfPi{index}", piece)
    yield "/// From here on, erf rounds to 1."
    yield f"static constexpr {form.name} ErfLimit = {form.erf_limit};"
    for fit in fits(form):
        terms = ", ".join(map(form.literal, fit.coefficients(form.precision)))
        yield f"\n/// {fit.doc}"
        yield f"SYMTILE_MATH_INLINE {form.name} {fit.name}({form.name} x) {{"
        yield f"return polynomial(x, {terms}); }}"
    yield "};\n"


def two_over_pi() -> Iterator[str]:
    words = 20
    with mp.workprec(64 * words + 64):
        bits = int(mp.ldexp(2 / mp.pi, 64 * (words - 1)))
    digits = f"{bits:0{16 * words}x}"
    yield "/// The bits of 2 / pi, with the binary point after the first word."
    yield "static constexpr uint64_t TwoOverPiBits[] = {"
    yield ", ".join(f"0x{digits[16 * i : 16 * i + 16]}" for i in range(words)) + "};\n"


def main() -> None:
    mp.mp.dps = 120
    guard = "SYMTILE_RUNTIME_DEVICE_MATHCONSTANTS_H"
    lines = [
        "//===- MathConstants.h - Polynomials and constants ".ljust(65, "-") + "*- C++ -*-===//",
        "//\n// Generated by tools/fit_math.py.\n//",
        "//===" + "-" * 70 + "===//\n",
        f"#ifndef {guard}\n#define {guard}\n",
        '#include "runtime/device/FloatBits.h"\n',
        "namespace symtile::math {\n",
        "template <typename T> struct Constants;\n",
        *constants(Format("float", 24, "f", 4)),
        *constants(Format("double", 53, "", 6)),
        *two_over_pi(),
        "} // namespace symtile::math\n",
        f"#endif // {guard}\n",
    ]
    HEADER.write_text("\n".join(lines))
    subprocess.run(["clang-format-22", "-i", HEADER], check=True)


if __name__ == "__main__":
    main()
