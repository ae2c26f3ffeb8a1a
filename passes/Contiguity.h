//===- Contiguity.h - What is known of integers along each axis -*- C++ -*-===//

#ifndef SYMTILE_PASSES_CONTIGUITY_H
#define SYMTILE_PASSES_CONTIGUITY_H

#include "passes/Passes.h"

namespace symtile {

/// Facts along one axis, which is cut into aligned groups. All are powers of
/// two, and 1 says nothing.
struct AxisFacts {
  /// Each group of this many elements counts up by one.
  int64_t contiguity = 1;
  /// Divides the first element of each such group. For a pointer, in bytes.
  int64_t divisibility = 1;
  /// Each group of this many elements is one value.
  int64_t constancy = 1;

  /// What divides the first element of each group of `size`.
  int64_t divisibilityOf(int64_t size) const {
    return size >= contiguity ? divisibility : std::min(divisibility, size);
  }
  /// The largest contiguous groups that start on a multiple of their size.
  int64_t alignedRun() const { return std::min(contiguity, divisibility); }

  bool operator==(const AxisFacts &) const = default;
};

/// One entry an axis; a scalar counts as one axis of length 1.
using Facts = llvm::SmallVector<AxisFacts, 3>;

class Contiguity {
public:
  explicit Contiguity(mlir::func::FuncOp kernel);

  Facts of(mlir::Value value) const;

  /// How many neighbours along `axis` an access may treat as one aligned
  /// vector, of at most 16 bytes, with one mask and one peer.
  unsigned vectorWidth(AccessOpInterface access, unsigned axis) const;

private:
  void visit(mlir::Block &block);
  void visitControlFlow(mlir::Operation *op);
  /// Weakens what is known of `value` to hold for `facts` too. Returns whether
  /// that changed it.
  bool meet(mlir::Value value, const Facts &facts);
  Facts transfer(mlir::Operation *op) const;
  AxisFacts transferAlong(mlir::Operation *op, unsigned axis) const;

  llvm::DenseMap<mlir::Value, Facts> known;
};

} // namespace symtile

#endif // SYMTILE_PASSES_CONTIGUITY_H
