//===- HoistState.cpp - Reads the rank's state outside loops --------------===//

#include "passes/Passes.h"

namespace symtile {
#define GEN_PASS_DEF_HOISTSTATE
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

static void hoistFrom(LoopLikeOpInterface loop) {
  // In program order, the scalars that are the same on every iteration.
  llvm::SetVector<Operation *> fixed;
  loop->walk([&](Operation *op) {
    auto isFixed = [&](Value value) {
      return loop.isDefinedOutsideOfLoop(value) ||
             fixed.contains(value.getDefiningOp());
    };
    if (op->getNumResults() == 1 && !isTile(op->getResult(0).getType()) &&
        op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
        llvm::all_of(op->getOperands(), isFixed))
      fixed.insert(op);
  });

  // Only what the state's readers need: anything else just holds a register.
  llvm::DenseSet<Operation *> needed;
  for (Operation *op : llvm::reverse(fixed))
    if (isa<RankOp, WorldSizeOp, PeerOffsetOp, IsMappedOp>(op) ||
        llvm::any_of(op->getUsers(),
                     [&](Operation *user) { return needed.contains(user); }))
      needed.insert(op);
  for (Operation *op : fixed)
    if (needed.contains(op))
      loop.moveOutOfLoop(op);
}

namespace {
struct HoistState : symtile::impl::HoistStateBase<HoistState> {
  void runOnOperation() override { getOperation().walk(hoistFrom); }
};
} // namespace
