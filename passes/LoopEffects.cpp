//===- LoopEffects.cpp - What may run ahead of a loop's body --------------===//

#include "passes/LoopEffects.h"

#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace symtile;

/// Through its first operand.
static bool writesMemory(Operation *op) {
  if (auto proxy = dyn_cast<ProxyOp>(op))
    return proxy.getKind() != ProxyKind::Get;
  return isa<StoreOp, AtomicOp, PutBytesOp, GetBytesOp>(op);
}

static bool mayBeSymmetric(Value pointer) {
  BlockArgument root = rootOf(pointer);
  return !root || cast<PointerType>(root.getType()).isSymmetric();
}

static bool acquires(Operation *op) {
  if (auto atomic = dyn_cast<AtomicOp>(op))
    return !op->use_empty() || atomic.getOrdering() == Ordering::Acquire ||
           atomic.getOrdering() == Ordering::Acq_Rel;
  if (auto load = dyn_cast<LoadOp>(op))
    return load.getIsVolatile();
  return isa<PollOp, BarrierOp, WatchdogOp>(op);
}

void LoopEffects::note(Operation *op) {
  auto first = [&](Operation *&slot, bool is) {
    if (is && !slot)
      slot = op;
  };
  auto check = dyn_cast<AssertOp>(op);
  first(wall, isa<SyncThreadsOp>(op) || (check && !check.getRecoverable()));
  first(guard, acquires(op));
  first(release, isa<AtomicOp, BarrierOp, FenceOp, QuietOp>(op) ||
                     (writesMemory(op) && mayBeSymmetric(op->getOperand(0))));
  if (writesMemory(op))
    writers.push_back(op);
}

LoopEffects::LoopEffects(scf::ForOp loop) : loop(loop) {
  loop->getParentOfType<func::FuncOp>().walk([&](Operation *op) {
    if (writesMemory(op))
      written.insert(rootOf(op->getOperand(0)));
    kernelAcquires |= isa<WaitOp>(op) || acquires(op);
  });
  loop.walk([&](Operation *op) { note(op); });

  Operation *firstWait = nullptr;
  loop.walk([&](WaitOp wait) {
    firstWait = firstWait ? firstWait : wait;
    Operation *holder = loop.getBody()->findAncestorOpInBlock(*wait);
    if (!llvm::is_contained(waits, holder))
      waits.push_back(holder);
  });
  if (!firstWait)
    return;
  anchor = release ? release : guard;
  Slice slice;
  for (Operation *holder : waits)
    if (!anchor)
      anchor = holder->use_empty() ? extend(slice, holder) : holder;
  if (anchor) {
    guard = firstWait;
    waits.clear();
  }
}

/// A tile may be updated in place through a second argument.
static bool mayUpdateInPlace(Operation *writer, AccessOpInterface reader) {
  auto store = dyn_cast<StoreOp>(writer);
  return store && !store->hasAttr(RemoteAttr) &&
         store.getOffsets() == reader.getOffsets() &&
         store.getBase().getType().getElementType() ==
             reader.getBase().getType().getElementType();
}

Operation *LoopEffects::writerOf(AccessOpInterface reader) const {
  BlockArgument root = rootOf(reader.getBase());
  for (Operation *writer : writers) {
    BlockArgument other = rootOf(writer->getOperand(0));
    if (!root || !other || root == other || mayUpdateInPlace(writer, reader))
      return writer;
  }
  return nullptr;
}

/// For one op, leaving aside its operands and regions.
Operation *LoopEffects::obstacleTo(Operation *op) const {
  if (!isa<LoadOp, WaitOp>(op) || acquires(op))
    return isa<scf::IfOp, scf::ForOp>(op) || isMemoryEffectFree(op) ? nullptr
                                                                    : op;
  auto reader = cast<AccessOpInterface>(op);
  if (wall)
    return wall;
  return guard && !isConstant(reader.getBase()) ? guard : writerOf(reader);
}

bool LoopEffects::isConstant(Value base) const {
  BlockArgument root = rootOf(base);
  if (!root || written.contains(root))
    return false;
  auto kernel = loop->getParentOfType<func::FuncOp>();
  return kernel.getArgAttr(root.getArgNumber(), ConstantAttr) ||
         (!kernelAcquires && !written.contains(Value()));
}

Operation *LoopEffects::extend(Slice &slice, Operation *op) const {
  if (!slice.ops.insert(op).second)
    return nullptr;
  Operation *obstacle = nullptr;
  op->walk([&](Operation *inner) {
    obstacle = obstacle ? obstacle : obstacleTo(inner);
  });
  // A wait is moved, so it must not be part of a value that is also kept.
  if (!obstacle && !op->use_empty() && llvm::is_contained(waits, op))
    return op;
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  for (Value input : inputs)
    obstacle = obstacle ? obstacle : extend(slice, input);
  return obstacle;
}

Operation *LoopEffects::extend(Slice &slice, Value value) const {
  if (value.getParentBlock() != loop.getBody() ||
      value == loop.getInductionVar())
    return nullptr;
  auto variable = dyn_cast<BlockArgument>(value);
  if (!variable)
    return extend(slice, value.getDefiningOp());
  if (!slice.variables.insert(variable))
    return nullptr;
  return extend(slice, loop.getTiedLoopYieldedValue(variable)->get());
}

/// As the user wrote it, such as "the signal at line 12".
static std::string describe(Operation *op) {
  std::string text =
      llvm::TypeSwitch<Operation *, std::string>(op)
          .Case([](StoreOp store) {
            return store->hasAttr(RemoteAttr) ? "put" : "store";
          })
          .Case([](AtomicOp) { return "signal or atomic"; })
          .Case([](ProxyOp) { return "remote access"; })
          .Case([](MultiplyOp) { return "dot"; })
          .Case([](LoadOp) { return "volatile load"; })
          .Case([](SyncThreadsOp) { return "debug_barrier"; })
          .Case<WatchdogOp, scf::WhileOp>([](auto) { return "while loop"; })
          .Default([](Operation *other) {
            return other->getName().stripDialect().str();
          });
  if (auto at = op->getLoc()->findInstanceOf<FileLineColLoc>())
    text += " at line " + std::to_string(at.getLine());
  return "the " + text;
}

void LoopEffects::explain(LoadOp load, Operation *obstacle) const {
  InFlightDiagnostic remark = mlir::emitRemark(load.getLoc());
  remark << "this load is not pipelined: it has to stay behind "
         << describe(obstacle);
  if (obstacle != guard)
    return;
  if (anchor)
    remark << ", which has to stay behind " << describe(anchor)
           << (anchor == release ? " because a peer may be waiting for that"
                                 : "");
  if (!mayBeSymmetric(load.getBase()))
    remark << "; if nothing writes its array while the kernel runs, annotate "
              "that with sl.const";
}
