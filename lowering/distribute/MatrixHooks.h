//===- MatrixHooks.h - Each target's matrix and copy instructions *- C++ -*===//

#ifndef SYMTILE_LOWERING_DISTRIBUTE_MATRIXHOOKS_H
#define SYMTILE_LOWERING_DISTRIBUTE_MATRIXHOOKS_H

#include "lowering/distribute/Emitter.h"
#include "lowering/matrix/Instructions.h"

namespace symtile {

/// A lane's registers as a vector of i32, or wgmma's descriptor as an i64.
struct Factor {
  Value value;
  /// Of a descriptor: K is not the inner side.
  bool isTransposed = false;
};

/// One box of a window.
struct Box {
  CopyWindowOp op;
  /// An i32 that is set in the one lane that starts the copy.
  Value chosen;
  Value outer, inner, to, arrival;
};

class MatrixHooks {
public:
  virtual ~MatrixHooks() = default;

  /// Returns the lane's registers of the new sum.
  virtual Value multiply(Emitter &e, const Instruction &instruction, Factor lhs,
                         Factor rhs, Value sum) const = 0;

  /// The same registers, which are written before anything that follows.
  virtual Value settled(Emitter &e, Value registers) const { return registers; }
  // Multiplies that run in the background lie between these two.
  virtual void beginGroup(Emitter &e) const {}
  virtual void endGroup(Emitter &e) const {}
  /// Waits for all but the `later` groups, and ties `sum` to that moment.
  virtual Value awaitGroups(Emitter &e, Value sum, unsigned later) const {
    return sum;
  }
  /// Lets those multiplies see what this thread has put in shared memory.
  virtual void publish(Emitter &e) const {}
  /// The same value, which LLVM will keep and not compute again.
  virtual Value pinned(Emitter &e, Value value, bool isUniform) const {
    return value;
  }
  /// Of an offset in shared memory, as a descriptor counts.
  virtual Value describedAddress(Emitter &e, Value offset) const {
    return offset;
  }

  /// Starts a copy of 16 bytes, or of zeros where masked off. Into a padded
  /// buffer, `to` is the wave's and each lane's vector follows the last's.
  virtual void copy(Emitter &e, const Transfer &from, Value to,
                    bool isPadded) const = 0;
  virtual void commitCopies(Emitter &e) const {}
  /// If `full`, the `later` groups hold `copies` instructions.
  virtual void awaitCopies(Emitter &e, unsigned later, unsigned copies,
                           Value full) const {}
  /// Tells LLVM that `access` to shared memory is, or never meets, such a copy.
  virtual void separateFromCopies(mlir::Operation *access, bool isCopy) const {}

  /// Starts fetching the description of what `op` copies.
  virtual void prefetchMap(Emitter &e, CopyWindowOp op) const {}
  virtual void copyBox(Emitter &e, const Box &box) const {}
};

const MatrixHooks &amdgpuMatrixHooks();
const MatrixHooks &nvptxMatrixHooks();
const MatrixHooks &cpuMatrixHooks();

} // namespace symtile

#endif // SYMTILE_LOWERING_DISTRIBUTE_MATRIXHOOKS_H
