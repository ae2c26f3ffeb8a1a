//===- Exponential.h - Exponentials, logarithms, tanh and erf ---*- C++ -*-===//
//
// Every function here is free of branches once its conditions become selects,
// so loops over them vectorise.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_EXPONENTIAL_H
#define SYMTILE_RUNTIME_DEVICE_EXPONENTIAL_H

#include "runtime/device/FloatBits.h"
#include "runtime/device/MathConstants.h"

namespace symtile::math {

/// The number 2^exponent * (1 + excess).
template <typename T>
struct Power {
  int exponent;
  T excess;
};

/// exp(r) - 1 for |r| <= ln(2) / 2.
template <typename T>
SYMTILE_MATH_INLINE T expExcess(T r) {
  return mulAdd(r * r, Constants<T>::expTail(r), r);
}

template <typename T>
SYMTILE_MATH_INLINE Power<T> splitExp(T x) {
  using C = Constants<T>;
  Rounded<T> n = roundToInteger(x * C::Log2E);
  T r = mulAdd(n.value, -C::Ln2Low, mulAdd(n.value, -C::Ln2High, x));
  return {n.integer, expExcess(r)};
}

/// Scales in two steps, so that a result overflows or becomes subnormal with
/// one rounding.
template <typename T>
SYMTILE_MATH_INLINE T evaluate(Power<T> power) {
  int half = power.exponent >> 1;
  return (1 + power.excess) * powerOfTwo<T>(half) *
         powerOfTwo<T>(power.exponent - half);
}

/// Past this magnitude exp and exp2 are 0 or infinite, and up to it `evaluate`
/// can scale their results.
template <typename T>
inline constexpr T ExpLimit = Bias<T> + FractionBits<T> + 2;

template <typename T>
SYMTILE_MATH_INLINE T exp(T x) {
  return evaluate(splitExp(clamp(x, -ExpLimit<T>, ExpLimit<T>)));
}

template <typename T>
SYMTILE_MATH_INLINE T exp2(T x) {
  x = clamp(x, -ExpLimit<T>, ExpLimit<T>);
  Rounded<T> n = roundToInteger(x);
  return evaluate<T>({n.integer, expExcess((x - n.value) * Constants<T>::Ln2)});
}

/// The number exponent * ln(2) + rest, where |rest| <= ln(2) / 2.
template <typename T>
struct Logarithm {
  T exponent;
  T rest;
};

/// For a positive finite x.
template <typename T>
SYMTILE_MATH_INLINE Logarithm<T> splitLog(T x) {
  bool subnormal = x < SmallestNormal<T>;
  x *= subnormal ? powerOfTwo<T>(FractionBits<T>) : T(1);

  // The offset carries into the exponent exactly when the significand reaches
  // sqrt(2), which leaves 1 + f in [sqrt(1/2), sqrt(2)).
  constexpr Bits<T> RootHalf = toBits(T(0.7071067811865476));
  Bits<T> shifted = toBits(x) + (toBits(T(1)) - RootHalf);
  int exponent = int(shifted >> FractionBits<T>) - Bias<T> -
                 (subnormal ? FractionBits<T> : 0);
  T f = fromBits<T>((shifted & FractionMask<T>)+RootHalf) - 1;

  // log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the leading term exact.
  T s = f / (2 + f);
  T square = s * s;
  T correction = mulAdd(square, Constants<T>::logTail(square), -f);
  return {T(exponent), mulAdd(s, correction, f)};
}

/// Replaces `result` where a logarithm of x is not a finite number.
template <typename T>
SYMTILE_MATH_INLINE T withLogLimits(T x, T result) {
  result = x == Infinity<T> ? x : result;
  result = x == 0 ? -Infinity<T> : result;
  return x >= 0 ? result : NotANumber<T>;
}

template <typename T>
SYMTILE_MATH_INLINE T log(T x) {
  using C = Constants<T>;
  auto [exponent, rest] = splitLog(x);
  T low = mulAdd(exponent, C::Ln2Low, rest);
  return withLogLimits(x, mulAdd(exponent, C::Ln2High, low));
}

template <typename T>
SYMTILE_MATH_INLINE T log2(T x) {
  auto [exponent, rest] = splitLog(x);
  return withLogLimits(x, mulAdd(rest, Constants<T>::Log2E, exponent));
}

template <typename T>
SYMTILE_MATH_INLINE T tanh(T x) {
  // tanh(20) rounds to 1 in both formats.
  Power<T> power = splitExp(2 * clamp(absolute(x), T(0), T(20)));
  T scale = powerOfTwo<T>(power.exponent);
  T expMinusOne = mulAdd(scale, power.excess, scale - 1);
  return withSignOf(expMinusOne / (expMinusOne + 2), x);
}

template <typename T>
SYMTILE_MATH_INLINE T erf(T x) {
  using C = Constants<T>;
  T a = absolute(x);
  T near = mulAdd(a, C::erfTail(a * a), a);
  T far = 1 - evaluate(splitExp(C::logErfc(clamp(a, T(1), C::ErfLimit) - 1)));
  return withSignOf(a < 1 ? near : far, x);
}

} // namespace symtile::math

#endif // SYMTILE_RUNTIME_DEVICE_EXPONENTIAL_H
