//===- BanksTest.cpp - Reads of operands against each GPU's banks ---------===//

#include "lowering/matrix/Banks.h"

#include "mlir/IR/Builders.h"

#include <gtest/gtest.h>

#include <map>
#include <set>

using namespace mlir;
using namespace symtile;

namespace {

/// The lanes that are served together have the same number.
unsigned phaseOf(Cores cores, unsigned bytes, unsigned lane) {
  unsigned quad = lane / 4 % 8, half = lane / 32;
  if (bytes == 16 && cores == Cores::Cdna4)
    return half * 2 + (0b10010110 >> quad & 1);
  if (bytes == 16 && (cores == Cores::Cdna2 || cores == Cores::Cdna3))
    return half * 4 + (quad < 4 ? quad : (quad - 4) ^ 1);
  return lane / ((cores == Cores::Cdna4 ? 256 : 128) / bytes);
}

/// The most words that one bank has to give for one phase of a read.
size_t conflicts(Cores cores, BufferType buffer, ArrayRef<uint32_t> lanes,
                 unsigned bytes) {
  unsigned banks = cores == Cores::Cdna4 ? 64 : 32;
  std::map<std::pair<unsigned, unsigned>, std::set<unsigned>> words;
  for (unsigned lane = 0; lane < 1U << lanes.size(); ++lane) {
    uint32_t index = 0;
    for (auto [bit, basis] : llvm::enumerate(lanes))
      index |= (lane >> bit & 1) * basis;
    unsigned place = placeOf(buffer, index);
    place += place / RunBytes * buffer.getPadding();
    for (unsigned word = place / 4; word < (place + bytes) / 4; ++word)
      words[{phaseOf(cores, bytes, lane), word % banks}].insert(word);
  }
  size_t most = 0;
  for (const auto &[bank, wanted] : words)
    most = std::max(most, wanted.size());
  return most;
}

struct Case {
  Cores cores;
  MatrixUnit unit;
  unsigned depth, bits;
};

class Banks : public testing::Test {
protected:
  Banks() { context.loadDialect<SymtileDialect>(); }

  /// Of the right operand of a tile of 128 x 128, `k` deep.
  size_t conflictsOf(Case each, int64_t k, bool isDepthMajor,
                     bool swizzles = true) {
    Type element = Builder(&context).getIntegerType(each.bits);
    Instruction instruction{each.unit, each.depth, element, element};
    auto tile = RankedTensorType::get({k, 128}, element);
    BufferType buffer = swizzles ? bufferFor(each.cores, instruction,
                                             {tile, 1, 0, !isDepthMajor, true})
                                 : panelBuffer(tile, 0, Swizzle::None);
    BlockShape block{each.unit == MatrixUnit::Mfma ? 64U : 32U, 4};
    bool isAcross = buffer.getInner() == 1;
    Layout layout = instruction.operandLayout(
        1, tile.getShape(), 0,
        isAcross ? instruction.ownOrder(k) : instruction.wideOrder(k),
        {128, 128}, instruction.sumLayout({128, 128}, block, false));
    if (isAcross)
      return conflicts(each.cores, buffer, transposingLanes(each.unit, layout),
                       each.unit == MatrixUnit::Mma ? 16 : 8);
    return conflicts(each.cores, buffer, layout.lanes, 16);
  }

  MLIRContext context;
};

TEST_F(Banks, NoReadOfAnOperandConflicts) {
  using enum Cores;
  using enum MatrixUnit;
  const Case cases[] = {
      {Cdna2, Mfma, 16, 16},   {Cdna3, Mfma, 16, 16},  {Cdna3, Mfma, 32, 8},
      {Cdna3, Mfma, 4, 32},    {Cdna4, Mfma, 32, 16},  {Cdna4, Mfma, 64, 8},
      {Cdna4, Mfma, 128, 8},   {Cdna4, Mfma, 4, 32},   {Rdna3, Wmma11, 16, 16},
      {Rdna4, Wmma12, 16, 16}, {Rdna4, Wmma12, 16, 8}, {Hopper, Mma, 16, 16},
      {Hopper, Mma, 32, 8}};
  for (auto [index, each] : llvm::enumerate(cases))
    for (unsigned rowBytes : {64, 128, 256})
      for (bool isDepthMajor : {true, false})
        if (unsigned k = rowBytes * 8 / each.bits; k >= each.depth)
          EXPECT_EQ(conflictsOf(each, k, isDepthMajor), 1U)
              << "case " << index << ", K " << k << ", K-major "
              << isDepthMajor;
}

TEST_F(Banks, TheyDoWithoutASwizzle) {
  EXPECT_EQ(
      conflictsOf({Cores::Rdna4, MatrixUnit::Wmma12, 16, 16}, 64, true, false),
      8U);
}

} // namespace
