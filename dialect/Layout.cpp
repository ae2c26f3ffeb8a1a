//===- Layout.cpp - The algebra of tile layouts ---------------------------===//

#include "dialect/Layout.h"

using namespace mlir;
using namespace symtile;

SmallVector<uint32_t> symtile::bitsOf(uint32_t mask) {
  SmallVector<uint32_t> bits;
  for (; mask; mask &= mask - 1)
    bits.push_back(mask & -mask);
  return bits;
}

uint32_t symtile::packBits(uint32_t value, uint32_t mask) {
  uint32_t packed = 0;
  for (uint32_t to = 1; mask; mask &= mask - 1, to <<= 1)
    if (value & mask & -mask)
      packed |= to;
  return packed;
}

uint32_t symtile::spreadBits(uint32_t value, uint32_t mask) {
  uint32_t spread = 0;
  for (; mask && value; mask &= mask - 1, value >>= 1)
    if (value & 1)
      spread |= mask & -mask;
  return spread;
}

uint32_t symtile::axisBits(ArrayRef<int64_t> shape, unsigned axis) {
  return (shape[axis] - 1) *
         ShapedType::getNumElements(shape.drop_front(axis + 1));
}

uint32_t symtile::sourceBits(BroadcastOp op) {
  uint32_t bits = 0;
  for (auto [axis, side] : llvm::enumerate(shapeOf(op.getSource().getType())))
    if (side != 1)
      bits |= axisBits(shapeOf(op.getType()), axis);
  return bits;
}

uint32_t symtile::sourceIndex(PermuteOp op, uint32_t index) {
  uint32_t source = 0;
  for (auto [axis, old] : llvm::enumerate(op.getOrder()))
    source |= spreadBits(packBits(index, axisBits(shapeOf(op.getType()), axis)),
                         axisBits(shapeOf(op.getSource().getType()), old));
  return source;
}

uint32_t symtile::resultIndex(PermuteOp op, uint32_t index) {
  uint32_t result = 0;
  for (auto [axis, old] : llvm::enumerate(op.getOrder()))
    result |= spreadBits(
        packBits(index, axisBits(shapeOf(op.getSource().getType()), old)),
        axisBits(shapeOf(op.getType()), axis));
  return result;
}

Layout Layout::scalar(BlockShape block) {
  return {{},
          Bases(llvm::Log2_32(block.waveSize), 0),
          Bases(llvm::Log2_32(block.warps), 0)};
}

Layout Layout::blocked(ArrayRef<int64_t> shape, unsigned axis, unsigned vector,
                       BlockShape block) {
  uint32_t along = axisBits(shape, axis);
  SmallVector<uint32_t> bits = bitsOf(along);
  llvm::append_range(bits,
                     bitsOf((ShapedType::getNumElements(shape) - 1) & ~along));

  auto *next =
      bits.begin() +
      std::min<size_t>(bits.size(), llvm::Log2_32(vector * block.waveSize));
  // Further registers stay in a thread's row, where they share an address.
  if (bits.end() - next > llvm::Log2_32(block.warps))
    std::rotate(next,
                std::find_if(next, bits.end(),
                             [&](uint32_t bit) { return !(bit & along); }),
                bits.end());
  return inOrder(bits, vector, block);
}

Layout Layout::inOrder(ArrayRef<uint32_t> order, unsigned vector,
                       BlockShape block) {
  Layout layout = scalar(block);
  for (; vector > 1 && !order.empty(); vector /= 2)
    layout.registers.push_back(order.consume_front());
  for (uint32_t &basis : llvm::concat<uint32_t>(layout.lanes, layout.warps))
    if (!order.empty())
      basis = order.consume_front();
  llvm::append_range(layout.registers, order);
  return layout;
}

Layout Layout::of(Type type, BlockShape block) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? of(cast<LayoutAttr>(tile.getEncoding())) : scalar(block);
}

Layout Layout::of(LayoutAttr attr) {
  return {Bases(attr.getRegisters()), Bases(attr.getLanes()),
          Bases(attr.getWarps())};
}

LayoutAttr Layout::toAttr(MLIRContext *context) const {
  return LayoutAttr::get(context, registers, lanes, warps);
}

bool Layout::covers(int64_t elements, BlockShape block) const {
  if (lanes.size() != llvm::Log2_32(block.waveSize) ||
      warps.size() != llvm::Log2_32(block.warps) ||
      llvm::is_contained(registers, 0U))
    return false;
  Bases all = threads();
  llvm::erase(all, 0U);
  all.append(registers);
  llvm::sort(all);
  return llvm::equal(all, bitsOf(elements - 1));
}

uint32_t Layout::elementOf(unsigned reg) const {
  uint32_t element = 0;
  for (auto [bit, basis] : llvm::enumerate(registers))
    if (reg >> bit & 1)
      element ^= basis;
  return element;
}

unsigned Layout::registerOf(uint32_t element) const {
  unsigned reg = 0;
  for (auto [bit, basis] : llvm::enumerate(registers))
    if (element & basis)
      reg |= 1U << bit;
  return reg;
}

uint32_t Layout::registerBits() const { return elementOf(numRegisters() - 1); }

Layout::Bases Layout::threads() const {
  Bases bases = lanes;
  bases.append(warps);
  return bases;
}

uint32_t Layout::copyBits() const {
  uint32_t bits = 0;
  for (auto [bit, basis] : llvm::enumerate(threads()))
    if (basis == 0)
      bits |= 1U << bit;
  return bits;
}

unsigned Layout::run(uint32_t stride) const {
  unsigned length = 1;
  for (uint32_t basis : registers) {
    if (basis != stride * length)
      break;
    length *= 2;
  }
  return length;
}

Layout Layout::project(uint32_t kept) const {
  Layout result = *this;
  for (uint32_t &basis :
       llvm::concat<uint32_t>(result.registers, result.lanes, result.warps))
    basis = packBits(basis, kept);
  llvm::erase(result.registers, 0U);
  return result;
}

Layout Layout::extend(uint32_t added) const {
  Layout result = *this;
  for (uint32_t &basis :
       llvm::concat<uint32_t>(result.registers, result.lanes, result.warps))
    basis = spreadBits(basis, ~added);
  // Neighbours in memory come first, so that they can be one vector.
  SmallVector<uint32_t> bits = bitsOf(added);
  result.registers.insert(added & 1 ? result.registers.begin()
                                    : result.registers.end(),
                          bits.begin(), bits.end());
  return result;
}

Layout Layout::relabel(function_ref<uint32_t(uint32_t)> rename) const {
  Layout result = *this;
  for (uint32_t &basis :
       llvm::concat<uint32_t>(result.registers, result.lanes, result.warps))
    basis = rename(basis);
  return result;
}
