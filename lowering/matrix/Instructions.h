//===- Instructions.h - Matrix instructions and their lanes -----*- C++ -*-===//

#ifndef SYMTILE_LOWERING_MATRIX_INSTRUCTIONS_H
#define SYMTILE_LOWERING_MATRIX_INSTRUCTIONS_H

#include "dialect/Layout.h"
#include "lowering/Target.h"

namespace symtile {

/// What one wave holds of a matrix. For each bit of the register and lane
/// numbers: a step of that many rows, or if negative of that many columns. Both
/// operands count as having K along their columns.
struct LaneMap {
  llvm::SmallVector<int, 6> registers, lanes;
};

struct Instruction {
  MatrixUnit unit;
  /// Its K.
  unsigned depth;
  /// The operands' elements.
  mlir::Type lhs, rhs;

  static Instruction of(MultiplyOp op);
  /// The widest of `cores` that fits, or else plain FMA. It takes other types
  /// than the dot's if that needs an upcast.
  static Instruction choose(Cores cores, DotOp dot, BlockShape block);

  unsigned elementBytes() const { return lhs.getIntOrFloatBitWidth() / 8; }
  /// The M and N of one wave.
  unsigned rows() const { return 16; }
  unsigned columns() const;
  LaneMap operandMap(unsigned side) const;
  LaneMap sumMap() const;

  /// The registers start with one instruction's, then go along the columns.
  /// With `wholeRows`, each row stays in one wave if the rows are enough.
  Layout sumLayout(llvm::ArrayRef<int64_t> shape, BlockShape block,
                   bool wholeRows) const;

  /// Any order of K gives the product, if both operands keep it. These return
  /// the bits of K for those of one instruction, then the others. This one lets
  /// a sum be the next left operand with no exchange between lanes.
  llvm::SmallVector<uint32_t> chainedOrder(unsigned k) const;
  /// This one lets a lane read the widest vectors.
  llvm::SmallVector<uint32_t> wideOrder(unsigned k) const;
  llvm::SmallVector<uint32_t> ownOrder(unsigned k) const {
    return bitsOf(k - 1);
  }

  /// The layout in which an operand of `shape`, with K along `axis`, meets a
  /// sum. The registers go through one instruction, the other side, then K.
  Layout operandLayout(unsigned side, llvm::ArrayRef<int64_t> shape,
                       unsigned axis, llvm::ArrayRef<uint32_t> order,
                       llvm::ArrayRef<int64_t> sumShape,
                       const Layout &sum) const;

private:
  llvm::SmallVector<uint32_t>
  orderWithLanes(unsigned k, llvm::ArrayRef<uint32_t> lanes) const;
};

} // namespace symtile

#endif // SYMTILE_LOWERING_MATRIX_INSTRUCTIONS_H
