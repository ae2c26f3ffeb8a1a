//===- SharedMatrix.h - A thread's part of a buffer -------------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_DISTRIBUTE_SHAREDMATRIX_H
#define SYMTILE_LOWERING_DISTRIBUTE_SHAREDMATRIX_H

#include "dialect/Buffer.h"
#include "lowering/distribute/Emitter.h"

namespace symtile {

/// Where a buffer or slot starts: in its ring, and in shared memory.
Value slotOffsetOf(Emitter &e, Value buffer);
Value offsetOf(Emitter &e, Value buffer);

/// Reaches the elements that a layout gives this thread, in the widest vectors
/// that the buffer allows. Each is read when it is first asked for.
class SharedMatrix {
public:
  /// `moved` is XORed into every place.
  SharedMatrix(Emitter &e, Value buffer, const Layout &layout,
               Value moved = {});
  /// Reads four 16-bit elements at a time with a transposing instruction, to
  /// which the lanes give the addresses in `lanes`.
  void readAcross(llvm::ArrayRef<uint32_t> lanes);

  /// Where the element in a register lies.
  Value pointer(unsigned reg);
  /// How many registers one read fills.
  unsigned width() const { return 1U << vectorBits.size(); }
  Value read(unsigned first, unsigned count);
  /// The same, as a vector of i32.
  Value readWords(unsigned first, unsigned count);
  void write(Value tile);

private:
  /// The read that holds a register, and the register's position in it.
  std::pair<Value, unsigned> find(unsigned reg);
  bool isOneRun(unsigned count) const;
  Value inFirstSlot(const Layout &places, uint32_t place);
  unsigned padded(unsigned place) const;

  Emitter &e;
  BufferType type;
  Layout layout;
  unsigned start;
  Value slot, moved;
  mlir::Type element;
  unsigned size;
  /// The bits of the register number that count through one vector.
  llvm::SmallVector<unsigned> vectorBits;
  bool isAcross = false;
  /// By the part of a register's place that the thread's own may overlap.
  llvm::DenseMap<uint32_t, Value> bases;
  llvm::DenseMap<unsigned, Value> reads;
};

} // namespace symtile

#endif // SYMTILE_LOWERING_DISTRIBUTE_SHAREDMATRIX_H
