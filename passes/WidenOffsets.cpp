//===- WidenOffsets.cpp - 64-bit offsets for very large arrays ------------===//

#include "passes/Flow.h"
#include "passes/TileBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace symtile {
#define GEN_PASS_DEF_WIDENOFFSETS
#include "passes/Passes.h.inc"
} // namespace symtile

using namespace mlir;
using namespace symtile;

namespace {

/// Values that change type together, and the operands that must follow them.
using Group = Flow;

class Widener {
public:
  explicit Widener(func::FuncOp kernel);
  void run();

private:
  /// Marks `operand`, and all the signed arithmetic behind it.
  void widen(OpOperand &operand);
  bool widenComparisons();
  void rewrite();

  func::FuncOp kernel;
  SmallVector<Group> groups;
  llvm::DenseMap<Value, size_t> groupOf;
  llvm::SetVector<Value> wideValues;
  llvm::SetVector<OpOperand *> wideOperands;
};

struct WidenOffsets : symtile::impl::WidenOffsetsBase<WidenOffsets> {
  void runOnOperation() override {
    if (getOperation()->hasAttr(WideAttr))
      Widener(getOperation()).run();
    getOperation().walk([](Operation *op) { op->removeAttr(WrapsAttr); });
  }
};

} // namespace

static bool isNarrow(Value value) {
  return getElementTypeOrSelf(value).isInteger(32);
}

/// Whether `op` gives the same value in 64 bits, unless 32 would overflow.
static bool isSignedArithmetic(Operation *op) {
  return !op->hasAttr(WrapsAttr) &&
         isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::ShLIOp,
             arith::ShRSIOp, arith::DivSIOp, arith::FloorDivSIOp,
             arith::CeilDivSIOp, arith::RemSIOp, arith::MinSIOp, arith::MaxSIOp,
             arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp,
             math::AbsIOp, ModOp, SplatOp, BroadcastOp, ReshapeOp, PermuteOp,
             HintOp, TakeOp>(op);
}

Widener::Widener(func::FuncOp kernel) : kernel(kernel) {
  kernel.walk([&](Operation *op) {
    llvm::append_range(groups, flowsOf(op));
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && !loop.getUnsignedCmp())
      groups.push_back({{&loop.getLowerBoundMutable(),
                         &loop.getUpperBoundMutable(), &loop.getStepMutable()},
                        {loop.getInductionVar()}});
    if (isa<ReduceOp, ScanOp>(op)) {
      Block &body = op->getRegion(0).front();
      for (auto [i, result] : llvm::enumerate(op->getResults()))
        groups.push_back({{&op->getOpOperand(i), &body.back().getOpOperand(i)},
                          {result, body.getArgument(i),
                           body.getArgument(i + op->getNumResults())}});
    }
    if (auto gather = dyn_cast<GatherOp>(op))
      groups.push_back({{&gather.getSourceMutable()}, {gather.getResult()}});
    if (isSignedArithmetic(op))
      groups.push_back(
          {llvm::to_vector<2>(llvm::make_pointer_range(op->getOpOperands())),
           {op->getResult(0)}});
  });
  for (auto [index, group] : llvm::enumerate(groups))
    for (Value output : group.outputs)
      groupOf[output] = index;
}

void Widener::widen(OpOperand &first) {
  SmallVector<OpOperand *> pending{&first};
  while (!pending.empty()) {
    OpOperand *operand = pending.pop_back_val();
    if (!isNarrow(operand->get()) || !wideOperands.insert(operand))
      continue;
    auto found = groupOf.find(operand->get());
    if (found == groupOf.end())
      continue;
    wideValues.insert_range(groups[found->second].outputs);
    llvm::append_range(pending, groups[found->second].inputs);
  }
}

static bool isSignedComparison(Operation *op) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  return compare && compare.getPredicate() <= arith::CmpIPredicate::sge;
}

/// An equality does not show that its operands are signed.
static bool isSignedOrdering(Operation *op) {
  return isSignedComparison(op) &&
         cast<arith::CmpIOp>(op).getPredicate() >= arith::CmpIPredicate::slt;
}

/// Widens the comparisons and extensions of anything computed from a wide
/// value. Returns whether there were new ones.
bool Widener::widenComparisons() {
  size_t before = wideOperands.size();
  llvm::SetVector<Value> derived = wideValues;
  for (size_t i = 0; i < derived.size(); ++i)
    for (Operation *user : derived[i].getUsers()) {
      if (isSignedArithmetic(user))
        derived.insert(user->getResult(0));
      else if (isSignedComparison(user) || isa<arith::ExtSIOp>(user))
        for (OpOperand &operand : user->getOpOperands())
          widen(operand);
    }
  return wideOperands.size() != before;
}

void Widener::rewrite() {
  for (Value value : wideValues) {
    Type narrow = value.getType();
    value.setType(
        withElement(narrow, IntegerType::get(value.getContext(), 64)));
    for (OpOperand &use : llvm::make_early_inc_range(value.getUses())) {
      if (wideOperands.contains(&use))
        continue;
      TileBuilder b(use.getOwner());
      use.set(arith::TruncIOp::create(b, narrow, value));
    }
  }
  for (OpOperand *operand : wideOperands) {
    Operation *user = operand->getOwner();
    operand->set(TileBuilder(user).toI64(operand->get()));
  }
  kernel.walk([](arith::ExtSIOp extend) {
    if (extend.getIn().getType() != extend.getType())
      return;
    extend.replaceAllUsesWith(extend.getIn());
    extend.erase();
  });
}

void Widener::run() {
  // All that decides which elements are touched. A value that is already
  // 64-bit may have been extended from 32 too late.
  llvm::SetVector<OpOperand *> deciding;
  kernel.walk([&](Operation *op) {
    if (isa<AccessOpInterface, OffsetOp>(op))
      deciding.insert(&op->getOpOperand(1));
    else if (isa<scf::IfOp, scf::ConditionOp, AssertOp>(op))
      deciding.insert(&op->getOpOperand(0));
    else if (isa<PutBytesOp, GetBytesOp>(op))
      deciding.insert(&op->getOpOperand(2));

    if (auto loop = dyn_cast<scf::ForOp>(op); loop && !loop.getUnsignedCmp()) {
      deciding.insert_range(groups[groupOf.at(loop.getInductionVar())].inputs);
      if (isNarrow(loop.getInductionVar()))
        wideValues.insert(loop.getInductionVar());
    }
    if (auto access = dyn_cast<AccessOpInterface>(op))
      for (OpOperand &operand : op->getOpOperands())
        if (operand.get() == access.getMask())
          deciding.insert(&operand);
  });
  for (size_t i = 0; i < deciding.size(); ++i) {
    Value value = deciding[i]->get();
    if (isNarrow(value))
      widen(*deciding[i]);
    else if (auto extend = value.getDefiningOp<arith::ExtSIOp>())
      widen(extend.getInMutable());
    else if (Operation *op = value.getDefiningOp(); op && isSignedOrdering(op))
      deciding.insert_range(llvm::make_pointer_range(op->getOpOperands()));
    else if (auto found = groupOf.find(value); found != groupOf.end())
      deciding.insert_range(groups[found->second].inputs);
  }
  while (widenComparisons()) {
  }
  rewrite();
}
