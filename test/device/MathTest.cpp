//===- MathTest.cpp - The device math against libm in long double ---------===//

#include "runtime/device/Math.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <vector>

namespace {

using symtile::math::Bits;
using symtile::math::fromBits;
using symtile::math::toBits;

template <typename T>
std::vector<T> specialValues() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (T x : {T(0), Limits::denorm_min(), 3 * Limits::denorm_min(),
              Limits::min(), T(0.75), T(1), T(2), T(3), T(0x1p20),
              std::log(Limits::max()), std::log(Limits::denorm_min()),
              T(Limits::max_exponent), std::log2(Limits::denorm_min()),
              Limits::max(), Limits::infinity(), Limits::quiet_NaN()})
    for (T near :
         {x, std::nextafter(x, T(0)), std::nextafter(x, Limits::infinity())})
      values.insert(values.end(), {near, -near});
  return values;
}

template <typename T>
std::vector<T> makeInputs() {
  std::vector<T> inputs = specialValues<T>();
  // The numbers of each format that lie closest to a multiple of pi / 2.
  inputs.push_back(sizeof(T) == 4 ? T(std::ldexp(16367173.0, 72))
                                  : T(std::ldexp(6381956970095103.0, 797)));
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int i = 0; i < 100'000; ++i) {
    inputs.push_back(fromBits<T>(Bits<T>(random())));
    inputs.push_back(T(std::ldexp(unit(random), i % 14 - 2)));
    inputs.push_back(T(1 + std::ldexp(unit(random), -(i % 24))));
    inputs.push_back(
        T(std::numbers::pi_v<long double> / 2 * (random() >> (40 + i % 20))));
  }
  return inputs;
}

/// Infinite for a wrong NaN, infinity or sign.
template <typename T>
double ulpsBetween(T got, long double wanted) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(wanted) || std::isnan(got))
    return std::isnan(wanted) && std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(wanted))
    return INFINITY;
  if (wanted == 0 || std::isinf(T(wanted)))
    return got == T(wanted) ? 0 : INFINITY;
  int exponent = std::max(std::ilogb(wanted), Limits::min_exponent - 1);
  return double(
      std::ldexp(std::abs(got - wanted), Limits::digits - 1 - exponent));
}

struct Function {
  std::string name;
  float (*f32)(float);
  double (*f64)(double);
  long double (*reference)(long double);
  double ulps;

  friend std::ostream &operator<<(std::ostream &out, const Function &function) {
    return out << function.name;
  }
};

template <typename T>
void expectAccurate(const Function &function, T (*tested)(T)) {
  static const std::vector<T> Inputs = makeInputs<T>();
  double worst = 0;
  T worstInput = 0;
  for (T x : Inputs) {
    double error = ulpsBetween(tested(x), function.reference(x));
    if (error > worst) {
      worst = error;
      worstInput = x;
    }
  }
  testing::Test::RecordProperty("ulps", std::to_string(worst));
  EXPECT_LE(worst, function.ulps) << "at " << std::hexfloat << worstInput;
}

using Accuracy = testing::TestWithParam<Function>;

TEST_P(Accuracy, F32) { expectAccurate(GetParam(), GetParam().f32); }
TEST_P(Accuracy, F64) { expectAccurate(GetParam(), GetParam().f64); }

INSTANTIATE_TEST_SUITE_P(
    Math, Accuracy,
    testing::Values(
        Function{"exp", symtile_exp_f32, symtile_exp_f64, expl, 1.5},
        Function{"exp2", symtile_exp2_f32, symtile_exp2_f64, exp2l, 1.5},
        Function{"log", symtile_log_f32, symtile_log_f64, logl, 1.5},
        Function{"log2", symtile_log2_f32, symtile_log2_f64, log2l, 2.5},
        Function{"sin", symtile_sin_f32, symtile_sin_f64, sinl, 3},
        Function{"cos", symtile_cos_f32, symtile_cos_f64, cosl, 3},
        Function{"erf", symtile_erf_f32, symtile_erf_f64, erfl, 2},
        Function{"tanh", symtile_tanh_f32, symtile_tanh_f64, tanhl, 3},
        Function{"rsqrt", symtile_rsqrt_f32, symtile_rsqrt_f64,
                 [](long double x) { return 1 / sqrtl(x); }, 1.5}),
    [](const auto &info) { return info.param.name; });

TEST(Math, PowersOfTwoAreExact) {
  for (int n = -149; n <= 127; ++n) {
    EXPECT_EQ(symtile_exp2_f32(float(n)), std::ldexp(1.0f, n));
    EXPECT_EQ(symtile_log2_f32(std::ldexp(1.0f, n)), n);
  }
  for (int n = -1074; n <= 1023; ++n) {
    EXPECT_EQ(symtile_exp2_f64(n), std::ldexp(1.0, n));
    EXPECT_EQ(symtile_log2_f64(std::ldexp(1.0, n)), n);
  }
}

TEST(Math, BoundedFunctionsReachTheirLimits) {
  EXPECT_EQ(symtile_erf_f32(INFINITY), 1);
  EXPECT_EQ(symtile_erf_f64(-INFINITY), -1);
  EXPECT_EQ(symtile_tanh_f32(-INFINITY), -1);
  EXPECT_EQ(symtile_tanh_f64(INFINITY), 1);
  EXPECT_EQ(symtile_exp_f32(0), 1);
  EXPECT_EQ(symtile_cos_f32(0), 1);
}

template <typename T>
void expectExactRemainders(T (*tested)(T, T)) {
  std::vector<T> values = specialValues<T>();
  std::mt19937_64 random(2);
  for (int i = 0; i < 200; ++i)
    values.insert(values.end(),
                  {fromBits<T>(Bits<T>(random())), T(random() % 4000) / T(7)});
  for (T x : values)
    for (T y : values)
      ASSERT_EQ(ulpsBetween(tested(x, y), std::fmod(x, y)), 0)
          << std::hexfloat << x << " % " << y;
}

TEST(Math, RemainderF32IsExact) { expectExactRemainders(symtile_fmod_f32); }
TEST(Math, RemainderF64IsExact) { expectExactRemainders(symtile_fmod_f64); }

TEST(Math, NarrowingRoundsToOdd) {
  for (double x : makeInputs<double>()) {
    float got = symtile_narrow_f64(x);
    if (std::isnan(x) || double(float(x)) == x) {
      ASSERT_EQ(ulpsBetween(got, x), 0) << std::hexfloat << x;
      continue;
    }
    ASSERT_EQ(toBits(got) & 1, 1u) << std::hexfloat << x;
    ASSERT_LT(std::nextafter(got, -INFINITY), x) << std::hexfloat << x;
    ASSERT_GT(std::nextafter(got, INFINITY), x) << std::hexfloat << x;
  }
}

} // namespace
