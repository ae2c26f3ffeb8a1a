//===- Distribute.cpp - A kernel as the program of one thread -------------===//

#include "lowering/Passes.h"
#include "lowering/distribute/Tracing.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

namespace symtile {
#define GEN_PASS_DEF_DISTRIBUTE
#include "lowering/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

static LogicalResult lowerBlock(Emitter &e, Tracing &tracing, Block &block);

void symtile::neverUnroll(Operation *loop) {
  Builder b(loop);
  auto never = LLVM::LoopUnrollAttr::get(b.getContext(), b.getBoolAttr(true),
                                         {}, {}, {}, {}, {}, {});
  loop->setAttr("llvm.loop_annotation",
                LLVM::LoopAnnotationAttr::get(b.getContext(), {}, {}, {}, never,
                                              {}, {}, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}));
}

/// Narrow elements cross branches packed in words. Otherwise each would take a
/// register, and a load would have to end before the branch to be taken apart.
static Type carriedType(Emitter &e, Type lowered) {
  auto vector = dyn_cast<VectorType>(lowered);
  if (!vector || e.isSimd())
    return lowered;
  unsigned bits = vector.getElementTypeBitWidth();
  int64_t words = vector.getNumElements() * bits / 32;
  return (bits == 8 || bits == 16) && words
             ? VectorType::get(words, e.getI32Type())
             : lowered;
}

/// Such a branch is taken in all of a loop's iterations but the last few.
static bool fetchesOperands(Operation *op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  return branch && llvm::any_of(*branch.thenBlock(), [](Operation &inner) {
           return inner.hasAttr(OperandAttr) || isa<CopyWindowOp>(inner);
         });
}

static LogicalResult lowerControlFlow(Emitter &e, Tracing &tracing,
                                      Operation *op) {
  Values operands = llvm::map_to_vector(op->getOperands(), [&](Value value) {
    return e.bitcast(e[value], carriedType(e, e[value].getType()));
  });
  if (fetchesOperands(op))
    operands[0] = e.negate(e.rarely(e.negate(operands[0])));
  Operation *copy = e.cloneWithoutRegions(*op);
  copy->setOperands(operands);
  copy->removeAttr(NumStagesAttr);
  auto receive = [&](Value original, Value carried) {
    Type type = e.lowerType(original.getType());
    carried.setType(carriedType(e, type));
    e.mapping.map(original, carried.getType() == type
                                ? carried
                                : e.bitcast(carried, type));
  };
  for (auto [from, to] : llvm::zip(op->getResults(), copy->getResults()))
    receive(from, to);
  if (isa<scf::ForOp>(op))
    neverUnroll(copy);
  OpBuilder::InsertionGuard guard(e);
  for (auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions())) {
    if (from.empty())
      continue;
    Block *block = e.createBlock(&to);
    for (BlockArgument argument : from.getArguments())
      receive(argument,
              block->addArgument(argument.getType(), argument.getLoc()));
    if (failed(lowerBlock(e, tracing, from.front())))
      return failure();
  }
  return success();
}

/// The bits of an index that are known not to change the element.
static uint32_t constantBits(Emitter &e, Value tile) {
  ArrayRef<int64_t> shape = shapeOf(tile.getType());
  Facts facts = e.contiguity.of(tile);
  uint32_t bits = 0;
  for (unsigned axis = 0; axis < shape.size(); ++axis)
    bits |= spreadBits(facts[axis].constancy - 1, axisBits(shape, axis));
  return bits;
}

/// A load's `other` replaces whole words where the mask cuts none. Returns null
/// for any other select.
static Value selectWords(Emitter &e, arith::SelectOp op) {
  Value mask = op.getCondition();
  if (!isTile(mask.getType()) || !op.getTrueValue().getDefiningOp<LoadOp>())
    return {};
  Type type = e[op.getTrueValue()].getType(), words = carriedType(e, type);
  if (words == type)
    return {};
  const Layout &layout = e.layoutOf(mask);
  unsigned each = 32 / getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  if (layout.elementOf(each - 1) & ~constantBits(e, mask))
    return {};
  Values chosen;
  for (unsigned reg = 0; reg < layout.numRegisters(); reg += each)
    chosen.push_back(e.at(e[mask], reg));
  return e.bitcast(e.select(e.join(chosen),
                            e.bitcast(e[op.getTrueValue()], words),
                            e.bitcast(e[op.getFalseValue()], words)),
                   type);
}

static void lowerElementwise(Emitter &e, Operation *op) {
  Value first = op->getResult(0);
  if (auto select = dyn_cast<arith::SelectOp>(op))
    if (Value selected = selectWords(e, select))
      return e.mapping.map(first, selected);
  Values operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value value) { return e[value]; });
  unsigned length =
      isTile(first.getType()) ? e.layoutOf(first).numRegisters() : 0;
  e.mapping.map(op->getResults(), lowerArithmetic(e, op, operands, length));
}

/// All threads have the same scalar, but a back end cannot tell that of one
/// from memory or from other lanes. Whatever depends on it would count as
/// divergent.
static Value asUniform(Emitter &e, Value value) {
  auto word = [&](Value part) {
    return e.resize(
        e.call("uniform", e.getI32Type(), e.resize(part, e.getI32Type())),
        value.getType());
  };
  if (!value.getType().isInteger(64))
    return word(value);
  return e.add(word(value), e.shiftLeft(word(e.shiftRight(value, 32)), 32));
}

/// Takes each run of a tile that is known to be one value from its first
/// register. LLVM cannot see that, and would compute every element.
static Value shareRuns(Emitter &e, Value tile) {
  uint32_t runBits = constantBits(e, tile);
  const Layout &layout = e.layoutOf(tile);
  if (!runBits || layout.numRegisters() == 1)
    return e[tile];
  Values elements;
  for (unsigned reg = 0; reg < layout.numRegisters(); ++reg)
    elements.push_back(
        e.at(e[tile], layout.registerOf(layout.elementOf(reg) & ~runBits)));
  return e.join(elements);
}

static LogicalResult lowerOp(Emitter &e, Operation *op) {
  if (auto access = dyn_cast<AccessOpInterface>(op))
    if (failed(checkWords(e, access)))
      return failure();
  if (e.isInstrumented() && lowerChecked(e, op))
    return success();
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
            FenceOp, QuietOp, BarrierOp, PrintOp, AssertOp, CheckPeerOp,
            BufferOp, StageOp, CopyOp, CopyWindowOp, CommitOp, AwaitOp,
            MultiplyOp, FinishOp>([&](auto typed) { lower(e, typed); })
      .Case([&](ProgramIdOp id) { ask("block_id", e.i32(id.getAxis())); })
      .Case([&](NumProgramsOp n) { ask("num_blocks", e.i32(n.getAxis())); })
      .Case([&](RankOp) { ask("rank", e.state()); })
      .Case([&](WorldSizeOp) { ask("world_size", e.state()); })
      .Case([](SlotOp) {}) // Its users work out the offset.
      .Case<EnterRegionOp, LeaveRegionOp>([](auto) {}) // See Tracing.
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
  if (auto compare = dyn_cast<arith::CmpIOp>(op); compare && !e.isSimd())
    e.mapping.map(compare.getResult(), shareRuns(e, compare));
  if (e.multiplies && isa<ReduceOp, TakeOp, AtomicOp, LoadOp, PollOp>(op))
    for (Value result : op->getResults())
      if (isa<IntegerType>(result.getType()) && !result.use_empty())
        e.mapping.map(result, asUniform(e, e[result]));
  return success();
}

static LogicalResult lowerBlock(Emitter &e, Tracing &tracing, Block &block) {
  llvm::DenseSet<Operation *> afterBatches = usersOfBatches(e, block);
  for (Operation &op : block) {
    e.beginOp(&op);
    if (afterBatches.contains(&op))
      e.hooks.keepLoadsAbove(e);
    tracing.before(&op);
    if (failed(isa<scf::SCFDialect>(op.getDialect())
                   ? lowerControlFlow(e, tracing, &op)
                   : lowerOp(e, &op)))
      return failure();
    tracing.after(&op);
  }
  return success();
}

static LogicalResult distribute(func::FuncOp kernel, const Target &target) {
  FailureOr<BlockShape> block = blockShapeOf(kernel, target.waveSize);
  if (failed(block) || failed(verifyLayouts(kernel, *block)))
    return failure();
  if (kernel->hasAttr(InstrumentedAttr) &&
      (target.family != Family::Cpu || kernel->hasAttr(ProxyAttr)))
    return kernel.emitError(
        "the race checker needs a CPU target, and every peer mapped");
  if (kernel->hasAttr(InstrumentedAttr) && kernel->hasAttr(TracedAttr))
    return kernel.emitError("a kernel cannot be both checked and traced");
  Emitter e(kernel, target, *block);
  if (e.isInstrumented())
    e.writtenArguments = writtenArgumentsOf(kernel);
  kernel.walk([&](MultiplyOp) { e.multiplies = true; });
  Tracing tracing(e);
  return failure(failed(tracing.begin(kernel)) ||
                 failed(lowerBlock(e, tracing, kernel.front())) ||
                 failed(e.finish()));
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
