//===- Banks.cpp - Operands that are read with no bank conflicts ----------===//

#include "lowering/matrix/Banks.h"

using namespace mlir;
using namespace symtile;

/// The three lowest bits in which the lanes of one read differ, beyond a
/// vector.
static SmallVector<uint32_t> bitsOfOneRead(const Instruction &instruction,
                                           const Arriving &operand,
                                           unsigned inner) {
  uint32_t outer = axisBits(operand.tile.getShape(), 1 - inner);
  uint32_t third = inner == operand.depthAxis ? 4 : instruction.depth / 4;
  return {spreadBits(1, outer), spreadBits(2, outer), spreadBits(third, outer)};
}

BufferType symtile::bufferFor(Cores cores, const Instruction &instruction,
                              const Arriving &operand) {
  auto [tile, side, depthAxis, contiguous, isLoaded] = operand;
  if (instruction.unit == MatrixUnit::Fma)
    return panelBuffer(tile, depthAxis ^ side,
                       cores == Cores::None ? Swizzle::None
                                            : Swizzle::Standard);
  bool readsAcross = instruction.elementBytes() == 2 &&
                     tile.getDimSize(contiguous) >= 16 &&
                     (cores == Cores::Cdna4 || cores == Cores::Hopper);
  unsigned inner = readsAcross ? contiguous : depthAxis;
  if (cores == Cores::Cdna4 && inner == contiguous && isLoaded)
    if (BufferType padded = paddedBuffer(
            tile, inner, bitsOfOneRead(instruction, operand, inner)))
      return padded;
  bool rotates = inner != contiguous && instruction.unit != MatrixUnit::Wgmma;
  Swizzle rotating =
      cores == Cores::Cdna4 ? Swizzle::RotatingWide : Swizzle::Rotating;
  return panelBuffer(tile, inner, rotates ? rotating : Swizzle::Standard);
}

Layout::Bases symtile::transposingLanes(MatrixUnit unit, const Layout &layout) {
  ArrayRef<uint32_t> reg = layout.registers, lane = layout.lanes;
  if (unit == MatrixUnit::Mma)
    return {reg[0], lane[0], lane[1], reg[1], 0};
  return {lane[2], lane[3], reg[0], reg[1], lane[4], lane[5]};
}
