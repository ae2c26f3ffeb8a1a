//===- TensorMapTest.cpp - What the driver is asked to encode -------------===//

#include "runtime/driver/TensorMap.h"
#include "runtime/driver/Drivers.h"
#include "test/runtime/Failures.h"

namespace symtile {
namespace {

constexpr uint64_t State = 0x7000, Array = 0x7f0000000100;

/// What the stand-in for the driver writes in place of a map.
struct Seen {
  uint64_t address, columns, rows, strideBytes;
  uint32_t boxColumns, boxRows;
  int dataType, swizzle;
};

/// Accepts what the documentation of cuTensorMapEncodeTiled allows.
int encodeTiled(EncodedTensorMap *map, int dataType, uint32_t rank,
                void *address, const uint64_t *sides, const uint64_t *strides,
                const uint32_t *box, const uint32_t *steps, int interleave,
                int swizzle, int l2Promotion, int fill) {
  constexpr uint32_t ElementBytes[] = {1, 2, 4};
  constexpr uint32_t SwizzleBytes[] = {0, 32, 64, 128};
  auto at = reinterpret_cast<uint64_t>(address);
  bool valid = reinterpret_cast<uint64_t>(map) % 64 == 0 && rank == 2 &&
               at != 0 && at % 16 == 0 && strides[0] % 16 == 0 &&
               strides[0] < uint64_t(1) << 40 && interleave == 0 &&
               box[0] * ElementBytes[dataType] == SwizzleBytes[swizzle] &&
               l2Promotion == 2 && fill == 0;
  for (int axis : {0, 1})
    valid &= sides[axis] >= 1 && sides[axis] <= uint64_t(1) << 32 &&
             box[axis] >= 1 && box[axis] <= 256 && steps[axis] == 1;
  Seen seen = {at,     sides[0], sides[1], strides[0],
               box[0], box[1],   dataType, swizzle};
  std::memcpy(map, &seen, sizeof(seen));
  return valid ? 0 : 1;
}

Seen seenAt(const void *parameter) {
  Seen seen;
  std::memcpy(&seen, parameter, sizeof(seen));
  return seen;
}

CodeObject withMaps(std::vector<TensorMap> maps) {
  CodeObject code = {"matmul", ""};
  code.tensorMaps = std::move(maps);
  code.argumentNames = {"m", "a", "k", "stride"};
  return code;
}

constexpr TensorMap FromArguments = {1, 2, ~0, ~2, ~3, 128, 64};

Seen encode(uint64_t a, int32_t m, int64_t k, int64_t stride,
            TensorMap map = FromArguments) {
  Parameters parameters;
  parameters.add(State);
  parameters.add(m);
  parameters.add(a);
  parameters.add(k);
  parameters.add(stride);
  return seenAt(
      ParametersWithMaps(withMaps({map}), parameters, encodeTiled).each()[5]);
}

TEST(TensorMap, AxesGoInnermostFirstAndStridesInBytes) {
  Seen seen = encode(Array, 300, 100, 112);
  EXPECT_EQ(seen.address, Array);
  EXPECT_EQ(seen.rows, 300U);
  EXPECT_EQ(seen.columns, 100U);
  EXPECT_EQ(seen.strideBytes, 224U);
  EXPECT_EQ(seen.boxRows, 128U);
  EXPECT_EQ(seen.boxColumns, 64U);
}

TEST(TensorMap, MapsFollowTheOrdinaryParametersInOrder) {
  Parameters parameters;
  parameters.add(State);
  parameters.add(Array);
  ParametersWithMaps all(withMaps({{0, 1, 7, 32, 32, 8, 32},
                                   {0, 2, 8, 32, 32, 8, 32},
                                   {0, 4, 9, 32, 32, 8, 32}}),
                         parameters, encodeTiled);
  EXPECT_EQ(all.each()[0], parameters.each()[0]);
  EXPECT_EQ(all.each()[1], parameters.each()[1]);
  for (int index : {0, 1, 2}) {
    Seen seen = seenAt(all.each()[2 + index]);
    EXPECT_EQ(seen.rows, 7U + index);
    EXPECT_EQ(seen.strideBytes, 32U << index);
    EXPECT_EQ(seen.dataType, index);
    EXPECT_EQ(seen.swizzle, 1 + index);
  }
}

TEST(TensorMap, AnEmptyArrayNeedsNoAddressOrStride) {
  EXPECT_EQ(encode(0, 0, 64, 64).rows, 1U);
  EXPECT_EQ(encode(Array + 2, -5, 64, -1).rows, 1U);
  EXPECT_EQ(encode(0, 16, 0, 1).columns, 1U);
  EXPECT_EQ(encode(0, 16, 64, 64).address, State);
}

TEST(TensorMap, AStrideMayBeZero) {
  EXPECT_EQ(encode(Array, 1, 100, 0).strideBytes, 208U);
  EXPECT_EQ(encode(Array, 9, 100, 0).strideBytes, 0U);
}

TEST(TensorMap, WhatCannotBeEncodedNamesTheArgument) {
  for (int64_t stride : {int64_t(-64), int64_t(4), int64_t(1) << 39, INT64_MAX})
    EXPECT_TRUE(failsWith(ErrorKind::Usage,
                          {"matmul, argument 'stride'", "map of 'a'"},
                          [&] { encode(Array, 2, 64, stride); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"argument 'k'", "columns"},
                        [] { encode(Array, 2, int64_t(1) << 33, 64); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"argument 'a'", "address"},
                        [] { encode(Array + 8, 2, 64, 64); }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"argument 'a'", "512 by 64"}, [] {
    encode(Array, 2, 64, 64, {1, 2, ~0, ~2, ~3, 512, 64});
  }));
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"argument #4", "no such"}, [] {
    encode(Array, 2, 64, 64, {1, 2, ~4, ~2, ~3, 64, 64});
  }));
}

TEST(TensorMap, OtherPlatformsRefuseCodeThatHasOne) {
  EXPECT_TRUE(failsWith(ErrorKind::Usage, {"matmul", "tensor maps"}, [] {
    openDevice("cpu", 0).load(withMaps({FromArguments}));
  }));
}

} // namespace
} // namespace symtile
