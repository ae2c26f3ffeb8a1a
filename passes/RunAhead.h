//===- RunAhead.h - Runs a slice of a loop before its time ------*- C++ -*-===//

#ifndef SYMTILE_PASSES_RUNAHEAD_H
#define SYMTILE_PASSES_RUNAHEAD_H

#include "passes/LoopEffects.h"

#include "mlir/IR/IRMapping.h"

namespace symtile {

/// A copy of a slice with a counter and variables of its own, which makes up
/// its state. It only runs for iterations that the loop will reach.
class RunAhead {
public:
  using Values = llvm::SmallVector<mlir::Value>;
  /// Ends a step, given the slice's copies. Returns the new `outputs`.
  using Finish = llvm::function_ref<Values(mlir::ImplicitLocOpBuilder &,
                                           mlir::IRMapping &)>;

  /// The state ends with `outputs`, which are zero before the first step.
  RunAhead(mlir::scf::ForOp loop, const Slice &slice,
           mlir::TypeRange outputs = {});

  Values initialState(mlir::ImplicitLocOpBuilder &b) const;
  mlir::Value hasMore(mlir::ImplicitLocOpBuilder &b,
                      mlir::ValueRange state) const;
  /// Runs the next iteration, if there is one. Returns the state after it.
  Values step(mlir::ImplicitLocOpBuilder &b, mlir::ValueRange state,
              Finish finish) const;

private:
  mutable mlir::scf::ForOp loop;
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::SmallVector<mlir::BlockArgument> variables;
  llvm::SmallVector<mlir::Type> outputs;
};

} // namespace symtile

#endif // SYMTILE_PASSES_RUNAHEAD_H
