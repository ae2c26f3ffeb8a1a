//===- FillEarly.cpp - Starts a tile's copies during the last's -----------===//

#include "passes/FillEarly.h"

#include "dialect/Buffer.h"
#include "passes/RunAhead.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace symtile;

/// With room for two blocks, one already works while the other stores. A change
/// of layout needs room beside the rings, which it can no longer share.
static bool isWorthIt(scf::ForOp outer, ArrayRef<BufferOp> rings,
                      unsigned sharedLimit) {
  unsigned bytes = 0;
  for (BufferOp ring : rings)
    bytes += rangeOf(ring).end;
  WalkResult others =
      outer->getParentOfType<func::FuncOp>().walk([&](Operation *op) {
        bool isOther = isa<BufferOp>(op) && !op->use_empty() &&
                       !llvm::is_contained(rings, op);
        return isOther || isa<GatherOp>(op) ? WalkResult::interrupt()
                                            : WalkResult::advance();
      });
  return !others.wasInterrupted() && 2 * bytes > sharedLimit &&
         bytes + RoundBytes <= sharedLimit;
}

/// Then it does not matter which waits and stores the slice passes.
static bool readsOnlyConstants(const Slice &slice, const LoopEffects &effects) {
  auto check = [&](Operation *op) {
    bool isSafe = !isa<AccessOpInterface, CopyWindowOp>(op) ||
                  (!isa<WaitOp>(op) && effects.isConstant(op->getOperand(0)));
    return isSafe ? WalkResult::advance() : WalkResult::interrupt();
  };
  return llvm::none_of(slice.ops, [&](Operation *op) {
    return op->walk(check).wasInterrupted();
  });
}

void symtile::fillEarly(scf::ForOp prologue, Operation *drained,
                        ArrayRef<BufferOp> rings, const LoopEffects &effects,
                        unsigned sharedLimit) {
  auto outer = cast<scf::ForOp>(prologue->getParentOp());
  if (effects.hasWall() || !isWorthIt(outer, rings, sharedLimit) ||
      llvm::any_of(prologue.getResultTypes(), llvm::IsaPred<PointerType>))
    return;
  Slice slice;
  llvm::SetVector<Value> inputs(prologue->operand_begin(),
                                prologue->operand_end());
  getUsedValuesDefinedAbove(prologue->getRegions(), inputs);
  for (Value input : inputs)
    if (!input.getDefiningOp<BufferOp>() && effects.extend(slice, input))
      return;
  slice.ops.insert(prologue);
  if (!readsOnlyConstants(slice, effects))
    return;

  for (BufferOp ring : rings)
    ring->moveBefore(outer);
  cast<SyncThreadsOp>(prologue->getPrevNode())->moveBefore(outer);
  ImplicitLocOpBuilder b(prologue.getLoc(), outer);
  RunAhead ahead(b, outer, slice, prologue.getResultTypes());
  auto finish = [&](IRMapping &copies) -> RunAhead::Values {
    return copies.lookup(prologue.getOperation())->getResults();
  };
  NewVariables variables(outer);
  RunAhead::Values state =
      variables.add(ahead.keepLead(ahead.stepBefore(ahead.start(), finish)));
  b.setInsertionPointAfter(drained);
  SyncThreadsOp::create(b);
  variables.yield(ahead.step(state, finish));
  prologue.replaceAllUsesWith(
      ArrayRef(state).take_back(prologue.getNumResults()));
  prologue.erase();
  variables.finish();
}
