//===- Math.h - The math functions that kernels call ------------*- C++ -*-===//
//
// Definitions, to be included in one translation unit. They need no vendor
// library and no libm. docs/math.md gives their accuracy.
//
//===----------------------------------------------------------------------===//

#ifndef SYMTILE_RUNTIME_DEVICE_MATH_H
#define SYMTILE_RUNTIME_DEVICE_MATH_H

#include "runtime/device/Exponential.h"
#include "runtime/device/FloatBits.h"
#include "runtime/device/Trigonometry.h"

namespace symtile::math {

template <typename T>
SYMTILE_MATH_INLINE T rsqrt(T x) {
  return 1 / __builtin_elementwise_sqrt(x);
}

/// Exact, by long division of the significands.
template <typename T>
SYMTILE_MATH_INLINE T fmod(T x, T y) {
  T dividend = absolute(x), divisor = absolute(y);
  if (!(dividend < Infinity<T> && divisor > 0))
    return NotANumber<T>;
  if (dividend < divisor)
    return x;

  // Subnormal numbers have the scale of the smallest normal ones.
  int scale = __builtin_elementwise_max(exponentField(divisor), 1);
  int left = __builtin_elementwise_max(exponentField(dividend), 1) - scale;
  constexpr int SpareBits = int(8 * sizeof(T)) - 1 - FractionBits<T>;
  Bits<T> rest = significand(dividend);
  do {
    int step = __builtin_elementwise_min(left, SpareBits);
    rest = (rest << step) % significand(divisor);
    left -= step;
  } while (left > 0);
  T fraction = T(rest) * powerOfTwo<T>(-FractionBits<T>);
  return withSignOf(fraction * powerOfTwo<T>(scale - Bias<T>), x);
}

// On a GPU, these overloads take the place of the templates for f32.

#if defined(__AMDGPU__)
SYMTILE_MATH_INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }

// LLVM selects the hardware's instructions for the next two, and scales
// subnormal numbers around them.
SYMTILE_MATH_INLINE float exp2KeepingSubnormals(float x) {
  return __builtin_elementwise_exp2(x);
}

SYMTILE_MATH_INLINE float log2(float x) {
  return __builtin_elementwise_log2(x);
}

SYMTILE_MATH_INLINE float log(float x) {
  return log2(x) * Constants<float>::Ln2;
}

SYMTILE_MATH_INLINE float rsqrt(float x) {
  // The instruction reads a subnormal number as zero.
  bool subnormal = x < SmallestNormal<float>;
  return __builtin_amdgcn_rsqf(x * (subnormal ? 0x1p24f : 1.0f)) *
         (subnormal ? 0x1p12f : 1.0f);
}
#elif defined(__NVPTX__)
// lg2.approx is left out: near 1 its error is absolute, not relative.
SYMTILE_MATH_INLINE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }

SYMTILE_MATH_INLINE float exp2KeepingSubnormals(float x) {
  return __nvvm_ex2_approx_f(x);
}

SYMTILE_MATH_INLINE float rsqrt(float x) { return __nvvm_rsqrt_approx_f(x); }
#endif

#if defined(__AMDGPU__) || defined(__NVPTX__)
SYMTILE_MATH_INLINE float exp(float x) {
  using C = Constants<float>;
  // The least number whose exponential overflows. What it loses below is
  // positive, so the infinity is not subtracted from itself.
  constexpr float Overflowing = 0x1.62e43p+6f;
  x = clamp(x, -ExpLimit<float>, Overflowing);
  // Rounding the product alone would cost up to 64 ulp, so restore what it
  // loses.
  float product = x * C::Log2E;
  float lost = __builtin_fmaf(product, -C::Ln2Low,
                              __builtin_fmaf(product, -C::Ln2High, x));
  float power = exp2KeepingSubnormals(product);
  return __builtin_fmaf(power, lost, power);
}
#endif

} // namespace symtile::math

#define SYMTILE_DEFINE_UNARY(name)                                             \
  SYMTILE_MATH_EXPORT float symtile_##name##_f32(float x) {                    \
    return symtile::math::name(x);                                             \
  }                                                                            \
  SYMTILE_MATH_EXPORT double symtile_##name##_f64(double x) {                  \
    return symtile::math::name(x);                                             \
  }

SYMTILE_DEFINE_UNARY(exp)
SYMTILE_DEFINE_UNARY(exp2)
SYMTILE_DEFINE_UNARY(log)
SYMTILE_DEFINE_UNARY(log2)
SYMTILE_DEFINE_UNARY(sin)
SYMTILE_DEFINE_UNARY(cos)
SYMTILE_DEFINE_UNARY(erf)
SYMTILE_DEFINE_UNARY(tanh)
SYMTILE_DEFINE_UNARY(rsqrt)

#undef SYMTILE_DEFINE_UNARY

SYMTILE_MATH_EXPORT float symtile_fmod_f32(float x, float y) {
  return symtile::math::fmod(x, y);
}

SYMTILE_MATH_EXPORT double symtile_fmod_f64(double x, double y) {
  return symtile::math::fmod(x, y);
}

/// Rounds to odd: towards zero, then sets the last bit if anything was lost.
/// Rounding the result to a narrower format then equals rounding x directly.
SYMTILE_MATH_EXPORT float symtile_narrow_f64(double x) {
  using namespace symtile::math;
  auto nearest = float(x);
  bool above = absolute(double(nearest)) > absolute(x);
  bool below = absolute(double(nearest)) < absolute(x);
  return fromBits<float>((toBits(nearest) - above) | (above || below));
}

#endif // SYMTILE_RUNTIME_DEVICE_MATH_H
