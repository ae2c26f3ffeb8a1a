//===- TensorMaps.h - Which windows a copy engine can fetch -----*- C++ -*-===//

#ifndef SYMTILE_PASSES_TENSORMAPS_H
#define SYMTILE_PASSES_TENSORMAPS_H

#include "passes/Contiguity.h"

namespace symtile {

/// A window of an array that the launch can describe from its arguments.
struct MappedWindow {
  /// None unless a copy engine can fill `buffer` with the window.
  static std::optional<MappedWindow> of(WindowOp window, BufferType buffer,
                                        const Contiguity &contiguity);

  /// `at` are the coordinates, as this iteration has them.
  void copy(mlir::ImplicitLocOpBuilder &b, mlir::Value outerAt,
            mlir::Value innerAt, mlir::Value slot, mlir::Value fence) const;

  mlir::Value base, outer, inner, outerSide, innerSide;
  llvm::SmallVector<int64_t, 7> map;
};

} // namespace symtile

#endif // SYMTILE_PASSES_TENSORMAPS_H
