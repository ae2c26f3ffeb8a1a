//===- BoundLoops.cpp - A deadline for loops that could be polling --------===//

#include "passes/TileBuilder.h"

namespace symtile {
#define GEN_PASS_DEF_BOUNDLOOPS
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

static bool couldPoll(scf::WhileOp loop) {
  bool reads = false;
  loop.walk([&](Operation *op) {
    reads |= isa<LoadOp, AtomicOp, GetOp, GetBytesOp, PollOp>(op);
  });
  return reads;
}

/// A read of the same address on each iteration is waiting for it to change.
/// Were each thread to look for itself, they would leave at different times.
static void markPolls(scf::WhileOp loop) {
  llvm::DenseSet<Value> fixed;
  auto isFixed = [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) || fixed.contains(value);
  };
  loop.walk([&](Operation *op) {
    if (isa<LoadOp, GetOp>(op) &&
        llvm::all_of(op->getOperands().take_front(2), isFixed))
      op->setAttr("isVolatile", UnitAttr::get(op->getContext()));
    else if (op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
             llvm::all_of(op->getOperands(), isFixed))
      fixed.insert_range(op->getResults());
  });
}

static void addWatchdog(scf::WhileOp loop) {
  TileBuilder b(loop);
  Type clock = b.getI64Type();
  SmallVector<Value> inits(loop.getInits());
  inits.push_back(b.integer(clock, 0));
  SmallVector<Type> results(loop.getResultTypes());
  results.push_back(clock);

  auto bounded = scf::WhileOp::create(b, results, inits);
  bounded.getBefore().takeBody(loop.getBefore());
  bounded.getAfter().takeBody(loop.getAfter());
  bounded.getConditionOp().getArgsMutable().append(
      bounded.getBefore().addArgument(clock, loop.getLoc()));
  b.setInsertionPoint(bounded.getYieldOp());
  Value next = WatchdogOp::create(
      b, bounded.getAfter().addArgument(clock, loop.getLoc()));
  bounded.getYieldOp().getResultsMutable().append(next);

  loop.replaceAllUsesWith(bounded.getResults().drop_back());
  loop.erase();
}

namespace {
struct BoundLoops : symtile::impl::BoundLoopsBase<BoundLoops> {
  void runOnOperation() override {
    getOperation().walk([](scf::WhileOp loop) {
      if (!couldPoll(loop))
        return;
      markPolls(loop);
      addWatchdog(loop);
    });
  }
};
} // namespace
