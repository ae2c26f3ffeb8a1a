//===- Distribute.cpp - A kernel as the program of one thread -------------===//

#include "lowering/Passes.h"
#include "lowering/distribute/Lower.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

namespace symtile {
#define GEN_PASS_DEF_DISTRIBUTE
#include "lowering/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

static LogicalResult lowerBlock(Emitter &e, Block &block);

static LogicalResult lowerControlFlow(Emitter &e, Operation *op) {
  Operation *copy = e.cloneWithoutRegions(*op, e.mapping);
  for (Value result : copy->getResults())
    result.setType(e.lowerType(result.getType()));
  // The tile is the unit of unrolling; more only costs registers.
  if (isa<scf::ForOp>(op)) {
    auto never = LLVM::LoopUnrollAttr::get(e.getContext(), e.getBoolAttr(true),
                                           {}, {}, {}, {}, {}, {});
    copy->setAttr("llvm.loop_annotation",
                  LLVM::LoopAnnotationAttr::get(e.getContext(), {}, {}, {},
                                                never, {}, {}, {}, {}, {}, {},
                                                {}, {}, {}, {}, {}));
  }
  OpBuilder::InsertionGuard guard(e);
  for (auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions())) {
    if (from.empty())
      continue;
    Block *block = e.createBlock(&to);
    for (BlockArgument argument : from.getArguments())
      e.mapping.map(argument,
                    block->addArgument(e.lowerType(argument.getType()),
                                       argument.getLoc()));
    if (failed(lowerBlock(e, from.front())))
      return failure();
  }
  return success();
}

static void lowerElementwise(Emitter &e, Operation *op) {
  Value first = op->getResult(0);
  Values operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value value) { return e[value]; });
  unsigned length =
      isTile(first.getType()) ? e.layoutOf(first).numRegisters() : 0;
  e.mapping.map(op->getResults(), lowerArithmetic(e, op, operands, length));
}

static LogicalResult lowerOp(Emitter &e, Operation *op) {
  e.beginOp(op);
  if (isa<scf::SCFDialect>(op->getDialect()))
    return lowerControlFlow(e, op);
  if (auto access = dyn_cast<AccessOpInterface>(op))
    if (failed(checkWords(e, access)))
      return failure();
  if (auto proxy = dyn_cast<ProxyOp>(op))
    return lower(e, proxy);
  auto ask = [&](StringRef name, Value argument) {
    e.define(op->getResult(0), e.call(name, e.getI32Type(), argument));
  };
  bool known = true;
  llvm::TypeSwitch<Operation *>(op)
      .Case<ArangeOp, SplatOp, BroadcastOp, ReshapeOp, PermuteOp, GatherOp,
            HintOp, TakeOp, ConvertLayoutOp, ReduceOp, ScanOp, OffsetOp,
            PointerCastOp, LoadOp, StoreOp, AtomicOp, WaitOp, PollOp,
            WatchdogOp, PeerOffsetOp, IsMappedOp, PutBytesOp, GetBytesOp,
            FenceOp, QuietOp, BarrierOp, PrintOp, AssertOp, CheckPeerOp>(
          [&](auto typed) { lower(e, typed); })
      .Case([&](ProgramIdOp id) { ask("block_id", e.i32(id.getAxis())); })
      .Case([&](NumProgramsOp n) { ask("num_blocks", e.i32(n.getAxis())); })
      .Case([&](RankOp) { ask("rank", e.state()); })
      .Case([&](WorldSizeOp) { ask("world_size", e.state()); })
      .Case([&](SyncThreadsOp) { e.syncThreads(); })
      .Case([&](CheckWorldOp) { e.exitIfAnyFailed(); })
      .Case([&](func::ReturnOp) {
        if (e.streams)
          e.call("drain", {});
        LLVM::ReturnOp::create(e, ValueRange());
      })
      .Default([&](Operation *) {
        known =
            op->hasTrait<OpTrait::Elementwise>() || isa<arith::ConstantOp>(op);
        if (known)
          lowerElementwise(e, op);
      });
  if (!known)
    return op->emitOpError("must be lowered before symtile-distribute");
  return success();
}

static LogicalResult lowerBlock(Emitter &e, Block &block) {
  for (Operation &op : block)
    if (failed(lowerOp(e, &op)))
      return failure();
  return success();
}

static LogicalResult distribute(func::FuncOp kernel, const Target &target) {
  FailureOr<BlockShape> block = blockShapeOf(kernel, target.waveSize);
  if (failed(block) || failed(verifyLayouts(kernel, *block)))
    return failure();
  Emitter e(kernel, target, *block);
  return failure(failed(lowerBlock(e, kernel.front())) || failed(e.finish()));
}

namespace {
struct Distribute : symtile::impl::DistributeBase<Distribute> {
  using DistributeBase::DistributeBase;
  void runOnOperation() override {
    llvm::Expected<Target> target = Target::named(targetName);
    if (!target) {
      getOperation().emitError(llvm::toString(target.takeError()));
      return signalPassFailure();
    }
    for (auto kernel : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (failed(distribute(kernel, *target)))
        return signalPassFailure();
  }
};
} // namespace
