//===- LayoutPlan.h - Decides the layouts of a kernel's tiles ---*- C++ -*-===//

#ifndef SYMTILE_PASSES_LAYOUTPLAN_H
#define SYMTILE_PASSES_LAYOUTPLAN_H

#include "passes/Contiguity.h"
#include "passes/Flow.h"

namespace symtile {

/// Whether `op` can simply be repeated in each layout that its users want.
bool isRepeatable(mlir::Operation *op);

/// The layout in which a repeatable `op` needs its tiles to give `result`.
Layout operandLayout(mlir::Operation *op, const Layout &result);

/// A place that exists once and so has one layout: an access, a reduction, a
/// report, or a variable of a loop or `if`.
struct Site {
  Flow tiles;
  mlir::Operation *op = nullptr;
  /// That of the inputs.
  std::optional<Layout> layout;
};

/// Gives each site a layout, with as few conversions between them as it can.
class LayoutPlan {
public:
  LayoutPlan(mlir::func::FuncOp kernel, BlockShape block);

  llvm::ArrayRef<Site> sites() const { return all; }

  /// The layout that `value` has for nothing because it is computed from a
  /// site's output. None if all layouts cost it the same.
  std::optional<Layout> natural(mlir::Value value) const;
  /// The layout in which to compute `value` for a user that wants `wanted`.
  Layout madeIn(mlir::Value value, const Layout &wanted) const;

private:
  void findSites();
  void addSites(MultiplyOp op);
  std::optional<Layout> operandAccess(AccessOpInterface access,
                                      unsigned axis) const;
  void coalesceAccesses();
  bool follow(Site &site);
  void flowForward(bool guess);
  void flowBackward(const Site &site);
  void flowThrough(mlir::Operation *op);
  void decide(Site &site, const Layout &layout);
  Layout guessFor(const Site &site) const;
  Layout blocked(mlir::Type tile, unsigned axis, unsigned atLeast = 1) const;

  mlir::func::FuncOp kernel;
  BlockShape block;
  Contiguity contiguity;
  llvm::SmallVector<Site, 0> all;
  llvm::DenseMap<mlir::Value, size_t> siteOf;
  llvm::DenseMap<mlir::Value, Layout> naturals;
  /// For values computed from a broadcast: a layout that costs its source no
  /// conversion.
  llvm::DenseMap<mlir::Value, Layout> suggestions;
  llvm::DenseSet<mlir::Value> demanded;
  /// The widest vector of any access, by tile shape and axis.
  llvm::DenseMap<std::pair<llvm::ArrayRef<int64_t>, unsigned>, unsigned> widest;
};

} // namespace symtile

#endif // SYMTILE_PASSES_LAYOUTPLAN_H
