//===- Trigonometry.h - Sine and cosine of any argument ---------*- C++ -*-===//
//
// An argument is reduced by multiplying its integer significand by a window of
// the bits of 2 / pi. Bits before the window contribute whole turns, and bits
// after it less than the result can show.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_TRIGONOMETRY_H
#define SYMTILE_RUNTIME_DEVICE_TRIGONOMETRY_H

#include "runtime/device/FloatBits.h"
#include "runtime/device/MathConstants.h"

namespace symtile::math {

/// The angle quarters * pi / 2 + rest, where |rest| <= pi / 4.
template <typename T>
struct Angle {
  T rest;
  uint32_t quarters;
};

/// (high + middle + low) * pi / 2, for three pieces of one fixed-point number.
template <typename T>
SYMTILE_MATH_INLINE T quartersToRadians(T high, T middle, T low) {
  using C = Constants<T>;
  T sum = high + middle;
  T lost = middle - (sum - high) + low;
  return mulAdd(sum, C::HalfPiHigh,
                mulAdd(lost, C::HalfPiHigh, sum * C::HalfPiLow));
}

/// The word that starts `shift` bits into `high` and runs on into `low`.
template <typename Word>
SYMTILE_MATH_INLINE Word wordAt(Word high, Word low, uint32_t shift) {
  return (high << shift) | (low >> 1 >> (8 * sizeof(Word) - 1 - shift));
}

/// 32-bit word `First + step` of 2 / pi, for step <= 4, with the binary point
/// after word 0. Selects, unlike a table, cost a vector loop no gather.
template <unsigned First, unsigned Step = 0>
SYMTILE_MATH_INLINE uint32_t twoOverPiWord(uint32_t step) {
  constexpr unsigned Index = First + Step + 1;
  constexpr auto Word =
      uint32_t(TwoOverPiBits[Index / 2] >> (Index % 2 ? 0 : 32));
  if constexpr (Step == 4) {
    return Word;
  } else {
    uint32_t later = twoOverPiWord<First, Step + 1>(step);
    return step <= Step ? Word : later;
  }
}

SYMTILE_MATH_INLINE Angle<float> reduce(float magnitude) {
  // The first bit of the window is the one worth two quarters.
  auto start = uint32_t(exponentField(magnitude) - 120);
  uint32_t step = start / 32, shift = start % 32;
  uint32_t w0 = twoOverPiWord<0>(step), w1 = twoOverPiWord<1>(step);
  uint32_t w2 = twoOverPiWord<2>(step), w3 = twoOverPiWord<3>(step);
  uint64_t m = significand(magnitude);
  uint64_t turns = (m * wordAt(w0, w1, shift) << 32) +
                   m * wordAt(w1, w2, shift) +
                   (m * wordAt(w2, w3, shift) >> 32);

  // Read as signed, the fraction is the distance to the nearest quarter.
  auto fraction = int64_t(turns << 2);
  float rest =
      quartersToRadians(float(int32_t(fraction >> 40)) * 0x1p-24f,
                        float(int32_t(fraction >> 16) & 0xffffff) * 0x1p-48f,
                        float(int32_t(fraction) & 0xffff) * 0x1p-64f);
  uint32_t quarters = (uint32_t(turns >> 61) + 1) / 2;
  bool small = magnitude < 0.75f;
  return {small ? magnitude : rest, small ? 0 : quarters};
}

/// Rare and long, so kept out of line. It is a leaf that needs no stack.
static __attribute__((noinline)) Angle<double> reduceHuge(double magnitude) {
  using Wide = unsigned __int128;
  auto start = uint32_t(exponentField(magnitude) - 1013);
  const uint64_t *words = TwoOverPiBits + start / 64;
  uint32_t shift = start % 64;
  Wide m = significand(magnitude);
  Wide turns = (m * wordAt(words[0], words[1], shift) << 64) +
               m * wordAt(words[1], words[2], shift) +
               (m * wordAt(words[2], words[3], shift) >> 64);

  Wide fraction = turns << 2;
  constexpr int64_t Piece = (int64_t(1) << 53) - 1;
  double rest =
      quartersToRadians(double(int64_t(fraction >> 64) >> 11) * 0x1p-53,
                        double(int64_t(fraction >> 22) & Piece) * 0x1p-106,
                        double(int32_t(fraction) & 0x3fffff) * 0x1p-128);
  return {rest, (uint32_t(turns >> 125) + 1) / 2};
}

SYMTILE_MATH_INLINE Angle<double> reduce(double magnitude) {
  using C = Constants<double>;
  if (magnitude >= 0x1p20) [[unlikely]]
    return reduceHuge(magnitude);
  Rounded<double> n = roundToInteger(magnitude * C::TwoOverPi);
  double rest = mulAdd(n.value, -C::HalfPi0, magnitude);
  rest = mulAdd(n.value, -C::HalfPi1, rest);
  rest = mulAdd(n.value, -C::HalfPi2, rest);
  return {mulAdd(n.value, -C::HalfPi3, rest), uint32_t(n.integer)};
}

/// sin(magnitude + quarters * pi / 2).
template <typename T>
SYMTILE_MATH_INLINE T shiftedSin(T magnitude, uint32_t quarters) {
  using C = Constants<T>;
  Angle<T> angle = reduce(magnitude);
  quarters += angle.quarters;
  T square = angle.rest * angle.rest;
  T sine = mulAdd(angle.rest * square, C::sinTail(square), angle.rest);
  T cosine = mulAdd(square, C::cosTail(square), T(1));
  T result = quarters & 1 ? cosine : sine;
  result = quarters & 2 ? -result : result;
  return magnitude < Infinity<T> ? result : NotANumber<T>;
}

template <typename T>
SYMTILE_MATH_INLINE T sin(T x) {
  return shiftedSin(absolute(x), __builtin_signbit(x) ? 2 : 0);
}

template <typename T>
SYMTILE_MATH_INLINE T cos(T x) {
  return shiftedSin(absolute(x), 1);
}

} // namespace symtile::math

#endif // SYMTILE_RUNTIME_DEVICE_TRIGONOMETRY_H
