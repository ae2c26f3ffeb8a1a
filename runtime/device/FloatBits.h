//===- FloatBits.h - Exact operations on IEEE numbers -----------*- C++ -*-===//
//
// What the device math is built from. Nothing here becomes a library call on
// any target, x86 without SSE4 or FMA included.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_FLOATBITS_H
#define SYMTILE_RUNTIME_DEVICE_FLOATBITS_H

#include <stdint.h> // NOLINT(modernize-deprecated-headers): freestanding

#define SYMTILE_MATH_INLINE static inline __attribute__((always_inline))
#define SYMTILE_MATH_EXPORT extern "C" __attribute__((always_inline))

namespace symtile::math {

template <typename T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr int FractionBits = 23;
  static constexpr int Bias = 127;
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr int FractionBits = 52;
  static constexpr int Bias = 1023;
};

template <typename T>
using Bits = typename Format<T>::Bits;
template <typename T>
inline constexpr int FractionBits = Format<T>::FractionBits;
template <typename T>
inline constexpr int Bias = Format<T>::Bias;
template <typename T>
inline constexpr Bits<T> FractionMask = (Bits<T>(1) << FractionBits<T>)-1;
template <typename T>
inline constexpr T Infinity = __builtin_inff();
template <typename T>
inline constexpr T NotANumber = __builtin_nanf("");

template <typename T>
SYMTILE_MATH_INLINE constexpr Bits<T> toBits(T x) {
  return __builtin_bit_cast(Bits<T>, x);
}

template <typename T>
SYMTILE_MATH_INLINE constexpr T fromBits(Bits<T> bits) {
  return __builtin_bit_cast(T, bits);
}

/// 2^exponent, which must be a normal number.
template <typename T>
SYMTILE_MATH_INLINE constexpr T powerOfTwo(int exponent) {
  return fromBits<T>(Bits<T>(exponent + Bias<T>) << FractionBits<T>);
}

template <typename T>
inline constexpr T SmallestNormal = powerOfTwo<T>(1 - Bias<T>);

/// The exponent field of a number with no sign.
template <typename T>
SYMTILE_MATH_INLINE int exponentField(T magnitude) {
  return int(toBits(magnitude) >> FractionBits<T>);
}

/// The significand of a number with no sign, as an integer.
template <typename T>
SYMTILE_MATH_INLINE Bits<T> significand(T magnitude) {
  Bits<T> leading = exponentField(magnitude) != 0;
  return (toBits(magnitude) & FractionMask<T>) | (leading << FractionBits<T>);
}

template <typename T>
SYMTILE_MATH_INLINE T absolute(T x) {
  return __builtin_elementwise_abs(x);
}

template <typename T>
SYMTILE_MATH_INLINE T withSignOf(T magnitude, T sign) {
  return __builtin_elementwise_copysign(magnitude, sign);
}

/// Unlike a minimum of a maximum, this keeps a NaN.
template <typename T>
SYMTILE_MATH_INLINE T clamp(T x, T low, T high) {
  T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

/// Fused where the target can fuse. No caller may depend on that.
template <typename T>
SYMTILE_MATH_INLINE T mulAdd(T a, T b, T c) {
#pragma clang fp contract(on)
  return a * b + c;
}

/// Coefficients are given from the constant term up.
template <typename T, typename... Rest>
SYMTILE_MATH_INLINE T polynomial(T x, T constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return constant;
  else
    return mulAdd(polynomial(x, rest...), x, constant);
}

template <typename T>
struct Rounded {
  T value;
  int integer;
};

/// Rounds to nearest even, for |x| < 2^21. Beyond that, and for a NaN, the
/// integer is arbitrary but not poison, as that of a conversion would be.
template <typename T>
SYMTILE_MATH_INLINE Rounded<T> roundToInteger(T x) {
  constexpr T Shifter = T(1.5) * powerOfTwo<T>(FractionBits<T>);
  T shifted = x + Shifter;
  return {shifted - Shifter, int(uint32_t(toBits(shifted)) << 10) >> 10};
}

} // namespace symtile::math

#endif // SYMTILE_RUNTIME_DEVICE_FLOATBITS_H
