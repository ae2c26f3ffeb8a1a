//===- Flow.h - How values pass through control flow ------------*- C++ -*-===//

#ifndef SYMTILE_PASSES_FLOW_H
#define SYMTILE_PASSES_FLOW_H

#include "passes/Passes.h"

namespace symtile {

/// One variable of a loop or `if`: any of `inputs` may become any of `outputs`,
/// so all have one type. The first input is the one that is defined first.
struct Flow {
  llvm::SmallVector<mlir::OpOperand *, 2> inputs;
  llvm::SmallVector<mlir::Value, 2> outputs;
};

/// Empty unless `op` is an scf.for, scf.while or scf.if.
llvm::SmallVector<Flow> flowsOf(mlir::Operation *op);

} // namespace symtile

#endif // SYMTILE_PASSES_FLOW_H
