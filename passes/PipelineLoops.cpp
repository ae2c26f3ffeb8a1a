//===- PipelineLoops.cpp - Fetches a dot's operands ahead of time ---------===//

#include "dialect/Buffer.h"
#include "passes/FillEarly.h"
#include "passes/RunAhead.h"
#include "passes/TensorMaps.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace symtile {
#define GEN_PASS_DEF_PIPELINELOOPS
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;
using Values = RunAhead::Values;

namespace {

/// A load that goes straight to a ring in shared memory.
struct Stream {
  StageOp stage;
  LoadOp load;
  std::optional<MappedWindow> window;
  BufferOp ring;
};

/// Loads that are held in registers for one iteration.
struct Prefetch {
  Slice slice;
  Values loads;
};

class Pipeliner {
public:
  Pipeliner(scf::ForOp loop, const PipelineLoopsOptions &options,
            unsigned &freeArrivals)
      : loop(loop), options(options), freeArrivals(freeArrivals), effects(loop),
        variables(loop), b(loop.getLoc(), loop) {}
  /// Returns whether the loop changed.
  bool run();

private:
  bool addStream(StageOp stage, const Contiguity &contiguity);
  void addPrefetch(StageOp stage);
  bool ringsCrowdOutABlock();
  void chooseStages();
  MultiplyOp multiplyInFlight();
  FinishOp finish(MultiplyOp multiply, Value sum);
  MultiplyOp multiplyBeforeRefill();
  void stageAfterPrologue(Operation *sync);
  void emitStreams();
  void emitCopies(IRMapping &copies, Value index, Value isFirst);
  void emitPrefetch(Operation *multiply, const Prefetch &prefetch);
  Operation *finishLoop();

  scf::ForOp loop;
  const PipelineLoopsOptions &options;
  unsigned &freeArrivals;
  LoopEffects effects;
  NewVariables variables;
  ImplicitLocOpBuilder b;
  unsigned stages = 0;
  bool stagesAreGiven = false;
  SmallVector<Stream> streams;
  Slice streamSlice;
  /// By the multiply that needs them.
  llvm::MapVector<Operation *, Prefetch> prefetches;
  llvm::SmallPtrSet<Operation *, 4> seenLoads;
  scf::ForOp prologue;
  /// Loads, and the variables that replace them.
  SmallVector<std::pair<Value, Value>> prefetched;
  MultiplyOp inFlight;
};

} // namespace

/// The first multiply of its own block that reads it, if any.
static Operation *readerOf(StageOp stage) {
  for (Operation *op = stage->getNextNode(); op; op = op->getNextNode())
    if (isa<MultiplyOp>(op) &&
        llvm::is_contained(op->getOperands(), stage.getBuffer()))
      return op;
  return nullptr;
}

bool Pipeliner::addStream(StageOp stage, const Contiguity &contiguity) {
  Value source = stage.getSource();
  auto window = source.getDefiningOp<WindowOp>();
  auto load = (window ? window.getSource() : source).getDefiningOp<LoadOp>();
  if (!load || load->getBlock() != loop.getBody() || !load->hasOneUse() ||
      !source.hasOneUse())
    return false;
  BufferType buffer = stage.getBuffer().getType();
  Stream stream{stage, load, std::nullopt, {}};
  // A loop's windows share their arrivals.
  unsigned arrivals =
      llvm::any_of(streams, [](Stream &other) { return other.window; })
          ? 0
          : stages;
  if (window && freeArrivals >= arrivals)
    stream.window = MappedWindow::of(window, buffer, contiguity);
  unsigned vectorBytes = contiguity.vectorWidth(load, buffer.getInner()) *
                         load.getBase().getType().getElementBytes();
  if (!stream.window && (vectorBytes < VectorBytes ||
                         (options.paddedOnly && !buffer.getPadding())))
    return false;

  Slice slice = streamSlice;
  if (effects.extend(slice, stream.window ? source : load.getResult()))
    return false;
  streamSlice = slice;
  freeArrivals -= stream.window ? arrivals : 0;
  streams.push_back(stream);
  return true;
}

void Pipeliner::addPrefetch(StageOp stage) {
  llvm::SetVector<Value> sources;
  sources.insert(stage.getSource());
  for (size_t i = 0; i < sources.size(); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (!op || op->getBlock() != loop.getBody() ||
        !isTile(sources[i].getType()))
      continue;
    auto load = dyn_cast<LoadOp>(op);
    if (!load && !isa<MultiplyOp>(op))
      sources.insert_range(op->getOperands());
    if (!load || !seenLoads.insert(load).second)
      continue;
    Slice slice = prefetches.lookup(readerOf(stage)).slice;
    if (Operation *obstacle = effects.extend(slice, load.getResult())) {
      effects.explain(load, obstacle);
      continue;
    }
    Prefetch &prefetch = prefetches[readerOf(stage)];
    prefetch.slice = slice;
    prefetch.loads.push_back(load);
  }
}

/// Two stages fetch one iteration ahead, and so do registers. Those are better
/// if they leave room for a second block, in shared memory and beside the sums.
bool Pipeliner::ringsCrowdOutABlock() {
  unsigned slotBytes = 0, sumBytes = 0;
  for (auto stage : loop.getOps<StageOp>())
    slotBytes += slotBytesOf(stage.getBuffer().getType());
  for (auto multiply : loop.getOps<MultiplyOp>())
    sumBytes += multiply.getType().getNumElements() * 4;
  return stages == 2 && 2 * slotBytes <= options.sharedLimit &&
         4 * slotBytes > options.sharedLimit &&
         4 * sumBytes <= options.registerBytes;
}

/// Unless the user chose, takes fewer where the rings would not fit.
void Pipeliner::chooseStages() {
  unsigned slotBytes = 0, allBytes = 0;
  for (Stream &stream : streams)
    slotBytes += slotBytesOf(stream.stage.getBuffer().getType());
  loop->getParentOfType<func::FuncOp>().walk([&](BufferOp buffer) {
    if (isUsedBy(buffer,
                 [&](Operation *user) { return loop->isAncestor(user); }))
      allBytes += rangeOf(buffer).end;
  });
  while (!stagesAreGiven && stages > 2 &&
         allBytes + (stages - 1) * slotBytes > options.sharedLimit * 7 / 8)
    --stages;
}

/// A loop's only multiply can overlap the next iteration's, if nothing else
/// reads its sum and its operands stay where they are.
MultiplyOp Pipeliner::multiplyInFlight() {
  SmallVector<MultiplyOp> all;
  loop.walk([&](MultiplyOp multiply) { all.push_back(multiply); });
  MultiplyOp multiply = all.front();
  auto sum = dyn_cast<BlockArgument>(multiply.getAddend());
  auto stays = [&](Value operand) {
    return isa<BufferType>(operand.getType()) &&
           (loop.isDefinedOutsideOfLoop(operand) ||
            llvm::any_of(streams, [&](Stream &stream) {
              return stream.stage.getBuffer() == operand;
            }));
  };
  bool overlaps = all.size() == 1 && stages > 2 &&
                  multiply.getUnit() == MatrixUnit::Wgmma && sum &&
                  sum.getOwner() == loop.getBody() && sum.hasOneUse() &&
                  multiply->hasOneUse() &&
                  loop.getTiedLoopYieldedValue(sum)->get() == multiply &&
                  stays(multiply.getLhs()) && stays(multiply.getRhs());
  return overlaps ? multiply : MultiplyOp();
}

/// A copy engine's slots need no barrier before they are read, so the first
/// multiply can hide the one that comes before they are refilled.
MultiplyOp Pipeliner::multiplyBeforeRefill() {
  auto isCopied = [&](StageOp stage) {
    return llvm::any_of(streams, [&](Stream &stream) {
      return stream.stage == stage && stream.window;
    });
  };
  MultiplyOp first = *loop.getOps<MultiplyOp>().begin();
  bool hides = first.getUnit() == MatrixUnit::Wgmma &&
               llvm::all_of(loop.getOps<StageOp>(), isCopied);
  return hides ? first : MultiplyOp();
}

/// Operands that the loop does not change are still on their way from memory.
/// The first copies should not queue behind them.
void Pipeliner::stageAfterPrologue(Operation *sync) {
  SmallVector<Operation *> stages;
  for (Operation *op = sync->getPrevNode();
       op && (isMemoryEffectFree(op) || isa<StageOp, BufferOp, LoadOp>(op));
       op = op->getPrevNode())
    if (isa<StageOp>(op))
      stages.push_back(op);
  if (stages.empty())
    return;
  for (Operation *stage : llvm::reverse(stages))
    stage->moveBefore(loop);
  SyncThreadsOp::create(b);
}

FinishOp Pipeliner::finish(MultiplyOp multiply, Value sum) {
  Values buffers;
  for (Value operand : multiply->getOperands())
    if (isa<BufferType>(operand.getType()))
      buffers.push_back(ownerOf(operand));
  auto op = FinishOp::create(b, sum, buffers);
  sum.replaceAllUsesExcept(op, op);
  return op;
}

void Pipeliner::emitCopies(IRMapping &copies, Value index, Value isFirst) {
  // A fence is slow, so there is one only where there may be new data to see.
  Value never = arith::ConstantIntOp::create(b, 0, 1),
        fence = isFirst ? isFirst : never;
  for (Operation *holder : effects.movingWaits()) {
    auto branch = dyn_cast<scf::IfOp>(holder);
    fence = b.createOrFold<arith::OrIOp>(
        fence, branch && !branch.elseBlock()
                   ? copies.lookupOrDefault(branch.getCondition())
                   : arith::ConstantIntOp::create(b, 1, 1));
  }
  auto now = [&](Value value) {
    return value ? copies.lookupOrDefault(value) : value;
  };
  for (auto &[stage, load, window, ring] : streams) {
    b.setLoc(load.getLoc());
    Value slot = SlotOp::create(b, ring, index);
    if (window) {
      window->copy(b, now(window->outer), now(window->inner), slot,
                   effects.isConstant(load.getBase()) ? never : fence);
      continue;
    }
    CopyOp::create(b, now(load.getBase()), now(load.getOffsets()), slot,
                   now(load.getMask()))
        ->setDiscardableAttrs(load->getDiscardableAttrDictionary());
  }
  b.setLoc(loop.getLoc());
}

/// Iteration i reads slot i % stages, and refills the one before it.
void Pipeliner::emitStreams() {
  chooseStages();
  inFlight = multiplyInFlight();
  RunAhead ahead(b, loop, streamSlice);
  auto into = [&](Value index, Value isFirst = {}) {
    return [this, index, isFirst](IRMapping &copies) {
      emitCopies(copies, index, isFirst);
      return Values();
    };
  };
  auto committed = [&](Values state) {
    if (llvm::any_of(streams, [](Stream &stream) { return !stream.window; }))
      CommitOp::create(b);
    return state;
  };
  auto number = [&](unsigned n) -> Value {
    return arith::ConstantIntOp::create(b, n, 32);
  };

  b.setInsertionPoint(loop);
  for (Stream &stream : streams)
    stream.ring = BufferOp::create(b, stream.stage.getBuffer().getType(),
                                   stages, IntegerAttr());
  Value zero = number(0), one = number(1), last = number(stages - 1);
  Operation *sync = SyncThreadsOp::create(b);
  prologue = scf::ForOp::create(b, zero, last, one, ahead.start());
  b.setInsertionPointToStart(prologue.getBody());
  Value filled = prologue.getInductionVar();
  Value isFirst =
      arith::CmpIOp::create(b, arith::CmpIPredicate::eq, filled, zero);
  scf::YieldOp::create(b,
                       committed(ahead.stepBefore(prologue.getRegionIterArgs(),
                                                  into(filled, isFirst))));
  b.setInsertionPoint(loop);
  stageAfterPrologue(sync);
  Values state = variables.add(ahead.keepLead(prologue.getResults()));
  Value index = variables.add(zero).front(),
        before = variables.add(last).front();

  b.setInsertionPointToStart(loop.getBody());
  Values slots;
  for (Stream &stream : streams) {
    slots.push_back(SlotOp::create(b, stream.ring, index));
    stream.stage.getBuffer().replaceUsesWithIf(
        slots.back(),
        [](OpOperand &use) { return !isa<StageOp>(use.getOwner()); });
  }
  AwaitOp::create(b, ahead.hasMore(), slots, stages - 2);
  // The slot before is free once the multiply after its own has been started.
  MultiplyOp started = inFlight ? inFlight : multiplyBeforeRefill();
  if (started) {
    started.setInFlight(true);
    b.setInsertionPointAfter(started);
  }
  SyncThreadsOp::create(b);
  Value after;
  if (stages == 2)
    before = after = arith::XOrIOp::create(b, index, one);
  else
    after = arith::SelectOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, index, last),
        zero, arith::AddIOp::create(b, index, one));
  variables.yield(committed(ahead.step(state, into(before))));
  variables.yield({after, index});
  if (started && !inFlight)
    finish(started, started);
}

void Pipeliner::emitPrefetch(Operation *multiply, const Prefetch &prefetch) {
  const Values &loaded = prefetch.loads;
  RunAhead ahead(b, loop, prefetch.slice, ValueRange(loaded).getTypes());
  auto finish = [&](IRMapping &copies) {
    return llvm::map_to_vector(
        loaded, [&](Value value) { return copies.lookup(value); });
  };
  b.setInsertionPoint(loop);
  Values state =
      variables.add(ahead.keepLead(ahead.stepBefore(ahead.start(), finish)));
  for (auto [load, variable] :
       llvm::zip(loaded, ArrayRef(state).take_back(loaded.size())))
    prefetched.emplace_back(load, variable);
  // After the barrier that the multiply needs, which could wait for the loads.
  b.setInsertionPoint(multiply);
  SyncThreadsOp::create(b);
  variables.yield(ahead.step(state, finish));
}

/// Returns the op after which nothing reads the rings.
Operation *Pipeliner::finishLoop() {
  scf::ForOp rebuilt = variables.finish();
  if (!inFlight)
    return rebuilt;
  b.setInsertionPointAfter(rebuilt);
  return finish(inFlight, rebuilt.getTiedLoopResult(
                              cast<BlockArgument>(inFlight.getAddend())));
}

bool Pipeliner::run() {
  auto kernel = loop->getParentOfType<func::FuncOp>();
  auto given = loop->getAttrOfType<IntegerAttr>(NumStagesAttr);
  given = given ? given : kernel->getAttrOfType<IntegerAttr>(NumStagesAttr);
  stagesAreGiven = static_cast<bool>(given);
  stages = given ? given.getInt() : options.defaultStages;
  if (stages < 2)
    return false;
  Contiguity contiguity(kernel);
  bool copies = options.asyncCopies && !ringsCrowdOutABlock();
  for (auto stage : loop.getOps<StageOp>())
    if (readerOf(stage) && !(copies && addStream(stage, contiguity)))
      addPrefetch(stage);
  if (streams.empty() && prefetches.empty())
    return false;

  std::optional<LoopEffects> outerEffects;
  if (auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
      outer && prefetches.empty())
    outerEffects.emplace(outer);

  // The waits go with whatever runs first.
  Slice &leader =
      streams.empty() ? prefetches.front().second.slice : streamSlice;
  for (Operation *wait : effects.movingWaits())
    effects.extend(leader, wait);
  if (!streams.empty())
    emitStreams();
  for (auto &[multiply, prefetch] : prefetches)
    emitPrefetch(multiply, prefetch);

  for (auto [load, variable] : prefetched)
    load.replaceAllUsesWith(variable);
  for (Operation *wait : effects.movingWaits())
    wait->erase();
  for (Stream &stream : streams)
    stream.stage.erase();
  Operation *drained = finishLoop();
  if (outerEffects)
    fillEarly(prologue, drained,
              llvm::map_to_vector(streams,
                                  [](Stream &stream) { return stream.ring; }),
              *outerEffects, options.sharedLimit);
  return true;
}

namespace {
struct PipelineLoops : symtile::impl::PipelineLoopsBase<PipelineLoops> {
  using PipelineLoopsBase::PipelineLoopsBase;
  void runOnOperation() override;
};
} // namespace

void PipelineLoops::runOnOperation() {
  SmallVector<scf::ForOp> loops;
  getOperation().walk([&](scf::ForOp loop) {
    if (!loop.getOps<StageOp>().empty())
      loops.push_back(loop);
  });
  PipelineLoopsOptions options{defaultStages, asyncCopies, paddedOnly,
                               arrivals,      sharedLimit, registerBytes};
  unsigned freeArrivals = arrivals;
  bool changed = false;
  for (scf::ForOp loop : loops)
    changed |= defaultStages && Pipeliner(loop, options, freeArrivals).run();
  getOperation().walk([](WindowOp window) {
    window.replaceAllUsesWith(window.getSource());
    window.erase();
  });
  if (!changed)
    return;
  // Drops what only the moved loads needed.
  RewritePatternSet patterns(&getContext());
  scf::ForOp::getCanonicalizationPatterns(patterns, &getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, &getContext());
  (void)applyPatternsGreedily(getOperation(), std::move(patterns));
}
