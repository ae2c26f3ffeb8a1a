//===- AllocateShared.cpp - Gives buffers their offsets -------------------===//

#include "dialect/Buffer.h"
#include "passes/Passes.h"

namespace symtile {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

SharedRange symtile::rangeOf(BufferOp buffer) {
  unsigned begin = buffer.getOffset().value_or(0);
  return {begin, begin + buffer.getSlots() * slotBytesOf(buffer.getType())};
}

unsigned symtile::scratchOffsetOf(Operation *op) {
  auto offset = op->getAttrOfType<IntegerAttr>(ScratchAttr);
  return offset ? offset.getInt() : 0;
}

/// The op of the buffer's own block that holds its last use.
static Operation *lastUseOf(BufferOp buffer) {
  Operation *last = buffer;
  isUsedBy(buffer, [&](Operation *user) {
    Operation *holder = buffer->getBlock()->findAncestorOpInBlock(*user);
    if (last->isBeforeInBlock(holder))
      last = holder;
    return false;
  });
  return last;
}

/// Takes the lowest gap that fits.
static void place(BufferOp buffer, ArrayRef<BufferOp> live) {
  SmallVector<SharedRange> taken = llvm::map_to_vector(live, rangeOf);
  llvm::sort(taken,
             [](SharedRange a, SharedRange b) { return a.begin < b.begin; });
  buffer.setOffset(0);
  for (SharedRange range : taken)
    if (rangeOf(buffer).overlaps(range))
      buffer.setOffset(llvm::alignTo(range.end, RunBytes));
}

static void allocate(Block &body, SmallVector<BufferOp> live,
                     BlockShape block) {
  llvm::DenseMap<Operation *, Operation *> lastUses;
  for (Operation &op : body) {
    if (auto buffer = dyn_cast<BufferOp>(op)) {
      place(buffer, live);
      live.push_back(buffer);
      lastUses[buffer] = lastUseOf(buffer);
    } else if (!live.empty() && usesSharedMemory(&op, block)) {
      unsigned top = 0;
      for (BufferOp each : live)
        top = std::max(top, rangeOf(each).end);
      op.setAttr(ScratchAttr, Builder(&op).getI32IntegerAttr(static_cast<int>(
                                  llvm::alignTo(top, BankBytes))));
    } else if (isa<scf::SCFDialect>(op.getDialect())) {
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          allocate(inner, live, block);
    }
    llvm::erase_if(live,
                   [&](BufferOp each) { return lastUses.lookup(each) == &op; });
  }
}

namespace {
struct AllocateShared : symtile::impl::AllocateSharedBase<AllocateShared> {
  using AllocateSharedBase::AllocateSharedBase;
  void runOnOperation() override {
    FailureOr<BlockShape> block = blockShapeOf(getOperation(), waveSize);
    if (failed(block) || failed(verifyLayouts(getOperation(), *block)))
      return signalPassFailure();
    allocate(getOperation().front(), {}, *block);
  }
};
} // namespace
