//===- LayoutTest.cpp - Layouts against enumeration of their elements -----===//

#include "dialect/Layout.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

using namespace symtile;

namespace {

struct Sample {
  llvm::SmallVector<int64_t> shape;
  unsigned axis;
  BlockShape block;
  Layout layout;
  int64_t elements() const { return mlir::ShapedType::getNumElements(shape); }
};

std::vector<Sample> samples() {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
  std::vector<Sample> all(300);
  for (Sample &sample : all) {
    sample.shape.resize(1 + random() % 3);
    for (int64_t &side : sample.shape)
      side = int64_t{1} << random() % 5;
    sample.axis = random() % sample.shape.size();
    sample.block = {std::array{1U, 32U, 64U}[random() % 3], 1U << random() % 3};
    sample.layout = Layout::blocked(sample.shape, sample.axis,
                                    1U << random() % 4, sample.block);
  }
  return all;
}

uint32_t elementIn(const Layout &layout, unsigned thread, unsigned reg) {
  uint32_t element = layout.elementOf(reg);
  for (auto [bit, basis] : llvm::enumerate(layout.threads()))
    element ^= (thread >> bit & 1) * basis;
  return element;
}

std::set<uint32_t> heldBy(const Layout &layout, unsigned thread) {
  std::set<uint32_t> held;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg)
    held.insert(elementIn(layout, thread, reg));
  return held;
}

/// By division, and not by bits.
uint32_t withoutAxis(const Sample &sample, uint32_t element) {
  int64_t inner = mlir::ShapedType::getNumElements(
      llvm::ArrayRef(sample.shape).drop_front(sample.axis + 1));
  return element / (inner * sample.shape[sample.axis]) * inner +
         element % inner;
}

TEST(Layout, EachElementHasOneOwnerThatCanFindIt) {
  for (const Sample &sample : samples()) {
    const Layout &layout = sample.layout;
    ASSERT_TRUE(layout.covers(sample.elements(), sample.block));
    EXPECT_FALSE(layout.covers(2 * sample.elements(), sample.block));
    std::vector<int> owners(sample.elements());
    for (unsigned thread = 0; thread < sample.block.threads(); ++thread)
      for (unsigned reg = 0; reg < layout.numRegisters(); ++reg) {
        uint32_t element = elementIn(layout, thread, reg);
        owners.at(element) += (thread & layout.copyBits()) == 0;
        ASSERT_EQ(layout.registerOf(element), reg);
      }
    EXPECT_EQ(owners, std::vector<int>(sample.elements(), 1));
  }
}

TEST(Layout, AProjectionLeavesEachThreadTheRowsOfItsElements) {
  for (const Sample &sample : samples()) {
    Layout rows = sample.layout.project(~axisBits(sample.shape, sample.axis));
    for (unsigned thread = 0; thread < sample.block.threads(); ++thread) {
      std::set<uint32_t> expected;
      for (uint32_t element : heldBy(sample.layout, thread))
        expected.insert(withoutAxis(sample, element));
      ASSERT_EQ(heldBy(rows, thread), expected);
    }
  }
}

TEST(Layout, AnExtensionProjectsBackAndKeepsItsAxisInOneThread) {
  for (const Sample &sample : samples()) {
    uint32_t along = axisBits(sample.shape, sample.axis);
    Layout rows = sample.layout.project(~along);
    Layout whole = rows.extend(along);
    EXPECT_TRUE(whole.covers(sample.elements(), sample.block));
    EXPECT_TRUE(whole.project(~along) == rows);
    EXPECT_EQ(whole.registerBits() & along, along);
  }
}

} // namespace
