//===- FillEarly.h - Starts a tile's copies during the last's ---*- C++ -*-===//

#ifndef SYMTILE_PASSES_FILLEARLY_H
#define SYMTILE_PASSES_FILLEARLY_H

#include "passes/LoopEffects.h"

namespace symtile {

/// In a loop over tiles, runs each `prologue` an iteration early, as soon as
/// the op `drained` has freed the rings. Their first copies then overlap the
/// storing of the tile before. Does nothing where that is unsafe or gains
/// nothing. `effects` are that loop's, from before the inner one was pipelined.
void fillEarly(mlir::scf::ForOp prologue, mlir::Operation *drained,
               llvm::ArrayRef<BufferOp> rings, const LoopEffects &effects,
               unsigned sharedLimit);

} // namespace symtile

#endif // SYMTILE_PASSES_FILLEARLY_H
