//===- HeapTest.cpp - Offsets, and the pool of local memory ---------------===//

#include "runtime/world/Heap.h"
#include "runtime/driver/Drivers.h"
#include "runtime/world/LocalPool.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace symtile {

TEST(Heap, BlocksAreAlignedAndApartEvenWhenEmpty) {
  Heap heap(1024, 4096);
  EXPECT_EQ(heap.allocate(1)->offset, 1024U);
  EXPECT_EQ(heap.allocate(0)->offset, 1280U);
  EXPECT_EQ(heap.allocate(257)->offset, 1536U);
  EXPECT_EQ(heap.usedBytes(), 1024U);
}

TEST(Heap, RunningOutChangesNothing) {
  Heap heap(0, 1024);
  EXPECT_FALSE(heap.allocate(1025));
  EXPECT_FALSE(heap.allocate(UINT64_MAX));
  EXPECT_EQ(heap.allocate(1024)->offset, 0U);
  EXPECT_FALSE(heap.allocate(0));
}

TEST(Heap, GapsMergeInAnyOrder) {
  std::array<uint64_t, 4> offsets = {0, 256, 512, 768};
  do {
    Heap heap(0, 1024);
    for (int block = 0; block < 4; ++block)
      heap.allocate(256);
    for (uint64_t offset : offsets)
      heap.free(offset);
    EXPECT_EQ(heap.largestGap(), 1024U);
  } while (std::ranges::next_permutation(offsets).found);
}

TEST(Heap, OnlyBytesThatWereUsedAreDirty) {
  Heap heap(0, 4096);
  EXPECT_EQ(heap.allocate(512)->dirtyBytes, 0U);
  heap.free(0);
  EXPECT_EQ(heap.allocate(2048)->dirtyBytes, 512U);
}

TEST(LocalPool, ABlockIsReusedOnlyOnItsOwnStream) {
  auto pool = std::make_shared<LocalPool>(openDevice("cpu", 0));
  int other = 0;
  uint64_t first = pool->allocate(1000, nullptr)->address;
  EXPECT_NE(pool->allocate(1000, &other)->address, first);
  MemoryRef again = pool->allocate(990, nullptr);
  EXPECT_EQ(again->address, first);
  EXPECT_NE(pool->allocate(1000, nullptr)->address, first);
}

} // namespace symtile
