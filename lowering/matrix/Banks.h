//===- Banks.h - Operands that are read with no bank conflicts --*- C++ -*-===//

#ifndef SYMTILE_LOWERING_MATRIX_BANKS_H
#define SYMTILE_LOWERING_MATRIX_BANKS_H

#include "dialect/Buffer.h"
#include "lowering/matrix/Instructions.h"

namespace symtile {

/// An operand on its way to shared memory.
struct Arriving {
  mlir::RankedTensorType tile;
  /// 0 for the left one.
  unsigned side;
  /// The axis that is K, and the one along which memory is contiguous.
  unsigned depthAxis, contiguousAxis;
  bool isLoaded;
};

BufferType bufferFor(Cores cores, const Instruction &instruction,
                     const Arriving &operand);

/// What each lane bit must add to its address for a transposing read to leave
/// the first two register bits and the lanes of `layout`.
Layout::Bases transposingLanes(MatrixUnit unit, const Layout &layout);

} // namespace symtile

#endif // SYMTILE_LOWERING_MATRIX_BANKS_H
