//===- Passes.h - From tiles to one thread's code ---------------*- C++ -*-===//

#ifndef SYMTILE_LOWERING_PASSES_H
#define SYMTILE_LOWERING_PASSES_H

#include "lowering/Target.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace symtile {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lowering/Passes.h.inc"

/// Adds `symtile-to-llvm`, which takes a module of kernels to the LLVM dialect.
void buildPipeline(mlir::OpPassManager &module, const Target &target);

/// Makes that pipeline and each of its passes known by name.
void registerPipeline();

} // namespace symtile

#endif // SYMTILE_LOWERING_PASSES_H
