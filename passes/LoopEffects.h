//===- LoopEffects.h - What may run ahead of a loop's body ------*- C++ -*-===//

#ifndef SYMTILE_PASSES_LOOPEFFECTS_H
#define SYMTILE_PASSES_LOOPEFFECTS_H

#include "passes/Passes.h"

#include "llvm/ADT/SetVector.h"

namespace symtile {

/// A part of a loop that can be run by itself.
struct Slice {
  /// Directly in the loop's body.
  llvm::SmallPtrSet<mlir::Operation *, 16> ops;
  /// The variables that those read, with all that updates them.
  llvm::SmallSetVector<mlir::BlockArgument, 4> variables;
};

/// Applies the memory model to running ops some iterations early.
class LoopEffects {
public:
  explicit LoopEffects(mlir::scf::ForOp loop);

  /// The ops of the body that hold waits. They must run ahead with any load
  /// that does. Empty if they have to stay.
  llvm::ArrayRef<mlir::Operation *> movingWaits() const { return waits; }

  /// Whether the loop has an op that no load may pass.
  bool hasWall() const { return wall; }
  /// Whether the kernel can see no change in the array, so that no wait guards
  /// it.
  bool isConstant(mlir::Value base) const;

  /// Adds `value` and what it is computed from. Returns the op that forbids
  /// running those early, or null.
  mlir::Operation *extend(Slice &slice, mlir::Value value) const;
  mlir::Operation *extend(Slice &slice, mlir::Operation *op) const;

  /// Says why `load` is not pipelined.
  void explain(LoadOp load, mlir::Operation *obstacle) const;

private:
  void note(mlir::Operation *op);
  mlir::Operation *writerOf(AccessOpInterface reader) const;
  mlir::Operation *obstacleTo(mlir::Operation *op) const;

  mutable mlir::scf::ForOp loop;
  llvm::SmallVector<mlir::Operation *> waits, writers;
  /// The arguments that the kernel writes anywhere; null stands for any.
  llvm::DenseSet<mlir::Value> written;
  bool kernelAcquires = false;
  /// The first op of each kind: one that no load passes, one that a peer could
  /// be waiting for, and one that acquires and has to stay.
  mlir::Operation *wall = nullptr, *release = nullptr, *guard = nullptr;
  /// Why the guard stays, if it is a wait.
  mlir::Operation *anchor = nullptr;
};

} // namespace symtile

#endif // SYMTILE_PASSES_LOOPEFFECTS_H
