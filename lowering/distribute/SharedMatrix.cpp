//===- SharedMatrix.cpp - A thread's part of a buffer ---------------------===//

#include "lowering/distribute/SharedMatrix.h"

#include "lowering/distribute/Lower.h"
#include "lowering/distribute/MatrixHooks.h"

using namespace mlir;
using namespace symtile;

Value symtile::slotOffsetOf(Emitter &e, Value buffer) {
  auto slot = buffer.getDefiningOp<SlotOp>();
  if (!slot)
    return e.i32(0);
  return arith::MulIOp::create(e, e[slot.getIndex()],
                               e.i32(slotBytesOf(slot.getType())));
}

Value symtile::offsetOf(Emitter &e, Value buffer) {
  return e.add(slotOffsetOf(e, buffer), rangeOf(ownerOf(buffer)).begin);
}

SharedMatrix::SharedMatrix(Emitter &e, Value buffer, const Layout &layout,
                           Value moved)
    : e(e), type(cast<BufferType>(buffer.getType())), layout(layout),
      start(rangeOf(ownerOf(buffer)).begin), slot(slotOffsetOf(e, buffer)),
      moved(moved), element(e.lowerType(type.getElementType())),
      size(element.getIntOrFloatBitWidth() / 8) {
  for (unsigned place = size; place < (e.isSimd() ? BankBytes : VectorBytes);
       place *= 2) {
    const auto *basis = llvm::find_if(layout.registers, [&](uint32_t index) {
      return placeOf(type, index) == place;
    });
    if (basis == layout.registers.end())
      break;
    vectorBits.push_back(1U << (basis - layout.registers.begin()));
  }
}

void SharedMatrix::readAcross(ArrayRef<uint32_t> lanes) {
  isAcross = true;
  vectorBits = {1, 2};
  layout.lanes.assign(lanes.begin(), lanes.end());
}

unsigned SharedMatrix::padded(unsigned place) const {
  return place + place / RunBytes * type.getPadding();
}

Value SharedMatrix::inFirstSlot(const Layout &places, uint32_t place) {
  // Before the loop and in one register, or LLVM adds its parts up each time.
  OpBuilder::InsertionGuard guard(e);
  Operation *holder = e.getBlock()->getParentOp();
  auto loop =
      isa<scf::ForOp>(holder) ? holder : holder->getParentOfType<scf::ForOp>();
  if (loop && !moved)
    e.setInsertionPoint(loop);
  Value own = e.exclusiveOr(e.threadImage(places), e.i32(place));
  if (moved)
    return e.sharedAt(e.add(e.exclusiveOr(own, moved), start));
  if (unsigned padding = type.getPadding())
    own = e.add(own, e.shiftLeft(e.shiftRight(own, llvm::Log2_32(RunBytes)),
                                 llvm::Log2_32(padding)));
  return e.matrixHooks.pinned(e, e.sharedAt(e.add(own, start)),
                              layout.lanes == Layout::scalar(e.block).lanes);
}

Value SharedMatrix::pointer(unsigned reg) {
  Layout places =
      layout.relabel([&](uint32_t index) { return placeOf(type, index); });
  // A swizzle only ever moves a vector within its pass over the banks.
  uint32_t overlap = moved && !e.isSimd() ? BankBytes - VectorBytes : 0;
  for (uint32_t place : places.threads())
    overlap |= place;
  uint32_t place = places.elementOf(reg);
  Value &base = bases[place & overlap];
  if (!base)
    base = e.advance(inFirstSlot(places, place & overlap), e.getI8Type(), slot);
  return e.advance(base, e.getI8Type(), e.i32(padded(place & ~overlap)));
}

std::pair<Value, unsigned> SharedMatrix::find(unsigned reg) {
  unsigned position = 0;
  for (auto [index, bit] : llvm::enumerate(vectorBits)) {
    position |= (reg & bit ? 1 : 0) << index;
    reg &= ~bit;
  }
  if (Value known = reads.lookup(reg))
    return {known, position};
  unsigned bytes = width() * size;
  Type vector = size < 4 && bytes >= 4
                    ? VectorType::get(bytes / 4, e.getI32Type())
                    : VectorType::get(width(), element);
  Value value = isAcross
                    ? e.call("read_transposed", e.getI64Type(), pointer(reg))
                    : LLVM::LoadOp::create(e, vector, pointer(reg),
                                           std::min(bytes, VectorBytes));
  e.matrixHooks.separateFromCopies(value.getDefiningOp(), false);
  return {reads[reg] = e.bitcast(value, vector), position};
}

bool SharedMatrix::isOneRun(unsigned count) const {
  for (auto [index, bit] : llvm::enumerate(bitsOf(count - 1)))
    if (index >= vectorBits.size() || vectorBits[index] != bit)
      return false;
  return true;
}

Value SharedMatrix::read(unsigned first, unsigned count) {
  if (!isOneRun(count))
    return e.concat(
        {read(first, count / 2), read(first + count / 2, count / 2)});
  auto [value, position] = find(first);
  return e.slice(e.bitcast(value, VectorType::get(width(), element)), position,
                 count);
}

Value SharedMatrix::readWords(unsigned first, unsigned count) {
  unsigned perWord = 4 / size;
  Values words;
  for (unsigned reg = first; reg < first + count; reg += perWord) {
    Value word = isOneRun(perWord)
                     ? e.at(find(reg).first, find(reg).second / perWord)
                     : read(reg, perWord);
    words.push_back(e.bitcast(word, e.getI32Type()));
  }
  return e.join(words);
}

void SharedMatrix::write(Value tile) {
  unsigned inVector = 0;
  for (unsigned bit : vectorBits)
    inVector |= bit;
  unsigned bytes = width() * size;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg) {
    if (reg & inVector)
      continue;
    SmallVector<int32_t> registers{static_cast<int32_t>(reg)};
    for (unsigned bit : vectorBits)
      for (int32_t earlier : SmallVector<int32_t>(registers))
        registers.push_back(earlier | static_cast<int32_t>(bit));
    Value vector = e.pick(tile, registers);
    if (size < 4 && bytes >= 4)
      vector = e.bitcast(vector, VectorType::get(bytes / 4, e.getI32Type()));
    e.matrixHooks.separateFromCopies(
        LLVM::StoreOp::create(e, vector, pointer(reg),
                              std::min(bytes, VectorBytes)),
        false);
  }
}
