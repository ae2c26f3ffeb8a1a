//===- Float8Test.cpp - FP8 conversions against a search of every byte ----===//

#include "runtime/device/Float8.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

namespace {

using symtile::math::fromBits;
using symtile::math::toBits;

struct Encoding {
  std::string name;
  float (*decode)(uint32_t);
  uint32_t (*encode)(float);
  int fractionBits;
  int bias;
  uint32_t largestByte;

  bool hasNegativeZero() const { return !name.ends_with("uz"); }

  float valueOf(uint32_t byte) const {
    uint32_t code = byte % 128;
    float sign = byte < 128 ? 1 : -1;
    if (name == "e5m2" && code == largestByte + 1)
      return sign * INFINITY;
    if (code > largestByte || (byte == 128 && !hasNegativeZero()))
      return NAN;
    int exponent = int(code >> fractionBits), one = 1 << fractionBits;
    int significand = int(code) % one + (exponent ? one : 0);
    return sign * std::ldexp(float(significand),
                             std::max(exponent, 1) - bias - fractionBits);
  }

  uint32_t nearestByte(float x) const {
    double magnitude = std::min(std::abs(x), valueOf(largestByte));
    uint32_t best = 0;
    for (uint32_t code = 1; code <= largestByte; ++code) {
      double gain = std::abs(valueOf(best) - magnitude) -
                    std::abs(valueOf(code) - magnitude);
      if (gain > 0 || (gain == 0 && code % 2 == 0))
        best = code;
    }
    return std::signbit(x) && (best || hasNegativeZero()) ? best + 128 : best;
  }
};

using Float8 = testing::TestWithParam<Encoding>;

TEST_P(Float8, DecodesEveryByte) {
  const Encoding &encoding = GetParam();
  for (uint32_t byte = 0; byte < 256; ++byte) {
    float wanted = encoding.valueOf(byte);
    for (uint32_t word : {byte, byte | 0xffffff00}) {
      if (std::isnan(wanted))
        EXPECT_TRUE(std::isnan(encoding.decode(word))) << word;
      else
        EXPECT_EQ(toBits(encoding.decode(word)), toBits(wanted)) << word;
    }
  }
}

TEST_P(Float8, RoundsToNearestEvenAndSaturates) {
  const Encoding &encoding = GetParam();
  std::vector<float> inputs = {INFINITY, 3e38f, 1e-40f, 65536, 464, 256};
  for (uint32_t code = 0; code < encoding.largestByte; ++code) {
    float low = encoding.valueOf(code), high = encoding.valueOf(code + 1);
    for (float x : {low, (low + high) / 2, high})
      inputs.insert(inputs.end(),
                    {x, std::nextafter(x, 0.0f), std::nextafter(x, INFINITY)});
  }
  std::mt19937 random(1);
  for (int i = 0; i < 4000; ++i)
    inputs.push_back(fromBits<float>(random() % toBits(INFINITY)));
  for (float magnitude : inputs)
    for (float x : {magnitude, -magnitude})
      ASSERT_EQ(encoding.encode(x), encoding.nearestByte(x))
          << std::hexfloat << x;
}

TEST_P(Float8, KeepsNaN) {
  for (uint32_t bits : {0x7fc00000u, 0xffc00000u, 0x7f800001u, 0xffffffffu}) {
    uint32_t byte = GetParam().encode(fromBits<float>(bits));
    EXPECT_LT(byte, 256u);
    EXPECT_TRUE(std::isnan(GetParam().valueOf(byte))) << bits;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Formats, Float8,
    testing::Values(Encoding{"e4m3fn", symtile_e4m3fn_to_f32,
                             symtile_f32_to_e4m3fn, 3, 7, 0x7e},
                    Encoding{"e5m2", symtile_e5m2_to_f32, symtile_f32_to_e5m2,
                             2, 15, 0x7b},
                    Encoding{"e4m3fnuz", symtile_e4m3fnuz_to_f32,
                             symtile_f32_to_e4m3fnuz, 3, 8, 0x7f},
                    Encoding{"e5m2fnuz", symtile_e5m2fnuz_to_f32,
                             symtile_f32_to_e5m2fnuz, 2, 16, 0x7f}),
    [](const auto &info) { return info.param.name; });

TEST(Float8Families, EncodeTheSameValuesDifferently) {
  EXPECT_EQ(symtile_f32_to_e4m3fn(448), 0x7eu);
  EXPECT_EQ(symtile_f32_to_e4m3fn(1), 0x38u);
  EXPECT_EQ(symtile_f32_to_e4m3fnuz(240), 0x7fu);
  EXPECT_EQ(symtile_f32_to_e4m3fnuz(1), 0x40u);
}

TEST(Float8Families, DecodeTheSameBytesDifferently) {
  EXPECT_TRUE(std::isnan(symtile_e4m3fnuz_to_f32(0x80)));
  EXPECT_EQ(symtile_e4m3fnuz_to_f32(0xff), -240);
  EXPECT_EQ(toBits(symtile_e4m3fn_to_f32(0x80)), toBits(-0.0f));
  EXPECT_TRUE(std::isnan(symtile_e4m3fn_to_f32(0xff)));
}

} // namespace
