//===- RunAhead.h - Runs a slice of a loop before its time ------*- C++ -*-===//

#ifndef SYMTILE_PASSES_RUNAHEAD_H
#define SYMTILE_PASSES_RUNAHEAD_H

#include "passes/LoopEffects.h"

#include "mlir/IR/IRMapping.h"

namespace symtile {

/// A copy of a slice with variables of its own, which make up its state. It
/// only runs for iterations that the loop will reach.
class RunAhead {
public:
  using Values = llvm::SmallVector<mlir::Value>;
  /// Ends a step, given the slice's copies. Returns the new `outputs`.
  using Finish = llvm::function_ref<Values(mlir::IRMapping &)>;

  /// The state ends with `outputs`, which are zero before the first step.
  RunAhead(mlir::ImplicitLocOpBuilder &b, mlir::scf::ForOp loop,
           const Slice &slice, mlir::TypeRange outputs = {});

  /// The first iteration's number, followed by the state.
  Values start();
  /// Before the loop: takes one of those a step on, unless it is at the end.
  Values stepBefore(mlir::ValueRange counted, Finish finish);
  /// Keeps the lead that those steps have built up. Returns the state.
  Values keepLead(mlir::ValueRange counted);

  /// In the loop: whether there is an iteration that far ahead.
  mlir::Value hasMore();
  /// Runs that iteration if so. Returns the state after it.
  Values step(mlir::ValueRange state, Finish finish);

private:
  mlir::Value isBelow(mlir::Value counter, mlir::Value bound);
  /// Returns `kept`, which are what `results` gives if the slice runs.
  Values runIf(mlir::Value condition, mlir::Value counter,
               mlir::ValueRange state, mlir::ValueRange kept,
               llvm::function_ref<Values(mlir::IRMapping &)> results);
  mlir::IRMapping bind(mlir::Value counter, mlir::ValueRange state);
  Values nextVariables(mlir::IRMapping &copies);

  mlir::ImplicitLocOpBuilder &b;
  mlir::scf::ForOp loop;
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::SmallVector<mlir::BlockArgument> variables;
  llvm::SmallVector<mlir::Type> outputs;
  mlir::Value lead, limit;
};

/// Adds variables to a loop whose body is being rewritten.
class NewVariables {
public:
  explicit NewVariables(mlir::scf::ForOp loop) : loop(loop) {}

  /// Returns what the body sees of them.
  RunAhead::Values add(mlir::ValueRange initial);
  /// Their values in the next iteration, in the same order.
  void yield(mlir::ValueRange next) { llvm::append_range(yields, next); }
  /// Replaces the loop.
  mlir::scf::ForOp finish();

private:
  mlir::scf::ForOp loop;
  RunAhead::Values inits, yields;
};

} // namespace symtile

#endif // SYMTILE_PASSES_RUNAHEAD_H
